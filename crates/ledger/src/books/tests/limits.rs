//! A budget is a limit: on what is still to come too, and whatever the zone.

use super::*;

fn cpi(budget: Value) -> Value {
    json!({"pricing": {"model": "cpi", "rate": 2}, "budget": budget})
}

fn prepay(desk: &mut Desk, amount: &str) {
    desk.put_account("acme", json!({"prepaid": true}));
    desk.deposit("first", amount).unwrap();
}

fn hold_with(desk: &mut Desk, auction: &str, price: &str, more: Value) -> bool {
    let mut question = json!({"auction": auction, "hold": true, "candidates": [{"campaign": "c", "price": price}]});
    question.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    desk.try_decide(question).unwrap()[0].held
}

#[test]
fn media_that_has_brought_nothing_yet_stands_against_every_limit() {
    for pricing in [
        json!({"model": "cpc", "rate": 2}),
        json!({"model": "cpi", "rate": 2}),
        json!({"model": "cpa", "rate": 2, "action": "buy"}),
    ] {
        for limit in ["hourly", "daily", "lifetime", "balance"] {
            let budget = if limit == "balance" { json!({}) } else { json!({limit: 20}) };
            let mut desk = Desk::new(json!({"pricing": pricing, "budget": budget}));
            prepay(&mut desk, if limit == "balance" { "20" } else { "100" });
            let granted = desk.buy_and_show(600, "20");
            desk.restart();
            assert_eq!(granted + desk.buy_and_show(600, "20"), 1000, "{pricing} {limit}");
            assert_ne!(desk.view("c").status, Status::Active);
        }
    }
}

#[test]
fn the_campaigns_of_an_account_share_what_its_balance_can_bear() {
    let mut desk = Desk::new(cpi(json!({})));
    prepay(&mut desk, "20");
    desk.put_campaign("sister", cpi(json!({})));
    for number in 0..600 {
        desk.send(Event { campaign: "sister", ..priced(Impression, &number.to_string(), "20") });
    }
    assert_eq!(desk.buy_and_show(1000, "20"), 400);
}

/// Two days ago, one impression in 20 brought an install an hour later.
fn with_history(settings: Value) -> Desk {
    let mut desk = Desk::new(settings);
    for number in 0..2000 {
        let (auction, time) = (&format!("old {number}"), START - span("2d"));
        desk.book(&[Event { time, ..priced(Impression, auction, "1") }]);
        if number % 20 == 0 {
            desk.book(&[Event { time: time + span("1h"), ..event(Conversion, auction) }]);
        }
    }
    desk
}

#[test]
fn an_impression_stands_for_the_spend_that_it_is_expected_to_bring() {
    for budget in [json!({"hourly": 20}), json!({"daily": 20}), json!({"lifetime": 220})] {
        let mut desk = with_history(cpi(budget));
        let granted = desk.buy_and_show(2000, "1");
        assert!((190..=210).contains(&granted), "{granted} impressions at 0.1 each");
        assert!(desk.view("c").expected > money("19"));
    }
}

#[test]
fn what_was_expected_and_never_came_is_free_again() {
    let mut desk = with_history(cpi(json!({"lifetime": 220})));
    desk.buy_and_show(2000, "1");
    desk.wait("1d");
    assert!(desk.view("c").expected < money("1"));
    assert!(desk.buy_and_show(2000, "1") > 190);
}

#[test]
fn media_may_cost_more_than_the_budget_only_by_choice() {
    for is_unlimited in [false, true] {
        let mut settings = cpi(json!({"daily": 20}));
        settings["unlimited_media_cost"] = is_unlimited.into();
        let granted = with_history(settings).buy_and_show(2000, "1000");
        assert_eq!(granted > 20, is_unlimited, "{granted}");
    }
}

