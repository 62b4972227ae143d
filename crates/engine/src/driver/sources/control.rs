//! How a cluster starts and stops an edge's sources, and moves their positions.
//!
//! One thread at a time may use it.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use bidtally_connector::{Delivery, Placement, Positions};
use bidtally_store::lock;
use tokio::sync::oneshot;

use super::Gate;
use crate::driver::{Engine, FLUSH_WAIT_MAX, SourceStatus, WorkerHandle, wait_until};

/// One of the config's sources. On an edge it reads nothing until it is opened.
pub struct SourceHandle {
    /// The name in `[sources.NAME]`.
    pub name: String,
    /// What its positions are stored under.
    pub identity: String,
    /// Which edge the config gives it to.
    pub placement: Placement,
    pub(super) status: Arc<Mutex<SourceStatus>>,
    pub(super) gate: Arc<Mutex<Gate>>,
    pub(super) hindrance: Mutex<Option<String>>,
    pub(super) worker: WorkerHandle,
    pub(super) thread: JoinHandle<()>,
}

impl SourceHandle {
    /// Asks it to stop reading, and says whether it has.
    pub fn close(&self) -> bool {
        let mut gate = lock(&self.gate);
        if *gate == Gate::Open {
            *gate = Gate::Closing;
        }
        *gate == Gate::Closed
    }

    /// Says what keeps it from being read here, or handed over.
    pub fn set_hindrance(&self, cause: Option<String>) {
        let mut hindrance = lock(&self.hindrance);
        if let Some(cause) = cause.as_ref().filter(|_| *hindrance != cause) {
            tracing::warn!("source {}: {cause}", self.name);
        }
        *hindrance = cause;
    }

    /// `None` if it is another edge's.
    pub fn status(&self) -> Option<SourceStatus> {
        let (status, hindrance) = (lock(&self.status).clone(), lock(&self.hindrance).clone());
        let is_here = *lock(&self.gate) != Gate::Closed || hindrance.is_some();
        is_here.then(|| SourceStatus { error: hindrance.or(status.error), ..status })
    }

    /// Gives the source time to disconnect. One that is stuck in a call has nothing left to lose.
    pub fn wait_for_end(&self, deadline: Instant) {
        wait_until(deadline, || self.thread.is_finished());
    }
}

impl Engine {
    /// In the config's order.
    pub fn sources(&self) -> &[SourceHandle] {
        &self.0.sources
    }

    /// Has a source read on from its stored positions. It does nothing to one that has yet to stop.
    pub async fn open_source(&self, source: &SourceHandle) -> Result<(), String> {
        if *lock(&source.gate) == Gate::Closed {
            self.commit_positions().await?;
            *lock(&source.gate) = Gate::Open;
        }
        Ok(())
    }

    /// What is stored under an identity, as of the last checkpoint. This may wait for an fsync.
    pub fn positions(&self, identity: &str) -> Positions {
        super::committed(&self.0.shared, identity)
    }

    /// Brings [`positions`](Self::positions) up to all that has been delivered.
    pub async fn commit_positions(&self) -> Result<(), String> {
        let deadline = tokio::time::Instant::now() + FLUSH_WAIT_MAX;
        self.commit_all(deadline).await.map_err(|error| error.to_string())
    }

    /// Sets or forgets positions, in order with the deliveries of `beside`, and commits them. A
    /// crash may keep only the first of them.
    pub async fn store_positions(
        &self,
        beside: &SourceHandle,
        identity: &str,
        changes: Vec<(String, Option<String>)>,
    ) -> Result<(), String> {
        let (mut entries, mut changes) = (Vec::new(), changes.into_iter().peekable());
        while changes.peek().is_some() {
            let (mut delivery, mut bytes) = (Delivery::new(0), 0);
            delivery.label.source = identity.into();
            while let Some(change) = changes.next_if(|_| bytes < Delivery::BYTES_USUAL) {
                bytes += change.0.len() + change.1.as_ref().map_or(0, String::len);
                delivery.label.positions.push(change);
            }
            entries.push((delivery.stream, delivery.encode()));
        }
        let (reply, answer) = oneshot::channel();
        beside.worker.spawn(move |ingest| async move {
            let _ = reply.send(ingest.deliver(&entries).await);
        });
        answer.await.ok().flatten().ok_or("the server is stopping")?;
        self.commit_positions().await
    }
}
