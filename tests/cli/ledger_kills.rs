//! Crashes under load leave the books and the spend rollup exact.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use bidtally_client::http::Call;
use bidtally_expr::Decimal;
use serde_json::json;

use crate::books::*;
use crate::serve_wire::Wire;
use crate::server::*;

const CAMPAIGNS: [&str; 3] = ["c1", "c2", "late"];
const AUCTIONS_PER_REQUEST: u64 = 12;

#[test]
fn thirty_kills_under_retrying_bidders_leave_exact_books() {
    // A stream of its own, so that a retry to a freed port cannot count in another test's server.
    let plan = LEDGER.replace("streams.events", "streams.ads").replace("\"events\"", "'ads'");
    let folder = folder_for(&plan.replace("\"1h\"", "'2s'\ndelay = '10ms'"), "threads = 2");
    let margin = json!({ "pricing": { "model": "media", "margin": "0.5" } });
    let server = Server::with_campaign(&folder, margin.clone());
    server.put_campaign("c2", margin.clone());
    server.kill();

    let url = Mutex::new(None::<String>);
    let (acknowledged, retries, is_done) =
        (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let tally = Mutex::new(BTreeMap::<&str, (u64, i128)>::new());
    // With no idempotency key: the ledger itself must know a repeat.
    let deliver = |body: String| {
        wait_until("a request is acknowledged", || {
            let Some(url) = url.lock().unwrap().clone() else { return false };
            let reply = Call::post(url).body(body.clone()).send();
            let is_taken = reply.is_ok_and(|reply| reply.is_success());
            retries.fetch_add((!is_taken).into(), Relaxed);
            is_taken
        });
        acknowledged.fetch_add(1, Relaxed);
    };
    let bidder = |bidder: u64| {
        for request in (0..20_000).take_while(|_| !is_done.load(Relaxed)) {
            let (mut shown, mut won) = (Vec::new(), Vec::new());
            for slot in 0..AUCTIONS_PER_REQUEST {
                let (auction, cpm) = (format!("{bidder}-{request}-{slot}"), 1 + request % 7 + slot);
                let campaign = CAMPAIGNS[slot as usize % CAMPAIGNS.len()];
                let fields = json!({ "campaign": campaign, "device": request % 50 + 1 });
                shown.push(event("impression", &auction, fields.clone()));
                shown.push(event("click", &auction, fields));
                // The price comes later, often from another life of the server.
                won.push(event("win", &auction, json!({ "campaign": campaign, "price": cpm })));
                let mut tally = tally.lock().unwrap();
                let (impressions, spend) = tally.entry(campaign).or_default();
                (*impressions, *spend) = (*impressions + 1, *spend + i128::from(cpm) * 1_500_000);
            }
            deliver(lines(shown));
            deliver(lines(won));
        }
    };
    let start = || {
        let server = Server::start(&folder);
        *url.lock().unwrap() = Some(server.stream("ads"));
        server
    };

    let mut deposits = 0;
    let last = thread::scope(|scope| {
        for number in 0..6 {
            scope.spawn(move || bidder(number));
        }
        for round in 0..30 {
            let server = start();
            let goal = acknowledged.load(Relaxed) + round * 7 % 40;
            server.hold(format!("never-shown-{round}"), "", "1");
            let deposit = json!({ "id": round.to_string(), "amount": "10" });
            server.ask("POST", "accounts/acme/deposits", deposit).gives(200);
            deposits += 10 * Decimal::SCALE;
            if round == 15 {
                server.put_campaign("late", margin.clone());
            }
            wait_until("bidders make progress", || acknowledged.load(Relaxed) >= goal);
            if round % 4 == 0 {
                // Some kills then land in a checkpoint, or in the middle of publishing.
                Wire::open(&server.api).send("POST /v1/flush HTTP/1.1\r\nHost: localhost\r\n\r\n");
                wait_until("they go on", || acknowledged.load(Relaxed) > goal + round);
            }
            *url.lock().unwrap() = None;
            server.kill();
        }
        is_done.store(true, Relaxed);
        start()
    });
    last.flush();
    assert!(retries.load(Relaxed) > 0, "no kill cut a request short");

    let (published, tally) = (spend_by_campaign(&folder.rows("out")), tally.into_inner().unwrap());
    for (campaign, &(count, spend)) in &tally {
        let spend = Decimal(spend).to_string();
        let totals = json!({
            "wins": count, "impressions": count, "clicks": count, "unpriced": 0, "spend": spend,
        });
        assert_has(&last.get(&format!("campaigns/{campaign}"))["totals"], totals);
        assert_eq!(published[*campaign], (count, count, spend));
    }
    let spend: i128 = tally.values().map(|(_, spend)| spend).sum();
    assert_eq!(last.get("accounts/acme")["balance"], Decimal(deposits - spend).to_string());
}
