//! `/v1/resend`: has stored windows written to a sink again.

use bidtally_engine::{Resend, Resent};
use bidtally_plan::{Plan, Rollup};
use hyper::{StatusCode, Uri};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Totals;
use super::query::Period;
use crate::input::{self, invalid};
use crate::reply::Failure;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ResendOrder")]
pub struct Order {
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
pub struct Asked {
    /// The name in `[sinks.NAME]`.
    #[schemars(example = "example_sink")]
    sink: String,
}

fn example_sink() -> &'static str {
    "csv"
}

/// The order is stored, and the sink's thread carries it out.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResendReport")]
pub struct Report {
    /// The windows that are written again.
    windows: u64,
    /// The most booked events whose loss was accepted.
    lost_events: u64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResendProgress")]
pub struct Progress {
    /// The windows that have yet to be written again.
    left: u64,
    /// Why the sink is failing, or a window that someone else has taken.
    error: Option<String>,
}

pub async fn answer(totals: &impl Totals, plan: &Plan, body: &[u8]) -> Result<Report, Failure> {
    let Order { sink, rollup, from, to, accept_loss } = input::json(body)?;
    let is_whole = rollup.is_none() && from.is_none() && to.is_none();
    if accept_loss && !is_whole {
        return Err(invalid("`accept_loss` sends nothing, so it takes only `sink`".into()));
    }
    let now = bidtally_store::now();
    let period_of = |it: &Rollup| {
        Ok((it.id, Period::read(from.as_deref(), to.as_deref(), it, now)?.starts_asked()))
    };
    let is_named = |it: &&Rollup| rollup.as_ref().is_none_or(|name| *name == it.name);
    let periods = plan.rollups.iter().filter(is_named).map(period_of);
    let periods = periods.collect::<Result<Vec<_>, Failure>>()?;
    if let Some(name) = rollup.as_ref().filter(|_| periods.is_empty()) {
        return Err(not_found(format!("the config has no rollup `{name}`")));
    }
    let order =
        if accept_loss { Resend::AcceptLoss } else { Resend::Stored { periods, books: is_whole } };
    let Resent { gets_rollups, windows, lost_events, .. } = carry_out(totals, &sink, order).await?;
    match rollup.filter(|_| !gets_rollups) {
        Some(name) => Err(not_found(format!("the sink `{sink}` does not get the rollup `{name}`"))),
        None => Ok(Report { windows, lost_events }),
    }
}

pub async fn progress(totals: &impl Totals, uri: &Uri) -> Result<Progress, Failure> {
    let Asked { sink } = input::query(uri)?;
    let Resent { left, error, .. } = carry_out(totals, &sink, Resend::Progress).await?;
    Ok(Progress { left, error })
}

async fn carry_out(totals: &impl Totals, sink: &str, order: Resend) -> Result<Resent, Failure> {
    let resent = totals.resend(sink, order).await?;
    if resent.is_known {
        return Ok(resent);
    }
    Err(not_found(format!("the config has no sink `{sink}`")))
}

fn not_found(cause: String) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, cause)
}
