//! Runs queries beside ingest: a few at a time, each on a thread of low priority.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bidtally_rollup::query::{Limits, Query, QueryError, Scan};
use bidtally_state::StoredTotals;
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::{Instant, sleep_until};

use super::{Engine, FLUSH_WAIT_MAX, FlushError, spawn_in_background};

const MIB: u64 = 1 << 20;
const SPILL_BYTES_MAX: u64 = 2048 * MIB;
/// After a round of checkpoints that a query asked for, the next waits this many times as long as
/// it took.
const REST_RATIO: u32 = 9;
const REST_MAX: Duration = Duration::from_millis(100);

/// What a node's queries share.
pub struct Queries {
    engine: Engine,
    at_once_max: usize,
    limits: Limits,
    threads: Arc<Semaphore>,
    last_round: Mutex<Option<Round>>,
}

#[derive(Clone, Copy)]
struct Round {
    asked: Instant,
    rests_until: Instant,
}

struct StopOnDrop(Arc<AtomicBool>);

impl Queries {
    /// Sizes its limits by the engine's threads and `memory_limit`.
    pub fn new(engine: Engine) -> Self {
        // Each may have over a hundred files open.
        let at_once_max = (engine.workers().len() / 2).clamp(2, 4);
        let memory = (engine.0.memory_limit / 16 / at_once_max as u64 / MIB).clamp(2, 256) * MIB;
        Self {
            engine,
            at_once_max,
            limits: Limits { memory_bytes: memory as usize, spill_bytes: SPILL_BYTES_MAX },
            threads: Arc::new(Semaphore::new(at_once_max)),
            last_round: Mutex::new(None),
        }
    }

    /// How many run at a time.
    pub fn at_once_max(&self) -> usize {
        self.at_once_max
    }

    /// What each may use.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// A lone node's totals, once they hold all that it acknowledged before the call. Callers that
    /// wait together share one round of checkpoints.
    pub async fn fresh_totals(&self) -> Result<StoredTotals, FlushError> {
        let called = Instant::now();
        let mut last_round = self.last_round.lock().await;
        if last_round.is_none_or(|round| round.asked <= called) {
            if let Some(round) = last_round.filter(|round| round.rests_until > Instant::now()) {
                sleep_until(round.rests_until).await;
            }
            let asked = Instant::now();
            self.engine.commit_all(asked + FLUSH_WAIT_MAX).await?;
            let rests_until = Instant::now() + (asked.elapsed() * REST_RATIO).min(REST_MAX);
            *last_round = Some(Round { asked, rests_until });
        }
        Ok(StoredTotals(self.engine.0.shared.window_store.clone()))
    }

    /// Waits for a free thread, and has it do `work`. Dropping the future stops the scan.
    pub async fn run<T: Send + 'static>(
        &self,
        query: Arc<Query>,
        work: impl FnOnce(Scan) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, QueryError> {
        let thread = self.threads.clone().acquire_owned().await.expect("it is never closed");
        let stop = Arc::new(AtomicBool::new(false));
        let _stop_on_drop = StopOnDrop(stop.clone());
        let (limits, files) = (self.limits, self.engine.0.shared.window_store.segments().clone());
        let (reply, answer) = oneshot::channel();
        spawn_in_background("query", move || {
            let outcome = work(Scan::new(&query, limits, &*files, &stop));
            drop(thread);
            let _ = reply.send(outcome);
        })
        .map_err(|error| QueryError::Failed(error.to_string()))?;
        answer.await.unwrap_or(Err(QueryError::Stopped))
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
