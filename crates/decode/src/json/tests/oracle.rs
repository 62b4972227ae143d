//! What a JSON body must give, worked out slowly and plainly with `serde_json`.
//!
//! The fuzz targets use this file too.

use std::fmt;

use bidtally_expr::{Type, Value, parse_bool, parse_decimal, parse_int, parse_uint};
use bidtally_plan::{Field, FieldSource, OnError, Plan, Step, Stream};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::testing::{Outcome, inner_levels, show};
use crate::{Cause, Report};

/// The accepted records, and the line and cause of each reject.
#[derive(Debug, Default, PartialEq)]
struct Verdicts {
    records: Vec<String>,
    rejects: Vec<(u64, Cause)>,
}

/// Checks an outcome for a stream of plain paths. Returns `false` if there is nothing to say.
pub fn check(plan: &Plan, body: &[u8], outcome: &Outcome) -> bool {
    // `serde_json` takes only UTF-8, so U+FFFD stands for all else.
    let text = String::from_utf8_lossy(body);
    let is_unclear = memchr::memmem::find(body, "\u{fffd}".as_bytes()).is_some()
        || text.to_ascii_lowercase().contains("\\ufffd")
        || may_be_read_through(plan, &text);
    let Some(mut expected) = verdicts(plan, &text).filter(|_| !is_unclear) else { return false };
    assert_eq!(outcome.report.counts.rejected(), expected.rejects.len() as u64, "{text}");
    expected.rejects.truncate(Report::REJECTS_MAX);
    let rejects = outcome.report.rejects.iter().map(|reject| (reject.line, reject.cause));
    let found = Verdicts { records: outcome.records.clone(), rejects: rejects.collect() };
    assert_eq!(found, expected, "{}\n{text}", plan.stored_text());
    true
}

/// Whether the text may have JSON in a string, or a flattened name. Tests of their own cover those.
fn may_be_read_through(plan: &Plan, text: &str) -> bool {
    let mut steps = plan.streams[0].fields.iter().flat_map(|field| match &field.source {
        FieldSource::Path(path) => &path.steps[..],
        _ => &[],
    });
    let opens = |text: &str| text.trim_ascii_start().starts_with(['{', '[']);
    text.split('"').skip(1).any(opens)
        || steps
            .any(|step| matches!(step, Step::Member(name) if text.contains(&format!(".{name}"))))
}

fn verdicts(plan: &Plan, text: &str) -> Option<Verdicts> {
    const SPACE: [char; 4] = [' ', '\n', '\r', '\t'];
    let line_at = |at: usize| 1 + text[..at].matches('\n').count() as u64;
    let mut verdicts = Verdicts::default();
    let (mut at, mut in_array, mut follows_record, mut last_broken_line) = (0, false, false, 0);
    loop {
        let rest = text[at..].trim_start_matches(SPACE);
        at = text.len() - rest.len();
        let starts_line = rest.starts_with('{') && text[..at].ends_with('\n');
        let ends_array = (std::mem::take(&mut follows_record) && starts_line) || rest.is_empty();
        if in_array && ends_array {
            let before = text[..at].trim_ascii_end().len();
            verdicts.rejects.push((line_at(before), Cause::Syntax));
            in_array = false;
        }
        let Some(first) = rest.chars().next() else { return Some(verdicts) };
        if matches!(first, ',' | ']' | '\0' | '\u{feff}') || (first == '[' && !in_array) {
            in_array = first == '[' || (in_array && first != ']');
            at += first.len_utf8();
            continue;
        }
        let line = line_at(at);
        if line <= last_broken_line && !starts_line {
            // Inside a broken record, the reader takes only what starts a line.
            return None;
        }
        let after = |value: &RawValue| rest[value.get().len()..].trim_start_matches(SPACE);
        // A `Deserializer` of its own stops right after a value, whatever follows.
        match <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)) {
            Ok(value) if first == '{' || (in_array && after(value).starts_with([',', ']'])) => {
                match record(plan, value) {
                    Ok(record) => verdicts.records.push(record),
                    Err(cause) => verdicts.rejects.push((line, cause)),
                }
                (at, follows_record) = (at + value.get().len(), true);
            }
            result => {
                last_broken_line = last_broken_line.max(match result {
                    Ok(value) => line_at(text.len() - after(value).len()),
                    Err(error) => line + error.line() as u64 - 1,
                });
                verdicts.rejects.push((line, Cause::Syntax));
                (at, in_array) = (rest.find("\n{").map_or(text.len(), |end| at + end + 1), false);
            }
        }
    }
}

