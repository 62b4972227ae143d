//! One script for a lone node and for a cluster, which must answer alike.

use std::cell::Cell;

use super::*;
use crate::books::{event, lines};
use crate::server::{Server, folder_for};

/// Each request goes to the lone node, and to the cluster's next node.
struct Twins<'a> {
    lone: &'a Server<'a>,
    nodes: [&'a Node<'a>; 3],
    turn: Cell<usize>,
}

/// The status, the body less the times of booking, and the `ETag`.
fn send(server: &Server, request: &str, body: &Value) -> (u16, String, Option<String>) {
    let (request, if_match) = request.split_once(" if ").unwrap_or((request, ""));
    let (method, path) = request.split_once(' ').unwrap();
    let call = server.ask(method, path, body.clone()).timeout(PATIENCE);
    let call = if if_match.is_empty() { call } else { call.header("if-match", if_match) };
    let reply = call.send().unwrap();
    assert_eq!(reply.header("content-type"), Some("application/json"));
    let text = reply.text();
    let mut pieces = text.split("\"booked_at\":\"");
    let first = pieces.next().unwrap().to_owned();
    let text = pieces.fold(first, |all, piece| all + piece.split_once('"').unwrap().1);
    (reply.status, text, reply.header("etag").map(String::from))
}

impl Twins<'_> {
    fn next(&self) -> &Server<'_> {
        self.nodes[self.turn.replace(self.turn.get() + 1) % 3]
    }

    #[track_caller]
    fn ask(&self, request: &str, body: Value, status: u16) -> Value {
        let expected = send(self.lone, request, &body);
        assert_eq!(expected.0, status, "{request}: {}", expected.1);
        assert_eq!(send(self.next(), request, &body), expected, "{request} {body}");
        expected.1.parse().unwrap_or_default()
    }

    #[track_caller]
    fn get(&self, path: &str, status: u16) -> Value {
        self.ask(&format!("GET {path}"), json!({}), status)
    }

    #[track_caller]
    fn book(&self, events: &[Value]) {
        self.lone.book(events.to_vec());
        // The last node is no edge.
        let edge = self.nodes[self.turn.get() % 2];
        edge.post("events", lines(events.to_vec())).gives(200);
        self.settle();
    }

    /// Waits out the cluster's lag.
    #[track_caller]
    fn settle(&self) {
        let expected = self.lone.get("ledger");
        eventually("the books agree", || {
            let seen = self.next().get("ledger");
            if seen == expected { Ok(()) } else { Err(format!("{seen} is not {expected}")) }
        });
    }
}

fn shown(campaign: &str, auction: &str, price: &str) -> Value {
    event("impression", auction, json!({ "campaign": campaign, "price": price, "device": "d1" }))
}

#[test]
fn every_route_answers_as_a_lone_node_does() {
    let mut cluster = Cluster::new(&plan());
    cluster.keys = "decide_timeout = '20s'".into();
    let (mut a, mut b) = (cluster.start("a", BOTH), cluster.start("b", MERGER));
    let edge = cluster.start("edge", EDGE);
    cluster.wait_until_serving(&[&a, &b, &edge]);
    let folder = folder_for(&plan(), "threads = 1");
    let lone = Server::start(&folder);
    let accounts = [0, 1, 2, 3].map(|shard| id_in(shard, "account"));

    let twins = Twins { lone: &lone, nodes: [&a, &edge, &b], turn: Cell::new(0) };
    catalogs(&twins, &accounts);
    refusals(&twins, &accounts);
    edits(&twins, &accounts);
    waiting_events(&twins, &accounts);
    decisions(&twins);
    corrections(&twins, &accounts);
    reads(&twins, &accounts);
    odd_questions(&twins, &accounts);
    a_catalog_of_several_calls(&twins);
    a_race_for_one_campaign(twins.nodes, &accounts);
    a_race_of_saves(twins.nodes);

    // With no merger left, nothing is passed off as a whole answer.
    a.kill();
    b.kill();
    assert_eq!(decide(&edge, "late", &["c0", "c1"]), ["unavailable"; 2]);
    let account = format!("PUT accounts/{}", accounts[2]);
    let requests = ["GET ledger", "GET campaigns", "DELETE devices/d1", &account];
    together(requests.len(), |at| {
        let (method, path) = requests[at].split_once(' ').unwrap();
        let shard = if method == "PUT" { "ledger-002 is unavailable" } else { "ledger-00" };
        let reply = edge.ask(method, path, json!({})).timeout(PATIENCE).fails(503, shard);
        assert_eq!(reply.header("retry-after"), Some("1"));
    });
}

