//! The ledger's routes: accounts, lists, devices, errors and scopes.

use serde_json::{Value, json};

use crate::books::*;
use crate::serve_wire::Wire;
use crate::server::*;

#[test]
fn deposits_and_adjustments_count_once_and_show_in_the_statement() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    assert_eq!(server.put("accounts/acme", json!({ "prepaid": true }))["balance"], "0");
    assert_eq!(server.hold("a0", "", "1")["reason"], "balance");
    let deposit = |amount| {
        server.ask("POST", "accounts/acme/deposits", json!({ "id": "invoice-7", "amount": amount }))
    };
    let credit = json!({ "id": "credit-3", "campaign": "c1", "amount": "-12", "reason": "fraud" });
    server.book([impression("a1", "10000"), impression("a2", "10000")]);
    for balance in ["480", "492"] {
        assert_eq!(deposit("500").gives(200).json().unwrap()["balance"], balance);
        let reply = server.ask("POST", "accounts/acme/adjustments", credit.clone()).gives(200);
        assert_eq!(reply.json().unwrap()["balance"], "492");
    }
    deposit("501").fails(409, "invoice-7");
    server.has_totals(json!({ "media_cost": "20", "spend": "8" }));
    server.flush();
    assert_eq!(spend_by_campaign(&folder.rows("out"))["c1"], (2, 0, "8".into()));

    let statement = |query| server.get(&format!("accounts/acme/statement{query}")).to_string();
    for (query, is_listed) in [("", true), ("?from=2020-01-01", true), ("?to=2020-01-01", false)] {
        let listed = ["invoice-7", "credit-3"].map(|id| statement(query).contains(id));
        assert_eq!(listed, [is_listed; 2], "{query}: {}", statement(query));
    }
}

#[test]
fn a_catalog_that_lists_a_deposit_twice_changes_nothing() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    let deposit = |amount| json!({ "id": "invoice-7", "amount": amount });
    let post = |deposits: Value| {
        let accounts =
            json!({ "a": { "deposits": [deposit("1")] }, "b": { "deposits": deposits } });
        server.ask("POST", "catalog", json!({ "accounts": accounts }))
    };
    for second in ["5", "6"] {
        let twice = post(json!([deposit("5"), deposit(second)]));
        twice.fails(400, "accounts.b.deposits: the id \"invoice-7\" is listed twice");
        assert_eq!(server.get("ledger")["accounts"], 0);
    }
    // Each account has ids of its own.
    post(json!([deposit("5")])).gives(200);
    assert_eq!(server.get("accounts/a")["balance"], "1");
    assert_eq!(server.get("accounts/b")["balance"], "5");
}

#[test]
fn a_catalog_that_conflicts_with_the_books_changes_nothing() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    let post = |prepaid, amount, owner| {
        let deposits = [json!({ "id": "invoice-7", "amount": amount })];
        let accounts = json!({ "a": { "prepaid": prepaid, "deposits": deposits }, "b": {} });
        let campaigns = json!({ "c": { "account": owner } });
        server.ask("POST", "catalog", json!({ "accounts": accounts, "campaigns": campaigns }))
    };
    post(true, "5", "a").gives(200);
    post(false, "6", "a").fails(409, "was used for a deposit of 5");
    post(false, "5", "b").fails(409, "belongs to account \"a\"");
    assert_eq!(server.get("accounts/a")["prepaid"], true);
}

#[test]
fn events_of_an_unknown_campaign_wait_in_sight_until_it_is_put() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    server.book([impression("a1", "1"), impression("a2", "2")]);
    server.api("GET", "/v1/campaigns/c1").fails(404, "unknown campaign `c1`; 2 events wait for it");
    assert_has(&server.get("ledger"), json!({ "waiting": { "campaigns": { "c1": 2 } } }));
    assert_eq!(server.hold("a3", "", "1")["reason"], "unknown_campaign");
    server.put("accounts/acme", json!({}));
    let campaign = server.put_campaign("c1", json!({}));
    assert_has(&campaign, json!({ "status": "active", "totals": { "spend": "0.003" } }));
}

