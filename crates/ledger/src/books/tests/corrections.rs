//! Credits and reversals: each frees its own period, and no other.

use super::attribution::of_device;
use super::*;

fn adjust(desk: &mut Desk, id: &str, amount: &str, time: Option<&str>) -> Result<(), Refused> {
    let adjustment = json!({"id": id, "campaign": "c", "amount": amount, "time": time});
    desk.try_change(json!({"adjustment": {"account": "acme", "adjustment": adjustment}}))
}

fn reverse(desk: &mut Desk, id: &str, mut reversal: Value) -> Result<(), Refused> {
    reversal["id"] = id.into();
    desk.try_change(json!({"reversal": {"campaign": "c", "reversal": reversal}}))
}

/// It spent 60 a week ago, and 4 in this hour.
fn spender(budget: Value) -> Desk {
    let mut desk = Desk::new(json!({"budget": budget}));
    for number in 0..6 {
        desk.book(&[Event {
            time: START - span("7d"),
            ..priced(Impression, &number.to_string(), "10000")
        }]);
    }
    desk.send(priced(Impression, "today", "4000"));
    desk
}

#[test]
fn a_credit_frees_only_the_period_that_it_is_dated_in() {
    for (time, amount, granted) in [
        (Some("2025-12-29"), "-50", [6, 6, 56]),
        (None, "-50", [6, 6, 56]),
        (Some("2026-01-05"), "-3", [6, 9, 9]),
        (Some("2026-01-05T09:00:00Z"), "-3", [6, 9, 9]),
        (Some("2026-01-05T12:00:00Z"), "-3", [9, 9, 9]),
        (Some("2025-12-29"), "3", [6, 6, 3]),
        (None, "3", [3, 3, 3]),
    ] {
        let budgets = [json!({"hourly": 10}), json!({"daily": 10}), json!({"lifetime": 70})];
        let bought = budgets.map(|budget| {
            let mut desk = spender(budget);
            adjust(&mut desk, "k", amount, time).unwrap();
            desk.restart();
            assert_eq!(desk.totals().spend, money("64") + money(amount));
            desk.buy_and_show(100, "1000")
        });
        assert_eq!(bought, granted, "{time:?} {amount}");
    }
}

#[test]
fn a_dated_credit_is_in_its_own_day_and_no_spend_goes_below_zero() {
    let mut desk = spender(json!({}));
    for _ in 0..2 {
        adjust(&mut desk, "k", "-50", Some("2025-12-29")).unwrap();
    }
    assert_eq!(
        (desk.day("2025-12-29").spend, desk.rows[7].time),
        (money("10"), START - span("7d"))
    );
    for (id, amount, time, cause) in [
        ("k", "-50", Some("2025-12-30"), "was used for an adjustment of -50"),
        ("more", "-11", Some("2025-12-29"), "it has 10 to credit on 2025-12-29"),
        ("more", "-15", None, "it has 14 to credit"),
    ] {
        let refused = adjust(&mut desk, id, amount, time).unwrap_err();
        assert!(matches!(&refused, Refused::Conflict(text) if text.contains(cause)), "{refused}");
    }
    adjust(&mut desk, "all", "-13", None).unwrap();
    reverse(&mut desk, "r", json!({"type": "impression", "auction": "today"})).unwrap();
    assert_eq!(desk.totals().spend, Money::ZERO);
}

