//! Applies one ordered log to the books, and counts the rows that they give.
//!
//! # Invariants
//!
//! 1. The books change only by a record of the log, so a replay gives the same books and rows.
//! 2. A worker forwards events once they are durable in its journal, and its checkpoint is
//!    committed only once they are durable in this log. A record notes its source, so none is
//!    forwarded twice.
//! 3. A [`Job`] runs after the log is synced up to it. It commits the rows first and the books
//!    second, so a replay from the books' mark meets every row that the manifest lacks.
//! 4. The first records of one lane's requests come in the lane's order. A request that is booked
//!    in slices is named in the mark until its last, so a replay of the journal books the rest.
//! 5. The books take no checkpoint while changes are staged, so a replay meets all of them or none.

mod cluster;
mod room;
mod staged;

use std::io;
use std::mem;
use std::sync::Arc;

use bidtally_ledger::{Books, BooksCheckpoint, Change, Extras, Row, RowBatch, Rows, Store, Time};
use bidtally_plan::Plan;
use bidtally_rollup::Tables;
use bidtally_state::Error;
use bidtally_state::checkpoint::{Checkpoint, Covers};
use bidtally_state::folder::Folder;
use bidtally_state::inbox::Inbox;
use bidtally_state::manifest::{Queue, Span};
use bidtally_state::outbox::{Outgoing, put_device};
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::Appender;
use bidtally_store::key_value::IN_DOUBT;

use super::events::{Events, count_events};
use super::record::{HEAD_BYTES, Kind, Mark, Record};
use crate::budget::Budget;
use crate::counter::CounterContext;
pub use cluster::{MisroutedCampaign, all_misrouted_campaigns};
pub use room::Priority;
use staged::Staged;

pub struct Shard {
    /// Reading them is free to all. Only [`record`](Self::record) may change them.
    pub books: Books,
    pub log: Appender,
    pub is_short_of_disk: bool,
    store: Arc<dyn Store>,
    counter_context: Arc<CounterContext>,
    budget: Budget,
    /// Kept up to date, but for its position.
    mark: Mark,
    /// While an older lane is being replayed, the log goes on there.
    pub replaying: Option<(u64, u64)>,
    /// The log's position at the books' last checkpoint.
    checkpointed: u64,
    /// The holds and events that were logged beyond the budget for memory, since the last job.
    overdraft_bytes: usize,
    pub staged: Staged,
    counting: Counting,
    /// The manifest already has the rows of the records up to this one.
    counted_through: u64,
    has_job_out: bool,
    /// In a cluster, what the books have taken.
    inbox: Option<Inbox>,
    heard_through: i64,
    /// Whether the books are ahead of `inbox`.
    is_taking: bool,
}

/// The rows of the `ledger` stream, on their way into tables.
struct Counting {
    plan: Arc<Plan>,
    rows: RowBatch,
    tables: Tables,
    /// The times of the rows since the last checkpoint, whether any rollup reads them or not.
    times: Span,
    extras: Extras,
    events: Outgoing,
    devices: Outgoing,
    /// Events for other shards.
    forward: Outgoing,
}

/// Work for another thread: a checkpoint of the counted rows, and perhaps one of the books.
pub struct Job {
    /// The log must be synced up to here first.
    pub position: u64,
    checkpoint: Checkpoint,
    books: Option<Arc<BooksCheckpoint>>,
    store: Arc<dyn Store>,
    /// The lane and position before which the books' checkpoint makes the log needless.
    trim: (u64, u64),
}

