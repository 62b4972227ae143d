//! Keeps time: asks every worker for a checkpoint, and then tells the window store and the sinks.
//!
//! A round is one checkpoint by each worker, and then the ledger. Once it is over, all that arrived
//! before it began is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_store::now;
use tokio::sync::oneshot;

use super::sinks::SinkHandle;
use super::{Shared, WorkerHandle, spawn, spawn_in_background, survive};

/// Bounds what a restart replays.
const ROUND_EVERY_MAX: Duration = Duration::from_secs(3);
pub const ROUND_EVERY_MIN: Duration = Duration::from_millis(100);
/// An edge's ad events reach the books only with its checkpoints.
const ROUND_EVERY_FOR_BOOKS: Duration = Duration::from_secs(1);
/// Each round leaves files, which pile up while an edge cannot send.
const ROUND_EVERY_CUT_OFF: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(250);
/// A longer gap between ticks means a stalled process, which was not serving anyone.
const TICK_MS_MAX: u64 = 5_000;

type Reply = oneshot::Sender<Result<(), String>>;

pub enum Event {
    /// Asks for a round that begins after now.
    WantRound(Reply),
    /// Asks a partition to save its state.
    WantSave,
    Committed {
        part: Component,
        is_for_round: bool,
    },
    CommitFailed {
        part: Component,
        cause: String,
    },
    End,
}

/// A part that can fail by itself, and later mend.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Worker(usize),
    Journal(usize),
    LedgerLog,
    LedgerCheckpoint,
    LedgerTidy,
    LedgerRows,
    Clock,
    Closing,
    Expiry,
    Compaction,
    Backlog,
    Roster,
    Halt,
    Feed,
    Saving,
}

struct Round {
    began: Nanos,
    checkpoints_left: usize,
    replies: Vec<Reply>,
}

struct Coordinator {
    shared: Arc<Shared>,
    workers: Vec<WorkerHandle>,
    sinks: Vec<SinkHandle>,
    compactor: SyncSender<()>,
    round: Option<Round>,
    next_replies: Vec<Reply>,
    /// When the last round began, by the clock that never steps and by the wall clock.
    last_round: Option<(Instant, Nanos)>,
    round_every: Duration,
    last_tick: Instant,
}

pub fn start(
    events: Receiver<Event>,
    shared: Arc<Shared>,
    workers: Vec<WorkerHandle>,
    sinks: Vec<SinkHandle>,
) -> Result<[JoinHandle<()>; 2], Error> {
    let (compactor, its_thread) = start_compactor(shared.clone())?;
    let sends_events =
        shared.role.shuffle().is_some() && shared.window_store.plan().ledger.is_some();
    let revise_every = shared.window_store.plan().rollups.iter().map(|rollup| rollup.revise_every);
    let wants = (0..sinks.len()).map(|sink| shared.window_store.wants(sink));
    let waits = wants.filter(|wants| wants.open_windows).map(|wants| wants.batching.wait);
    let coordinator = Coordinator {
        round_every: revise_every
            .chain(waits)
            .chain(sends_events.then_some(ROUND_EVERY_FOR_BOOKS))
            .fold(ROUND_EVERY_MAX, Duration::min)
            .max(ROUND_EVERY_MIN),
        shared: shared.clone(),
        workers,
        sinks,
        compactor,
        round: None,
        next_replies: Vec::new(),
        last_round: None,
        last_tick: Instant::now(),
    };
    Ok([spawn("coordinator", move || coordinator.run(&events))?, its_thread])
}

/// It works when it is woken, and ends when nobody can wake it.
pub fn start_compactor(shared: Arc<Shared>) -> Result<(SyncSender<()>, JoinHandle<()>), Error> {
    let (wake, wakes) = sync_channel(1);
    let work = move || wakes.iter().for_each(|()| compact(&shared));
    Ok((wake, spawn_in_background("compactor", work)?))
}

fn compact(shared: &Shared) {
    while !shared.is_winding_down() {
        let outcome = shared.window_store.compact().map_err(survive);
        if outcome == Ok(false) {
            return;
        }
        shared.metrics.set_problem(Component::Compaction, outcome.clone().err());
        if outcome.is_err() {
            return;
        }
    }
}

