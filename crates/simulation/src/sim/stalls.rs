//! One account's backlog of waiting events must hold up neither another's decisions nor a round.

use bidtally_ledger::Catalog;
use fastrand::Rng;
use serde_json::json;

use crate::{NOON, Site};

const CONFIG: &str = r#"
    streams.ads.fields = { type = "string", campaign = "string", auction = "string", price = "string" }
    ledger.streams = ["ads"]
    rollups.spend = { stream = "ledger", keys = ["campaign"] }
"#;
const WAITING: u32 = 6_000;

fn catalog(json: serde_json::Value) -> Vec<bidtally_ledger::Change> {
    serde_json::from_value::<Catalog>(json).unwrap().changes()
}

/// Gives how many decisions were asked during the backlog.
fn run(seed: u64, is_deaf_in_backlog: bool) -> Result<u32, String> {
    let (mut rng, mut site) = (Rng::with_seed(seed), Site::new(CONFIG));
    let mut node = site.start();
    let accounts = json!({ "busy": {}, "calm": {} });
    node.change(
        catalog(json!({ "accounts": accounts, "campaigns": { "c": { "account": "calm" } } })),
        NOON,
    );
    let waiting = |auction| {
        json!({ "type": "impression", "campaign": "late", "auction": format!("a{auction}"), "price": "1" }).to_string()
    };
    site.post(&mut node, &(0..WAITING).map(waiting).collect::<String>());
    node.round(NOON).unwrap();

    let ledger = node.ledger.clone().unwrap();
    let mut ledger = ledger.borrow_mut();
    ledger.is_deaf_in_backlog = is_deaf_in_backlog;
    let made = ledger.change(catalog(json!({ "campaigns": { "late": { "account": "busy" } } })));
    let (mut asked, mut has_asked_for_checkpoint) = (0, false);
    while made.is_empty() {
        let books = &ledger.bookkeeper.shard.operator.books;
        if books.has_backlog() && rng.bool() {
            let question = json!({ "candidates": [{ "campaign": "c", "price": "1" }] });
            let answer = ledger.decide(serde_json::from_value(question).unwrap());
            if !std::mem::replace(&mut has_asked_for_checkpoint, true) {
                ledger.handle.checkpoint();
            }
            ledger.turn(NOON).unwrap();
            if answer.is_empty() {
                return Err("a decision waited for another account's backlog".into());
            }
            asked += 1;
        }
        let had_backlog = ledger.bookkeeper.shard.operator.books.has_backlog();
        ledger.turn(NOON).unwrap();
        ledger.sync().unwrap();
        ledger.run_job().unwrap();
        let has_ended = had_backlog && !ledger.bookkeeper.shard.operator.books.has_backlog();
        if has_ended && has_asked_for_checkpoint && ledger.committed_for_round == 0 {
            return Err("a round waited for a backlog".into());
        }
    }
    Ok(asked)
}

#[test]
fn a_backlog_stalls_no_decision_and_no_round() {
    for seed in 0..5 {
        let asked = run(seed, false).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        assert!(asked >= 3, "the backlog of seed {seed} was booked too soon to show anything");
    }
}

#[test]
fn it_catches_a_queue_that_waits_for_a_backlog() {
    assert_eq!(run(0, true), Err("a decision waited for another account's backlog".into()));
}

#[test]
fn a_decision_passes_other_accounts_events_and_sees_all_of_its_own() {
    let mut site = Site::new(CONFIG);
    (site.budget.ledger_slice_bytes, site.budget.ledger_owed_bytes) = (100, 1 << 20);
    let mut node = site.start();
    let of = |account| json!({ "account": account, "budget": { "lifetime": "0.2" } });
    let campaigns = json!({ "busy": of("busy"), "calm": of("calm") });
    let accounts = json!({ "busy": {}, "calm": {} });
    node.change(catalog(json!({ "accounts": accounts, "campaigns": campaigns })), NOON);
    for request in 0..20 {
        let impression = |number| {
            let auction = format!("{request}-{number}");
            json!({ "type": "impression", "campaign": "busy", "auction": auction, "price": "1" })
                .to_string()
        };
        site.post(&mut node, &(0..10).map(impression).collect::<String>());
    }
    let ledger = node.ledger.clone().unwrap();
    let mut ledger = ledger.borrow_mut();
    let mut is_allowed_after = |campaign| {
        let question = json!({ "candidates": [{ "campaign": campaign, "price": "1" }] });
        let mut answer = ledger.decide(serde_json::from_value(question).unwrap());
        ledger.turn(NOON).unwrap();
        let booked = ledger.bookkeeper.shard.operator.books.overview().unwrap().events.booked;
        (answer.try_recv().unwrap().unwrap().decisions[0].allow, booked)
    };
    assert_eq!(is_allowed_after("calm"), (true, 10));
    assert_eq!(is_allowed_after("busy"), (false, 200));
}
