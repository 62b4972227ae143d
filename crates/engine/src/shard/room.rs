//! Whether a shard has room for the next record, in its log and in memory.
//!
//! Bulk work stops first. That leaves room for holds and small requests while the log is synced or
//! a checkpoint is written, so that one account's bulk work makes no decision wait for the disk.

use super::{HEAD_BYTES, Operator, Shard};
use crate::worker::Blocker;

/// Bounds the work of a replay, which is about twice this at most.
const LOG_BYTES_PER_CHECKPOINT: u64 = 96 << 20;
/// Bulk work leaves this part of the budget for unsynced bytes as free room in the log.
const LOG_HEADROOM_DIVISOR: usize = 8;
/// Urgent records of up to this part of the budget for memory may go beyond that budget.
const OVERDRAFT_DIVISOR: usize = 8;

/// What a record is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Decisions wait behind it.
    Urgent,
    /// It is a slice of bulk work.
    Bulk,
    /// It is a slice of bulk work that must end before the next checkpoint can begin.
    Underway,
}

impl<O: Operator> Shard<O> {
    /// What stands in the way of a record of this size, for a caller that does one thing at a time.
    pub fn blocker(&mut self, body_bytes: usize) -> Option<Blocker> {
        let in_log = self.log_blocker(body_bytes, self.budget.unsynced_bytes);
        in_log.or_else(|| self.is_full().then_some(Blocker::Tables))
    }

    /// Whether a record of this size may be logged now.
    pub fn has_way(&mut self, body_bytes: usize, priority: Priority) -> bool {
        let unsynced_bytes = self.budget.unsynced_bytes;
        if priority == Priority::Urgent {
            let memory_bytes = self.budget.ledger_dirty_bytes.min(self.budget.table_bytes);
            return self.log_blocker(body_bytes, unsynced_bytes).is_none()
                && (self.overdraft_bytes <= memory_bytes / OVERDRAFT_DIVISOR
                    || !self.is_over_budget());
        }
        let headroom = unsynced_bytes / LOG_HEADROOM_DIVISOR;
        self.log_blocker(body_bytes + headroom, unsynced_bytes / 2).is_none()
            && (priority == Priority::Underway || !self.is_over_budget())
    }

    fn log_blocker(&mut self, body_bytes: usize, unsynced_bytes_max: usize) -> Option<Blocker> {
        if !self.log.has_room(HEAD_BYTES + body_bytes) {
            self.log.want_room(HEAD_BYTES + body_bytes);
            return Some(if self.is_short_of_disk { Blocker::Disk } else { Blocker::Journal });
        }
        (self.log.unsynced_bytes() > unsynced_bytes_max as u64).then_some(Blocker::Journal)
    }

    /// Whether it needs a job, and one could relieve it now.
    pub fn is_full(&self) -> bool {
        let can_relieve = (self.state_needs_checkpoint() && !self.operator.is_in_transaction())
            || self.rows_need_checkpoint();
        can_relieve && !self.is_between_states()
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.state_needs_checkpoint() || self.rows_need_checkpoint()
    }

    fn rows_need_checkpoint(&self) -> bool {
        self.output.memory_bytes() > self.budget.table_bytes
    }

    pub(super) fn state_needs_checkpoint(&self) -> bool {
        self.has_unsaved_records()
            && (self.operator.dirty_bytes() > self.budget.ledger_dirty_bytes
                || self.log.end() - self.checkpointed > LOG_BYTES_PER_CHECKPOINT)
    }

    pub fn has_unsaved_records(&self) -> bool {
        self.log.end() > self.checkpointed
    }
}
