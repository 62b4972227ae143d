//! Events that wait for their campaign, or for a rate.

use super::*;

fn in_euros<'a>(kind: Kind, auction: &'a str, price: &str) -> Event<'a> {
    Event { currency: "EUR", ..priced(kind, auction, price) }
}

#[test]
fn euros_wait_visibly_and_are_booked_when_they_get_a_rate() {
    for has_rate in [true, false] {
        let mut desk = Desk::new(json!({}));
        if has_rate {
            desk.set_terms(&terms_with_euro("1.10"));
        }
        (0..1000).for_each(|auction| desk.book(&[in_euros(Impression, &auction.to_string(), "2")]));
        if !has_rate {
            desk.wait("6d");
            desk.change(json!("tick"));
            desk.restart();
            let waiting = json!({"for_campaign": 0, "for_rate": 1000, "campaigns": {}, "currencies": {"EUR": 1000}});
            assert_eq!(json!(desk.books.overview().unwrap().waiting), waiting);
            assert_eq!((desk.totals(), desk.books.has_backlog()), (Totals::default(), false));
            desk.set_terms(&terms_with_euro("1.10"));
            desk.change(json!("resume"));
            assert_eq!(desk.counts().waiting, 936);
            desk.restart();
            desk.resume();
        }
        desk.set_terms(&terms_with_euro("5"));
        assert_eq!((desk.totals().spend, desk.day("2026-01-05").impressions), (money("2.2"), 1000));
        assert_eq!(desk.books.overview().unwrap().waiting, WaitingView::default());
    }
}

#[test]
fn events_wait_for_their_campaign_and_none_overtakes_them() {
    let mut desk = Desk::empty(&Terms::default());
    desk.put_account("acme", json!({}));
    desk.book(&[priced(Impression, "a", "1"), in_euros(Impression, "b", "1")]);
    assert_eq!(desk.books.overview().unwrap().waiting.campaigns, [("c".into(), 2)].into());
    desk.put_campaign("c", json!({}));
    desk.book(&[priced(Impression, "a", "9")]);
    desk.resume();
    assert_eq!((desk.totals().spend, desk.counts().waiting), (money("0.001"), 1));
    desk.set_terms(&terms_with_euro("2"));
    desk.book(&[in_euros(Impression, "b", "9")]);
    desk.resume();
    assert_eq!((desk.totals().spend, desk.counts().duplicates), (money("0.003"), 2));
}

#[test]
fn a_long_wait_for_a_rate_changes_nothing() {
    let euros = in_euros(Impression, "a", "2");
    let (dollars, bare) = (priced(Impression, "a", "9"), event(Impression, "a"));
    for events in [
        [dollars, euros],
        [bare, euros],
        [euros, bare],
        [bare, in_euros(Win, "a", "2")],
        [in_euros(Win, "a", "2"), bare],
        [euros, event(Conversion, "a")],
    ] {
        let mut at_once = Desk::new(json!({}));
        at_once.set_terms(&terms_with_euro("2"));
        at_once.book(&events);

        let mut desk = Desk::new(json!({}));
        desk.book(&events);
        desk.wait("7d");
        desk.change(json!("tick"));
        desk.set_terms(&terms_with_euro("2"));
        desk.resume();
        assert_eq!(desk.totals(), at_once.totals(), "{events:?}");
    }
}

#[test]
fn only_a_thousand_names_are_listed_but_all_are_counted_and_booked() {
    let mut desk = Desk::new(json!({}));
    let names: Vec<_> = (0..1200).map(|number| format!("N{number}")).collect();
    for name in &names {
        desk.book(&[
            Event { campaign: name, ..event(Bid, "a") },
            Event { currency: name, ..priced(Win, name, "1") },
        ]);
    }
    desk.restart();
    let waiting = desk.books.overview().unwrap().waiting;
    assert_eq!((waiting.for_campaign, waiting.campaigns.len()), (1200, 1000));
    assert_eq!((waiting.for_rate, waiting.currencies.len()), (1200, 1000));
    desk.put_campaign("N1199", json!({}));
    desk.set_terms(&Terms { rates: [("N1199".into(), money("1").0)].into(), ..Terms::default() });
    desk.resume();
    assert_eq!(
        (desk.view("N1199").totals.bids, desk.totals().wins, desk.counts().waiting),
        (1, 1, 2398)
    );
}

#[test]
fn only_a_price_that_is_money_waits_for_a_rate() {
    let mut desk = Desk::new(json!({"pricing": {"model": "cpc", "rate": 1}}));
    desk.book(&[Bid, Loss, Click, Conversion].map(|kind| in_euros(kind, "a", "2")));
    desk.book(&[Event { currency: "EUR", ..event(Impression, "a") }]);
    assert_eq!((desk.totals().spend, desk.counts().booked), (money("1"), 5));
}

