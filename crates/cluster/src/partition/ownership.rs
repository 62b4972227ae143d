//! What a partition's threads and its handles share: its lease, its saves and its end.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bidtally_engine::driver::Shared;
use bidtally_engine::driver::coordinator::Event;
use bidtally_engine::driver::sinks::SinkHandle;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::window_store::{Lease, Saved};
use bidtally_store::lock;
use tokio::sync::oneshot;

use crate::PartitionStatus;
use crate::protocol::Partition;

const SAVE_WAIT_MAX: Duration = Duration::from_secs(30);

pub(super) struct Ownership {
    pub partition: Partition,
    pub state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub status: PartitionStatus,
    pub lease: Option<Instant>,
    pub ending: Option<Ending>,
    pub serving: Option<Arc<Serving>>,
    /// Each waits for the partition to take all that Kafka has.
    pub flushes: Vec<oneshot::Sender<Result<(), String>>>,
    pub saved: Saved,
    pub saver: Option<Sender<Event>>,
    /// How far a shard's books reach, once it has caught up.
    pub heartbeat: Option<Heartbeat>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    HandOver,
    Abandon,
}

/// What answers, once the partition has caught up or stopped.
pub(super) struct Serving {
    pub shared: Arc<Shared>,
    pub sinks: Vec<SinkHandle>,
}

impl State {
    /// Fails unless it may act as the owner.
    pub fn holds(&self) -> Result<(), String> {
        if self.ending.is_some() {
            return Err("the partition is moving to another merger".into());
        }
        match self.lease {
            Some(until) if Instant::now() < until => Ok(()),
            _ => Err("this merger may have lost the partition".into()),
        }
    }
}

impl Ownership {
    pub fn new(partition: Partition) -> Self {
        Self { partition, state: Mutex::default(), has_changed: Condvar::new() }
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.has_changed.notify_all();
    }

    /// Says whether it came true in time.
    pub fn wait(&self, deadline: Instant, is_true: impl Fn(&State) -> bool) -> bool {
        let time = deadline.saturating_duration_since(Instant::now());
        let waited = self.has_changed.wait_timeout_while(lock(&self.state), time, |s| !is_true(s));
        is_true(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    /// Sleeps, and says whether the partition is ending.
    pub fn pause(&self, time: Duration) -> bool {
        self.wait(Instant::now() + time, |state| state.ending.is_some())
    }

    pub fn ending(&self) -> Option<Ending> {
        lock(&self.state).ending
    }

    pub fn end(&self, ending: Ending) {
        self.change(|state| {
            state.ending = state.ending.max(Some(ending));
            state.flushes.clear();
        });
    }

    /// Fails the flushes that wait.
    pub fn fail_flushes(&self, cause: &str) {
        for reply in lock(&self.state).flushes.drain(..) {
            let _ = reply.send(Err(cause.to_owned()));
        }
    }
}

impl Lease for Ownership {
    fn check(&self) -> Result<(), String> {
        lock(&self.state).holds()
    }

    fn await_saved(&self, changes: u64) -> Result<(), String> {
        let is_saved = |state: &State| state.saved.changes >= changes;
        let state = lock(&self.state);
        if let Some(saver) = state.saver.as_ref().filter(|_| !is_saved(&state)) {
            let _ = saver.send(Event::WantSave);
        }
        drop(state);
        self.wait(Instant::now() + SAVE_WAIT_MAX, |state| {
            is_saved(state) || state.ending.is_some()
        });
        let state = lock(&self.state);
        state.holds()?;
        if is_saved(&state) { Ok(()) } else { Err("the partition's state is not saved yet".into()) }
    }
}
