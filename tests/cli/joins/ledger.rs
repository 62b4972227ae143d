//! The ledger books a join's rows, so that a notice needs only an auction's id.

use serde_json::json;

use crate::books::{assert_has, lines};
use crate::server::*;

pub const PLAN: &str = "
    sinks.files = { type = 'files', url = 'out' }
    streams.bids.fields = { auction = 'string', campaign = 'string', site = 'string' }
    streams.notices.fields = { type = 'string', auction = 'string', price = 'decimal' }
    ledger.streams = ['billed']

    [joins.billed]
    stream = 'notices'
    with = 'bids'
    on = { auction = 'auction' }
    take = ['campaign', 'site']

    [rollups.spend]
    stream = 'ledger'
    keys = ['site']
    measures.thousandths = 'sum(spend * 1000)'
";

pub fn bids() -> String {
    let bid = |(auction, site)| json!({ "auction": auction, "campaign": "c1", "site": site });
    lines([("a", "news"), ("b", "news"), ("c", "games")].map(bid))
}

/// One of them comes twice.
pub fn notices() -> String {
    let notice = |(id, price)| json!({ "type": "impression", "auction": id, "price": price });
    lines([("a", 1), ("b", 20), ("b", 20), ("c", 300)].map(notice))
}

#[test]
fn a_notice_books_its_bids_campaign_through_a_kill() {
    let folder = folder_for(PLAN, "");
    let server = Server::with_campaign(&folder, json!({}));
    server.post("notices", notices()).gives(200);
    server.flush();
    server.post("bids", bids()).gives(200);
    server.kill();
    let server = Server::start(&folder);
    server.flush();
    server.has_totals(json!({ "impressions": 3, "duplicates": 1, "spend": "0.321" }));
    assert_eq!(totals(&folder, "spend"), ["games,300", "news,21"]);
    server.kill();
    Server::start(&folder).has_totals(json!({ "impressions": 3, "duplicates": 1 }));
}

#[test]
fn a_decision_sees_a_joined_notice_as_soon_as_it_is_acknowledged() {
    let folder = folder_for(PLAN, "");
    let server = Server::with_campaign(&folder, json!({ "budget": { "lifetime": "0.321" } }));
    server.post("bids", bids()).gives(200);
    let is_allowed = || {
        let question = json!({ "candidates": [{ "campaign": "c1", "price": "1" }] });
        let answer = server.ask("POST", "decide", question).gives(200).json().unwrap();
        answer["decisions"][0]["allow"] == true
    };
    assert!(is_allowed());
    server.post("notices", notices()).gives(200);
    assert!(!is_allowed());
}

#[test]
fn a_notice_with_no_bid_is_reported_and_stops_a_strict_run() {
    let folder = folder_for(&PLAN.replace("take =", "wait = '0s'\ntake ="), "");
    let stray = r#"{"type": "impression", "auction": "z", "price": 5}"#;
    folder.write("catalog.toml", "[accounts.acme]\n[campaigns.c1]\naccount = 'acme'");
    folder.write("bids.json", bids());
    folder.write("notices.json", notices());
    folder.write("stray.json", stray);
    let run = "run -c config.toml --catalog catalog.toml --strict --print spend \
               notices=notices.json bids=bids.json";
    folder.bidtally(run).exits(0).says("3 booked, 1 duplicate").says("spend 0.321");
    folder.bidtally(&format!("{run} notices=stray.json")).exits(1).says("of billed not booked");

    let server = Server::with_campaign(&folder, json!({}));
    server.post("notices", stray).gives(200);
    server.wait_for_rows("billed", 1);
    assert_has(&server.keyed("billed"), json!({ "unmatched": 1, "unbooked": 1 }));
    let status = folder.bidtally(&format!("status --api {}", server.api)).stdout;
    assert!(status.contains("has not taken 1 row of billed"), "{status}");
}

#[test]
fn notices_that_waited_from_before_the_ledger_are_counted_as_skipped() {
    let before = PLAN.split("[rollups.spend]").next().unwrap().replace("ledger.streams", "# ");
    let folder = folder_for(&before, "");
    let server = Server::start(&folder);
    server.post("notices", notices()).gives(200);
    server.terminate();
    folder.write("config.toml", folder_for(PLAN, "").read("config.toml"));
    let server = Server::with_campaign(&folder, json!({}));
    server.post("bids", bids()).gives(200);
    server.flush();
    assert_has(&server.keyed("billed"), json!({ "matched": 4, "skipped_rows": 4 }));
}

#[test]
fn a_notice_that_waits_through_a_change_of_types_is_billed_as_it_was_sent_or_is_reported() {
    let folder = folder_for(PLAN, "");
    let server = Server::with_campaign(&folder, json!({}));
    let notice = |(auction, quantity)| json!({ "type": "impression", "auction": auction, "price": 2.5, "quantity": quantity });
    server.post("notices", lines([("a", "10"), ("b", "30.3")].map(notice))).gives(200);
    server.terminate();
    let retyped = "price = 'string', quantity = 'uint'";
    folder.write("config.toml", folder.read("config.toml").replace("price = 'decimal'", retyped));
    let server = Server::start(&folder);
    server.post("bids", bids()).gives(200);
    server.flush();
    server.has_totals(json!({ "impressions": 1, "spend": "0.025" }));
    let counts = server.keyed("billed");
    assert_has(&counts, json!({ "matched": 2, "unbooked": 1, "failed_values": 1 }));
    assert!(counts["why_unbooked"].as_str().unwrap().starts_with("quantity: found \"30.3\""));
}

#[test]
fn an_export_does_not_leave_a_booked_join_behind_unasked() {
    let folder = folder_for(PLAN, "");
    let server = Server::with_campaign(&folder, json!({}));
    server.post("notices", notices()).gives(200);
    server.terminate();
    let refused = folder.bidtally("export -c config.toml books.export");
    refused.exits(1).says("`billed`").says("4 records").says("--without-joins");
    assert!(!folder.path("books.export").exists());
    folder.bidtally("export -c config.toml --without-joins books.export").exits(0);
}
