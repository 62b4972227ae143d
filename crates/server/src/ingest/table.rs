//! Every route of the ingest listener.

use bidtally_plan::Scope;
use bidtally_routes::receipt::Counts;
use serde_json::json;

use super::headers::FORM_TYPE;
use super::receipt::Form;
use crate::openapi::Shape;
use crate::operation::{Operation, health, readiness};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Take(Form),
    Health,
    Readiness,
}

/// What a stream that is neither public nor signed asks of a sender.
pub(super) const SCOPE: Scope = Scope::Ingest;

pub(crate) const OPERATIONS: &[Operation<Action>] = &[
    Operation {
        id: "sendPixel",
        method: "GET",
        path: "/v1/streams/{name}.gif",
        scope: Some(SCOPE),
        action: Action::Take(Form::Pixel),
        summary: "takes the query string as one record, and answers with a pixel",
        shape: |it| _ = one_record(it, 200).replies_as("image/gif"),
    },
    Operation {
        id: "postPixel",
        method: "POST",
        path: "/v1/streams/{name}.gif",
        scope: Some(SCOPE),
        action: Action::Take(Form::Pixel),
        summary: "takes the query string and any form as one record, and answers with a pixel",
        shape: |it| _ = one_record(it, 200).replies_as("image/gif").fails(&[408, 413, 415]),
    },
    Operation {
        id: "sendRecord",
        method: "GET",
        path: "/v1/streams/{name}",
        scope: Some(SCOPE),
        action: Action::Take(Form::Empty),
        summary: "takes the query string as one record",
        shape: |it| _ = one_record(it, 204).replies_nothing(),
    },
    Operation {
        id: "sendRecords",
        method: "POST",
        path: "/v1/streams/{name}",
        scope: Some(SCOPE),
        action: Action::Take(Form::Counts),
        summary: "takes a body of records",
        shape: |it| {
            let encodings =
                json!({ "type": "string", "enum": ["deflate", "gzip", "zstd", "identity"] });
            records(it, 200)
                .about(
                    "The body is in the stream's format, whatever its `Content-Type`. A bad record \
                     costs only itself. A form, with any query string, is one record, and so is a \
                     query string with no body, which gets 204. A public stream needs no token.",
                )
                .takes("header", "Content-Encoding", "Without it, it is detected.", encodings)
                .body_as(
                    "application/json",
                    json!({ "type": "array", "items": { "type": "object" } }),
                )
                .body_as(
                    "application/octet-stream",
                    json!({ "type": "string", "format": "binary" }),
                )
                .body_as(FORM_TYPE, parameters())
                .body_is_optional()
                .replies::<Counts>(200)
                .replies_nothing()
                .fails(&[415]);
        },
    },
    health(Action::Health),
    readiness(Action::Readiness),
];

fn records<'a, 'b>(it: &'a mut Shape<'b>, status: u16) -> &'a mut Shape<'b> {
    let key = json!({ "type": "string", "minLength": 1 });
    it.stream()
        .takes("header", "Idempotency-Key", "A request that repeats it adds nothing.", key)
        .sets(status, "Idempotent-Replayed", "`true` if the key had been seen.")
        .replies::<Counts>(400)
}

fn one_record<'a, 'b>(it: &'a mut Shape<'b>, status: u16) -> &'a mut Shape<'b> {
    records(it, status)
        .about("A public stream needs no token, and nor does a URL that is signed with `_sig`.")
        .takes(
            "query",
            "record",
            "The record's fields, each as a parameter of its own.",
            parameters(),
        )
}

fn parameters() -> serde_json::Value {
    json!({ "type": "object", "additionalProperties": { "type": "string" } })
}
