//! An impression's price: from which notice, times what, and when it is not believed.

use super::attribution::in_any_order;
use super::*;

fn disputes(desk: &mut Desk) -> Value {
    json!(desk.books.disputes("c", None, 100).unwrap().unwrap().items)
}

fn settle(desk: &mut Desk, id: &str, auction: &str, price: &str) -> Result<(), Refused> {
    let settlement = json!({"id": id, "auction": auction, "price": price});
    desk.try_change(json!({"settlement": {"campaign": "c", "settlement": settlement}}))
}

#[test]
fn the_billing_notice_has_the_last_word_in_any_order() {
    let events = [priced(Win, "a", "9"), event(Impression, "a"), priced(Impression, "a", "2")];
    let totals = in_any_order(&json!({"pricing": {"margin": "0.5"}}), &events);
    assert_eq!((totals.media_cost, totals.spend), (money("0.002"), money("0.003")));
    assert_eq!((totals.impressions, totals.unpriced, totals.duplicates), (1, 0, 1));
}

#[test]
fn a_multiplier_scales_the_cost_and_the_fee_from_whichever_notice_has_it() {
    let quantity = Some(Quantity(money("30.3").0));
    let (win, shown) = (priced(Win, "a", "2.50"), priced(Impression, "a", "2.50"));
    for (pricing, spend) in [
        (json!({}), "0.07575"),
        (json!({"fee_cpm": 1}), "0.10605"),
        (json!({"model": "cpm", "rate": 4}), "0.1212"),
    ] {
        for events in [
            [win, event(Impression, "a"), Event { quantity, ..shown }],
            [Event { quantity, ..win }, shown, shown],
        ] {
            let totals = in_any_order(&json!({"pricing": pricing}), &events);
            assert_eq!(
                (totals.media_cost, totals.spend, totals.impressions),
                (money("0.07575"), money(spend), 1)
            );
        }
    }
}

#[test]
fn a_price_above_twice_its_bid_is_booked_at_the_bid_in_any_order() {
    for (price, cost, disputed) in
        [("5", "0.005", 0), ("5.000000001", "0.0025", 1), ("2500000", "0.0025", 1)]
    {
        for notices in [
            [priced(Win, "a", price), event(Impression, "a")],
            [event(Win, "a"), priced(Impression, "a", price)],
        ] {
            let totals =
                in_any_order(&json!({}), &[notices[0], notices[1], priced(Bid, "a", "2.5")]);
            assert_eq!(
                (totals.spend, totals.disputed, totals.unpriced),
                (money(cost), disputed, 0)
            );
        }
    }
}

#[test]
fn a_held_bid_judges_a_price_that_comes_hours_later_until_an_operator_settles_it() {
    let mut desk = Desk::new(json!({}));
    desk.deposit("1", "500").unwrap();
    assert!(desk.hold("a", "", "2.5"));
    desk.wait("3h");
    desk.send(Event { exchange: "x", ..priced(Impression, "a", "2500000") });
    desk.wait("400d");
    desk.restart();
    assert_eq!(desk.account().balance, money("499.9975"));
    let listed = json!({"auction": "a", "exchange": "x", "time": "2026-01-05T15:00:00Z", "price": "2500000", "bid": "2.5"});
    assert_eq!((disputes(&mut desk), desk.day("2026-01-05").disputed), (json!([listed]), 1));

    for _ in 0..2 {
        settle(&mut desk, "s1", "a", "6").unwrap();
        desk.crash();
    }
    assert!(matches!(settle(&mut desk, "s1", "a", "7"), Err(Refused::Conflict(_))));
    assert!(matches!(settle(&mut desk, "s2", "b", "7"), Err(Refused::NotFound(_))));
    desk.send(Event { exchange: "x", ..priced(Impression, "a", "1") });
    assert_eq!((desk.totals().disputed, desk.day("2026-01-05").spend), (0, money("0.006")));
    assert_eq!(disputes(&mut desk), json!([]));
}

