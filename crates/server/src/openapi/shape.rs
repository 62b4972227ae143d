//! The words in which an operation says what it reads and writes.

use bidtally_plan::Plan;
use bidtally_routes::reply::ErrorBody;
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::Schemas;

const JSON: &str = "application/json";

/// The parameters, body and replies of one operation. Each method adds the errors that go with it.
pub(crate) struct Shape<'a> {
    pub plan: &'a Plan,
    schemas: &'a mut Schemas,
    /// The name of the path's parameter.
    parameter: Option<&'a str>,
    parameters: Vec<Value>,
    operation: Value,
}

impl<'a> Shape<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        schemas: &'a mut Schemas,
        parameter: Option<&'a str>,
    ) -> Self {
        Shape { plan, schemas, parameter, parameters: Vec::new(), operation: json!({}) }
    }

    pub(super) fn finish(mut self) -> Value {
        if !self.parameters.is_empty() {
            self.operation["parameters"] = self.parameters.into();
        }
        self.operation
    }

    /// What the summary leaves out.
    pub fn about(&mut self, description: &str) -> &mut Self {
        self.operation["description"] = description.into();
        self
    }

    /// The path's parameter. The examples are not an `enum`, so that a client outlives a config.
    pub fn argument<'e>(
        &mut self,
        description: &str,
        examples: impl IntoIterator<Item = &'e str>,
    ) -> &mut Self {
        let examples: Vec<_> = examples.into_iter().collect();
        self.parameters.push(json!({
            "name": self.parameter, "in": "path", "required": true, "description": description,
            "schema": { "type": "string", "minLength": 1, "examples": examples },
        }));
        self.fails(&[400, 404])
    }

    /// The path's parameter is a stream's name.
    pub fn stream(&mut self) -> &mut Self {
        let streams = self.plan.input_streams().iter();
        self.argument("A stream of the config.", streams.map(|stream| stream.name.as_str()))
    }

    /// A parameter for each field of `T`.
    pub fn query<T: JsonSchema>(&mut self) -> &mut Self {
        let whole = Schemas::of_query::<T>();
        for (name, schema) in whole["properties"].as_object().into_iter().flatten() {
            let mut schema = schema.clone();
            let description = schema.as_object_mut().and_then(|it| it.remove("description"));
            let required =
                whole["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            self.parameters.push(json!({
                "name": name, "in": "query", "required": required, "schema": schema,
                "description": description.unwrap_or("".into()),
            }));
        }
        self.fails(&[400])
    }

    /// Takes back a parameter that this operation refuses.
    pub fn without(&mut self, name: &str) -> &mut Self {
        self.parameters.retain(|parameter| parameter["name"] != name);
        self
    }

    /// An optional parameter that no type stands for. `place` is `header` or `query`.
    pub fn takes(
        &mut self,
        place: &str,
        name: &str,
        description: &str,
        schema: Value,
    ) -> &mut Self {
        let mut parameter =
            json!({ "name": name, "in": place, "description": description, "schema": schema });
        if parameter["schema"]["type"] == "object" {
            (parameter["style"], parameter["explode"]) = ("form".into(), true.into());
        }
        self.parameters.push(parameter);
        self.fails(&[400])
    }

    pub fn body<T: JsonSchema>(&mut self, example: Value) -> &mut Self {
        let schema = self.schemas.of_request::<T>();
        self.body_as(JSON, schema);
        self.operation["requestBody"]["content"][JSON]["example"] = example;
        self
    }

    pub fn body_as(&mut self, media_type: &str, schema: Value) -> &mut Self {
        self.operation["requestBody"]["required"] = true.into();
        self.operation["requestBody"]["content"][media_type]["schema"] = schema;
        self.fails(&[400, 408, 413])
    }

    pub fn body_is_optional(&mut self) -> &mut Self {
        self.operation["requestBody"]["required"] = false.into();
        self
    }

    /// A second type for one status makes the reply either.
    pub fn replies<T: JsonSchema>(&mut self, status: u16) -> &mut Self {
        let schema = self.schemas.of_reply::<T>();
        let slot = &mut self.response(status)["content"][JSON]["schema"];
        if slot.is_null() {
            *slot = schema;
        } else if *slot != schema
            && !slot["anyOf"].as_array().is_some_and(|all| all.contains(&schema))
        {
            *slot = json!({ "anyOf": [schema, slot.take()] });
        }
        self
    }

    /// A 200 that is not JSON. Any `charset` is left out.
    pub fn replies_as(&mut self, media_type: &str) -> &mut Self {
        let media_type = media_type.split(';').next().unwrap_or(media_type);
        let mut schema = json!({ "type": "string" });
        if !media_type.starts_with("text/") {
            schema["format"] = "binary".into();
        }
        self.response(200)["content"][media_type]["schema"] = schema;
        self
    }

    pub fn replies_nothing(&mut self) -> &mut Self {
        self.response(204);
        self
    }

    /// A header that a reply may have.
    pub fn sets(&mut self, status: u16, name: &str, description: &str) -> &mut Self {
        self.response(status)["headers"][name] =
            json!({ "description": description, "schema": { "type": "string" } });
        self
    }

    pub fn fails(&mut self, statuses: &[u16]) -> &mut Self {
        for &status in statuses {
            self.replies::<ErrorBody>(status);
            match status {
                401 => self.sets(status, "WWW-Authenticate", "`Bearer`."),
                503 => self.sets(status, "Retry-After", "In seconds."),
                _ => continue,
            };
        }
        self
    }

    fn response(&mut self, status: u16) -> &mut Value {
        let response = &mut self.operation["responses"][status.to_string()];
        response["description"] = meaning(status).into();
        response
    }
}

fn meaning(status: u16) -> &'static str {
    match status {
        200 | 204 => "Done.",
        202 => "Under way. Send the same request again.",
        400 => "The request is malformed, or a value is not allowed.",
        401 => "The token is missing or unknown.",
        403 => "The token lacks the scope, a signature is wrong, or the caller is a foreign page.",
        404 => "The server has no such thing.",
        408 => "The body took too long to arrive.",
        409 => "It conflicts with the present state.",
        412 => "The settings are not those that `If-Match` or `If-None-Match` asks for.",
        413 => "The body is too large.",
        415 => "The `Content-Encoding` is unknown.",
        422 => "The answer would be too large.",
        502 => "Another node's reply cannot be read.",
        503 => "It cannot be done now. Try again after `Retry-After`.",
        504 => "It did not end in time.",
        _ => "It failed, and `error` says why.",
    }
}