/// Makes the campaigns `c0` to `c3`, one in each shard.
fn catalogs(twins: &Twins, [w, x, y, z]: &[String; 4]) {
    twins.get("accounts", 200);
    let deposits = json!([{ "id": "invoice-7", "amount": "500" }]);
    let catalog = json!({
        "accounts": { w: { "prepaid": true, "deposits": deposits }, x: {}, y: {} },
        "campaigns": {
            "c0": { "account": w, "paused": true },
            // Room for one hold, beside an impression that will wait for a rate.
            "c1": { "account": x, "budget": { "daily": "5" } },
            "c2": { "account": y, "caps": [{ "impressions": 1, "per": "1h" }] },
        },
    });
    twins.ask("POST catalog", catalog.clone(), 200);
    twins.ask("POST catalog", catalog, 200);
    twins.ask(&format!("PUT accounts/{z}"), json!({}), 200);
    twins.ask("PUT campaigns/c3", json!({ "account": z, "pricing": { "margin": "0.2" } }), 200);
    twins.ask("PUT campaigns/a%2Fb%20caf%C3%A9", json!({ "account": z }), 200);
    twins.ask(&format!("POST accounts/{x}/deposits"), json!({ "id": "1", "amount": "7" }), 200);
    let charge = json!({ "id": "1", "campaign": "c3", "amount": "1", "reason": "a fee" });
    twins.ask(&format!("POST accounts/{z}/adjustments"), charge, 200);
}

fn refusals(twins: &Twins, [w, x, y, z]: &[String; 4]) {
    let of = |account: &str| json!({ "account": account });
    twins.ask("PUT campaigns/c1", of(y), 409);
    twins.ask("PUT campaigns/c1", of("nobody"), 409);
    twins.ask("PUT campaigns/new1", of("nobody"), 400);
    twins.ask("PUT campaigns/new1", json!({ "account": x, "timezone": "Mars" }), 400);
    twins.ask("PUT accounts/a%0Ab", json!({}), 400);
    twins.ask("POST accounts/nobody/deposits", json!({ "id": "1", "amount": "1" }), 404);
    twins.ask(&format!("POST accounts/{x}/deposits"), json!({ "id": "1", "amount": "8" }), 409);
    for (account, campaign, status) in [(&**x, "c3", 409), (x, "c9", 400), ("nobody", "c3", 404)] {
        let credit = json!({ "id": "2", "campaign": campaign, "amount": "-1" });
        twins.ask(&format!("POST accounts/{account}/adjustments"), credit, status);
    }

    // A conflict in one shard changes no other.
    let (prepaid, reused) =
        (json!({ "prepaid": true }), json!([{ "id": "invoice-7", "amount": 1 }]));
    let accounts = json!({ w: { "deposits": reused }, z: prepaid });
    twins.ask("POST catalog", json!({ "accounts": accounts, "campaigns": { "new2": of(x) } }), 409);
    let campaigns = json!({ "c1": of(y), "new3": of(x), "z": of("nobody") });
    twins.ask("POST catalog", json!({ "accounts": { z: prepaid }, "campaigns": campaigns }), 409);
    // So does any other refusal. Of several, the first is given.
    let campaigns = json!({ "b": of("fresh"), "new4": of("nobody"), "new5": of(x), "z": {} });
    twins.ask("POST catalog", json!({ "accounts": { "fresh": {} }, "campaigns": campaigns }), 400);
    let campaigns = json!({ "c1": { "paused": true }, "c2": { "pacing": "even" } });
    twins.ask("POST catalog", json!({ "campaigns": campaigns }), 400);
    let campaigns = json!({ "new5": of("fresh"), "c1": { "paused": true } });
    let catalog = json!({ "accounts": { "fresh": {} }, "campaigns": campaigns });
    twins.ask("POST catalog?dry_run=true", catalog, 200);
    assert_eq!(twins.get("campaigns/c1", 200)["paused"], false);
    for path in ["accounts/fresh", "campaigns/b", "campaigns/new5"] {
        twins.get(path, 404);
    }

    // None of those has tied a campaign to an account.
    let campaigns = (1..=5).map(|number| (format!("new{number}"), of(z)));
    twins.ask("POST catalog", json!({ "campaigns": Value::from_iter(campaigns) }), 200);
    for path in ["accounts/nobody", "accounts/nobody/statement", "campaigns/nobody"] {
        twins.get(path, 404);
    }
    for path in ["accounts?limit=0", "accounts?account=a", "accounts/nobody/statement?from=x"] {
        twins.get(path, 400);
    }
}