fn record(plan: &Plan, value: &RawValue) -> Result<String, Cause> {
    if !value.get().starts_with('{') {
        return Err(Cause::Syntax);
    }
    if is_deeper(value, plan.limits.max_depth) {
        return Err(Cause::Limit);
    }
    row(&plan.streams[0], 0, value).ok_or(Cause::Type)
}

fn is_deeper(value: &RawValue, depth: usize) -> bool {
    let inner = match value.get().as_bytes()[0] {
        b'{' => members(value).into_iter().map(|(_, value)| value).collect(),
        b'[' => elements(value),
        _ => return false,
    };
    depth == 0 || inner.into_iter().any(|value| is_deeper(value, depth - 1))
}

/// `None` if a value does not fit.
fn row(stream: &Stream, level: usize, element: &RawValue) -> Option<String> {
    let depth = stream.levels[level].len();
    let mut parts = Vec::new();
    for field in stream.fields.iter().filter(|field| field.column.level == level) {
        let FieldSource::Path(path) = &field.source else { panic!("{} is computed", field.name) };
        let value = follow(element, &path.steps[depth..]);
        let cell = value.map_or(Some(show(Value::Null)), |value| cell(field, value));
        parts.push(cell.or((field.on_error == OnError::Null).then(|| show(Value::Null)))?);
    }
    for inner in inner_levels(stream, level) {
        let path = &stream.levels[inner];
        let elements = follow(element, &path[depth..path.len() - 1]).map_or(vec![], elements);
        let rows: Option<Vec<_>> = elements.iter().map(|one| row(stream, inner, one)).collect();
        parts.push(format!("[{}]", rows?.join(";")));
    }
    Some(parts.join(","))
}

/// `None` if the value is missing or null.
fn follow<'a>(mut value: &'a RawValue, steps: &[Step]) -> Option<&'a RawValue> {
    for step in steps {
        value = match step {
            Step::Member(wanted) => {
                let mut members = members(value).into_iter();
                members.rfind(|(name, _)| string(name).as_ref() == Some(wanted))?.1
            }
            Step::Index(index) => elements(value).get(*index)?,
            Step::Each => panic!("each `[]` is a level of its own"),
        };
    }
    (value.get() != "null").then_some(value)
}

fn cell(field: &Field, value: &RawValue) -> Option<String> {
    let text = match value.get().as_bytes()[0] {
        b'"' => string(value)?,
        b'{' | b'[' => return None,
        b't' | b'f' if field.column.ty != Type::Bool => return None,
        _ => value.get().to_owned(),
    };
    if field.column.ty != Type::String && (text.is_empty() || matches!(text.trim(), "-" | "--")) {
        return Some(show(Value::Null));
    }
    let bytes = text.as_bytes();
    Some(show(match field.column.ty {
        Type::Uint => Value::Uint(parse_uint(bytes)?),
        Type::Int => Value::Int(parse_int(bytes)?),
        Type::Decimal => Value::Decimal(parse_decimal(bytes)?),
        Type::Bool => Value::Bool(parse_bool(bytes)?),
        Type::Time => Value::Time(field.time_format.parse(bytes)?),
        Type::String if text.contains(['\0', '\u{fffd}']) => return None,
        Type::String => Value::String(&text),
    }))
}

/// `None` if it holds half a surrogate pair.
fn string(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

/// A lone value is an array of one.
fn elements(value: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value])
}

/// Every member in order, repeats included. Anything but an object has none.
fn members(value: &RawValue) -> Vec<(&RawValue, &RawValue)> {
    struct Members;
    impl<'a> Visitor<'a> for Members {
        type Value = Vec<(&'a RawValue, &'a RawValue)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(value.get()).deserialize_map(Members).unwrap_or_default()
}
