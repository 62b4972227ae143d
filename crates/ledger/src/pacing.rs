//! Even pacing: makes a day's budget last the day, and spends it by the day's end.
//!
//! A [`SpendPlan`] plans the spend for each moment. Once a tick, the pass rate is set to what would
//! follow the plan, given what is on offer and what share of it turns into spend. Between ticks,
//! two ceilings keep a spike from running ahead.
//!
//! Floats are enough here: pacing only refuses bids, and the budget itself is checked exactly.

mod spend_plan;
mod supply;
mod takings;
#[cfg(test)]
mod tests;

use std::ops::Range;

use bidtally_expr::{Decimal, Nanos};
use fastrand::Rng;

use crate::event::take_array;
use spend_plan::SpendPlan;
use supply::Supply;
use takings::Takings;

const SECOND: Nanos = 1_000_000_000;

/// After a longer silence or a larger step of the clock, what is left is planned anew.
const STEP_MAX: Nanos = 300 * SECOND;

/// How far expected spend may pass the plan, as a share of the budget.
const EXPECTED_EXCESS_MAX: f64 = 0.0025;

/// How far spend could pass the plan if every hold were billed, as a share of the budget.
const HELD_EXCESS_MAX: f64 = 0.025;

/// The time in which a gap to the plan should close. It is well above the delay of notices.
const CLOSING_SECONDS: f64 = 120.0;

/// Catching up goes at most this many times as fast as an even pace.
const CATCH_UP_MAX: f64 = 2.5;

/// Past this share of the budget, the budget refuses candidates before pacing can count them.
const NEARLY_SPENT: f64 = 0.99;

/// A campaign's day, as the books have it.
#[derive(Clone, Debug)]
pub struct Day {
    /// The local day, cut to the campaign's start and end.
    pub span: Range<Nanos>,
    /// The daily budget.
    pub budget: Decimal,
    /// The day's spend so far.
    pub spent: Decimal,
    /// The open holds.
    pub held: Decimal,
}

/// The controller of one campaign's pass rate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pacer {
    spend_plan: SpendPlan,
    supply: Supply,
    takings: Takings,
    ticked_at: Nanos,
    /// One less the pass rate, so that a new pacer passes everything.
    refusal_rate: f64,
}

impl Pacer {
    /// Whether a candidate may bid. Ask last, for a candidate that all else allows.
    pub fn admits(&mut self, now: Nanos, day: &Day, own_spend: Decimal, rng: &mut Rng) -> bool {
        self.follow(now, day);
        let own = float(own_spend).max(0.0);
        self.supply.offer(own);
        if rng.f64() < self.refusal_rate {
            return false;
        }
        let (budget, held) = (float(day.budget), float(day.held));
        let room = self.spend_plan.planned(now) - float(day.spent);
        // One bid may always pass the plan, or a budget of a few bids would never be spent.
        let fits = |open: f64, excess: f64| open <= room + (budget * excess - own).max(0.0);
        if !fits(held, HELD_EXCESS_MAX) || !fits(self.takings.expected(), EXPECTED_EXCESS_MAX) {
            return false;
        }
        self.takings.admit(own);
        true
    }

    /// Learns from the time since the last tick, and sets the pass rate. Call about once a second.
    pub fn tick(&mut self, now: Nanos, day: &Day) {
        self.follow(now, day);
        let elapsed = seconds(self.ticked_at, now);
        self.ticked_at = now;
        if elapsed <= 0.0 {
            return;
        }
        let (budget, spent) = (float(day.budget), float(day.spent));
        let is_whole = spent + float(day.held) < budget * NEARLY_SPENT && day.span.contains(&now);
        self.supply.tick(now, elapsed, is_whole);
        self.takings.tick(elapsed, spent);
        self.spend_plan.bend(now, &self.supply, self.takings.share());

        let gap = self.spend_plan.planned(now) - spent - self.takings.expected();
        let seconds_left = seconds(now, day.span.end).max(1.0);
        let wanted = self.spend_plan.slope(now) + gap / CLOSING_SECONDS.min(seconds_left);
        let even = self.spend_plan.even_slope().max((budget - spent) / seconds_left);
        let wanted = wanted.min(CATCH_UP_MAX * even);
        let possible = self.supply.per_second() * self.takings.share();
        self.refusal_rate = match wanted {
            ..=0.0 => 1.0,
            _ if wanted < possible => 1.0 - wanted / possible,
            _ => 0.0,
        };
    }

    /// The share of otherwise allowed candidates that pass, from 0 to 1.
    pub fn pass_rate(&self) -> f64 {
        1.0 - self.refusal_rate
    }

    /// What the plan has spent by `now`.
    pub fn planned(&self, now: Nanos, day: &Day) -> Decimal {
        let planned = match self.is_on_spend_plan(now, day) {
            true => self.spend_plan.planned(now),
            false => SpendPlan::new(now, day).planned(now),
        };
        Decimal(planned as i128).min(day.budget)
    }

    /// Appends what is worth keeping across a restart.
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.ticked_at.to_le_bytes());
        put_floats(out, [self.refusal_rate]);
        self.spend_plan.put(out);
        self.supply.put(out);
        self.takings.put(out);
    }

    /// Reads what [`Pacer::put`] wrote off the front of `bytes`.
    pub fn take(bytes: &mut &[u8]) -> Option<Pacer> {
        let ticked_at = Nanos::from_le_bytes(take_array(bytes)?);
        let [refusal_rate] = take_floats(bytes)?;
        Some(Pacer {
            ticked_at,
            refusal_rate: refusal_rate.clamp(0.0, 1.0),
            spend_plan: SpendPlan::take(bytes)?,
            supply: Supply::take(bytes)?,
            takings: Takings::take(bytes)?,
        })
    }

    fn is_on_spend_plan(&self, now: Nanos, day: &Day) -> bool {
        self.spend_plan.is_for(day) && now.abs_diff(self.ticked_at) <= STEP_MAX.unsigned_abs()
    }

    /// Plans anew for a new day, a new budget or a step of the clock.
    fn follow(&mut self, now: Nanos, day: &Day) {
        if self.is_on_spend_plan(now, day) {
            return;
        }
        self.spend_plan = SpendPlan::new(now, day);
        self.takings.count_from(float(day.spent));
        self.ticked_at = now;
        // Yesterday ended with nothing to spend, which says nothing about today.
        if self.refusal_rate == 1.0 {
            self.refusal_rate = 0.0;
        }
    }
}

/// Money, in billionths.
fn float(amount: Decimal) -> f64 {
    // Converting 64 bits is one instruction; converting 128 is a call.
    i64::try_from(amount.0).map_or_else(|_| amount.0 as f64, |small| small as f64)
}

fn seconds(from: Nanos, to: Nanos) -> f64 {
    to.saturating_sub(from) as f64 / SECOND as f64
}

/// The share of a running average that `elapsed` seconds replace.
fn faded(elapsed: f64, memory_seconds: f64) -> f64 {
    elapsed / (elapsed + memory_seconds)
}

fn put_floats<const N: usize>(out: &mut Vec<u8>, floats: [f64; N]) {
    out.extend(floats.iter().flat_map(|float| float.to_le_bytes()));
}

fn take_floats<const N: usize>(bytes: &mut &[u8]) -> Option<[f64; N]> {
    let mut floats = [0.0; N];
    for float in &mut floats {
        *float = Some(f64::from_le_bytes(take_array(bytes)?)).filter(|float| float.is_finite())?;
    }
    Some(floats)
}
