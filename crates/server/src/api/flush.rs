//! `POST /v1/flush`. In a cluster the edges send, the shards book, and the totals publish.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bidtally_cluster::peers::{Call, Peers};
use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::sources::is_edge;
use bidtally_cluster::{Member, Owned, Phase, peers};
use bidtally_engine::{Engine, FlushError};
use bidtally_routes::input;
use bidtally_routes::reply;
use bidtally_routes::reply::{Answer, Failure};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::internal::Called;
use crate::server::{Running, Shared};

const WAIT_MAX: Duration = Duration::from_secs(60);
const OTHER_EDGES_WAIT_MAX: Duration = Duration::from_secs(10);
const FAILURES_SHOWN_MAX: usize = 5;

/// The sinks have all that this node acknowledged.
#[derive(Serialize, JsonSchema)]
pub(super) struct Flushed {
    flushed: bool,
    /// In a cluster: the other edges that did not send their counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_for: Option<Vec<String>>,
}

/// It starts again after a reload, which may be what removes the sink that it waits for.
pub(super) async fn answer(shared: &Shared, running: &Arc<Running>) -> Result<Flushed, Failure> {
    let mut running = running.clone();
    loop {
        let mut next = pin!(shared.engine_after(running.clone()));
        running = tokio::select! {
            outcome = once(&running) => match outcome {
                Err(_) if running.is_replaced() => next.await,
                outcome => return outcome,
            },
            next = &mut next => next,
        };
    }
}

async fn once(running: &Running) -> Result<Flushed, Failure> {
    if let Some(peers) = &running.peers {
        return everywhere(&running.engine, peers).await;
    }
    running.engine.flush().await.map_err(|error| Failure::unavailable(error.to_string()))?;
    Ok(Flushed { flushed: true, waiting_for: None })
}

/// Only this node's records are promised, so another edge that does not answer is just named.
async fn everywhere(engine: &Engine, peers: &Peers) -> Result<Flushed, Failure> {
    let deadline = Instant::now() + WAIT_MAX;
    let mut others = peers.cluster.members();
    others.retain(|member| is_edge(member) && member.node != peers.cluster.node());
    let asked = others.iter().map(|member| has_sent(peers, member)).collect();
    let (sent, answers) = tokio::join!(engine.flush(), peers::all(asked));
    sent.map_err(|error| Failure::unavailable(format!("`{}`: {error}", peers.cluster.node())))?;

    let mut failures = Vec::new();
    if engine.plan().ledger.is_some() {
        failures = flush_topic(peers, Topic::Ledger, deadline).await;
        // Shards pass events to each other.
        if failures.is_empty() {
            failures = flush_topic(peers, Topic::Ledger, deadline).await;
        }
    }
    if failures.is_empty() || Instant::now() + OTHER_EDGES_WAIT_MAX < deadline {
        failures.extend(flush_topic(peers, Topic::Totals, deadline).await);
    }
    if !failures.is_empty() {
        if let more @ 1.. = failures.len().saturating_sub(FAILURES_SHOWN_MAX) {
            failures.truncate(FAILURES_SHOWN_MAX);
            failures.push(format!("and {more} more"));
        }
        return Err(Failure::unavailable(failures.join("; ")));
    }
    let silent = others.iter().zip(answers).filter(|(_, has_sent)| !has_sent);
    let waiting_for = Some(silent.map(|(member, _)| member.node.clone()).collect());
    Ok(Flushed { flushed: true, waiting_for })
}

async fn has_sent(peers: &Peers, edge: &Member) -> bool {
    let (call, deadline) = (Call::new("flush/edge", ""), Instant::now() + OTHER_EDGES_WAIT_MAX);
    edge.is_up
        && peers::read::<IgnoredAny>(peers.call(&edge.node, &edge.url, &call, deadline).await)
            .is_ok()
}

async fn flush_topic(peers: &Peers, topic: Topic, deadline: Instant) -> Vec<String> {
    let flush = |partition: Partition| async move {
        let call = Call::json("flush/partition", &partition);
        peers::read::<IgnoredAny>(peers.at_owner(partition, &call, deadline, here).await).err()
    };
    let failures = peers::all(topic.partitions(peers.config.partitions).map(flush).collect()).await;
    failures.into_iter().flatten().map(Failure::into_cause).collect()
}

async fn here(owned: Owned) -> Answer {
    match owned.flush().await {
        Ok(()) => Ok(reply::ok(&true)),
        Err(FlushError::Cluster(cause)) if owned.status().phase == Phase::Stopped => {
            Err(Failure::unavailable(cause))
        }
        Err(FlushError::Cluster(cause)) => Err(peers::moved(cause)),
        Err(error) => Err(Failure::unavailable(format!("{}: {error}", owned.partition()))),
    }
}

pub(super) async fn edge_for_node(called: Called<'_>) -> Answer {
    let flushed = called.running.engine.flush().await;
    flushed.map_err(|error| Failure::unavailable(error.to_string()))?;
    Ok(reply::ok(&true))
}

pub(super) async fn partition_for_node(called: Called<'_>) -> Answer {
    called.peers.as_owner(input::json(&called.body)?, here).await
}
