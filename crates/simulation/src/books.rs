//! The ledger across restarts, changes of config and damage.

use std::sync::Arc;

use bidtally_engine::Loss;
use bidtally_engine::recovery::recover;
use bidtally_engine::shard::{Kind, Mark, Record};
use bidtally_ledger::{Catalog, Time};
use bidtally_state::Error;
use bidtally_store::Disk;

use crate::node::Node;
use crate::{HOUR, MINUTE, NOON, Site, config};

const STREAM: &str = r#"
    [streams.ads.fields]
    type = "string"
    campaign = "string"
    exchange = "string"
    auction = "string"
    price = "string"
"#;
const LEDGER: &str = r#"
    [rollups.spend]
    stream = "ledger"
    keys = ["campaign"]
    measures = { rows = "count(*)", spend = "sum(spend)" }

    [ledger]
    streams = ["ads"]
"#;

fn start_with_a_campaign(more: &str) -> (Site, Node) {
    let mut site = Site::new(&[STREAM, LEDGER, more].concat());
    let mut node = site.start();
    let catalog = r#"{"accounts": {"acme": {}}, "campaigns": {"c1": {"account": "acme"}}}"#;
    node.change(serde_json::from_str::<Catalog>(catalog).unwrap().changes(), NOON);
    let node = site.restart();
    (site, node)
}

