//! Seeded histories, with checkpoints and crashes at random points.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::attribution::without_forecasts;
use super::model::Naive;
use super::*;

pub(super) const CAMPAIGNS: [&str; 5] = ["c", "c1", "c2", "c3", "c4"];

pub(super) fn account_of(campaign: &str) -> &'static str {
    if CAMPAIGNS[..3].contains(&campaign) { "acme" } else { "rival" }
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

pub(super) fn amount(rng: &mut Rng, units_max: i128) -> Money {
    Money(bidtally_expr::Decimal(rng.i128(0..units_max * 1000) * 1_000_000))
}

pub(super) fn random_caps(rng: &mut Rng) -> Value {
    let cap = |_| json!({"impressions": rng.u32(1..8), "per": pick(rng, &["10m", "1h", "24h"])});
    (0..2).map(cap).collect::<Vec<_>>()[..rng.usize(..3)].into()
}

pub(super) fn random_settings(rng: &mut Rng, campaign: usize) -> Value {
    let pricing = match rng.u8(..6) {
        0 => json!({"model": "cpm", "rate": amount(rng, 1000)}),
        1 => json!({"model": "cpc", "rate": amount(rng, 1)}),
        2 => json!({"model": "cpi", "rate": amount(rng, 2)}),
        3 => json!({"model": "cpa", "rate": amount(rng, 2), "action": "buy"}),
        _ => json!({"margin": amount(rng, 1), "fee_cpm": amount(rng, 1)}),
    };
    let [hourly, daily, lifetime] = [4, 10, 20].map(|max| rng.bool().then(|| amount(rng, max)));
    json!({
        "account": account_of(CAMPAIGNS[campaign]),
        "app": pick(rng, &[None, Some("game")]),
        "timezone": pick(rng, &["UTC", "Asia/Kolkata", "Pacific/Auckland"]),
        "attribution": pick(rng, &["ledger", "ledger", "sender"]),
        "budget": {"hourly": hourly, "daily": daily, "lifetime": lifetime},
        "pricing": pricing,
        "caps": random_caps(rng),
    })
}

pub(super) fn random_event(rng: &mut Rng, now: Nanos) -> Event<'static> {
    let kind = pick(rng, &[Bid, Win, Win, Loss, Impression, Impression, Click, Conversion, Action]);
    let has_auction = kind < Conversion || rng.bool();
    let age = if matches!(kind, Bid | Loss) { 0 } else { pick(rng, &[0, 0, 1, 45, 200, 900]) };
    let letter = rng.usize(..16);
    Event {
        kind,
        time: now - age * span("1m") - rng.i64(0..2),
        campaign: pick(rng, &CAMPAIGNS),
        exchange: pick(rng, &["", "", "", "x"]),
        auction: if has_auction { &"abcdefghijklmnop"[letter..=letter] } else { "" },
        device: pick(rng, &["", "d1", "d2", "d3", "d4"]),
        currency: pick(rng, &["", "USD", "EUR"]),
        event_id: pick(rng, &["", "", "", "1", "2"]),
        name: pick(rng, &["buy", "level"]),
        price: if rng.bool() { Price::Cpm(amount(rng, 1000).0) } else { Price::None },
        fields: &b"fields"[..rng.usize(1..6)],
        quantity: (rng.u8(..8) == 0).then(|| Quantity(amount(rng, 3).0)),
        is_timed_by_arrival: age == 0 && rng.bool(),
    }
}

/// An event for the model: an auction has one device and one price for each kind of notice, and a
/// postback names either a device or an anonymous auction.
fn plain_event(rng: &mut Rng, now: Nanos) -> Event<'static> {
    let mut event = Event { is_timed_by_arrival: false, ..random_event(rng, now) };
    let letter =
        event.auction.bytes().next().unwrap_or(b'a') + 16 * u8::from(event.exchange == "x");
    let facts = &mut Rng::with_seed(u64::from(letter) << 8 | event.kind as u64);
    event.device = ["", "d1", "d2", "d3", "d4"][usize::from(letter % 16) % 5];
    event.currency = pick(facts, &["", "USD", "EUR"]);
    let (price, quantity) = (amount(facts, 1000).0, Quantity(Money::whole(facts.i64(2..4)).0));
    event.price = if event.price == Price::None { Price::None } else { Price::Cpm(price) };
    event.quantity = event.quantity.and(Some(quantity)).filter(|_| event.kind != Bid);
    if event.kind >= Conversion {
        event.event_id = "";
        if event.auction.is_empty() {
            event.device = "d1";
        }
    }
    if !event.auction.is_empty() && event.exchange.is_empty() {
        event.exchange = "y";
    }
    if event.kind >= Conversion && !event.device.is_empty() {
        (event.auction, event.exchange) = ("", "");
    }
    event
}

