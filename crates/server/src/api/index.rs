//! What `GET /` lists.

use serde_json::{Value, json};

const ROUTES: &[(&str, &str)] = &[
    ("GET /v1/rollups", "lists the rollups, with their keys, measures and windows"),
    ("GET /v1/rollups/NAME", "a rollup's rows: takes from, to, where, by, order, limit, format"),
    ("POST /v1/flush", "publishes everything acknowledged, open windows too"),
    ("POST /v1/backup", "streams a copy of a lone node's data folder, for `bidtally backup`"),
    ("GET /v1/status", "the state of streams, sources, sinks and connections"),
    ("GET /metrics", "the same, for Prometheus"),
    ("GET /v1/streams/NAME/rejects", "recent rejects, each with its record and reason"),
    ("GET /healthz", "200 while the process is alive"),
    ("GET /readyz", "200 while it takes records"),
];

const LEDGER_ROUTES: &[(&str, &str)] = &[
    ("POST /v1/decide", "says which campaigns may bid, and takes a hold"),
    ("GET /v1/ledger", "the ledger's counts, and the events that wait"),
    ("POST /v1/catalog", "sets many accounts and campaigns"),
    ("GET /v1/accounts", "lists accounts"),
    ("GET /v1/accounts/ID", "an account's settings and balance"),
    ("PUT /v1/accounts/ID", "makes it, or replaces its settings"),
    ("POST /v1/accounts/ID/deposits", "adds money"),
    ("POST /v1/accounts/ID/adjustments", "corrects a campaign's spend"),
    ("GET /v1/accounts/ID/statement", "deposits and spend by day of booking"),
    ("GET /v1/campaigns", "lists campaigns"),
    ("GET /v1/campaigns/ID", "a campaign's settings, status and totals"),
    ("PUT /v1/campaigns/ID", "makes it, or replaces its settings"),
    ("DELETE /v1/devices/ID", "forgets a device"),
];

const CLUSTER_ROUTES: &[(&str, &str)] =
    &[("POST /v1/drain", "retires an edge, moves a source, or forgets a lost node")];

pub(super) fn describe(has_ledger: bool, has_cluster: bool) -> Value {
    let routes = ROUTES.iter().chain(if has_ledger { LEDGER_ROUTES } else { &[] });
    let routes = routes.chain(if has_cluster { CLUSTER_ROUTES } else { &[] });
    json!({ "name": "bidtally", "routes": Value::from_iter(routes.copied()) })
}
