//! The thread that keeps this node's entry in the roster, and hands its keys over in a drain.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bidtally_routes::reply::Failure;
use tokio::runtime::Runtime;
use tokio::time::Instant;

use super::{Keyed, OWNER_WAIT_MAX};
use crate::Setback;
use crate::peers::{self, Call};
use crate::routing::{Address, PageCursor, Roster};
use crate::sources::EdgeDuties;

/// Tells all nodes of a new roster. Counting is right without it, so Kafka may be down.
const NOTE: &str = "roster";
const ROUND_EVERY: Duration = Duration::from_millis(200);

pub struct RosterThread {
    keyed: Keyed,
    edge: Arc<EdgeDuties>,
}

impl RosterThread {
    /// If the node has joined its cluster, it is in the roster once this returns. The thread ends
    /// once `is_stopping` says so.
    pub fn start(
        keyed: Keyed,
        edge: Arc<EdgeDuties>,
        is_stopping: impl Fn() -> bool + Send + 'static,
    ) {
        let roster_thread = RosterThread { keyed, edge };
        // The status shows a failure, and the thread tries again.
        let _ = roster_thread.tend();
        let spawn = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            thread::Builder::new().name("roster".into()).spawn(move || {
                while !is_stopping() {
                    roster_thread.go_round(&runtime);
                    thread::sleep(ROUND_EVERY);
                }
            })
        };
        if let Err(error) = spawn() {
            tracing::error!("cannot start a thread, so the roster of edges goes stale: {error}");
        }
    }

    fn go_round(&self, runtime: &Runtime) {
        let outcome = self.tend().and_then(|()| self.hand_over(runtime));
        self.edge.set_keys_hindrance(outcome.err().map(String::from));
        let (cluster, roster) = (&self.edge.cluster, self.keyed.router.roster());
        if cluster.has_caught_up() && self.noted().unwrap_or_default().version < roster.version {
            let text = serde_json::to_string(&roster).expect("a roster is plain data");
            // That Kafka is down is said by those that it holds up.
            let _ = cluster.set_note(NOTE, &text);
        }
    }

    fn tend(&self) -> Result<(), Setback> {
        // Until then, its name may be another node's.
        if !self.edge.cluster.has_caught_up() {
            return Err(Setback::Passing("this node has yet to join its cluster".into()));
        }
        self.noted().map_or(Ok(()), |roster| self.keyed.router.adopt(roster))?;
        self.keyed.edge().tend_roster(self.edge.refusal().is_none())
    }

    fn noted(&self) -> Option<Roster> {
        serde_json::from_str(&self.edge.cluster.note(NOTE)?).ok()
    }

    /// In a drain, gives this edge's keys to the first other edge that takes them all.
    fn hand_over(&self, runtime: &Runtime) -> Result<(), Setback> {
        let Keyed { router, engine, .. } = &self.keyed;
        if !self.edge.is_draining() || router.is_released() || !router.has_stopped_taking() {
            return Ok(());
        }
        let cause = "no other edge takes them, so it waits up to 11 minutes for them to expire";
        let mut outcome = Err(Setback::Passing(cause.into()));
        for heir in router.roster().takers() {
            // Only keys that have been stored are in the pages.
            engine.store_all().map_err(|error| error.to_string())?;
            outcome = self.send_keys(runtime, heir).and_then(|()| router.bequeath(heir));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn send_keys(&self, runtime: &Runtime, heir: &Address) -> Result<(), Setback> {
        let mut cursor = PageCursor::default();
        while let Some(page) = self.keyed.edge().key_page(&mut cursor)? {
            let call = Call::new(format!("keys/inherit/{}", heir.folder), page.encode());
            let deadline = Instant::now() + OWNER_WAIT_MAX;
            let answer = self.keyed.peers.call(&heir.node, &heir.url, &call, deadline);
            peers::read::<bool>(runtime.block_on(answer)).map_err(Failure::into_cause)?;
        }
        Ok(())
    }
}
