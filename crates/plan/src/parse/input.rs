//! Binds a rollup's keys, `where` and measures to the columns of one stream.

use bidtally_expr::{Aggregate, Column, Expr, Function, Measures, Type};

use super::stream::Draft;
use super::values;
use crate::document::{Text, suggest};
use crate::{ConfigError, Facet, Format, Input, Key, Section, Step};

const BUILT_IN_KEYS: [&str; 3] = ["_stream", "_file", "_arrival"];

/// What a rollup asks of each of its streams.
pub(super) struct Request {
    pub each: Vec<Step>,
    pub keys: Vec<Text>,
    /// Each name and its SQL.
    pub measures: Vec<(String, String)>,
    pub has_several_streams: bool,
}

/// What one stream gives.
pub(super) struct Bound {
    /// It has an argument for each call of an aggregate, since none share a state yet.
    pub input: Input,
    pub keys: Vec<Key>,
    pub measures: Measures,
    /// Its part of the rollup's id.
    pub meaning: String,
    pub facets: Vec<Facet>,
}

struct Compiled {
    filter: Option<Expr>,
    keys: Vec<Expr>,
    measures: Measures,
}

pub(super) fn bind(
    request: &Request,
    section: &mut Section,
    stream: usize,
    draft: &mut Draft,
) -> Result<Bound, ConfigError> {
    if draft.stream.format != Format::Json && !request.each.is_empty() {
        let (name, format) = (&draft.stream.name, draft.stream.format.describe());
        let message = format!("the stream `{name}` is {format}, which has no arrays");
        return Err(section.error("each", message).with_help("remove `each` to count each row"));
    }
    if draft.is_internal && !request.each.is_empty() {
        return Err(section
            .error("each", "the ledger's rows have no arrays")
            .with_help("remove `each`"));
    }
    let table = section.table("measures")?;
    let compiled = compile(request, section, &table, draft)?;
    if let Some(source) = &draft.joined_from {
        check_for_join(request, &compiled, source, section, draft)?;
    }
    let level = draft.level_of(&request.each);
    check_visibility(request, &compiled, level, section, &table, draft)?;
    let time = time_in_array(level, section, draft)?;

    let Compiled { filter, keys, measures } = compiled;
    let Draft { definitions, stream: settings, .. } = &draft;
    let named_keys = request.keys.iter().map(|text| text.value.as_str()).zip(&keys);
    let named_measures = (request.measures.iter().map(|(name, _)| name.as_str()), &measures);
    let (meaning, facets) =
        definitions.input(settings, &request.each, filter.as_ref(), named_keys, named_measures);

    let label = |key: &str| format!("{}.{key}", section.name());
    let filter = filter.map(|filter| draft.column_for(filter, Type::Bool, label("where")));
    let is_money = |&call: &usize| sums_money(&measures.calls[call].aggregate, draft);
    let money_sums = (0..measures.calls.len()).filter(is_money).collect();
    let (key_columns, arguments) = (Vec::new(), Vec::new());
    let input = Input { stream, level, time, filter, keys: key_columns, arguments, money_sums };
    let mut bound = Bound { input, keys: Vec::new(), measures, meaning, facets };
    for (text, expr) in request.keys.iter().zip(keys) {
        let ty = expr.ty().expect("fields and built-in names have types");
        bound.input.keys.push(draft.column_for(expr, ty, label("keys")));
        bound.keys.push(Key { name: text.value.clone(), ty });
    }
    for call in &bound.measures.calls {
        let (name, aggregate) = (&request.measures[call.measure].0, call.aggregate.clone());
        let mut column = None;
        if let Some(expr) = guarded_argument(aggregate, filter.map(Expr::column)) {
            let ty = expr.ty().ok_or_else(|| table.error(name, "the argument is always NULL"))?;
            column = Some(draft.column_for(expr, ty, label(&format!("measures.{name}"))));
        }
        bound.input.arguments.push(column);
    }
    Ok(bound)
}

