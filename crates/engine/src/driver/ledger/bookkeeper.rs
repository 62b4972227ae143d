//! Orders a shard's work. Each turn it answers decisions, goes on with its queue, and then does one
//! slice of bulk work.
//!
//! A decision joins the queue only if that holds acknowledged events of its accounts. The queue
//! holds only what is quick, so no decision waits for much longer than one slice. Work that must see
//! the end of some bulk work is set aside until then, and the queue goes on.
//!
//! This is a state machine: it is handed messages and the time, and gives [`Effect`]s. A thread
//! carries those out, or else the simulation does.

mod bulk;
mod deciding;
mod durability;
mod handing;
mod upkeep;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bidtally_ledger::Time;
use bidtally_state::Error;
use bidtally_state::window_store::WindowStore;
use bidtally_store::Moment;
use bidtally_store::journal::Batch;
use fastrand::Rng;

use super::work::{Message, Reply, Subject, Work};
use super::{LedgerHandle, Signs};
use crate::budget::Budget;
use crate::driver::coordinator::{Component, Event};
use crate::ledger::{Shard, unreadable};
use crate::shard::{Job, Kind, Priority};
use bulk::Bulk;
use handing::Handing;
use upkeep::Upkeep;

/// How many of the works that were set aside are tried again after each slice.
const RETRIED_PER_SLICE_MAX: usize = 4;
const BIDDERS_GONE_AFTER: Duration = Duration::from_secs(10);

/// Slow work that a turn leaves to others.
pub enum Effect {
    /// Write and sync this part of the log, and then send [`Message::Synced`].
    Sync(Batch),
    /// Run this job until it succeeds, and then send [`Message::JobDone`].
    Run(Box<Job>),
    /// Drop this finished job, which takes a while.
    Free(Box<Job>),
    /// Pass this on to the coordinator.
    Tell(Event),
    /// Show that a part is failing for this cause, or that it works again.
    Report(Component, Option<String>),
}

pub struct Bookkeeper {
    pub shard: Shard,
    /// For the caller to take after each turn.
    pub effects: Vec<Effect>,
    /// Whether the engine is stopping, so that the next job checkpoints the books.
    pub is_stopping: bool,
    window_store: Arc<WindowStore>,
    budget: Budget,
    /// The time of this turn.
    now: Moment,
    signs: Arc<Signs>,
    /// The decisions that have come since the last turn.
    decisions: Vec<Work>,
    last_decision: Option<Duration>,
    queue: VecDeque<Work>,
    /// Work that waits for a backlog to be booked, or for a catalog to be whole.
    set_aside: VecDeque<Work>,
    bulk: Bulk,
    upkeep: Upkeep,
    handing: Handing,
    /// The last record that Kafka could not give a later owner.
    last_change: u64,
    is_closed: bool,
    /// Whether some work of this turn found no room.
    is_blocked: bool,
    rng: Rng,
}

impl Bookkeeper {
    /// Rows for an outbox are checkpointed after `outbox_wait`, even if no round comes.
    pub fn new(
        shard: Shard,
        window_store: Arc<WindowStore>,
        handle: &LedgerHandle,
        outbox_wait: Duration,
        (now, seed): (Moment, u64),
    ) -> Self {
        handle.signs.has_old_backlog.store(shard.operator.books.has_backlog(), Ordering::SeqCst);
        Self {
            handing: Handing::new(durability::of(&shard), outbox_wait, now.steady),
            shard,
            effects: Vec::new(),
            is_stopping: false,
            window_store,
            budget: handle.budget,
            now,
            signs: handle.signs.clone(),
            decisions: Vec::new(),
            last_decision: None,
            queue: VecDeque::new(),
            set_aside: VecDeque::new(),
            bulk: Bulk::default(),
            upkeep: Upkeep::new(now.steady),
            last_change: 0,
            is_closed: false,
            is_blocked: false,
            rng: Rng::with_seed(seed),
        }
    }

    /// Takes a message for the next turn, and says whether there is to be one.
    pub fn receive(&mut self, message: Message) -> bool {
        match message {
            Message::Work(decision @ Work::Decide(..)) => self.decisions.push(decision),
            Message::Work(work) => self.queue.push_back(work),
            Message::Synced(done) => self.note_synced(done),
            Message::JobDone(job) => self.note_job_done(job),
            Message::Saved(sequence) => self.handing.durability.note_saved(sequence),
            Message::End => return false,
        }
        true
    }

    /// Says whether the next turn may have work even if no message comes.
    pub fn take_turn(&mut self, now: Moment) -> Result<bool, Error> {
        self.now = now;
        self.is_blocked = false;
        self.answer_or_queue_decisions()?;
        let has_paused = self.work_on_queue()?;
        self.shard.settle()?;
        let has_upkeep = self.keep_up()?;
        let has_sliced = self.do_slice()?;
        self.shard.settle()?;
        if has_sliced {
            let has_backlog = self.shard.operator.books.has_backlog();
            self.signs.has_old_backlog.fetch_and(has_backlog, Ordering::SeqCst);
            self.retry_set_aside();
        }
        let has_job_work = self.hand_out();
        Ok(has_paused || has_upkeep || has_sliced || has_job_work)
    }

