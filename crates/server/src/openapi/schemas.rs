//! The schemas of Rust types, in the forms that client generators handle best.

use std::collections::BTreeSet;

use schemars::r#gen::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// Gathers the named schemas that operations refer to.
pub(super) struct Schemas {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

fn generator(inlines: bool) -> SchemaGenerator {
    let mut settings = SchemaSettings::draft2019_09();
    settings.definitions_path = "#/components/schemas/".into();
    settings.inline_subschemas = inlines;
    settings.option_add_null_type = !inlines;
    settings.into_generator()
}

impl Schemas {
    pub fn new() -> Schemas {
        Schemas { requests: generator(false), replies: generator(false) }
    }

    pub fn of_request<T: JsonSchema>(&mut self) -> Value {
        self.replies.subschema_for::<T>();
        json!(self.requests.subschema_for::<T>())
    }

    pub fn of_reply<T: JsonSchema>(&mut self) -> Value {
        json!(self.replies.subschema_for::<T>())
    }

    /// Spelled out in full, and with no nulls, which a query string cannot hold.
    pub fn of_query<T: JsonSchema>() -> Value {
        let mut schema = json!(generator(true).subschema_for::<T>());
        tidy(&mut schema);
        schema
    }

    pub fn finish(self) -> Map<String, Value> {
        let read: BTreeSet<_> = self.requests.definitions().keys().collect();
        let mut schemas = Map::new();
        for (name, schema) in self.replies.definitions() {
            let mut schema = json!(schema);
            tidy(&mut schema);
            if !read.contains(name) {
                as_written(&mut schema);
            }
            schemas.insert(name.clone(), schema);
        }
        schemas
    }
}

/// Derived schemas say how a type is read. When it is written, a member that has a default is
/// always there, and a later release may add others.
fn as_written(schema: &mut Value) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let mut required = Vec::new();
    for (name, property) in properties {
        if property.as_object_mut().and_then(|property| property.remove("default")).is_some() {
            required.push(json!(name));
        }
    }
    required.extend(schema["required"].as_array().into_iter().flatten().cloned());
    schema["required"] = required.into();
    if let Some(schema) = schema.as_object_mut() {
        schema.remove("additionalProperties");
    }
}

fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    join_variants(keywords);
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(schemas)) => schemas.values_mut().for_each(tidy),
            ("anyOf", Value::Array(schemas)) => schemas.iter_mut().for_each(tidy),
            ("items" | "additionalProperties", schema) => tidy(schema),
            // OpenAPI has no unsigned formats.
            ("format", Value::String(format)) if format.starts_with("uint") => {
                *format = "int64".into();
            }
            ("minimum" | "maximum", bound) => {
                if let Some(number) = bound.as_f64().filter(|number| number.fract() == 0.0) {
                    *bound = json!(number as i64);
                }
            }
            _ => {}
        }
    }
}

/// An enum whose variants have comments is derived as a choice of one-word schemas.
fn join_variants(schema: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = schema.get("oneOf") else { return };
    let mut description =
        schema.get("description").and_then(Value::as_str).unwrap_or("").to_owned() + "\n";
    let mut words = Vec::new();
    for variant in variants {
        let Some([Value::String(word)]) = variant["enum"].as_array().map(Vec::as_slice) else {
            return;
        };
        description += &format!("\n- `{word}`: {}", variant["description"].as_str().unwrap_or(""));
        words.push(word.clone());
    }
    schema.remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), words.into());
    schema.insert("description".into(), description.trim().into());
}
