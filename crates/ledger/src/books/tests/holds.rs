//! Holds: taken once, and settled, freed or extended.

use super::*;

#[test]
fn a_budget_grants_exactly_the_holds_that_fit() {
    for is_prepaid in [false, true] {
        let mut desk =
            Desk::new(if is_prepaid { json!({}) } else { json!({"budget": {"daily": "1.00"}}) });
        desk.put_account("acme", json!({"prepaid": is_prepaid}));
        desk.deposit("1", "1").unwrap();
        let granted = (0..500).filter(|auction| desk.hold(&auction.to_string(), "", "10")).count();
        desk.restart();
        assert_eq!(
            (granted, desk.view("c").held, desk.account().held),
            (100, money("1"), money("1"))
        );
    }
}

#[test]
fn a_cap_grants_exactly_its_slots() {
    let mut desk = Desk::new(json!({"caps": [{"impressions": 3, "per": "24h"}]}));
    assert_eq!((0..50).filter(|auction| desk.hold(&auction.to_string(), "d", "1")).count(), 3);
    desk.send(Event { device: "d", ..event(Impression, "0") });
    desk.send(event(Win, "1"));
    assert!(!desk.hold("full", "d", "1"));
    desk.wait("60s");
    desk.restart();
    assert_eq!((50..100).filter(|auction| desk.hold(&auction.to_string(), "d", "1")).count(), 1);
}

#[test]
fn the_first_allowed_candidate_takes_the_hold_once() {
    let mut desk = Desk::new(json!({"budget": {"daily": "0.001"}}));
    desk.put_campaign("open", json!({}));
    let candidates = [("nobody", 1), ("c", 2), ("c", 1), ("open", 1)];
    let candidates =
        candidates.map(|(campaign, price)| json!({"campaign": campaign, "price": price}));
    for _ in 0..3 {
        let answer =
            desk.try_decide(json!({"auction": "a", "hold": true, "candidates": candidates}));
        let expected = json!([
            {"campaign": "nobody", "allow": false, "reason": "unknown_campaign"},
            {"campaign": "c", "allow": false, "reason": "daily_budget"},
            {"campaign": "c", "allow": true, "held": true},
            {"campaign": "open", "allow": true},
        ]);
        assert_eq!((json!(answer.unwrap()), desk.account().held), (expected, money("0.001")));
        desk.restart();
    }
    desk.send(event(Loss, "a"));
    assert!(!desk.hold("a", "", "1"), "nothing would settle a second one");
}

#[test]
fn an_impression_settles_a_hold_a_loss_frees_it_and_so_does_time() {
    let mut desk = Desk::new(json!({}));
    desk.put_campaign("other", json!({}));
    for (auction, price) in
        [("shown", "1000"), ("lost", "2000"), ("won", "4000"), ("silent", "8000")]
    {
        assert!(desk.hold(auction, "", price));
    }
    desk.wait("10s");
    desk.send(Event { campaign: "other", ..event(Loss, "silent") });
    for _ in 0..2 {
        [
            priced(Impression, "shown", "1"),
            event(Loss, "lost"),
            event(Win, "won"),
            event(Bid, "silent"),
        ]
        .into_iter()
        .for_each(|event| desk.send(event));
        desk.wait("10s");
    }
    for (after, held) in [("59s", "12"), ("60s", "4"), ("30m9s", "4"), ("30m10s", "0")] {
        desk.go_to(START + span(after));
        desk.crash();
        assert_eq!(
            (desk.view("c").held, desk.account().held),
            (money(held), money(held)),
            "{after}"
        );
    }
}

#[test]
fn an_audit_impression_frees_its_hold_and_its_place_under_a_cap() {
    let mut desk = Desk::new(json!({"caps": [{"impressions": 1, "per": "1h"}]}));
    let audit = |kind| Event { price: Price::Audit, device: "d", ..event(kind, "a") };
    assert!(desk.hold("a", "d", "1000") && desk.hold("b", "e", "2000"));
    desk.book(&[audit(Win), Event { campaign: "unknown", ..audit(Impression) }]);
    assert_eq!(desk.view("c").held, money("3"));
    assert_eq!(desk.refusal("d", "1"), Some(Reason::FrequencyCap));
    for _ in 0..2 {
        desk.send(audit(Impression));
        desk.crash();
        assert_eq!((desk.view("c").held, desk.account().held), (money("2"), money("2")));
        assert_eq!(desk.refusal("d", "1"), None);
        desk.restart();
    }
    assert_eq!(desk.totals(), Totals::default());
    assert_eq!(desk.counts(), EventCounts { audits: 4, ..EventCounts::default() });
}

