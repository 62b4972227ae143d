//! Each install and each action is billed once, however it is told.

use super::attribution::{of_device, permutations};
use super::*;

const CPI: &str = r#"{"pricing": {"model": "cpi", "rate": 1}}"#;
const CPA: &str = r#"{"pricing": {"model": "cpa", "rate": 1, "action": "purchase"}}"#;

/// With the campaigns `c` and `sister` of these settings.
pub fn sisters(settings: &str, more: &Value) -> Desk {
    let mut settings: Value = serde_json::from_str(settings).unwrap();
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut desk = Desk::new(settings.clone());
    desk.put_campaign("sister", settings);
    desk.books.set_extras(Extras { row_ids: true, device_news: false });
    desk
}

/// The spend of `c` and of `sister`, in each order of arrival.
fn spends(settings: &str, more: &Value, events: &[Event]) -> Vec<[i128; 2]> {
    let each = permutations(events).into_iter().map(|order| {
        let mut desk = sisters(settings, more);
        for event in order {
            desk.book(&[event]);
            desk.restart();
        }
        desk.audit();
        let ids: std::collections::BTreeSet<_> = desk.rows.iter().map(|row| row.id).collect();
        assert_eq!(ids.len(), desk.rows.len());
        ["c", "sister"].map(|id| desk.view(id).totals.spend.0.0 / money("1").0.0)
    });
    let mut spends: Vec<_> = each.collect();
    spends.sort_unstable();
    spends.dedup();
    spends
}

fn of_sister(event: Event) -> Event {
    Event { campaign: "sister", ..event }
}

#[test]
fn an_install_is_billed_once_and_none_is_lost() {
    let click = Event { exchange: "x", ..of_device(Click, "a", 0) };
    let (by_device, by_auction) =
        (of_device(Conversion, "", 9), Event { time: START + 9, ..event(Conversion, "a") });
    let with_id = |event_id, event| Event { event_id, ..event };
    for (events, billed) in [
        (vec![click, by_auction], 1),
        (
            vec![click, of_device(Click, "b", 0), by_auction, Event { auction: "b", ..by_auction }],
            2,
        ),
        (vec![click, Event { device: "", ..click }, by_device], 1),
        (vec![of_device(Impression, "a", 0), event(Impression, "a"), by_device], 1),
        (vec![of_device(Click, "a", 0), Event { exchange: "x", ..by_auction }], 1),
        (vec![click, Event { exchange: "y", ..by_auction }], 0),
        (vec![click, by_auction, by_device, Event { exchange: "x", device: "d", ..by_auction }], 1),
        (vec![click, by_auction, by_device], 1),
        (vec![click, with_id("1", by_device), with_id("2", by_device), by_auction], 1),
        (vec![click, of_device(Conversion, "", -9), by_device], 1),
        (vec![click, with_id("1", event(Conversion, "")), with_id("1", by_device)], 1),
        (
            vec![
                click,
                Event { device: "e", ..event(Click, "b") },
                by_auction,
                Event { device: "e", ..by_auction },
                Event { device: "e", ..by_device },
            ],
            2,
        ),
    ] {
        assert_eq!(spends(CPI, &json!({}), &events), [[billed, 0]], "{events:?}");
    }
}

#[test]
fn one_click_earns_one_install_of_a_flood() {
    for click_after in [0, 50, 200] {
        let mut desk = sisters(CPI, &json!({}));
        for number in 0..=200 {
            let id = &number.to_string();
            desk.book(&[if number == click_after {
                event(Click, "a")
            } else {
                Event { device: id, event_id: id, ..event(Conversion, "a") }
            }]);
        }
        assert_eq!((desk.totals().spend, desk.totals().duplicates), (money("1"), 199));
    }
}

#[test]
fn a_postback_that_is_retried_after_its_device_was_forgotten_is_a_duplicate() {
    for more in [
        json!({}),
        json!({"attribution": "sender"}),
        json!({"attribution": "sender", "app": "game"}),
    ] {
        for auction in ["a", ""] {
            let mut desk = sisters(CPI, &more);
            let install = Event { device: "d-private", ..event(Conversion, auction) };
            desk.book(&[Event { kind: Click, auction: "a", ..install }, install]);
            desk.change(json!({"forget_device": {"id": "d-private"}}));
            desk.restart();
            let visit = &mut |_: &[u8], value: &[u8]| {
                assert!(!value.windows(7).any(|bytes| bytes == b"private"));
                Ok(())
            };
            desk.store.scan(&[], visit).unwrap();
            desk.wait("1d");
            desk.send(install);
            assert_eq!((desk.totals().spend, desk.totals().duplicates), (money("1"), 1));
        }
    }
}

#[test]
fn a_conversion_with_nothing_to_tell_it_by_is_counted_aside() {
    let mut desk = sisters(CPI, &json!({"attribution": "sender"}));
    desk.book(&[event(Conversion, ""); 2]);
    assert_eq!(desk.totals(), Totals { unattributed: 2, ..Totals::default() });
}

#[test]
fn an_event_id_is_billed_once_in_an_account() {
    let (click, install) =
        (of_device(Click, "a", 0), Event { event_id: "1", ..of_device(Conversion, "", 9) });
    let events = [click, of_sister(click), install, of_sister(install)];
    assert_eq!(spends(CPI, &json!({}), &events), [[0, 1], [1, 0]]);
    assert_eq!(spends(CPI, &json!({}), &events[1..]), [[0, 1]]);

    let action = Event { kind: Action, name: "purchase", ..install };
    let install = of_device(Conversion, "", 0);
    let events = [install, of_sister(install), action, of_sister(action)];
    assert_eq!(spends(CPA, &json!({"attribution": "sender"}), &events), [[0, 1], [1, 0]]);
    assert_eq!(spends(CPA, &json!({"attribution": "sender"}), &events[1..]), [[0, 1]]);

    let click = Event { event_id: "1", ..click };
    assert_eq!(
        spends(
            r#"{"pricing": {"model": "cpc", "rate": 1}}"#,
            &json!({}),
            &[click, of_sister(click)]
        ),
        [[0, 1], [1, 0]]
    );
}

