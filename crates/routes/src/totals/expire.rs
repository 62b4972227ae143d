//! `POST /v1/expire`: says what only an earlier config still keeps, and lets it go when told to.

use std::collections::BTreeMap;

use bidtally_plan::Plan;
use bidtally_state::Release;
use hyper::Uri;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Totals;
use crate::input;
use crate::reply::Failure;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ExpireParameters")]
pub struct Parameters {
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
pub struct Expiry {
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

pub async fn answer(totals: &impl Totals, plan: &Plan, uri: &Uri) -> Result<Expiry, Failure> {
    let Parameters { rollup, events, confirm } = input::query(uri)?;
    let release = Release { rollup, events };
    let held = totals.held().await?.within(&release);
    if let Some(name) = &release.rollup
        && held.rollups.is_empty()
        && plan.rollup_index(name).is_none()
    {
        return Err(input::invalid("`rollup` names no rollup; GET /v1/rollups lists them".into()));
    }
    if confirm {
        totals.let_go(release).await?;
        for line in held.describe() {
            tracing::info!("an operator has ended this: {line}");
        }
    }
    let rollups = held.rollups.into_iter().map(|(name, held)| {
        let (windows, events) = (held.starts.len(), held.events);
        (name, Shortened { promised: held.promised, wanted: held.wanted, windows, events })
    });
    Ok(Expiry { confirmed: confirm, rollups: rollups.collect(), booked_events: held.event_rows })
}
