//! The fields that decide money, which the ledger reads even if a stream does not declare them.

use bidtally_expr::{TimeFormat, Type};

use crate::{Field, FieldPath, FieldSource, Format, Ledger, OnError, Plan, Step, Stream};

/// The variables of an access log that hold the request's query string.
const URL_VARIABLES: [&str; 4] = ["request", "request_uri", "args", "query_string"];

/// Call it once the rollups are bound, so that none of them can name these fields.
pub(super) fn add_all(plan: &mut Plan) {
    for stream in plan.ledger.clone().map_or_else(Vec::new, |ledger| ledger.streams) {
        add_missing(plan, stream, &Ledger::MONEY_FIELDS);
    }
}

/// A join gets the fields from the stream that it joins.
fn add_missing(plan: &mut Plan, stream: usize, names: &[&'static str]) {
    let is_missing = |name: &&str| plan.streams[stream].ledger_fields(name).next().is_none();
    let names = Vec::from_iter(names.iter().copied().filter(is_missing));
    let Some(source) = plan.operator_of(stream).map(|it| it.source).filter(|it| *it != stream)
    else {
        return add_paths(&mut plan.streams[stream], &names);
    };
    add_missing(plan, source, &names);
    let fields = plan.streams[source].fields.clone().into_iter();
    for field in fields.filter(|it| it.is_implied && names.contains(&it.name.as_str())) {
        let column = plan.streams[stream].layout.add_column(0, field.column.ty);
        plan.streams[stream].fields.push(Field { column, ..field });
    }
}

fn add_paths(stream: &mut Stream, names: &[&'static str]) {
    let url = notice_url(stream);
    for &name in names {
        let in_url = url.clone().map(|url| FieldPath { parameter: Some(name.into()), ..url });
        let by_name = match stream.format {
            Format::Json | Format::Csv => Some(member(name)),
            Format::AccessLog => first_variable(stream, &[name, &format!("arg_{name}")]),
        };
        for path in by_name.into_iter().chain(in_url) {
            stream.fields.push(Field {
                name: name.into(),
                column: stream.layout.add_column(0, Type::String),
                required: false,
                // OpenRTB's `device`, for one, is an object, and that is no reason to lose an event.
                on_error: OnError::Null,
                is_price: name == "price",
                time_format: TimeFormat::default(),
                source: FieldSource::Path(path),
                is_implied: true,
                candidate: None,
            });
        }
    }
}

/// The URL that holds an event's other parameters, if its records have one.
fn notice_url(stream: &Stream) -> Option<FieldPath> {
    let fields = ["price", "auction", "campaign"].into_iter();
    let declared = fields.flat_map(|name| stream.ledger_fields(name)).find_map(|field| {
        let paths = match &field.source {
            FieldSource::Path(path) => std::slice::from_ref(path),
            FieldSource::FirstOf { paths, .. } => paths,
            _ => &[],
        };
        paths.iter().find(|path| path.parameter.is_some()).cloned()
    });
    declared.or_else(|| first_variable(stream, &URL_VARIABLES))
}

/// The first of these variables that the stream's access log has.
fn first_variable(stream: &Stream, variables: &[&str]) -> Option<FieldPath> {
    let log = stream.log_format.as_ref()?;
    variables.iter().find(|variable| log.slot_of(variable).is_some()).map(|name| member(name))
}

pub(super) fn member(name: &str) -> FieldPath {
    FieldPath { text: name.into(), steps: vec![Step::Member(name.into())], parameter: None }
}
