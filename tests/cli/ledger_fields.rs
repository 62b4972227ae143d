//! The fields that decide money: placeholders in them, and streams that leave them out.

use serde_json::json;

use crate::books::*;
use crate::server::*;
use crate::support::Folder;

const ACCESS_LOG: &str = include_str!("../../examples/access-log.toml");
const LOG_START: &str =
    r#"192.0.2.9 - - [05/Jan/2026:12:00:00 +0000] "GET /impression?campaign=c1"#;
/// Declares only what it must. It ends inside the stream's fields.
pub const BARE: &str = "
[ledger]
streams = ['events']
rates = { JPY = '0.01' }

[rollups.spend]
stream = 'ledger'
keys = []
measures = { events = 'count(*)', spend = 'sum(spend)' }

[sinks.rows]
type = 'files'
url = 'out'
events = true

[streams.events.fields]
type = 'string'
campaign = 'string'
";

/// Books a file into `c1`, and gives the one row of the rollup `spend`, less its window.
#[track_caller]
fn booked(config: &str, campaign: &str, input: &str) -> String {
    let folder = Folder::with_config(config);
    folder.write("input", input);
    folder
        .write("catalog.toml", format!("[accounts.a]\n[campaigns.c1]\naccount = 'a'\n{campaign}"));
    let run = "run -c config.toml --strict --catalog catalog.toml --print spend input";
    let printed = folder.bidtally(run).exits(0).stdout;
    assert_eq!(printed.lines().count(), 2, "{printed}");
    printed.lines().nth(1).unwrap().split_once(',').unwrap().1.to_owned()
}

fn log_of(parameters: &[&str]) -> String {
    parameters.iter().map(|it| format!("{LOG_START}&{it} HTTP/1.1\" 204 0 \"-\" \"-\"\n")).collect()
}

#[test]
fn installs_that_share_a_placeholder_are_each_billed() {
    let cpi = "attribution = 'sender'\npricing = { model = 'cpi', rate = '1.50' }";
    let devices =
        ["undefined", "undefined", "undefined", "[IFA]", "[IFA]", "[IFA]"].iter().zip(0..);
    let devices = devices.map(|(id, n)| event("conversion", n, json!({ "device": id })));
    assert_eq!(booked(BARE, cpi, &lines(devices)), "6,9");
    let orders =
        (1..4).map(|n| event("conversion", n, json!({ "device": n, "event_id": "[ORDER]" })));
    assert_eq!(booked(BARE, cpi, &lines(orders)), "3,4.5");
}

#[test]
fn a_macro_in_percent_signs_is_no_escape() {
    let log = log_of(&[
        "auction=a0&price=2&device=${IFA}",
        "auction=a1&price=2&device=%%ADVERTISING_IDENTIFIER_PLAIN%%",
    ]);
    assert_eq!(booked(ACCESS_LOG, "", &log), "a,c1,0,2,0,0.004");
}

#[test]
fn a_currency_that_is_not_declared_is_read_in_every_format() {
    let yen = json!({ "price": 300, "currency": "JPY", "device": { "ifa": "d1" }, "name": true });
    assert_eq!(booked(BARE, "", &lines([event("impression", "a", yen)])), "1,0.003");

    let csv = format!("{BARE}[streams.events]\nformat = 'csv'");
    let rows = "type,campaign,Auction,price,Currency\nimpression,c1,a,300,JPY\n";
    assert_eq!(booked(&csv, "", rows), "1,0.003");

    let log = ACCESS_LOG.replace("[ledger]", "[ledger]\nrates = { JPY = '0.01' }");
    let log: Vec<_> = log.lines().filter(|line| !line.starts_with("currency")).collect();
    let input = log_of(&["auction=a&price=300&currency=JPY"]);
    assert_eq!(booked(&log.join("\n"), "", &input), "a,c1,0,1,0,0.003");
}

#[test]
fn an_action_is_billed_by_a_name_that_is_not_declared() {
    let cpa = "attribution = 'sender'\npricing = { model = 'cpa', rate = '4', action = 'buy' }";
    // The purchase's own currency and quantity have nothing to do with its cost.
    let purchase = json!({ "name": "buy", "event_id": 1, "currency": "CHF", "quantity": "2 kg" });
    let events = [event("conversion", "a", json!({})), event("action", "a", purchase)];
    assert_eq!(booked(BARE, cpa, &lines(events)), "2,4");
}

#[test]
fn a_field_that_is_not_declared_adds_no_column_and_no_warning() {
    let folder = folder_for(BARE, "");
    let server = Server::with_campaign(&folder, json!({}));
    let notice = "events?type=impression&campaign=c1&auction=a&price=300&currency=JPY";
    bidtally_client::http::Call::get(server.stream(notice)).gives(204);
    server.has_totals(json!({ "spend": "0.003" }));
    server.flush();
    let rows = folder.read(&folder.files("out/ledger.events")[0]);
    assert!(rows.contains("type,campaign,account,media_cost") && !rows.contains("JPY"), "{rows}");

    folder.write("sample.json", lines([impression("a", "2")]));
    let report = folder.bidtally("check -c config.toml sample.json").exits(0).stdout;
    assert!(report.contains("2 fields") && report.contains("\nprice "), "{report}");
    assert!(!report.contains("warning") && !report.contains("event_id"), "{report}");
}

#[test]
fn a_placeholder_in_a_field_that_is_a_number_loses_no_event() {
    let fields = "price = 'decimal'\nquantity = 'decimal'\ndevice = 'uint'";
    let folder = folder_for(&format!("{BARE}{fields}"), "");
    let server = Server::with_campaign(&folder, json!({}));
    server.book([
        impression("a1", "${AUCTION_PRICE}"),
        impression("a2", "%%WINNING_PRICE%%"),
        event("impression", "a3", json!({ "price": 2, "quantity": "[QTY]", "device": -1 })),
    ]);
    server.has_totals(json!({ "impressions": 3, "unpriced": 2, "spend": "0.002" }));
    server.post("events", lines([impression("a4", "free")])).fails(400, "expected decimal");
}

#[test]
fn a_multiplier_applies_to_a_price_in_base64_unless_the_stream_hides_it() {
    let input = lines([event("impression", "a", json!({ "price": "Mi41MA==", "quantity": 30.3 }))]);
    assert_eq!(booked(BARE, "", &input), "1,0.07575");
    let hidden = format!("{BARE}quantity = {{ type = 'string', expr = 'NULL' }}");
    assert_eq!(booked(&hidden, "", &input), "1,0.0025");
}
