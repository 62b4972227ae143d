//! What a node asks of Kafka. Errors are words, with no secret.
//!
//! An error that is only a `String` is a passing one: Kafka is out of reach, or this node has yet
//! to join its cluster.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Partition;
use crate::Setback;

/// Sends messages. Any thread may call it.
pub trait Post: Send + Sync {
    /// Returns once every message is stored, in this order within each partition. Each is under
    /// 1 MB, and together they are under about 32 MiB. It gives up within about 15 s.
    ///
    /// After a failure any of them may be stored, even later. They are then sent again, and
    /// receivers drop the repeats.
    fn send(&self, messages: &[(Partition, Vec<u8>)]) -> Result<(), String>;
}

/// How far a data folder has got with its shuffle batches. This is a stored form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posted {
    /// How many it has posted.
    #[serde(rename = "letters")]
    pub shuffle_batches: u64,
    /// Names the start that posted the last. Two copies of a folder never pick the same.
    pub epoch: u64,
}

/// Remembers, outside an edge's data folder, how far that folder has sent.
pub trait SendLog: Send + Sync {
    /// What was last recorded. It never waits, and fails until the node has heard its cluster.
    fn last(&self) -> Result<Option<Posted>, Setback>;

    /// Returns once it is stored.
    fn record(&self, posted: Posted) -> Result<(), String>;

    /// Returns once it is stored that this shuffle batch has counts of pulled sources, and is sent
    /// without having been saved.
    fn record_unsaved(&self, shuffle_batches: u64) -> Result<(), String>;

    /// The last such batch of any data folder, as last heard, or 0.
    fn last_unsaved(&self, folder: &str) -> u64;

    /// Whether an offline start has been recorded. It is asked only after `last` has succeeded.
    fn knows_start(&self, id: u64) -> bool;

    /// Returns once these offline starts are stored.
    fn record_starts(&self, ids: &[u64]) -> Result<(), String>;
}

/// Reads one partition. Its owner has a thread for it.
pub trait Feed: Send {
    /// Some messages with their offsets, in order from `from`, up to a few MiB. It waits up to
    /// `wait` for the first. `from` is nearly always the offset after the last one given.
    fn read(&mut self, from: u64, wait: Duration) -> Result<Vec<(u64, Vec<u8>)>, FeedError>;

    /// Asks a broker for the oldest offset and the next. It gives up within a few seconds.
    fn bounds(&mut self) -> Result<Range<u64>, String>;

    /// The next offset, as last heard. It asks nobody.
    fn end(&self) -> Option<u64>;

    /// Says that the saved state covers the offsets before this, for Kafka's own tools to show.
    fn note_saved(&mut self, next: u64);
}

/// Why a partition cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub enum FeedError {
    /// Kafka does not have the offset that was asked for. It has these.
    OutOfRange(Range<u64>),
    /// Anything else. It is tried again.
    Failed(String),
}