#[test]
fn a_reversal_takes_back_one_event_in_its_own_day_and_for_good() {
    let shown = Event { exchange: "x", price: cpm("2"), ..of_device(Impression, "a", 0) };
    let click = Event { exchange: "x", ..of_device(Click, "a", 0) };
    let install = Event { event_id: "e", ..of_device(Conversion, "", 0) };
    let action = Event { name: "buy", ..of_device(Action, "", 0) };
    let events = [shown, click, install, action];
    for (pricing, reversal, place) in [
        (json!({}), json!({"type": "impression", "auction": "a"}), 0),
        (
            json!({"model": "cpc", "rate": 1}),
            json!({"type": "click", "auction": "a", "exchange": "x"}),
            1,
        ),
        (json!({"model": "cpi", "rate": 1}), json!({"type": "conversion", "device": "d"}), 2),
        (json!({"model": "cpi", "rate": 1}), json!({"type": "Conversion", "event_id": "e"}), 2),
        (
            json!({"model": "cpa", "rate": 1, "action": "buy"}),
            json!({"type": "action", "device": "d", "name": "Buy"}),
            3,
        ),
    ] {
        let mut desk = Desk::new(json!({"pricing": pricing}));
        desk.book(&events);
        let spend = desk.totals().spend;
        desk.wait("2d");
        desk.put_campaign("c", json!({"pricing": {"model": "cpi", "rate": 9}}));
        desk.restart();
        for _ in 0..2 {
            reverse(&mut desk, "r", reversal.clone()).unwrap();
            desk.book(&events);
            desk.crash();
        }
        assert!(matches!(reverse(&mut desk, "again", reversal), Err(Refused::Conflict(_))));
        let day = desk.day("2026-01-05");
        let counts = [day.impressions, day.clicks, day.conversions, day.actions];
        assert_eq!(counts, std::array::from_fn(|kind| u64::from(kind != place)));
        assert_eq!((desk.totals().spend, desk.counts().reversed), (Money::ZERO, 1));
        let row = &desk.rows[4];
        assert_eq!(
            (row.time, row.spend, row.recount, &row.fields[..]),
            (START, -spend, -1, events[place].fields)
        );
    }
}

#[test]
fn a_reversal_says_when_it_names_no_event_or_several() {
    let mut desk = Desk::new(json!({}));
    desk.book(&["x", "y"].map(|exchange| Event { exchange, ..of_device(Impression, "a", 0) }));
    desk.book(&[of_device(Conversion, "", 0), of_device(Action, "", 1), of_device(Action, "", 2)]);
    for (reversal, cause) in [
        (json!({"type": "impression", "auction": "a"}), "2 events of type impression"),
        (json!({"type": "action", "device": "d"}), "2 events of type action"),
        (json!({"type": "impression", "device": "d"}), "needs `auction`"),
        (
            json!({"type": "conversion", "device": "null"}),
            "needs `event_id`, `device` or `auction`",
        ),
        (json!({"type": "conversion", "device": "e"}), "no such conversion"),
        (json!({"type": "win", "auction": "a"}), "`type` must be"),
    ] {
        let refused = reverse(&mut desk, "r", reversal).unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
    }
    reverse(
        &mut desk,
        "r",
        json!({"type": "action", "device": "d", "time": "2026-01-05T12:00:00.000000002Z"}),
    )
    .unwrap();
    assert_eq!(desk.totals().actions, 1);
}

#[test]
fn an_install_that_was_taken_back_earns_no_later_action() {
    let mut desk = Desk::new(json!({"pricing": {"model": "cpa", "rate": 1, "action": "buy"}}));
    let buy = |after| Event { name: "buy", ..of_device(Action, "", after) };
    desk.book(&[
        of_device(Click, "a", 0),
        of_device(Conversion, "a", 0),
        event(Conversion, "a"),
        buy(1),
    ]);
    reverse(&mut desk, "r", json!({"type": "conversion", "auction": "a"})).unwrap();
    desk.book(&[buy(2)]);
    let totals = desk.totals();
    assert_eq!((totals.conversions, totals.spend, totals.unattributed), (0, money("1"), 1));
}

#[test]
fn a_credit_finds_the_spend_that_an_earlier_zone_dated() {
    for (from, to, date) in
        [("UTC", "Pacific/Kiritimati", "2026-01-05"), ("Pacific/Kiritimati", "UTC", "2026-01-06")]
    {
        for time in [date, "2026-01-05T12:00:00Z"] {
            let mut desk = Desk::new(json!({"timezone": from, "budget": {"daily": 5}}));
            desk.buy_and_show(9, "1000");
            desk.put_campaign("c", json!({"timezone": to, "budget": {"daily": 5}}));
            adjust(&mut desk, "k", "-2", Some(time)).unwrap();
            assert_eq!((desk.day(date).spend, desk.rows[5].time), (money("3"), START));
            assert_eq!(desk.buy_and_show(9, "1000"), 2, "{from} {time}");
        }
    }
}
