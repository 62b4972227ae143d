//! Days of simulated buying, in which spend comes long after the bid.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const MIDNIGHT: Nanos = START + 12 * 3600 * SECOND;

/// Asks about `bids_per_minute` bids a minute, and sends what `follow` makes of each that is held,
/// when it is due. Gives each day's spend as a share of the daily budget.
fn simulate(
    settings: &Value,
    (days, bids_per_minute, price): (i64, i64, &str),
    mut follow: impl FnMut(Nanos) -> Vec<(Nanos, Event<'static>)>,
) -> Vec<f64> {
    let (mut desk, mut due) = (Desk::new(settings.clone()), BTreeMap::new());
    let question = |auction: &str| Question {
        auction: Some(auction.into()),
        hold: true,
        candidates: vec![Candidate { campaign: "c".into(), price: money(price), win_rate: None }],
        ..Question::default()
    };
    let (step, bids) = (span("1m") / bids_per_minute, days * 1440 * bids_per_minute);
    for number in 0..bids + 1440 * bids_per_minute {
        let now = MIDNIGHT + number * step;
        desk.go_to(now);
        while let Some(next) = due.first_entry().filter(|next| *next.key() < (now, i64::MAX, 0)) {
            let ((_, number, _), event): ((Nanos, i64, usize), Event) = next.remove_entry();
            desk.book(&[Event { auction: &number.to_string(), ..event }]);
        }
        desk.books.pace(now);
        let asked = (number < bids)
            .then(|| desk.books.decide(now, &question(&number.to_string()), &mut desk.rng));
        if let Some((_, Some(hold))) = asked.map(|asked| asked.unwrap().unwrap()) {
            desk.apply(desk.time, Step::Hold(hold));
            due.extend(
                follow(now)
                    .into_iter()
                    .enumerate()
                    .map(|(place, (time, event))| ((time, number, place), event)),
            );
        }
        if number % (1440 * bids_per_minute) == 777 {
            desk.restart();
        }
    }
    let budget = desk.view("c").settings.budget.daily.unwrap().0.0 as f64;
    let spent = desk.view("c").days.unwrap().into_values().take(days as usize);
    spent.map(|day| day.spend.0.0 as f64 / budget).collect()
}

#[test]
fn a_fortnight_of_late_installs_keeps_to_the_daily_budget() {
    // An install is dated when it is reported, or when its impression was shown.
    for (seed, (pacing, is_dated_early, bids_per_minute)) in (0..).zip([
        ("asap", false, 4),
        ("asap", false, 12),
        ("asap", true, 6),
        ("even", false, 8),
        ("even", true, 8),
    ]) {
        let rng = &mut Rng::with_seed(seed);
        let settings = json!({"pricing": {"model": "cpi", "rate": 2}, "budget": {"daily": 2000}, "pacing": pacing});
        let days = simulate(&settings, (14, bids_per_minute, "100"), |now| {
            let reported = now + rng.i64(0..span("12h"));
            let install = Event {
                time: if is_dated_early { now } else { reported },
                ..event(Conversion, "")
            };
            let shown = (now, Event { time: now, ..priced(Impression, "", "100") });
            [shown].into_iter().chain((rng.u8(..5) == 0).then_some((reported, install))).collect()
        });
        let mean = days[2..].iter().sum::<f64>() / 12.0;
        println!("{pacing} {is_dated_early} {bids_per_minute}: mean {mean:.3} of {days:.3?}");
        assert!((0.95..1.05).contains(&mean) && days[2..].iter().all(|&day| day < 1.15));
    }
}

#[test]
fn cached_ads_keep_to_the_daily_budget_with_no_loss_notices() {
    for (seed, (pacing, win_rate, bids_per_minute)) in
        (0..).zip([("asap", 1.0, 30), ("asap", 0.5, 40), ("even", 0.5, 30)])
    {
        let rng = &mut Rng::with_seed(seed);
        let settings = json!({"budget": {"daily": 50}, "pacing": pacing});
        let days = simulate(&settings, (4, bids_per_minute, "5"), |now| {
            let time = now + if rng.f64() < 0.3 { rng.i64(0..span("2h")) } else { SECOND };
            Vec::from_iter(
                (rng.f64() < win_rate)
                    .then_some((time, Event { time, ..priced(Impression, "", "5") })),
            )
        });
        println!("{pacing} {win_rate} {bids_per_minute}: {days:.4?}");
        assert!(days[1..].iter().all(|day| (0.95..1.01).contains(day)));
    }
}
