//! Corrections by hand: dated credits, reversals, settlements, and dropping events that wait.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::books::*;
use crate::server::*;

#[test]
fn a_credit_and_a_reversal_belong_to_their_own_day() {
    let folder = folder_for(LEDGER, "");
    let settings =
        json!({ "pricing": { "model": "cpc", "rate": "30" }, "budget": { "daily": 10 } });
    let server = Server::with_campaign(&folder, settings);
    let last_week = Timestamp::now() - SignedDuration::from_hours(7 * 24);
    let day = last_week.strftime("%F").to_string();
    server.book((1..=3).map(|id| event("click", id, json!({ "ts": last_week.to_string() }))));
    let credit = json!({ "id": "credit", "campaign": "c1", "amount": "-50", "time": day });
    server.ask("POST", "accounts/acme/adjustments", credit).gives(200);
    let reverse = |server: &Server, campaign: &str, id: &str, auction: u32| {
        let reversal = json!({ "id": id, "reason": "a bot", "type": "click", "auction": auction });
        server.ask("POST", &format!("campaigns/{campaign}/reversals"), reversal)
    };
    let left = json!({ "clicks": 2, "spend": "10" });
    assert_has(
        &reverse(&server, "c1", "fraud-7", 2).gives(200).json().unwrap()["totals"],
        left.clone(),
    );
    server.kill();

    let server = Server::start(&folder);
    reverse(&server, "c1", "fraud-7", 2).gives(200);
    reverse(&server, "c1", "fraud-7", 3).fails(409, "fraud-7");
    reverse(&server, "c1", "fraud-8", 4).fails(404, "no such click");
    reverse(&server, "c2", "fraud-8", 3).fails(404, "c2");
    assert_has(&server.get("campaigns/c1"), json!({ "totals": left, "days": { day: left } }));
    assert_eq!(server.hold("a1", "", "10001")["reason"], "daily_budget");
    server.flush();
    assert_eq!(spend_by_campaign(&folder.rows("out"))["c1"].2, "10");
}

#[test]
fn disputes_are_paged_and_each_is_settled_once() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    assert_eq!(server.hold("a1", "", "2.5")["held"], true);
    server.book(["a1", "a2", "a3"].map(|auction| impression(auction, "2500000")));
    server.has_totals(json!({ "disputed": 3, "unpriced": 2, "spend": "0.0025" }));
    let auctions = |page: &Value| {
        Value::from_iter(
            page["disputes"].as_array().unwrap().iter().map(|it| it["auction"].clone()),
        )
    };
    let first = server.get("campaigns/c1/disputes?limit=2");
    assert_has(&first["disputes"][0], json!({ "price": "2500000", "bid": "2.5" }));
    let after = first["next"].as_str().unwrap();
    let last = server.get(&format!("campaigns/c1/disputes?limit=2&after={after}"));
    assert_eq!([auctions(&first), auctions(&last)], [json!(["a1", "a2"]), json!(["a3"])]);
    assert_eq!(last["next"], Value::Null);

    let settle = |price| {
        let settlement = json!({ "id": "ticket-12", "auction": "a2", "price": price });
        server.ask("POST", "campaigns/c1/settlements", settlement)
    };
    for _ in 0..2 {
        let totals = json!({ "disputed": 2, "unpriced": 1, "spend": "0.0055" });
        assert_has(&settle("3").gives(200).json().unwrap()["totals"], totals);
    }
    settle("4").fails(409, "ticket-12");
    assert_eq!(auctions(&server.get("campaigns/c1/disputes")), json!(["a1", "a3"]));
}

#[test]
fn dropped_events_are_never_billed_even_after_a_crash() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    let shown = |campaign, id| event("impression", id, json!({ "campaign": campaign, "price": 1 }));
    server.book([shown("a&b", 1), shown("a&b", 2), shown("c1", 1)]);
    let ledger = server.api("DELETE", "/v1/ledger/waiting?campaign=a%26b").gives(200);
    assert_has(&ledger.json().unwrap()["events"], json!({ "waiting": 1, "dropped": 2 }));
    server.kill();

    let server = Server::with_campaign(&folder, json!({}));
    server.has_totals(json!({ "impressions": 1 }));
    assert_eq!(server.put_campaign("a%26b", json!({}))["totals"]["impressions"], 0);
}