pub(super) fn ask(desk: &mut Desk, bid: &Event, price: Money) -> Decision {
    let candidates = json!([{"campaign": bid.campaign, "price": price}]);
    let question = json!({"auction": bid.auction, "device": bid.device, "hold": true, "candidates": candidates});
    desk.try_decide(question).unwrap().remove(0)
}

/// Moves a checkpoint on by a stage, or crashes, or does nothing.
fn disturb(desk: &mut Desk, out: &mut Option<Arc<BooksCheckpoint>>, rng: &mut Rng) {
    match (rng.u8(..24), out.take()) {
        (0, _) => desk.crash(),
        (1..4, None) => *out = Some(desk.freeze()),
        (1..8, Some(checkpoint)) => {
            checkpoint.commit(&*desk.store).unwrap();
            if rng.bool() { desk.books.checkpoint_done() } else { *out = Some(checkpoint) }
        }
        (_, unchanged) => *out = unchanged,
    }
}

fn compare(desk: &mut Desk, model: &Naive) {
    desk.audit();
    for id in CAMPAIGNS {
        let view = desk.view(id);
        let plain = |totals| Totals { overspend: Money::ZERO, ..totals };
        assert_eq!(plain(view.totals), model.totals(id, |_| true));
        assert_eq!(view.held, model.held(id, desk.time.now));
        for (date, day) in view.days.unwrap() {
            assert_eq!(plain(day), model.totals(id, |time| model.local(id, time).0 == date));
        }
    }
    assert_eq!(desk.account().deposits, model.accounts["acme"].1);
}

fn modelled_start(rng: &mut Rng) -> (Desk, Naive) {
    let [view_window, click_window, action_window] =
        ["1h", "3h", "90d"].map(|text| parse_duration(text).unwrap());
    let bids_for = action_window;
    let terms =
        Terms { view_window, click_window, action_window, bids_for, ..terms_with_euro("1.125") };
    let mut desk = Desk::empty(&terms);
    let (accounts, campaigns, events, adjustments, holds, held_bids, told) = Default::default();
    let mut model =
        Naive { terms, accounts, campaigns, events, adjustments, holds, held_bids, told };
    for (id, prepaid) in [("acme", rng.bool()), ("rival", false)] {
        let settings = json!({"prepaid": prepaid, "caps": random_caps(rng)});
        desk.put_account(id, settings.clone());
        model.accounts.insert(id.into(), (serde_json::from_value(settings).unwrap(), Money::ZERO));
    }
    for (number, id) in CAMPAIGNS.into_iter().enumerate() {
        let mut settings = random_settings(rng, number);
        // Only the last two sell outcomes. The model could not say what those may spend.
        while ["cpc", "cpi", "cpa"].iter().any(|&model| settings["pricing"]["model"] == model)
            != (number > 2)
        {
            settings = random_settings(rng, number);
        }
        settings["app"] = Value::Null;
        desk.put_campaign(id, settings.clone());
        model.campaigns.insert(id.into(), serde_json::from_value(settings).unwrap());
    }
    (desk, model)
}

#[test]
fn the_books_agree_with_a_naive_model() {
    let mut reasons = BTreeSet::new();
    for seed in 0..40 {
        println!("seed {seed}");
        let (rng, mut out) = (&mut Rng::with_seed(seed), None);
        let (mut desk, mut model) = modelled_start(rng);
        for step in 0..500 {
            let seconds = if rng.u8(..40) == 0 { rng.i64(0..10_000) } else { rng.i64(0..5) };
            desk.go_to(desk.time.now + seconds * SECOND);
            let (now, id) = (desk.time.now, &step.to_string());
            match (rng.u8(..40), plain_event(rng, now)) {
                (0, _) => {
                    let deposit = amount(rng, 8);
                    desk.deposit(id, &deposit.to_string()).unwrap();
                    model.accounts.get_mut("acme").unwrap().1 += deposit;
                }
                (1, _) => {
                    let (campaign, debit) = (pick(rng, &CAMPAIGNS[..3]), amount(rng, 1));
                    for change in [debit, -debit.scaled(amount(rng, 1).0, 1)] {
                        desk.adjust(
                            &format!("{id} {}", desk.log.len()),
                            campaign,
                            &change.to_string(),
                        )
                        .unwrap();
                        model.adjustments.push((campaign, now, change));
                    }
                }
                (2, _) => compare(&mut desk, &model),
                (3..16, bid) if !bid.auction.is_empty() && account_of(bid.campaign) == "acme" => {
                    let price = amount(rng, 1000);
                    for (number, id) in (0..).zip(CAMPAIGNS) {
                        desk.books.look_ahead(number, now, 0);
                        let campaign = &desk.books.campaigns[number];
                        model.told.insert(
                            id,
                            [
                                campaign.prospects.outlook().late,
                                campaign.last_cost,
                                campaign.asks.last_cheapest().unwrap_or_default().cost(),
                            ],
                        );
                    }
                    let decision = ask(&mut desk, &bid, price);
                    assert_eq!(
                        decision,
                        model.decide(&Event { time: now, ..bid }, price),
                        "step {step}"
                    );
                    reasons.insert(decision.reason);
                }
                (_, event) => {
                    desk.book(&[event]);
                    model.add(event, now);
                }
            }
            disturb(&mut desk, &mut out, rng);
        }
        compare(&mut desk, &model);
    }
    assert_eq!(reasons.len(), 6, "every limit was met: {reasons:?}");
}