fn edits(twins: &Twins, [w, x, ..]: &[String; 4]) {
    let settings = json!({ "account": x, "budget": { "daily": "3" }, "app": "game" });
    twins.ask("PUT campaigns/edited", settings, 200);
    let tag = send(twins.lone, "GET campaigns/edited", &json!({})).2.unwrap();
    for status in [200, 412, 412, 412] {
        twins.ask(&format!("PATCH campaigns/edited if {tag}"), json!({ "app": null }), status);
    }
    twins.ask("PUT campaigns/edited", json!({ "account": x, "paused": true }), 409);
    twins.ask("PUT campaigns/edited", twins.get("campaigns/edited", 200), 200);
    twins.ask("PATCH campaigns/edited", json!({ "account": w }), 409);
    twins.ask(&format!("PUT accounts/{w}"), json!({}), 409);
    twins.ask(&format!("PATCH accounts/{w} if {tag}"), json!({}), 412);
    twins.ask(&format!("PATCH accounts/{w}"), json!({ "caps": null }), 200);
    for patch in [json!({}), json!({ "account": x })] {
        twins.ask("PATCH campaigns/nobody", patch, 404);
    }
    twins.ask("PUT campaigns/nobody if *", json!({ "account": x }), 412);

    let deposits = json!([{ "id": "invoice-8", "amount": "1" }]);
    let campaigns = json!({ "edited": { "paused": true }, "new1": { "app": "game" } });
    let catalog = json!({ "accounts": { w: { "deposits": deposits } }, "campaigns": campaigns });
    let changes = |request, catalog| twins.ask(request, catalog, 200)["changes"].take();
    assert_eq!(changes("POST catalog", catalog).as_array().unwrap().len(), 3);
    assert_eq!(twins.get(&format!("accounts/{w}"), 200)["prepaid"], true);
    let reset = changes("POST catalog?replace=true", json!({ "campaigns": { "edited": {} } }));
    assert_eq!(reset[0]["settings"][0], json!({ "name": "budget.daily", "from": "3", "to": null }));
}

/// One campaign's events wait in its account's shard, and the other's must move.
fn waiting_events(twins: &Twins, accounts: &[String; 4]) {
    let early = [0, 1].map(|shard| id_in(shard, "early"));
    let mut events: Vec<_> =
        early.iter().flat_map(|id| ["a1", "a2", "a1"].map(|at| shown(id, at, "2"))).collect();
    events.push(event("impression", "a1", json!({ "price": "1", "currency": "XXX" })));
    events.extend([shown("c2", "a1", "1.5"), shown("c3", "a1", "2.5")]);
    twins.book(&events);
    for id in &early {
        let missing = twins.get(&format!("campaigns/{id}"), 404);
        assert_eq!(missing["error"], format!("unknown campaign `{id}`; 3 events wait for it"));
        // Only a lone node has booked them by the reply.
        for server in [twins.lone, twins.next()] {
            server.put(&format!("campaigns/{id}"), json!({ "account": accounts[0] }));
        }
    }
    twins.book(&early.each_ref().map(|id| shown(id, "a2", "2")));
    for id in &early {
        let totals = json!({ "impressions": 2, "duplicates": 2, "spend": "0.004" });
        assert_has(&twins.get(&format!("campaigns/{id}"), 200)["totals"], totals);
    }
}