#[test]
fn decide_takes_integer_ids_as_their_digits() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    server.put_campaign("42", json!({ "caps": [{ "impressions": 1, "per": "1h" }] }));
    let decide = |mut question: Value| {
        question["candidates"] = json!([{ "campaign": 42, "price": "2" }]);
        server.ask("POST", "decide", question).gives(200).json().unwrap()["decisions"][0].take()
    };
    let held = decide(json!({ "auction": u64::MAX, "exchange": 3, "device": -7, "hold": true }));
    assert_eq!(held, json!({ "campaign": "42", "allow": true, "held": true }));
    assert_eq!(decide(json!({ "device": "-7" }))["reason"], "frequency_cap");
    assert_eq!(decide(json!({ "auction": null, "device": null }))["allow"], true);
    assert_eq!(server.get("campaigns/42")["held"], "0.002");
    server.book([event("loss", u64::MAX, json!({ "campaign": "42", "exchange": "3" }))]);
    assert_eq!(server.get("campaigns/42")["held"], "0");

    for id in ["1.0", "1e3", "-0", "18446744073709551616"] {
        let body = format!(r#"{{"auction": {id}, "candidates": []}}"#);
        server.api("POST", "/v1/decide").body(body).fails(400, "auction: this id is not a plain");
    }
}

#[test]
fn lists_are_paged_and_ids_are_percent_decoded() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    server.put("accounts/other", json!({}));
    server.put("campaigns/z", json!({ "account": "other" }));
    assert_eq!(server.put_campaign("a%2Fb%20caf%C3%A9+1", json!({}))["id"], "a/b café+1");
    let page = |name: &str, query: &str| {
        let page = server.get(&format!("{name}?{query}"));
        let ids = page[name].as_array().unwrap().iter().map(|item| item["id"].clone());
        json!([Value::from_iter(ids), page["next"]])
    };
    assert_eq!(page("campaigns", "limit=2"), json!([["a/b café+1", "c1"], "c1"]));
    assert_eq!(page("campaigns", "limit=2&after=c1"), json!([["z"], null]));
    assert_eq!(page("campaigns", "account=other"), json!([["z"], null]));
    assert_eq!(page("accounts", ""), json!([["acme", "other"], null]));
}

#[test]
fn a_forgotten_device_is_no_longer_capped_even_after_a_crash() {
    let folder = folder_for(LEDGER, "");
    let server =
        Server::with_campaign(&folder, json!({ "caps": [{ "impressions": 1, "per": "7d" }] }));
    let devices = ["6D92078A-8246-4BA4-AE5B-76104861E7DC", "d2"];
    server.book(devices.map(|id| event("impression", id, json!({ "price": "1", "device": id }))));
    assert_eq!(server.hold("a1", devices[0], "1")["reason"], "frequency_cap");
    server.api("DELETE", &format!("/v1/devices/{}", devices[0])).gives(200);
    server.kill();
    let server = Server::start(&folder);
    assert_eq!(
        devices.map(|id| server.hold(format!("to-{id}"), id, "1")["allow"] == true),
        [true, false]
    );
    server.has_totals(json!({ "impressions": 2, "spend": "0.002" }));
}

