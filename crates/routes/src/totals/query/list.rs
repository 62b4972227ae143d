//! What `GET /v1/rollups` lists.

use bidtally_plan::{Measure, Plan, Rollup, TotalType, format_duration};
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
    /// The aggregate, or `derived` for a measure that is computed from others. The rows
    /// of a derived measure must not be added up or averaged.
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
    let (accumulator, total) = (measure.accumulator(), measure.total_type());
    let summed = accumulator.and_then(|it| it.argument).filter(|_| total == TotalType::IntegerSum);
    let ty = summed.unwrap_or(total.in_expressions());
    let function = accumulator.map_or("derived", |it| it.function.name());
    MeasureOutline { name: measure.name.clone(), function, ty: ty.name() }
}
