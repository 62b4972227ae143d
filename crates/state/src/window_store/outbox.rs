//! Says what each sink lacks of an outbox, and makes its batches and its progress durable.

use std::collections::BTreeSet;

use bidtally_connector::EventMark;
use bidtally_expr::Nanos;

use super::state::State;
use super::{Scope, Subscriber, WindowStore, nanos};
use crate::Error;
use crate::folder::Files;
use crate::manifest::{
    Cursor, Edit, Holding, Manifest, Outbox, OutboxBatch, OutboxFile, Queue, Urgency,
};

impl WindowStore {
    pub fn outbox_files(&self) -> &Files {
        &self.outbox_files
    }

    /// Whether some sink reads this outbox.
    pub fn is_read(&self, queue: Queue) -> bool {
        self.inspect(|manifest| {
            manifest.outboxes.get(&queue).is_some_and(|o| !o.cursors.is_empty())
        })
    }

    /// The outbox of the rows that the sink with this index gets one by one.
    pub fn events_queue(&self, sink: usize) -> Queue {
        self.state().feeds[sink].subscriber.events_queue
    }

    /// How many rows the sink with this index lacks.
    pub fn rows_due(&self, sink: usize, queue: Queue) -> u64 {
        self.at_cursor(sink, queue, |outbox, cursor| outbox.end - cursor.next).unwrap_or(0)
    }

    /// Whether a pass could have anything to send.
    pub fn may_lack(&self, sink: usize, scope: Scope) -> bool {
        self.wants(sink).books
            || self.rows_due(sink, self.events_queue(sink)) + self.rows_due(sink, Queue::Devices)
                > 0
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
        self.inspect(|manifest| manifest.outboxes.get(&queue)?.file_from(row))
    }

    /// Makes it durable that the sink's next batch ends before this row.
    pub fn claim(&self, sink: usize, queue: Queue, end: u64) -> Result<OutboxBatch, Error> {
        let mut state = self.state();
        let number = state.manifest.outboxes.get(&queue).map_or(0, |outbox| outbox.batches) + 1;
        let (sink, batch) = (state.feeds[sink].subscriber.id, OutboxBatch { number, end });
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

    /// As [`pass_rows`](Self::pass_rows), for a batch of booked events with so many rows.
    pub fn pass_events(
        &self,
        sink: usize,
        next: u64,
        mut mark: EventMark,
        rows: u64,
    ) -> Result<(), Error> {
        self.change_holding(sink, Some(next), |holding| {
            if let Some(earlier) = holding.mark.take().filter(|it| it.row_time > mark.row_time) {
                (mark.row_id, mark.row_time) = (earlier.row_id, earlier.row_time);
            }
            (holding.mark, holding.rows) = (Some(mark), holding.rows + rows);
        })
    }

    /// What the sink with this index should hold of the booked events.
    pub fn holding(&self, sink: usize) -> Holding {
        self.state().holding(sink)
    }

    /// Makes it durable that the sink has lost some of the booked events that it took.
    pub fn note_lost_events(&self, sink: usize) -> Result<(), Error> {
        self.change_holding(sink, None, |holding| {
            *holding = Holding { mark: None, rows: 0, lost_rows: holding.lost_rows + holding.rows };
        })
    }

    /// Forgets that the sink has lost booked events, and says at most how many they were.
    pub fn accept_lost_events(&self, sink: usize) -> Result<u64, Error> {
        let mut rows = self.holding(sink).lost_rows;
        if rows > 0 {
            self.change_holding(sink, None, |it| rows = std::mem::take(&mut it.lost_rows))?;
        }
        Ok(rows)
    }

    fn change_holding(
        &self,
        sink: usize,
        next: Option<u64>,
        change: impl FnOnce(&mut Holding),
    ) -> Result<(), Error> {
        let mut state = self.state();
        let mut holding = state.holding(sink);
        let Subscriber { id: sink, events_queue: queue, .. } = state.feeds[sink].subscriber;
        change(&mut holding);
        let mut edits = vec![Edit::Hold { queue, sink, holding }];
        edits.extend(next.map(|next| Edit::Advance { queue, sink, next }));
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
        let outbox = state.manifest.outboxes.get(&queue)?;
        Some(look(outbox, *outbox.cursors.get(&subscriber.id)?))
    }
}

impl State {
    fn holding(&self, sink: usize) -> Holding {
        let outbox = self.manifest.outboxes.get(&self.feeds[sink].subscriber.events_queue);
        let found = outbox.and_then(|outbox| outbox.holdings.get(&self.feeds[sink].subscriber.id));
        found.cloned().unwrap_or_default()
    }
}

impl Subscriber {
    fn reads(&self, queue: Queue) -> bool {
        match queue {
            Queue::Events | Queue::Rows(_) => self.wants.events && self.events_queue == queue,
            Queue::Devices => self.wants.devices,
            Queue::Forward | Queue::Keyed => false,
        }
    }
}

/// Gives each outbox the readers that it has under a new config.
pub(super) fn adopt_outboxes(manifest: &mut Manifest, sinks: &[Subscriber]) {
    let stored = manifest.outboxes.keys().copied().filter(|queue| queue.has_events());
    let wanted = sinks.iter().map(|sink| sink.events_queue);
    for queue in BTreeSet::from_iter(stored.chain(wanted).chain([Queue::Devices])) {
        let readers: Vec<_> = sinks.iter().filter(|s| s.reads(queue)).map(|s| s.id).collect();
        if readers.is_empty() && !manifest.outboxes.contains_key(&queue) {
            continue;
        }
        let outbox = manifest.outboxes.entry(queue).or_default();
        outbox.adopt(&readers);
        // Device counts only mirror the books for bidders, so they are not kept as events are.
        if let (Queue::Devices, rows @ 1..) = (queue, outbox.rows_held()) {
            let what = queue.name();
            tracing::warn!("a sink has left the config, and never got {rows} rows of {what}");
            outbox.departed.clear();
        }
    }
}
