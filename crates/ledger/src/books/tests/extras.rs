//! Row ids, news of devices, revisions, and the look for changes.

use std::collections::BTreeSet;

use super::*;
use crate::records::key::Key;

fn desk_with_extras(settings: Value) -> Desk {
    let mut desk = Desk::new(settings);
    desk.books.set_extras(Extras { row_ids: true, device_news: true });
    desk
}

fn ids(desk: &Desk) -> BTreeSet<u128> {
    let ids: BTreeSet<_> = desk.rows.iter().map(|row| row.id).collect();
    assert_eq!(ids.len(), desk.rows.len(), "two rows have one id");
    ids
}

#[test]
fn every_row_has_an_id_of_its_own_and_other_books_give_the_same() {
    let on_device = |kind| Event { device: "d", ..event(kind, "") };
    let mut events: Vec<_> = [Bid, Loss, Impression, Click].map(|kind| event(kind, "a")).into();
    events.extend([
        Event { exchange: "x", ..event(Impression, "c") },
        Event { event_id: "a", ..event(Click, "a") },
        Event { event_id: "a", ..event(Conversion, "b") },
        event(Conversion, "a"),
        on_device(Conversion),
        Event { name: "buy", ..on_device(Action) },
        Event { name: "rate", ..on_device(Action) },
    ]);
    events.extend(["buy", "rate"].map(|name| Event { name, event_id: "a", ..on_device(Action) }));
    let book = |seed, events: &[Event]| {
        let mut desk = Desk::empty(&Terms::default());
        desk.store = Arc::new(MemoryStore::new());
        desk.books = Books::open(desk.store.clone(), seed).unwrap().0;
        desk.books.set_extras(Extras { row_ids: true, device_news: false });
        desk.put_account("acme", json!({}));
        desk.put_campaign("c", json!({"attribution": "sender"}));
        desk.go_to(START + seed as Nanos * SECOND);
        for event in events {
            desk.book(&[*event]);
            desk.restart();
        }
        desk.book(&[priced(Win, "a", "2")]);
        desk.adjust("one", "c", "1").unwrap();
        desk.adjust("two", "c", "1").unwrap();
        desk.crash();
        ids(&desk)
    };
    let first = book(1, &events);
    assert_eq!(first.len(), events.len() + 4, "with a win, a late price and two corrections");
    events.reverse();
    assert_eq!(book(2, &events), first);
}

#[test]
fn what_is_booked_again_after_it_was_forgotten_gets_another_id() {
    let mut desk = desk_with_extras(json!({"attribution": "sender"}));
    let install = Event { device: "d", ..event(Conversion, "") };
    desk.book(&[install, event(Bid, "a")]);
    desk.change(json!({"forget_device": {"id": "d"}}));
    desk.wait("8d");
    desk.send(install);
    desk.send(event(Bid, "a"));
    assert_eq!(ids(&desk).len(), 4);
}

/// Sinks hold these ids, so they must never change. They are from Python's `hashlib`.
#[test]
fn ids_and_the_stored_revision_stay_as_they_are() {
    let mut desk = desk_with_extras(json!({"attribution": "sender"}));
    desk.book(&[event(Impression, "a"), priced(Win, "a", "2")]);
    desk.adjust("credit", "c", "1").unwrap();
    desk.book(&[event(Conversion, "a")]);
    desk.book(&["buy", "rate"].map(|name| Event { name, event_id: "1", ..event(Action, "a") }));
    let ids: Vec<_> = desk.rows.iter().map(|row| format!("{:032x}", row.id)).collect();
    let expected = [
        "9ddea81d343a6dab4e0bef2791601ed8",
        "109f58421fe6bdcf637fb838330b68e4",
        "d9207b2955bf6200ed4b487c4f3591f3",
        "2e859c5bcbab122d51ec2275951504b7",
        "e6f93094b2a5d473d4bbda5498076af2",
        "6faf13ad35a1a83d3d7641bd7146a099",
        "6faf13ad35a1a83d3d7641bd7146a09a",
    ];
    assert_eq!(ids, expected);

    desk.books.revise(Time { now: 300_000, trusted: 0 });
    desk.checkpoint();
    let mut value = Vec::new();
    assert!(desk.store.get(&Key::REVISION.bytes(), &mut value).unwrap());
    assert_eq!(value, [0xff, 0xff, 0xff, 0xff, 0xac, 0x02]);
}

