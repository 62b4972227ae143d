//! Saves a partition's state. For a ledger shard, a round is a cut, a save, and then the sending.

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bidtally_engine::driver::keeper::{Event, Part};
use bidtally_engine::driver::{LedgerHandle, Shared, survive};
use bidtally_expr::Nanos;
use bidtally_plan::ClusterConfig;
use bidtally_state::folder::BOOKS;
use bidtally_state::merger::Tenure;
use bidtally_store::{Backoff, DiskStore, Image, hold, random_seed};
use tokio::sync::oneshot;

use super::tenancy::{Ending, Tenancy};
use crate::courier::Courier;
use crate::protocol::Topic;
use crate::protocol::message::Content;
use crate::vault::{Vault, VaultError};

/// Bounds the holds that a crash loses.
const ROUND_EVERY: Duration = Duration::from_secs(3);
const RECHECK_EVERY: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(4));

pub(super) struct Saver {
    vault: Vault,
    store: Option<Arc<DiskStore>>,
    courier: Courier,
    epoch: u64,
    shared: Arc<Shared>,
    tenancy: Arc<Tenancy>,
    save_every: Duration,
    last_save: Option<Instant>,
    last_round: Option<Instant>,
    last_recheck: Option<Instant>,
    /// The last record that it has sent a receipt for.
    receipted: u64,
    /// How far its last beat reached.
    beaten_through: Nanos,
    is_save_wanted: bool,
    replies: Vec<oneshot::Sender<Result<(), String>>>,
    is_cut_out: bool,
    is_ended: bool,
}

impl Saver {
    pub fn new(
        vault: Vault,
        store: Option<Arc<DiskStore>>,
        courier: Courier,
        config: &ClusterConfig,
        shared: Arc<Shared>,
        tenancy: Arc<Tenancy>,
    ) -> Self {
        let (last_save, last_round, is_save_wanted, replies, is_cut_out, is_ended) =
            Default::default();
        Self {
            vault,
            store,
            courier,
            epoch: random_seed(),
            shared,
            tenancy,
            save_every: config.save_every,
            last_save,
            last_round,
            last_recheck: Some(Instant::now()),
            receipted: 0,
            beaten_through: 0,
            is_save_wanted,
            replies,
            is_cut_out,
            is_ended,
        }
    }

    pub fn run(mut self, events: &Receiver<Event>) {
        let mut backoff = BACKOFF;
        while !self.is_ended {
            if self.may_save() && self.is_due() && self.tenancy.check().is_ok() {
                let replies = mem::take(&mut self.replies);
                let outcome = self.round(events);
                self.shared.tallies.set_trouble(
                    Part::Saving,
                    outcome.clone().err().filter(|_| self.tenancy.ending().is_none()),
                );
                if outcome.is_err() {
                    self.is_save_wanted = true;
                    backoff.fail();
                } else {
                    backoff.reset();
                }
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
                self.tenancy.pause(backoff.wait());
            }
            self.listen(events, if self.is_save_wanted { POLL / 20 } else { POLL });
        }
        if self.tenancy.ending() == Some(Ending::HandOver) && self.may_save() {
            self.last_recheck = None;
            self.shared.ledger.iter().for_each(LedgerHandle::close);
            match self.cut(events).and_then(|()| self.save()) {
                Ok(()) => tracing::info!("{}: handed over", self.tenancy.partition),
                Err(cause) => tracing::warn!(
                    "{}: {cause}; its next owner starts from an earlier save",
                    self.tenancy.partition
                ),
            }
        }
    }

