//! Shares `memory_limit` out among everything that can grow.

use bidtally_plan::Plan;

const MIB: usize = 1 << 20;
/// One thread deals the ledger's events out, and could not keep more than these busy.
const LEDGER_THREADS_MAX: usize = 16;
/// With several shards for each thread, a busy account need not share its thread with many others.
const SHARDS_PER_THREAD: usize = 4;
const SLICES_PER_BATCH: usize = 8;

/// Bytes that each part of a server may hold.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Request bodies and connections, over all workers.
    pub in_flight_bytes: usize,
    /// The index of idempotency keys.
    pub key_index_bytes: usize,
    /// One worker's journal entries that await their fsync.
    pub unsynced_bytes: usize,
    /// One worker's tables. It may hold as much again in a checkpoint that is being written.
    pub table_bytes: usize,
    /// The cache and the filters of the ledger's store.
    pub ledger_cache_bytes: usize,
    /// Changes to the books since their last checkpoint. As much again may be on its way to disk.
    pub ledger_dirty_bytes: usize,
    /// Acknowledged events that the books may lack: a few milliseconds of booking.
    pub ledger_owed_bytes: usize,
    /// The events that each thread books between two looks at the ledger's queue, for a bidder's sake.
    pub ledger_slice_bytes: usize,
    /// How many threads book the ledger's shards.
    pub ledger_threads: usize,
    /// Waking a thread is not worth it for fewer events than this.
    pub ledger_thread_events_min: usize,
    /// One sink's batch of events. The sink may hold as much again.
    pub batch_bytes: usize,
    /// The filters of what de-duplication and joins remember.
    pub keyed_filter_bytes: usize,
    /// The records that one slice takes. Sorting and deciding them takes about twice as much again.
    pub keyed_slice_bytes: usize,
    /// The tables and the rows that come of one slice.
    pub keyed_output_bytes: usize,
    /// One worker's keyed records between checkpoints. A slice takes two from every worker.
    pub keyed_worker_bytes: usize,
}

impl Budget {
    /// The share of one partition, on a merger that may own them all.
    pub fn of_partition(self, partitions: u32) -> Self {
        let share = |bytes: usize| (bytes / partitions as usize).max(MIB / 2);
        Self {
            unsynced_bytes: share(self.unsynced_bytes),
            table_bytes: share(self.table_bytes),
            ledger_cache_bytes: share(self.ledger_cache_bytes),
            ledger_dirty_bytes: share(self.ledger_dirty_bytes),
            // Each partition has a thread of its own.
            ledger_threads: 1,
            batch_bytes: share(self.batch_bytes),
            keyed_filter_bytes: share(self.keyed_filter_bytes),
            keyed_slice_bytes: share(self.keyed_filter_bytes / 12).min(self.keyed_slice_bytes),
            keyed_output_bytes: share(self.keyed_output_bytes),
            ..self
        }
    }

    /// How many shards the ledger's accounts are dealt out to.
    pub fn ledger_shards(&self) -> usize {
        if self.ledger_threads > 1 { self.ledger_threads * SHARDS_PER_THREAD } else { 1 }
    }

    /// The events that all those threads book together, while no bidder is asking.
    pub fn ledger_batch_bytes(&self) -> usize {
        SLICES_PER_BATCH * self.ledger_slice_bytes * self.ledger_threads
    }

    /// Keyed streams take no more records while this much has yet to be decided.
    pub fn keyed_queue_bytes(&self) -> u64 {
        (16 * self.keyed_slice_bytes as u64).max(64 * MIB as u64)
    }

    pub fn new(memory_limit: u64, workers: usize, plan: &Plan, event_sinks: usize) -> Self {
        let limit = usize::try_from(memory_limit).unwrap_or(usize::MAX);
        let in_flight_bytes = (limit / 8).min(1024 * MIB);
        let key_index_bytes = (limit / 8).min(64 * MIB);
        let unsynced_bytes = (limit / 64 / workers).clamp(MIB / 4, 8 * MIB);
        let program_and_merges = 12 * MIB + (limit / 16).min(32 * MIB);
        // Workers take turns at large bodies, so there is one at a time.
        let large_body = plan.limits.max_inflated.min(limit / 4);
        // Two batches, and the part of one that is being written.
        let journal_buffers = (2 * unsynced_bytes + MIB / 2) * workers;
        // A reload holds the old tables and the new.
        let tables = plan.lookups.iter().map(|it| 2 * it.table.size_bytes());
        let memos = plan.lookups.iter().map(|it| workers * it.table.memo_bytes_max());
        let lookups: usize = tables.chain(memos).sum();
        let others =
            in_flight_bytes + key_index_bytes + program_and_merges + large_body + journal_buffers;
        let batch_bytes = (limit / 32 / event_sinks.max(1)).clamp(MIB / 4, 64 * MIB);
        let mut rest = limit.saturating_sub(others + lookups + 2 * batch_bytes * event_sinks);
        let keyed_bytes = match (plan.operators.is_empty(), &plan.ledger) {
            (true, _) => 0,
            (false, None) => rest / 4 * 3,
            (false, Some(_)) => rest / 2,
        };
        rest -= keyed_bytes;
        let keyed_slice_bytes = (keyed_bytes / 24).clamp(MIB / 4, 16 * MIB * workers.clamp(2, 16));
        let ledger_bytes = if plan.ledger.is_some() { rest / 4 * 3 } else { 0 };
        rest -= ledger_bytes;
        let ledger_cache_bytes = (ledger_bytes / 3).clamp(MIB, 4096 * MIB);
        let ledger_dirty_bytes = (ledger_bytes / 6).clamp(MIB, 128 * MIB);
        // The ledger counts its rows as one more worker would.
        let counters = workers + usize::from(plan.ledger.is_some());
        // Larger tables would count no faster, and take longer to replay.
        let table_bytes = (rest / counters / 2).clamp(MIB / 2, 256 * MIB);
        Self {
            in_flight_bytes,
            key_index_bytes,
            unsynced_bytes,
            table_bytes,
            ledger_cache_bytes,
            ledger_dirty_bytes,
            ledger_owed_bytes: 128 << 10,
            ledger_slice_bytes: crate::shard::SLICE_BYTES,
            ledger_threads: workers.min(LEDGER_THREADS_MAX),
            ledger_thread_events_min: 48,
            batch_bytes,
            keyed_filter_bytes: keyed_bytes / 2,
            keyed_slice_bytes,
            keyed_output_bytes: (keyed_bytes / 8).max(MIB),
            keyed_worker_bytes: (keyed_slice_bytes / 2 / workers).max(MIB / 4),
        }
    }
}
