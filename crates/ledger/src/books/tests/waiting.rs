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
            desk.wait("100d");
            desk.change(json!("tick"));
            desk.restart();
            let waiting = json!({"for_campaign": 0, "for_rate": 1000, "campaigns": {}, "currencies": {"EUR": 1000}});
            assert_eq!(json!(desk.books.overview().unwrap().waiting), waiting);
            assert_eq!((desk.totals(), desk.books.has_backlog()), (Totals::default(), false));
            desk.set_terms(&terms_with_euro("1.10"));
            desk.change(json!("resume"));
            assert_eq!(desk.counts().waiting, 744);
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
        [euros, dollars],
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
        desk.wait("30d");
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
            Event { currency: name, ..event(Bid, name) },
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
        (desk.view("N1199").totals.bids, desk.totals().bids, desk.counts().waiting),
        (1, 1, 2398)
    );
}
