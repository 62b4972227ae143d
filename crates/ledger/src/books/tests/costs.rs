//! What events cost, once each, and on which day.

use super::*;

#[test]
fn an_impression_costs_a_thousandth_of_its_price_once_and_a_win_nothing() {
    let mut desk = Desk::new(json!({}));
    desk.book(&[priced(Win, "lone", "9")]);
    assert_eq!(desk.totals(), Totals { wins: 1, ..Totals::default() });
    for copy in 0..5 {
        desk.book(&[priced(Impression, "a", "1.2345")]);
        if copy % 2 == 0 { desk.restart() } else { desk.crash() }
    }
    let totals = desk.totals();
    assert_eq!((totals.impressions, totals.duplicates), (1, 4));
    assert_eq!((totals.media_cost, totals.spend), (money("0.0012345"), money("0.0012345")));
    assert_eq!(desk.account().balance, money("-0.0012345"));
}

#[test]
fn an_impression_with_no_price_is_unpriced_and_an_audit_is_not_counted() {
    let mut desk = Desk::new(json!({}));
    let audit = Event { price: Price::Audit, ..event(Impression, "3") };
    desk.book(&[
        event(Impression, "1"),
        event(Impression, "2"),
        audit,
        priced(Impression, "4", "2.5"),
    ]);
    let totals = desk.totals();
    assert_eq!((totals.impressions, totals.unpriced, totals.media_cost), (3, 2, money("0.0025")));
    assert_eq!(desk.counts(), EventCounts { booked: 3, audits: 1, ..EventCounts::default() });
}

#[test]
fn a_pixel_with_no_price_is_an_audit_if_another_notice_says_so_in_any_order() {
    let settings = json!({"pricing": {"fee_cpm": "1"}, "budget": {"lifetime": "0.004"}});
    let (pixel, billed) = (event(Impression, "a"), priced(Impression, "a", "2"));
    for audit in [Win, Impression].map(|kind| Event { price: Price::Audit, ..event(kind, "a") }) {
        for (events, impressions, spend) in [
            (&[audit, pixel][..], 0, "0"),
            (&[audit, pixel, billed], 1, "0.003"),
            (&[audit, pixel, priced(Win, "a", "2")], 1, "0.003"),
        ] {
            for order in super::attribution::permutations(events) {
                let mut desk = Desk::new(settings.clone());
                for event in order {
                    desk.book(&[event]);
                    desk.restart();
                }
                let totals = desk.totals();
                assert_eq!(
                    (totals.impressions, totals.unpriced, totals.spend),
                    (impressions, 0, money(spend))
                );
                assert_eq!(desk.refusal("", "3").is_none(), impressions == 0);
            }
        }
    }
}

#[test]
fn a_late_price_is_booked_as_its_impression_was() {
    let mut desk = Desk::new(json!({"pricing": {"margin": "0.2", "fee_cpm": "1"}}));
    desk.book(&[Event { fields: b"shown", ..event(Impression, "a") }]);
    assert_eq!(desk.totals().spend, money("0.001"));
    desk.wait("2d");
    desk.put_campaign("c", json!({"pricing": {"margin": "5"}, "timezone": "Pacific/Kiritimati"}));
    desk.restart();
    desk.send(Event { fields: b"won", ..priced(Win, "a", "2") });

    let day = desk.day("2026-01-05");
    assert_eq!((day.unpriced, day.media_cost, day.spend), (0, money("0.002"), money("0.0034")));
    let row = desk.rows.last().unwrap();
    assert_eq!((row.is_adjustment, row.time, &row.fields[..]), (true, START, &b"shown"[..]));
    assert_eq!((row.booked_at, row.spend), (desk.time.now, money("0.0024")));
}

