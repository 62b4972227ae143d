//! Conversions and actions, in every order of arrival.

use std::collections::BTreeMap;

use super::*;

pub fn permutations<T: Copy>(items: &[T]) -> Vec<Vec<T>> {
    items.iter().fold(vec![Vec::new()], |shorter, &item| {
        let insert = |order: &Vec<T>, place| [&order[..place], &[item], &order[place..]].concat();
        let longer = |order| (0..=Vec::len(order)).map(move |place| insert(order, place));
        shorter.iter().flat_map(longer).collect()
    })
}

/// The totals, which every order must agree on, as on all views and on the rows summed by event.
pub fn in_any_order(settings: &Value, events: &[Event]) -> Totals {
    let mut outcomes = permutations(events).into_iter().enumerate().map(|(number, order)| {
        let mut desk = Desk::new(settings.clone());
        for (place, event) in order.into_iter().enumerate() {
            desk.book(&[event]);
            if place == number % 7 {
                desk.restart();
            }
        }
        let mut rollup = BTreeMap::<_, (i64, Money, Money)>::new();
        for row in &desk.rows {
            let sums = rollup.entry((row.time, row.fields.clone())).or_default();
            *sums = (sums.0 + row.count(), sums.1 + row.media_cost, sums.2 + row.spend);
        }
        rollup.retain(|_, sums| *sums != <_>::default());
        (desk.totals(), without_forecasts(desk.audit()), rollup)
    });
    let first = outcomes.next().unwrap();
    outcomes.for_each(|outcome| assert_eq!(outcome, first));
    first.0
}

/// What is expected to come depends on when things were learned, and so on their order.
pub fn without_forecasts(mut views: Value) -> Value {
    for view in views.as_array_mut().unwrap() {
        let view = view.as_object_mut().unwrap();
        view.retain(|key, _| !["expected", "unearned_media_cost", "status"].contains(&&**key));
    }
    views
}

