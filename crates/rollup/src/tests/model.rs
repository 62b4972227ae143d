//! The plainest way to the totals: keep every event, and work each measure out at the end.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::{Batch, Column, Decimal, Nanos, Type, Value};
use bidtally_plan::{Function, Measure, Rollup};

use crate::Total;

/// By key, the measures' arguments of each event.
pub type Window<'a> = BTreeMap<Vec<Value<'a>>, Vec<Vec<Value<'a>>>>;

/// Sorts the events of `batches`, each with its stream, into windows.
pub fn windows<'a>(rollup: &Rollup, batches: &'a [(usize, Batch)]) -> BTreeMap<Nanos, Window<'a>> {
    let mut windows = BTreeMap::<_, Window>::new();
    for (stream, batch) in batches {
        let Some(input) = rollup.inputs.iter().find(|input| input.stream == *stream) else {
            continue;
        };
        for row in 0..batch.rows(input.level).len() {
            let get = |at: &Column| batch.get(at, batch.ancestor(input.level, row, at.level));
            if input.filter.is_some_and(|filter| get(&filter) != Value::Bool(true)) {
                continue;
            }
            let time = batch.event_time(batch.ancestor(input.level, row, 0));
            let window = windows.entry(rollup.windows.containing(time).start).or_default();
            let arguments =
                input.arguments.iter().map(|at| at.as_ref().map_or(Value::Uint(1), get));
            window
                .entry(input.keys.iter().map(get).collect())
                .or_default()
                .push(arguments.collect());
        }
    }
    windows
}

/// One measure of some events, given its argument for each.
pub fn total<'a>(measure: &Measure, arguments: impl Iterator<Item = Value<'a>>) -> Total<'a> {
    let values: Vec<_> = arguments.filter(|&value| value != Value::Null).collect();
    let distinct: BTreeSet<_> = values.iter().copied().collect();
    let sum = || values.iter().map(number).sum::<i128>();
    let is_decimal = measure.argument == Some(Type::Decimal);
    match measure.function {
        Function::Count => Total::Count(values.len() as u64),
        // The sets here are small enough for a sketch to be exact.
        Function::CountDistinct | Function::ApproxCountDistinct => {
            Total::Count(distinct.len() as u64)
        }
        _ if values.is_empty() => Total::Value(Value::Null),
        Function::Min => Total::Value(*distinct.first().unwrap()),
        Function::Max => Total::Value(*distinct.last().unwrap()),
        Function::Sum if is_decimal => Total::Value(Value::Decimal(Decimal(sum()))),
        Function::Sum => Total::Integer(sum()),
        Function::Avg => {
            let billionths = if is_decimal { sum() } else { sum() * Decimal::SCALE };
            Total::Value(Value::Decimal(Decimal(billionths).div_count(values.len() as u64)))
        }
    }
}

fn number(value: &Value) -> i128 {
    match *value {
        Value::Uint(number) => number.into(),
        Value::Int(number) => number.into(),
        Value::Decimal(Decimal(billionths)) => billionths,
        _ => panic!("{value:?} is no number"),
    }
}