impl Coordinator {
    fn run(mut self, events: &Receiver<Event>) {
        loop {
            if self.round.is_none() && self.until_round().is_zero() {
                self.begin_round();
            }
            self.tick();
            let wait = if self.round.is_some() { TICK } else { TICK.min(self.until_round()) };
            match events.recv_timeout(wait) {
                Ok(Event::WantRound(reply)) => self.next_replies.push(reply),
                Ok(Event::Committed { part, is_for_round }) => self.committed(part, is_for_round),
                Ok(Event::CommitFailed { part, cause }) => {
                    let waiting = self.round.iter_mut().flat_map(|round| round.replies.drain(..));
                    for reply in waiting.chain(self.next_replies.drain(..)) {
                        let _ = reply.send(Err(cause.clone()));
                    }
                    self.shared.metrics.set_problem(part, Some(cause));
                }
                Ok(Event::WantSave) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Event::End) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn until_round(&self) -> Duration {
        let Some((instant, began)) = self.last_round.filter(|_| self.next_replies.is_empty())
        else {
            return Duration::ZERO;
        };
        let until_close = self.shared.window_store.next_close(began).saturating_sub(now()).max(0);
        let until_close = Duration::from_nanos(until_close.unsigned_abs());
        let elapsed = instant.elapsed();
        if self.shared.role.shuffle().is_some_and(|shuffle| shuffle.is_cut_off()) {
            return ROUND_EVERY_CUT_OFF.saturating_sub(elapsed);
        }
        until_close.clamp(
            ROUND_EVERY_MIN.saturating_sub(elapsed),
            self.round_every.saturating_sub(elapsed),
        )
    }

    fn begin_round(&mut self) {
        let (began, replies) = (now(), std::mem::take(&mut self.next_replies));
        self.last_round = Some((Instant::now(), began));
        self.round = Some(Round {
            began,
            checkpoints_left: self.workers.len() + self.shared.ledger.iter().len(),
            replies,
        });
        self.workers.iter().for_each(WorkerHandle::checkpoint);
    }

    fn committed(&mut self, part: Component, is_for_round: bool) {
        self.shared.metrics.set_problem(part, None);
        let _ = self.compactor.try_send(());
        let is_over = |round: &mut Round| {
            round.checkpoints_left -= usize::from(is_for_round);
            // The ledger checkpoints last, when it has all the events of the workers' checkpoints.
            if let (Some(ledger), 1, true) =
                (&self.shared.ledger, round.checkpoints_left, is_for_round)
            {
                ledger.checkpoint();
            }
            round.checkpoints_left == 0
        };
        let Some(round) = self.round.take_if(is_over) else { return };
        let outcome = self.shared.window_store.advance(round.began).map_err(survive);
        self.shared.metrics.set_problem(Component::Closing, outcome.clone().err());
        self.sinks.iter().for_each(SinkHandle::wake);
        self.shared.role.shuffle().inspect(|it| it.round_ended(&self.shared, round.began));
        for reply in round.replies {
            let _ = reply.send(outcome.clone());
        }
    }

    fn tick(&mut self) {
        let elapsed = self.last_tick.elapsed();
        if elapsed < TICK {
            return;
        }
        let elapsed_ms = elapsed.as_millis() as u64;
        self.last_tick += Duration::from_millis(elapsed_ms);
        let outcome = self.shared.window_store.tick(now(), elapsed_ms.min(TICK_MS_MAX));
        let expired_through = self.shared.window_store.expired_through();
        let is_behind = (now() < expired_through).then(|| {
            let time = bidtally_expr::format_time(expired_through);
            format!(
                "windows up to {time} have expired, but the clock is earlier than that, so records \
                 arrive at that time; if the clock is right now, start on a new data folder"
            )
        });
        self.shared.metrics.set_problem(Component::Clock, is_behind);
        self.shared.metrics.set_problem(Component::Expiry, outcome.map_err(survive).err());
    }
}

/// What is failing now, in words.
pub type Problems = BTreeMap<Component, String>;