/// 600 events for each of an unknown campaign and a missing rate, and one more a day later.
fn with_queues() -> Desk {
    let mut desk = Desk::new(json!({"budget": {"lifetime": "0.01"}}));
    for number in 0..601 {
        if number == 600 {
            desk.wait("1d");
        }
        let auction = &number.to_string();
        desk.send(Event { campaign: "next", ..priced(Impression, auction, "1") });
        desk.send(in_euros(Impression, auction, "1"));
    }
    desk
}

fn let_all_in(desk: &mut Desk) -> [Money; 2] {
    desk.put_campaign("next", json!({}));
    desk.set_terms(&terms_with_euro("1"));
    desk.resume();
    assert_eq!(desk.books.overview().unwrap().waiting, WaitingView::default());
    [desk.totals().spend, desk.view("next").totals.spend]
}

#[test]
fn waiting_events_expire_dedup_for_after_they_came() {
    for is_swept in [true, false] {
        let mut desk = with_queues();
        desk.go_to(START + span("7d"));
        assert!(!desk.books.has_expired(desk.time));
        desk.wait("2m");
        if is_swept {
            desk.change(json!("resume"));
            desk.restart();
            desk.resume();
            let waiting = json!({"for_campaign": 1, "for_rate": 1, "campaigns": {"next": 1}, "currencies": {"EUR": 1}});
            assert_eq!(json!(desk.books.overview().unwrap().waiting), waiting);
            assert_eq!(desk.refusal("", "1"), None, "what expired stands against no budget");
        }
        assert_eq!(let_all_in(&mut desk), [money("0.001"); 2]);
        assert_eq!(desk.counts(), EventCounts { booked: 2, expired: 1200, ..<_>::default() });
    }
}

#[test]
fn a_new_advertiser_is_not_billed_while_a_long_stop_is_still_in_doubt() {
    let mut desk = with_queues();
    desk.time.now += span("420d");
    assert_eq!(let_all_in(&mut desk), [Money::ZERO; 2]);
}

#[test]
fn waiting_events_are_dropped_by_hand_at_once_and_later_ones_stay() {
    for is_swept in [true, false] {
        let mut desk = with_queues();
        desk.put_campaign("other", json!({}));
        desk.send(Event { campaign: "other", ..in_euros(Impression, "a", "5") });
        for campaign in ["next", "c", "next", "nobody"] {
            desk.change(json!({"drop_waiting": {"campaign": campaign}}));
        }
        assert_eq!(desk.counts(), EventCounts { waiting: 1, dropped: 1202, ..<_>::default() });
        desk.send(Event { campaign: "next", ..priced(Impression, "new", "2") });
        desk.send(in_euros(Impression, "new", "3"));
        desk.restart();
        if is_swept {
            desk.resume();
            let waiting = json!({"for_campaign": 1, "for_rate": 2, "campaigns": {"next": 1}, "currencies": {"EUR": 2}});
            assert_eq!(json!(desk.books.overview().unwrap().waiting), waiting);
        }
        assert_eq!(let_all_in(&mut desk), [money("0.003"), money("0.002")]);
        assert_eq!(
            (desk.view("other").totals.spend, desk.refusal("", "7")),
            (money("0.005"), None)
        );
    }
}

#[test]
fn a_long_queue_lets_a_short_one_go_first() {
    let mut desk = Desk::new(json!({}));
    (0..2000).for_each(|number| {
        desk.send(Event { campaign: "long", ..event(Bid, &number.to_string()) })
    });
    desk.send(Event { campaign: "short", ..event(Bid, "a") });
    ["long", "short"].into_iter().for_each(|id| desk.put_campaign(id, json!({})));
    (0..2).for_each(|_| desk.change(json!("resume")));
    assert_eq!((desk.view("short").totals.bids, desk.books.has_backlog()), (1, true));
}

#[test]
fn an_impression_counts_once_for_the_caps_from_when_it_begins_to_wait() {
    let mut desk = Desk::new(json!({"caps": [{"impressions": 1, "per": "1h"}]}));
    desk.book(&[Event { device: "d", ..in_euros(Impression, "a", "2") }; 2]);
    assert_eq!(desk.refusal("d", "1"), Some(Reason::FrequencyCap));
    desk.put_campaign("c", json!({"caps": [{"impressions": 2, "per": "1h"}]}));
    desk.set_terms(&terms_with_euro("1"));
    desk.resume();
    assert_eq!((desk.refusal("d", "1"), desk.totals().uniques), (None, 1));
}