#[test]
fn an_impression_under_caps_and_a_forgotten_device_are_news() {
    let caps = json!([{"impressions": 2, "per": "1h"}, {"impressions": 3, "per": "24h"}]);
    let mut desk = desk_with_extras(json!({"caps": caps}));
    desk.put_campaign("free", json!({}));
    let mut show = |wait, event: Event| {
        desk.wait(wait);
        desk.send(event);
        let counts = desk.books.take_device_news().map(|news| news.count.unwrap());
        let minutes = |time| (time - START) / span("1m");
        let told = counts.map(|c| (c.impressions, c.capped_until.map(minutes), minutes(c.expires)));
        told.collect::<Vec<_>>()
    };
    let seen = |auction| Event { device: "d", ..event(Impression, auction) };
    assert_eq!(show("0s", seen("1")), [(1, None, 1440)]);
    assert_eq!(show("0s", seen("1")), [], "a duplicate");
    assert_eq!(show("0s", event(Impression, "anonymous")), []);
    assert_eq!(show("0s", Event { campaign: "free", ..seen("1") }), []);
    assert_eq!(show("10m", seen("2")), [(2, Some(60), 1450)]);
    assert_eq!(show("2h", seen("3")), [(3, Some(1440), 1570)]);
    assert_eq!(show("1m", seen("4")), [(3, Some(1450), 1571)]);

    desk.put_account("acme", json!({"caps": [{"impressions": 1, "per": "1h"}]}));
    let uuid = "6d92078a-8246-4ba4-ae5b-76104861e7dc";
    desk.send(Event { campaign: "free", device: uuid, ..event(Impression, "5") });
    desk.change(json!({"forget_device": {"id": uuid.to_uppercase()}}));
    let news: Vec<_> = desk.books.take_device_news().collect();
    let [DeviceNews { count: Some(count), revision, .. }, forget] = &news[..] else { panic!() };
    assert_eq!((&*count.owner, count.is_account, count.impressions), ("acme", true, 1));
    assert_eq!((&*forget.device, &forget.count, forget.revision), (uuid, &None, revision + 1));
}

#[test]
fn the_revision_rises_whatever_the_clock_does() {
    let mut desk = desk_with_extras(json!({}));
    let mut last = 0;
    for now in [START, START, 0, Nanos::MAX, Nanos::MIN, START] {
        desk.books.revise(Time { now, trusted: 0 });
        desk.restart();
        assert!((last + 1..1 << 53).contains(&desk.books.revision()));
        last = desk.books.revision();
    }
}

/// The ids that a round finds, and how many looks it took.
fn round(desk: &mut Desk, watch: &mut Watch) -> (Vec<String>, usize) {
    let mut ids = Vec::new();
    for looks in 1.. {
        let changed = desk.books.look(watch, desk.time.now).unwrap();
        ids.extend(changed.accounts.into_iter().map(|account| account.id));
        ids.extend(changed.campaigns.into_iter().map(|campaign| campaign.id));
        if changed.is_last {
            return (ids, looks);
        }
    }
    unreachable!()
}

#[test]
fn a_look_finds_what_events_settings_and_time_alone_have_changed() {
    let mut desk = Desk::new(json!({"budget": {"daily": "1"}}));
    desk.put_campaign("later", json!({"start": "2026-01-05T13:00:00Z"}));
    let watch = &mut Watch::default();
    assert_eq!(round(&mut desk, watch).0, ["acme", "c", "later"]);
    assert_eq!(round(&mut desk, watch).0, [""; 0]);

    assert!(desk.hold("a", "d", "1"));
    assert_eq!(round(&mut desk, watch).0, ["acme", "c"]);
    desk.wait("5m");
    assert_eq!(round(&mut desk, watch).0, ["acme", "c"], "the hold ran out");
    desk.send(priced(Impression, "b", "1000"));
    assert_eq!(round(&mut desk, watch).0, ["acme", "c"]);
    desk.wait("1h");
    assert_eq!(round(&mut desk, watch).0, ["later"], "its schedule began");
    desk.wait("12h");
    assert_eq!(round(&mut desk, watch).0, ["c"], "a new day");
    desk.put_campaign("later", json!({"budget": {"daily": "5"}}));
    assert_eq!(round(&mut desk, watch).0, ["later"]);
    desk.put_account("acme", json!({"prepaid": true}));
    assert_eq!(round(&mut desk, watch).0, ["acme", "c", "later"], "they have no balance");

    (0..1500).for_each(|number| desk.put_campaign(&format!("n{number}"), json!({})));
    let (found, looks) = round(&mut desk, watch);
    assert_eq!((found.len(), looks), (1501, 24));
    assert_eq!(round(&mut desk, watch), (Vec::new(), 2));
}