#[test]
fn the_first_price_counts_even_on_a_duplicate() {
    let (win, impression) = (event(Win, "a"), event(Impression, "a"));
    let (win_2, win_3) = (priced(Win, "a", "2"), priced(Win, "a", "3"));
    for events in [
        [win, win_2, win_3, impression],
        [win, impression, win_2, win_3],
        [impression, priced(Impression, "a", "2"), win_3, win_3],
        [win_3, impression, priced(Impression, "a", "2"), win_2],
    ] {
        let mut desk = Desk::new(json!({}));
        desk.book(&events);
        let totals = desk.totals();
        assert_eq!((totals.spend, totals.unpriced, totals.duplicates), (money("0.002"), 0, 2));
    }
}

#[test]
fn each_pricing_model_charges_for_its_own_event() {
    for (pricing, spend) in [
        (json!({}), "0.002"),
        (json!({"model": "media", "margin": "0.25", "fee_cpm": "0.1"}), "0.0026"),
        (json!({"model": "cpm", "rate": "5"}), "0.005"),
        (json!({"model": "cpc", "rate": "0.3"}), "0.3"),
        (json!({"model": "cpi", "rate": 2}), "2"),
        (json!({"model": "cpa", "rate": "7", "action": "buy"}), "7"),
    ] {
        let mut desk = Desk::new(json!({"pricing": pricing}));
        desk.book(&[Bid, Win, Impression, Click, Conversion].map(|kind| priced(kind, "a", "2")));
        desk.book(&["buy", "level"].map(|name| Event { name, ..event(Action, "a") }));
        let totals = desk.totals();
        assert_eq!((totals.spend, totals.media_cost), (money(spend), money("0.002")), "{pricing}");
        assert_eq!(totals.actions, 2);
    }
}

#[test]
fn a_converted_cost_is_rounded_once_and_half_to_even() {
    // Rounding the CPM first would make the third 0.0000015, and its cost 0.000000002.
    for (price, rate, cost) in [
        ("0.0000025", "1", "0.000000002"),
        ("0.0000035", "1", "0.000000004"),
        ("0.000001", "1.4996", "0.000000001"),
        ("1000", "1000000", "1000000"),
    ] {
        let mut desk = Desk::new(json!({"pricing": {"margin": 100}, "max_cpm": 1_000_000_000}));
        desk.set_terms(&terms_with_euro(rate));
        desk.book(&[Event { currency: "EUR", ..priced(Impression, "a", price) }]);
        let totals = desk.totals();
        assert_eq!((totals.media_cost, totals.spend.0.0), (money(cost), money(cost).0.0 * 101));
    }
}

#[test]
fn duplicates_are_told_within_a_campaign_and_an_exchange() {
    let mut desk = Desk::new(json!({}));
    desk.put_campaign("other", json!({}));
    for kind in [Bid, Win, Loss, Impression, Click] {
        let first = Event { exchange: "a", ..event(kind, "bc") };
        desk.book(&[first, Event { exchange: "ab", auction: "c", ..first }]);
        desk.book(&[Event { campaign: "other", ..first }, Event { time: START + 1, ..first }]);
    }
    let expected =
        Totals { bids: 2, wins: 2, losses: 2, impressions: 2, clicks: 2, ..<_>::default() };
    assert_eq!(desk.totals(), Totals { duplicates: 5, unpriced: 2, ..expected });
}

#[test]
fn anonymous_impressions_count_but_are_no_uniques_and_never_capped() {
    let mut desk = Desk::new(json!({"caps": [{"impressions": 1, "per": "24h"}]}));
    for auction in 0..52 {
        let device = ["d1", "d2"].get(auction).unwrap_or(&"");
        desk.book(&[Event { device, ..event(Impression, &auction.to_string()) }]);
    }
    let totals = desk.totals();
    assert_eq!((totals.impressions, totals.uniques), (52, 2));
    assert_eq!(desk.refusal("d1", "1"), Some(Reason::FrequencyCap));
    for auction in ["x", "y"] {
        assert!(desk.hold(auction, "00000000-0000-0000-0000-000000000000", "1"));
    }
}

