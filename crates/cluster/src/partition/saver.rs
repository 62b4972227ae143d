//! Saves a partition's state. For a shard, a round is a checkpoint or a keyed pass, a save, and
//! then the sending.

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bidtally_engine::driver::coordinator::{Component, Event};
use bidtally_engine::driver::{LedgerHandle, Shared, survive};
use bidtally_engine::keyed::{Pass, Shards};
use bidtally_plan::ClusterConfig;
use bidtally_state::folder::BOOKS;
use bidtally_state::window_store::Lease;
use bidtally_store::{Backoff, DiskStore, Snapshot, lock, now, random_seed};
use tokio::sync::oneshot;

use super::ownership::{Ending, Ownership};
use super::shard_round::{SavedState, ShardSender};
use crate::Setback;
use crate::protocol::Topic;
use crate::shuffle_writer::ShuffleWriter;
use crate::snapshot_store::{SnapshotError, SnapshotStore};

/// The time between a shard's rounds. It bounds the holds that a crash loses.
const ROUND_EVERY: Duration = Duration::from_secs(3);
/// The same for keyed state, since each operator of a chain adds a round to a row's way.
const KEYED_ROUND_EVERY: Duration = Duration::from_secs(1);
const RECHECK_EVERY: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4));

pub(super) struct Saver {
    snapshot_store: SnapshotStore,
    store: Option<Arc<DiskStore>>,
    keyed: Option<Arc<Shards>>,
    sender: Option<ShardSender>,
    shared: Arc<Shared>,
    ownership: Arc<Ownership>,
    save_every: Duration,
    last_save: Option<Instant>,
    last_round: Option<Instant>,
    last_recheck: Option<Instant>,
    is_save_wanted: bool,
    replies: Vec<oneshot::Sender<Result<(), String>>>,
    is_flush_wanted: bool,
    is_checkpoint_out: bool,
    is_ended: bool,
}

impl Saver {
    pub fn new(
        snapshot_store: SnapshotStore,
        (store, keyed): (Option<Arc<DiskStore>>, Option<Arc<Shards>>),
        writer: ShuffleWriter,
        config: &ClusterConfig,
        shared: Arc<Shared>,
        ownership: Arc<Ownership>,
    ) -> Self {
        let (last_save, last_round, is_save_wanted, replies, is_checkpoint_out, is_ended) =
            Default::default();
        Self {
            snapshot_store,
            store,
            keyed,
            sender: Some(ShardSender::new(ownership.partition, writer, random_seed())),
            shared,
            ownership,
            save_every: config.save_every,
            last_save,
            last_round,
            last_recheck: Some(Instant::now()),
            is_save_wanted,
            replies,
            is_flush_wanted: false,
            is_checkpoint_out,
            is_ended,
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) {
        let mut backoff = BACKOFF;
        while !self.is_ended {
            if self.may_save() && self.is_due() && self.ownership.check().is_ok() {
                let replies = mem::take(&mut self.replies);
                let outcome = self.round(events).map_err(String::from);
                let problem = outcome.clone().err().filter(|_| self.ownership.ending().is_none());
                self.shared.metrics.set_problem(Component::Saving, problem);
                if outcome.is_err() {
                    self.is_save_wanted = true;
                    backoff.fail();
                } else {
                    backoff.reset();
                }
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
                self.ownership.pause(backoff.wait());
            } else if let Some(shards) = self.keyed.as_ref().filter(|_| self.is_queue_long()) {
                // It reads no more until there is room, even while it has yet to catch up.
                let outcome = shards.pass(Pass { began: now(), now: now(), is_flush: false });
                self.shared.metrics.set_problem(Component::Keyed, outcome.map_err(survive).err());
            }
            self.listen(events, if self.is_save_wanted { POLL / 20 } else { POLL });
        }
        if self.ownership.ending() == Some(Ending::HandOver) && self.may_save() {
            self.last_recheck = None;
            self.shared.ledger.iter().for_each(LedgerHandle::close);
            match self.checkpoint(events).and_then(|()| self.save()) {
                Ok(()) => tracing::info!("{}: handed over", self.ownership.partition),
                Err(cause) => tracing::warn!(
                    "{}: {cause}; its next owner starts from an earlier save",
                    self.ownership.partition
                ),
            }
        }
    }

    fn listen(&mut self, events: &Receiver<Event>, wait: Duration) {
        let first = events.recv_timeout(wait);
        self.is_ended |= matches!(first, Err(RecvTimeoutError::Disconnected));
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::WantRound(reply) | Event::WantJoined(reply) => self.replies.push(reply),
                Event::WantFlush(reply) => {
                    self.is_flush_wanted = true;
                    self.replies.push(reply);
                }
                Event::WantSave => self.is_save_wanted = true,
                Event::Committed { is_for_round, .. } => self.is_checkpoint_out &= !is_for_round,
                Event::CommitFailed { part, cause } => {
                    self.shared.metrics.set_problem(part, Some(cause));
                }
                Event::End => self.is_ended = true,
            }
        }
    }

    /// Until a shard has caught up, it cannot tell that its state has not gone back.
    fn may_save(&self) -> bool {
        !self.is_shard() || lock(&self.ownership.state).heartbeat.is_some()
    }

    fn is_shard(&self) -> bool {
        self.ownership.partition.topic != Topic::Totals
    }

    fn is_queue_long(&self) -> bool {
        self.keyed.as_ref().is_some_and(|shards| shards.has_a_slice_queued())
    }

    fn is_due(&self) -> bool {
        if self.is_save_wanted || !self.replies.is_empty() {
            return true;
        }
        if !self.is_shard() {
            return self.is_save_overdue();
        }
        let through = lock(&self.ownership.state).heartbeat.as_ref().map(|it| it.through);
        let sent_through = self.sender.as_ref().map_or(0, |it| it.heartbeat_through);
        let every = if self.keyed.is_some() { KEYED_ROUND_EVERY } else { ROUND_EVERY };
        self.last_round.is_none_or(|at| at.elapsed() >= every)
            || through >= Some(self.shared.window_store.next_close(sent_through))
    }

    fn is_save_overdue(&self) -> bool {
        self.last_save.is_none_or(|at| at.elapsed() >= self.save_every)
    }

    fn round(&mut self, events: &Receiver<Event>) -> Result<(), Setback> {
        let must_save = mem::take(&mut self.is_save_wanted) || self.is_save_overdue();
        if !self.is_shard() {
            return self.save();
        }
        self.last_round = Some(Instant::now());
        let store = self.shared.window_store.clone();
        let mut heartbeat = lock(&self.ownership.state).heartbeat.clone();
        if let Some((shards, heartbeat)) = self.keyed.as_ref().zip(heartbeat.as_mut()) {
            let (now, is_flush) = (now(), mem::take(&mut self.is_flush_wanted));
            heartbeat.pending = shards.pass(Pass { began: now, now, is_flush }).map_err(survive)?;
            self.shared.metrics.set_problem(Component::Keyed, None);
        }
        self.checkpoint(events)?;
        let mut sender =
            self.sender.take().expect("only a round takes the sender, and puts it back");
        let outcome = sender.send_round(&store, self, must_save, heartbeat);
        self.sender = Some(sender);
        outcome
    }

    /// Returns once a shard has committed all that it had booked.
    fn checkpoint(&mut self, events: &Receiver<Event>) -> Result<(), Setback> {
        let Some(ledger) = &self.shared.ledger else { return Ok(()) };
        ledger.checkpoint();
        self.is_checkpoint_out = true;
        while self.is_checkpoint_out {
            if self.ownership.ending() == Some(Ending::Abandon) {
                return Err(Setback::Lasting("it has been abandoned".into()));
            }
            self.listen(events, POLL);
        }
        Ok(())
    }
}

