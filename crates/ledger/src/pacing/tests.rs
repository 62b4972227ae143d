//! The controller alone, in a small market whose notices come up to 30 seconds late.

use super::*;

const HOUR: i64 = 3600;
/// 2026-01-01T00:00Z.
const MIDNIGHT: i64 = 1_767_225_600;
const BUDGET: i128 = 100 * Decimal::SCALE;
const WIN_RATE: f64 = 0.25;

struct Market {
    pacer: Pacer,
    rng: Rng,
    day: Day,
    /// Unix seconds.
    now: i64,
    price: i128,
    takes_holds: bool,
    /// Admitted bids and the wins among them, by the second of their notice.
    notices: [(i128, i128); 31],
}

impl Market {
    fn new() -> Market {
        let span = MIDNIGHT * SECOND..(MIDNIGHT + 24 * HOUR) * SECOND;
        Market {
            pacer: Pacer::default(),
            rng: Rng::with_seed(1),
            day: Day { span, budget: Decimal(BUDGET), spent: Decimal(0), held: Decimal(0) },
            now: MIDNIGHT,
            price: BUDGET / 20_000,
            takes_holds: true,
            notices: [(0, 0); 31],
        }
    }

    /// Runs until an hour of the day, and returns the share of [`BUDGET`] that is spent.
    /// `supply` is what could be won, as a multiple of what an even pace needs.
    fn until(&mut self, hour: f64, supply: f64) -> f64 {
        let bids_per_second = supply * (BUDGET / self.price) as f64 / WIN_RATE / 86_400.0;
        while self.now < self.day.span.start / SECOND + (hour * HOUR as f64) as i64 {
            self.pacer.tick(self.now * SECOND, &self.day);
            (0..(bids_per_second + self.rng.f64()) as u32).for_each(|_| self.bid());
            let (bids, wins) = std::mem::take(&mut self.notices[0]);
            self.notices.rotate_left(1);
            self.day.held.0 -= i128::from(self.takes_holds) * bids * self.price;
            self.day.spent.0 += wins * self.price;
            self.now += 1;
        }
        self.day.spent.0 as f64 / BUDGET as f64
    }

    fn bid(&mut self) {
        let (day, price) = (&mut self.day, Decimal(self.price));
        if day.spent.0 + day.held.0 + price.0 <= day.budget.0
            && self.pacer.admits(self.now * SECOND, day, price, &mut self.rng)
        {
            day.held.0 += i128::from(self.takes_holds) * price.0;
            let notice = &mut self.notices[self.rng.usize(..31)];
            *notice = (notice.0 + 1, notice.1 + i128::from(self.rng.f64() < WIN_RATE));
        }
    }

    fn next_day(&mut self) {
        self.day.span = self.day.span.end..self.day.span.end + 24 * HOUR * SECOND;
        self.day.spent = Decimal(0);
    }
}

#[track_caller]
fn assert_within(range: std::ops::RangeInclusive<f64>, value: f64) {
    assert!(range.contains(&value), "{value} is outside {range:?}");
}

#[test]
fn days_of_any_length_follow_a_straight_line_with_or_without_holds() {
    for (hours, takes_holds) in [(23, true), (24, false), (25, true)] {
        let mut market = Market { takes_holds, ..Market::new() };
        market.day.span.end = (MIDNIGHT + hours * HOUR) * SECOND;
        for hour in 1..hours {
            let line = hour as f64 / hours as f64;
            assert_within(line - 0.003..=line + 0.03, market.until(hour as f64, 5.0));
        }
        assert_within(0.98..=0.999, market.until(hours as f64 - 0.25, 5.0));
        assert_within(0.998..=1.001, market.until(hours as f64, 5.0));
    }
}

#[test]
fn the_pass_rate_is_the_share_of_supply_that_the_plan_needs() {
    let mut market = Market::new();
    market.until(6.0, 10.0);
    let rates = (1..=100).map(|step| {
        market.until(6.0 + f64::from(step) / 100.0, 10.0);
        market.pacer.pass_rate()
    });
    assert_within(0.09..=0.12, rates.sum::<f64>() / 100.0);
    market.until(8.0, 0.5);
    assert_eq!(market.pacer.pass_rate(), 1.0);
}

#[test]
fn a_spike_does_not_run_ahead_even_without_holds() {
    let mut market = Market { takes_holds: false, ..Market::new() };
    market.until(12.0, 1.2);
    for minute in 1..5 {
        let spent = market.until(12.0 + f64::from(minute) / 60.0, 1000.0);
        let planned = market.pacer.planned(market.now * SECOND, &market.day);
        assert_within(-0.005..=0.005, spent - planned.0 as f64 / BUDGET as f64);
    }
}