/// Memory is short, clocks step, and settings, campaigns and rates come and go. Says how many
/// events it sent.
fn wild_step(desk: &mut Desk, rng: &mut Rng) -> u64 {
    let leap =
        if rng.u8(..20) == 0 { rng.i64(-span("2h")..span("5h")) } else { rng.i64(0..span("9s")) };
    desk.time.now += leap;
    desk.time.trusted = desk.time.now - pick(rng, &[0, span("1h")]);
    let (event, campaign) = (random_event(rng, desk.time.now), rng.usize(..CAMPAIGNS.len()));
    match rng.u8(..60) {
        0..2 => desk.put_campaign(CAMPAIGNS[campaign], random_settings(rng, campaign)),
        2 => desk.put_account("acme", json!({"caps": random_caps(rng)})),
        3 => desk.change(json!({"forget_device": {"id": event.device}})),
        4 => _ = desk.adjust(&desk.log.len().to_string(), "c", "-0.5"),
        20 => desk.change(json!({"drop_waiting": {"campaign": event.campaign}})),
        21..24 => {
            let Event { kind, auction, exchange, device, event_id, .. } = event;
            let id = desk.log.len().to_string();
            let reversal = json!({"id": id, "type": kind.name(), "auction": auction, "exchange": exchange, "device": device, "event_id": event_id});
            _ = desk.try_change(
                json!({"reversal": {"campaign": event.campaign, "reversal": reversal}}),
            );
        }
        24..26 => {
            let settlement =
                json!({"id": desk.log.len().to_string(), "auction": event.auction, "price": 1});
            _ = desk.try_change(
                json!({"settlement": {"campaign": event.campaign, "settlement": settlement}}),
            );
        }
        5..8 => desk.change(json!("resume")),
        8..20 if !event.auction.is_empty() => {
            // A cached forecast may be a moment old, and a crash loses it.
            desk.books.campaigns(None, 9, None, desk.time.now).unwrap();
            ask(desk, &event, amount(rng, 100));
        }
        _ => {
            desk.book(&[event, Event { currency: pick(rng, &["", "EUR", "GBP"]), ..event }]);
            return 2;
        }
    }
    0
}

#[test]
fn checkpoints_crashes_and_reads_change_nothing() {
    let hours = |hours| std::time::Duration::from_hours(hours);
    let short = Terms {
        dedup_for: hours(4),
        click_window: hours(2),
        view_window: hours(1),
        ..<_>::default()
    };
    for seed in 0..40 {
        println!("seed {seed}");
        let (mut calm, mut shaken) = (Desk::new(json!({})), Desk::new(json!({})));
        let (rng, mut out, mut sent) = (&mut Rng::with_seed(seed), None, 0);
        calm.put_account("rival", json!({}));
        shaken.put_account("rival", json!({}));
        for rated in [&[][..], &["EUR"], &["GBP"], &["EUR", "GBP"]] {
            let rates = rated.iter().map(|&currency| (currency.into(), amount(rng, 2).0)).collect();
            let terms = Terms { rates, ..short.clone() };
            calm.books.set_terms(&terms);
            shaken.set_terms(&terms);
            out.take();
            for _ in 0..150 {
                let step = rng.fork();
                sent += wild_step(&mut calm, &mut step.clone());
                wild_step(&mut shaken, &mut step.clone());
                disturb(&mut shaken, &mut out, rng);
                if rng.u8(..30) == 0 {
                    shaken.audit();
                }
            }
        }
        calm.resume();
        shaken.resume();
        assert_eq!(shaken.rows, calm.rows);
        // These go by the bids that were asked about, which are not logged.
        assert_eq!(without_forecasts(shaken.audit()), without_forecasts(calm.audit()));
        for number in 0..calm.books.campaigns.len() {
            let [shaken, calm] =
                [&shaken, &calm].map(|desk| desk.books.campaigns[number].prospects.outlook());
            assert_eq!((shaken.late, shaken.outcomes), (calm.late, calm.outcomes));
        }
        let EventCounts {
            booked,
            duplicates,
            unattributed,
            audits,
            too_old,
            waiting,
            expired,
            dropped,
            reversed,
        } = calm.counts();
        assert_eq!(
            booked
                + duplicates
                + unattributed
                + audits
                + too_old
                + waiting
                + expired
                + dropped
                + reversed,
            sent
        );
        assert_eq!(calm.books.overview().unwrap().waiting.for_rate, 0);
    }
}
