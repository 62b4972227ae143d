//! What `GET /v1/rollups` lists.

use bidtally_plan::{Measure, Plan, Rollup, TotalType, format_duration};
use bidtally_rollup::query::type_of;
use schemars::JsonSchema;
use serde::Serialize;

/// The rollups of the config.
#[derive(Serialize, JsonSchema)]
pub struct RollupList {
    rollups: Vec<RollupOutline>,
}

/// What a rollup counts.
#[derive(Serialize, JsonSchema)]
struct RollupOutline {
    name: String,
    streams: Vec<String>,
    keys: Vec<KeyOutline>,
    measures: Vec<MeasureOutline>,
    /// A duration such as `5m`, or months such as `1mo`.
    window: String,
    /// Only if windows slide: how often one starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    every: Option<String>,
    timezone: String,
    /// Only if it has a `keep` of its own: a duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    keep: Option<String>,
    /// A duration, or `forever`.
    retain: String,
}

#[derive(Serialize, JsonSchema)]
struct KeyOutline {
    name: String,
    #[serde(rename = "type")]
    ty: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct MeasureOutline {
    name: String,
    function: &'static str,
    #[serde(rename = "type")]
    ty: &'static str,
}

pub fn describe(plan: &Plan) -> RollupList {
    RollupList { rollups: plan.rollups.iter().map(|one| rollup(plan, one)).collect() }
}

fn rollup(plan: &Plan, rollup: &Rollup) -> RollupOutline {
    let streams = rollup.inputs.iter().map(|input| plan.streams[input.stream].name.clone());
    let keys =
        rollup.keys.iter().map(|key| KeyOutline { name: key.name.clone(), ty: key.ty.name() });
    RollupOutline {
        name: rollup.name.clone(),
        streams: streams.collect(),
        keys: keys.collect(),
        measures: rollup.measures.iter().map(measure).collect(),
        window: rollup.windows.length().to_string(),
        every: rollup.windows.slides().then(|| rollup.windows.step().to_string()),
        keep: rollup.keep.map(format_duration),
        timezone: rollup.windows.zone_name().into(),
        retain: rollup.retain.map_or("forever".into(), format_duration),
    }
}

fn measure(measure: &Measure) -> MeasureOutline {
    let summed = measure.argument.filter(|_| measure.total_type() == TotalType::IntegerSum);
    let ty = summed.unwrap_or(type_of(measure));
    MeasureOutline { name: measure.name.clone(), function: measure.function.name(), ty: ty.name() }
}
