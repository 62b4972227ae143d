//! Budgets, balances, caps, schedules and pacing, as a bidder meets them.

use super::*;

#[test]
fn reasons_come_in_order_and_a_limit_may_be_reached() {
    let mut settings = json!({
        "paused": true, "start": "2027-01-01T00:00:00Z", "caps": [{"impressions": 1, "per": "1h"}],
        "budget": {"lifetime": "1.999", "daily": "1.999", "hourly": "1.999"},
    });
    let mut desk = Desk::new(settings.clone());
    desk.put_account("acme", json!({"prepaid": true}));
    desk.deposit("1", "1.999999999").unwrap();
    desk.send(Event { device: "d", ..priced(Impression, "a", "1000") });
    let mut lift = |desk: &mut Desk, reason, pointer, value: Value| {
        assert_eq!(desk.refusal("d", "1000"), Some(reason));
        *settings.pointer_mut(pointer).unwrap() = value;
        desk.put_campaign("c", settings.clone());
    };
    lift(&mut desk, Reason::Paused, "/paused", json!(false));
    lift(&mut desk, Reason::Schedule, "/start", json!(null));
    assert_eq!(desk.refusal("d", "1000"), Some(Reason::Balance));
    desk.deposit("2", "0.000000001").unwrap();
    lift(&mut desk, Reason::LifetimeBudget, "/budget/lifetime", json!(2));
    lift(&mut desk, Reason::DailyBudget, "/budget/daily", json!(2));
    lift(&mut desk, Reason::HourlyBudget, "/budget/hourly", json!(2));
    lift(&mut desk, Reason::FrequencyCap, "/caps", json!([]));
    assert_eq!((desk.refusal("d", "1000"), desk.view("c").status), (None, Status::Active));
    desk.send(priced(Impression, "b", "1000"));
    assert_eq!(desk.view("c").status, Status::Stopped(Reason::Balance));
}

#[test]
fn a_schedule_includes_its_start_and_not_its_end() {
    let mut desk =
        Desk::new(json!({"start": "2026-01-06T00:00:00Z", "end": "2026-01-07T01:00:00+01:00"}));
    let (start, end) = (at("2026-01-06T00:00:00Z"), at("2026-01-07T00:00:00Z"));
    for (now, is_on) in [(start - 1, false), (start, true), (end - 1, true), (end, false)] {
        desk.go_to(now);
        assert_eq!(desk.refusal("", "1"), (!is_on).then_some(Reason::Schedule));
    }
}

#[test]
fn budgets_renew_on_the_clock_of_the_campaign() {
    let mut desk =
        Desk::new(json!({"timezone": "Asia/Kolkata", "budget": {"hourly": 1, "daily": 2}}));
    desk.send(priced(Impression, "a", "1000"));
    desk.restart();
    desk.go_to(at("2026-01-05T12:30:00Z") - 1);
    assert_eq!(desk.refusal("", "1"), Some(Reason::HourlyBudget));
    desk.go_to(at("2026-01-05T12:30:00Z"));
    assert_eq!(desk.refusal("", "1"), None);
    desk.book(&[priced(Impression, "late", "1000")]);
    desk.go_to(at("2026-01-05T18:30:00Z") - 1);
    assert_eq!(desk.refusal("", "1"), Some(Reason::DailyBudget));
    desk.go_to(at("2026-01-05T18:30:00Z"));
    assert_eq!(desk.refusal("", "1"), None);
}

#[test]
fn every_cap_looks_back_from_now() {
    let caps = json!([{"impressions": 2, "per": "1h"}, {"impressions": 8, "per": "30d"}]);
    let mut desk = Desk::new(json!({"caps": caps}));
    let mut shown = Vec::new();
    for step in 0..31 * 48 {
        if desk.refusal("d", "1").is_none() {
            for _ in 0..2 {
                desk.send(Event { device: "d", ..event(Impression, &format!("{step}")) });
            }
            shown.push(step);
        }
        desk.wait("30m");
    }
    assert_eq!(shown, [0, 1, 2, 3, 4, 5, 6, 7, 1440, 1441, 1442, 1443, 1444, 1445, 1446, 1447]);
}

#[test]
fn a_cap_counts_late_impressions_at_their_own_time_and_those_before_it_was_set() {
    let mut desk = Desk::new(json!({}));
    for (auction, ago) in [("a", "10m"), ("b", "3h"), ("c", "20m")] {
        desk.book(&[Event { device: "d", time: START - span(ago), ..event(Impression, auction) }]);
    }
    for (impressions, reason) in [(3, None), (2, Some(Reason::FrequencyCap))] {
        desk.put_campaign("c", json!({"caps": [{"impressions": impressions, "per": "1h"}]}));
        assert_eq!(desk.refusal("d", "1"), reason);
    }
}

