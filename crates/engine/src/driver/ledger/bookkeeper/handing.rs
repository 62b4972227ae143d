//! Hands batches and jobs to other threads, and replies to those who wait for the disk.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use bidtally_store::journal::{Batch, Synced};

use super::Bookkeeper;
use crate::driver::coordinator::{Component, Event};
use crate::driver::ledger::work::Reply;
use crate::ledger::Job;

/// With nobody waiting for it, a record waits this long for others to share its fsync.
const SYNC_AFTER: Duration = Duration::from_millis(10);
const SEAL_AFTER: Duration = Duration::from_millis(50);
const BOOKS_CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// A round waits for the deferred requests that came before it. Meanwhile the ledger checkpoints by
/// itself.
const CHECKPOINT_WHILE_DEFERRING_EVERY: Duration = Duration::from_secs(3);
const DISK_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Handing {
    /// Each with the position that the log must be synced to.
    replies: VecDeque<(u64, Reply)>,
    /// In a cluster, each with the record that the saved state must have.
    unsaved_replies: Vec<(u64, Reply)>,
    saved: u64,
    to_sync: Sender<Batch>,
    to_job: Sender<(Box<Job>, bool)>,
    /// Begun, and waiting for the log's fsync.
    job: Option<Job>,
    round_wants_checkpoint: bool,
    job_is_for_round: bool,
    is_job_waiting: bool,
    /// While a checkpoint is being prepared, how many accounts and campaigns are left.
    unprepared: Option<usize>,
    may_need_seal: bool,
    last_sync: Instant,
    last_job: Instant,
    last_books_checkpoint: Instant,
    /// Since when there have been rows for an outbox that no checkpoint has taken.
    outgoing_since: Option<Instant>,
}

impl Handing {
    pub fn new(to_sync: Sender<Batch>, to_job: Sender<(Box<Job>, bool)>) -> Self {
        Self {
            replies: VecDeque::new(),
            unsaved_replies: Vec::new(),
            saved: 0,
            to_sync,
            to_job,
            job: None,
            round_wants_checkpoint: false,
            job_is_for_round: false,
            is_job_waiting: false,
            unprepared: None,
            may_need_seal: false,
            last_sync: Instant::now(),
            last_job: Instant::now(),
            last_books_checkpoint: Instant::now(),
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
    /// Alone, it waits for the whole log. In a cluster, for a save of the records up to `sequence`.
    pub(super) fn reply_when_durable(&mut self, sequence: u64, reply: Reply) {
        if !self.shard.has_inbox() {
            self.handing.replies.push_back((self.shard.log.end(), reply));
        } else if sequence <= self.handing.saved {
            reply();
        } else {
            if self.handing.unsaved_replies.iter().all(|waiting| waiting.0 < sequence) {
                self.tell_coordinator(Event::WantSave);
            }
            self.handing.unsaved_replies.push((sequence, reply));
        }
    }

    pub(super) fn note_synced(&mut self, done: Synced) {
        if done.no_room().is_some() || self.shard.is_short_of_disk {
            let problem =
                done.no_room().map(|cause| format!("the ledger's log cannot grow: {cause}"));
            self.shard.is_short_of_disk = problem.is_some();
            self.shared.metrics.set_problem(Component::LedgerLog, problem);
        }
        self.shard.log.finish_batch(done);
    }

    pub(super) fn note_job_done(&mut self, job: Box<Job>) {
        self.shard.finish_job(&job);
        let _ = self.handing.to_job.send((job, true));
        let is_for_round = mem::take(&mut self.handing.job_is_for_round);
        self.tell_coordinator(Event::Committed { part: Component::LedgerCheckpoint, is_for_round });
    }

    pub(super) fn note_saved(&mut self, sequence: u64) {
        self.handing.saved = sequence;
        let saved = self.handing.unsaved_replies.extract_if(.., |reply| reply.0 <= sequence);
        saved.for_each(|(_, reply)| reply());
    }

    /// Says whether it prepared or began a job, after which there may be more to do.
    pub(super) fn hand_out(&mut self) -> bool {
        let has_job_work = self.advance_job();
        let (handing, synced) = (&mut self.handing, self.shard.log.synced());
        while let Some((_, reply)) = handing.replies.pop_front_if(|reply| reply.0 <= synced) {
            reply();
        }
        if let Some(job) = handing.job.take_if(|job| job.position <= synced) {
            let _ = handing.to_job.send((Box::new(job), false));
        }
        self.sync_when_due();
        has_job_work
    }

    /// Begins a job if one is due. If it checkpoints the books, that is first prepared in slices.
    fn advance_job(&mut self) -> bool {
        let (shard, handing) = (&mut self.shard, &mut self.handing);
        let is_outbox_due = shard.has_outgoing()
            && handing.outgoing_since.get_or_insert_with(Instant::now).elapsed()
                >= self.shared.outbox_wait;
        let is_preparing = handing.unprepared.is_some();
        let is_round_late = self.bulk.has_deferred()
            && handing.last_job.elapsed() >= CHECKPOINT_WHILE_DEFERRING_EVERY;
        let is_due = is_preparing
            || handing.round_wants_checkpoint
            || is_round_late
            || is_outbox_due
            || shard.is_full();
        let was_waiting = mem::replace(&mut handing.is_job_waiting, is_due && !shard.has_job_out());
        if !handing.is_job_waiting {
            return was_waiting;
        }

        let is_stopping = self.shared.is_stopping.load(Ordering::Relaxed);
        let is_time =
            is_stopping || handing.last_books_checkpoint.elapsed() >= BOOKS_CHECKPOINT_EVERY;
        let wants_books = is_preparing || (is_time && shard.has_unsaved_records());
        if shard.would_checkpoint_books(wants_books) {
            let left = shard.books.prepare_checkpoint(handing.unprepared);
            handing.unprepared = (left > 0).then_some(left);
            if left > 0 {
                return true;
            }
        }
        let Some(job) = shard.begin_job(wants_books) else { return false };
        if !shard.has_unsaved_records() {
            handing.last_books_checkpoint = Instant::now();
        }
        (handing.outgoing_since, handing.unprepared, handing.is_job_waiting) = (None, None, false);
        handing.job_is_for_round = mem::take(&mut handing.round_wants_checkpoint);
        (handing.job, handing.last_job) = (Some(job), Instant::now());
        true
    }

    fn sync_when_due(&mut self) {
        let (shard, handing) = (&mut self.shard, &mut self.handing);
        let is_awaited = !handing.replies.is_empty() || handing.job.is_some();
        let pause = match shard.is_short_of_disk {
            _ if is_awaited => Duration::ZERO,
            true => DISK_RETRY,
            false if self.is_blocked => Duration::ZERO,
            false => SYNC_AFTER,
        };
        let waited = handing.last_sync.elapsed();
        if waited >= SEAL_AFTER && mem::take(&mut handing.may_need_seal) {
            shard.log.seal();
        }
        if shard.is_short_of_disk && waited >= DISK_RETRY {
            shard.log.want_room(0);
        }
        if let Some(batch) = (waited >= pause).then(|| shard.log.take_batch()).flatten() {
            (handing.last_sync, handing.may_need_seal) = (Instant::now(), true);
            let _ = handing.to_sync.send(batch);
        }
    }

    /// How long the thread may sleep if no message comes.
    pub(super) fn patience(&self) -> Duration {
        let is_settled = self.shard.log.unsynced_bytes() == 0
            && !self.handing.may_need_seal
            && self.handing.outgoing_since.is_none()
            && !self.shard.is_short_of_disk;
        if is_settled { self.upkeep.until_due() } else { SYNC_AFTER }
    }
}
