//! Cases whose right answers are known: holds, costs, currencies, devices, days and orders.

use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};

use crate::books::*;
use crate::server::*;

const ZERO_DEVICE: &str = "00000000-0000-0000-0000-000000000000";

/// Asks for that many holds at once, each on its own thread and connection.
fn race_for_holds(server: &Server, count: usize, device: &str) -> Vec<Value> {
    let together = &Barrier::new(count);
    thread::scope(|scope| {
        let ask = |auction| {
            scope.spawn(move || {
                together.wait();
                server.hold(auction, device, "10")
            })
        };
        let bidders: Vec<_> = (0..count).map(ask).collect();
        bidders.into_iter().map(|bidder| bidder.join().unwrap()).collect()
    })
}

fn count_where(decisions: &[Value], name: &str, value: Value) -> usize {
    decisions.iter().filter(|decision| decision[name] == value).count()
}

#[test]
fn a_budget_of_one_grants_100_of_500_concurrent_holds() {
    // Each blocking call takes a few descriptors.
    let files = rustix::process::Resource::Nofile;
    let maximum = rustix::process::getrlimit(files).maximum;
    rustix::process::setrlimit(files, rustix::process::Rlimit { current: maximum, maximum }).ok();

    let folder = folder_for(LEDGER, "memory_limit = '1GiB'");
    let server = Server::with_campaign(&folder, json!({ "budget": { "lifetime": "1.00" } }));
    let decisions = race_for_holds(&server, 500, "");
    assert_eq!(count_where(&decisions, "held", json!(true)), 100);
    assert_eq!(count_where(&decisions, "reason", json!("lifetime_budget")), 400);
    assert_eq!(server.get("campaigns/c1")["held"], "1");
}

#[test]
fn a_cap_of_three_grants_3_of_50_concurrent_holds() {
    let folder = folder_for(LEDGER, "");
    let caps = json!({ "caps": [{ "impressions": 3, "per": "24h" }] });
    let decisions = race_for_holds(&Server::with_campaign(&folder, caps), 50, "d1");
    assert_eq!(count_where(&decisions, "held", json!(true)), 3);
    assert_eq!(count_where(&decisions, "reason", json!("frequency_cap")), 47);
}

#[test]
fn a_billing_notice_costs_once_across_kill_9_and_a_win_costs_nothing() {
    let folder = folder_for(LEDGER, "");
    let mut server = Server::with_campaign(&folder, json!({}));
    server.book([event("win", "only-won", json!({ "price": "7" }))]);
    server.has_totals(json!({ "wins": 1, "media_cost": "0", "spend": "0" }));
    for sent in 0..5 {
        if sent == 2 {
            server.kill();
            server = Server::start(&folder);
        }
        server.book([impression("a1", "1.2345")]);
    }
    server.has_totals(json!({ "impressions": 1, "duplicates": 4, "media_cost": "0.0012345" }));
    assert_eq!(server.get("accounts/acme")["balance"], "-0.0012345");
    server.flush();
    assert_eq!(spend_by_campaign(&folder.rows("out"))["c1"], (1, 0, "0.0012345".into()));
}

#[test]
fn macros_and_empty_prices_are_unpriced_and_audits_are_not_counted() {
    let folder = folder_for(LEDGER, "");
    let server = Server::with_campaign(&folder, json!({}));
    let prices = ["${AUCTION_PRICE}", "", "AUDIT", "2.5"].into_iter().enumerate();
    server.book(prices.map(|(auction, price)| impression(auction, price)));
    server.has_totals(json!({ "impressions": 3, "unpriced": 2, "media_cost": "0.0025" }));
}

#[test]
fn euros_wait_in_sight_until_a_restart_brings_their_rate() {
    let rate = "rates = { EUR = \"1.10\" }";
    let folder = folder_for(&LEDGER.replace(rate, "# no rates"), "");
    let server = Server::with_campaign(&folder, json!({}));
    let euros = json!({ "price": "2", "currency": "EUR" });
    server.book((0..1000).map(|auction| event("impression", auction, euros.clone())));
    server.has_totals(json!({ "impressions": 0, "spend": "0" }));
    assert_has(&server.get("ledger"), json!({ "waiting": { "currencies": { "EUR": 1000 } } }));
    server.terminate();

    folder.write("config.toml", folder.read("config.toml").replace("# no rates", rate));
    let server = Server::start(&folder);
    server.has_totals(json!({ "impressions": 1000, "media_cost": "2.2", "spend": "2.2" }));
    assert_eq!(server.get("ledger")["events"]["waiting"], 0);
    server.flush();
    assert_eq!(spend_by_campaign(&folder.rows("out"))["c1"], (1000, 0, "2.2".into()));
}

