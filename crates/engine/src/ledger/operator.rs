//! The ledger as a keyed operator: applies its log's records to the books, and counts their rows.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_ledger::{Books, Change, Event, Extras, Row, RowBatch, Rows, Time};
use bidtally_plan::Plan;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::manifest::Queue;
use bidtally_state::outbox::put_device;
use bidtally_state::window_store::WindowStore;

use super::staged::Staged;
use super::{Inline, Shard, unreadable};
use crate::counter::CounterContext;
use crate::shard::{Kind, Operator, Output, Priority, Record, Save};

pub struct LedgerOperator {
    pub books: Books,
    pub staged: Staged,
    /// The rows of the `ledger` stream, on their way into tables.
    rows: RowBatch,
    /// Whether a sink takes those rows one by one.
    has_events_sink: bool,
    counter_context: Arc<CounterContext>,
}

impl LedgerOperator {
    pub fn new(books: Books, plan: &Plan, counter_context: Arc<CounterContext>) -> Self {
        counter_context.note_ledger_began(books.began());
        let (staged, rows) = (Staged::default(), RowBatch::new(plan));
        Self { books, staged, rows, has_events_sink: false, counter_context }
    }

    /// Fills the outboxes that have a sink. All rows so far must have been checkpointed.
    pub fn feed_outboxes(&mut self, window_store: &WindowStore) {
        self.has_events_sink = window_store.is_read(Queue::Events);
        let device_news = window_store.is_read(Queue::Devices);
        self.books.set_extras(Extras { row_ids: self.has_events_sink, device_news });
    }

    /// How many of the rollups' expressions have failed on a row since this start.
    pub fn failed_values(&self) -> u64 {
        self.rows.failed_values()
    }
}

impl Operator for LedgerOperator {
    fn log_path(folder: &Folder) -> PathBuf {
        folder.ledger_log()
    }

    fn state_path(folder: &Folder) -> PathBuf {
        folder.books()
    }

    fn skip_event(bytes: &mut &[u8]) -> bool {
        Event::take(bytes).is_some()
    }

    fn apply(&mut self, record: Record, mut output: Option<&mut Output>) -> Result<(), Error> {
        let Record { time, kind, body, .. } = record;
        let Self { books, staged, rows: batch, has_events_sink, .. } = self;
        let rows = &mut |row: &Row| {
            let Some(output) = output.as_deref_mut() else { return };
            if *has_events_sink {
                output.events.push(row.booked_at, |out| row.put(out));
            }
            if let Some(ledger) = &output.plan.ledger {
                output.times[ledger.stream] = output.times[ledger.stream].with(row.time);
            }
            batch.push(row);
            if batch.is_full() {
                drain(batch, output);
            }
        };
        let applied = match kind {
            Kind::Events { .. } | Kind::Slice { .. } => books.book(time, body, rows),
            Kind::Passed => books.book_passed(time, body, rows),
            Kind::Hold => books.hold(time, body),
            Kind::Revision => {
                books.revise(time);
                Ok(())
            }
            Kind::Change => serde_json::from_slice(body)
                .map_err(io::Error::from)
                .and_then(|change| make_change(books, time, &change, rows)),
            Kind::Staged => {
                staged.push(body);
                Ok(())
            }
            Kind::Applied => staged.pop().and_then(|changes| {
                changes.iter().try_for_each(|change| make_change(books, time, change, rows))
            }),
        };
        for news in books.take_device_news() {
            if let Some(output) = &mut output {
                output.devices.push(time.now, |out| put_device(&news, out));
            }
        }
        self.counter_context.note_ledger_began(self.books.began());
        applied.map_err(unreadable)
    }

    fn drain(&mut self, output: &mut Output) {
        drain(&mut self.rows, output);
    }

    fn adopt(&mut self, plan: &Plan) {
        (self.rows, self.has_events_sink) = (RowBatch::new(plan), false);
    }

    fn dirty_bytes(&self) -> usize {
        self.books.dirty_bytes()
    }

    fn is_in_transaction(&self) -> bool {
        !self.staged.is_empty()
    }

    fn checkpoint(&mut self, mark: &[u8]) -> Save {
        let checkpoint = self.books.checkpoint(mark);
        Box::new(move |store| checkpoint.commit(store))
    }

    fn checkpoint_done(&mut self) {
        self.books.checkpoint_done();
    }
}

fn drain(rows: &mut RowBatch, Output { plan, tables, .. }: &mut Output) {
    if let Some(ledger) = &plan.ledger {
        rows.drain(&mut |batch| tables.count(ledger.stream, batch));
    }
}

/// It passed its check once. Only a repair that skipped an earlier record can make it fail now.
fn make_change(books: &mut Books, time: Time, change: &Change, rows: Rows) -> io::Result<()> {
    books.check(change)?.map_or(Ok(()), |()| books.change(time, change, rows))
}

impl Shard {
    /// Makes a change, if there is room for it, and says whether there was.
    pub fn try_change(
        &mut self,
        time: Time,
        change: &Change,
        priority: Priority,
    ) -> Result<bool, Error> {
        let body = serde_json::to_vec(change).expect("a change is plain data");
        if !self.has_way(body.len(), priority) {
            return Ok(false);
        }
        self.record(time, Kind::Change, &body).map(|()| true)
    }
}

impl Inline {
    /// Makes a change, if it passes its check.
    pub fn change(
        &mut self,
        window_store: &WindowStore,
        now: Nanos,
        change: &Change,
    ) -> Result<(), Error> {
        let body = serde_json::to_vec(change).expect("a change is plain data");
        self.make_way(window_store, body.len())?;
        self.shard.record(Time { now, trusted: window_store.trusted() }, Kind::Change, &body)
    }

    /// Ends the changes that a crash left staged: it makes all of them, or none.
    pub fn end_staged(&mut self, window_store: &WindowStore, now: Nanos) -> Result<(), Error> {
        while self.shard.operator.staged.is_committed() {
            self.make_way(window_store, 0)?;
            self.shard.record(Time { now, trusted: window_store.trusted() }, Kind::Applied, &[])?;
        }
        self.shard.operator.staged.abandon();
        Ok(())
    }
}