#[test]
fn an_impression_with_no_price_stands_at_its_bid_until_it_has_one() {
    for notice in [event(Impression, ""), Event { currency: "EUR", ..priced(Impression, "", "1") }]
    {
        for way in ["hold", "bid", "neither"] {
            for is_prepaid in [false, true] {
                let mut desk = Desk::new(if is_prepaid {
                    json!({})
                } else {
                    json!({"budget": {"daily": "0.01"}})
                });
                prepay(&mut desk, if is_prepaid { "0.01" } else { "9" });
                let mut granted = 0;
                for auction in (0..300).map(|number| number.to_string()) {
                    if if way == "hold" {
                        desk.hold(&auction, "", "5")
                    } else {
                        desk.refusal("", "5").is_none()
                    } {
                        if way == "bid" {
                            desk.send(priced(Bid, &auction, "5"));
                        }
                        desk.send(Event { auction: &auction, ..notice });
                        desk.restart();
                        granted += 1;
                    }
                    desk.wait("10s");
                }
                assert_eq!(granted, 2, "{notice:?} {way}");
                desk.book(&[priced(Win, "0", "1"), priced(Win, "1", "1")]);
                desk.set_terms(&terms_with_euro("1"));
                desk.resume();
                assert_eq!((desk.refusal("", "8"), desk.view("c").expected), (None, Money::ZERO));
                assert!(desk.refusal("", "8.001").is_some());
            }
        }
    }
}

#[test]
fn a_hold_lasts_as_long_as_its_impression_may_come() {
    let mut desk =
        Desk::new(json!({"budget": {"daily": "0.01"}, "caps": [{"impressions": 1, "per": "1d"}]}));
    assert!(hold_with(&mut desk, "cached", "9", json!({"exp": 7200, "device": "d"})));
    assert!(hold_with(&mut desk, "brief", "1", json!({"exp": 5})));
    desk.send(event(Win, "cached"));
    for (after, held) in [("4s", "0.01"), ("5s", "0.009"), ("2h", "0"), ("1h59m59s", "0.009")] {
        desk.time.now = START + span(after);
        desk.restart();
        assert_eq!(desk.view("c").held, money(held), "{after}");
    }
    assert_eq!(desk.refusal("d", "1"), Some(Reason::FrequencyCap));
    desk.send(priced(Impression, "cached", "2"));
    assert_eq!(desk.view("c").held, Money::ZERO);
}

#[test]
fn a_win_that_comes_after_its_hold_ended_holds_again() {
    let mut desk = Desk::new(json!({}));
    assert!(desk.hold("a", "", "5"));
    desk.wait("1h");
    desk.send(event(Win, "a"));
    assert_eq!(desk.view("c").held, money("0.005"));
}

#[test]
fn a_hold_allows_for_the_multiplier() {
    let mut desk = Desk::new(json!({"budget": {"daily": "0.15"}}));
    assert!(hold_with(&mut desk, "a", "2.5", json!({"quantity": 30.3})));
    assert_eq!(desk.view("c").held, money("0.07575"));
    assert!(!hold_with(&mut desk, "b", "2.5", json!({"quantity": 30.3})));
    desk.send(event(Impression, "a"));
    assert_eq!(desk.view("c").expected, money("0.07575"));
}

#[test]
fn a_change_of_zone_reopens_no_hour_and_no_day() {
    let zones = ["Pacific/Kiritimati", "Etc/GMT+12", "Asia/Kathmandu", "America/New_York", "UTC"];
    for (limit, hours) in [("hourly", 1), ("daily", 24)] {
        for (from, to) in zones.into_iter().flat_map(|from| zones.map(|to| (from, to))) {
            let settings = |zone| json!({"timezone": zone, "budget": {limit: "0.01"}});
            let mut desk = Desk::new(settings(from));
            assert_eq!(desk.buy_and_show(4, "1"), 4);
            desk.put_campaign("c", settings(to));
            desk.restart();
            assert_eq!(desk.buy_and_show(20, "1"), 6, "{from} to {to}");
            let ends = [from, to].map(|zone| {
                let zone = jiff::tz::TimeZone::get(zone).unwrap();
                bidtally_plan::Windows::new(std::time::Duration::from_hours(hours), zone)
                    .containing(START)
                    .end
            });
            desk.put_campaign("c", settings(from));
            desk.put_campaign("c", settings(to));
            desk.go_to(ends[0].max(ends[1]) - 1);
            assert_eq!(desk.buy_and_show(20, "1"), 0, "{from} to {to}");
            desk.wait("50h");
            assert_eq!(desk.buy_and_show(20, "1"), 10);
        }
    }
}

