//! `/v1/resend`: has stored windows written to a sink again. In a cluster, every partition is told.

use std::time::Duration;

use bidtally_cluster::peers::Call;
use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::{Owned, peers};
use bidtally_engine::{Resend, Resent};
use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_routes::input;
use bidtally_routes::input::invalid;
use bidtally_routes::reply;
use bidtally_routes::reply::{Answer, Failure, aside};
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::internal::Called;
use super::rollups::period::Period;
use crate::openapi::Shape;
use crate::server::Running;

pub(super) const BODY_BYTES_MAX: usize = 4 << 10;
const WAIT_MAX: Duration = Duration::from_secs(45);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ResendOrder")]
struct Order {
    /// The name in `[sinks.NAME]`.
    sink: String,
    /// By default, all that the sink gets.
    rollup: Option<String>,
    /// As in a query.
    from: Option<String>,
    /// As in a query.
    to: Option<String>,
    /// Sends nothing, and ends the report of booked events that the sink has lost.
    #[serde(default)]
    accept_loss: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Asked {
    /// The name in `[sinks.NAME]`.
    #[schemars(example = "Asked::example")]
    sink: String,
}

impl Asked {
    fn example() -> &'static str {
        "csv"
    }
}

/// The order is stored, and the sink's thread carries it out.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResendReport")]
pub(super) struct Report {
    /// The windows that are written again.
    windows: u64,
    /// The most booked events whose loss was accepted.
    lost_events: u64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResendProgress")]
pub(super) struct Progress {
    /// The windows that have yet to be written again.
    left: u64,
    /// Why the sink is failing, or a window that someone else has taken.
    error: Option<String>,
}

/// What one node asks of a partition's owner.
#[derive(Serialize, Deserialize)]
struct Errand {
    partition: Partition,
    sink: String,
    order: Resend,
}

pub(super) fn shape(it: &mut Shape) {
    let example = serde_json::json!({ "sink": Asked::example(), "from": "2026-01-05" });
    it.body::<Order>(example).replies::<Report>(200).fails(&[404, 503]);
}

pub(super) fn shape_of_progress(it: &mut Shape) {
    it.query::<Asked>().replies::<Progress>(200).fails(&[404, 503]);
}

pub(super) async fn answer(running: &Running, body: &[u8]) -> Result<Report, Failure> {
    let Order { sink, rollup, from, to, accept_loss } = input::json(body)?;
    let is_whole = rollup.is_none() && from.is_none() && to.is_none();
    if accept_loss && !is_whole {
        return Err(invalid("`accept_loss` sends nothing, so it takes only `sink`".into()));
    }
    let now = Nanos::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap_or(Nanos::MAX);
    let period_of = |it: &Rollup| {
        Ok((it.id, Period::read(from.as_deref(), to.as_deref(), it, now)?.starts_asked()))
    };
    let is_named = |it: &&Rollup| rollup.as_ref().is_none_or(|name| *name == it.name);
    let periods = running.engine.plan().rollups.iter().filter(is_named).map(period_of);
    let periods = periods.collect::<Result<Vec<_>, Failure>>()?;
    if let Some(name) = rollup.as_ref().filter(|_| periods.is_empty()) {
        return Err(not_found(format!("the config has no rollup `{name}`")));
    }
    let order =
        if accept_loss { Resend::AcceptLoss } else { Resend::Stored { periods, books: is_whole } };
    let Resent { gets_rollups, windows, lost_events, .. } =
        carry_out(running, &sink, order).await?;
    match rollup.filter(|_| !gets_rollups) {
        Some(name) => Err(not_found(format!("the sink `{sink}` does not get the rollup `{name}`"))),
        None => Ok(Report { windows, lost_events }),
    }
}

pub(super) async fn progress(running: &Running, uri: &Uri) -> Result<Progress, Failure> {
    let Asked { sink } = input::query(uri)?;
    let Resent { left, error, .. } = carry_out(running, &sink, Resend::Progress).await?;
    Ok(Progress { left, error })
}

async fn carry_out(running: &Running, sink: &str, order: Resend) -> Result<Resent, Failure> {
    let resent = match &running.peers {
        None => {
            let (engine, sink) = (running.engine.clone(), sink.to_owned());
            aside(move || engine.resend(&sink, &order).map_err(Failure::unavailable)).await?
        }
        Some(peers) => {
            let (deadline, order) = (Instant::now() + WAIT_MAX, &order);
            let ask = |partition: Partition| async move {
                let errand = Errand { partition, sink: sink.to_owned(), order: order.clone() };
                let (call, here) = (Call::json("resend", &errand), |owned| here(owned, &errand));
                peers::read::<Resent>(peers.at_owner(partition, &call, deadline, here).await)
            };
            let ledger = running.engine.plan().ledger.as_ref().map(|_| Topic::Ledger);
            let topics = [Topic::Totals].into_iter().chain(ledger);
            let partitions = topics.flat_map(|topic| topic.partitions(peers.config.partitions));
            let asked = partitions.map(ask).collect();
            let answers = peers::all(asked).await;
            answers
                .into_iter()
                .try_fold(Resent::default(), |all, one| one.map(|one| join(all, one)))?
        }
    };
    if resent.is_known {
        return Ok(resent);
    }
    Err(not_found(format!("the config has no sink `{sink}`")))
}

/// Each partition has a part of the same windows, and each shard has events of its own.
fn join(all: Resent, one: Resent) -> Resent {
    Resent {
        is_known: all.is_known || one.is_known,
        gets_rollups: all.gets_rollups || one.gets_rollups,
        windows: all.windows.max(one.windows),
        left: all.left.max(one.left),
        lost_events: all.lost_events.saturating_add(one.lost_events),
        error: all.error.or(one.error),
    }
}

async fn here(owned: Owned, errand: &Errand) -> Answer {
    let (sink, order) = (errand.sink.clone(), errand.order.clone());
    let resent = aside(move || match owned.resend(&sink, &order) {
        None => Err(peers::moved("it is not serving")),
        Some(outcome) => {
            outcome.map_err(|cause| Failure::unavailable(format!("{}: {cause}", owned.partition())))
        }
    });
    Ok(reply::ok(&resent.await?))
}

pub(super) async fn for_node(called: Called<'_>) -> Answer {
    let errand: Errand = input::json(&called.body)?;
    called.peers.as_owner(errand.partition, |owned| here(owned, &errand)).await
}

fn not_found(cause: String) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, cause)
}
