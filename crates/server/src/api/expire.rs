//! `POST /v1/expire`: says what only an earlier config still keeps, and lets it go when told to.

use std::collections::BTreeMap;
use std::time::Duration;

use bidtally_cluster::peers::{Call, Peers, blocking};
use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::{Member, Owned, peers};
use bidtally_engine::Engine;
use bidtally_routes::input;
use bidtally_routes::reply;
use bidtally_routes::reply::{Answer, Failure};
use bidtally_state::{Held, Release};
use hyper::Uri;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::internal::Called;
use crate::server::Running;

const WAIT_MAX: Duration = Duration::from_secs(20);
const NODES_WAIT_MAX: Duration = Duration::from_secs(5);
/// A partition lists the start of each window that it holds, in about 20 bytes.
const REPLY_BYTES_MAX: usize = 64 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ExpireParameters")]
pub(super) struct Parameters {
    /// Takes only the windows of this rollup.
    rollup: Option<String>,
    /// Takes only the booked events that are kept for sinks which have left the config.
    #[serde(default)]
    events: bool,
    /// Lets them go. Without it, nothing changes.
    #[serde(default)]
    confirm: bool,
}

/// What was kept only because an earlier config promised to, when the request came.
#[derive(Serialize, JsonSchema)]
pub(super) struct Expiry {
    /// Whether it has been let go.
    confirmed: bool,
    /// By name, the rollups whose retention the config has shortened.
    rollups: BTreeMap<String, Shortened>,
    /// Booked events that a sink lacked when it left the config.
    booked_events: u64,
}

/// A rollup whose windows are kept for longer than the config says.
#[derive(Serialize, JsonSchema)]
struct Shortened {
    /// How long they were promised: a duration, or `forever`.
    promised: String,
    /// How long the config would keep them.
    wanted: String,
    /// The windows with rows that are older than that.
    windows: usize,
    /// The events that were counted into those.
    events: u64,
}

/// What the owner of a partition is asked.
#[derive(Clone, Serialize, Deserialize)]
struct Ask {
    partition: Partition,
    /// `None` only asks what it holds.
    release: Option<Release>,
}

pub(super) async fn answer(running: &Running, uri: &Uri) -> Result<Expiry, Failure> {
    let Parameters { rollup, events, confirm } = input::query(uri)?;
    let (engine, release) = (&running.engine, Release { rollup, events });
    let held = match &running.peers {
        Some(peers) => ask_partitions(engine, peers, None).await?,
        None => {
            let engine = engine.clone();
            blocking(move || Ok(engine.held())).await?
        }
    };
    let held = held.within(&release);
    if let Some(name) = &release.rollup
        && held.rollups.is_empty()
        && engine.plan().rollup_index(name).is_none()
    {
        return Err(input::invalid("`rollup` names no rollup; GET /v1/rollups lists them".into()));
    }
    if confirm {
        if let Some(peers) = &running.peers {
            ask_partitions(engine, peers, Some(&release)).await?;
            tell_other_nodes(peers, &release).await;
        }
        let_go(engine, release).await?;
        held.describe()
            .iter()
            .for_each(|line| tracing::info!("an operator has ended this: {line}"));
    }
    let rollups = held.rollups.into_iter().map(|(name, held)| {
        let (windows, events) = (held.starts.len(), held.events);
        (name, Shortened { promised: held.promised, wanted: held.wanted, windows, events })
    });
    Ok(Expiry { confirmed: confirm, rollups: rollups.collect(), booked_events: held.event_rows })
}

/// It fails unless every partition answers, since a count that lacks one would be too low.
async fn ask_partitions(
    engine: &Engine,
    peers: &Peers,
    release: Option<&Release>,
) -> Result<Held, Failure> {
    let (count, deadline) = (peers.config.partitions, Instant::now() + WAIT_MAX);
    let shards = if engine.plan().ledger.is_some() { count } else { 0 };
    let ask = |partition| async move {
        let ask = Ask { partition, release: release.cloned() };
        let call =
            Call { reply_bytes_max: REPLY_BYTES_MAX, ..Call::json("expire/partition", &ask) };
        let here = |owned| here(owned, ask.release.clone());
        peers::read::<Held>(peers.at_owner(partition, &call, deadline, here).await)
    };
    let partitions = Topic::Totals.partitions(count).chain(Topic::Ledger.partitions(shards));
    let mut whole = Held::default();
    for held in peers::all(partitions.map(ask).collect()).await {
        whole.add(held?);
    }
    Ok(whole)
}

/// An edge goes by the promise only to refuse a change of meaning, so one that misses this call
/// loses nothing.
async fn tell_other_nodes(peers: &Peers, release: &Release) {
    let (call, deadline) = (&Call::json("expire/node", release), Instant::now() + NODES_WAIT_MAX);
    let mut others = peers.cluster.members();
    others.retain(|member| member.is_up && member.node != peers.cluster.node());
    let tell =
        |it: Member| async move { peers.call(&it.node, &it.url, call, deadline).await.is_ok() };
    peers::all(others.into_iter().map(tell).collect()).await;
}

async fn here(owned: Owned, release: Option<Release>) -> Answer {
    let held = blocking(move || {
        let held = owned.held().ok_or("it is not serving")?;
        release.map_or(Ok(()), |release| owned.let_go(&release)).map(|()| held)
    });
    Ok(reply::ok(&held.await.map_err(|failure| peers::moved(failure.into_cause()))?))
}

async fn let_go(engine: &Engine, release: Release) -> Result<(), Failure> {
    let engine = engine.clone();
    blocking(move || engine.let_go(&release)).await
}

pub(super) async fn partition_for_node(called: Called<'_>) -> Answer {
    let Ask { partition, release } = input::json(&called.body)?;
    called.peers.as_owner(partition, |owned| here(owned, release)).await
}

pub(super) async fn for_node(called: Called<'_>) -> Answer {
    let_go(&called.running.engine, input::json(&called.body)?).await?;
    Ok(reply::ok(&true))
}
