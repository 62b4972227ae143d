//! A message of the topics of totals, of the ledger and of keyed records.
//!
//! Numbers are little-endian. The checksum is a CRC-32 of all that follows it.
//!
//! ```text
//! message    version u8 | checksum u32 | kind u8 | sender | epoch u64 | confirmed u64 | rest
//! rest of a
//!   part      sequence u64 | body, which goes on in the next message
//!   body      sequence u64 | body
//!   heartbeat is_shard u8 | through i64 | (edge | through i64)*
//!   pending   length u32 | JSON | the rest of a heartbeat
//!   outages   the same
//!   farewell  time i64
//!   receipt   sequence u64
//!   times     0 u64 | JSON
//! sender     length u8, then UTF-8; an edge's name is the same
//! ```
//!
//! A body for a partition of totals is a segment. One for a ledger shard is the runs of
//! `bidtally_engine::ledger::runs`, and one for a shard of keyed state is bundles of records.
//!
//! Seen times have the kind of a receipt, so a node that does not know of them passes them over.

use bidtally_expr::Nanos;
use bidtally_state::inbox::{Envelope, Halt, Heartbeat, Inbox};
use bidtally_store::codec::{self, take};
use serde_json::{from_slice, to_vec};

const VERSION: u8 = 1;
const CHECKED_FROM: usize = 5;
/// A longer body goes in parts. It leaves room under Kafka's default limit of 1 MB.
pub const BODY_BYTES_MAX: usize = 768 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// An edge's name, or a shard's.
    pub sender: &'a str,
    pub epoch: u64,
    /// Kafka had taken this epoch's messages before this number, for this partition.
    pub confirmed: u64,
    pub content: Content<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Body {
        sequence: u64,
        bytes: &'a [u8],
        goes_on: bool,
    },
    Heartbeat(Heartbeat),
    /// The sender is gone for good, as of this time.
    Farewell(Nanos),
    /// From a shard to its own partition: its saved state has the records up to this one.
    Receipt(u64),
    /// Which events the sender's rollups have missed: a
    /// [`SeenTimes`](bidtally_state::manifest::SeenTimes).
    SeenTimes(&'a [u8]),
}

impl<'a> Message<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let kind = match self.content {
            Content::Body { goes_on: true, .. } => 0,
            Content::Body { .. } => 1,
            Content::Heartbeat(ref heartbeat) if !heartbeat.pending.is_empty() => 5,
            Content::Heartbeat(ref heartbeat) if !heartbeat.outages.is_empty() => 6,
            Content::Heartbeat(_) => 2,
            Content::Farewell(_) => 3,
            Content::Receipt(_) | Content::SeenTimes(_) => 4,
        };
        let mut out = vec![VERSION, 0, 0, 0, 0, kind];
        put_name(&mut out, self.sender);
        out.extend([self.epoch, self.confirmed].map(u64::to_le_bytes).as_flattened());
        match &self.content {
            Content::Body { sequence, bytes, .. } => {
                out.extend(sequence.to_le_bytes());
                out.extend_from_slice(bytes);
            }
            Content::Heartbeat(Heartbeat { is_shard, through, laggards, pending, outages }) => {
                if kind != 2 {
                    let json = if kind == 5 { to_vec(pending) } else { to_vec(outages) };
                    let json = json.expect("its keys are numbers");
                    out.extend((json.len() as u32).to_le_bytes().into_iter().chain(json));
                }
                out.push((*is_shard).into());
                out.extend(through.to_le_bytes());
                for (edge, through) in laggards {
                    put_name(&mut out, edge);
                    out.extend(through.to_le_bytes());
                }
            }
            Content::Farewell(time) => out.extend(time.to_le_bytes()),
            Content::Receipt(sequence) => out.extend(sequence.to_le_bytes()),
            Content::SeenTimes(json) => out.extend([&[0; 8], *json].concat()),
        }
        let checksum = codec::checksum(&[&out[CHECKED_FROM..]]);
        out[1..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        out
    }

    /// The error says why not, in words.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, String> {
        let foreign = || "it is damaged, or not one of bidtally's".to_owned();
        let ([version, checksum @ ..], rest) =
            bytes.split_first_chunk::<CHECKED_FROM>().ok_or_else(foreign)?;
        if codec::checksum(&[rest]).to_le_bytes() != *checksum {
            return Err(foreign());
        }
        if *version != VERSION {
            return Err(format!("it has format version {version}: a later release sent it"));
        }
        Self::parse(rest).ok_or_else(foreign)
    }

    fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let rest = &mut rest;
        let ([kind], sender) = (take(rest)?, take_name(rest)?);
        let (epoch, confirmed) = (u64::from_le_bytes(take(rest)?), u64::from_le_bytes(take(rest)?));
        let content = match kind {
            0 | 1 => {
                let sequence = u64::from_le_bytes(take(rest)?);
                Content::Body { sequence, bytes: rest, goes_on: kind == 0 }
            }
            2 | 5 | 6 => {
                let (mut pending, mut outages) = Default::default();
                if kind != 2 {
                    let len = u32::from_le_bytes(take(rest)?) as usize;
                    match (kind, rest.split_off(..len)?) {
                        (5, json) => pending = from_slice(json).ok()?,
                        (_, json) => outages = from_slice(json).ok()?,
                    }
                }
                let (is_shard, through) = (take(rest)? == [1], Nanos::from_le_bytes(take(rest)?));
                let mut laggards = Vec::new();
                while !rest.is_empty() {
                    laggards.push((take_name(rest)?.to_owned(), Nanos::from_le_bytes(take(rest)?)));
                }
                Content::Heartbeat(Heartbeat { is_shard, through, laggards, pending, outages })
            }
            3 => Content::Farewell(Nanos::from_le_bytes(take(rest)?)),
            4 => match u64::from_le_bytes(take(rest)?) {
                0 if !rest.is_empty() => Content::SeenTimes(rest),
                sequence => Content::Receipt(sequence),
            },
            _ => return None,
        };
        Some(Self { sender, epoch, confirmed, content })
    }
}

/// The message, for every partition, after which no window waits for this edge.
pub fn farewell(node: &str) -> Vec<u8> {
    let content = Content::Farewell(bidtally_store::now());
    Message { sender: node, epoch: 0, confirmed: 0, content }.encode()
}

fn put_name(out: &mut Vec<u8>, name: &str) {
    let name = &name[..name.floor_char_boundary(u8::MAX.into())];
    out.push(name.len() as u8);
    out.extend_from_slice(name.as_bytes());
}

fn take_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let [len] = take(bytes)?;
    str::from_utf8(bytes.split_off(..usize::from(len))?).ok()
}

impl Message<'_> {
    pub fn envelope(&self) -> Envelope<'_> {
        Envelope { sender: self.sender, epoch: self.epoch, confirmed: self.confirmed }
    }

    /// Brings an inbox up to this message, and gives `accept` the body that it completes, if any.
    /// After an error, nothing has changed.
    pub fn deliver(
        &self,
        inbox: &mut Inbox,
        now: Nanos,
        accept: impl FnOnce(&[u8]) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        inbox.check(self.envelope())?;
        match self.content {
            Content::Body { sequence, bytes, goes_on } => {
                inbox.take_body(self.envelope(), (sequence, bytes, goes_on), now, accept)?;
            }
            Content::Receipt(_) | Content::SeenTimes(_) => {}
            Content::Heartbeat(ref heartbeat) => inbox.hear(self.sender, heartbeat, now),
            Content::Farewell(time) => inbox.note_farewell(self.sender, time),
        }
        inbox.note_activity(self.epoch, now);
        Ok(())
    }
}