impl Shard {
    /// `mark` is that of the books, but names the lane of `log`.
    pub fn new(
        books: Books,
        store: Arc<dyn Store>,
        log: Appender,
        mark: Mark,
        plan: Arc<Plan>,
        counter_context: Arc<CounterContext>,
        budget: Budget,
    ) -> Self {
        counter_context.note_ledger_began(books.began());
        let counting = Counting::new(plan, counter_context.seed);
        let (is_short_of_disk, checkpointed, counted_through, has_job_out) = Default::default();
        Self {
            books,
            log,
            is_short_of_disk,
            store,
            counter_context,
            budget,
            mark,
            replaying: None,
            checkpointed,
            overdraft_bytes: 0,
            staged: Staged::default(),
            counting,
            counted_through,
            has_job_out,
            inbox: None,
            heard_through: i64::MAX,
            is_taking: false,
        }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn sequence(&self) -> u64 {
        self.mark.sequence
    }

    /// How many events the books have of the request that ends at this place. `None` means all.
    pub fn booked_events(&self, lane: u64, position: u64) -> Option<u64> {
        self.mark.booked_events(lane, position)
    }

    /// Leaves the rows of the records up to `sequence` uncounted.
    pub fn skip_rows_through(&mut self, sequence: u64) {
        self.counted_through = sequence;
    }

    /// Passes over the numbers of records that were lost.
    pub fn skip_to(&mut self, sequence: u64) {
        self.mark.sequence = sequence;
    }

    /// Counts under another plan from now on. All rows so far must have been checkpointed.
    pub fn adopt(&mut self, plan: Arc<Plan>, retired_lanes: impl Fn(u64) -> bool) {
        self.mark.forget_lanes(retired_lanes);
        self.counting = Counting::new(plan, self.counter_context.seed);
    }

    /// Fills the outboxes that have a sink. All rows so far must have been checkpointed.
    pub fn feed_outboxes(&mut self, window_store: &WindowStore) {
        let (row_ids, device_news) =
            (window_store.is_read(Queue::Events), window_store.is_read(Queue::Devices));
        self.counting.extras = Extras { row_ids, device_news };
        self.books.set_extras(self.counting.extras);
    }

    /// Whether the next checkpoint has rows for an outbox.
    pub fn has_outgoing(&self) -> bool {
        !(self.counting.events.is_empty() && self.counting.devices.is_empty())
    }

    /// How many of the rollups' expressions have failed on a row since this start.
    pub fn failed_values(&self) -> u64 {
        self.counting.rows.failed_values()
    }

    /// Logs and applies the next record. Ask [`has_way`](Self::has_way) first.
    pub fn record(&mut self, time: Time, kind: Kind, body: &[u8]) -> Result<(), Error> {
        self.apply(Record { sequence: self.mark.sequence + 1, time, kind, body })
    }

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

    /// Books a request's next slice, if there is room for it, and says whether there was.
    pub fn try_slice(
        &mut self,
        events: &mut Events,
        (bytes_min, priority): (usize, Priority),
        trusted: i64,
    ) -> Result<bool, Error> {
        let (kind, body) = events.next_slice(bytes_min);
        if !self.has_way(body.len(), priority) {
            return Ok(false);
        }
        self.record(Time { now: events.arrival, trusted }, kind, body)?;
        events.booked_bytes += body.len();
        Ok(true)
    }

    /// As [`record`](Self::record), for one that has its number.
    pub fn apply(&mut self, record: Record) -> Result<(), Error> {
        let Record { sequence, time, kind, body } = record;
        let is_urgent = matches!(kind, Kind::Events { .. } | Kind::Hold) && !self.is_taking;
        if is_urgent && self.is_over_budget() {
            self.overdraft_bytes += HEAD_BYTES + body.len();
        }
        self.log.append(&[&record.head(), body]);
        self.mark.sequence = sequence;
        let Self { books, counting, .. } = self;
        let is_new = sequence > self.counted_through;
        let rows = &mut |row: &Row| {
            if is_new {
                counting.push(row);
            }
        };
        let applied = match kind {
            Kind::Events { lane, position } => {
                self.mark.note_whole(lane, position);
                books.book(time, body, rows)
            }
            Kind::Slice { lane, position } => {
                self.mark.note_slice(lane, position, count_events(body));
                books.book(time, body, rows)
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
                self.staged.push(body);
                Ok(())
            }
            Kind::Applied => self.staged.pop().and_then(|changes| {
                changes.iter().try_for_each(|change| make_change(books, time, change, rows))
            }),
        };
        for news in books.take_device_news().filter(|_| is_new) {
            counting.devices.push(time.now, |out| put_device(&news, out));
        }
        self.counter_context.note_ledger_began(self.books.began());
        applied.map_err(super::unreadable)
    }

    /// In a cluster every job stores the books, so none may begin in the middle of a step.
    fn is_between_states(&self) -> bool {
        self.is_taking || (self.has_inbox() && !self.staged.is_empty())
    }

    pub fn has_job_out(&self) -> bool {
        self.has_job_out
    }

    /// Whether a job that began now would checkpoint the books.
    pub fn would_checkpoint_books(&self, is_wanted: bool) -> bool {
        let is_due =
            self.books_need_checkpoint() || (self.has_inbox() && self.has_unsaved_records());
        (is_wanted || is_due) && self.staged.is_empty() && !self.is_taking
    }

    /// One job is out at a time. It checkpoints the books if that is asked for or needed.
    pub fn begin_job(&mut self, wants_books: bool) -> Option<Job> {
        if self.is_between_states() || mem::replace(&mut self.has_job_out, true) {
            return None;
        }
        self.overdraft_bytes = 0;
        let position = self.log.end();
        let (lane, goes_on_at) = self.replaying.unwrap_or((self.mark.lane, position));
        let books = self.would_checkpoint_books(wants_books).then(|| {
            self.checkpointed = position;
            let mark = Mark { lane, position: goes_on_at, ..self.mark.clone() };
            self.books.checkpoint(&serde_json::to_vec(&mark).expect("its keys are numbers"))
        });
        self.counting.drain();
        let checkpoint = Checkpoint {
            plan: self.counting.plan.clone(),
            covers: Covers::Ledger { sequence: self.mark.sequence.max(self.counted_through) },
            tables: self.counting.tables.take(),
            times: self.counting.checkpoint_times(),
            spills: Vec::new(),
            keys: Vec::new(),
            moves: Default::default(),
            outgoing: [
                &mut self.counting.events,
                &mut self.counting.devices,
                &mut self.counting.forward,
            ]
            .into_iter()
            .filter_map(Outgoing::checkpoint)
            .collect(),
            inbox: self.inbox.clone(),
        };
        Some(Job {
            position,
            checkpoint,
            books,
            store: self.store.clone(),
            trim: (lane, goes_on_at),
        })
    }

    pub fn finish_job(&mut self, job: &Job) {
        self.has_job_out = false;
        if job.books.is_some() {
            self.books.checkpoint_done();
        }
    }
}

/// It passed its check once. Only a repair that skipped an earlier record can make it fail now.
fn make_change(books: &mut Books, time: Time, change: &Change, rows: Rows) -> io::Result<()> {
    books.check(change)?.map_or(Ok(()), |()| books.change(time, change, rows))
}

impl Counting {
    fn new(plan: Arc<Plan>, seed: u64) -> Self {
        Self {
            rows: RowBatch::new(&plan),
            tables: Tables::new(plan.clone(), seed),
            times: Span::EMPTY,
            extras: Extras::default(),
            events: Outgoing::new(Queue::Events),
            devices: Outgoing::new(Queue::Devices),
            forward: Outgoing::new(Queue::Forward),
            plan,
        }
    }

