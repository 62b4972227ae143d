//! `GET /v1/status`, and the figures that `/metrics` shares with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bidtally_cluster::api::overview::Overview;
use bidtally_engine::Status;
use bidtally_ledger::Health;
use bidtally_routes::reply::Failure;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::metrics::VERSION;
use crate::ingest::Histogram;
use crate::listener::Role;
use crate::replies::{Aim, Replies};
use crate::server::Running;

/// The state of one node.
#[derive(Serialize, JsonSchema)]
pub(super) struct ServerStatus {
    version: &'static str,
    #[serde(flatten)]
    pub engine: Status,
    pub reply_seconds: Histogram,
    pub http: HttpStatus,
    /// Only with a ledger. In a cluster, the sum over the shards that have an owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Health>,
    /// With a ledger: the candidates that this node has answered for, by reason or as `allowed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decisions: Option<BTreeMap<String, u64>>,
    /// Only in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Overview>,
}

/// What is open or in flight, each with its limit, and what has been answered.
#[derive(Serialize, JsonSchema)]
pub(super) struct HttpStatus {
    connections: usize,
    connections_max: usize,
    body_bytes: usize,
    body_bytes_max: usize,
    api_connections: usize,
    api_connections_max: usize,
    /// Replies since the start, by listener (`ingest` or `api`) and status. Probes are left out.
    pub replies: BTreeMap<&'static str, BTreeMap<u16, u64>>,
    /// Refused requests that were for no stream: `unknown_stream` and `unknown_route`.
    pub misdirected: BTreeMap<&'static str, u64>,
}

/// It may wait for an fsync, and probes share this thread.
pub(super) async fn read(
    running: &Arc<Running>,
    replies: &Arc<Replies>,
) -> Result<ServerStatus, Failure> {
    let (running, replies) = (running.clone(), replies.clone());
    let health = match running.engine.ledger() {
        Some(ledger) => ledger.health().await,
        None => None,
    };
    let status = tokio::task::spawn_blocking(move || {
        let Running { engine, cluster, budget, reply_times, decisions, .. } = &*running;
        let cluster = cluster.as_ref().map(Overview::of);
        let mut status = engine.status();
        if let Some(cluster) = &cluster {
            status.keyed.extend(cluster.keyed());
            status.keyed_queue_bytes =
                cluster.partitions.iter().map(|it| it.status.keyed_queue_bytes).sum();
        }
        for (name, stream) in &mut status.streams {
            stream.refused_requests = replies.refused(&Aim::Stream(name.clone()));
        }
        let mut ingest_replies = replies.by_status(Role::Ingest);
        ingest_replies.extend(reply_times.successes());
        ServerStatus {
            version: VERSION,
            http: HttpStatus {
                connections: budget.ingest.open(),
                connections_max: budget.ingest.open_max(),
                body_bytes: budget.bodies.used(),
                body_bytes_max: budget.bodies.bytes_max(),
                api_connections: budget.api.open(),
                api_connections_max: budget.api.open_max(),
                replies: [("ingest", ingest_replies), ("api", replies.by_status(Role::Api))].into(),
                misdirected: BTreeMap::from([
                    ("unknown_stream", replies.refused(&Aim::UnknownStream)),
                    ("unknown_route", replies.refused(&Aim::UnknownRoute)),
                ]),
            },
            engine: status,
            ledger: cluster.as_ref().map_or(health, Overview::ledger),
            decisions: engine.plan().ledger.is_some().then(|| decisions.by_name()),
            cluster,
            reply_seconds: reply_times.histogram(),
        }
    });
    status
        .await
        .map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "cannot read the status"))
}