#[test]
fn the_lead_carries_a_thin_evening_on_the_first_day() {
    let mut market = Market::new();
    market.until(22.0, 4.0);
    assert_within(0.99..=1.0, market.until(24.0, 0.65));
}

#[test]
fn an_empty_night_is_learned_and_then_spent_before() {
    let mut market = Market::new();
    market.until(20.0, 4.0);
    assert_within(0.84..=0.87, market.until(24.0, 0.0));
    for _ in 0..3 {
        market.next_day();
        assert_within(0.5..=0.53, market.until(12.0, 4.0));
        assert_within(0.85..=0.95, market.until(19.0, 4.0));
        market.until(20.0, 4.0);
        assert_within(0.99..=1.0, market.until(24.0, 0.0));
    }
}

#[test]
fn an_empty_morning_is_made_up_without_a_burst() {
    let mut market = Market::new();
    market.until(6.0, 0.0);
    assert_within(0.08..=0.15, market.until(7.0, 20.0));
    assert_within(0.5..=0.53, market.until(12.0, 5.0));
}

#[test]
fn a_campaign_or_budget_that_is_new_at_midday_is_spread_over_the_rest() {
    let mut market = Market { now: MIDNIGHT + 12 * HOUR, ..Market::new() };
    assert_within(0.49..=0.53, market.until(18.0, 10.0));
    market.day.budget.0 = 2 * BUDGET;
    assert_within(1.24..=1.31, market.until(21.0, 20.0));
    market.day.budget.0 = BUDGET;
    assert_within(1.24..=1.32, market.until(22.0, 20.0));
    assert_eq!(market.pacer.pass_rate(), 0.0);
    market.day.budget.0 = 3 * BUDGET / 2;
    assert_within(1.495..=1.5, market.until(24.0, 20.0));
}

#[test]
fn a_step_of_the_clock_brings_neither_a_burst_nor_a_stall() {
    for step_hours in [-3, 3] {
        let mut market = Market::new();
        let before = market.until(12.0, 10.0);
        market.now += step_hours * HOUR;
        assert_within(0.03..=0.06, market.until(13.0 + step_hours as f64, 10.0) - before);
        assert_within(0.998..=1.0, market.until(24.0, 10.0));
    }
}

#[test]
fn a_budget_of_ten_impressions_lasts_the_day_and_is_spent() {
    let mut market = Market { price: BUDGET / 10, ..Market::new() };
    assert_within(0.4..=0.6, market.until(12.0, 500.0));
    assert_eq!(market.until(24.0, 500.0), 1.0);
}

#[test]
fn a_stored_pacer_comes_back_whole_or_not_at_all() {
    let mut market = Market::new();
    market.until(2.5, 3.0);
    let mut bytes = Vec::new();
    market.pacer.put(&mut bytes);
    assert_eq!(Pacer::take(&mut &bytes[..]), Some(market.pacer));
    assert!((0..bytes.len()).all(|len| Pacer::take(&mut &bytes[..len]).is_none()));
}

#[test]
fn extreme_days_give_a_pass_rate_and_a_pacer_that_can_be_stored() {
    let (mut pacer, mut rng) = (Pacer::default(), Rng::with_seed(2));
    let start = MIDNIGHT * SECOND;
    let amounts = [0, 1, BUDGET, Decimal::MAX.0].map(Decimal);
    for _ in 0..2000 {
        let mut amount = || amounts[rng.usize(..4)];
        let (budget, spent, held, own) = (amount(), amount().0 - amount().0, amount(), amount());
        let span = start..start + [-1, 0, 1, 25 * HOUR * SECOND][rng.usize(..4)];
        let day = Day { span, budget, spent: Decimal(spent), held };
        let from = [Nanos::MIN, 0, start, Nanos::MAX - 9 * SECOND][rng.usize(..4)];
        for now in (0..3).map(|step| from + step * SECOND) {
            pacer.admits(now, &day, own, &mut rng);
            pacer.tick(now, &day);
            assert_within(0.0..=1.0, pacer.pass_rate());
            assert!(pacer.planned(now, &day) <= budget);
        }
        let mut bytes = Vec::new();
        pacer.put(&mut bytes);
        assert_eq!(Pacer::take(&mut &bytes[..]).as_ref(), Some(&pacer));
    }
}
