//! The two listeners, from before recovery until after the drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use bidtally_client::http::Trust;
use bidtally_cluster::Cluster;
use bidtally_cluster::api::ClusterApi;
use bidtally_cluster::peers::Peers;
use bidtally_engine::Engine;
use bidtally_plan::{ClusterConfig, Config, format_size};
use bidtally_routes::ledger::DecisionCounts;
use bidtally_routes::totals::query::Rollups;
use tokio::sync::{Semaphore, watch};

use crate::Signer;
use crate::access::Tokens;
use crate::budget::Budget;
use crate::ingest::{CurrentIntake, ReplyTimes};
use crate::listener::{Listener, Role};
use crate::replies::Replies;
use crate::switch::{Held, Switch};

const DRAIN_POLL: Duration = Duration::from_millis(5);
const NODES_WAIT_MAX: Duration = Duration::from_secs(3);

/// Listens until it is dropped. Before [`ready`](Self::ready) and after [`drain`](Self::drain),
/// every route but `/healthz` answers 503. In a cluster, other nodes are served until the drop,
/// so drop it only once the partitions have been handed over.
pub struct Server {
    switch: Arc<Switch>,
    phase: watch::Sender<Phase>,
    cluster: Option<(ClusterConfig, Trust)>,
    ingest: Listener,
    api: Listener,
}

/// Why the server cannot listen.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// The address cannot be had.
    #[error("cannot listen on {address} (`{role}_listen`)")]
    Listen {
        /// `ingest` or `api`.
        role: &'static str,
        /// As configured.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// A certificate or key cannot be used.
    #[error("`{key}`: {cause}")]
    Tls {
        /// The config's key.
        key: String,
        /// It holds neither a path nor anything that was read.
        cause: String,
    },
}

/// What every connection reads of the config.
pub(crate) struct Shared {
    pub settings: bidtally_plan::Server,
    pub tokens: Tokens,
    /// By stream.
    pub signers: Vec<Option<Signer>>,
    /// Those that take input. A refusal is put down to its stream even before there is an engine.
    pub stream_names: Vec<String>,
    pub phase: watch::Sender<Phase>,
    pub replies: Arc<Replies>,
}

impl Shared {
    /// Waits for a reload to put another engine in this one's place.
    pub async fn engine_after(&self, old: Arc<Running>) -> Arc<Running> {
        let mut phase = self.phase.subscribe();
        loop {
            if let Phase::Ready(running) | Phase::Draining(running) = &*phase.borrow_and_update()
                && !Arc::ptr_eq(running, &old)
            {
                return running.clone();
            }
            phase.changed().await.expect("this holds a sender");
        }
    }

    fn new(config: &Config, phase: &watch::Sender<Phase>, replies: &Arc<Replies>) -> Arc<Shared> {
        let streams = 0..config.plan.streams.len();
        Arc::new(Shared {
            settings: config.server.clone(),
            tokens: Tokens::new(&config.tokens),
            signers: streams.map(|stream| Signer::of(config, stream)).collect(),
            stream_names: config.plan.input_streams().iter().map(|it| it.name.clone()).collect(),
            phase: phase.clone(),
            replies: replies.clone(),
        })
    }
}

#[derive(Clone)]
pub(crate) enum Phase {
    Recovering,
    Ready(Arc<Running>),
    Draining(Arc<Running>),
    /// Other nodes are turned away too.
    Closing,
}

impl Phase {
    pub fn is_stopping(&self) -> bool {
        matches!(self, Phase::Draining(_) | Phase::Closing)
    }
}

/// What exists only once the engine has recovered.
pub(crate) struct Running {
    pub engine: Engine,
    pub budget: Arc<Budget>,
    pub rollups: Rollups,
    pub reply_times: Arc<ReplyTimes>,
    pub decisions: Arc<DecisionCounts>,
    pub ingest_url: String,
    /// Has a permit for each byte of answers that clients have yet to read.
    pub unread: Arc<Semaphore>,
    /// `None` on a lone node.
    pub cluster: Option<ClusterApi>,
    pub node_connections: Arc<NodeConnections>,
    /// Whether another engine is to follow this one.
    is_replaced: Arc<AtomicBool>,
}

impl Running {
    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(Ordering::SeqCst)
    }
}

