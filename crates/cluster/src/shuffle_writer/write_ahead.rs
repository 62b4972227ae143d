//! Saves a shuffle batch outside the edge before it is sent, with the positions that it leads to.
//!
//! Kafka does not take a batch all at once. If an edge's disk is lost half way, no position of a
//! pulled source matches what was counted. With the saved batch, another node sends the rest, and
//! reads on from exactly where the counts end.
//!
//! Each data folder has one object in the cluster's state, `sending/NODE/FOLDER`. It is a line of
//! JSON, which is a `Head`, and then the batch's messages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use bidtally_connector::{Objects, Positions};
use bidtally_expr::Nanos;
use bidtally_state::inbox::EPOCH_KEPT;
use bidtally_state::manifest::Manifest;
use bidtally_store::now;
use serde::{Deserialize, Serialize};

use crate::Setback;
use crate::protocol::{Partition, Post, SendLog};

const VERSION: u32 = 1;
/// A larger batch is not saved, since it would have to be held in memory.
pub(super) const BYTES_MAX: u64 = 64 << 20;
/// An upload may delay sending by this much, and by a second for each `BYTES_PER_SECOND`.
const PATIENCE: Duration = Duration::from_secs(2);
const BYTES_PER_SECOND: usize = 4 << 20;
/// An older batch is not sent again, since partitions may no longer know that they have had it.
const AGE_MAX: Nanos = EPOCH_KEPT / 2;

/// The positions of an edge's pulled sources and its turns at them, by identity.
pub type Reads = BTreeMap<String, Positions>;
/// Messages that go to Kafka together. They say that Kafka has taken the earlier ones.
pub type Messages = Vec<(Partition, Vec<u8>)>;

#[derive(Serialize, Deserialize)]
struct Head {
    version: u32,
    saved_at: Nanos,
    /// How many shuffle batches the folder had posted, this one included.
    shuffle_batches: u64,
    reads: Reads,
    /// The partition and the length of each message.
    sends: Vec<Vec<(Partition, usize)>>,
}

/// An edge's side: it saves.
pub struct WriteAhead {
    objects: Arc<dyn Objects>,
    name: String,
    /// What the object holds, if that is known.
    saved: Option<Head>,
    /// An upload that took too long. No other starts until it has ended.
    overdue: Option<Receiver<Result<(), String>>>,
}

/// What an edge's turns at a pulled source are stored under, beside the source's positions. No
/// stream's name, and so no source's identity, starts with `_`.
pub fn holdings_identity(identity: &str) -> String {
    format!("_turns at {identity}")
}

impl WriteAhead {
    pub fn new(objects: Arc<dyn Objects>, node: &str, folder: &str) -> Self {
        Self { objects, name: format!("sending/{node}/{folder}"), saved: None, overdue: None }
    }

    /// How far the pulled sources have been read, unless that is what was last saved.
    pub(super) fn news(&self, Manifest { positions, .. }: &Manifest) -> Option<Reads> {
        let is_pulled = |identity: &String| {
            identity.starts_with(&holdings_identity(""))
                || positions.contains_key(&holdings_identity(identity))
        };
        let reads = || positions.iter().filter(|(identity, _)| is_pulled(identity));
        let saved = self.saved.iter().flat_map(|head| &head.reads);
        (!reads().eq(saved)).then(|| reads().map(|(id, at)| (id.clone(), at.clone())).collect())
    }

    /// Says whether it is saved. An edge goes on without, so that totals do not wait for the store.
    pub(super) fn save(&mut self, shuffle_batches: u64, reads: Reads, sends: &[Messages]) -> bool {
        let lengths = |send: &Messages| send.iter().map(|(to, it)| (*to, it.len())).collect();
        let head = Head {
            version: VERSION,
            saved_at: now(),
            shuffle_batches,
            reads,
            sends: sends.iter().map(lengths).collect(),
        };
        let mut bytes = serde_json::to_vec(&head).expect("a head is plain data");
        bytes.push(b'\n');
        sends.iter().flatten().for_each(|(_, message)| bytes.extend(message));
        let outcome = self.upload(bytes);
        if let Some(cause) = outcome.as_ref().err().filter(|_| self.saved.is_some()) {
            tracing::warn!("cannot save the positions of pulled sources in `state_url`: {cause}");
        }
        self.saved = outcome.ok().map(|()| head);
        self.saved.is_some()
    }

    /// Drops the messages of a batch that Kafka has taken, so that the positions never grow old.
    pub(super) fn trim(&mut self) {
        if let Some(head) = self.saved.take_if(|head| !head.sends.is_empty()) {
            self.save(head.shuffle_batches, head.reads, &[]);
        }
    }

    fn upload(&mut self, bytes: Vec<u8>) -> Result<(), String> {
        let slow = || "it does not answer in time".to_owned();
        if self.overdue.as_ref().is_some_and(|it| it.try_recv() == Err(TryRecvError::Empty)) {
            return Err(slow());
        }
        let wait = PATIENCE + Duration::from_secs((bytes.len() / BYTES_PER_SECOND) as u64);
        let (objects, name) = (self.objects.clone(), self.name.clone());
        let (report, outcome) = mpsc::channel();
        let upload = move || report.send(objects.upload(&name, &mut &bytes[..]));
        thread::Builder::new().name("upload".into()).spawn(upload).map_err(|it| it.to_string())?;
        outcome.recv_timeout(wait).unwrap_or_else(|_| {
            self.overdue = Some(outcome);
            Err(slow())
        })
    }
}

/// Sends what a lost node had saved, and gives `note` the positions at which its counts end. It
/// gives none for a data folder that went on to send a batch unsaved. It may be repeated.
pub fn finish(
    lost: &str,
    (objects, post, send_log): (&dyn Objects, &dyn Post, &dyn SendLog),
    mut note: impl FnMut(&Reads) -> Result<(), Setback>,
) -> Result<(), Setback> {
    for folder in objects.list(&format!("sending/{lost}"))? {
        let name = format!("sending/{lost}/{folder}");
        let Some(bytes) = objects.fetch(&name)? else { continue };
        let cause = "in `state_url`: it is damaged, or a later release wrote it";
        let (head, sends) =
            decode(&bytes).ok_or(Setback::Lasting(format!("cannot read `{name}` {cause}")))?;
        let is_last = send_log.last_unsaved(&folder) <= head.shuffle_batches;
        if is_last && (sends.is_empty() || now().saturating_sub(head.saved_at) < AGE_MAX) {
            sends.iter().try_for_each(|messages| post.send(messages))?;
            note(&head.reads)?;
        }
        objects.remove(&[name])?;
    }
    Ok(())
}

fn decode(bytes: &[u8]) -> Option<(Head, Vec<Messages>)> {
    let (line, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')?);
    let head = serde_json::from_slice::<Head>(line).ok().filter(|it| it.version == VERSION)?;
    let mut rest = &rest[1..];
    let mut take = |&(to, len): &(Partition, usize)| Some((to, rest.split_off(..len)?.to_vec()));
    let sends = head.sends.iter().map(|send| send.iter().map(&mut take).collect());
    let sends = sends.collect::<Option<_>>()?;
    Some((head, sends))
}
