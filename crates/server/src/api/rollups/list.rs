//! What `GET /v1/rollups` lists.

use bidtally_plan::{Function, Measure, Plan, Rollup, format_duration};
use bidtally_rollup::query::type_of;
use serde_json::{Value, json};

pub fn describe(plan: &Plan) -> Value {
    json!({ "rollups": Value::from_iter(plan.rollups.iter().map(|one| rollup(plan, one))) })
}

fn rollup(plan: &Plan, rollup: &Rollup) -> Value {
    let streams = rollup.inputs.iter().map(|input| plan.streams[input.stream].name.as_str());
    let keys = rollup.keys.iter().map(|key| json!({ "name": key.name, "type": key.ty.name() }));
    json!({
        "name": rollup.name,
        "streams": Value::from_iter(streams),
        "keys": Value::from_iter(keys),
        "measures": Value::from_iter(rollup.measures.iter().map(measure)),
        "window": format_duration(rollup.windows.length()),
        "timezone": rollup.windows.zone_name(),
        "retain": rollup.retain.map_or("forever".into(), format_duration),
    })
}

fn measure(measure: &Measure) -> Value {
    let summed = measure.argument.filter(|_| measure.function == Function::Sum);
    let ty = summed.unwrap_or(type_of(measure));
    json!({ "name": measure.name, "function": measure.function.name(), "type": ty.name() })
}
