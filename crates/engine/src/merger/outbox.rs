//! Says what each sink lacks of an outbox, and makes its batches and its progress durable.

use bidtally_expr::Nanos;

use super::{Merger, Scope, Subscriber, nanos};
use crate::Error;
use crate::catalog::{Batch, Catalog, Cursor, Edit, Outbox, OutboxFile, Queue, Urgency};
use crate::folder::Files;

impl Merger {
    pub fn outbox_files(&self) -> &Files {
        &self.outbox_files
    }

    /// Whether some sink reads this outbox.
    pub fn is_read(&self, queue: Queue) -> bool {
        self.inspect(|catalog| catalog.outboxes.get(&queue).is_some_and(|o| !o.cursors.is_empty()))
    }

    /// How many rows the sink with this index lacks.
    pub fn rows_due(&self, sink: usize, queue: Queue) -> u64 {
        self.at_cursor(sink, queue, |outbox, cursor| outbox.end - cursor.next).unwrap_or(0)
    }

    /// Whether a pass could have anything to send.
    pub fn may_lack(&self, sink: usize, scope: Scope) -> bool {
        self.wants(sink).books
            || self.rows_due(sink, Queue::Events) + self.rows_due(sink, Queue::Devices) > 0
            || !self.due(sink, scope).is_empty()
    }

    /// The sink's cursor and the outbox's end, if it should be sent a batch now.
    pub fn batch_due(
        &self,
        sink: usize,
        queue: Queue,
        scope: Scope,
        now: Nanos,
    ) -> Option<(Cursor, u64)> {
        let batching = self.wants(sink).batching;
        self.at_cursor(sink, queue, |outbox, cursor| {
            let has_waited = |file: OutboxFile| {
                now.abs_diff(file.booked_at) >= nanos(batching.wait).unsigned_abs()
            };
            let is_due = scope != Scope::Timely
                || cursor.batch.is_some()
                || outbox.end - cursor.next >= batching.rows
                || outbox.file_from(cursor.next).is_none_or(has_waited);
            (is_due && cursor.next < outbox.end).then_some((cursor, outbox.end))
        })?
    }

    /// See [`Outbox::file_from`].
    pub fn outbox_file_from(&self, queue: Queue, row: u64) -> Option<OutboxFile> {
        self.inspect(|catalog| catalog.outboxes.get(&queue)?.file_from(row))
    }

    /// Makes it durable that the sink's next batch ends before this row.
    pub fn claim(&self, sink: usize, queue: Queue, end: u64) -> Result<Batch, Error> {
        let mut state = self.state();
        let number = state.catalog.outboxes.get(&queue).map_or(0, |outbox| outbox.batches) + 1;
        let (sink, batch) = (state.feeds[sink].subscriber.id, Batch { number, end });
        // Only delivering can free a disk that the outbox has filled.
        let edits = vec![Edit::Claim { queue, sink, batch }];
        self.write(&mut state, edits, None, Urgency::FreesSpace).map(|()| batch)
    }

    /// Makes it durable that the sink has the rows before `next`, and removes what all sinks have.
    pub fn pass_rows(&self, sink: usize, queue: Queue, next: u64) -> Result<(), Error> {
        let mut state = self.state();
        let edits = vec![Edit::Advance { queue, sink: state.feeds[sink].subscriber.id, next }];
        self.write(&mut state, edits, None, Urgency::FreesSpace)
    }

    pub(super) fn at_cursor<T>(
        &self,
        sink: usize,
        queue: Queue,
        look: impl FnOnce(&Outbox, Cursor) -> T,
    ) -> Option<T> {
        let state = self.state();
        let subscriber = Some(&state.feeds[sink].subscriber).filter(|sink| sink.reads(queue))?;
        let outbox = state.catalog.outboxes.get(&queue)?;
        Some(look(outbox, *outbox.cursors.get(&subscriber.id)?))
    }
}

impl Subscriber {
    fn reads(&self, queue: Queue) -> bool {
        match queue {
            Queue::Events => self.wants.events,
            Queue::Devices => self.wants.devices,
            Queue::Forward => false,
        }
    }
}

/// Gives each outbox the readers that it has under a new config.
pub(super) fn adopt_outboxes(catalog: &mut Catalog, sinks: &[Subscriber]) {
    for queue in [Queue::Events, Queue::Devices] {
        let readers: Vec<_> = sinks.iter().filter(|s| s.reads(queue)).map(|s| s.id).collect();
        if readers.is_empty() && !catalog.outboxes.contains_key(&queue) {
            continue;
        }
        let outbox = catalog.outboxes.entry(queue).or_default();
        outbox.adopt(&readers);
        // Device counts only mirror the books for bidders, so they are not kept as events are.
        if let (Queue::Devices, rows @ 1..) = (queue, outbox.rows_held()) {
            let what = queue.name();
            tracing::warn!("a sink has left the config, and never got {rows} rows of {what}");
            outbox.departed.clear();
        }
    }
}
