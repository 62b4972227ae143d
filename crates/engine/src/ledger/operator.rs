//! The ledger as a keyed operator: applies its log's records to the books, and counts their rows.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_ledger::{Books, Change, Event, Extras, Row, Rows, Steps, Time};
use bidtally_plan::Plan;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::manifest::Queue;
use bidtally_state::outbox::put_device;
use bidtally_state::window_store::WindowStore;

use super::staged::Staged;
use super::team::{Crew, Helpers, RowCounter};
use super::{Inline, Shard, unreadable};
use crate::budget::Budget;
use crate::counter::CounterContext;
use crate::shard::{Kind, Operator, Output, Priority, Record, Save};

pub struct LedgerOperator {
    /// They lack the events that are gathered, until the shard [settles](Shard::settle).
    pub books: Books,
    pub staged: Staged,
    gathered: Steps,
    counter: RowCounter,
    helpers: Helpers,
    counter_context: Arc<CounterContext>,
    /// When the last record arrived.
    now: Nanos,
}

impl LedgerOperator {
    pub fn new(
        books: Books,
        plan: &Arc<Plan>,
        counter_context: Arc<CounterContext>,
        budget: Budget,
    ) -> Self {
        counter_context.note_ledger_began(books.began());
        let (counter, helpers) = (RowCounter::new(plan), Helpers::new(plan.clone(), budget));
        let (staged, gathered) = Default::default();
        Self { books, staged, gathered, counter, helpers, counter_context, now: 0 }
    }

    /// Passes on what the books have had to say since the last call.
    fn pass_news(&mut self, mut output: Option<&mut Output>) {
        for news in self.books.take_device_news() {
            if let Some(output) = &mut output {
                output.devices.push(self.now, |out| put_device(&news, out));
            }
        }
        self.counter_context.note_ledger_began(self.books.began());
    }

    /// Fills the outboxes that have a sink. All rows so far must have been checkpointed.
    pub fn feed_outboxes(&mut self, window_store: &WindowStore) {
        let [row_ids, device_news] =
            [Queue::Events, Queue::Devices].map(|it| window_store.is_read(it));
        self.counter.has_events_sink = row_ids;
        self.books.set_extras(Extras { row_ids, device_news });
    }

    /// How many of the rollups' expressions have failed on a row since this start.
    pub fn failed_values(&self) -> u64 {
        self.counter.failed_values() + self.helpers.failed_values()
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
        Event::skip(bytes)
    }

    fn apply(&mut self, record: Record, mut output: Option<&mut Output>) -> Result<(), Error> {
        let Record { time, kind, body, .. } = record;
        self.now = time.now;
        if !matches!(kind, Kind::Events { .. } | Kind::Slice { .. }) {
            self.settle(output.as_deref_mut())?;
        }
        let Self { books, staged, counter, .. } = self;
        let rows = &mut |row: &Row| counter.push(row, output.as_deref_mut());
        let applied = match kind {
            Kind::Events { .. } | Kind::Slice { .. } => {
                self.gathered.push(time, body);
                return Ok(());
            }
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
        self.pass_news(output);
        applied.map_err(unreadable)
    }

    fn gathered_bytes(&self) -> usize {
        self.gathered.bytes()
    }

    fn settle(&mut self, mut output: Option<&mut Output>) -> Result<(), Error> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let (own, helpers) = (&mut self.counter, &mut self.helpers);
        let mut crew = Crew { own, helpers, output: output.as_deref_mut() };
        let booked = self.books.book_together(&mut self.gathered, &mut crew);
        self.pass_news(output);
        booked.map_err(unreadable)
    }

    fn drain(&mut self, output: &mut Output) {
        self.counter.drain(output);
    }

    fn adopt(&mut self, plan: &Arc<Plan>) {
        self.counter = RowCounter::new(plan);
        self.helpers.adopt(plan.clone());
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
