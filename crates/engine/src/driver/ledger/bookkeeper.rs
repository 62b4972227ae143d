//! The ledger's thread. Each turn it empties its queue, and then does one slice of bulk work.
//!
//! The queue holds only what is quick, so no decision waits for longer than about one slice. Work
//! that must see the end of some bulk work is set aside until then, and the queue goes on.

mod bulk;
mod deciding;
mod handing;
mod upkeep;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};

use bidtally_ledger::Time;
use bidtally_state::Error;
use bidtally_store::journal::Batch;
use bidtally_store::{now, random_seed};
use fastrand::Rng;

use super::Signs;
use super::work::{Message, Reply, Subject, Work};
use crate::driver::coordinator::Event;
use crate::driver::{Shared, halt};
use crate::ledger::{Job, Kind, Priority, Shard, unreadable};
use bulk::Bulk;
use handing::Handing;
use upkeep::Upkeep;

/// How many of the works that were set aside are tried again after each slice.
const RETRIED_PER_SLICE_MAX: usize = 4;

pub(super) struct Bookkeeper {
    shard: Shard,
    shared: Arc<Shared>,
    signs: Arc<Signs>,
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
    pub fn new(
        shard: Shard,
        shared: Arc<Shared>,
        signs: Arc<Signs>,
        to_sync: Sender<Batch>,
        to_job: Sender<(Box<Job>, bool)>,
    ) -> Self {
        signs.has_old_backlog.store(shard.books.has_backlog(), Ordering::SeqCst);
        Self {
            shard,
            shared,
            signs,
            queue: VecDeque::new(),
            set_aside: VecDeque::new(),
            bulk: Bulk::default(),
            upkeep: Upkeep::new(),
            handing: Handing::new(to_sync, to_job),
            last_change: 0,
            is_closed: false,
            is_blocked: false,
            rng: Rng::with_seed(random_seed()),
        }
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let has_more = self.take_turn().unwrap_or_else(|error| halt(&error));
            let first = if has_more { None } else { messages.recv_timeout(self.patience()).ok() };
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Work(work) => self.queue.push_back(work),
                    Message::Synced(done) => self.note_synced(done),
                    Message::JobDone(job) => self.note_job_done(job),
                    Message::Saved(sequence) => self.note_saved(sequence),
                    Message::End => return,
                }
            }
        }
    }

    /// Says whether the next turn may have work even if no message comes.
    fn take_turn(&mut self) -> Result<bool, Error> {
        self.is_blocked = false;
        while let Some(work) = self.queue.pop_front() {
            if let Some(blocked) = self.attempt(work)? {
                self.queue.push_front(blocked);
                self.is_blocked = true;
                break;
            }
        }
        let has_upkeep = self.keep_up()?;
        let has_sliced = self.do_slice()?;
        if has_sliced {
            self.signs.has_old_backlog.fetch_and(self.shard.books.has_backlog(), Ordering::SeqCst);
            self.retry_set_aside();
        }
        let has_job_work = self.hand_out();
        Ok(has_upkeep || has_sliced || has_job_work)
    }

    fn retry_set_aside(&mut self) {
        let mut count = self.set_aside.len();
        if self.shard.books.has_backlog() || self.shard.staged.is_committed() {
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
            Work::Amend(ref amendment) if amendment.subject.has_backlog(&self.shard.books) => {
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
                let reply = look(&mut self.shard.books, now()).map_err(unreadable)?;
                self.reply_when_durable(self.last_change, reply);
            }
            Work::Confirm(_, reply) => self.reply_when_durable(self.last_change, reply),
            Work::Watch(..) if self.is_unsettled(&Subject::All) => self.set_aside.push_back(work),
            Work::Watch(mut watch, reply) => {
                let changed = self.shard.books.look(&mut watch, now()).map_err(unreadable)?;
                let _ = reply.send((watch, changed));
            }
            Work::Survey(done) => self.upkeep.want_survey(Some(done)),
            Work::Revise(_) if !self.shard.has_way(0, Priority::Urgent) => return Ok(Some(work)),
            Work::Revise(reply) => {
                self.shard.record(self.time(now()), Kind::Revision, &[])?;
                let revision = self.shard.books.revision();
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
        self.shard.staged.is_committed() || subject.has_backlog(&self.shard.books)
    }

    fn time(&self, now: i64) -> Time {
        Time { now, trusted: self.shard.hold_back(self.shared.window_store.trusted()) }
    }

    fn tell_coordinator(&self, event: Event) {
        let _ = self.shared.coordinator.send(event);
    }
}