#[test]
fn a_price_above_max_cpm_with_no_bid_is_unpriced_and_listed() {
    let in_yen = Terms { currency: "JPY".into(), ..Terms::default() };
    let by_rate = Terms { rates: [("USD".into(), money("100").0)].into(), ..in_yen.clone() };
    for (terms, settings, max) in [
        (Terms::default(), json!({}), "10000"),
        (in_yen, json!({}), "1500000"),
        (by_rate, json!({}), "1000000"),
        (Terms { max_cpm: Some(money("50").0), ..Terms::default() }, json!({}), "50"),
        (Terms { max_cpm: Some(money("50").0), ..Terms::default() }, json!({"max_cpm": 70}), "70"),
    ] {
        let mut desk = Desk::new(settings);
        desk.set_terms(&terms);
        desk.restart();
        let above = (money(max) + money("0.001")).to_string();
        desk.book(&[priced(Impression, "a", max), priced(Impression, "b", &above)]);
        let totals = desk.totals();
        assert_eq!(
            (totals.spend, totals.unpriced, totals.disputed),
            (money(max).per_mille(), 1, 1)
        );
        assert_eq!(disputes(&mut desk)[0]["price"], above);
        assert!(matches!(settle(&mut desk, "s", "a", "1"), Err(Refused::Conflict(_))));
    }
}

#[test]
fn prices_are_compared_after_conversion_and_before_the_multiplier() {
    let mut desk = Desk::new(json!({"max_cpm": 10}));
    desk.set_terms(&Terms { rates: [("JPY".into(), money("0.01").0)].into(), ..Terms::default() });
    assert!(desk.hold("a", "", "2.5"));
    let quantity = Some(Quantity(money("100").0));
    desk.send(Event { currency: "JPY", quantity, ..priced(Impression, "a", "300") });
    assert_eq!((desk.totals().spend, desk.totals().disputed), (money("0.3"), 0));
}

#[test]
fn disputes_are_listed_by_the_page() {
    let mut desk = Desk::new(json!({}));
    (0..7).for_each(|auction| desk.send(priced(Impression, &auction.to_string(), "99999")));
    ["0", "3"].into_iter().for_each(|auction| settle(&mut desk, auction, auction, "1").unwrap());
    let (mut after, mut pages) = (None, Vec::new());
    while pages.is_empty() || after.is_some() {
        let page = desk.books.disputes("c", after, 2).unwrap().unwrap();
        pages.push(page.items.into_iter().map(|dispute| dispute.auction).collect::<String>());
        after = page.next.map(|next| next.parse().unwrap());
    }
    assert_eq!(pages, ["12", "45", "6"]);
}

#[test]
fn a_notice_that_names_no_exchange_is_of_the_auction_that_others_name() {
    let of = |exchange, event| Event { exchange, ..event };
    let (pixel, billed) = (event(Impression, "a"), priced(Impression, "a", "2"));
    for (events, impressions, spend) in [
        (vec![of("x", priced(Win, "a", "2")), pixel], 1, "0.002"),
        (vec![of("x", priced(Win, "a", "9")), pixel, of("x", billed)], 1, "0.002"),
        (vec![billed, of("x", billed), of("y", billed), of("y", billed)], 2, "0.004"),
    ] {
        let totals = in_any_order(&json!({}), &events);
        assert_eq!((totals.impressions, totals.spend), (impressions, money(spend)));
    }
}

#[test]
fn a_price_is_judged_by_the_highest_bid_that_was_allowed_even_after_a_loss() {
    let mut desk = Desk::new(json!({}));
    assert!(desk.hold("a", "", "1") && !desk.hold("a", "", "3") && desk.hold("a", "", "1"));
    assert!(desk.hold("b", "", "2"));
    desk.crash();
    desk.book(&[priced(Impression, "a", "2.5"), event(Loss, "b"), priced(Impression, "b", "2000")]);
    assert_eq!((desk.totals().spend, desk.totals().disputed), (money("0.0045"), 1));
}