#[test]
fn an_install_of_an_app_goes_to_the_last_click_or_else_the_last_view() {
    let touch = |kind, minutes| {
        of_device(kind, ["a", "b", "c", "d"][minutes as usize], minutes * span("1m"))
    };
    let install = of_device(Conversion, "", span("150s"));
    let action = Event { name: "purchase", ..of_device(Action, "", span("1h")) };
    for (touches, spend) in [
        (vec![touch(Click, 0), of_sister(touch(Click, 1))], [0, 1]),
        (vec![touch(Click, 0), of_sister(touch(Impression, 1))], [1, 0]),
        (vec![touch(Impression, 0), of_sister(touch(Impression, 1))], [0, 1]),
        (vec![touch(Click, 2), of_sister(touch(Click, 1)), of_sister(touch(Click, 3))], [1, 0]),
    ] {
        let app = &json!({"app": "game"});
        assert_eq!(spends(CPI, app, &[&touches[..], &[install]].concat()), [spend]);
        assert_eq!(
            spends(CPI, app, &[&touches[..], &[install, of_sister(install)]].concat()),
            [spend]
        );
        assert_eq!(spends(CPA, app, &[&touches[..], &[install, action]].concat()), [spend]);
    }
}

#[test]
fn a_better_click_that_comes_late_moves_the_charge_by_adjustment_rows() {
    let mut desk = sisters(CPI, &json!({"app": "game"}));
    desk.put_campaign("sister", json!({"app": "game", "pricing": {"model": "cpi", "rate": 3}}));
    desk.put_campaign("stranger", json!({"app": "other", "pricing": {"model": "cpi", "rate": 5}}));
    desk.book(&[of_device(Click, "a", 0), of_device(Conversion, "", 9)]);
    desk.wait("2d");
    desk.book(&[
        Event { campaign: "stranger", ..of_device(Click, "s", 2) },
        of_sister(of_device(Click, "b", 1)),
    ]);
    let moved = desk.rows.iter().filter(|row| row.is_adjustment);
    let moved: Vec<_> =
        moved.map(|row| (&*row.campaign, row.time, row.spend, row.recount)).collect();
    assert_eq!(moved, [("c", START + 9, money("-1"), -1), ("sister", START + 9, money("3"), 1)]);
    assert_eq!((desk.totals().conversions, desk.view("sister").totals.conversions), (0, 1));
}

#[test]
fn actions_are_told_by_their_name_in_any_case_as_well_as_by_their_id() {
    let named = |name| Event { name, event_id: "1", ..of_device(Action, "", 9) };
    let events =
        [of_device(Conversion, "", 0), named("level"), named("Purchase"), named("PURCHASE")];
    assert_eq!(spends(CPA, &json!({"attribution": "sender"}), &events), [[1, 0]]);
}

#[test]
fn an_action_with_no_id_and_no_time_counts_once_an_hour() {
    for install_first in [true, false] {
        let mut desk = sisters(CPA, &json!({"attribution": "sender"}));
        let (install, action) = (of_device(Conversion, "", 0), of_device(Action, "", 0));
        if install_first {
            desk.book(&[install]);
        }
        for minutes in [0, 1, 50, 60, 61, 100] {
            desk.go_to(START + minutes * span("1m"));
            desk.send(Event { name: "purchase", is_timed_by_arrival: true, ..action });
        }
        desk.book(&[install]);
        assert_eq!((desk.totals().spend, desk.totals().unattributed), (money("2"), 0));
    }
}

#[test]
fn free_actions_do_not_crowd_out_a_paid_one_that_waits_for_its_install() {
    let mut desk = sisters(CPA, &json!({"attribution": "sender"}));
    (0..300).for_each(|after| desk.book(&[of_device(Action, "", after)]));
    desk.book(&[
        Event { name: "purchase", ..of_device(Action, "", 0) },
        of_device(Conversion, "", 0),
    ]);
    assert_eq!(desk.totals().spend, money("1"));
}

#[test]
fn another_device_on_one_click_has_no_install_for_its_actions() {
    let of = |device, kind, auction, after| Event {
        device,
        name: "purchase",
        time: START + after,
        ..event(kind, auction)
    };
    let installs =
        [of("", Click, "a", 0), of("d", Conversion, "a", 1), of("e", Conversion, "a", 2)];
    let events = [&installs[..], &[of("d", Action, "", 3), of("e", Action, "", 3)]].concat();
    assert_eq!(spends(CPA, &json!({}), &events), [[1, 0]]);
}

#[test]
fn a_charge_that_moves_to_an_earlier_day_keeps_its_amount() {
    let mut desk = sisters(CPI, &json!({}));
    desk.book(&[of_device(Click, "a", -span("2d")), of_device(Conversion, "", 0)]);
    desk.put_campaign("c", json!({"pricing": {"model": "cpi", "rate": 5}}));
    desk.book(&[of_device(Conversion, "", -span("1d"))]);
    assert_eq!((desk.totals().spend, desk.day("2026-01-04").spend), (money("1"), money("1")));
}

#[test]
fn a_copy_with_both_ids_joins_the_copies_that_each_have_one() {
    let both = Event { event_id: "e", ..of_device(Conversion, "", 9) };
    let events = [Event { device: "", time: START, ..both }, of_device(Conversion, "", 1), both];
    assert_eq!(spends(CPI, &json!({"attribution": "sender"}), &events), [[1, 0]]);
}
