//! Every public route of the API listener. `GET /` and `/openapi.json` are made from this.

use bidtally_cluster::api::drain;
use bidtally_ledger::{self as books, Manner};
use bidtally_plan::Scope;
use bidtally_routes::input::{Awaited, DisputePaging, Paging, Period};
use bidtally_routes::ledger::{
    AccountList, Applied, CampaignList, CatalogOptions, DisputeList, Forgotten, Route,
};
use bidtally_routes::totals::{Flushed, expire, query, resend};
use serde_json::{Map, Value, json};

use super::{console, index, metrics, rejects, status};
use crate::openapi::Shape;
use crate::operation::{Operation, health, readiness};

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Takes the id in the path.
    Ledger(fn(String) -> Route),
    Rollups,
    Query,
    Rejects,
    Refusals,
    Flush,
    Expire,
    Backup,
    Drain,
    Resend,
    ResendProgress,
    Status,
    Metrics,
    Describe,
    Index,
    ConsoleFile,
    Probe,
}

/// It is searched in order, so bidders come first.
pub(crate) const OPERATIONS: &[Operation<Action>] = &[
    Operation {
        id: "decide",
        method: "POST",
        path: "/v1/decide",
        scope: Some(Scope::Decide),
        action: Action::Ledger(|_| Route::Decide),
        summary: "says which campaigns may bid, and takes a hold",
        shape: |it| {
            let candidates = json!([{ "campaign": "c1", "price": "2.5" }]);
            let example = json!({ "auction": "a1", "hold": true, "candidates": candidates });
            ledger(it).body::<books::Question>(example).replies::<books::Answer>(200);
        },
    },
    Operation {
        id: "getLedger",
        method: "GET",
        path: "/v1/ledger",
        scope: Some(Scope::Read),
        action: Action::Ledger(|_| Route::Overview),
        summary: "the ledger's counts, and the events that wait",
        shape: |it| _ = ledger(it).replies::<books::Overview>(200),
    },
    Operation {
        id: "dropWaiting",
        method: "DELETE",
        path: "/v1/ledger/waiting",
        scope: Some(Scope::Admin),
        action: Action::Ledger(|_| Route::DropWaiting),
        summary: "drops the events that wait for a campaign",
        shape: |it| _ = ledger(it).query::<Awaited>().replies::<books::Overview>(200).fails(&[409]),
    },
    Operation {
        id: "applyCatalog",
        method: "POST",
        path: "/v1/catalog",
        scope: Some(Scope::Admin),
        action: Action::Ledger(|_| Route::Catalog),
        summary: "changes many accounts and campaigns: takes replace, dry_run",
        shape: |it| {
            let example = json!({ "accounts": { "acme": { "prepaid": true } } });
            ledger(it)
                .query::<CatalogOptions>()
                .body::<books::Catalog>(example)
                .replies::<Applied>(200)
                .fails(&[409]);
        },
    },
    Operation {
        id: "listAccounts",
        method: "GET",
        path: "/v1/accounts",
        scope: Some(Scope::Read),
        action: Action::Ledger(|_| Route::Accounts),
        summary: "lists accounts",
        shape: |it| {
            ledger(it).query::<Paging>().without("account").replies::<AccountList>(200);
            it.replies_as("text/plain").fails(&[422]);
        },
    },
    Operation {
        id: "getAccount",
        method: "GET",
        path: "/v1/accounts/{id}",
        scope: Some(Scope::Read),
        action: Action::Ledger(Route::Account),
        summary: "an account's settings and balance",
        shape: |it| _ = tagged(account(it)).replies::<books::AccountView>(200),
    },
    Operation {
        id: "putAccount",
        method: "PUT",
        path: "/v1/accounts/{id}",
        scope: Some(Scope::Admin),
        action: Action::Ledger(|id| Route::EditAccount(id, Manner::Put)),
        summary: "makes an account, or replaces its settings",
        shape: |it| {
            let example = json!({ "prepaid": true, "caps": [{ "impressions": 3, "per": "24h" }] });
            put(account(it)).body::<books::AccountSettings>(example);
            it.replies::<books::AccountView>(200);
        },
    },
    Operation {
        id: "patchAccount",
        method: "PATCH",
        path: "/v1/accounts/{id}",
        scope: Some(Scope::Admin),
        action: Action::Ledger(|id| Route::EditAccount(id, Manner::Patch)),
        summary: "changes some of an account's settings",
        shape: |it| {
            patch(account(it)).body::<books::AccountPatch>(json!({ "prepaid": true }));
            it.replies::<books::AccountView>(200);
        },
    },
    Operation {
        id: "addDeposit",
        method: "POST",
        path: "/v1/accounts/{id}/deposits",
        scope: Some(Scope::Admin),
        action: Action::Ledger(Route::Deposit),
        summary: "adds money",
        shape: |it| {
            let example = json!({ "id": "invoice-7", "amount": "500" });
            account(it)
                .body::<books::Deposit>(example)
                .replies::<books::AccountView>(200)
                .fails(&[409]);
        },
    },
    Operation {
        id: "addAdjustment",
        method: "POST",
        path: "/v1/accounts/{id}/adjustments",
        scope: Some(Scope::Admin),
        action: Action::Ledger(Route::Adjustment),
        summary: "corrects a campaign's spend",
        shape: |it| {
            let example = json!({ "id": "credit-3", "campaign": "c1", "amount": "-12" });
            account(it)
                .body::<books::Adjustment>(example)
                .replies::<books::AccountView>(200)
                .fails(&[409]);
        },
    },
    Operation {
        id: "getStatement",
        method: "GET",
        path: "/v1/accounts/{id}/statement",
        scope: Some(Scope::Read),
        action: Action::Ledger(Route::Statement),
        summary: "deposits and spend by day of booking",
        shape: |it| _ = account(it).query::<Period>().replies::<books::Statement>(200),
    },
    Operation {
        id: "listCampaigns",
        method: "GET",
        path: "/v1/campaigns",
        scope: Some(Scope::Read),
        action: Action::Ledger(|_| Route::Campaigns),
        summary: "lists campaigns",
        shape: |it| {
            ledger(it).query::<Paging>().replies::<CampaignList>(200);
            it.replies_as("text/plain").fails(&[422]);
        },
    },
    Operation {
        id: "getCampaign",
        method: "GET",
        path: "/v1/campaigns/{id}",
        scope: Some(Scope::Read),
        action: Action::Ledger(Route::Campaign),
        summary: "a campaign's settings, status and totals",
        shape: |it| _ = tagged(campaign(it)).replies::<books::CampaignView>(200),
    },
    Operation {
        id: "putCampaign",
        method: "PUT",
        path: "/v1/campaigns/{id}",
        scope: Some(Scope::Admin),
        action: Action::Ledger(|id| Route::EditCampaign(id, Manner::Put)),
        summary: "makes a campaign, or replaces its settings",
        shape: |it| {
            let example =
                json!({ "account": "acme", "pacing": "even", "budget": { "daily": "100" } });
            put(campaign(it)).body::<books::CampaignSettings>(example);
            it.replies::<books::CampaignView>(200);
        },
    },
    Operation {
        id: "patchCampaign",
        method: "PATCH",
        path: "/v1/campaigns/{id}",
        scope: Some(Scope::Admin),
        action: Action::Ledger(|id| Route::EditCampaign(id, Manner::Patch)),
        summary: "changes some of a campaign's settings",
        shape: |it| {
            let example = json!({ "budget": { "daily": "150" }, "end": null });
            patch(campaign(it)).body::<books::CampaignPatch>(example);
            it.replies::<books::CampaignView>(200);
        },
    },
    Operation {
        id: "addReversal",
        method: "POST",
        path: "/v1/campaigns/{id}/reversals",
        scope: Some(Scope::Admin),
        action: Action::Ledger(Route::Reversal),
        summary: "takes back one booked event",
        shape: |it| {
            let example =
                json!({ "id": "fraud-7", "reason": "a bot", "type": "click", "auction": "a1" });
            campaign(it).body::<books::Reversal>(example).fails(&[409]);
            it.replies::<books::CampaignView>(200);
        },
    },
    Operation {
        id: "listDisputes",
        method: "GET",
        path: "/v1/campaigns/{id}/disputes",
        scope: Some(Scope::Read),
        action: Action::Ledger(Route::Disputes),
        summary: "lists the impressions whose price was not believed",
        shape: |it| _ = campaign(it).query::<DisputePaging>().replies::<DisputeList>(200),
    },
    Operation {
        id: "addSettlement",
        method: "POST",
        path: "/v1/campaigns/{id}/settlements",
        scope: Some(Scope::Admin),
        action: Action::Ledger(Route::Settlement),
        summary: "gives a disputed or unpriced impression its price",
        shape: |it| {
            let example = json!({ "id": "ticket-12", "auction": "a2", "price": "2.5" });
            campaign(it).body::<books::Settlement>(example).fails(&[409]);
            it.replies::<books::CampaignView>(200);
        },
    },
    Operation {
        id: "forgetDevice",
        method: "DELETE",
        path: "/v1/devices/{id}",
        scope: Some(Scope::Admin),
        action: Action::Ledger(Route::ForgetDevice),
        summary: "forgets a device",
        shape: |it| {
            _ = ledger(it).argument("As events spell it.", ["d1"]).replies::<Forgotten>(200)
        },
    },
    Operation {
        id: "listRollups",
        method: "GET",
        path: "/v1/rollups",
        scope: Some(Scope::Read),
        action: Action::Rollups,
        summary: "lists the rollups, with their keys, measures and windows",
        shape: |it| _ = it.replies::<query::RollupList>(200),
    },
    Operation {
        id: "queryRollup",
        method: "GET",
        path: "/v1/rollups/{name}",
        scope: Some(Scope::Read),
        action: Action::Query,
        summary: "a rollup's rows: takes from, to, step, where, by, order, limit, fill, format",
        shape: |it| {
            let names = it.plan.rollups.iter().map(|rollup| rollup.name.as_str());
            it.argument("A rollup of the config.", names).query::<query::Parameters>();
            it.replies::<query::Rows>(200).replies_as("text/csv").replies_as("text/plain");
            for name in query::HEADERS {
                it.sets(200, name, "As the JSON member of that name, and left out if it is empty.");
            }
            for (name, description) in query::READINGS {
                it.sets(200, name, description);
            }
            it.fails(&[422, 500, 502, 504]);
        },
    },
    Operation {
        id: "listRejects",
        method: "GET",
        path: "/v1/streams/{name}/rejects",
        scope: Some(Scope::Read),
        action: Action::Rejects,
        summary: "recent rejects, each with its record and reason, and the stream's refusals",
        shape: |it| _ = it.stream().replies::<rejects::RejectList>(200),
    },
    Operation {
        id: "listRefusals",
        method: "GET",
        path: "/v1/refusals",
        scope: Some(Scope::Read),
        action: Action::Refusals,
        summary: "recent requests that were refused whole, those for no stream too",
        shape: |it| _ = it.replies::<rejects::RefusalList>(200),
    },
    Operation {
        id: "flush",
        method: "POST",
        path: "/v1/flush",
        scope: Some(Scope::Admin),
        action: Action::Flush,
        summary: "publishes everything acknowledged, open windows too",
        shape: |it| _ = it.replies::<Flushed>(200),
    },
    Operation {
        id: "expire",
        method: "POST",
        path: "/v1/expire",
        scope: Some(Scope::Admin),
        action: Action::Expire,
        summary: "says what only an earlier config still keeps, and with `confirm` lets it go",
        shape: |it| _ = it.query::<expire::Parameters>().replies::<expire::Expiry>(200),
    },
    Operation {
        id: "backup",
        method: "POST",
        path: "/v1/backup",
        scope: Some(Scope::Admin),
        action: Action::Backup,
        summary: "streams a copy of a lone node's data folder, for `bidtally backup`",
        shape: |it| _ = it.replies_as("application/octet-stream").fails(&[409]),
    },
    Operation {
        id: "drain",
        method: "POST",
        path: "/v1/drain",
        scope: Some(Scope::Admin),
        action: Action::Drain,
        summary: "retires an edge, moves a source, or forgets a lost node",
        shape: |it| {
            it.about("Only in a cluster: a lone node answers 409.")
                .body::<drain::Order>(serde_json::json!({ "node": "edge-2", "to": "edge-1" }))
                .body_is_optional()
                .replies::<drain::LostReport>(200)
                .replies::<drain::Report>(200)
                .replies::<drain::Report>(202)
                .fails(&[404, 409, 502]);
        },
    },
    Operation {
        id: "resend",
        method: "POST",
        path: "/v1/resend",
        scope: Some(Scope::Admin),
        action: Action::Resend,
        summary: "has stored windows written to a sink again",
        shape: |it| {
            let example = serde_json::json!({ "sink": "csv", "from": "2026-01-05" });
            it.body::<resend::Order>(example).replies::<resend::Report>(200).fails(&[404, 503]);
        },
    },
    Operation {
        id: "getResend",
        method: "GET",
        path: "/v1/resend",
        scope: Some(Scope::Read),
        action: Action::ResendProgress,
        summary: "how many windows a sink has yet to be sent again: takes sink",
        shape: |it| {
            _ = it.query::<resend::Asked>().replies::<resend::Progress>(200).fails(&[404, 503])
        },
    },
    Operation {
        id: "getStatus",
        method: "GET",
        path: "/v1/status",
        scope: Some(Scope::Read),
        action: Action::Status,
        summary: "the state of streams, sources, sinks and connections",
        shape: |it| _ = it.replies::<status::ServerStatus>(200).fails(&[500]),
    },
    Operation {
        id: "getMetrics",
        method: "GET",
        path: "/metrics",
        scope: Some(Scope::Read),
        action: Action::Metrics,
        summary: "metrics for Prometheus",
        shape: |it| _ = it.replies_as(metrics::CONTENT_TYPE).fails(&[500]),
    },
    Operation {
        id: "getOpenApi",
        method: "GET",
        path: "/openapi.json",
        scope: Some(Scope::Read),
        action: Action::Describe,
        summary: "describes every route, in OpenAPI 3.1",
        shape: |it| _ = it.replies::<Map<String, Value>>(200),
    },
    Operation {
        id: "getIndex",
        method: "GET",
        path: "/",
        scope: None,
        action: Action::Index,
        summary: "lists the routes, or with `Accept: text/html` gives the console",
        shape: |it| _ = it.replies::<index::Index>(200).replies_as("text/html").fails(&[403, 503]),
    },
    Operation {
        id: "getConsoleFile",
        method: "GET",
        path: "/console/{file}",
        scope: None,
        action: Action::ConsoleFile,
        summary: "a file of the console",
        shape: |it| console::shape(it, ""),
    },
    Operation {
        id: "getChartFile",
        method: "GET",
        path: "/console/vendor/uplot/{file}",
        scope: None,
        action: Action::ConsoleFile,
        summary: "a file of the console's chart library",
        shape: |it| console::shape(it, "vendor/uplot/"),
    },
    health(Action::Probe),
    readiness(Action::Probe),
];

/// A server that keeps no ledger answers 404, and in a cluster another node may hold the books.
fn ledger<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    it.fails(&[404, 502])
}

fn account<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    ledger(it).argument("The account's id.", ["acme"])
}

fn campaign<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    ledger(it).argument("The campaign's id.", ["c1"])
}

fn tagged<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    it.sets(200, "ETag", "Stands for the settings, and not for the figures.")
}

fn edit<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    let about = "The `ETag` that the settings must still have, or `*` for any.";
    tagged(it).takes("header", "If-Match", about, json!({ "type": "string" })).fails(&[409, 412])
}

fn put<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    let about = "With `*`, it only makes a new one.";
    edit(it).takes("header", "If-None-Match", about, json!({ "type": "string" })).about(
        "It also takes a `GET`'s reply. Without `If-Match`, one that would drop a safeguard or \
         the pricing by leaving it out gets a 409.",
    )
}

fn patch<'a, 'b>(it: &'a mut Shape<'b>) -> &'a mut Shape<'b> {
    edit(it).about("A JSON merge patch: what it leaves out stays, and `null` removes a setting.")
}