#[test]
fn a_bad_request_names_its_cause_and_changes_nothing() {
    let folder = folder_for(LEDGER, "body_timeout = '1s'");
    let server = Server::with_campaign(&folder, json!({}));
    server.put("accounts/other", json!({}));
    let before = server.get("campaigns");
    let long = format!("{{{}}}", " ".repeat(70_000));
    let half_good = r#"{"campaigns": {
        "a": {"account": "acme"}, "b": {"account": "acme", "budget": {"daily": "-1"}}}}"#;
    for (request, body, status, cause) in [
        ("PUT campaigns/c1", "", 400, "must be a JSON object"),
        ("PUT campaigns/c1", "{\"account\": ", 400, "not valid JSON"),
        ("PUT campaigns/c1", "{}", 400, "missing field `account`"),
        ("PUT accounts/acme", "{} {}", 400, "not valid JSON"),
        ("PUT campaigns/c1", r#"{"account": "acme", "budgit": {}}"#, 400, "budgit"),
        (
            "PUT campaigns/c1",
            r#"{"account": "acme", "budget": {"daily": 1.5}}"#,
            400,
            "budget.daily",
        ),
        ("PUT campaigns/c1", r#"{"account": "acme", "timezone": "Mars"}"#, 400, "Mars"),
        ("PUT campaigns/c1", r#"{"account": "other"}"#, 409, "acme"),
        ("PUT campaigns/%FF", r#"{"account": "acme"}"#, 400, "not UTF-8"),
        ("PUT campaigns/c1", &long, 413, "this route"),
        ("POST catalog", half_good, 400, "campaigns.b: `budget.daily`"),
        ("POST decide", r#"{"candidates": [{"campaign": []}]}"#, 400, "candidates[0].campaign"),
        ("POST accounts/nobody/deposits", r#"{"id": "1", "amount": "1"}"#, 404, "nobody"),
        ("GET accounts/nobody", "", 404, "unknown account `nobody`"),
        ("GET accounts/acme/statement?from=monday", "", 400, "`from`"),
        ("GET accounts?limit=0", "", 400, "`limit`"),
        ("GET campaigns?limit=few", "", 400, "limit"),
        ("GET campaigns?afer=c1", "", 400, "afer"),
        ("GET campaigns/c1/disputes?after=a1", "", 400, "`after`"),
        ("GET campaigns/c1/disputes?limit=0", "", 400, "`limit`"),
        ("GET campaigns/nobody/disputes", "", 404, "unknown campaign `nobody`"),
        ("POST campaigns/c1/reversals", r#"{"id": "1", "type": "bid"}"#, 400, "`type` must be"),
        ("POST campaigns/c1/settlements", r#"{"id": "1", "auction": "a"}"#, 400, "`price`"),
        ("DELETE ledger/waiting", "", 400, "`campaign`"),
        ("GET accounts/acme/more", "", 404, "no such route"),
        ("GET decide", "", 405, "only POST"),
        ("DELETE campaigns/c1", "", 405, "GET, HEAD, PUT, PATCH"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        for protocol in PROTOCOLS {
            let call = server.api(method, &format!("/v1/{path}")).protocol(protocol);
            call.body(body).fails(status, cause);
        }
    }
    assert_eq!(server.get("campaigns"), before);

    // A connection outlives a request with a body, but not one whose body never ends.
    let head = "POST /v1/catalog HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{";
    let mut wire = Wire::open(&server.api);
    wire.send(format!("{head}}}")).expect(200, "");
    wire.send(head).expect(408, "body_timeout");
}

#[test]
fn without_a_ledger_its_routes_say_so() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    server.api("GET", "/v1/campaigns").fails(404, "no `[ledger]`");
    server.ask("POST", "decide", json!({})).fails(404, "no `[ledger]`");
}

#[test]
fn each_route_needs_its_scope() {
    let scopes = ["ingest", "decide", "read", "admin"];
    let token = |scope| format!("[[tokens]]\ntoken = '{scope}-token'\nscopes = ['{scope}']\n");
    let folder = folder_for(&(LEDGER.to_owned() + &scopes.map(token).concat()), "");
    let server = Server::start(&folder);
    let credit = json!({ "id": "1", "campaign": "c1", "amount": "1", "reason": "test" });
    let question = json!({ "auction": "a1", "candidates": [{ "campaign": "c1", "price": "1" }] });
    for (needed, method, path, body) in [
        ("admin", "PUT", "accounts/acme", json!({})),
        ("admin", "PUT", "campaigns/c1", json!({ "account": "acme" })),
        ("admin", "PATCH", "accounts/acme", json!({})),
        ("admin", "PATCH", "campaigns/c1", json!({})),
        ("admin", "POST", "catalog", json!({})),
        ("admin", "POST", "accounts/acme/deposits", json!({ "id": "2", "amount": "1" })),
        ("admin", "POST", "accounts/acme/adjustments", credit),
        ("admin", "DELETE", "devices/d1", json!({})),
        ("decide", "POST", "decide", question),
        ("read", "GET", "ledger", json!({})),
        ("read", "GET", "accounts", json!({})),
        ("read", "GET", "accounts/acme", json!({})),
        ("read", "GET", "accounts/acme/statement", json!({})),
        ("read", "GET", "campaigns", json!({})),
        ("read", "GET", "campaigns/c1", json!({})),
        ("read", "GET", "campaigns/c1/disputes", json!({})),
    ] {
        let call = server.ask(method, path, body);
        call.fails(401, "needs a token");
        for scope in scopes {
            let status = if scope == needed || scope == "admin" { 200 } else { 403 };
            call.clone().token(&format!("{scope}-token")).gives(status);
        }
    }
    assert!(server.api("GET", "/").gives(200).text().contains("POST /v1/decide"));
    server.post("ledger", "{}").token("admin-token").fails(404, "unknown stream");
}
