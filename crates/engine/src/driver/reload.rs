//! Hands the data folder and the workers' threads from one engine to the next.
//!
//! The next engine recovers as at any start. Only the steps from [`Engine::step_aside`] to the end
//! of [`Engine::succeed`] keep requests waiting, so all that is slow is done before them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bidtally_plan::Plan;
use bidtally_state::Error;
use bidtally_state::window_store::Subscriber;
use bidtally_store::{lock, now};

use super::{Engine, FlushError, SOURCES_WAIT_MAX, STOP_WAIT_MAX, Setup, block_on};

/// What tells an engine's threads of a reload.
#[derive(Default)]
pub(super) struct Reload {
    has_begun: AtomicBool,
    /// Held while the ledger's store is compacted.
    pub tidy_turn: Mutex<()>,
}

impl Reload {
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::SeqCst)
    }
}

impl Engine {
    /// Whether the data folder would take this plan and these sinks. It changes nothing.
    pub fn check_successor(&self, setup: &Setup) -> Result<(), Error> {
        let plan = &setup.config.plan;
        let currency = |plan: &Plan| plan.ledger.as_ref().map(|it| it.terms.currency.clone());
        if let Some((kept, wanted)) = currency(self.plan()).zip(currency(plan))
            && kept != wanted
        {
            return Err(Error::CurrencyChanged(kept));
        }
        let sinks: Vec<_> = setup.sinks.iter().map(|sink| Subscriber::new(plan, sink)).collect();
        self.0.shared.window_store.check_plan(plan, &sinks, now())
    }

    /// Stores all that has been acknowledged. It blocks.
    pub fn store_all(&self) -> Result<(), FlushError> {
        block_on(async { self.commit_all(tokio::time::Instant::now() + STOP_WAIT_MAX).await })
    }

    /// Ends the sources, the sinks and all merging, for good. Requests are still taken. It blocks.
    pub fn wind_down(&self) {
        let shared = &self.0.shared;
        shared.reload.has_begun.store(true, Ordering::SeqCst);
        let deadline = Instant::now() + SOURCES_WAIT_MAX;
        self.end_sinks();
        self.0.sources.iter().for_each(|source| source.wait_for_end(deadline));
        shared.window_store.wait_for_compaction();
        drop(lock(&shared.reload.tidy_turn));
        self.end_shuffle_writer();
        // This leaves little for the last checkpoint, which will report any failure.
        let _ = self.store_all();
    }

    /// Refuses requests, stores the rest, and lets go of the data folder. It blocks. After a
    /// failure no engine may follow in this process.
    pub fn step_aside(&self) -> Result<(), FlushError> {
        self.0.shared.is_stopping.store(true, Ordering::SeqCst);
        self.store_all()?;
        self.end_threads();
        let closed = self.0.shared.window_store.close();
        closed.map_err(|error| FlushError::Store(error.to_string()))?;
        lock(&self.0.lock).take();
        Ok(())
    }

    /// Starts the engine that follows one that has stepped aside, with as many workers. After a
    /// failure it may be called again.
    pub fn succeed(&self, setup: Setup) -> Result<Engine, Error> {
        Engine::start_after(Some(&self.0), setup)
    }

    /// Has the status show how a reload went. `refusal` says why the config was not taken.
    pub fn note_reload(&self, refusal: Option<String>) {
        self.0.shared.metrics.note_reload(refusal);
    }
}
