//! What a cluster's nodes ask of an edge's idempotency keys.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::keeper::Part;
use super::{Engine, Running, survive};
use crate::Error;
use crate::cluster::EdgeSetup;
use crate::cluster::keys::{KeyPage, KeyRouter, PageCursor, Recall};
use crate::recovery::Start;

pub(super) fn open_router(
    former: Option<&Running>,
    EdgeSetup { own, objects, .. }: &EdgeSetup,
    start: &Start,
) -> Result<Arc<KeyRouter>, Error> {
    match former.and_then(|former| former.shared.edge.as_ref()) {
        Some(edge) => Ok(edge.key_router.clone()),
        None => KeyRouter::open(own.clone(), objects.clone(), start.folder.clone()).map(Arc::new),
    }
}

impl Engine {
    /// Says where each idempotency key is counted. A lone node has none.
    pub fn key_router(&self) -> Option<&Arc<KeyRouter>> {
        self.0.shared.edge.as_ref().map(|edge| &edge.key_router)
    }

    /// Counts a request that goes to its key's owner, for the status.
    pub fn note_passed_request(&self) {
        let edge = self.0.shared.edge.iter();
        edge.for_each(|edge| _ = edge.passed_requests.fetch_add(1, Ordering::Relaxed));
    }

    /// Answers a key's owner, whose roster has this version.
    pub fn recall_key(&self, version: u64, stream: &str, key: &[u8]) -> Result<Recall, String> {
        let (shared, Some(router)) = (&self.0.shared, self.key_router()) else {
            return Ok(Recall::OtherRoster);
        };
        let recall = router.recall(shared.merger.keys(), version, (stream, key));
        // After a reload, the next engine has keys that this one lacks.
        if shared.is_stopping.load(Ordering::SeqCst) {
            return Ok(Recall::Busy);
        }
        recall.map_err(|error| error.to_string())
    }

    /// Keeps this node's entry in the roster true. It blocks, and the status shows a failure.
    pub fn tend_roster(&self, takes_keys: bool) -> Result<(), String> {
        let (shared, Some(router)) = (&self.0.shared, self.key_router()) else { return Ok(()) };
        let tended = router.tend(shared.merger.keys(), shared.merger.running_ms(), takes_keys);
        let tended = tended.map_err(|cause| {
            format!("cannot update the roster of edges that take idempotency keys: {cause}")
        });
        shared.tallies.set_trouble(Part::Roster, tended.clone().err());
        tended
    }

    /// The next stored keys, for this edge's heir. It blocks.
    pub fn key_page(&self, cursor: &mut PageCursor) -> Result<Option<KeyPage>, String> {
        self.0.shared.merger.keys().page(cursor).map_err(|error| error.to_string())
    }

    /// Stores keys of an edge that is being drained. It blocks.
    pub fn inherit_keys(&self, page: KeyPage) -> Result<(), String> {
        if self.0.shared.is_winding_down() {
            return Err("it is stopping or reloading".into());
        }
        self.0.shared.merger.inherit_keys(page).map_err(survive)
    }
}