#[test]
fn the_zero_device_is_no_unique_and_is_never_capped() {
    let folder = folder_for(LEDGER, "");
    let server =
        Server::with_campaign(&folder, json!({ "caps": [{ "impressions": 1, "per": "24h" }] }));
    let devices = [ZERO_DEVICE; 50].into_iter().chain(["d1", "d2"]).enumerate();
    server.book(devices.map(|(auction, device)| {
        event("impression", auction, json!({ "price": "1", "device": device }))
    }));
    server.has_totals(json!({ "impressions": 52, "uniques": 2 }));
    assert_eq!(server.hold("next", ZERO_DEVICE, "1")["allow"], true);
    assert_eq!(server.hold("last", "d1", "1")["reason"], "frequency_cap");
}

#[test]
fn new_yorks_days_have_23_and_25_hours_when_its_clocks_change() {
    let plan = LEDGER.replace("time = \"happened\"", "time = \"happened\"\nmax_future = '36500d'");
    let folder = folder_for(&plan, "");
    let server = Server::with_campaign(&folder, json!({ "timezone": "America/New_York" }));
    let at = |time: String| event("impression", &time, json!({ "price": "1", "ts": time }));
    let days = ["03-08", "03-09", "11-01", "11-02"];
    let half_past = |day| (0..24).map(move |hour| format!("2026-{day}T{hour:02}:30:00Z"));
    let mut times: Vec<_> = days.into_iter().flat_map(half_past).collect();
    times.retain(|time| time != "2026-11-02T04:30:00Z");
    server.book(times.into_iter().map(at));
    let impressions = |day: &str| server.get("campaigns/c1")["days"][day]["impressions"].clone();
    assert_eq!([impressions("2026-03-08"), impressions("2026-11-01")], [23, 24]);
    server.book([at("2026-11-02T04:30:00Z".into())]);
    assert_eq!(impressions("2026-11-01"), 25);
}

fn orders(items: &[usize]) -> Vec<Vec<usize>> {
    if items.is_empty() {
        return vec![Vec::new()];
    }
    let starting_with = |&first: &usize| {
        let rest: Vec<_> = items.iter().copied().filter(|item| *item != first).collect();
        orders(&rest).into_iter().map(move |order| [vec![first], order].concat())
    };
    items.iter().flat_map(starting_with).collect()
}

#[test]
fn every_order_of_an_auctions_events_gives_the_same_books_and_rollup() {
    let kinds = ["win", "impression", "click", "conversion", "action"];
    let media = json!({ "model": "media", "margin": "0.5" });
    let per_action = json!({ "model": "cpa", "rate": "4", "action": "buy" });
    // The pricing, the win's and the impression's prices, the media cost and the spend.
    let cases = [
        (&media, ["2", "2"], "0.002", "0.003"),
        (&media, ["3", "2"], "0.002", "0.003"),
        (&media, ["3", ""], "0.003", "0.0045"),
        (&per_action, ["3", ""], "0.003", "4"),
    ];
    let orders = orders(&[0, 1, 2, 3, 4]);
    assert_eq!(orders.len(), 120);
    for (pricing, prices, media_cost, spend) in cases {
        let folder = folder_for(LEDGER, "");
        let server = Server::with_campaign(&folder, json!({}));
        let settings = json!({ "account": "acme", "pricing": pricing });
        let campaigns = (0..orders.len()).map(|id| (id.to_string(), settings.clone()));
        let catalog = json!({ "campaigns": Value::from_iter(campaigns) });
        server.ask("POST", "catalog", catalog).gives(200);
        for turn in 0..kinds.len() {
            server.book(orders.iter().enumerate().map(|(id, order)| {
                // An hour apart, so that a row with the wrong time lands in another window.
                let (step, ts) = (order[turn], format!("2026-01-05T0{}:00:00Z", order[turn]));
                let fields = json!({
                    "campaign": id.to_string(), "ts": ts, "device": "d1", "name": "buy",
                    "price": prices.get(step), "country": kinds[step],
                });
                event(kinds[step], "a1", fields)
            }));
        }
        server.flush();

        let rows = folder.rows("out");
        let outcome = |id: usize| {
            let (campaign, key) = (server.get(&format!("campaigns/{id}")), format!(",acme,{id},"));
            let rows = rows.iter().filter(|row| row.contains(&key));
            let rows: Vec<_> = rows.map(|row| row.replace(&key, ",")).collect();
            (campaign["totals"].clone(), campaign["days"].clone(), rows)
        };
        let first = outcome(0);
        let expected = json!({
            "wins": 1, "impressions": 1, "clicks": 1, "conversions": 1, "actions": 1,
            "unpriced": 0, "unattributed": 0, "media_cost": media_cost, "spend": spend,
        });
        assert_has(&first.0, expected);
        assert_eq!(spend_by_campaign(&rows)["0"], (1, 1, spend.into()));
        for (id, order) in orders.iter().enumerate() {
            assert_eq!(outcome(id), first, "{order:?} at {prices:?}");
        }
    }
}
