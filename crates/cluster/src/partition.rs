//! Runs a partition that this node owns.
//!
//! | Thread | Does |
//! |---|---|
//! | `partition` | takes the state over, reads messages, keeps time, and ends the others |
//! | `saver` | saves the state; for a shard, it also asks for checkpoints and sends them |
//! | `compactor`, `keyed-merge`, or the ledger's four | as on a lone node |
//! | `sink`, one per sink | publishes, once the partition has caught up |

pub mod intake;
pub mod open;
mod ownership;
mod reader;
mod saver;
pub mod shard_round;
mod status;
mod takeover;

use std::sync::Arc;
use std::time::Instant;

use bidtally_engine::driver::coordinator::Event;
use bidtally_engine::driver::{
    FLUSH_WAIT_MAX, FlushError, LedgerHandle, Resend, Resent, resend, sinks, spawn, survive,
};
use bidtally_state::window_store::{Scope, WindowStore};
use bidtally_state::{Error, Held, Release, StoredTotals};
use bidtally_store::{lock, now};
use tokio::sync::oneshot;

use crate::protocol::{Partition, Topic};
use ownership::{Ending, Ownership, Serving};
pub use status::{PartitionSetup, PartitionStatus, Phase, SinkHealth};

/// A partition that this node owns. Clones share it.
#[derive(Clone)]
pub struct Owned(Arc<Ownership>);

impl Owned {
    /// Returns at once. Its thread takes the saved state over, and tries until it has.
    pub fn start(setup: PartitionSetup) -> Result<Self, Error> {
        let ownership = Arc::new(Ownership::new(setup.partition));
        let its_ownership = ownership.clone();
        spawn("partition", move || takeover::run(setup, &its_ownership))?;
        Ok(Self(ownership))
    }

    /// Which one it is.
    pub fn partition(&self) -> Partition {
        self.0.partition
    }

    /// It takes over, publishes and answers only until this time. Call it often.
    pub fn renew_lease(&self, until: Instant) {
        self.0.change(|state| state.lease = Some(until));
    }

    /// Has it save its state and end. Any clone still in use then answers that it is stopping.
    pub fn hand_over(&self) {
        self.0.end(Ending::HandOver);
    }

    /// Has it end with nothing saved, since another merger may own it already.
    pub fn abandon(&self) {
        self.0.end(Ending::Abandon);
    }

    /// Blocks until its phase is [`Phase::Ended`], and says whether that was in time.
    pub fn wait_for_end(&self, deadline: Instant) -> bool {
        self.0.wait(deadline, |state| state.status.phase == Phase::Ended)
    }

    /// It never waits for I/O.
    pub fn status(&self) -> PartitionStatus {
        lock(&self.0.state).status.clone()
    }

    /// A ledger shard's books, while it serves. A change returns once it is in the saved state.
    pub fn ledger(&self) -> Option<LedgerHandle> {
        // A shard that has stopped reading would let budgets be overspent without end.
        self.serving().filter(|(phase, _)| *phase == Phase::Serving)?.1.shared.ledger.clone()
    }

    /// As [`Engine::resend`](bidtally_engine::Engine::resend), for this partition's part. It is
    /// `None` while the partition does not serve.
    pub fn resend(&self, sink: &str, order: &Resend) -> Option<Result<Resent, String>> {
        let (_, serving) = self.serving()?;
        let outcome = resend::carry_out(&serving.shared.window_store, &serving.sinks, sink, order);
        self.serving().map(|_| outcome)
    }

    /// `None` unless it is serving. It blocks.
    pub fn held(&self) -> Option<Held> {
        Some(self.window_store()?.held(now()))
    }

    /// Returns once its saved state has let go, or says why it cannot. It blocks.
    pub fn let_go(&self, release: &Release) -> Result<(), String> {
        let store = self.window_store().ok_or("it is moving to another merger")?;
        store.let_go(release).map_err(survive)?;
        store.await_saved()
    }

    /// Its windows, while it may answer.
    pub fn totals(&self) -> Option<StoredTotals> {
        self.window_store().map(StoredTotals)
    }

    fn window_store(&self) -> Option<Arc<WindowStore>> {
        Some(self.serving()?.1.shared.window_store.clone())
    }

    fn serving(&self) -> Option<(Phase, Arc<Serving>)> {
        let state = lock(&self.0.state);
        Some((state.status.phase, state.serving.clone().filter(|_| state.holds().is_ok())?))
    }

    /// Takes all that Kafka has for it now, and publishes it, open windows too. A ledger shard also
    /// sends what it has booked, and the events that it holds for other shards.
    pub async fn flush(&self) -> Result<(), FlushError> {
        let deadline = tokio::time::Instant::now() + FLUSH_WAIT_MAX;
        let failed = |cause| FlushError::Cluster(format!("{}: {cause}", self.0.partition));
        let ended = || "it is moving to another merger".to_owned();
        let answer = async |answer| match tokio::time::timeout_at(deadline, answer).await {
            Ok(Ok(outcome)) => Result::map_err(outcome, failed),
            Ok(Err(_)) => Err(failed(ended())),
            Err(_) => Err(failed("it has not caught up".into())),
        };

        let (reply, caught_up) = oneshot::channel();
        self.0.change(|state| {
            state.flushes.retain(|reply| !reply.is_closed());
            state.flushes.extend(Some(reply).filter(|_| state.ending.is_none()));
        });
        answer(caught_up).await?;
        let (_, serving) = self.serving().ok_or_else(|| failed(ended()))?;
        if let Some(ledger) = &serving.shared.ledger {
            ledger.await_old_backlog(deadline).await;
        }
        if self.0.partition.topic != Topic::Totals {
            let (reply, sent) = oneshot::channel();
            let _ = serving.shared.coordinator.send(Event::WantFlush(reply));
            answer(sent).await?;
        }
        sinks::publish(serving.sinks.iter().collect(), Scope::Everything, deadline).await
    }
}