#[test]
fn a_notice_for_a_hold_that_ran_out_frees_no_other() {
    let mut desk = Desk::new(json!({}));
    assert!(desk.hold("old", "", "1000"));
    desk.time.now += span("61s");
    assert!(desk.hold("between", "", "2000"));
    // The clock steps back, and a new hold ends in the very second in which the old one did.
    desk.time.now = START;
    assert!(desk.hold("new", "", "4000"));
    desk.send(event(Loss, "old"));
    desk.send(event(Win, "old"));
    assert_eq!((desk.view("c").held, desk.account().held), (money("6"), money("6")));
}

#[test]
fn a_hold_taken_while_the_clock_was_far_ahead_is_dead() {
    let caps = json!([{"impressions": 1, "per": "1h"}]);
    let mut desk = Desk::new(json!({"budget": {"lifetime": 1}, "caps": caps}));
    desk.time.now += span("365d");
    assert!(desk.hold("a", "d", "1000"));
    desk.time.now = START;
    assert_eq!(desk.view("c").held, Money::ZERO);
    assert!(desk.hold("b", "d", "1000"));
}

#[test]
fn a_hold_is_settled_even_while_the_clock_is_behind_the_trusted_time() {
    let mut desk = Desk::new(json!({}));
    desk.time.now -= span("1d");
    assert!(desk.hold("a", "", "1") && desk.hold("a", "", "1"));
    assert_eq!(desk.view("c").held, money("0.001"));
    desk.send(event(Impression, "a"));
    assert_eq!(desk.view("c").held, Money::ZERO);
}

#[test]
fn exchanges_may_share_an_auction_id() {
    let mut desk = Desk::new(json!({}));
    for (auction, exchange, price) in
        [("a", "x", 1000), ("a", "y", 2000), ("a", "x", 1000), ("b", "", 4000)]
    {
        let candidates = json!([{"campaign": "c", "price": price}]);
        let question = json!({"auction": auction, "exchange": exchange, "hold": true, "candidates": candidates});
        assert!(desk.try_decide(question).unwrap()[0].held);
    }
    for (auction, exchange, held) in [("a", "z", "7"), ("a", "y", "5"), ("b", "z", "1")] {
        desk.send(Event { exchange, ..event(Loss, auction) });
        assert_eq!(desk.view("c").held, money(held));
    }
}

#[test]
fn a_win_rate_scales_the_amount_but_not_the_check_or_the_slot() {
    let caps = json!([{"impressions": 1, "per": "1h"}]);
    let mut desk = Desk::new(json!({"budget": {"daily": "1.25"}, "caps": caps}));
    for (auction, device, reason) in [
        ("1", "d", None),
        ("2", "d", Some(Reason::FrequencyCap)),
        ("3", "e", None),
        ("4", "f", Some(Reason::DailyBudget)),
    ] {
        let candidates = json!([{"campaign": "c", "price": 1000, "win_rate": 0.25}]);
        let question =
            json!({"auction": auction, "device": device, "hold": true, "candidates": candidates});
        assert_eq!(desk.try_decide(question).unwrap()[0].reason, reason);
    }
    assert_eq!(desk.view("c").held, money("0.5"));
}

#[test]
fn only_the_same_question_is_answered_from_its_hold() {
    let settings = json!({"budget": {"daily": "0.01"}, "caps": [{"impressions": 1, "per": "1h"}]});
    let mut desk = Desk::new(settings);
    assert!(desk.hold("a0", "capped", "1") && desk.hold("a1", "d1", "1"));
    let again = |desk: &mut Desk, device: &str, price: &str| {
        let candidates = json!([{"campaign": "c", "price": price}]);
        let question =
            json!({"auction": "a1", "device": device, "hold": true, "candidates": candidates});
        let decision = desk.try_decide(question).unwrap().remove(0);
        (decision.reason, decision.held)
    };
    assert_eq!(again(&mut desk, "d1", "1"), (None, true));
    assert_eq!(again(&mut desk, "d1", "5000"), (Some(Reason::DailyBudget), false));
    assert_eq!(again(&mut desk, "capped", "1"), (Some(Reason::FrequencyCap), false));
    desk.put_campaign("c", json!({"paused": true}));
    assert_eq!(again(&mut desk, "d1", "1"), (Some(Reason::Paused), false));
}
