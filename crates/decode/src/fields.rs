//! What text a string field takes, and when each computed field is worked out.

use bidtally_expr::{Column, Expr};
use bidtally_plan::{Field, FieldSource, OnError, Stream};

use crate::ascii;
use crate::reject::Misfit;

/// One step in completing a batch's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    /// Computes the field of this index, or checks that it has a value.
    Field(usize),
    Filter,
    /// Checks the time, and gives it to the record.
    Time,
    Derived(usize),
}

/// All that completes a record, in order.
pub(crate) fn tasks(stream: &Stream) -> Vec<Task> {
    let [early, late] = unfinished(stream);
    let mut tasks = skips_before_aggregates(stream, early);
    tasks.extend(stream.filter.as_ref().map(|_| Task::Filter));
    tasks.extend(late.into_iter().map(Task::Field));
    tasks.push(Task::Time);
    tasks.extend((0..stream.derived.len()).map(Task::Derived));
    tasks
}

/// Has the stream's expressions compute what they have in common only once.
pub(crate) fn share(stream: &mut Stream) {
    let fields = stream.fields.iter_mut().filter_map(|field| match &mut field.source {
        FieldSource::Expr(expr) => Some(expr),
        FieldSource::Path(_) | FieldSource::FirstOf { .. } => None,
    });
    let derived = stream.derived.iter_mut().map(|derived| &mut derived.expr);
    bidtally_expr::share(fields.chain(&mut stream.filter).chain(derived));
}

/// Keeps the fields in the config's order, except that an aggregate waits for all that may skip its
/// elements and does not need its result. An element that is not counted is so in no aggregate.
fn skips_before_aggregates(stream: &Stream, fields: Vec<usize>) -> Vec<Task> {
    struct Undone {
        task: Task,
        writes: Option<Column>,
        reads: Vec<Column>,
        aggregates: Vec<usize>,
        /// The level whose elements it may skip.
        skips: Option<usize>,
    }
    let skips = |field: &Field| (field.on_error == OnError::Skip).then_some(field.column.level);
    let of_field = |index: usize| {
        let field = &stream.fields[index];
        let (reads, aggregates) = match &field.source {
            FieldSource::Expr(expr) => (expr.columns(), expr.levels_across()),
            FieldSource::Path(_) | FieldSource::FirstOf { .. } => Default::default(),
        };
        let (task, writes) = (Task::Field(index), Some(field.column));
        Undone { task, writes, reads, aggregates, skips: skips(field) }
    };
    let mut undone: Vec<_> = fields.iter().copied().map(of_field).collect();
    if undone.iter().all(|it| it.aggregates.is_empty()) {
        return fields.into_iter().map(Task::Field).collect();
    }
    if let Some(time) = skipping_time(stream) {
        let (reads, aggregates) = (vec![time.column], Vec::new());
        undone.push(Undone {
            task: Task::Time,
            writes: None,
            reads,
            aggregates,
            skips: skips(time),
        });
    }
    let waits_for = |one: &Undone, other: &Undone| {
        let loses_elements = |level| one.aggregates.iter().any(|it| stream.layout.sees(*it, level));
        other.writes.is_some_and(|column| one.reads.contains(&column))
            || other.task != one.task && other.skips.is_some_and(loses_elements)
    };
    let mut tasks = Vec::new();
    while !undone.is_empty() {
        let is_ready = |one: &Undone| !undone.iter().any(|other| waits_for(one, other));
        // If all wait for one another, the first goes: it reads only fields that are done.
        let next = undone.iter().position(is_ready).unwrap_or(0);
        tasks.push(undone.remove(next).task);
    }
    tasks
}

/// The stream's time, if a bad one skips its element.
fn skipping_time(stream: &Stream) -> Option<&Field> {
    stream.time.map(|time| &stream.fields[time]).filter(|time| time.on_error == OnError::Skip)
}

/// The fields that are computed or required, in order: those to finish before the stream's filter,
/// and then the lookups that only a record which passes it needs.
fn unfinished(stream: &Stream) -> [Vec<usize>; 2] {
    let mut read_early: Vec<_> = stream.filter.iter().flat_map(Expr::columns).collect();
    read_early.extend(skipping_time(stream).map(|time| time.column));
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for (index, field) in stream.fields.iter().enumerate().rev() {
        let can_wait = !field.required && !read_early.contains(&field.column);
        match &field.source {
            FieldSource::Expr(expr) if can_wait && expr.is_plain_lookup() => late.insert(0, index),
            FieldSource::Expr(expr) => {
                read_early.extend(expr.columns());
                early.insert(0, index);
            }
            _ if field.required => early.insert(0, index),
            _ => {}
        }
    }
    [early, late]
}

/// The text, if a string field takes it.
#[inline(always)]
pub(crate) fn fit_string(text: &[u8], bytes_max: usize) -> Result<&str, Misfit> {
    if text.len() > bytes_max {
        return Err(Misfit::TooLong);
    }
    match ascii::plain(text) {
        Some(plain) => Ok(plain),
        None if text.contains(&0) => Err(Misfit::Nul),
        None => str::from_utf8(text).map_err(|_| Misfit::NotUtf8),
    }
}

#[cfg(test)]
mod tests {
    use bidtally_plan::Plan;

    use super::*;

    #[test]
    fn text_of_any_length_is_judged_as_the_standard_library_would() {
        let oddities: [&[u8]; 7] =
            [b"", b"\0", b"\x01", b"\x80", b"\xc3", b"\xff\0", "€".as_bytes()];
        for (len, at) in (0..72).flat_map(|len| (0..=len).map(move |at| (len, at))) {
            for oddity in oddities {
                let mut text: Vec<u8> = (b'!'..).take(len).collect();
                text.splice(at..at, oddity.iter().copied());
                let expected = str::from_utf8(&text).ok();
                match fit_string(&text, 99) {
                    Err(Misfit::Nul) => assert!(text.contains(&0)),
                    found => assert!(found.ok() == expected && !text.contains(&0), "{text:?}"),
                }
            }
        }
    }

    #[test]
    fn a_lookup_waits_only_if_nothing_before_the_filter_needs_it() {
        let plan = Plan::from_stored(
            "lookups.t = { path = 't', key = 'k', columns.k = 'uint' }
            [streams.a]
            where = 'filtered = 1'
            [streams.a.fields]
            n = 'uint'
            behind_filtered = { type = 'uint', expr = 'LOOKUP(t.k, n)' }
            filtered = { type = 'uint', expr = 'LOOKUP(t.k, behind_filtered)' }
            free = { type = 'uint', expr = 'LOOKUP(t.k, n)' }
            chained = { type = 'uint', expr = 'LOOKUP(t.k, free)' }
            needed = { type = 'uint', expr = 'LOOKUP(t.k, n)', required = true }
            may_fail = { type = 'uint', expr = 'LOOKUP(t.k, n * n)' }",
        );
        assert_eq!(unfinished(&plan.unwrap().streams[0]), [vec![1, 2, 5, 6], vec![3, 4]]);
    }
}