#[test]
fn uniques_are_exact_when_few_and_within_a_percent_when_many() {
    let mut desk = Desk::new(json!({}));
    let show = |desk: &mut Desk, devices: std::ops::Range<u32>| {
        for id in devices {
            let (auction, device) = (format!("{}-{id}", desk.time.now), &id.to_string());
            desk.send(Event { device, ..event(Impression, &auction) });
        }
        desk.restart();
    };
    show(&mut desk, 0..1500);
    assert_eq!(desk.totals().uniques, 1500);
    desk.wait("1d");
    show(&mut desk, 1000..30_000);
    // By now the devices are forgotten, but they are still in the set.
    desk.wait("30d");
    show(&mut desk, 0..300);
    assert_eq!((desk.day("2026-01-05").uniques, desk.day("2026-02-05").uniques), (1500, 300));
    assert!(desk.day("2026-01-06").uniques.abs_diff(29_000) < 290);
    assert!(desk.totals().uniques.abs_diff(30_000) < 300);
}

#[test]
fn new_york_has_a_day_of_23_hours_and_one_of_25() {
    let mut desk =
        Desk::new(json!({"timezone": "America/New_York", "budget": {"hourly": "0.001"}}));
    for from in ["2026-03-07T00:30:00Z", "2026-10-31T00:30:00Z"] {
        for hour in 0..96 {
            let time = at(from) + hour * span("1h");
            desk.book(&[Event { time, ..priced(Impression, &time.to_string(), "1") }]);
        }
    }
    let dates = ["2026-03-07", "2026-03-08", "2026-03-09", "2026-11-01", "2026-11-02"];
    assert_eq!(dates.map(|date| desk.day(date).impressions), [24, 23, 24, 25, 24]);
    assert_eq!(desk.totals().overspend, Money::ZERO, "the hour that comes twice has two budgets");

    desk.book(&[Event { time: at("2026-11-02T04:30:00Z"), ..priced(Impression, "late", "1000") }]);
    assert_eq!(desk.day("2026-11-01").spend, money("1.025"));
}

#[test]
fn spend_past_any_budget_is_overspend_once() {
    let mut desk = Desk::new(json!({"budget": {"hourly": 2, "daily": 3, "lifetime": 5}}));
    let spend = |desk: &mut Desk, auction, price| {
        desk.send(priced(Impression, auction, price));
        desk.totals().overspend
    };
    assert_eq!(spend(&mut desk, "1", "2000"), Money::ZERO);
    assert_eq!(spend(&mut desk, "2", "500"), money("0.5"));
    desk.wait("1h");
    assert_eq!(spend(&mut desk, "3", "1000"), money("1"));
    desk.wait("1d");
    assert_eq!(spend(&mut desk, "4", "2500"), money("2"));
    assert_eq!(desk.day("2026-01-06").overspend, money("1"));
    desk.adjust("credit", "c", "-0.25").unwrap();
    assert_eq!(desk.totals().overspend, money("1.75"));
    desk.wait("1d");
    desk.adjust("refund", "c", "-5").unwrap();
    assert_eq!(
        (desk.day("2026-01-07").overspend, desk.totals().overspend),
        (Money::ZERO, money("1.75"))
    );
}

#[test]
fn times_at_the_ends_of_the_range_are_booked() {
    let caps = json!([{"impressions": 2, "per": "366d"}]);
    let mut desk = Desk::new(json!({"timezone": "Asia/Kathmandu", "caps": caps}));
    for time in [Nanos::MIN, -1, 0, Nanos::MAX] {
        let auction = &time.to_string();
        for kind in [Action, Conversion, Impression, Click, Win, Impression] {
            let price = if kind == Win { cpm("1") } else { Price::None };
            desk.book(&[Event {
                time,
                price,
                device: "d",
                event_id: auction,
                ..event(kind, auction)
            }]);
        }
        desk.restart();
    }
    let totals = desk.totals();
    // The conversions at -1 and at 0 are of one install.
    assert_eq!((totals.spend, totals.actions, totals.duplicates), (money("0.004"), 4, 5));
    for now in [Nanos::MIN, Nanos::MAX] {
        desk.go_to(now);
        assert!(desk.hold(&now.to_string(), "fresh", "1"));
        desk.books.pace(now);
        desk.crash();
    }
}