fn decisions(twins: &Twins) {
    let ask = |auction: &str, hold: bool, campaigns: &[&str]| {
        let candidates = campaigns.iter().map(|id| json!({ "campaign": id, "price": "2000" }));
        let candidates = Value::from_iter(candidates);
        let question =
            json!({ "auction": auction, "device": "d1", "hold": hold, "candidates": candidates });
        twins.ask("POST decide", question, 200)["decisions"].take()
    };
    let all = ["c0", "nobody", "c2", "c1", "c3"];
    ask("b0", false, &all);
    for (auction, holder) in [("b1", 3), ("b1", 3), ("b2", 4), ("b2", 4), ("b1", 3)] {
        assert_eq!(ask(auction, true, &all)[holder]["held"], true);
    }
    assert_eq!(ask("b1", true, &["c3", "c1"])[1]["held"], true);
    for campaigns in [&["c3", "new1"][..], &["nobody"], &[]] {
        ask("b3", true, campaigns);
    }
    twins.book(&[event("loss", "b1", json!({}))]);
    twins.ask("DELETE devices/d1", json!({}), 200);
    assert_eq!(ask("b4", true, &all)[2]["held"], true);
    twins.ask("POST decide", json!({ "hold": true, "candidates": [] }), 400);
    twins.ask("POST decide", json!({ "stage": "take", "candidates": [] }), 400);
}

/// The campaign's own id is in another shard than its account, where a request could go astray.
fn corrections(twins: &Twins, [_, x, ..]: &[String; 4]) {
    let (id, never_made) = (id_in(2, "corrected"), id_in(3, "never"));
    let time = jiff::Timestamp::now().to_string();
    twins.ask(&format!("PUT campaigns/{id}"), json!({ "account": x }), 200);
    let prices = [("a1", "2000"), ("a2", "3000"), ("a3", "2500000"), ("a4", "2500000")];
    let mut events = Vec::from(prices.map(|(auction, price)| shown(&id, auction, price)));
    events.iter_mut().for_each(|event| event["ts"] = time.as_str().into());
    events.extend([shown(&never_made, "a1", "1"), shown(&never_made, "a2", "1")]);
    twins.book(&events);

    let page = twins.get(&format!("campaigns/{id}/disputes?limit=1"), 200);
    let rest = format!("campaigns/{id}/disputes?after={}", page["next"].as_str().unwrap());
    assert_eq!(twins.get(&rest, 200)["disputes"][0]["auction"], "a4");
    let settlement = json!({ "id": "s", "auction": "a3", "price": "500" });
    let reversal = json!({ "id": "r", "type": "impression", "auction": "a1" });
    for (campaign, status) in [(&id, 200), (&id, 200), (&id, 200), (&never_made, 404)] {
        twins.ask(&format!("POST campaigns/{campaign}/settlements"), settlement.clone(), status);
        twins.ask(&format!("POST campaigns/{campaign}/reversals"), reversal.clone(), status);
    }
    let credit = json!({ "id": "dated", "campaign": id, "amount": "-1", "time": time });
    twins.ask(&format!("POST accounts/{x}/adjustments"), credit, 200);
    let totals = json!({ "impressions": 3, "disputed": 1, "spend": "2.5" });
    assert_has(&twins.get(&format!("campaigns/{id}"), 200)["totals"], totals);

    twins.get(&format!("campaigns/{never_made}/disputes"), 404);
    // An event of `c1` waits for a rate, in its account's shard.
    for (campaign, dropped) in [(&*never_made, 2), ("c1", 3), ("nobody", 3)] {
        let ledger =
            twins.ask(&format!("DELETE ledger/waiting?campaign={campaign}"), json!({}), 200);
        assert_eq!(ledger["events"]["dropped"], dropped);
    }
}

