//! The plan: how much of the day's budget should be spent by each moment.

use std::ops::Range;

use bidtally_expr::{Decimal, Nanos};

use super::{Day, SECOND, Supply, float, put_floats, seconds, take_array, take_floats};

/// How far the plan runs ahead of a straight line, as a share of what it has to spend. This
/// carries a thin evening that no history foretold.
const LEAD: f64 = 0.024;

/// The share of the time in which the lead is built: slowly, since a day begins at night too.
const BUILDING: f64 = 0.6;

/// The share of the time, at the end, in which the lead is given back.
const GIVING_BACK: f64 = 0.05;

/// The share of a later hour's usual supply that the plan counts on.
const SUPPLY_TRUSTED: f64 = 0.8;

/// No later hour is counted on for more than this many times its even share.
const HOUR_LOAD_MAX: f64 = 2.0;

const BEND_EVERY: Nanos = 60 * SECOND;

/// A line from what was spent at one moment to the whole budget at the day's end, plus a lead.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpendPlan {
    span: Range<Nanos>,
    budget: Decimal,
    from: Nanos,
    spent_before: f64,
    /// The further lead that the thin hours to come call for.
    bend: f64,
    bent_at: Nanos,
}

impl SpendPlan {
    /// Spreads what is left of the budget over what is left of the day.
    pub fn new(now: Nanos, day: &Day) -> SpendPlan {
        SpendPlan {
            span: day.span.clone(),
            budget: day.budget,
            from: now.max(day.span.start),
            spent_before: float(day.spent.min(day.budget)),
            bend: 0.0,
            bent_at: Nanos::MIN,
        }
    }

    pub fn is_for(&self, day: &Day) -> bool {
        self.span == day.span && self.budget == day.budget
    }

    pub fn planned(&self, now: Nanos) -> f64 {
        (self.unbent(now) + self.bend).min(float(self.budget))
    }

    /// Planned spend a second, leaving the bend to the feedback.
    pub fn slope(&self, now: Nanos) -> f64 {
        self.unbent(now.saturating_add(SECOND)) - self.unbent(now)
    }

    /// Spend a second along the straight line.
    pub fn even_slope(&self) -> f64 {
        self.amount() / self.seconds()
    }

    /// Moves ahead, as late as it can, whatever the hours to come are unlikely to carry.
    pub fn bend(&mut self, now: Nanos, supply: &Supply, share_spent: f64) {
        if now.abs_diff(self.bent_at) < BEND_EVERY.unsigned_abs() {
            return;
        }
        let load_max = HOUR_LOAD_MAX * self.even_slope();
        let carried = supply.usual(now.max(self.from)..self.span.end).map(|(seconds, offered)| {
            let usual = offered.map(|offered| offered * share_spent * SUPPLY_TRUSTED);
            seconds * usual.map_or(load_max, |usual| usual.min(load_max))
        });
        self.bend = (float(self.budget) - carried.sum::<f64>() - self.unbent(now)).max(0.0);
        self.bent_at = now;
    }

    fn unbent(&self, now: Nanos) -> f64 {
        let progress = (seconds(self.from, now) / self.seconds()).clamp(0.0, 1.0);
        let lead = LEAD * (progress / BUILDING).min((1.0 - progress) / GIVING_BACK).min(1.0);
        self.spent_before + self.amount() * (progress + lead)
    }

    fn amount(&self) -> f64 {
        float(self.budget) - self.spent_before
    }

    fn seconds(&self) -> f64 {
        seconds(self.from, self.span.end).max(1.0)
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        for time in [self.span.start, self.span.end, self.from, self.bent_at] {
            out.extend_from_slice(&time.to_le_bytes());
        }
        out.extend_from_slice(&self.budget.0.to_le_bytes());
        put_floats(out, [self.spent_before, self.bend]);
    }

    pub fn take(bytes: &mut &[u8]) -> Option<SpendPlan> {
        let mut time = || take_array(bytes).map(Nanos::from_le_bytes);
        let (span, from, bent_at) = (time()?..time()?, time()?, time()?);
        let budget = Decimal(i128::from_le_bytes(take_array(bytes)?));
        let [spent_before, bend] = take_floats(bytes)?;
        Some(SpendPlan { span, budget, from, spent_before, bend, bent_at })
    }
}
