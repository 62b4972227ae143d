//! The tables of accounts, campaigns and events.

use serde_json::json;

use super::{Database, check};
use crate::connect::backfills::{self, backfill};
use crate::connect::suite::eventually;
use crate::server::{Expect, Server};

const PLAN: &str = "
    ledger.streams = ['events']
    rollups.spend = { stream = 'ledger', keys = ['campaign'] }
    [streams.events.fields]
    type = 'string'
    campaign = 'string'
    auction = 'string'
    price = 'decimal'";

fn book(server: &Server, auction: &str) {
    let event = json!({
        "type": "impression", "campaign": "c", "auction": auction, "price": "2.5", "country": "fi",
    });
    server.post("events", event.to_string()).gives(200);
}

pub fn only_a_run_with_replace_corrects_events(database: &mut Database) {
    database.renew();
    let folder = database.folder(backfills::PLAN, "events = true");
    for (margin, flags, sum) in [("0", "", "2.0"), ("0.5", "", "2.0"), ("0.2", "--replace", "2.4")]
    {
        backfill(&folder, margin, flags);
        let found = database.sql("SELECT count(*), sum(spend) FROM bidtally_events");
        assert_eq!(found, [format!("2|{sum}00000000")]);
    }
}

pub fn books_and_events_follow_the_config(database: &mut Database) {
    database.renew();
    let folder = database.folder(PLAN, "events = true\nbatch_wait = '100ms'");
    let server = Server::start(&folder);
    for account in ["a", "A", "a%20"] {
        server.put(&format!("accounts/{account}"), json!({}));
    }
    let budget = json!({ "daily": "100" });
    server.put("campaigns/c", json!({ "account": "A", "budget": budget, "pacing": "even" }));
    book(&server, "first");
    let expect = |sql: &str, rows: &[&str]| eventually(sql, || database.gives(sql, rows));
    expect("SELECT count(*), min(balance) FROM bidtally_accounts", &["3|-0.002500000"]);
    expect(
        "SELECT a.id, impressions, daily_budget, hourly_budget, pacing, pricing \
         FROM bidtally_campaigns c JOIN bidtally_accounts a ON a.id = c.account",
        &[r#"A|1|100.000000000|NULL|even|{"model":"media"}"#],
    );
    expect("SELECT auction, spend FROM bidtally_events", &["first|0.002500000"]);
    server.terminate();

    let config = folder.read("config.toml");
    folder.write("config.toml", config.replace("price = ", "country = 'string'\nprice = "));
    check(&folder).exits(0);
    let server = Server::start(&folder);
    book(&server, "second");
    let events = "SELECT auction, country FROM bidtally_events ORDER BY auction";
    expect(events, &["first|NULL", "second|fi"]);
    server.terminate();

    folder.write("config.toml", &config);
    let server = Server::start(&folder);
    book(&server, "third");
    expect(events, &["first|NULL", "second|fi", "third|NULL"]);
    server.terminate();

    folder.write("config.toml", config.replace("price = ", "country = 'uint'\nprice = "));
    check(&folder).exits(1).says("the table `bidtally_events` has another shape: `country` is");
}