/// Each connection from another node holds a clone of one of these.
#[derive(Default)]
pub(crate) struct NodeConnections {
    /// Those that have one of the API's slots.
    pub admitted: Arc<()>,
    /// Those that were opened during the drain.
    pub late: Arc<()>,
}

fn holders(counter: &Arc<()>) -> usize {
    Arc::strong_count(counter) - 1
}

impl Server {
    /// Loads any certificates, and starts to listen.
    pub fn bind(config: &Config) -> Result<Server, ServerError> {
        let phase = watch::Sender::new(Phase::Recovering);
        let switch = Arc::new(Switch::new(Shared::new(config, &phase, &Arc::new(Replies::new()))));
        let trust = crate::tls::load_trust(config)?;
        let cluster = config.cluster.clone().map(|cluster| (cluster, trust));
        let ingest = Listener::start(Role::Ingest, &switch)?;
        let api = Listener::start(Role::Api, &switch)?;
        Ok(Server { switch, phase, cluster, ingest, api })
    }

    /// Such as `http://127.0.0.1:8080`, with the real port.
    pub fn ingest_url(&self) -> &str {
        &self.ingest.url
    }

    /// Such as `http://127.0.0.1:8081`, with the real port.
    pub fn api_url(&self) -> &str {
        &self.api.url
    }

    /// Starts to serve from an engine that runs the same config, and its cluster if it has one.
    pub fn ready(&self, engine: Engine, cluster: Option<Arc<dyn Cluster>>) {
        self.serve_from(self.switch.shared(), engine, cluster);
    }

    /// Takes up a config whose [`Reach`](bidtally_plan::Reach) is only access.
    pub fn change_access(&self, config: &Config) {
        let Some(running) = self.running() else { return };
        self.publish(Shared::new(config, &self.phase, &self.switch.replies), running);
    }

    /// The first step to another engine: waits for queries and the like, and holds new
    /// ones back. An error says why no engine can follow now.
    pub fn begin_change(&self) -> Result<Held, &'static str> {
        let held = self.switch.hold_others(self.drain_timeout());
        let held = held.ok_or("a query or another call to the API has outlasted drain_timeout")?;
        let running = self.running().ok_or("the server is not serving")?;
        if running.cluster.as_ref().is_some_and(|cluster| cluster.edge.is_draining()) {
            return Err("this edge is being retired by `bidtally drain`");
        }
        running.is_replaced.store(true, Ordering::SeqCst);
        Ok(held)
    }

    /// The second step: waits for the ledger's requests, and holds new ones back. `None` means that
    /// a client has outlasted `drain_timeout`.
    pub fn hold_ledger(&self) -> Option<Held> {
        self.switch.hold_ledger(self.drain_timeout())
    }

    /// The last step: serves from another engine, which first gets the records that waited for it.
    pub fn end_change(&self, config: &Config, engine: Engine, cluster: Option<Arc<dyn Cluster>>) {
        self.serve_from(Shared::new(config, &self.phase, &self.switch.replies), engine, cluster);
    }

    fn serve_from(&self, shared: Arc<Shared>, engine: Engine, cluster: Option<Arc<dyn Cluster>>) {
        let settings = &shared.settings;
        // Open connections draw on these.
        let (budget, reply_times, node_connections) = match self.running() {
            Some(old) => {
                (old.budget.clone(), old.reply_times.clone(), old.node_connections.clone())
            }
            None => {
                let reply_times = ReplyTimes::new(engine.workers().len());
                let is_edge = self.cluster.as_ref().is_some_and(|(config, _)| config.is_edge);
                let budget = budget_for(&engine, settings, is_edge);
                (Arc::new(budget), Arc::new(reply_times), Arc::default())
            }
        };
        let had_ledger = self.running().is_some_and(|old| old.engine.plan().ledger.is_some());
        let count = budget.api.open_max();
        if engine.plan().ledger.is_some() && !had_ledger && count < settings.max_connections {
            tracing::info!("the API has room for {count} connections");
        }
        let is_replaced = Arc::<AtomicBool>::default();
        let cluster = cluster.zip(self.cluster.clone()).map(|(cluster, (config, trust))| {
            let (phase, is_replaced) = (self.phase.subscribe(), is_replaced.clone());
            let is_over =
                move || phase.borrow().is_stopping() || is_replaced.load(Ordering::SeqCst);
            let peers = Peers::new(cluster, config, trust);
            ClusterApi::start(&engine, peers, settings.max_body, is_over)
        });
        let rollups = Rollups::new(&engine);
        let unread_bytes_max =
            rollups.queries.limits().memory_bytes * rollups.queries.at_once_max();
        let running = Running {
            rollups,
            unread: Arc::new(Semaphore::new(unread_bytes_max)),
            decisions: self.running().map(|old| old.decisions.clone()).unwrap_or_default(),
            ingest_url: self.ingest.url.clone(),
            engine,
            budget,
            reply_times,
            cluster,
            node_connections,
            is_replaced,
        };
        self.publish(shared, Arc::new(running));
    }

    fn publish(&self, shared: Arc<Shared>, running: Arc<Running>) {
        CurrentIntake::set(&shared, &running);
        self.phase.send_modify(|phase| {
            self.switch.shared.send_replace(shared);
            *phase = Phase::Ready(running);
        });
    }

    fn running(&self) -> Option<Arc<Running>> {
        let Phase::Ready(running) = &*self.phase.borrow() else { return None };
        Some(running.clone())
    }

    fn drain_timeout(&self) -> Duration {
        self.switch.shared().settings.timeouts.drain
    }

    /// Turns new requests away, and waits up to `drain_timeout` for those under way.
    pub fn drain(&self) {
        let phase = self.phase.borrow().clone();
        let running = match phase {
            Phase::Ready(running) => running,
            Phase::Recovering => return drop(self.phase.send_replace(Phase::Closing)),
            Phase::Draining(_) | Phase::Closing => return,
        };
        self.phase.send_replace(Phase::Draining(running.clone()));
        let deadline = Instant::now() + self.drain_timeout();
        let open = || {
            let all = running.budget.ingest.open() + running.budget.api.open();
            all.saturating_sub(holders(&running.node_connections.admitted))
        };
        while open() > 0 {
            if Instant::now() >= deadline {
                tracing::warn!("drain_timeout has passed with {} connections still busy", open());
                return;
            }
            thread::sleep(DRAIN_POLL);
        }
    }
}

