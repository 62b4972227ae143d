//! The plainest way to the totals: keep every event, and work each measure out at the end.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::{Batch, Column, Decimal, Nanos, Type, Value};
use bidtally_plan::{Function, MeasureSource, Reading, Rollup};

use crate::Total;

/// By key, the accumulators' arguments of each event.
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

/// The measures of some events, given the accumulators' arguments for each.
pub fn totals<'a>(rollup: &Rollup, events: &[&Vec<Value<'a>>]) -> Vec<Total<'a>> {
    let read = |reading: &Reading| total(reading, events.iter().map(|all| all[reading.index]));
    let mut totals: Vec<Total> = Vec::new();
    for measure in &rollup.measures {
        totals.push(match (&measure.source, measure.name.as_str()) {
            (MeasureSource::Aggregate(reading), _) => read(reading),
            // These are the formulas that `random::rollup` writes.
            (MeasureSource::Formula(formula), "ratio") => {
                let [above, below] = [0, 1].map(|input| decimal(read(&formula.inputs[input].0)));
                let ratio = above.zip(below).filter(|(_, below)| below.0 > 0);
                let ratio =
                    ratio.map(|(above, below)| above.div_count((below.0 / Decimal::SCALE) as u64));
                Total::Value(ratio.map_or(Value::Null, Value::Decimal))
            }
            (MeasureSource::Formula(_), _) => {
                let ratio = decimal(totals[totals.len() - 1]).unwrap_or_default();
                Total::Value(Value::Decimal(Decimal(
                    1000 * ratio.0 + events.len() as i128 * Decimal::SCALE,
                )))
            }
        });
    }
    totals
}

fn decimal(total: Total) -> Option<Decimal> {
    Some(Decimal(match total {
        Total::Value(Value::Null) => return None,
        Total::Count(count) => i128::from(count) * Decimal::SCALE,
        Total::Integer(sum) => sum * Decimal::SCALE,
        Total::Value(Value::Decimal(number)) => number.0,
        Total::Value(value) => number(&value) * Decimal::SCALE,
    }))
}

/// The value at the nearest rank, rounded to three significant digits.
fn quantile<'a>(mut values: Vec<Value<'a>>, q: Decimal) -> Value<'a> {
    values.sort();
    let len = values.len() as i128;
    let index = (1..).position(|rank| rank * Decimal::SCALE >= q.0 * len).unwrap();
    let exact = number(&values[index]);
    let unit = 10_i128.pow(exact.abs().to_string().len().saturating_sub(3) as u32);
    let rounded = (exact + exact.signum() * unit / 2) / unit * unit;
    match values[index] {
        Value::Uint(_) => Value::Uint(rounded as u64),
        Value::Int(_) => Value::Int(rounded as i64),
        _ => Value::Decimal(Decimal(rounded)),
    }
}

/// One aggregate of some events, given its argument for each.
fn total<'a>(reading: &Reading, arguments: impl Iterator<Item = Value<'a>>) -> Total<'a> {
    let values: Vec<_> = arguments.filter(|&value| value != Value::Null).collect();
    let distinct: BTreeSet<_> = values.iter().copied().collect();
    let sum = || values.iter().map(number).sum::<i128>();
    let is_decimal = reading.accumulator.argument == Some(Type::Decimal);
    match reading.accumulator.function {
        Function::Count => Total::Count(values.len() as u64),
        // The sets here are small enough for a sketch to be exact.
        Function::CountDistinct | Function::ApproxCountDistinct => {
            Total::Count(distinct.len() as u64)
        }
        _ if values.is_empty() => Total::Value(Value::Null),
        Function::ApproxQuantile => {
            Total::Value(quantile(values.clone(), reading.quantile.unwrap()))
        }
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