    fn listen(&mut self, events: &Receiver<Event>, wait: Duration) {
        let first = events.recv_timeout(wait);
        self.is_ended |= matches!(first, Err(RecvTimeoutError::Disconnected));
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::WantRound(reply) => self.replies.push(reply),
                Event::WantSave => self.is_save_wanted = true,
                Event::Committed { is_for_round, .. } => self.is_cut_out &= !is_for_round,
                Event::CommitFailed { part, cause } => {
                    self.shared.tallies.set_trouble(part, Some(cause));
                }
                Event::End => self.is_ended = true,
            }
        }
    }

    /// Until a shard has caught up, it cannot tell that its state has not gone back.
    fn may_save(&self) -> bool {
        self.shared.ledger.is_none() || hold(&self.tenancy.state).beat.is_some()
    }

    fn is_due(&self) -> bool {
        if self.is_save_wanted || !self.replies.is_empty() {
            return true;
        }
        if self.shared.ledger.is_none() {
            return self.is_save_overdue();
        }
        let through = hold(&self.tenancy.state).beat.as_ref().map(|beat| beat.through);
        self.last_round.is_none_or(|at| at.elapsed() >= ROUND_EVERY)
            || through >= Some(self.shared.merger.next_close(self.beaten_through))
    }

    fn is_save_overdue(&self) -> bool {
        self.last_save.is_none_or(|at| at.elapsed() >= self.save_every)
    }

    fn round(&mut self, events: &Receiver<Event>) -> Result<(), String> {
        let mut must_save = mem::take(&mut self.is_save_wanted) || self.is_save_overdue();
        if self.shared.ledger.is_none() {
            return self.save();
        }
        self.last_round = Some(Instant::now());
        let (merger, beat) = (self.shared.merger.clone(), hold(&self.tenancy.state).beat.clone());
        self.cut(events)?;
        loop {
            let is_all = merger.post(self.epoch).map_err(survive)?;
            let saved = hold(&self.tenancy.state).saved.sequence;
            must_save |= merger.inspect(|c| c.letter().is_some() || c.progress.ledger != saved);
            if mem::take(&mut must_save) {
                self.save()?;
            }
            self.tenancy.check()?;
            self.send_receipt()?;
            self.courier.send_sight(&merger).map_err(|unsent| unsent.to_string())?;
            self.courier.send_letter(&merger).map_err(|unsent| unsent.to_string())?;
            if is_all {
                break;
            }
        }
        // A round that only saves a change sends no beat, since those go to every partition.
        let is_news = |through: Nanos| {
            through.abs_diff(self.beaten_through) >= ROUND_EVERY.as_nanos() as u64 / 3
                || through >= merger.next_close(self.beaten_through)
        };
        let Some(beat) = beat.filter(|beat| is_news(beat.through)) else { return Ok(()) };
        self.courier.beat(&merger, &[Topic::Totals], &beat).map_err(|unsent| unsent.to_string())?;
        self.beaten_through = beat.through;
        Ok(())
    }

    fn send_receipt(&mut self) -> Result<(), String> {
        let saved = hold(&self.tenancy.state).saved.sequence;
        if saved != self.receipted {
            let sent =
                self.courier.tell([self.tenancy.partition].into_iter(), Content::Receipt(saved));
            sent.map_err(|unsent| unsent.to_string())?;
            self.receipted = saved;
        }
        Ok(())
    }

    /// Returns once a shard has committed all that it had booked.
    fn cut(&mut self, events: &Receiver<Event>) -> Result<(), String> {
        let Some(ledger) = &self.shared.ledger else { return Ok(()) };
        ledger.cut();
        self.is_cut_out = true;
        while self.is_cut_out {
            if self.tenancy.ending() == Some(Ending::Abandon) {
                return Err("it has been abandoned".into());
            }
            self.listen(events, POLL);
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), String> {
        if self.last_recheck.is_none_or(|at| at.elapsed() >= RECHECK_EVERY) {
            let missing =
                self.vault.recheck().map_err(|e| format!("cannot save its state: {e}"))?;
            self.last_recheck = Some(Instant::now());
            if missing > 0 {
                let partition = self.tenancy.partition;
                tracing::warn!(
                    "{partition}: {missing} of its saved files are gone, and are uploaded again"
                );
            }
        }
        let (mut image, is_kept) = (Image::default(), |path: &str| self.vault.has(path));
        let turn = hold(&self.shared.job_turn);
        if let Some(store) = &self.store {
            let filled = store.fill_image(BOOKS, &mut image, &is_kept);
            filled.map_err(|cause| format!("cannot read the books' files: {cause}"))?;
        }
        let saved = self.shared.merger.fill_image(&mut image, &is_kept).map_err(survive)?;
        drop(turn);
        if self.tenancy.ending() == Some(Ending::Abandon) {
            return Err("it has been abandoned".into());
        }
        match self.vault.save(&image) {
            Ok(()) => {}
            Err(fenced @ VaultError::Fenced) => {
                tracing::warn!("{}: {fenced}", self.tenancy.partition);
                self.tenancy.end(Ending::Abandon);
                return Err(fenced.to_string());
            }
            Err(cause) => return Err(format!("cannot save its state: {cause}")),
        }
        self.last_save = Some(Instant::now());
        self.tenancy.change(|state| state.saved = saved);
        self.shared.ledger.iter().for_each(|ledger| ledger.note_saved(saved.sequence));
        Ok(())
    }
}
