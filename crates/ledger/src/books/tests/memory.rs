//! How long the books remember, and what forgetting leaves.

use super::*;
use crate::records::key::Family;

/// How many stored records are about single events, devices or holds.
fn passing_records(desk: &mut Desk) -> usize {
    desk.change(json!("tick"));
    desk.checkpoint();
    let mut count = 0;
    let visit = &mut |key: &[u8], _: &[u8]| {
        count += usize::from(key[0] >= Family::Queue as u8);
        Ok(())
    };
    desk.store.scan(&[], visit).unwrap();
    count
}

#[test]
fn a_new_ledger_takes_any_age_and_later_only_what_it_could_tell_from_a_duplicate() {
    for (kind, memory) in
        [(Bid, "30m"), (Loss, "30m"), (Win, "7d"), (Impression, "7d"), (Click, "7d")]
    {
        let mut desk = Desk::new(json!({}));
        assert_eq!(desk.books.began(), None);
        let ancient = Event { time: 0, ..event(kind, "ancient") };
        desk.book(&[ancient, event(kind, "a")]);
        desk.go_to(START + span(memory) - 1);
        desk.book(&[ancient]);
        desk.go_to(START + span(memory));
        desk.book(&[ancient, event(kind, "a")]);
        desk.wait("1s");
        desk.book(&[event(kind, "a")]);
        // Neither a longer memory nor an earlier clock brings back what is gone.
        let long = parse_duration("100d").unwrap();
        desk.set_terms(&Terms { dedup_for: long, billing_wait: long, ..Terms::default() });
        desk.go_to(START);
        desk.crash();
        desk.book(&[event(kind, "a")]);
        let expected =
            EventCounts { booked: 2, duplicates: 2, too_old: 3, ..EventCounts::default() };
        assert_eq!((desk.counts(), desk.books.began()), (expected, Some(START)));
    }
}

#[test]
fn an_event_dated_ahead_is_remembered_from_its_own_time() {
    let mut desk = Desk::new(json!({}));
    let ahead = Event { time: START + span("1h"), ..event(Bid, "a") };
    desk.book(&[ahead]);
    desk.wait("90m");
    desk.book(&[ahead]);
    assert_eq!(desk.counts().duplicates, 1);
}

#[test]
fn a_wall_clock_that_leaps_ahead_forgets_nothing() {
    let mut desk = Desk::new(json!({}));
    desk.book(&[event(Impression, "a")]);
    desk.time.now += span("365d");
    assert_eq!(passing_records(&mut desk), 1);
    desk.book(&[event(Impression, "a")]);
    assert_eq!(desk.counts().duplicates, 1);
}

#[test]
fn in_time_the_store_holds_only_the_books() {
    let caps = json!([{"impressions": 9, "per": "10d"}]);
    let mut desk = Desk::new(json!({"caps": caps}));
    desk.put_account("acme", json!({"caps": caps}));
    for number in 0..70 {
        let id = &number.to_string();
        assert!(desk.hold(id, id, "1"));
        for kind in &Kind::ALL[number % 7..] {
            let campaign = if number % 5 == 0 { "later" } else { "c" };
            desk.send(Event { campaign, device: id, ..event(*kind, id) });
        }
        desk.send(Event { currency: "EUR", ..priced(Win, &format!("in euros {id}"), "1") });
    }
    desk.checkpoint();
    desk.put_campaign("later", json!({}));
    desk.set_terms(&terms_with_euro("1"));
    desk.resume();
    let totals = desk.totals();
    assert!(passing_records(&mut desk) > 300);
    desk.wait("375d");
    desk.resume();
    assert_eq!(passing_records(&mut desk), 0);
    desk.crash();
    assert_eq!(desk.totals(), totals);
}

#[test]
fn a_device_is_forgotten_wherever_its_records_are() {
    let device = "6d92078a-8246-4ba4-ae5b-76104861e7dc";
    for place in ["changed", "frozen", "stored"] {
        let caps = json!([{"impressions": 1, "per": "24h"}]);
        let mut desk = Desk::new(json!({"caps": caps}));
        desk.put_account("acme", json!({"caps": caps}));
        desk.book(&[
            Event { device, ..event(Impression, "a") },
            Event { device: "other", ..event(Impression, "b") },
        ]);
        desk.book(&[Event { device, fields: b"private", ..event(Action, "x") }]);
        match place {
            "frozen" => drop(desk.freeze()),
            "stored" => desk.checkpoint(),
            _ => {}
        }
        desk.change(json!({"forget_device": {"id": device.to_uppercase()}}));
        desk.restart();
        assert_eq!(
            (desk.refusal(device, "1"), desk.refusal("other", "1")),
            (None, Some(Reason::FrequencyCap))
        );
        let visit = &mut |_: &[u8], value: &[u8]| {
            assert!(!value.windows(7).any(|bytes| bytes == b"private"), "{place}");
            Ok(())
        };
        desk.store.scan(&[], visit).unwrap();
        desk.book(&[
            Event { device, ..event(Conversion, "") },
            event(Click, "x"),
            event(Conversion, "x"),
        ]);
        let totals = desk.totals();
        assert_eq!((totals.impressions, totals.conversions, totals.actions), (2, 1, 0));
    }
}

#[test]
fn a_checkpoint_takes_the_dirty_bytes_and_they_stay_readable() {
    let mut desk = Desk::new(json!({}));
    (0..1000).for_each(|auction| desk.book(&[event(Bid, &auction.to_string())]));
    assert!((32_000..200_000).contains(&desk.books.dirty_bytes()), "{}", desk.books.dirty_bytes());
    let _out = desk.freeze();
    assert_eq!(desk.books.dirty_bytes(), 0);
    desk.book(&[event(Bid, "7")]);
    assert_eq!(desk.counts().duplicates, 1);
}
