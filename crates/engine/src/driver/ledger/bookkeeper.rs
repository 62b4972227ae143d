//! The ledger's thread: it works through the queue, and hands batches and jobs to other threads.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use bidtally_ledger::{Change, Time};
use bidtally_store::journal::Batch;
use fastrand::Rng;

use super::{Message, Reply, Work};
use crate::Error;
use crate::driver::keeper::{Event, Part};
use crate::driver::{Shared, die, now, random_seed};
use crate::ledger::{Job, Kind, Shard, unreadable};

/// With nobody waiting for it, a record waits this long for others to share its fsync.
const SYNC_AFTER: Duration = Duration::from_millis(10);
const SEAL_AFTER: Duration = Duration::from_millis(50);
const PACE_EVERY: Duration = Duration::from_secs(1);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// Lets the books forget while no event comes.
const TICK_EVERY: Duration = Duration::from_secs(600);
const DISK_RETRY: Duration = Duration::from_millis(100);
/// More than any hold takes.
const HOLD_BYTES_MAX: usize = 8 << 10;

pub(super) struct Bookkeeper {
    shard: Shard,
    shared: Arc<Shared>,
    queue: VecDeque<Work>,
    queued_bytes: Arc<AtomicUsize>,
    /// Each with the position that the log must be synced to.
    replies: VecDeque<(u64, Reply)>,
    /// In a cluster, each with the record that the saved state must have.
    unsaved_replies: Vec<(u64, Reply)>,
    saved: u64,
    /// The last record that Kafka could not give a later owner.
    last_change: u64,
    is_closed: bool,
    to_sync: Sender<Batch>,
    to_job: Sender<(Box<Job>, bool)>,
    /// Begun, and waiting for the log's fsync.
    job: Option<Job>,
    round_wants_cut: bool,
    job_is_for_round: bool,
    is_blocked: bool,
    may_need_seal: bool,
    rng: Rng,
    last_sync: Instant,
    last_pace: Instant,
    last_checkpoint: Instant,
    last_tick: Instant,
    /// Since when there have been rows for an outbox that no cut has taken.
    outgoing_since: Option<Instant>,
}

