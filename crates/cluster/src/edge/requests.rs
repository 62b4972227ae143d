//! What a node's other threads, and other nodes, ask of an edge.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bidtally_engine::driver::coordinator::Component;
use bidtally_engine::driver::survive;
use bidtally_engine::{Engine, FlushError};
use bidtally_store::{lock, now};

use super::{Edge, EdgeSetup};
use crate::routing::{KeyPage, KeyRouter, PageCursor, Recall};
use crate::shuffle_writer::write_ahead::{self, Reads};
use crate::{EdgeStatus, Setback};

/// An engine that is an edge's.
#[derive(Clone, Copy)]
pub struct AtEdge<'a> {
    engine: &'a Engine,
    edge: &'a Edge,
    /// Says where each idempotency key is counted.
    pub key_router: &'a Arc<KeyRouter>,
}

impl<'a> AtEdge<'a> {
    /// `None` on a lone node.
    pub fn of(engine: &'a Engine) -> Option<Self> {
        let edge = Edge::of(engine.shared().role.shuffle()?)?;
        Some(Self { engine, edge, key_router: edge.key_router.get()? })
    }

    /// Refuses new requests for good, and returns once all that was acknowledged has been sent. The
    /// edge then tells no partition that it is still there. It may be called again after a failure.
    pub async fn retire(self) -> Result<(), FlushError> {
        self.edge.is_retired.store(true, Ordering::SeqCst);
        self.engine.flush().await
    }

    /// What it has yet to send. It never waits for I/O.
    pub fn status(self) -> EdgeStatus {
        let progress = lock(&self.edge.progress);
        let passed_requests = self.edge.passed_requests.load(Ordering::Relaxed);
        let age = now().saturating_sub(progress.sent.began).max(0) / 1_000_000_000;
        let unsent_seconds = if progress.status.unsent_bytes > 0 { age as u64 } else { 0 };
        EdgeStatus { unsent_seconds, passed_requests, ..progress.status.clone() }
    }

    /// Sends a lost node's last shuffle batch, as [`write_ahead::finish`] does. It blocks.
    pub fn finish_for(
        self,
        lost: &str,
        note: impl FnMut(&Reads) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        let EdgeSetup { objects, post, send_log, .. } = &self.edge.setup;
        write_ahead::finish(lost, (&**objects, &**post, &**send_log), note)
    }

    /// Counts a request that goes to its key's owner, for the status.
    pub fn note_passed_request(self) {
        self.edge.passed_requests.fetch_add(1, Ordering::Relaxed);
    }

    /// Answers a key's owner, whose roster has this version.
    pub fn recall_key(self, version: u64, stream: &str, key: &[u8]) -> Result<Recall, String> {
        let shared = self.engine.shared();
        let recall = self.key_router.recall(shared.window_store.keys(), version, (stream, key));
        // After a reload, the next engine has keys that this one lacks.
        if shared.is_stopping.load(Ordering::SeqCst) {
            return Ok(Recall::Busy);
        }
        recall.map_err(|error| error.to_string())
    }

    /// Keeps this node's entry in the roster true. It blocks, and the status shows a failure.
    pub fn tend_roster(self, takes_keys: bool) -> Result<(), Setback> {
        let (shared, store) = (self.engine.shared(), &self.engine.shared().window_store);
        let failed = "cannot update the roster of edges that take idempotency keys";
        let tended = self.key_router.tend(store.keys(), store.running_ms(), takes_keys);
        let tended = tended.map_err(|setback| setback.within(failed));
        shared.metrics.set_problem(Component::Roster, tended.clone().err().map(String::from));
        tended
    }

    /// The next stored keys, for the edge that takes them over in a drain. It blocks.
    pub fn key_page(self, cursor: &mut PageCursor) -> Result<Option<KeyPage>, String> {
        self.engine.shared().window_store.keys().page(cursor).map_err(|error| error.to_string())
    }

    /// Stores keys of an edge that is being drained. It blocks.
    pub fn inherit_keys(self, page: KeyPage) -> Result<(), String> {
        if self.engine.shared().is_winding_down() {
            return Err("it is stopping or reloading".into());
        }
        self.engine.shared().window_store.inherit_keys(page).map_err(survive)
    }
}
