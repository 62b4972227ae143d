//! What a reply waits for, so that no crash can take back what it says.

use crate::driver::coordinator::Event;
use crate::ledger::Shard;

/// Makes a shard's records durable, and says when they are. A *point* grows with the records.
pub(super) trait Durability: Send {
    /// The point that a reply must wait for, if it rests on the records up to `sequence`.
    fn point_for(&self, shard: &Shard, sequence: u64) -> u64;

    /// The point that no crash can go back behind.
    fn reached(&self, shard: &Shard) -> u64;

    /// What the coordinator must be told for a later point to be reached. With `None`, a sync of
    /// the log is enough.
    fn request(&self) -> Option<Event>;

    /// Notes that a snapshot has the records up to `sequence`.
    fn note_saved(&mut self, _sequence: u64) {}
}

pub(super) fn of(shard: &Shard) -> Box<dyn Durability> {
    if shard.has_inbox() { Box::new(Snapshots { saved: 0 }) } else { Box::new(LocalLog) }
}

/// A lone node's log is on its own disk. A reply waits for all of it.
struct LocalLog;

impl Durability for LocalLog {
    fn point_for(&self, shard: &Shard, _: u64) -> u64 {
        shard.log.end()
    }

    fn reached(&self, shard: &Shard) -> u64 {
        shard.log.synced()
    }

    fn request(&self) -> Option<Event> {
        None
    }
}

/// A partition's disk is only scratch space, so its records last once a snapshot in the bucket has
/// them. A reply need not wait for later records, since Kafka can give those again.
struct Snapshots {
    saved: u64,
}

impl Durability for Snapshots {
    fn point_for(&self, _: &Shard, sequence: u64) -> u64 {
        sequence
    }

    fn reached(&self, _: &Shard) -> u64 {
        self.saved
    }

    fn request(&self) -> Option<Event> {
        Some(Event::WantSave)
    }

    fn note_saved(&mut self, sequence: u64) {
        self.saved = sequence;
    }
}
