//! One account's bulk work stops no other account, and a kill in the middle of it loses nothing.
//!
//! Nothing here is timed. Each test catches the books halfway, and asks for a decision then.

use std::ops::Range;
use std::thread;

use bidtally_client::http::Call;
use serde_json::{Map, Value, json};

use crate::books::*;
use crate::server::*;
use crate::support::Folder;

/// Enough for hundreds of slices, and for several checkpoints under the memory limit.
const EVENTS: u64 = 80_000;
const CAMPAIGNS: u64 = 20_000;
/// A starved test thread may miss the whole of one attempt.
const ATTEMPTS: u64 = 5;

fn small_folder() -> Folder {
    folder_for(LEDGER, "threads = 1\nmemory_limit = '160MiB'")
}

/// Beside `acme` and its `c1`, it has the account `bulk`.
fn start(folder: &Folder) -> Server<'_> {
    let server = Server::with_campaign(folder, json!({}));
    server.put("accounts/bulk", json!({}));
    server
}

/// Each costs 0.001.
pub fn impressions(campaign: &str, auctions: Range<u64>) -> String {
    let rest = format!(r#""type":"impression","campaign":"{campaign}","price":"1""#);
    auctions.map(|auction| format!("{{{rest},\"auction\":\"{auction}\"}}\n")).collect()
}

/// Each campaign's reason, or `allowed`.
#[track_caller]
fn decide(server: &Server, campaigns: &[&str]) -> Vec<String> {
    let candidates = campaigns.iter().map(|id| json!({ "campaign": id, "price": "1" }));
    let question =
        json!({ "auction": "a", "hold": true, "candidates": Value::from_iter(candidates) });
    let answer = server.ask("POST", "decide", question).gives(200).json().unwrap();
    let word = |decision: &Value| decision["reason"].as_str().unwrap_or("allowed").to_owned();
    answer["decisions"].as_array().unwrap().iter().map(word).collect()
}

fn booked(server: &Server, campaign: &str) -> u64 {
    server.get(&format!("campaigns/{campaign}"))["totals"]["impressions"].as_u64().unwrap()
}

/// Sends a call, and returns as soon as `is_halfway` holds. Says `false` if the call ended first.
fn catch_halfway(call: Call, mut is_halfway: impl FnMut() -> bool) -> bool {
    let sender = thread::spawn(move || call.timeout(PATIENCE).send());
    while !sender.is_finished() {
        if is_halfway() {
            return true;
        }
    }
    let reply = sender.join().unwrap().unwrap();
    assert_eq!(reply.status, 200, "{}", reply.describe());
    false
}

/// Makes attempts until one is caught halfway, and gives its name.
#[track_caller]
fn first_caught(mut attempt: impl FnMut(&str) -> bool) -> String {
    let mut names = (0..ATTEMPTS).map(|number| format!("big{number}"));
    names.find(|name| attempt(name)).expect("no decision came before the bulk work had ended")
}

/// The books and the rollup both have each of the campaign's events once.
#[track_caller]
fn assert_whole(server: &Server, folder: &Folder, campaign: &str) {
    server.flush();
    let spend = (EVENTS / 1000).to_string();
    assert_eq!(spend_by_campaign(&folder.rows("out"))[campaign], (EVENTS, 0, spend.clone()));
    let totals = json!({ "impressions": EVENTS, "duplicates": 0, "spend": spend });
    assert_has(&server.get(&format!("campaigns/{campaign}"))["totals"], totals);
}

#[test]
fn a_backlog_holds_up_only_its_own_account_and_outlives_a_kill() {
    let folder = small_folder();
    let server = start(&folder);
    let settings = json!({ "account": "bulk", "budget": { "lifetime": EVENTS / 1000 } });
    let campaign = first_caught(|campaign| {
        server.post("events", impressions(campaign, 0..EVENTS)).timeout(PATIENCE).gives(200);
        let put = server.ask("PUT", &format!("campaigns/{campaign}"), settings.clone());
        catch_halfway(put, || {
            let is_behind = || {
                let [own, other] = &decide(&server, &[campaign, "c1"])[..] else { panic!() };
                assert_ne!(own, "allowed", "it was judged on a part of its events");
                assert_eq!(other, "allowed");
                own == "unavailable"
            };
            // The read also waits for an fsync, so the kill cannot take the campaign back.
            is_behind() && server.get("accounts/acme")["id"] == "acme" && is_behind()
        })
    });
    server.kill();
    assert_whole(&Server::start(&folder), &folder, &campaign);
}

#[test]
fn a_large_request_is_booked_between_decisions_and_outlives_a_kill() {
    let folder = small_folder();
    let server = start(&folder);
    let mut others = 0;
    let campaign = first_caught(|campaign| {
        server.put(&format!("campaigns/{campaign}"), json!({ "account": "bulk" }));
        catch_halfway(server.post("events", impressions(campaign, 0..EVENTS)), || {
            if booked(&server, campaign) == 0 {
                return false;
            }
            // This one is later in the same lane of the journal, and is booked first.
            server.book([impression(others, "1")]);
            others += 1;
            assert_eq!(decide(&server, &["c1"]), ["allowed"]);
            assert_eq!(booked(&server, "c1"), others);
            booked(&server, campaign) < EVENTS
        })
    });
    server.kill();
    let server = Server::start(&folder);
    assert_whole(&server, &folder, &campaign);
    server.has_totals(json!({ "impressions": others, "duplicates": 0 }));
}

#[test]
fn a_large_request_and_its_retry_are_answered_only_once_decisions_see_it() {
    let folder = small_folder();
    let server = start(&folder);
    let settings = json!({ "account": "bulk", "budget": { "lifetime": EVENTS / 1000 } });
    server.put("campaigns/big", settings);
    let post = |body| server.post("events", body).header("idempotency-key", "k").timeout(PATIENCE);
    thread::scope(|scope| {
        scope.spawn(|| {
            post(impressions("big", 0..EVENTS)).gives(200);
            assert_eq!(decide(&server, &["big"]), ["lifetime_budget"]);
        });
        wait_until("it is being booked", || booked(&server, "big") > 0);
        assert_eq!(counts(&post(impressions("big", 0..1)).gives(200)), [EVENTS, 0, 0]);
        assert_eq!(booked(&server, "big"), EVENTS);
    });
}

#[test]
fn a_catalog_is_applied_between_decisions_and_a_kill_leaves_all_of_it_or_none() {
    let folder = small_folder();
    let server = start(&folder);
    let mut before = 0;
    first_caught(|name| {
        before = server.get("ledger")["campaigns"].as_u64().unwrap();
        let id = |number: u64| format!("{name}-{number:05}");
        let entry = |number| (id(number), json!({ "account": "bulk" }));
        let catalog = json!({ "campaigns": Map::from_iter((0..CAMPAIGNS).map(entry)) });
        let (early, last) = (id(CAMPAIGNS / 4), id(CAMPAIGNS - 1));
        catch_halfway(server.ask("POST", "catalog", catalog), || {
            decide(&server, &["c1", &early, &last]) == ["allowed", "allowed", "unknown_campaign"]
        })
    });
    server.kill();
    let after = Server::start(&folder).get("ledger")["campaigns"].as_u64().unwrap();
    assert!([before, before + CAMPAIGNS].contains(&after), "{before} campaigns became {after}");
}