pub fn of_device(kind: Kind, auction: &'static str, after: Nanos) -> Event<'static> {
    Event {
        device: "d",
        time: START + after,
        fields: kind.name().as_bytes(),
        ..event(kind, auction)
    }
}

#[test]
fn any_order_of_one_auction_gives_the_same_books_and_rows() {
    for (pricing, spends) in [
        (json!({"margin": "0.333333333", "fee_cpm": "0.5"}), ["0.002146", "0.003166667"]),
        (json!({"model": "cpm", "rate": "4"}), ["0.004"; 2]),
        (json!({"model": "cpc", "rate": "0.3"}), ["0.3"; 2]),
        (json!({"model": "cpi", "rate": "1.5"}), ["1.5"; 2]),
        (json!({"model": "cpa", "rate": "7", "action": "buy"}), ["7"; 2]),
    ] {
        let prices = [(cpm("1.2345"), "0.0012345"), (Price::None, "0.002")];
        for ((price, cost), spend) in prices.into_iter().zip(spends) {
            let totals = in_any_order(
                &json!({"pricing": pricing, "budget": {"daily": "0.001"}}),
                &[
                    Event { price: cpm("2"), ..of_device(Win, "a", 0) },
                    Event { price, ..of_device(Impression, "a", span("13h")) },
                    of_device(Click, "a", span("14h")),
                    of_device(Conversion, "", span("3d")),
                    Event { name: "buy", ..of_device(Action, "", span("20d")) },
                ],
            );
            let counts =
                Totals { wins: 1, impressions: 1, clicks: 1, uniques: 1, ..<_>::default() };
            let (media_cost, spend) = (money(cost), money(spend));
            let overspend = spend - money("0.001");
            assert_eq!(
                totals,
                Totals { conversions: 1, actions: 1, media_cost, spend, overspend, ..counts }
            );
        }
    }
}

#[test]
fn a_conversion_counts_from_its_touch_to_the_end_of_the_window() {
    for (touch, window) in [(Click, span("7d")), (Impression, span("24h"))] {
        for (after, counts) in [(-1, 0), (0, 1), (window, 1), (window + 1, 0)] {
            let by_auction = Event { device: "", ..of_device(Conversion, "a", after) };
            for conversion in
                [by_auction, of_device(Conversion, "", after), of_device(Conversion, "a", after)]
            {
                let totals = in_any_order(&json!({}), &[of_device(touch, "a", 0), conversion]);
                assert_eq!((totals.conversions, totals.unattributed), (counts, 1 - counts));
            }
        }
    }
}

#[test]
fn a_later_touch_hides_no_earlier_one_and_a_gap_stays_a_gap() {
    for (after, counts) in [("40h", 1), ("45h", 0), ("101h", 1)] {
        let events = [
            of_device(Impression, "a", 0),
            of_device(Impression, "b", span("20h")),
            of_device(Impression, "c", span("100h")),
            of_device(Conversion, "", span(after)),
        ];
        assert_eq!(in_any_order(&json!({}), &events).conversions, counts);
    }
}

#[test]
fn an_action_follows_its_conversion_by_device_or_auction_for_the_action_window() {
    let events = [
        Event { device: "", ..of_device(Click, "a", 0) },
        of_device(Conversion, "a", 0),
        Event { device: "", ..of_device(Action, "a", span("1h")) },
        of_device(Action, "", span("90d")),
        of_device(Action, "", span("90d") + 1),
    ];
    let totals = in_any_order(&json!({}), &events);
    assert_eq!((totals.conversions, totals.actions, totals.unattributed), (1, 2, 1));
}

#[test]
fn what_is_unattributed_has_no_row_and_no_cost_and_never_crosses_campaigns() {
    let mut desk = Desk::new(json!({"pricing": {"model": "cpi", "rate": "1"}}));
    desk.put_campaign("other", json!({}));
    desk.book(&[Event { campaign: "other", ..of_device(Click, "a", 0) }]);
    desk.book(&[of_device(Conversion, "a", 0), of_device(Action, "a", 0)]);
    assert_eq!(desk.totals(), Totals { unattributed: 2, ..Totals::default() });
    assert_eq!((desk.rows.len(), desk.counts().unattributed), (1, 2));
}

#[test]
fn a_sender_is_believed_about_conversions() {
    let settings = json!({"attribution": "sender", "pricing": {"model": "cpi", "rate": "1"}});
    let stranger = Event { device: "e", ..of_device(Action, "", 1) };
    let events =
        [of_device(Conversion, "", 0), of_device(Action, "", 1), stranger, event(Conversion, "")];
    let totals = in_any_order(&settings, &events);
    assert_eq!((totals.spend, totals.actions, totals.unattributed), (money("1"), 1, 2));
}

#[test]
fn each_kind_has_its_own_test_for_duplicates() {
    let with_id = |kind, auction, event_id| Event { event_id, ..of_device(kind, auction, 0) };
    let named = |name, after| Event { name, ..of_device(Action, "", after) };
    for (first, second, duplicates) in [
        (with_id(Click, "a", "1"), with_id(Click, "b", "1"), 1),
        (with_id(Click, "a", "1"), with_id(Click, "a", "2"), 0),
        (with_id(Click, "a", "1"), with_id(Conversion, "a", "1"), 0),
        (with_id(Conversion, "", "1"), with_id(Conversion, "", "2"), 1),
        (with_id(Action, "", "1"), with_id(Action, "", "2"), 0),
        (with_id(Action, "", "1"), with_id(Action, "a", "1"), 1),
        (of_device(Conversion, "a", 0), of_device(Conversion, "b", 5), 1),
        (event(Conversion, "a"), event(Conversion, "a"), 1),
        (event(Conversion, "a"), event(Conversion, "b"), 0),
        (event(Conversion, ""), event(Conversion, ""), 0),
        (named("buy", 0), named("buy", 0), 1),
        (named("buy", 0), named("buy", 1), 0),
        (named("buy", 0), named("level", 0), 0),
        (event(Action, "a"), event(Action, "a"), 1),
        (event(Action, ""), event(Action, ""), 0),
    ] {
        let mut desk = Desk::new(json!({}));
        desk.book(&[first, second]);
        assert_eq!(desk.totals().duplicates, duplicates, "{first:?} {second:?}");
    }
}

#[test]
fn a_touch_serves_a_conversion_that_is_as_late_as_can_be() {
    let mut desk = Desk::new(json!({}));
    desk.book(&[of_device(Click, "a", 0)]);
    desk.wait("14d");
    desk.change(json!("tick"));
    desk.restart();
    desk.book(&[of_device(Conversion, "", span("7d"))]);
    assert_eq!(desk.totals().conversions, 1);
}

#[test]
fn a_flood_of_actions_is_bounded_and_leaves_room_for_their_conversion() {
    let mut desk = Desk::new(json!({}));
    (0..300).for_each(|after| desk.book(&[of_device(Action, "", after)]));
    desk.book(&[of_device(Conversion, "", 0), of_device(Click, "a", 0)]);
    let totals = desk.totals();
    assert_eq!((totals.conversions, totals.actions, totals.unattributed), (1, 256, 44));
}