impl Bookkeeper {
    pub fn new(
        shard: Shard,
        shared: Arc<Shared>,
        queued_bytes: Arc<AtomicUsize>,
        to_sync: Sender<Batch>,
        to_job: Sender<(Box<Job>, bool)>,
    ) -> Self {
        let start = Instant::now();
        Self {
            shard,
            shared,
            queue: VecDeque::new(),
            queued_bytes,
            replies: VecDeque::new(),
            unsaved_replies: Vec::new(),
            saved: 0,
            last_change: 0,
            is_closed: false,
            to_sync,
            to_job,
            job: None,
            round_wants_cut: false,
            job_is_for_round: false,
            is_blocked: false,
            may_need_seal: false,
            rng: Rng::with_seed(random_seed()),
            last_sync: start,
            last_pace: start,
            last_checkpoint: start,
            last_tick: start,
            outgoing_since: None,
        }
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let has_worked = self.work().unwrap_or_else(|error| die(&error));
            self.keep_time();
            self.hand_out();
            let first = if has_worked { None } else { messages.recv_timeout(self.patience()).ok() };
            for message in first.into_iter().chain(messages.try_iter()) {
                if !self.receive(message) {
                    return;
                }
            }
        }
    }

    /// Says whether to go on.
    fn receive(&mut self, message: Message) -> bool {
        match message {
            Message::Work(work) => self.queue.push_back(work),
            Message::Synced(done) => {
                if done.no_room().is_some() || self.shard.is_short_of_disk {
                    let trouble = done
                        .no_room()
                        .map(|cause| format!("the ledger's log cannot grow: {cause}"));
                    self.shard.is_short_of_disk = trouble.is_some();
                    self.shared.tallies.set_trouble(Part::LedgerLog, trouble);
                }
                self.shard.log.finish_batch(done);
            }
            Message::JobDone(job) => {
                self.shard.finish_job(&job);
                let _ = self.to_job.send((job, true));
                let is_for_round = mem::take(&mut self.job_is_for_round);
                let _ = self
                    .shared
                    .keeper
                    .send(Event::Committed { part: Part::LedgerCut, is_for_round });
            }
            Message::Saved(sequence) => {
                self.saved = sequence;
                let saved = self.unsaved_replies.extract_if(.., |reply| reply.0 <= sequence);
                saved.for_each(|(_, reply)| reply());
            }
            Message::End => return false,
        }
        true
    }

    /// Does the next piece of work, and says whether it could.
    fn work(&mut self) -> Result<bool, Error> {
        self.is_blocked = false;
        // Events that have waited were acknowledged before anything in the queue.
        if self.shard.books.has_backlog() {
            return self.change(&Change::Resume);
        }
        let Some(work) = self.queue.pop_front() else { return Ok(false) };
        let is_refused = self.is_closed && !matches!(work, Work::Cut | Work::Errand(_));
        let unfinished = if is_refused || is_abandoned(&work) { None } else { self.attempt(work)? };
        if let Some(work) = unfinished {
            self.queue.push_front(work);
        }
        Ok(!self.is_blocked)
    }

    /// Returns what is left of the work.
    fn attempt(&mut self, work: Work) -> Result<Option<Work>, Error> {
        match work {
            Work::Events(ref events) => {
                if !self.has_way(events.bytes.len()) {
                    return Ok(Some(work));
                }
                let kind = Kind::Events { lane: events.lane, position: events.position };
                self.shard.record(self.time(events.arrival), kind, &events.bytes)?;
                self.queued_bytes.fetch_sub(events.bytes.len(), Ordering::Relaxed);
            }
            Work::Decide(..) if !self.has_way(HOLD_BYTES_MAX) => return Ok(Some(work)),
            Work::Decide(question, reply) => {
                let now = now();
                let decided =
                    self.shard.books.decide(now, &question, &mut self.rng).map_err(unreadable)?;
                let (answer, hold) = match decided {
                    Ok((answer, hold)) => (Ok(answer), hold),
                    Err(refused) => (Err(refused), None),
                };
                if let (Ok(()), Some(hold)) = (reply.send(answer), hold) {
                    self.shard.record(self.time(now), Kind::Hold, &hold)?;
                }
            }
            Work::Changes(mut changes, reply) => {
                let checked = changes.front().map(|change| self.shard.books.check(change));
                match checked.transpose().map_err(unreadable)? {
                    Some(Ok(())) => {
                        if self.change(&changes[0])? {
                            changes.pop_front();
                            self.last_change = self.shard.sequence();
                        }
                        return Ok(Some(Work::Changes(changes, reply)));
                    }
                    outcome => self.reply_when_durable(
                        self.last_change,
                        Box::new(|| drop(reply.send(outcome.unwrap_or(Ok(()))))),
                    ),
                }
            }
            Work::Edit(mut draft, give_back, reply) => {
                draft.step(&mut self.shard.books).map_err(unreadable)?;
                if !draft.is_done() {
                    return Ok(Some(Work::Edit(draft, give_back, reply)));
                }
                let changes = draft.take_changes().into();
                let _ = give_back.send(draft);
                return Ok(Some(Work::Changes(changes, reply)));
            }
            Work::Read(look, _) => {
                let reply = look(&mut self.shard.books, now()).map_err(unreadable)?;
                self.reply_when_durable(self.last_change, reply);
            }
            Work::Watch(mut watch, reply) => {
                let changed = self.shard.books.look(&mut watch, now()).map_err(unreadable)?;
                let _ = reply.send((watch, changed));
            }
            Work::Revise(_) if !self.has_way(0) => return Ok(Some(work)),
            Work::Revise(reply) => {
                self.shard.record(self.time(now()), Kind::Revision, &[])?;
                let revision = self.shard.books.revision();
                self.reply_when_durable(
                    self.shard.sequence(),
                    Box::new(move || _ = reply.send(revision)),
                );
            }
            Work::Tail(reply) => {
                // Not the log's end, which may come to lie inside a batch.
                let _ = reply.send((self.shard.store().clone(), self.shard.log.synced()));
            }
            Work::Cut => self.round_wants_cut = true,
            Work::Close => self.is_closed = true,
            Work::Errand(mut errand) => {
                if errand.next_bytes().is_some_and(|bytes| !self.has_way(bytes)) {
                    return Ok(Some(Work::Errand(errand)));
                }
                let time = self.time(now());
                if errand.step(&mut self.shard, time)? {
                    self.queue.push_back(Work::Errand(errand));
                }
            }
        }
        Ok(None)
    }

    /// Says whether there was room for it.
    fn change(&mut self, change: &Change) -> Result<bool, Error> {
        let body = serde_json::to_vec(change).expect("a change is plain data");
        if self.has_way(body.len()) {
            self.shard.record(self.time(now()), Kind::Change, &body)?;
        }
        Ok(!self.is_blocked)
    }

    fn has_way(&mut self, body_bytes: usize) -> bool {
        self.is_blocked = self.shard.blocker(body_bytes).is_some();
        !self.is_blocked
    }

    fn time(&self, now: i64) -> Time {
        Time { now, trusted: self.shard.hold_back(self.shared.merger.trusted()) }
    }

    /// Alone, it waits for the whole log. In a cluster, for a save of the records up to `sequence`.
    fn reply_when_durable(&mut self, sequence: u64, reply: Reply) {
        if !self.shard.has_inbox() {
            self.replies.push_back((self.shard.log.end(), reply));
        } else if sequence <= self.saved {
            reply();
        } else {
            if self.unsaved_replies.iter().all(|waiting| waiting.0 < sequence) {
                let _ = self.shared.keeper.send(Event::WantSave);
            }
            self.unsaved_replies.push((sequence, reply));
        }
    }

    fn keep_time(&mut self) {
        if self.last_pace.elapsed() < PACE_EVERY {
            return;
        }
        self.last_pace = Instant::now();
        self.shard.books.pace(now());
        self.queue.retain(|work| !is_abandoned(work));
        let failed = self.shard.failed_values();
        let trouble = (failed > 0).then(|| {
            format!("{failed} values in rollups of the ledger could not be computed, and are NULL")
        });
        self.shared.tallies.set_trouble(Part::LedgerRows, trouble);
        if self.last_tick.elapsed() >= TICK_EVERY {
            self.last_tick = Instant::now();
            self.change(&Change::Tick).unwrap_or_else(|error| die(&error));
        }
    }

    fn hand_out(&mut self) {
        let is_stopping = self.shared.is_stopping.load(Ordering::Relaxed);
        let is_time = is_stopping || self.last_checkpoint.elapsed() >= CHECKPOINT_EVERY;
        let wants_checkpoint = is_time && self.shard.has_unsaved_records();
        let is_outbox_due = self.shard.has_outgoing()
            && self.outgoing_since.get_or_insert_with(Instant::now).elapsed()
                >= self.shared.outbox_wait;
        if (self.round_wants_cut || is_outbox_due || self.shard.is_full())
            && let Some(job) = self.shard.begin_job(wants_checkpoint)
        {
            self.outgoing_since = None;
            if !self.shard.has_unsaved_records() {
                self.last_checkpoint = Instant::now();
            }
            (self.job, self.job_is_for_round) = (Some(job), mem::take(&mut self.round_wants_cut));
        }

        let synced = self.shard.log.synced();
        while let Some((_, reply)) = self.replies.pop_front_if(|reply| reply.0 <= synced) {
            reply();
        }
        if let Some(job) = self.job.take_if(|job| job.position <= synced) {
            let _ = self.to_job.send((Box::new(job), false));
        }

        let is_awaited = !self.replies.is_empty() || self.job.is_some();
        let pause = match self.shard.is_short_of_disk {
            _ if is_awaited => Duration::ZERO,
            true => DISK_RETRY,
            false if self.is_blocked => Duration::ZERO,
            false => SYNC_AFTER,
        };
        let waited = self.last_sync.elapsed();
        if waited >= SEAL_AFTER && mem::take(&mut self.may_need_seal) {
            self.shard.log.seal();
        }
        if self.shard.is_short_of_disk && waited >= DISK_RETRY {
            self.shard.log.want_room(0);
        }
        if let Some(batch) = (waited >= pause).then(|| self.shard.log.take_batch()).flatten() {
            (self.last_sync, self.may_need_seal) = (Instant::now(), true);
            let _ = self.to_sync.send(batch);
        }
    }

    fn patience(&self) -> Duration {
        let is_settled = self.shard.log.unsynced_bytes() == 0
            && !self.may_need_seal
            && self.outgoing_since.is_none();
        if is_settled && !self.shard.is_short_of_disk { PACE_EVERY } else { SYNC_AFTER }
    }
}

fn is_abandoned(work: &Work) -> bool {
    match work {
        Work::Changes(_, reply) | Work::Edit(.., reply) => reply.is_closed(),
        Work::Decide(_, reply) => reply.is_closed(),
        Work::Read(_, is_wanted) => is_wanted.is_closed(),
        Work::Events(_)
        | Work::Watch(..)
        | Work::Revise(_)
        | Work::Tail(_)
        | Work::Cut
        | Work::Errand(_)
        | Work::Close => false,
    }
}
