//! Seeded heaps of events whose ids overlap and contradict each other, in shuffled orders.

use fastrand::Rng;

use super::once::sisters;
use super::random::pick;
use super::*;

/// Copies of one notice agree on their time and on any price, since of those the first counts.
fn tangled_event(rng: &mut Rng, ids: &[&'static str]) -> Event<'static> {
    let kind = pick(
        rng,
        &[
            Bid, Win, Impression, Impression, Click, Click, Conversion, Conversion, Conversion,
            Action, Action,
        ],
    );
    let (campaign, number) = (rng.usize(..2), rng.usize(..3));
    let device = [["d1", "d1", "d2"], ["d2", "d1", "d1"]][campaign][number];
    let facts = &mut Rng::with_seed((campaign * 3 + number) as u64 * 8 + kind as u64);
    let mut event = Event {
        kind,
        time: START - facts.i64(0..48) * span("1h"),
        campaign: ["c", "sister"][campaign],
        exchange: ["x", "x", ""][number],
        auction: ["a", "b", "c"][number],
        device: pick(rng, &[device, device, ""]),
        price: pick(rng, &[Price::None, cpm(pick(facts, &["2", "9", "30", "2500000"]))]),
        ..Event::default()
    };
    if kind >= Conversion {
        event.time = START + rng.i64(-2..3) * span("11h");
        (event.auction, event.exchange) =
            (pick(rng, &[event.auction, ""]), pick(rng, &[event.exchange, ""]));
        (event.device, event.name) =
            (pick(rng, &["d1", "d2", ""]), pick(rng, &["purchase", "Purchase", "level"]));
        event.event_id = pick(rng, ids);
    }
    event
}

/// What `read` makes of the books must be the same in every order.
fn check(ids: &[&'static str], read: impl Fn(&mut Desk) -> Value) {
    let mut billed = 0;
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let pricing = pick(
            rng,
            &[
                r#"{"model": "cpi", "rate": 1}"#,
                r#"{"model": "cpa", "rate": 1, "action": "purchase"}"#,
                "{}",
            ],
        );
        let more = json!({"app": pick(rng, &[None, Some("game")]), "attribution": pick(rng, &["ledger", "ledger", "sender"])});
        let mut events: Vec<_> = (0..rng.usize(4..14)).map(|_| tangled_event(rng, ids)).collect();
        let mut first = None;
        for _ in 0..8 {
            rng.shuffle(&mut events);
            let mut desk = sisters(&format!(r#"{{"pricing": {pricing}}}"#), &more);
            events.iter().for_each(|&event| desk.book(&[event]));
            desk.audit();
            let result = read(&mut desk);
            let (expected, order) = first.get_or_insert((result.clone(), events.clone()));
            assert_eq!(
                &result,
                expected,
                "seed {seed} {more}:\n{}\n{}",
                listed(order),
                listed(&events)
            );
            billed += desk.totals().conversions;
        }
    }
    assert!(billed > 800, "only {billed} installs were billed");
}

fn listed(events: &[Event]) -> String {
    let lines = events.iter().map(|event| {
        let Event { kind, campaign, exchange, auction, device, event_id, name, price, .. } = event;
        let hour = (event.time - START) / span("1h");
        format!("{kind:?} {hour}h {campaign} {exchange}/{auction} {device:?} {event_id:?} {name} {price:?}")
    });
    lines.collect::<Vec<_>>().join("\n") + "\n"
}

#[test]
fn every_order_bills_each_campaign_the_same_on_each_day() {
    check(&[""], |desk| {
        let days = ["c", "sister"].map(|id| {
            let days = desk.view(id).days.unwrap().into_iter();
            let days =
                days.map(|(date, day)| (date, Totals { duplicates: 0, unattributed: 0, ..day }));
            days.filter(|(_, day)| *day != Totals::default()).collect::<Vec<_>>()
        });
        json!(days)
    });
}

#[test]
fn with_shared_event_ids_every_order_bills_the_account_the_same() {
    check(&["", "1", "2"], |desk| {
        let [own, other] = ["c", "sister"].map(|id| desk.view(id).totals);
        json!([
            own.conversions + other.conversions,
            own.actions + other.actions,
            desk.account().spend
        ])
    });
}