#[test]
fn the_status_is_the_reason_while_less_is_left_than_the_cheapest_recent_bid() {
    let stopped = Status::Stopped(Reason::DailyBudget);
    let mut desk = Desk::new(json!({"budget": {"daily": "0.010000001"}}));
    assert_eq!(desk.buy(3, "5", |_, _| {}), 2);
    assert_eq!(desk.view("c").status, Status::Active, "holds may yet be freed");
    desk.wait("1m");
    assert_eq!(desk.buy(3, "5", |desk, auction| desk.send(priced(Impression, auction, "4"))), 2);
    for wait in ["1s", "3h"] {
        desk.wait(wait);
        desk.restart();
        assert_eq!(desk.view("c").status, stopped);
    }
    assert_eq!((desk.refusal("", "2"), desk.view("c").status), (None, Status::Active));
    desk.wait("1h");
    assert_eq!(
        (desk.refusal("", "3"), desk.view("c").status),
        (Some(Reason::DailyBudget), stopped)
    );
    desk.wait("12h");
    assert_eq!(desk.view("c").status, Status::Active);
}

#[test]
fn one_dear_bid_stops_no_campaign() {
    for spent in [0, 1, 8] {
        for wait in ["1s", "1h"] {
            let mut desk = Desk::new(json!({"budget": {"daily": "0.01"}}));
            desk.buy_and_show(spent, "1");
            desk.wait(wait);
            for _ in 0..2 {
                assert_eq!(desk.refusal("", "5000"), Some(Reason::DailyBudget));
            }
            assert_eq!(desk.view("c").status, Status::Active, "{spent} {wait}");
        }
    }
}

#[test]
fn media_of_unknown_cost_is_not_counted_beside_the_spend_that_it_earned() {
    let mut desk = Desk::new(cpi(json!({})));
    prepay(&mut desk, "10");
    for number in 0..2500 {
        let auction = &number.to_string();
        desk.send(event(Impression, auction));
        if number < 3 {
            desk.send(event(Conversion, auction));
        }
    }
    assert_eq!((desk.refusal("", "2"), desk.refusal("", "4")), (None, Some(Reason::Balance)));
    desk.put_campaign("screens", json!({}));
    let question = json!({"quantity": 30, "candidates": [{"campaign": "screens", "price": 9}]});
    assert!(desk.try_decide(question).unwrap()[0].allow);
}

#[test]
fn a_win_makes_a_hold_that_was_scaled_by_a_win_rate_whole() {
    for exp in [0, 7200] {
        let mut desk = Desk::new(json!({}));
        let candidates = json!([{"campaign": "c", "price": 1000, "win_rate": 0.1}]);
        assert!(hold_with(&mut desk, "a", "", json!({"exp": exp, "candidates": candidates})));
        desk.restart();
        desk.book(&[event(Win, "a"); 2]);
        desk.wait(if exp == 0 { "29m" } else { "1h" });
        assert_eq!((desk.view("c").held, desk.account().held), (money("1"), money("1")));
    }
}

#[test]
fn an_impression_that_names_no_device_is_of_the_one_that_its_hold_was_for() {
    let mut desk = Desk::new(json!({"caps": [{"impressions": 2, "per": "1h"}]}));
    for auction in ["a", "b"] {
        assert!(desk.hold(auction, "d", "1"));
        desk.book(&[
            event(Impression, auction),
            Event { device: "d", ..event(Impression, auction) },
        ]);
    }
    assert_eq!(desk.refusal("d", "1"), Some(Reason::FrequencyCap));
}