/// A join's row has only what the fields of the joined stream brought along.
fn check_for_join(
    request: &Request,
    compiled: &Compiled,
    source: &str,
    section: &Section,
    draft: &Draft,
) -> Result<(), ConfigError> {
    if !draft.stream.levels.contains(&request.each) {
        let array = crate::path::spell(&request.each);
        return Err(section
            .error("each", format!("`{source}` has no field in `{array}`, so its join lacks that"))
            .with_help(format!("declare a field of `{source}` there")));
    }
    let calls = compiled.measures.calls.iter().map(|call| &call.aggregate);
    let calls = calls.flat_map(|call| call.argument.iter().chain(&call.filter));
    if compiled.keys.iter().chain(&compiled.filter).chain(calls).any(Expr::reads_origin) {
        return Err(section
            .error("stream", "a join's rows have no `_arrival` or `_file`")
            .with_help(format!(
                "give `{source}` a field with that as its `expr`, and use the field"
            )));
    }
    Ok(())
}

/// The column of the stream's time if it lies in an array, which each event must then be in.
fn time_in_array(
    level: usize,
    section: &Section,
    draft: &Draft,
) -> Result<Option<Column>, ConfigError> {
    let stream = &draft.stream;
    let time = stream.time.map(|time| &stream.fields[time]).filter(|time| time.column.level > 0);
    match time {
        Some(time) if !stream.layout.sees(level, time.column.level) => {
            let (name, array) = (&time.name, draft.level_name(time.column.level));
            let message = format!(
                "the time `{name}` of the stream `{}` is in each of `{array}`, \
                 but the rollup does not count those",
                stream.name
            );
            Err(section.error("stream", message).with_help(format!(
                "set `each = {array:?}`, or use `[0]` in the time's path to take the first element's"
            )))
        }
        _ => Ok(time.map(|time| time.column)),
    }
}

fn sums_money(aggregate: &Aggregate, draft: &Draft) -> bool {
    let column = aggregate.argument.as_ref().and_then(Expr::as_column);
    let field = draft.stream.fields.iter().find(|field| Some(field.column) == column);
    draft.is_internal
        && aggregate.function == Function::Sum
        && field.is_some_and(|field| matches!(field.name.as_str(), "spend" | "media_cost"))
}

/// An argument is computed only for events that count, so that the others cannot fail on it.
fn guarded_argument(aggregate: Aggregate, rollup_filter: Option<Expr>) -> Option<Expr> {
    let (argument, filter) = match (aggregate.argument, aggregate.filter) {
        (None, None) => return None,
        (Some(field), None) if field.as_column().is_some() => return Some(field),
        (argument, filter) => (argument.unwrap_or_else(Expr::truth), filter),
    };
    // Nested rather than joined by AND, which goes on to the `FILTER` when the `where` is NULL.
    Some([filter, rollup_filter].into_iter().flatten().fold(argument, Expr::only_when))
}

fn compile(
    request: &Request,
    section: &mut Section,
    table: &Section,
    draft: &Draft,
) -> Result<Compiled, ConfigError> {
    let keys = request.keys.iter().map(|text| key(text, section, draft));
    let keys = keys.collect::<Result<_, _>>()?;
    // The same SQL is compiled for each stream, so its line alone does not say which is at fault.
    let name_stream = |error: ConfigError| match request.has_several_streams {
        true => error.with_ending(&format!(" in the stream `{}`", draft.stream.name)),
        false => error,
    };
    let filter = values::condition(section, &draft.scope()).map_err(name_stream)?;
    let mut measures = Measures::default();
    for (name, sql) in &request.measures {
        let added = measures.add(name, sql, &draft.scope());
        added.map_err(|error| name_stream(values::sql_error(table, name, error)))?;
    }
    Ok(Compiled { filter, keys, measures })
}

