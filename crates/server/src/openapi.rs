//! The OpenAPI document, made from the tables that the two listeners route by.

mod schemas;
mod shape;

use bidtally_plan::{Plan, Scope};
use hyper::Uri;
use serde_json::{Map, Value, json};

use crate::access::scope_name;
use crate::operation::{Operation, split};
use crate::{api, ingest};
use schemas::Schemas;
pub(crate) use shape::Shape;

const ABOUT: &str = "Exact totals per key and window for ad traffic. Records go to the ingest \
    listener, which their operations name as their server. All else goes to the API listener.";
const TOKENS: &str = "One of the config's `[[tokens]]`. Each operation names the scope that it \
    needs, and `admin` has them all.";

/// What the document says of one server in particular.
pub(crate) struct Site<'a> {
    pub plan: &'a Plan,
    pub has_tokens: bool,
    /// Whether some stream takes records with no token, being public or signed.
    pub has_open_stream: bool,
    /// As it is bound.
    pub ingest_url: &'a str,
    /// The name by which the caller reached this machine.
    pub host: Option<&'a str>,
}

pub(crate) fn document(site: &Site) -> Value {
    let (mut schemas, mut paths) = (Schemas::new(), json!({}));
    let api_server = json!({ "url": "/", "description": "The API listener" });
    for operation in api::OPERATIONS {
        let described = describe(operation, site.plan, !site.has_tokens, &mut schemas);
        paths[operation.path][operation.method.to_lowercase()] = described;
    }
    for operation in ingest::OPERATIONS {
        let slot = &mut paths[operation.path][operation.method.to_lowercase()];
        if slot.is_null() {
            let is_open = !site.has_tokens || site.has_open_stream;
            *slot = describe(operation, site.plan, is_open, &mut schemas);
            slot["servers"] = json!([ingest_server(site)]);
        } else {
            slot["servers"] = json!([api_server, ingest_server(site)]);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "bidtally", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "servers": [api_server],
        "paths": paths,
        "components": {
            "schemas": schemas.finish(),
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer", "description": TOKENS },
            },
        },
    })
}

fn describe<A>(
    operation: &Operation<A>,
    plan: &Plan,
    is_open: bool,
    schemas: &mut Schemas,
) -> Value {
    let parameter = split(operation.path).map(|(_, name, _)| name);
    let mut shape = Shape::new(plan, schemas, parameter);
    (operation.shape)(&mut shape);
    if operation.scope.is_some() {
        shape.fails(&[401, 403, 503]);
    }
    let mut described = shape.finish();
    described["operationId"] = operation.id.into();
    described["summary"] = operation.summary.into();
    described["tags"] = json!([tag(operation.path, operation.scope)]);
    let token = operation.scope.map(|scope| json!({ "bearer": [scope_name(scope)] }));
    let none = (token.is_some() && is_open).then(Map::new).map(Value::Object);
    described["security"] = token.into_iter().chain(none).collect();
    described
}

/// Generators make a class or a module of each.
fn tag(path: &str, scope: Option<Scope>) -> &'static str {
    match path.split('/').nth(2) {
        _ if scope == Some(Scope::Ingest) => "ingest",
        Some("rollups") => "rollups",
        Some("decide" | "ledger" | "catalog" | "accounts" | "campaigns" | "devices") => "ledger",
        _ => "server",
    }
}

/// A proxy may stand in front of it, so clients can set each part.
fn ingest_server(site: &Site) -> Value {
    let url: Uri = site.ingest_url.parse().unwrap_or_default();
    let host = match url.host() {
        None | Some("0.0.0.0" | "[::]") => site.host.unwrap_or("localhost"),
        Some(host) => host,
    };
    json!({
        "url": "{scheme}://{host}:{port}",
        "description": "The ingest listener",
        "variables": {
            "scheme": { "default": url.scheme_str(), "enum": ["http", "https"] },
            "host": { "default": host },
            "port": { "default": url.port_u16().unwrap_or_default().to_string() },
        },
    })
}

#[cfg(test)]
mod tests {
    use bidtally_plan::Config;

    use super::*;

    #[test]
    fn an_ingest_listener_on_every_address_is_named_as_the_caller_named_the_api() {
        let config = Config::parse("[streams.a.fields]\nb = 'uint'", "a.toml".as_ref(), &|_| None);
        let plan = &config.unwrap().plan;
        for (ingest_url, host) in [
            ("https://0.0.0.0:80", "tally.example"),
            ("https://[::]:80", "tally.example"),
            ("https://[::1]:80", "[::1]"),
        ] {
            let (has_tokens, has_open_stream) = (true, false);
            let site =
                Site { plan, has_tokens, has_open_stream, ingest_url, host: Some("tally.example") };
            let variables = &ingest_server(&site)["variables"];
            let parts = ["scheme", "host", "port"].map(|name| variables[name]["default"].clone());
            assert_eq!(parts, ["https", host, "80"]);
        }
    }
}