fn impression(auction: &str) -> String {
    format!(r#"{{"type": "impression", "campaign": "c1", "auction": "{auction}", "price": "2"}}"#)
}

#[test]
fn events_in_the_journal_reach_books_that_the_config_has_dropped() {
    let (mut site, mut node) = start_with_a_campaign("");
    site.post(&mut node, &impression("a1"));
    let with_ledger = std::mem::replace(&mut site.config, config(STREAM));
    assert!(site.restart().ledger.is_none());

    site.config = with_ledger;
    let mut node = site.restart();
    site.post(&mut node, &[impression("a1"), impression("a2")].concat());
    node.flush(NOON).unwrap();
    assert_eq!(site.rows(NOON), ["c1=2,0.004"]);
}

#[test]
fn a_window_of_spend_outlasts_its_retain_only_while_an_event_can_still_be_booked_into_it() {
    let (mut site, _) = start_with_a_campaign("");
    let ledger = LEDGER.replace("keys =", "retain = '10m'\nkeys =");
    site.config = config(&[STREAM, &ledger, "dedup_for = '1h'"].concat());
    let mut node = site.restart();
    let is_stored = |node: &Node| {
        node.window_store
            .inspect(|it| it.rollups.values().any(|one| one.windows.contains_key(&NOON)))
    };
    site.post(&mut node, &impression("a1"));
    site.run_for(&mut node, 2 * HOUR, MINUTE);
    assert!(is_stored(&node));
    site.run_for(&mut node, 10 * MINUTE, MINUTE);
    assert!(!is_stored(&node));
    assert_eq!(site.rows(NOON), ["c1=1,0.002"]);
}

#[test]
fn books_that_hold_money_keep_their_currency() {
    let (mut site, mut node) = start_with_a_campaign("");
    site.post(&mut node, &impression("a1"));
    site.disk.power_loss();
    site.config = config(&[STREAM, LEDGER, "currency = 'EUR'"].concat());
    assert!(matches!(site.try_start(), Err(Error::CurrencyChanged(kept)) if kept == "USD"));
}

#[test]
fn a_journal_is_replayed_only_with_the_price_keys_that_it_was_written_with() {
    let key = "A".repeat(43);
    let keys = format!(
        "price_keys = [{{ exchange = 'x', encryption_key = '{key}', integrity_key = '{key}' }}]"
    );
    let plain = impression("a1").replace('{', r#"{"exchange": "x", "#);

    // A key that came after a plain price was accepted does not reject it now.
    let (mut site, mut node) = start_with_a_campaign("");
    site.post(&mut node, &plain);
    site.config = config(&[STREAM, LEDGER, &keys].concat());
    let mut node = site.restart();
    let receipt = site.post(&mut node, &[plain, impression("a2")].concat());
    assert_eq!((receipt.accepted, receipt.rejected), (1, 1));

    site.disk.power_loss();
    let with_keys = std::mem::replace(&mut site.config, config(&[STREAM, LEDGER].concat()));
    assert!(site.try_start().err().unwrap().to_string().contains("a price key that has left"));
    site.config = with_keys;
    site.restart().flush(NOON).unwrap();
    assert_eq!(site.rows(NOON), ["c1=2,0.004"]);
}

#[test]
fn damage_to_the_ledgers_log_stops_the_start_and_a_repair_salvages_the_rest() {
    let (mut site, mut node) = start_with_a_campaign("");
    for auction in ["first", "second", "third"] {
        site.post(&mut node, &impression(auction));
        node.lanes[0].checkpoint(&node.window_store, NOON).unwrap();
    }
    site.damage("ledger/log", "second", 0);
    site.damage_found();
    assert!(matches!(site.repair()[..], [Loss::Journal { .. }, Loss::Ledger { records: 1 }]));
    site.restart().flush(NOON).unwrap();
    assert_eq!(site.rows(NOON), ["c1=2,0.004"]);
}

#[test]
fn missing_books_or_a_missing_log_stop_the_start() {
    let (mut site, _) = start_with_a_campaign("");
    site.files_in("ledger/log").iter().for_each(|path| site.disk.remove(path).unwrap());
    assert!(site.damage_found().contains("missing"));
    site.books = Arc::default();
    assert!(
        site.try_start()
            .err()
            .unwrap()
            .to_string()
            .contains("books in data/ledger/books are missing")
    );
}

#[test]
fn a_crash_at_any_record_of_a_catalog_leaves_all_of_it_or_none() {
    let staged = |id: &str| {
        let change = serde_json::json!([{"campaign": {"id": id, "settings": {"account": "acme"}}}]);
        (Kind::Staged, change.to_string())
    };
    let applied = || (Kind::Applied, String::new());
    let records = [staged("x"), staged("y"), staged("z"), applied(), applied(), applied()];
    for logged in 0..=records.len() {
        let (mut site, _) = start_with_a_campaign("");
        let node = recover(&site.next_start(), &[]).unwrap();
        let mut inline = node.ledger.unwrap();
        for (kind, body) in &records[..logged] {
            inline.make_way(&node.window_store, body.len()).unwrap();
            inline.shard.record(Time { now: NOON, trusted: NOON }, *kind, body.as_bytes()).unwrap();
            // A checkpoint is asked for at every step, and must not keep half of the catalog.
            inline.commit(&node.window_store, true).unwrap();
        }
        for _ in 0..2 {
            let ledger = site.restart().ledger.unwrap();
            let campaigns =
                ledger.borrow_mut().bookkeeper.shard.operator.books.overview().unwrap().campaigns;
            assert_eq!(campaigns, if logged > 3 { 4 } else { 1 }, "after {logged} records");
        }
    }
}

#[test]
fn the_first_version_of_the_log_and_of_the_mark_is_read_and_written() {
    let words = [7_u64, 11, 10, 3, 99].map(u64::to_le_bytes);
    let bytes = [&[1, 0], words.as_flattened(), b"body"].concat();
    let Record { sequence, time, kind, body } = Record::parse(&bytes).unwrap();
    assert_eq!((sequence, time, body), (7, Time { now: 11, trusted: 10 }, &b"body"[..]));
    assert_eq!(kind, Kind::Events { lane: 3, position: 99 });
    let number_of = |kind| Record { sequence, time, kind, body }.head()[1];
    assert_eq!([kind, Kind::Change, Kind::Hold, Kind::Revision].map(number_of), [0, 1, 2, 3]);
    assert_eq!(Record { sequence, time, kind, body }.head(), bytes[..42]);
    let newer = [Kind::Slice { lane: 3, position: 99 }, Kind::Staged, Kind::Applied];
    for (number, kind) in (5..).zip(newer) {
        let head = Record { sequence, time, kind, body }.head();
        assert_eq!((&head[..2], Record::parse(&head).unwrap().kind), (&[2, number][..], kind));
    }

    let text = r#"{"sequence":7,"lane":2,"position":80,"sources":{"3":99}}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Mark>(text).unwrap()).unwrap(), text);
}
