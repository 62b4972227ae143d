//! Works out which fields are read, once the rollups and the ledger are known.
//!
//! A bad value rejects its record only if it would otherwise change a result. Sinks have no say,
//! since a stored plan has none and must judge records as the config did.

use bidtally_expr::{Column, Expr};

use super::ledger;
use crate::{Field, FieldSource, OnError, Plan, Stream};

/// Has each field with no `on_error` reject if it is read, and marks those that give a price.
pub(super) fn mark_all(plan: &mut Plan) {
    let booked = plan.ledger.as_ref().map_or_else(Vec::new, |ledger| {
        let (stream, read) = (&plan.streams[ledger.stream], read_by_rollups(plan, ledger.stream));
        let fields = stream.fields.iter().filter(|field| read.contains(&field.column));
        fields.map(|field| field.name.clone()).collect()
    });
    for index in 0..plan.input_streams().len() {
        let is_booked = plan.ledger.as_ref().is_some_and(|it| it.streams.contains(&index));
        let mut inputs = plan.rollups.iter().flat_map(|rollup| &rollup.inputs);
        // With nothing counted there is nothing to lose, and `check` should show every fault.
        let is_counted = is_booked || inputs.any(|input| input.stream == index);
        let mut read = read_by_rollups(plan, index);
        let stream = &mut plan.streams[index];
        read.extend(stream.filter.iter().flat_map(Expr::columns));
        read.extend(stream.time.map(|time| stream.fields[time].column));
        let is_in_event = |field: &Field| is_booked && field.column.level == 0;
        let is_read = |field: &Field| {
            !is_counted
                || field.required
                || matches!(field.on_error, OnError::Reject | OnError::Skip)
                || read.contains(&field.column)
                || is_in_event(field)
                    && (ledger::reads(&field.name) || booked.contains(&field.name))
        };
        for_sources(stream, is_read, insist);
        let is_price = |field: &Field| is_in_event(field) && field.name == "price";
        for_sources(stream, is_price, |field| field.is_price = true);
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
