//! Gives each API request the config in force, and holds requests back while that is replaced.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use bidtally_cluster::peers;
use hyper::Response;
use hyper::http::request::Parts;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, watch};

use crate::api::Api;
use crate::connection::{Incoming, Peer, Routes};
use crate::replies::Replies;
use crate::server::{Phase, Shared};

/// Bidders wait behind an attempt, so one that a slow client holds up is soon given up.
const ATTEMPT_MAX: Duration = Duration::from_millis(100);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(400);

/// What outlives every config.
pub(crate) struct Switch {
    /// It changes together with the phase's engine, under the phase's lock.
    pub shared: watch::Sender<Arc<Shared>>,
    pub replies: Arc<Replies>,
    /// Each request holds one of these for reading.
    ledger_gate: Arc<RwLock<()>>,
    others_gate: Arc<RwLock<()>>,
}

/// While it lives, some of the API's requests wait.
pub struct Held {
    _gate: OwnedRwLockWriteGuard<()>,
}

impl Switch {
    pub fn new(shared: Arc<Shared>) -> Switch {
        let (ledger_gate, others_gate) = Default::default();
        let replies = shared.replies.clone();
        Switch { shared: watch::Sender::new(shared), replies, ledger_gate, others_gate }
    }

    pub fn shared(&self) -> Arc<Shared> {
        self.shared.borrow().clone()
    }

    /// Waits for the queries and the like that are under way.
    pub fn hold_others(&self, wait_max: Duration) -> Option<Held> {
        close(&self.others_gate, wait_max)
    }

    pub fn hold_ledger(&self, wait_max: Duration) -> Option<Held> {
        let start = Instant::now();
        loop {
            let held = close(&self.ledger_gate, ATTEMPT_MAX);
            if held.is_some() || start.elapsed() >= wait_max {
                return held;
            }
            std::thread::sleep(BETWEEN_ATTEMPTS);
        }
    }

    /// `None` for what a stopped engine can answer too, for a flush, which goes on with the next
    /// engine, and for other nodes, which need this one's partitions until they have moved.
    fn gate_of(&self, path: &str) -> Option<&RwLock<()>> {
        const LEDGER: [&str; 4] = ["/v1/decide", "/v1/accounts", "/v1/campaigns", "/v1/devices"];
        if LEDGER.iter().any(|prefix| path.starts_with(prefix)) {
            return Some(&self.ledger_gate);
        }
        const FREE: [&str; 6] =
            ["/healthz", "/readyz", "/metrics", "/v1/status", "/v1/refusals", "/v1/flush"];
        let is_free = FREE.contains(&path) || path.starts_with(peers::PREFIX);
        (!is_free).then_some(&self.others_gate)
    }
}

fn close(gate: &Arc<RwLock<()>>, wait_max: Duration) -> Option<Held> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().ok()?;
    let closing = async { tokio::time::timeout(wait_max, gate.clone().write_owned()).await };
    runtime.block_on(closing).ok().map(|gate| Held { _gate: gate })
}

/// The routes of one API connection, through every reload.
pub(crate) struct CurrentApi {
    switch: Arc<Switch>,
    /// With the config that it was made for.
    api: RefCell<(Arc<Shared>, Rc<Api>)>,
}

impl CurrentApi {
    pub fn new(switch: Arc<Switch>, shared: Arc<Shared>, api: Api) -> CurrentApi {
        CurrentApi { switch, api: RefCell::new((shared, Rc::new(api))) }
    }

    fn api(&self) -> Rc<Api> {
        let mut held = self.api.borrow_mut();
        if !Arc::ptr_eq(&held.0, &self.switch.shared.borrow()) {
            let phase = held.0.phase.subscribe();
            if let Phase::Ready(running) | Phase::Draining(running) = &*phase.borrow() {
                let shared = self.switch.shared();
                *held = (shared.clone(), Rc::new(Api::new(shared, running.clone(), false)));
            }
        }
        held.1.clone()
    }
}

impl Routes for CurrentApi {
    type Body = Body;
    const HAS_LARGE_REPLIES: bool = true;

    async fn answer(&self, head: &Parts, body: Incoming, peer: &Peer) -> Response<Body> {
        let _pass = match self.switch.gate_of(head.uri.path()) {
            Some(gate) => Some(gate.read().await),
            None => None,
        };
        self.api().answer(head, body, peer).await
    }
}
