//! What a data folder is for, as its manifest shows.

use super::Manifest;

/// The stored format has no such member. It follows from whether there is a shuffle or an inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredRole {
    /// It counts, merges and publishes by itself.
    Lone,
    /// It counts requests, and sends the counts on.
    Edge,
    /// A partition that merges and publishes a share of the totals.
    Totals,
    /// A partition that keeps a share of the books or of the keyed state, and sends its counts on.
    Shard,
}

impl StoredRole {
    /// Whether it takes messages from Kafka. Such a folder has snapshots in place of a log.
    pub fn is_partition(self) -> bool {
        matches!(self, Self::Totals | Self::Shard)
    }

    /// Whether its windows are sent on, and not published.
    pub fn is_sender(self) -> bool {
        matches!(self, Self::Edge | Self::Shard)
    }
}

impl Manifest {
    pub fn role(&self) -> StoredRole {
        match (self.inbox.is_some(), self.shuffle.is_some()) {
            (false, false) => StoredRole::Lone,
            (false, true) => StoredRole::Edge,
            (true, false) => StoredRole::Totals,
            (true, true) => StoredRole::Shard,
        }
    }
}
