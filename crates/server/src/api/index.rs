//! What `GET /` lists.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::table::{Action, OPERATIONS};

/// The routes that this server's config gives a use.
#[derive(Serialize, JsonSchema)]
pub(super) struct Index {
    name: &'static str,
    /// What each does, by method and path.
    routes: BTreeMap<String, &'static str>,
}

pub(super) fn describe(has_ledger: bool, has_cluster: bool) -> Index {
    let listed = OPERATIONS.iter().filter(|operation| match operation.action {
        Action::Ledger(_) => has_ledger,
        Action::Drain => has_cluster,
        Action::Index | Action::ConsoleFile => false,
        _ => true,
    });
    let routes = listed.map(|operation| {
        let path = operation.path.replace("{name}", "NAME").replace("{id}", "ID");
        (format!("{} {path}", operation.method), operation.summary)
    });
    Index { name: "bidtally", routes: routes.collect() }
}