    fn memory_bytes(&self) -> usize {
        let outgoing = [&self.events, &self.devices, &self.forward].map(Outgoing::memory_bytes);
        self.tables.memory_bytes() + outgoing.iter().sum::<usize>()
    }

    fn push(&mut self, row: &Row) {
        if self.extras.row_ids {
            self.events.push(row.booked_at, |out| row.put(out));
        }
        self.times = self.times.with(row.time);
        self.rows.push(row);
        if self.rows.is_full() {
            self.drain();
        }
    }

    /// As [`Checkpoint::times`].
    fn checkpoint_times(&mut self) -> Vec<Span> {
        let mut times = vec![Span::EMPTY; self.plan.streams.len()];
        if let Some(ledger) = &self.plan.ledger {
            mem::swap(&mut times[ledger.stream], &mut self.times);
        }
        times
    }

    fn drain(&mut self) {
        if let Some(ledger) = &self.plan.ledger {
            self.rows.drain(&mut |batch| self.tables.count(ledger.stream, batch));
        }
    }
}

impl Job {
    /// After [`Error::Disk`] it may be run again.
    pub fn run(&mut self, window_store: &WindowStore, folder: &Folder) -> Result<(), Error> {
        window_store.commit(&mut self.checkpoint)?;
        let Some(books) = &self.books else { return Ok(()) };
        books.commit(&*self.store).map_err(|cause| match cause.kind() {
            IN_DOUBT => Error::not_durable(cause),
            _ => Error::disk("write", &folder.books())(cause),
        })?;
        window_store.trim(&folder.ledger_log(), self.trim.0, self.trim.1);
        Ok(())
    }
}
