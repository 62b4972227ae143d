//! `PATCH`, `PUT`, `If-Match` and catalogs: a change drops no safeguard.

use std::thread;

use bidtally_client::http::Call;
use serde_json::{Value, json};

use crate::books::*;
use crate::server::*;

fn guarded() -> Value {
    json!({
        "pricing": { "model": "cpi", "rate": "2" }, "budget": { "daily": "10", "lifetime": "90" },
        "caps": [{ "impressions": 3, "per": "24h" }], "pacing": "even",
    })
}

#[track_caller]
fn etag(call: Call) -> String {
    call.gives(200).header("etag").unwrap().to_owned()
}

#[test]
fn a_patch_changes_only_what_it_names_even_after_a_crash() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, guarded());
    let patch = |path, body| server.ask("PATCH", path, body);
    let pause = patch("campaigns/c1", json!({ "paused": true, "budget": { "lifetime": null } }));
    let tag = etag(pause.header("content-type", "application/merge-patch+json"));
    patch("accounts/acme", json!({ "prepaid": true })).gives(200);
    patch("accounts/acme", json!({ "caps": guarded()["caps"] })).gives(200);
    for (path, body, status, cause) in [
        ("campaigns/c2", json!({ "account": "acme" }), 404, "no campaign \"c2\""),
        ("accounts/other", json!({}), 404, "no account \"other\""),
        ("campaigns/c1", json!({ "account": "other" }), 409, "belongs to account \"acme\""),
        ("campaigns/c1", json!({ "budget": null }), 400, "needs `budget.daily`"),
        ("campaigns/c1", json!({ "budget": { "dayly": null } }), 400, "`dayly`"),
        ("campaigns/c1", json!({ "status": "active" }), 400, "`status`"),
        ("accounts/acme", json!({ "balance": "5" }), 400, "`balance`"),
        ("campaigns/c1", json!([{ "op": "remove", "path": "/end" }]), 400, "a JSON object"),
    ] {
        patch(path, body).fails(status, cause);
    }
    server.kill();

    let server = Server::start(&folder);
    let mut expected = guarded();
    (expected["paused"], expected["budget"]["lifetime"]) = (true.into(), Value::Null);
    assert_has(&server.get("campaigns/c1"), expected);
    assert_has(&server.get("accounts/acme"), json!({ "prepaid": true, "caps": guarded()["caps"] }));
    assert_eq!(etag(server.api("GET", "/v1/campaigns/c1")), tag);
}

#[test]
fn a_put_takes_a_reply_back_and_drops_nothing_unasked() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, guarded());
    server.put("accounts/acme", json!({ "prepaid": true }));
    server.book([impression("a1", "2"), event("conversion", "a1", json!({}))]);
    let mut account = server.get("accounts/acme");
    account["caps"] = guarded()["caps"].take();
    assert_eq!(server.put("accounts/acme", account.clone()), account);
    let mut campaign = server.get("campaigns/c1");
    campaign["budget"]["daily"] = "20".into();
    assert_eq!(server.put("campaigns/c1", campaign.clone())["budget"], campaign["budget"]);
    campaign["pausd"] = true.into();
    server.ask("PUT", "campaigns/c1", campaign).fails(400, "`pausd`");

    let pause = server.ask("PUT", "campaigns/c1", json!({ "account": "acme", "paused": true }));
    pause.fails(409, "`budget.daily`, `budget.lifetime`, `caps`, `pacing`, `pricing.model`");
    server.ask("PUT", "accounts/acme", json!({})).fails(409, "`caps`, `prepaid`");
    assert_has(&server.get("campaigns/c1"), json!({ "paused": false, "pacing": "even" }));
    pause.clone().header("if-none-match", "*").fails(412, "exists already");
    pause.header("if-match", &etag(server.api("GET", "/v1/campaigns/c1"))).gives(200);
    let bare = json!({ "paused": true, "caps": [], "pricing": { "model": "media" } });
    assert_has(&server.get("campaigns/c1"), bare);
    server.has_totals(json!({ "spend": "2" }));
}

#[test]
fn of_saves_with_one_etag_only_one_wins() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, guarded());
    let save = |daily: usize, tag: &str| {
        let patch = json!({ "budget": { "daily": daily } });
        server.ask("PATCH", "campaigns/c1", patch).header("if-match", tag)
    };
    let mut tag = String::new();
    for round in 1..=10 {
        tag = etag(server.api("GET", "/v1/campaigns/c1"));
        server.book([impression(round, "1")]);
        let statuses = thread::scope(|scope| {
            let calls = [0, 1, 2, 3].map(|at| save(100 * round + at, &tag));
            let saves = calls.map(|call| scope.spawn(move || call.send().unwrap().status));
            saves.map(|save| save.join().unwrap())
        });
        assert_eq!(statuses.iter().filter(|status| **status == 412).count(), 3, "{statuses:?}");
        let winner = 100 * round + statuses.iter().position(|status| *status == 200).unwrap();
        assert_eq!(server.get("campaigns/c1")["budget"]["daily"], winner.to_string());
    }
    // An unset variable gives an empty header, which must not pass for none.
    for stale in [tag.as_str(), ""] {
        save(1, stale).fails(412, "has changed");
    }
    let tag = etag(server.api("GET", "/v1/campaigns/c1"));
    save(1, &format!("\"other\", W/{tag}")).gives(200);
}

#[test]
fn a_catalog_changes_what_it_names_and_all_or_nothing() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, guarded());
    server.put("accounts/acme", json!({ "prepaid": true }));
    let mut catalog = json!({
        "accounts": { "acme": { "deposits": [{ "id": "1", "amount": "5" }] }, "new": {} },
        "campaigns": { "c1": { "paused": true }, "c2": { "account": "nobody" } },
    });
    let books = || ["accounts", "campaigns"].map(|list| server.get(list));
    let before = books();
    server.ask("POST", "catalog", catalog.clone()).fails(400, "campaigns.c2: there is no account");
    catalog["campaigns"]["c2"]["account"] = "new".into();
    let post = |query| server.ask("POST", &format!("catalog{query}"), catalog.clone());
    post("?dryrun=true").fails(400, "`dryrun`");
    let foreseen = post("?dry_run=true").gives(200).json().unwrap()["changes"].take();
    assert_eq!((books(), foreseen.as_array().unwrap().len()), (before, 4));

    assert_has(
        &post("").gives(200).json().unwrap(),
        json!({ "campaigns": 2, "changes": foreseen }),
    );
    assert_has(&server.get("accounts/acme"), json!({ "prepaid": true, "balance": "5" }));
    assert_has(&server.get("campaigns/c1"), guarded());
    post("?replace=true").gives(200);
    assert_has(&server.get("accounts/acme"), json!({ "prepaid": false, "balance": "5" }));
    assert_has(&server.get("campaigns/c1"), json!({ "paused": true, "pacing": "asap" }));
}
