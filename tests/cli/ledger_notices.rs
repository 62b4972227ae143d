//! The documented notice URLs and pixels, fetched as an exchange would.

use bidtally_client::http::Call;
use serde_json::json;

use crate::books::*;
use crate::ledger_fields::BARE;
use crate::serve_forms::form;
use crate::server::*;

const MANUAL: &str = include_str!("../../docs/how-to/notices.md");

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

#[test]
fn a_signature_is_checked_alike_over_a_get_a_beacon_and_a_form() {
    let signing = "[streams.events]\npublic = true\n[signing.events]\nkeys = ['0123456789abcdef']\n\
                   params = ['type', 'campaign', 'auction']";
    let folder = folder_for(&format!("{BARE}{signing}"), "");
    let server = Server::with_campaign(&folder, json!({}));
    let url = server.stream("events");
    let sign = |rest: &str| {
        let command = format!("sign -c config.toml {url}?type=impression&campaign=c1&{rest}");
        folder.bidtally(&command).exits(0).stdout.trim().split_once('?').unwrap().1.to_owned()
    };
    let ways: [&dyn Fn(&str) -> Call; 4] = [
        &|query| Call::get(format!("{url}?{query}")),
        &|query| Call::post(format!("{url}?{query}")),
        &|query| form(&url, query),
        &|query| {
            let (first, rest) = query.split_once('&').unwrap();
            form(format!("{url}?{first}"), rest)
        },
    ];
    for (auction, send) in ways.iter().enumerate() {
        let pixel = sign(&format!("auction={auction}"));
        let notice = sign(&format!("auction={auction}&price=${{P}}")).replace("${P}", "2");
        for protocol in PROTOCOLS {
            let send = |query: &str| send(query).protocol(protocol);
            send(&notice.replace("c1", "c2")).fails(403, "does not match");
            send(&format!("{notice}&type=click")).fails(403, "repeated");
            send(&format!("{notice}&currency=JPY")).fails(403, "`currency` decides money");
            send(&format!("{notice}&quantity=900")).fails(403, "`quantity` decides money");
            send(&format!("{pixel}&price=900")).fails(403, "signed with no price");
            for query in [&notice, &pixel] {
                assert!(matches!(send(query).send().unwrap().status, 200 | 204));
            }
        }
    }
    let signed_url = format!("{url}?{}", sign("auction=other"));
    form(&signed_url, &impression("other", "900").to_string()).fails(403, "needs a token");
    server.has_totals(json!({ "impressions": 4, "duplicates": 12, "spend": "0.008" }));
}

#[test]
fn a_postback_is_billed_though_its_value_and_its_time_were_not_filled_in() {
    let folder = folder_for(LEDGER, "");
    let pricing = json!({ "model": "cpa", "rate": 5, "action": "buy" });
    let server =
        Server::with_campaign(&folder, json!({ "pricing": pricing, "attribution": "sender" }));
    let url = server.stream("events?campaign=c1&device=d");
    Call::get(format!("{url}&type=conversion&ts=%7Btimestamp%7D")).gives(204);
    Call::get(format!("{url}&type=action&name=buy&value=%7Brevenue%7D")).gives(204);
    Call::get(format!("{url}&type=action&name=buy&event_id=2&ts=soon")).fails(400, "ts");
    server.has_totals(json!({ "conversions": 1, "spend": "5" }));
}
