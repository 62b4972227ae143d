//! Books that the released format stored: `sample` of `format.rs`, as that release had it.

use super::*;

const RELEASED: &str = include_str!("books-v1.hex");

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

/// Opened, with the end of its log still to be replayed.
fn released() -> Desk {
    let mut desk = Desk::empty(&Terms::default());
    desk.store = Arc::new(MemoryStore::new());
    let mut records = RELEASED.lines().map(|line| line.split_once(' ').unwrap());
    desk.store
        .commit(0, &mut |put| records.try_for_each(|(key, value)| put(&unhex(key), &unhex(value))))
        .unwrap();
    desk.books = Books::open(desk.store.clone(), 0).unwrap().0;
    desk
}

fn upgraded() -> Desk {
    let mut desk = released();
    desk.set_terms(&terms_with_euro("1.1"));
    desk.crash();
    desk
}

#[test]
fn released_books_open_whole_and_still_know_their_duplicates() {
    let mut desk = upgraded();
    let (before, account) = (desk.view("c").totals, desk.account());
    assert_eq!(
        (before.impressions, before.conversions, before.actions, before.unattributed),
        (132, 1, 1, 1)
    );
    assert_eq!(
        (account.balance, account.held, desk.counts().waiting),
        (money("500.9976"), money("0.0024"), 2)
    );
    desk.book(&Kind::ALL.map(|kind| Event { device: "d", ..priced(kind, "a", "1") }));
    desk.book(&[event(Conversion, "a"), Event { event_id: "1", ..event(Conversion, "") }]);
    // The release did not read an `exchange` or an `event_id` that its stream left out.
    desk.book(&Kind::ALL.map(|kind| Event {
        device: "d",
        exchange: "x",
        event_id: "e",
        ..priced(kind, "a", "1")
    }));
    assert_eq!(desk.view("c").totals, Totals { duplicates: 16, ..before });
    let reversal = json!({"id": "r", "type": "impression", "auction": "unpriced"});
    let refused = desk.try_change(json!({"reversal": {"campaign": "c", "reversal": reversal}}));
    assert!(matches!(refused, Err(Refused::NotFound(_))));
}

#[test]
fn what_released_books_were_waiting_for_is_booked_when_it_comes() {
    let mut desk = upgraded();
    desk.book(&[
        priced(Win, "unpriced", "5"),
        event(Impression, "won"),
        priced(Impression, "held", "900"),
    ]);
    desk.book(&[
        Event { device: "organic", ..event(Click, "b") },
        Event { device: "d", time: START + 1, ..event(Action, "") },
    ]);
    desk.restart();
    desk.put_campaign("unknown", json!({}));
    desk.set_terms(&Terms { rates: [("GBP".into(), money("2").0)].into(), ..Terms::default() });
    desk.resume();
    let spends: Vec<_> =
        desk.rows.iter().filter(|row| !row.spend.is_zero()).map(|row| row.spend).collect();
    assert_eq!(spends, ["0.006", "0.0036", "0.0024", "0.0024"].map(money));
    assert_eq!(desk.rows[1].fields, b"kept");
    let totals = desk.view("c").totals;
    assert_eq!(
        (totals.conversions, totals.actions, totals.unattributed, totals.disputed),
        (2, 2, 0, 1)
    );
    assert_eq!((desk.view("unknown").totals.bids, desk.counts().waiting), (1, 0));
}

#[test]
fn released_queues_expire_dedup_for_after_the_upgrade() {
    let mut desk = upgraded();
    for (wait, waiting) in [("30d", 2), ("7d", 2), ("2s", 0)] {
        desk.wait(wait);
        desk.change(json!("tick"));
        desk.restart();
        desk.resume();
        assert_eq!((desk.counts().waiting, desk.counts().expired), (waiting, 2 - waiting));
    }
}

#[test]
fn the_end_of_a_released_log_gives_the_rows_that_it_first_gave() {
    let mut desk = released();
    desk.put_campaign("cpi", json!({"pricing": {"model": "cpi", "rate": 1}}));
    let install =
        |event_id| Event { campaign: "cpi", device: "null", event_id, ..event(Conversion, "") };
    desk.book(&[install("1"), Event { kind: Click, auction: "b", ..install("") }]);
    desk.restart();
    desk.book(&[install("2"), install("2"), priced(Impression, "held", "900")]);
    desk.book(&[event(Impression, "won"), priced(Impression, "won", "1")]);
    desk.book(&[Event { currency: "GBP", ..event(Click, "waits") }]);
    let spends: Vec<_> = desk.rows.iter().map(|row| row.spend).collect();
    assert_eq!(spends, ["0", "1", "1", "1.08", "0.0036"].map(money));
    desk.set_terms(&Terms::default());
    desk.book(&[install("2"), install("3")]);
    assert_eq!((desk.rows.len(), desk.counts().waiting), (5, 3));
}
