//! The documented notice URLs and pixels, fetched as an exchange would.

use bidtally_client::http::Call;
use serde_json::json;

use crate::books::*;
use crate::server::*;

const MANUAL: &str = include_str!("../../docs/notices.md");

/// The manual's template of that name, as the bidder fills it in.
fn url(server: &Server, name: &str, auction: &str) -> String {
    let line = MANUAL.lines().find(|line| line.starts_with(name)).unwrap();
    let filled = [
        ("https://t.example", &*server.ingest),
        ("=CAMPAIGN", "=c1"),
        ("=EXCHANGE", "=x"),
        ("=AUCTION", &format!("={auction}")),
        ("=DEVICE", "=d1"),
        ("=CURRENCY", "=EUR"),
    ];
    let template = line[name.len()..].trim().to_owned();
    filled.iter().fold(template, |url, (word, value)| url.replace(word, value))
}

fn fetch(url: &str, price: &str) -> Call {
    Call::get(url.replace("${AUCTION_PRICE}", price))
}

#[test]
fn notices_settle_and_free_holds_and_a_pixel_counts_its_click() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    let held = || server.get("campaigns/c1")["held"].clone();
    for auction in ["won", "lost"] {
        let question = json!({
            "exchange": "x", "auction": auction, "device": "d1", "hold": true,
            "candidates": [{ "campaign": "c1", "price": "3" }],
        });
        server.ask("POST", "decide", question).gives(200);
    }
    assert_eq!(held(), "0.006");
    fetch(&url(&server, "lurl", "lost"), "").gives(204);
    fetch(&url(&server, "nurl", "won"), "2").gives(204);
    assert_eq!(held(), "0.003");

    for _ in 0..2 {
        // This exchange leaves the macro as it is, so the win's price counts.
        fetch(&url(&server, "burl", "won"), "%24%7BAUCTION_PRICE%7D").gives(204);
        let pixel = fetch(&url(&server, "click", "won"), "").gives(200);
        assert_eq!(pixel.header("content-type"), Some("image/gif"));
    }
    assert_eq!(held(), "0");
    server.has_totals(json!({
        "wins": 1, "impressions": 1, "clicks": 1, "duplicates": 2, "unpriced": 0, "spend": "0.0022",
    }));
    fetch(&url(&server, "burl", "other"), "free").gives(400);
    fetch(&url(&server, "burl", "%24%7BAUCTION_ID%7D"), "1").gives(400);
}

#[test]
fn a_signed_notice_takes_the_exchanges_price_and_no_other_change() {
    let signing = &MANUAL[MANUAL.find("[signing.events]").unwrap()..];
    let signing = signing[..signing.find("```").unwrap()].replace("${NOTICE_KEY}", &"k".repeat(16));
    let plan = LEDGER.replace("[streams.events]", "[streams.events]\npublic = true");
    let folder = folder_for(&(plan + &signing), "");
    let server = Server::with_campaign(&folder, json!({}));
    let unsigned = url(&server, "burl", "a1");
    let signed = folder.bidtally(&format!("sign -c config.toml {unsigned}")).exits(0).stdout;
    let signed = signed.trim();

    fetch(&unsigned, "2").gives(403);
    fetch(&signed.replace("=a1", "=a2"), "2").gives(403);
    fetch(&format!("{signed}&event_id=7"), "2").gives(403);
    fetch(signed, "2").gives(204);
    fetch(signed, "900").gives(204);
    server.has_totals(json!({ "impressions": 1, "duplicates": 1, "spend": "0.0022" }));
}