fn budget_for(engine: &Engine, settings: &bidtally_plan::Server, is_edge: bool) -> Budget {
    let (bytes_max, has_ledger) = (engine.in_flight_bytes_max(), engine.plan().ledger.is_some());
    let budget = Budget::new(bytes_max, engine.workers().len(), settings, has_ledger || is_edge);
    if budget.bodies.bytes_max() < settings.max_body {
        let size = format_size(budget.bodies.bytes_max() as u64);
        tracing::warn!("memory_limit leaves room for bodies of {size}, less than max_body");
    }
    if budget.ingest.open_max() < settings.max_connections {
        let count = budget.ingest.open_max();
        tracing::info!("memory_limit leaves room for {count} ingest connections");
    }
    budget
}

/// Lets the calls of other nodes end.
impl Drop for Server {
    fn drop(&mut self) {
        let last = self.phase.send_replace(Phase::Closing);
        let (Phase::Ready(running) | Phase::Draining(running)) = last else { return };
        let NodeConnections { admitted, late } = &*running.node_connections;
        let deadline = Instant::now() + NODES_WAIT_MAX;
        while holders(admitted) + holders(late) > 0 && Instant::now() < deadline {
            thread::sleep(DRAIN_POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use bidtally_client::http::{Call, Protocol};

    use super::*;

    #[test]
    fn during_recovery_only_healthz_says_yes() {
        let text = "[server]\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n\
                    [streams.a.fields]\nb = 'uint'";
        let config = Config::parse(text, "a.toml".as_ref(), &|_| None).unwrap();
        let server = Server::bind(&config).unwrap();
        for protocol in [Protocol::Http1, Protocol::Http2] {
            for url in [server.ingest_url(), server.api_url()] {
                let send = |call: Call| call.protocol(protocol).send().unwrap();
                assert_eq!(send(Call::get(format!("{url}/healthz"))).status, 200);
                let post = Call::post(format!("{url}/v1/streams/a")).body("{}");
                for reply in [Call::get(format!("{url}/readyz")), post].map(send) {
                    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
                    assert!(reply.describe().contains("not yet recovered"), "{reply:?}");
                }
            }
        }
    }
}