    /// Says whether it stopped after a slice of events, to look for decisions that can pass the rest.
    fn work_on_queue(&mut self) -> Result<bool, Error> {
        let is_decision = |work: &Work| matches!(work, Work::Decide(..));
        let (mut bytes, mut may_pause) = (0, true);
        while let Some(work) = self.queue.pop_front() {
            match &work {
                Work::Events(request) if !request.is_deferred => {
                    if bytes >= self.slice_bytes() && may_pause {
                        may_pause = !self.queue.iter().any(is_decision);
                        if may_pause {
                            self.queue.push_front(work);
                            return Ok(true);
                        }
                    }
                    bytes += request.events.bytes_left();
                }
                Work::Events(_) => {}
                _ => self.shard.settle()?,
            }
            if let Some(blocked) = self.attempt(work)? {
                self.queue.push_front(blocked);
                self.is_blocked = true;
                break;
            }
        }
        Ok(false)
    }

    /// How many events to book at once. Larger batches cost less, but a bidder would wait for them.
    fn slice_bytes(&self) -> usize {
        match self.last_decision.is_some_and(|last| self.now.since(last) < BIDDERS_GONE_AFTER) {
            true => self.budget.ledger_slice_bytes * self.budget.ledger_threads,
            false => self.budget.ledger_batch_bytes(),
        }
    }

    fn retry_set_aside(&mut self) {
        let mut count = self.set_aside.len();
        if self.shard.operator.books.has_backlog() || self.shard.operator.staged.is_committed() {
            count = count.min(RETRIED_PER_SLICE_MAX);
        }
        self.queue.extend(self.set_aside.drain(..count));
    }

    /// Does the work or passes it on. It gives the work back if the log or memory has no room.
    fn attempt(&mut self, work: Work) -> Result<Option<Work>, Error> {
        let is_refused = self.is_closed && !matches!(work, Work::Checkpoint | Work::ShardTask(_));
        if is_refused || work.is_abandoned() {
            return Ok(None);
        }
        match work {
            Work::Events(request) => return Ok(self.take_events(request)?.map(Work::Events)),
            Work::StopDeferring => self.stop_deferring(),
            Work::CatchUp(reply) => self.catch_up(reply),
            Work::Amend(ref amendment)
                if amendment.subject.has_backlog(&self.shard.operator.books) =>
            {
                self.set_aside.push_back(work);
            }
            Work::Amend(amendment) => self.bulk.amendments.push_back(amendment),
            Work::ShardTask(shard_task) => self.bulk.shard_tasks.push_back(shard_task),
            Work::Decide(question, reply) => return self.decide(question, reply),
            Work::Read(ref subject, ..) | Work::Confirm(ref subject, _)
                if self.is_unsettled(subject) =>
            {
                self.set_aside.push_back(work);
            }
            Work::Read(_, look, _) => {
                let reply =
                    look(&mut self.shard.operator.books, self.now.wall).map_err(unreadable)?;
                self.reply_when_durable(self.last_change, reply);
            }
            Work::Confirm(_, reply) => self.reply_when_durable(self.last_change, reply),
            Work::Watch(..) if self.is_unsettled(&Subject::All) => self.set_aside.push_back(work),
            Work::Watch(mut watch, reply) => {
                let books = &mut self.shard.operator.books;
                let changed = books.look(&mut watch, self.now.wall).map_err(unreadable)?;
                let _ = reply.send((watch, changed));
            }
            Work::Survey(done) => self.upkeep.want_survey(Some(done)),
            Work::Revise(_) if !self.shard.has_way(0, Priority::Urgent) => return Ok(Some(work)),
            Work::Revise(reply) => {
                self.shard.record(self.time(self.now.wall), Kind::Revision, &[])?;
                let revision = self.shard.operator.books.revision();
                let reply: Reply = Box::new(move || _ = reply.send(revision));
                self.reply_when_durable(self.shard.sequence(), reply);
            }
            Work::Tail(reply) => {
                // Not the log's end, which may come to lie inside a batch.
                let _ = reply.send((self.shard.store().clone(), self.shard.log.synced()));
            }
            Work::Checkpoint => self.handing.want_checkpoint(),
            Work::Close => self.is_closed = true,
        }
        Ok(None)
    }

    /// Whether a look at it now could miss acknowledged events, or see half of a catalog.
    fn is_unsettled(&self, subject: &Subject) -> bool {
        self.shard.operator.staged.is_committed() || subject.has_backlog(&self.shard.operator.books)
    }

    fn time(&self, now: i64) -> Time {
        Time { now, trusted: self.shard.hold_back(self.window_store.trusted()) }
    }
}