fn key(text: &Text, section: &Section, draft: &Draft) -> Result<Expr, ConfigError> {
    let (name, stream) = (text.value.as_str(), &draft.stream);
    if let Some((_, column)) = draft.scope().fields.iter().find(|(known, _)| known == name) {
        return Ok(Expr::column(*column));
    }
    if BUILT_IN_KEYS.contains(&name) {
        let built_in = Expr::compile(name, &draft.scope());
        return built_in.map_err(|error| values::sql_error(section, "keys", error));
    }
    let help = if name.contains('(') {
        "a key is a field's name: declare a field with this as its `expr`".into()
    } else {
        suggest(name, stream.fields.iter().map(|field| field.name.as_str()).chain(BUILT_IN_KEYS))
    };
    let message = format!("unknown field `{name}` in the stream `{}`", stream.name);
    Err(section.text_error(text, message).with_help(help))
}

/// Refuses a value that an event of `level` does not have exactly one of.
fn check_visibility(
    request: &Request,
    compiled: &Compiled,
    level: usize,
    section: &Section,
    table: &Section,
    draft: &Draft,
) -> Result<(), ConfigError> {
    enum Use<'a> {
        Key(&'a Text),
        Where,
        Measure(&'a str),
    }
    let mut uses = Vec::new();
    uses.extend(request.keys.iter().map(Use::Key).zip(compiled.keys.iter().map(Expr::level)));
    uses.extend(compiled.filter.iter().map(|filter| (Use::Where, filter.level())));
    for call in &compiled.measures.calls {
        let name = &request.measures[call.measure].0;
        let parts = call.aggregate.argument.iter().chain(&call.aggregate.filter);
        uses.extend(parts.map(|part| (Use::Measure(name), part.level())));
    }

    let layout = &draft.stream.layout;
    let Some((culprit, inner)) = uses.iter().find(|(_, used)| !layout.sees(level, *used)) else {
        return Ok(());
    };
    let counted = match level {
        0 => "whole records".to_owned(),
        _ => format!("each of `{}`", draft.level_name(level)),
    };
    let cause =
        format!("reads inside `{}`, but the rollup counts {counted}", draft.level_name(*inner));
    let error = match culprit {
        Use::Key(text) => section.text_error(text, format!("the key `{}` {cause}", text.value)),
        Use::Where => section.error("where", format!("`where` {cause}")),
        Use::Measure(name) => table.error(name, format!("the measure `{name}` {cause}")),
    };
    let mut levels = uses.iter().map(|(_, used)| *used);
    let sees_all = levels.find(|&level| uses.iter().all(|(_, used)| layout.sees(level, *used)));
    Err(error.with_help(match sees_all {
        Some(best) => {
            format!("set `each = {:?}` in `[{}]`", draft.level_name(best), section.name())
        }
        None => "it reads arrays that lie side by side: make a rollup for each".into(),
    }))
}

/// Totals from two streams can be added only if their types are the same.
pub(super) fn check_agreement(
    request: &Request,
    section: &mut Section,
    first: &Bound,
    next: &Bound,
    drafts: &[Draft],
) -> Result<(), ConfigError> {
    const HELP: &str = "declare the fields with the same types in both streams";
    let [one, other] = [first, next].map(|bound| &drafts[bound.input.stream].stream.name);
    let message = |name: &str, ours: Type, theirs: Type| {
        format!("`{name}` has the type {ours} in the stream `{one}`, but {theirs} in `{other}`")
    };
    for (text, (ours, theirs)) in request.keys.iter().zip(first.keys.iter().zip(&next.keys)) {
        if ours.ty != theirs.ty {
            let message = message(&ours.name, ours.ty, theirs.ty);
            return Err(section.text_error(text, message).with_help(HELP));
        }
    }
    let arguments = first.input.arguments.iter().zip(&next.input.arguments);
    for (call, pair) in first.measures.calls.iter().zip(arguments) {
        if let (Some(ours), Some(theirs)) = pair
            && ours.ty != theirs.ty
        {
            let name = &request.measures[call.measure].0;
            let message = message(name, ours.ty, theirs.ty);
            return Err(section.table("measures")?.error(name, message).with_help(HELP));
        }
    }
    Ok(())
}
