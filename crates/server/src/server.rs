//! The two listeners, from before recovery until after the drain.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_engine::Engine;
use bidtally_engine::cluster::Cluster;
use bidtally_plan::{ClusterConfig, Config, format_size};
use tokio::sync::watch;

use crate::Signer;
use crate::access::Tokens;
use crate::api::{Rollups, Shards};
use crate::budget::Budget;
use crate::edge::Edge;
use crate::ingest::ReplyTimes;
use crate::listener::{Listener, Role};
use crate::peers::{Peers, Trust};

const DRAIN_POLL: Duration = Duration::from_millis(5);
const NODES_WAIT_MAX: Duration = Duration::from_secs(3);

/// Listens until it is dropped. Before [`ready`](Self::ready) and after [`drain`](Self::drain),
/// every route but `/healthz` answers 503. In a cluster, other nodes are served until the drop,
/// so drop it only once the partitions have been handed over.
pub struct Server {
    shared: Arc<Shared>,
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

/// What every connection reads.
pub(crate) struct Shared {
    pub settings: bidtally_plan::Server,
    pub tokens: Tokens,
    /// By stream.
    pub signers: Vec<Option<Signer>>,
    pub phase: watch::Sender<Phase>,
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
    pub budget: Budget,
    pub rollups: Rollups,
    pub reply_times: ReplyTimes,
    /// `None` on a lone node.
    pub peers: Option<Arc<Peers>>,
    pub node_connections: NodeConnections,
    /// `None` on a lone node.
    pub edge: Option<Arc<Edge>>,
    /// `None` on a lone node.
    pub shards: Option<Shards>,
}

/// Each connection from another node holds a clone of one of these.
#[derive(Default)]
pub(crate) struct NodeConnections {
    /// Those that have one of the API's seats.
    pub seated: Arc<()>,
    /// Those that were opened during the drain.
    pub late: Arc<()>,
}

fn holders(counter: &Arc<()>) -> usize {
    Arc::strong_count(counter) - 1
}

impl Server {
    /// Loads any certificates, and starts to listen.
    pub fn bind(config: &Config) -> Result<Server, ServerError> {
        let streams = 0..config.plan.streams.len();
        let shared = Arc::new(Shared {
            settings: config.server.clone(),
            tokens: Tokens::new(&config.tokens),
            signers: streams.map(|stream| Signer::of(config, stream)).collect(),
            phase: watch::Sender::new(Phase::Recovering),
        });
        let trust = crate::tls::load_trust(config)?;
        let cluster = config.cluster.clone().map(|cluster| (cluster, trust));
        let ingest = Listener::start(Role::Ingest, &shared)?;
        let api = Listener::start(Role::Api, &shared)?;
        Ok(Server { shared, cluster, ingest, api })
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
        let settings = &self.shared.settings;
        let (bytes_max, has_ledger) =
            (engine.in_flight_bytes_max(), engine.plan().ledger.is_some());
        let budget = Budget::new(bytes_max, engine.workers().len(), settings, has_ledger);
        if budget.bodies.bytes_max() < settings.max_body {
            let size = format_size(budget.bodies.bytes_max() as u64);
            tracing::warn!("memory_limit leaves room for bodies of {size}, less than max_body");
        }
        if budget.ingest.open_max() < settings.max_connections {
            let count = budget.ingest.open_max();
            tracing::info!("memory_limit leaves room for {count} ingest connections");
        }
        if has_ledger && budget.api.open_max() < settings.max_connections {
            let count = budget.api.open_max();
            tracing::info!("memory_limit leaves room for {count} API connections");
        }
        let peers = cluster.zip(self.cluster.clone());
        let peers =
            peers.map(|(cluster, (config, trust))| Arc::new(Peers::new(cluster, config, trust)));
        let rollups = Rollups::new(&engine);
        let shards = peers.clone().map(|peers| Shards::new(peers, settings.max_body));
        let edge = peers.as_ref().map(|peers| {
            let phase = self.shared.phase.subscribe();
            let is_stopping = move || phase.borrow().is_stopping();
            Edge::start(&engine, peers.cluster.clone(), peers.config.is_edge, is_stopping)
        });
        let running = Running {
            reply_times: ReplyTimes::new(engine.workers().len()),
            engine,
            budget,
            rollups,
            peers,
            shards,
            edge,
            node_connections: Default::default(),
        };
        self.shared.phase.send_replace(Phase::Ready(Arc::new(running)));
    }

    /// Turns new requests away, and waits up to `drain_timeout` for those under way.
    pub fn drain(&self) {
        let phase = self.shared.phase.borrow().clone();
        let running = match phase {
            Phase::Ready(running) => running,
            Phase::Recovering => return drop(self.shared.phase.send_replace(Phase::Closing)),
            Phase::Draining(_) | Phase::Closing => return,
        };
        self.shared.phase.send_replace(Phase::Draining(running.clone()));
        let deadline = Instant::now() + self.shared.settings.timeouts.drain;
        let open = || {
            let all = running.budget.ingest.open() + running.budget.api.open();
            all.saturating_sub(holders(&running.node_connections.seated))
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

/// Lets the calls of other nodes end.
impl Drop for Server {
    fn drop(&mut self) {
        let last = self.shared.phase.send_replace(Phase::Closing);
        let (Phase::Ready(running) | Phase::Draining(running)) = last else { return };
        let NodeConnections { seated, late } = &running.node_connections;
        let deadline = Instant::now() + NODES_WAIT_MAX;
        while holders(seated) + holders(late) > 0 && Instant::now() < deadline {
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
