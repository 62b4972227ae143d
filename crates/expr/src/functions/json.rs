//! `json_extract_string`, which reads one value out of JSON that a field holds as text.

use std::fmt::{self, Write};

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Setup;
use crate::CompileError;
use crate::kernel::{Arguments, Computed, Kernel, NULL, Nulls, WRITTEN, part};
use crate::tree::Scalar::{Integer, Text};

/// Each step reads what is left of the text again, so this bounds the passes over it.
const STEPS_MAX: usize = 16;

/// The member of an object or the element of an array. A step of a JSON pointer may be either.
#[derive(Default)]
struct Step {
    name: Option<String>,
    /// Below zero, it counts from the end.
    index: Option<i128>,
}

pub(super) fn at_path(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let steps = parse_path(setup.quoted(1)).ok_or_else(|| {
        CompileError::new("the JSON path is not valid")
            .with_help("write it like '$.imp[0].id', '$.\"a.b\"', '/imp/0/id' or 'id'")
    })?;
    if steps.len() > STEPS_MAX {
        return Err(CompileError::new(format!("a JSON path has at most {STEPS_MAX} steps")));
    }
    Ok(Kernel::new(Nulls::Strict, move |arguments, out| {
        let &[Text(json), _] = arguments else { return NULL };
        extract(json, &steps, out)
    }))
}

pub(super) fn at_index(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(json), Integer(index)] = arguments else { return NULL };
    extract(json, &[Step { name: None, index: Some(index) }], out)
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let member = |name: &str| Step { name: Some(name.to_owned()), ..Step::default() };
    if let Some(pointer) = path.strip_prefix('/') {
        let step = |token: &str| Step {
            name: Some(token.replace("~1", "/").replace("~0", "~")),
            index: token.parse::<u64>().ok().map(i128::from),
        };
        return Some(pointer.split('/').map(step).collect());
    }
    let Some(mut rest) = path.strip_prefix('$') else {
        return Some(if path.is_empty() { Vec::new() } else { vec![member(path)] });
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(name, after)| (member(name), after))?
        } else if let Some(bare) = rest.strip_prefix('.') {
            let (name, after) = bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()));
            (!matches!(name, "" | "*" | "**")).then(|| (member(name), after))?
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            let index = if index.starts_with("#-") { &index[1..] } else { index };
            (Step { name: None, index: Some(index.parse::<i64>().ok()?.into()) }, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn extract(json: &str, steps: &[Step], out: &mut String) -> Computed {
    let Some(value) = find(json, steps).filter(|value| *value != "null") else { return NULL };
    match value.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(text) if !text.contains('\\') => return part(json, text),
        Some(_) => match serde_json::from_str::<String>(value) {
            Ok(text) if !text.contains('\0') => out.push_str(&text),
            _ => return NULL,
        },
        None => write_compact(value, out),
    }
    WRITTEN
}

/// The value's own text. `None` if there is no such value, or if any of the JSON is broken.
fn find<'a>(mut json: &'a str, steps: &[Step]) -> Option<&'a str> {
    if steps.is_empty() {
        return serde_json::from_str(json).ok().map(RawValue::get);
    }
    for step in steps {
        let mut index = step.index;
        if let Some(from_end @ ..0) = index {
            index =
                Some(serde_json::from_str::<Vec<IgnoredAny>>(json).ok()?.len() as i128 + from_end);
        }
        let mut reader = serde_json::Deserializer::from_str(json);
        let found = reader.deserialize_any(Child { name: step.name.as_deref(), index }).ok()?;
        reader.end().ok()?;
        json = found?.get();
    }
    Some(json)
}

/// Finds the first member with a name, or the element at an index.
struct Child<'a> {
    name: Option<&'a str>,
    index: Option<i128>,
}

impl<'de> Visitor<'de> for Child<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            let key = key.get();
            let is_named = |name: &str| {
                if key.contains('\\') {
                    return serde_json::from_str::<String>(key).is_ok_and(|key| key == name);
                }
                key.get(1..key.len() - 1) == Some(name)
            };
            found = found.or_else(|| self.name.is_some_and(is_named).then_some(value));
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index) = (None, 0);
        while let Some(value) = elements.next_element()? {
            found = found.or((self.index == Some(index)).then_some(value));
            index += 1;
        }
        Ok(found)
    }
}

/// Writes valid JSON with no spaces, and with one spelling for each string and number.
fn write_compact(mut json: &str, out: &mut String) {
    while let Some(first) = json.bytes().next() {
        let length = match first {
            b'"' => {
                let mut is_escaped = false;
                let inside = json.bytes().skip(1).take_while(|&byte| {
                    let is_inside = is_escaped || byte != b'"';
                    is_escaped = !is_escaped && byte == b'\\';
                    is_inside
                });
                inside.count() + 2
            }
            b'-' | b'0'..=b'9' => {
                json.bytes().take_while(|byte| b"0123456789+-.eE".contains(byte)).count()
            }
            _ => 1,
        };
        let token;
        (token, json) = json.split_at(length);
        match first {
            b'"' if token.contains('\\') => match serde_json::from_str::<String>(token) {
                Ok(text) => out.push_str(&serde_json::Value::String(text).to_string()),
                Err(_) => out.push_str(token),
            },
            b'-' | b'0'..=b'9' => write_number(token, out),
            _ if first.is_ascii_whitespace() => {}
            _ => out.push_str(token),
        }
    }
}

/// Spells a number as DuckDB does, unless a float would lose some of its digits.
fn write_number(number: &str, out: &mut String) {
    const EXACT_DIGITS_MAX: usize = 15;
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    let digits = mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    let float = number.parse::<f64>().ok().filter(|float| {
        number.contains(['.', 'e', 'E'])
            && digits <= EXACT_DIGITS_MAX
            && (float.is_normal() || digits == 0)
    });
    let written = match float {
        None => out.write_str(if number == "-0" { "0" } else { number }),
        Some(float) if digits > 0 && !(1e-6..1e21).contains(&float.abs()) => {
            write!(out, "{float:e}")
        }
        Some(float) if float.fract() == 0.0 => write!(out, "{float}.0"),
        Some(float) => write!(out, "{float}"),
    };
    written.expect("writing to a String cannot fail");
}
