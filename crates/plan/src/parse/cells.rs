//! Works out what each keyed operator carries: only the values that some later step reads.

use bidtally_expr::Column;
use xxhash_rust::xxh3::xxh3_64;

use crate::identity::Definitions;
use crate::{Cell, Field, Plan, Stream};

/// `definitions` are by stream.
pub(super) fn choose_all(plan: &mut Plan, definitions: &[Definitions]) {
    for index in (0..plan.operators.len()).rev() {
        let operator = &plan.operators[index];
        let (source, stream) = (&plan.streams[operator.source], &plan.streams[operator.stream]);
        let is_booked =
            plan.ledger.as_ref().is_some_and(|it| it.streams.contains(&operator.stream));
        let (mut read, mut levels) = read_later(plan, operator.stream);
        let is_sent = |(place, field): &(usize, &Field)| {
            is_booked && field.column.level == 0
                || stream.has_row_sinks && stream.row_fields.contains(place)
        };
        read.extend(stream.fields.iter().enumerate().filter(is_sent).map(|(_, it)| it.column));
        // A join's hidden columns are computed once it has its match.
        let read = if operator.join.is_some() { stream.with_operands(read) } else { read };

        let fields = stream.fields.iter().enumerate().filter(|(_, it)| read.contains(&it.column));
        let mut cells = Vec::new();
        for (place, field) in fields {
            let from = match operator.join {
                None => Some(field.column),
                Some(_) => own_column(source, stream, place),
            };
            let name = xxh3_64(field.name.as_bytes()) | 1;
            cells.extend(from.map(|from| Cell { from, to: field.column, meaning: 0, name }));
        }
        let hidden = stream.derived.iter().map(|it| it.column).filter(|it| read.contains(it));
        let hidden = hidden.filter(|_| operator.join.is_none());
        cells.extend(hidden.map(|from| Cell { from, to: from, meaning: 0, name: 0 }));
        for place in 0..cells.len() {
            let Cell { from, name, .. } = cells[place];
            // The ledger's own fields are known by their names, and by their order under one name.
            let earlier = cells[..place].iter().filter(|cell| cell.name == name).count() as u64;
            let digest = definitions[operator.source].digest(&from);
            cells[place].meaning = digest.unwrap_or(name.rotate_left(1) ^ earlier);
            levels.push(from.level);
        }
        let is_read = |&level: &usize| levels.iter().any(|it| stream.layout.sees(*it, level));
        let levels = (0..stream.levels.len()).filter(|level| *level == 0 || is_read(level));
        let (levels, stream) = (levels.collect(), operator.stream);
        let later = plan.operators[index + 1..].iter().filter(|later| later.source == stream);
        let is_booked = is_booked || later.clone().any(|later| later.is_booked);
        let is_sent = plan.streams[stream].has_row_sinks || { later }.any(|later| later.is_sent);
        let operator = &mut plan.operators[index];
        (operator.cells, operator.levels) = (cells, levels);
        (operator.is_booked, operator.is_sent) = (is_booked, is_sent);
    }
}

/// The columns and the arrays that rollups and joins read of a stream's rows.
fn read_later(plan: &Plan, stream: usize) -> (Vec<Column>, Vec<usize>) {
    let (mut columns, mut levels) = (Vec::new(), Vec::new());
    for input in plan.rollups.iter().flat_map(|it| &it.inputs).filter(|it| it.stream == stream) {
        columns.extend(input.columns());
        levels.push(input.level);
    }
    for operator in &plan.operators {
        let Some(join) = &operator.join else { continue };
        if operator.source == stream {
            columns.extend(operator.key.iter().chain(operator.cells.iter().map(|it| &it.from)));
            levels.extend(&operator.levels);
        }
        if join.with == stream {
            let with = &plan.streams[stream];
            columns.extend(join.key.iter().chain(join.taken.iter().map(|(from, _)| from)));
            columns.extend(with.element_time(join.level));
            levels.push(join.level);
        }
    }
    (columns, levels)
}

/// The column of `source` that gives the field at `place` of a join, unless the match gives it.
pub(super) fn own_column(source: &Stream, join: &Stream, place: usize) -> Option<Column> {
    let field = &join.fields[place];
    let is_namesake = |other: &&Field| other.name == field.name && other.is_implied;
    if field.is_implied {
        // The ledger may look for one value in several places, which keep their order.
        let earlier = join.fields[..place].iter().filter(is_namesake).count();
        let namesakes = source.fields.iter().filter(is_namesake);
        return namesakes.filter(|it| it.candidate.is_none()).nth(earlier).map(|it| it.column);
    }
    let own = source.fields.iter().find(|it| it.name == field.name && !it.is_implied);
    own.map(|it| it.column).filter(|column| *column == field.column && field.name != "_matched")
}
