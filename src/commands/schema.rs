//! `bidtally schema`: the config's JSON Schema, made from the definitions that the parser reads by.
//!
//! It keeps to Draft 4, the one that Taplo supports in full.

use bidtally_connect::keys::{self, Groups};
use bidtally_plan::{Extension, Length, Setting, Takes, duration_pattern, size_pattern};
use serde_json::{Map, Value, json};

/// Finds a `${NAME}` that is not escaped. Such a string may turn into any other.
const VARIABLE: &str = r"(^|[^$])\$\{[A-Za-z_][A-Za-z0-9_]*\}";

/// Print the config's JSON Schema, for editors
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    let mut schema = of_value(&bidtally_plan::keys::CONFIG);
    schema["$schema"] = json!("http://json-schema.org/draft-04/schema#");
    schema["title"] = json!(concat!("The config of bidtally ", env!("CARGO_PKG_VERSION")));
    super::print(|out| writeln!(out, "{schema:#}"))
}

fn of_value(takes: &Takes) -> Value {
    let or_variable = |pattern: &str| format!("{pattern}|{VARIABLE}");
    match *takes {
        Takes::Text | Takes::Type => json!({ "type": "string" }),
        Takes::Bool => json!({ "type": "boolean" }),
        Takes::Integer(least, most) => json!({
            "type": ["integer", "string"],
            "minimum": least,
            "maximum": most,
            "pattern": or_variable("^[+-]?[0-9]+$"),
        }),
        Takes::Duration => json!({ "type": "string", "pattern": or_variable(&duration_pattern()) }),
        Takes::Length => json!({ "type": "string", "pattern": or_variable(&Length::pattern()) }),
        Takes::Size => json!({
            "type": ["integer", "string"],
            "minimum": 0,
            "pattern": or_variable(&size_pattern()),
        }),
        Takes::Choice(_) => of_either(std::slice::from_ref(takes)),
        Takes::Either(forms) => of_either(forms),
        Takes::List(item) => json!({ "type": "array", "items": of_value(item) }),
        Takes::Table(settings) => of_table(settings, &[]),
        Takes::Named(each) => json!({ "type": "object", "additionalProperties": of_value(each) }),
        Takes::Extended(Extension::Sink, shared) => of_types(shared, &keys::of_sinks()),
        Takes::Extended(Extension::Source, shared) => of_types(shared, &keys::of_sources()),
        Takes::Extended(Extension::Cluster, own) => of_table(own, bidtally_cluster::KEYS),
        Takes::Property => json!({ "type": ["string", "integer", "boolean", "object"] }),
    }
}

/// All the choices go in one `enum`, so that an editor offers each once.
fn of_either(forms: &[Takes]) -> Value {
    let (mut names, mut schemas) = (Vec::new(), Vec::new());
    for form in forms {
        let Takes::Choice(choices) = form else {
            schemas.push(of_value(form));
            continue;
        };
        for choice in *choices {
            if !names.contains(choice) {
                names.push(*choice);
            }
        }
    }
    if !names.is_empty() {
        schemas.insert(0, json!({ "enum": names }));
        schemas.push(variable());
    }
    json!({ "anyOf": schemas })
}

fn of_table(settings: &[Setting], more: Groups) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for setting in settings.iter().chain(more.iter().copied().flatten()) {
        properties.insert(setting.name.into(), of_setting(setting));
        required.extend(setting.is_required.then_some(setting.name));
    }
    let mut schema =
        json!({ "type": "object", "properties": properties, "additionalProperties": false });
    // Draft 4 forbids an empty list here.
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

fn of_setting(setting: &Setting) -> Value {
    let mut schema = of_value(&setting.takes);
    schema["description"] = json!(setting.help);
    if let Some(default) = setting.default {
        schema["default"] = match setting.takes {
            Takes::Bool | Takes::Integer(..) => default.parse().expect("such a default is JSON"),
            _ => json!(default),
        };
    }
    schema
}

/// A table for each `type`, and one for a `type` from the environment, whose keys are unknown.
fn of_types(shared: &[Setting], types: &[(&str, Groups)]) -> Value {
    let mut schemas = Vec::new();
    for &(name, own) in types {
        let mut schema = of_table(shared, own);
        schema["properties"]["type"]["enum"] = json!([name]);
        schemas.push(schema);
    }
    let mut unknown = of_table(shared, &[]);
    unknown["properties"]["type"]["pattern"] = json!(VARIABLE);
    unknown["additionalProperties"] = json!(true);
    schemas.push(unknown);
    json!({ "anyOf": schemas })
}

fn variable() -> Value {
    json!({ "type": "string", "pattern": VARIABLE })
}