#[test]
fn an_account_caps_a_device_over_all_its_campaigns_in_either_spelling() {
    let device = "6d92078a-8246-4ba4-ae5b-76104861e7dc";
    let mut desk = Desk::new(json!({}));
    desk.put_account("acme", json!({"caps": [{"impressions": 2, "per": "24h"}]}));
    desk.put_account("rival", json!({"caps": [{"impressions": 2, "per": "24h"}]}));
    desk.put_campaign("sister", json!({}));
    desk.put_campaign("foreign", json!({"account": "rival"}));
    for campaign in ["sister", "foreign"] {
        desk.send(Event { campaign, device, ..event(Impression, "a") });
    }
    assert!(desk.hold("b", device, "1"));
    assert_eq!(desk.refusal(&device.to_uppercase(), "1"), Some(Reason::FrequencyCap));
    desk.send(event(Loss, "b"));
    assert_eq!(desk.refusal(device, "1"), None);
}

#[test]
fn a_candidate_spends_by_its_pricing_model() {
    let held = |desk: &mut Desk, auction| {
        assert!(desk.hold(auction, "", "2"));
        let held = desk.view("c").held;
        desk.send(event(Loss, auction));
        held
    };
    let mut desk = Desk::new(json!({"pricing": {"margin": "0.5", "fee_cpm": "1"}}));
    assert_eq!(held(&mut desk, "media"), money("0.004"));
    desk.put_campaign("c", json!({"pricing": {"model": "cpm", "rate": "7"}}));
    assert_eq!(held(&mut desk, "cpm"), money("0.007"));
    desk.put_campaign("c", json!({"pricing": {"model": "cpc", "rate": "1"}}));
    (0..100).for_each(|auction| desk.send(event(Impression, &auction.to_string())));
    assert_eq!(held(&mut desk, "no clicks yet"), money("0.002"));
    desk.send(event(Click, "0"));
    desk.restart();
    let learned = held(&mut desk, "a click in 100");
    assert!((money("0.003")..money("0.01")).contains(&learned), "{learned}");
    (1..50).for_each(|auction| desk.send(event(Click, &auction.to_string())));
    let learned = held(&mut desk, "50 clicks in 100");
    assert!((money("0.47")..money("0.5")).contains(&learned), "{learned}");
}

#[test]
fn an_even_campaign_keeps_to_its_plan() {
    let mut desk = Desk::new(json!({"pacing": "even", "budget": {"daily": "24"}}));
    desk.go_to(at("2026-01-06T00:00:00Z"));
    for second in 0..1800 {
        desk.books.pace(desk.time.now);
        if desk.refusal("", "10").is_none() {
            desk.send(priced(Impression, &second.to_string(), "10"));
        }
        desk.wait("1s");
    }
    desk.send(event(Bid, "last"));
    let before = desk.view("c");
    assert!(before.pass_rate < 0.5 && before.status == Status::Active, "{before:?}");
    for amount in [before.planned.unwrap(), before.totals.spend] {
        assert!((money("0.3")..money("1")).contains(&amount), "{before:?}");
    }
    desk.restart();
    assert_eq!(desk.view("c"), before);
    desk.send(priced(Impression, "spree", "10000"));
    assert_eq!(desk.refusal("", "10"), Some(Reason::Pacing));
}

#[test]
fn a_bad_question_is_refused_with_its_cause() {
    let mut desk = Desk::new(json!({}));
    let one = |key: &str, value: Value| json!({"candidates": [{"campaign": "c", "price": 1, key: value}]});
    let many = vec![json!({"campaign": "c", "price": 1}); 1001];
    for (question, cause) in [
        (json!({"hold": true, "auction": "", "candidates": []}), "`hold` needs an `auction`"),
        (json!({"hold": true, "auction": "null", "candidates": []}), "no placeholder"),
        (json!({"exp": 2_592_001, "candidates": []}), "at most 2592000"),
        (json!({"quantity": -1, "candidates": []}), "`quantity` must be from 0"),
        (json!({"candidates": many}), "at most 1000"),
        (one("price", json!("-1")), "`price` must be from 0 to 1000000000"),
        (one("price", json!(2.5)), "put it in quotes: \"2.5\""),
        (one("win_rate", json!(1.01)), "`win_rate` must be from 0 to 1"),
        (one("win_rate", json!(1e300)), "expected a decimal"),
        (one("bid", json!(1)), "unknown field `bid`"),
    ] {
        let refused = desk.try_decide(question).unwrap_err();
        assert!(matches!(&refused, Refused::Invalid(text) if text.contains(cause)), "{refused}");
    }
}
