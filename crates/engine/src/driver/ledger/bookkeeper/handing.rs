//! Decides when to sync the log and to begin a job, and replies to those who wait for the disk.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use bidtally_store::journal::Synced;

use super::durability::Durability;
use super::{Bookkeeper, Effect};
use crate::driver::coordinator::{Component, Event};
use crate::driver::ledger::work::Reply;
use crate::shard::Job;

/// With nobody waiting for it, a record waits this long for others to share its fsync.
const SYNC_AFTER: Duration = Duration::from_millis(10);
const SEAL_AFTER: Duration = Duration::from_millis(50);
const BOOKS_CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// A round waits for the deferred requests that came before it. Meanwhile the ledger checkpoints by
/// itself.
const CHECKPOINT_WHILE_DEFERRING_EVERY: Duration = Duration::from_secs(3);
const DISK_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Handing {
    pub durability: Box<dyn Durability>,
    /// The replies that wait to be durable, each with the point that it waits for, lowest first.
    replies: VecDeque<(u64, Reply)>,
    outbox_wait: Duration,
    /// A job that has begun, and waits for the log's fsync.
    job: Option<Job>,
    round_wants_checkpoint: bool,
    job_is_for_round: bool,
    is_job_waiting: bool,
    /// While a checkpoint is being prepared, how many accounts and campaigns are left.
    unprepared: Option<usize>,
    may_need_seal: bool,
    last_sync: Duration,
    last_job: Duration,
    last_books_checkpoint: Duration,
    /// Since when there have been rows for an outbox that no checkpoint has taken.
    outgoing_since: Option<Duration>,
}

impl Handing {
    pub fn new(durability: Box<dyn Durability>, outbox_wait: Duration, start: Duration) -> Self {
        Self {
            durability,
            replies: VecDeque::new(),
            outbox_wait,
            job: None,
            round_wants_checkpoint: false,
            job_is_for_round: false,
            is_job_waiting: false,
            unprepared: None,
            may_need_seal: false,
            last_sync: start,
            last_job: start,
            last_books_checkpoint: start,
            outgoing_since: None,
        }
    }

    pub fn want_checkpoint(&mut self) {
        self.round_wants_checkpoint = true;
    }

    /// Whether a job is due, and waits only for this thread. New bulk work must then let it begin.
    pub fn is_job_waiting(&self) -> bool {
        self.is_job_waiting
    }
}

impl Bookkeeper {
    /// Sends a reply once no crash can take back the records up to `sequence`.
    pub(super) fn reply_when_durable(&mut self, sequence: u64, reply: Reply) {
        let Handing { durability, replies, .. } = &mut self.handing;
        let point = durability.point_for(&self.shard, sequence);
        if point <= durability.reached(&self.shard) {
            return reply();
        }
        if replies.back().is_none_or(|last| last.0 < point) {
            self.effects.extend(durability.request().map(Effect::Tell));
        }
        replies.insert(replies.partition_point(|earlier| earlier.0 <= point), (point, reply));
    }

    pub(super) fn note_synced(&mut self, done: Synced) {
        if done.no_room().is_some() || self.shard.is_short_of_disk {
            let problem =
                done.no_room().map(|cause| format!("the ledger's log cannot grow: {cause}"));
            self.shard.is_short_of_disk = problem.is_some();
            self.effects.push(Effect::Report(Component::LedgerLog, problem));
        }
        self.shard.log.finish_batch(done);
    }

    pub(super) fn note_job_done(&mut self, job: Box<Job>) {
        self.shard.finish_job(&job);
        self.effects.push(Effect::Free(job));
        let is_for_round = mem::take(&mut self.handing.job_is_for_round);
        self.effects.push(Effect::Tell(Event::Committed {
            part: Component::LedgerCheckpoint,
            is_for_round,
        }));
    }

    /// Says whether it prepared or began a job, after which there may be more to do.
    pub(super) fn hand_out(&mut self) -> bool {
        let has_job_work = self.advance_job();
        let (handing, synced) = (&mut self.handing, self.shard.log.synced());
        let reached = handing.durability.reached(&self.shard);
        while let Some((_, reply)) = handing.replies.pop_front_if(|reply| reply.0 <= reached) {
            reply();
        }
        if let Some(job) = handing.job.take_if(|job| job.position <= synced) {
            self.effects.push(Effect::Run(Box::new(job)));
        }
        self.sync_when_due();
        has_job_work
    }

    /// Begins a job if one is due. If it checkpoints the books, that is first prepared in slices.
    fn advance_job(&mut self) -> bool {
        let (shard, handing) = (&mut self.shard, &mut self.handing);
        let is_outbox_due = shard.has_outgoing()
            && self.now.since(*handing.outgoing_since.get_or_insert(self.now.steady))
                >= handing.outbox_wait;
        let is_preparing = handing.unprepared.is_some();
        let is_round_late = self.bulk.has_deferred()
            && self.now.since(handing.last_job) >= CHECKPOINT_WHILE_DEFERRING_EVERY;
        let is_due = is_preparing
            || handing.round_wants_checkpoint
            || is_round_late
            || is_outbox_due
            || shard.is_full();
        let was_waiting = mem::replace(&mut handing.is_job_waiting, is_due && !shard.has_job_out());
        if !handing.is_job_waiting {
            return was_waiting;
        }

        let is_time = self.is_stopping
            || self.now.since(handing.last_books_checkpoint) >= BOOKS_CHECKPOINT_EVERY;
        let wants_books = is_preparing || (is_time && shard.has_unsaved_records());
        if shard.would_checkpoint_state(wants_books) {
            let left = shard.operator.books.prepare_checkpoint(handing.unprepared);
            handing.unprepared = (left > 0).then_some(left);
            if left > 0 {
                return true;
            }
        }
        let Some(job) = shard.begin_job(wants_books) else { return false };
        if !shard.has_unsaved_records() {
            handing.last_books_checkpoint = self.now.steady;
        }
        (handing.outgoing_since, handing.unprepared, handing.is_job_waiting) = (None, None, false);
        handing.job_is_for_round = mem::take(&mut handing.round_wants_checkpoint);
        (handing.job, handing.last_job) = (Some(job), self.now.steady);
        true
    }

    fn sync_when_due(&mut self) {
        let (shard, handing) = (&mut self.shard, &mut self.handing);
        let has_replies = !handing.replies.is_empty() && handing.durability.request().is_none();
        let is_awaited = has_replies || handing.job.is_some();
        let pause = match shard.is_short_of_disk {
            _ if is_awaited => Duration::ZERO,
            true => DISK_RETRY,
            false if self.is_blocked => Duration::ZERO,
            false => SYNC_AFTER,
        };
        let waited = self.now.since(handing.last_sync);
        if waited >= SEAL_AFTER && mem::take(&mut handing.may_need_seal) {
            shard.log.seal();
        }
        if shard.is_short_of_disk && waited >= DISK_RETRY {
            shard.log.want_room(0);
        }
        if let Some(batch) = (waited >= pause).then(|| shard.log.take_batch()).flatten() {
            (handing.last_sync, handing.may_need_seal) = (self.now.steady, true);
            self.effects.push(Effect::Sync(batch));
        }
    }

    /// How long the thread may sleep if no message comes.
    pub fn patience(&self) -> Duration {
        let is_settled = self.shard.log.unsynced_bytes() == 0
            && !self.handing.may_need_seal
            && self.handing.outgoing_since.is_none()
            && !self.shard.is_short_of_disk;
        if is_settled { self.upkeep.until_due(self.now) } else { SYNC_AFTER }
    }
}
