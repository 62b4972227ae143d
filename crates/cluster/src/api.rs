//! A cluster as the API sees it from one node, and that node's answers to the others.

pub mod drain;
mod gather;
pub mod overview;
mod share;
mod totals;

use std::sync::Arc;

use bidtally_engine::Engine;
use bidtally_routes::reply::{self, Answer, Failure};
use bidtally_routes::totals::query::Rollups;
use bytes::Bytes;
use hyper::StatusCode;

use crate::keyed::{self, Keyed, RosterThread};
use crate::peers::Peers;
use crate::sharded::{self, Shards};
use crate::sources::EdgeDuties;

/// It lasts as long as its engine, so a reload makes another.
pub struct ClusterApi {
    engine: Engine,
    pub peers: Arc<Peers>,
    pub edge: Arc<EdgeDuties>,
    pub shards: Shards,
    pub keyed: Keyed,
}

impl ClusterApi {
    /// Starts the threads that tend the node's sources and keys. They end once `is_over`.
    pub fn start(
        engine: &Engine,
        peers: Peers,
        max_body: usize,
        is_over: impl Fn() -> bool + Clone + Send + 'static,
    ) -> Self {
        let (cluster, is_edge, peers) =
            (peers.cluster.clone(), peers.config.is_edge, Arc::new(peers));
        let edge = EdgeDuties::start(engine, cluster, is_edge, is_over.clone());
        RosterThread::start(Keyed::new(engine, &peers), edge.clone(), is_over);
        let (shards, keyed) = (Shards::new(peers.clone(), max_body), Keyed::new(engine, &peers));
        Self { engine: engine.clone(), peers, edge, shards, keyed }
    }

    /// Answers a call that [`Peers::admit`] has passed. `route` follows `/v1/cluster/`.
    pub async fn answer_node(&self, rollups: &Rollups, route: &str, body: Bytes) -> Answer {
        match route.split_once('/').unwrap_or((route, "")) {
            ("ping", "") => Ok(reply::ok(&self.peers.cluster.node())),
            ("drain", "") => drain::for_node(self, &body).await,
            ("ledger", rest) => sharded::answer_node(&self.peers, rest, body).await,
            ("keys", rest) => keyed::answer_node(&self.keyed, rest, body).await,
            ("rollups", rest) => share::answer_node(rollups, &self.peers, rest, body).await,
            _ => self.answer_for_totals(route, &body).await,
        }
    }
}

fn no_such_route() -> Failure {
    let cause = "a node lacks a route that another calls; do they run the same release?";
    Failure::new(StatusCode::NOT_IMPLEMENTED, cause)
}
