//! Ad events on their way to their shards. A run is some events that arrived together.
//!
//! Numbers are little-endian, and events are as [`Event::put`] writes them.
//!
//! ```text
//! row of a sender's outbox   arrival i64 | has_waited u8 | (routing hash u32 | length u32 | event)*
//! body of a message          (arrival i64 | has_waited u8 | length u32 | event*)*
//! ```
//!
//! A sender's outbox also has rows of keyed records, which have 2 in place of `has_waited`.
//!
//! A row holds the hashes, since the directory may know more by the time that it is sent again.

use bidtally_expr::Nanos;
use bidtally_ledger::Event;
use bidtally_ledger::routing::{partition_of_hash, routing_hash};
use bidtally_store::codec::take;

use super::Directory;

const HEAD_BYTES: usize = 9;
const KEYED_HEAD: [u8; HEAD_BYTES] = [0, 0, 0, 0, 0, 0, 0, 0, 2];
/// A shard books a whole run before it takes the next question.
const RUN_BYTES_MAX: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub arrival: Nanos,
    /// Whether another shard has kept them until their campaign was known.
    pub has_waited: bool,
    pub events: Vec<u8>,
}

/// Writes the row for one request's events. One whose account is unknown goes by its campaign.
pub fn put_row(directory: &Directory, arrival: Nanos, mut events: &[u8], out: &mut Vec<u8>) {
    put_head(arrival, false, out);
    let (accounts, mut before) = (directory.accounts(), events);
    while let Some(Event { campaign, .. }) = Event::skim(&mut events) {
        let account = accounts.get(campaign).map_or(campaign, |account| account);
        put_event(account, &before[..before.len() - events.len()], out);
        before = events;
    }
}

pub fn put_head(arrival: Nanos, has_waited: bool, out: &mut Vec<u8>) {
    out.extend(arrival.to_le_bytes());
    out.push(has_waited.into());
}

pub fn put_keyed_head(out: &mut Vec<u8>) {
    out.extend(KEYED_HEAD);
}

/// The keyed records of a row, unless it has ad events.
pub fn keyed_bundles(row: &[u8]) -> Option<&[u8]> {
    row.strip_prefix(&KEYED_HEAD)
}

/// All the events of a row, for a ledger that has one shard.
pub fn read_row(mut row: &[u8]) -> Option<Run> {
    let (arrival, has_waited) = (Nanos::from_le_bytes(take(&mut row)?), take(&mut row)? == [1]);
    let mut events = Vec::new();
    while take::<4>(&mut row).is_some() {
        events.extend_from_slice(take_sized(&mut row)?);
    }
    Some(Run { arrival, has_waited, events })
}

pub fn put_event(account: &str, event: &[u8], out: &mut Vec<u8>) {
    out.extend(routing_hash(account.as_bytes()).to_le_bytes());
    out.extend((event.len() as u32).to_le_bytes());
    out.extend_from_slice(event);
}

/// Deals rows out into a body for each shard.
pub struct Dealer {
    bodies: Vec<Body>,
    rows: u64,
}

#[derive(Clone, Default)]
struct Body {
    bytes: Vec<u8>,
    /// The row that the last run is of, and where its events start.
    run: Option<(u64, usize)>,
}

impl Dealer {
    pub fn new(shards: u32) -> Self {
        Self { bodies: vec![Body::default(); shards as usize], rows: 0 }
    }

    /// Gives out each body as it passes `body_bytes`. `Ok(None)` means that the row is malformed.
    pub fn deal<E>(
        &mut self,
        mut row: &[u8],
        body_bytes: usize,
        mut emit: impl FnMut(usize, Vec<u8>) -> Result<(), E>,
    ) -> Result<Option<()>, E> {
        let Some(head) = take::<HEAD_BYTES>(&mut row) else { return Ok(None) };
        self.rows += 1;
        while !row.is_empty() {
            let hash = take(&mut row).map(u32::from_le_bytes);
            let Some((hash, event)) = hash.zip(take_sized(&mut row)) else { return Ok(None) };
            let shard = partition_of_hash(hash, self.bodies.len() as u32) as usize;
            let Body { bytes, run } = &mut self.bodies[shard];
            run.take_if(|(row, start)| *row != self.rows || bytes.len() - *start >= RUN_BYTES_MAX);
            let &mut (_, start) = run.get_or_insert_with(|| {
                bytes.extend(head.into_iter().chain([0; 4]));
                (self.rows, bytes.len())
            });
            bytes.extend_from_slice(event);
            let len = (bytes.len() - start) as u32;
            bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
            if bytes.len() >= body_bytes {
                emit(shard, std::mem::take(&mut self.bodies[shard]).bytes)?;
            }
        }
        Ok(Some(()))
    }

    /// The bodies that are left, each with its shard.
    pub fn finish(self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let bodies = self.bodies.into_iter().map(|body| body.bytes);
        bodies.enumerate().filter(|(_, body)| !body.is_empty())
    }
}

/// `None` unless the body holds only whole events.
pub fn read_body(mut body: &[u8]) -> Option<Vec<Run>> {
    let mut runs = Vec::new();
    while !body.is_empty() {
        let (arrival, has_waited) = (Nanos::from_le_bytes(take(&mut body)?), take(&mut body)?);
        let events = take_sized(&mut body)?;
        let mut unread = events;
        while !unread.is_empty() {
            Event::take(&mut unread)?;
        }
        runs.push(Run { arrival, has_waited: has_waited == [1], events: events.to_vec() });
    }
    Some(runs)
}

fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(take(bytes)?);
    bytes.split_off(..len as usize)
}
