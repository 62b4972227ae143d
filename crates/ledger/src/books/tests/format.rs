//! The stored form: it changes only with its version, and damage is an error.

use std::fmt::Write;

use super::*;
use crate::records::key::Key;

/// A key and its value on each line, in hexadecimal. A change to it needs a new version.
const GOLDEN: &str = include_str!("books-v2.hex");

/// Books with a record of every family.
fn sample() -> Desk {
    let caps = json!([{"impressions": 3, "per": "24h"}]);
    let mut desk =
        Desk::new(json!({"pricing": {"margin": "0.2"}, "caps": caps, "timezone": "Asia/Tokyo"}));
    desk.put_account("acme", json!({"prepaid": true, "caps": caps}));
    desk.put_campaign("paced", json!({"pacing": "even", "budget": {"daily": 1}}));
    desk.set_terms(&terms_with_euro("1.1"));
    desk.deposit("invoice", "500").unwrap();
    desk.adjust("debit", "c", "1").unwrap();
    desk.put_campaign("installs", json!({"app": "game", "pricing": {"model": "cpi", "rate": 1}}));
    let install = Event {
        campaign: "installs",
        exchange: "x",
        device: "d",
        event_id: "2",
        ..priced(Conversion, "a", "2")
    };
    desk.book(&[
        Event { kind: Impression, ..install },
        install,
        priced(Impression, "dear", "99999"),
    ]);
    desk.put_campaign(
        "paced",
        json!({"pacing": "even", "budget": {"daily": 1}, "timezone": "Asia/Tokyo"}),
    );
    assert!(desk.hold("held", "d", "2"));
    desk.book(&Kind::ALL.map(|kind| Event { device: "d", ..priced(kind, "a", "2") }));
    desk.book(&[
        Event { fields: b"kept", ..event(Impression, "unpriced") },
        priced(Win, "won", "3"),
    ]);
    desk.book(&[Event { device: "organic", event_id: "1", ..event(Conversion, "") }]);
    desk.book(&[Event { campaign: "unknown", ..event(Bid, "a") }]);
    desk.book(&[Event { currency: "GBP", ..priced(Impression, "pounds", "1") }]);
    for number in 0..130 {
        let id = &number.to_string();
        desk.book(&[Event { device: id, time: START + span("1d"), ..event(Impression, id) }]);
        desk.change(json!({"forget_device": {"id": id}}));
    }
    desk.checkpoint();
    desk
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

pub(super) fn records_of(store: &MemoryStore) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut records = Vec::new();
    let visit = &mut |key: &[u8], value: &[u8]| {
        records.push((key.to_vec(), value.to_vec()));
        Ok(())
    };
    store.scan(&[], visit).unwrap();
    records
}

fn with_value(store: &MemoryStore, key: &[u8], value: &[u8]) -> Arc<MemoryStore> {
    let store = store.clone();
    store.commit(0, &mut |visit| visit(key, value)).unwrap();
    Arc::new(store)
}

#[test]
fn the_stored_form_is_that_of_version_2() {
    let mut desk = sample();
    let mut records = records_of(&desk.store);
    assert_eq!(
        records[1],
        (MARK_KEY.into(), [&[255; 4][..], &desk.log.len().to_le_bytes()].concat())
    );
    // Many auctions differ only in their ids.
    let mut values = std::collections::BTreeSet::new();
    records.retain(|(key, value)| key[0] != 16 || values.insert(value.len()));
    let families: std::collections::BTreeSet<_> = records.iter().map(|(key, _)| key[0]).collect();
    // The others are of the released format, or hold the ids of rows.
    assert!(families.into_iter().eq((0..=23).filter(|family| ![12, 13, 15, 18].contains(family))));
    let lines = records.iter().map(|(key, value)| format!("{} {}\n", hex(key), hex(value)));
    let stored: String = lines.collect();
    assert!(stored == GOLDEN, "the stored form is now:\n{stored}");

    let views = desk.audit();
    desk.crash();
    assert_eq!(desk.audit(), views);
}

#[test]
fn another_version_is_refused_by_its_number() {
    let store = with_value(&sample().store, &Key::HEAD.bytes(), &[255, 255, 255, 255, 3, 0, 0]);
    let error = Books::open(store, 0).err().unwrap();
    assert_eq!(error.to_string(), "the ledger has format 3, and this build reads up to 2");
}

#[test]
fn a_record_that_is_cut_short_is_an_error_when_it_is_read() {
    let store = sample().store;
    let read_all = |store| -> std::io::Result<()> {
        let (mut books, _) = Books::open(store, 0)?;
        books.statement("acme", None, None)?;
        books.campaign("installs", START)?;
        books.campaign("c", START).map(drop)
    };
    read_all(store.clone()).unwrap();
    // Opening and reading see all but the receipts and what comes after the uniques.
    let is_read = |key: &[u8]| key != MARK_KEY && key[0] != 5 && key[0] < 10;
    for (key, value) in records_of(&store).into_iter().filter(|(key, _)| is_read(key)) {
        for len in [1, 4, value.len() / 2, value.len() - 1] {
            let error = read_all(with_value(&store, &key, &value[..len])).unwrap_err();
            assert!(error.to_string().starts_with("damaged ledger record"), "{error}");
        }
    }
}