/// The candidates are in two shards, so each question passes through a probe and a take.
fn odd_questions(twins: &Twins, [_, x, ..]: &[String; 4]) {
    let caps = json!([{ "impressions": 1, "per": "1h" }]);
    let settings = json!({ "account": x, "caps": caps, "budget": { "lifetime": "0.2" } });
    twins.ask("PUT campaigns/null", settings, 200);
    let ask = |mut question: Value, status| {
        let candidate = |id| json!({ "campaign": id, "price": "2.5" });
        (question["hold"], question["candidates"]) =
            (true.into(), json!([candidate("c0"), candidate("null")]));
        twins.ask("POST decide", question, status)["decisions"][1].clone()
    };
    ask(json!({ "auction": "undefined" }), 400);
    for auction in ["q1", "q2", "q1"] {
        let question = json!({
            "auction": auction, "exchange": "[X]", "device": "null", "quantity": 30.3,
        });
        assert_eq!(ask(question, 200)["held"], true);
    }
    assert_eq!(ask(json!({ "auction": "q3", "quantity": 30.3 }), 200)["reason"], "lifetime_budget");
    assert_eq!(twins.get("campaigns/null", 200)["held"], "0.1515");
    assert_eq!(ask(json!({ "auction": "q4", "exp": 1 }), 200)["held"], true);
    eventually("the hold ends at its `exp`, long before `hold_for`", || {
        let held = twins.next().get("campaigns/null")["held"].take();
        if held == "0.1515" { Ok(()) } else { Err(held.to_string()) }
    });
}

/// Its later calls to the shard are checked before the account that they need is made.
fn a_catalog_of_several_calls(twins: &Twins) {
    let campaign = |number| (format!("{number:0>250}"), json!({ "account": "large" }));
    let mut catalog = json!({ "accounts": { "large": {} } });
    catalog["campaigns"] = (0..4000).map(campaign).collect();
    catalog["campaigns"]["last"] = json!({ "account": "large", "pacing": "even" });
    twins.ask("POST catalog", catalog.clone(), 400);
    twins.get("accounts/large", 404);
    catalog["campaigns"]["last"]["budget"] = json!({ "daily": 1 });
    twins.ask("POST catalog", catalog, 200);
    assert_eq!(twins.get("accounts/large", 200)["campaigns"], 4001);
}

fn reads(twins: &Twins, accounts: &[String; 4]) {
    for account in accounts {
        twins.get(&format!("accounts/{account}"), 200);
        twins.get(&format!("accounts/{account}/statement?from=2020-01-01"), 200);
    }
    let of_one = format!("campaigns?account={}&limit=4", accounts[3]);
    for list in ["accounts?limit=1", "accounts?limit=5", "campaigns?limit=3", &of_one] {
        let mut page = twins.get(list, 200);
        while let Some(next) = page["next"].as_str() {
            page = twins.get(&format!("{list}&after={next}"), 200);
        }
    }
    twins.get("campaigns?account=nobody", 200);
}

fn a_race_for_one_campaign(nodes: [&Node; 3], accounts: &[String; 4]) {
    for id in ["raced1", "raced2", "raced3"] {
        let request = format!("PUT campaigns/{id}");
        let replies =
            together(4, |at| send(nodes[at % 3], &request, &json!({ "account": accounts[at] })));
        let winner = replies.iter().position(|(status, ..)| *status == 200);
        let winner = &accounts[winner.unwrap_or_else(|| panic!("{replies:?}"))];
        let lost =
            replies.iter().filter(|(status, text, _)| *status == 409 && text.contains(winner));
        assert_eq!(lost.count(), 3, "{replies:?}");
        let listed = nodes[0].get("campaigns?after=r")["campaigns"].take();
        let made = listed.as_array().unwrap().iter().filter(|campaign| campaign["id"] == id);
        assert_eq!(Vec::from_iter(made.map(|campaign| &campaign["account"])), [winner]);
    }
}

fn a_race_of_saves(nodes: [&Node; 3]) {
    let tag = send(nodes[0], "GET campaigns/edited", &json!({})).2.unwrap();
    let request = format!("PATCH campaigns/edited if {tag}");
    let save = |at: usize| send(nodes[at % 3], &request, &json!({ "app": at.to_string() })).0;
    let statuses = together(6, save);
    assert_eq!(statuses.iter().filter(|status| **status == 412).count(), 5, "{statuses:?}");
    let winner = statuses.iter().position(|status| *status == 200).unwrap();
    assert_eq!(nodes[1].get("campaigns/edited")["app"], winner.to_string());
}