impl SavedState for Saver {
    fn sequence(&self) -> u64 {
        lock(&self.ownership.state).saved.sequence
    }

    fn save(&mut self) -> Result<(), Setback> {
        let unsaved = |error| Setback::from(error).within("cannot save its state");
        if self.last_recheck.is_none_or(|at| at.elapsed() >= RECHECK_EVERY) {
            let missing = self.snapshot_store.recheck().map_err(unsaved)?;
            self.last_recheck = Some(Instant::now());
            if missing > 0 {
                let partition = self.ownership.partition;
                tracing::warn!(
                    "{partition}: {missing} of its saved files are gone, and are uploaded again"
                );
            }
        }
        let (mut snapshot, is_kept) =
            (Snapshot::default(), |path: &str| self.snapshot_store.has(path));
        let turn = lock(&self.shared.job_turn);
        if let Some(store) = &self.store {
            let filled = store.fill_snapshot(BOOKS, &mut snapshot, &is_kept);
            filled.map_err(|cause| format!("cannot read the books' files: {cause}"))?;
        }
        let saved =
            self.shared.window_store.fill_snapshot(&mut snapshot, &is_kept).map_err(survive)?;
        drop(turn);
        if self.ownership.ending() == Some(Ending::Abandon) {
            return Err(Setback::Lasting("it has been abandoned".into()));
        }
        match self.snapshot_store.save(&snapshot) {
            Ok(()) => {}
            Err(fenced @ SnapshotError::Fenced) => {
                tracing::warn!("{}: {fenced}", self.ownership.partition);
                self.ownership.end(Ending::Abandon);
                return Err(Setback::Lasting(fenced.to_string()));
            }
            Err(error) => return Err(unsaved(error)),
        }
        self.last_save = Some(Instant::now());
        self.ownership.change(|state| state.saved = saved);
        self.shared.ledger.iter().for_each(|ledger| ledger.note_saved(saved.sequence));
        Ok(())
    }
}
