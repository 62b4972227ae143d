//! Works out which fields are read, once the rollups, the joins and the ledger are known.
//!
//! A bad value rejects its record only if it would otherwise change a result. Sinks have no say,
//! since a stored plan has none and must judge records as the config did.

use bidtally_expr::{Column, Expr};

use super::cells::own_column;
use super::ledger;
use crate::{Field, FieldSource, OnError, Operator, Plan, Stream};

/// Has each field with no `on_error` reject if it is read, and marks those that give a price.
pub(super) fn mark_all(plan: &mut Plan) {
    let booked = plan.ledger.as_ref().map_or_else(Vec::new, |ledger| {
        let (stream, read) = (&plan.streams[ledger.stream], read_by_rollups(plan, ledger.stream));
        let fields = stream.fields.iter().filter(|field| read.contains(&field.column));
        fields.map(|field| field.name.clone()).collect()
    });
    // By stream, the columns that joins read, and those that give the ledger a price.
    let (mut joined, mut prices) = (vec![Vec::new(); plan.streams.len()], Vec::new());
    let streams = (0..plan.streams.len()).rev();
    let own_stream = plan.ledger.as_ref().map(|ledger| ledger.stream);
    for index in streams.filter(|index| Some(*index) != own_stream) {
        let is_booked = plan.ledger.as_ref().is_some_and(|it| it.streams.contains(&index));
        let mut inputs = plan.rollups.iter().flat_map(|rollup| &rollup.inputs);
        // With nothing counted there is nothing to lose, and `check` should show every fault.
        let is_counted =
            is_booked || inputs.any(|input| input.stream == index) || !joined[index].is_empty();
        let (mut read, stream) = (read_by_rollups(plan, index), &plan.streams[index]);
        read.append(&mut joined[index]);
        read.extend(stream.filter.iter().flat_map(Expr::columns));
        read.extend(stream.time.map(|time| stream.fields[time].column));
        for field in stream.fields.iter().filter(|field| is_booked && field.column.level == 0) {
            if ledger::reads(&field.name) || booked.contains(&field.name) {
                read.push(field.column);
            }
            prices.extend((field.name == "price").then_some((index, field.column)));
        }
        match plan.operator_of(index) {
            Some(Operator { join: Some(join), source, key, .. }) => {
                joined[*source].extend(key);
                joined[join.with].extend(join.key.iter().chain(join.taken.iter().map(|it| &it.0)));
                for (place, Field { column, .. }) in stream.fields.iter().enumerate() {
                    let own = own_column(&plan.streams[*source], stream, place);
                    joined[*source].extend(own.filter(|_| read.contains(column)));
                    let taken = join.taken.iter().find(|(_, to)| to == column);
                    let from = own.map(|it| (*source, it)).or(taken.map(|it| (join.with, it.0)));
                    let is_price = prices.contains(&(index, *column));
                    prices.extend(from.filter(|_| is_price));
                }
                continue;
            }
            dedup => read.extend(dedup.iter().flat_map(|dedup| &dedup.key)),
        }
        let is_read = |field: &Field| {
            !is_counted
                || field.required
                || matches!(field.on_error, OnError::Reject | OnError::Skip)
                || read.contains(&field.column)
        };
        for_sources(&mut plan.streams[index], is_read, insist);
        let is_price = |field: &Field| prices.contains(&(index, field.column));
        for_sources(&mut plan.streams[index], is_price, |field| field.is_price = true);
    }
}

/// Has a field that is read reject a bad value, unless its config says otherwise.
pub(super) fn insist(field: &mut Field) {
    if field.on_error == OnError::Ignore {
        field.on_error = OnError::Reject;
    }
}

fn read_by_rollups(plan: &Plan, stream: usize) -> Vec<Column> {
    let derived = plan.streams[stream].derived.iter();
    let mut read: Vec<_> = derived.flat_map(|derived| derived.expr.columns()).collect();
    let inputs = plan.rollups.iter().flat_map(|rollup| &rollup.inputs);
    for input in inputs.filter(|input| input.stream == stream) {
        read.extend(input.keys.iter().chain(&input.filter).chain(input.arguments.iter().flatten()));
    }
    read
}

/// Visits the wanted fields, and all those that they are computed from.
fn for_sources(
    stream: &mut Stream,
    is_wanted: impl Fn(&Field) -> bool,
    visit: impl Fn(&mut Field),
) {
    let mut sources = Vec::new();
    for field in stream.fields.iter_mut().rev() {
        if is_wanted(field) || sources.contains(&field.column) {
            if let FieldSource::Expr(expr) = &field.source {
                sources.extend(expr.columns());
            }
            visit(field);
        }
    }
}
