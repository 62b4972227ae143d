//! What a merger can own, and the hash that spreads keys and accounts over it.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Each has the same number of partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// Partials, by the hash of each row's key.
    Totals,
    /// Ad events, by the hash of their account. It exists only with a ledger.
    Ledger,
}

/// One partition of one topic. It moves between mergers with its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// Which kind it is.
    pub topic: Topic,
    /// From 0.
    pub index: u32,
}

impl Topic {
    /// As topics, saved state and reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Totals => "totals",
            Self::Ledger => "ledger",
        }
    }

    /// Its partitions, in order.
    pub fn partitions(self, count: u32) -> impl Iterator<Item = Partition> + Clone {
        (0..count).map(move |index| Partition { topic: self, index })
    }
}

/// Such as `totals-003`.
impl fmt::Display for Partition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{:03}", self.topic.name(), self.index)
    }
}

/// The partition of an account's id, or of a row's encoded key. It is part of the stored format.
///
/// ```
/// assert!(bidtally_engine::cluster::partition_of(b"acme", 16) < 16);
/// ```
pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    partition_of_hash(routing_hash(key), partitions)
}

pub(crate) fn routing_hash(key: &[u8]) -> u32 {
    (xxh3_64(key) >> 32) as u32
}

pub(crate) fn partition_of_hash(hash: u32, partitions: u32) -> u32 {
    ((u64::from(hash) * u64::from(partitions)) >> 32) as u32
}
