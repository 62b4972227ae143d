//! Troubles in the books show in `/metrics` and in `bidtally status`, until they are mended.

use serde_json::json;

use crate::books::*;
use crate::monitoring::sample;
use crate::server::*;

#[track_caller]
fn assert_samples(server: &Server, expected: &[(&str, f64)]) {
    let page = server.api("GET", "/metrics").gives(200).text().into_owned();
    for &(series, value) in expected {
        assert_eq!(sample(&page, &format!("ledger_{series}")), Some(value), "{series}: {page}");
    }
}

#[test]
fn each_trouble_is_counted_and_named_until_it_is_mended() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    let status = |server: &Server| folder.bidtally(&format!("status --api {}", server.api));
    // A postpaid account is below zero whenever it owes.
    server.book([impression("a", "1000")]);
    assert!(status(&server).exits(0).stdout.contains("nothing is wrong"));

    server.put("accounts/thin", json!({ "prepaid": true }));
    server.put("campaigns/over", json!({ "account": "thin", "budget": { "lifetime": "0.5" } }));
    server.book([
        event("impression", "b", json!({ "campaign": "over", "price": "2000" })),
        event("impression", "c", json!({})),
        event("click", "d", json!({ "campaign": "typo" })),
        event("click", "e", json!({ "campaign": "typo" })),
    ]);
    let troubles = [
        ("overspend", 1.5),
        ("campaigns_overspent", 1.0),
        ("accounts_below_zero", 1.0),
        ("deficit", 2.0),
        ("unpriced_impressions", 1.0),
        ("campaigns_unpriced", 1.0),
        ("waiting_events", 2.0),
    ];
    assert_samples(&server, &troubles);
    server.terminate();
    let server = Server::start(&folder);
    assert_samples(&server, &troubles);
    let found = status(&server).exits(1).says("4 problems").stdout.clone();
    for problem in [
        "1 campaign overspent by more than 1% today and yesterday, such as `over`",
        "1 prepaid account with a balance below zero, such as `thin`",
        "1 campaign with over 1% of recent impressions unpriced, such as `c1`",
        "2 events waiting for an unknown campaign, such as `typo`",
    ] {
        assert!(found.contains(&format!("problem: ledger: {problem}\n")), "{found}");
    }

    let credit = json!({ "id": "1", "campaign": "over", "amount": "-1.5", "reason": "overspend" });
    server.ask("POST", "accounts/thin/adjustments", credit).gives(200);
    server.ask("POST", "accounts/thin/deposits", json!({ "id": "2", "amount": "0.5" })).gives(200);
    server.book([event("win", "c", json!({ "price": "1" }))]);
    server.put_campaign("typo", json!({}));
    assert_samples(&server, &troubles.map(|(series, _)| (series, 0.0)));
    assert!(status(&server).exits(0).stdout.contains("nothing is wrong"));
}

#[test]
fn a_dispute_and_a_missing_rate_are_troubles_until_they_are_settled_and_dropped() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    let status = || folder.bidtally(&format!("status --api {}", server.api));
    server.hold("a", "", "2.5");
    let in_yen = event("win", "b", json!({ "price": "300", "currency": "JPY" }));
    server.book([impression("a", "2500000"), in_yen]);
    assert_samples(&server, &[("disputed_impressions", 1.0), ("waiting_events", 1.0)]);
    let found = status().exits(1).stdout.clone();
    assert!(found.contains("1 impression with a disputed price, in campaigns such as `c1`"));
    assert!(found.contains("1 event waiting for the rate of a currency, such as `JPY`"), "{found}");

    let settlement = json!({ "id": "1", "auction": "a", "price": "2.5" });
    server.ask("POST", "campaigns/c1/settlements", settlement).gives(200);
    server.api("DELETE", "/v1/ledger/waiting?campaign=c1").gives(200);
    assert_samples(&server, &[("disputed_impressions", 0.0), ("dropped_events_total", 1.0)]);
    assert!(status().exits(0).stdout.contains("nothing is wrong"));
}

#[test]
fn waiting_events_expire_while_nothing_else_happens() {
    let folder = folder_for(&LEDGER.replace("[ledger]\n", "[ledger]\ndedup_for = '2s'\n"), "");
    let server = Server::start(&folder);
    server.book((0..1000).map(|auction| impression(auction, "1")));
    wait_until("they have expired", || server.get("ledger")["events"]["expired"] == 1000);
    assert_samples(&server, &[("waiting_events", 0.0), ("expired_events_total", 1000.0)]);
}

#[test]
fn decisions_are_counted_by_reason_from_zero() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    server.put_campaign("still", json!({ "paused": true }));
    let candidates =
        ["c1", "c1", "still", "none"].map(|id| json!({ "campaign": id, "price": "1" }));
    server.ask("POST", "decide", json!({ "candidates": candidates })).gives(200);
    for (reason, count) in [("allowed", 2), ("paused", 1), ("unknown_campaign", 1), ("pacing", 0)] {
        assert_samples(
            &server,
            &[(&format!("decisions_total{{reason=\"{reason}\"}}"), count.into())],
        );
        assert_eq!(server.get("status")["decisions"][reason], count);
    }
}
