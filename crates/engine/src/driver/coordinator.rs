//! The thread that keeps time: it carries out [`Rounds`], and closes and expires windows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bidtally_state::Error;
use bidtally_store::{Moment, now};
use tokio::sync::oneshot;

use super::keyed::Passes;
use super::sinks::SinkHandle;
use super::{LedgerHandle, Shared, WorkerHandle, spawn, spawn_in_background, survive};
use crate::rounds::{Next, Rounds};

pub const TICK: Duration = Duration::from_millis(250);
/// A longer gap between ticks means a stalled process, which was not serving anyone.
const TICK_MS_MAX: u64 = 5_000;

pub type Reply = oneshot::Sender<Result<(), String>>;

pub enum Event {
    /// Asks for a round that begins after now.
    WantRound(Reply),
    /// The same, with every record that waits in a join looking for its match.
    WantFlush(Reply),
    /// The same, for a request whose records reach the books through a join.
    WantJoined(Reply),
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
    Keyed,
    KeyedMerge,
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

struct Coordinator {
    shared: Arc<Shared>,
    workers: Vec<WorkerHandle>,
    /// With how much may be queued before a round is asked for.
    passes: Option<(Passes, u64)>,
    /// Whether the round that is under way is for a flush, and whether the next one is.
    is_for_flush: [bool; 2],
    sinks: Vec<SinkHandle>,
    compactor: SyncSender<()>,
    rounds: Rounds<Reply>,
    last_tick: Instant,
}

pub fn start(
    events: Receiver<Event>,
    shared: Arc<Shared>,
    (workers, passes, sinks): (Vec<WorkerHandle>, Option<(Passes, u64)>, Vec<SinkHandle>),
) -> Result<[JoinHandle<()>; 2], Error> {
    let (compactor, its_thread) = start_compactor(shared.clone())?;
    let has_ledger = shared.ledger.is_some();
    let rounds = Rounds::new(&shared.window_store, workers.len(), sinks.len(), has_ledger);
    let (is_for_flush, last_tick) = ([false; 2], Instant::now());
    let coordinator =
        Coordinator { shared, workers, passes, is_for_flush, sinks, compactor, rounds, last_tick };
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
            self.tick();
            let (store, now) = (&self.shared.window_store, Moment::now());
            let is_cut_off = self.shared.role.shuffle().is_some_and(|shuffle| shuffle.is_cut_off());
            if self.rounds.begin_if_due(store, now, is_cut_off) {
                self.is_for_flush = [self.is_for_flush[1], false];
                self.workers.iter().for_each(WorkerHandle::checkpoint);
            }
            let wait =
                self.rounds.until_next(store, now, is_cut_off).map_or(TICK, |it| it.min(TICK));
            match events.recv_timeout(wait) {
                Ok(Event::WantRound(reply)) => self.rounds.want(reply),
                Ok(Event::WantJoined(reply)) => self.rounds.want_soon(reply),
                Ok(Event::WantFlush(reply)) => {
                    self.is_for_flush[1] = true;
                    self.rounds.want(reply);
                }
                Ok(Event::Committed { part, is_for_round }) => {
                    self.shared.metrics.set_problem(part, None);
                    let _ = self.compactor.try_send(());
                    if is_for_round {
                        self.advance_round();
                    } else if self.is_queue_long() {
                        self.rounds.want(oneshot::channel().0);
                    }
                }
                Ok(Event::CommitFailed { part, cause }) => {
                    self.rounds.fail().for_each(|reply| _ = reply.send(Err(cause.clone())));
                    self.shared.metrics.set_problem(part, Some(cause));
                }
                Ok(Event::WantSave) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Event::End) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn is_queue_long(&self) -> bool {
        let queued = self.shared.window_store.queued_bytes();
        self.passes.as_ref().is_some_and(|(_, slice_bytes)| queued >= *slice_bytes)
    }

    fn advance_round(&mut self) {
        match self.rounds.committed() {
            Next::Wait => {}
            Next::PassKeyed { began } => {
                self.passes.iter().for_each(|it| _ = it.0.send((began, self.is_for_flush[0])));
            }
            Next::CheckpointLedger => self.shared.ledger.iter().for_each(LedgerHandle::checkpoint),
            Next::End { began, replies } => {
                let outcome = self.shared.window_store.advance(began).map_err(survive);
                self.shared.metrics.set_problem(Component::Closing, outcome.clone().err());
                self.sinks.iter().for_each(SinkHandle::wake);
                self.shared.role.shuffle().inspect(|it| it.round_ended(&self.shared, began));
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        }
    }

    fn tick(&mut self) {
        if !tick(&self.shared, &mut self.last_tick) {
            return;
        }
        let expired_through = self.shared.window_store.expired_through();
        let is_behind = (now() < expired_through).then(|| {
            let time = bidtally_expr::format_time(expired_through);
            format!(
                "windows up to {time} have expired, but the clock is earlier than that, so records \
                 arrive at that time; if the clock is right now, start on a new data folder"
            )
        });
        self.shared.metrics.set_problem(Component::Clock, is_behind);
    }
}

/// Moves the store's clock on and expires windows, if a tick has passed. Says whether one had.
pub fn tick(shared: &Shared, last_tick: &mut Instant) -> bool {
    let elapsed = last_tick.elapsed();
    if elapsed < TICK {
        return false;
    }
    let elapsed_ms = elapsed.as_millis() as u64;
    *last_tick += Duration::from_millis(elapsed_ms);
    let outcome = shared.window_store.tick(now(), elapsed_ms.min(TICK_MS_MAX));
    shared.metrics.set_problem(Component::Expiry, outcome.map_err(survive).err());
    true
}

/// What is failing now, in words.
pub type Problems = BTreeMap<Component, String>;
