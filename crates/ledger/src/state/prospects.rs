//! The spend that a campaign's past bids are still expected to bring.

use std::ops::Range;

use bidtally_expr::{Decimal, Nanos};

use super::forecast::{Forecast, Guess};
use super::holds::{Held, Live};
use super::usage::Period;
use crate::records::codec::{RecordDecoder, SECOND, Seconds, Writer};
use crate::{Model, Money};

/// Late impressions are allowed for this far beyond their mean, and then by `LATE_DEVIATIONS`
/// standard deviations. What does not come is given back as the holds grow older.
const LATE_MARGIN: f64 = 1.05;
const LATE_DEVIATIONS: f64 = 3.0;

/// An outlook is kept for this share of the time since the last cause, up to a minute.
const KEPT_SHARE: f64 = 1.0 / 16.0;
const KEPT_SECONDS_MAX: f64 = 60.0;

#[derive(Default)]
pub struct Prospects {
    /// Impressions, and the clicks, conversions or actions that are paid for.
    outcomes: Option<Box<Forecast>>,
    /// The amounts of holds that ran out, and the spend that came of them after all.
    lapses: Option<Box<Forecast>>,
    /// The spend of an impression, as the released format knew it.
    pub inherited_spend: Money,
    /// The rest is a cache.
    outlook: Outlook,
    /// What one more impression adds to the outlook's `outcomes`.
    of_next: [Money; 3],
    valid: Range<Nanos>,
}

#[derive(Clone, Copy, Default)]
pub struct Outlook {
    /// All the spend that one impression is expected to bring.
    pub each: Money,
    /// The spend of outcomes to come that will be dated in this hour, today, and at any time.
    pub outcomes: [Money; 3],
    /// The spend of impressions that will come after their holds ended.
    pub late: Money,
}

/// What an outlook is worked out from.
pub struct Basis<'a> {
    pub model: Model,
    /// The price of one outcome.
    pub rate: Money,
    /// The media cost of a usual impression.
    pub usual_cost: Money,
    pub hour: Range<Nanos>,
    pub day: Range<Nanos>,
    pub held: &'a Held,
    pub live: Live,
}

fn float(amount: Money) -> f64 {
    amount.0.0 as f64
}

fn money(billionths: f64) -> Money {
    Money(Decimal(billionths as i128))
}

fn begun(forecast: &mut Option<Box<Forecast>>, now: Nanos) -> &mut Forecast {
    let forecast = forecast.get_or_insert_with(|| Box::new(Forecast::new(now)));
    forecast.advance(now);
    forecast
}

impl Prospects {
    #[inline]
    pub fn add_impression(&mut self, now: Nanos, time: Nanos) {
        begun(&mut self.outcomes, now).add(time, 1.0);
        for (sum, more) in self.outlook.outcomes.iter_mut().zip(self.of_next) {
            *sum += more;
        }
        // An impression of the past has less to bring than was just added for it.
        let is_fresh = now.saturating_sub(time) < SECOND && !self.outlook.each.is_zero();
        self.expire_by(if is_fresh { now.saturating_add(SECOND) } else { Nanos::MIN });
    }

    /// `touch` is the time of the impression or the click that it came of, if that is known.
    pub fn add_outcome(&mut self, now: Nanos, touch: Option<Nanos>, time: Nanos) {
        if let Some(forecast) = &mut self.outcomes {
            forecast.learn(now, touch, time, 1.0);
            self.expire_by(Nanos::MIN);
        }
    }

    /// For when another kind of event is paid for.
    pub fn forget_outcomes(&mut self) {
        self.outcomes = None;
    }

    pub fn add_lapse(&mut self, now: Nanos, end: Seconds, amount: Money) {
        begun(&mut self.lapses, now).add(Nanos::from(end) * SECOND, float(amount));
    }

    /// Learns of a win or an impression whose hold had ended at `end`.
    pub fn add_late(&mut self, now: Nanos, end: Seconds, spend: Money) {
        if let Some(forecast) = self.lapses.as_mut().filter(|_| spend > Money::ZERO) {
            forecast.learn(now, Some(Nanos::from(end) * SECOND), now, float(spend));
            self.expire_by(Nanos::MIN);
        }
    }

    /// The part of a period's outcomes to come that matches the share of a new impression's own
    /// which falls after the period.
    #[inline]
    pub fn spill(&self, period: Period) -> Money {
        let [within, all] = [period, Period::Lifetime].map(|at| float(self.of_next[at as usize]));
        let share = if all > 0.0 { 1.0 - within / all } else { 0.0 };
        money(float(self.outlook().outcomes[period as usize]) * share)
    }

    /// Has the outlook worked out afresh from this time on.
    #[inline]
    pub fn expire_by(&mut self, time: Nanos) {
        self.valid.end = self.valid.end.min(time);
    }

    /// Whether the outlook can be anything but nothing.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.outcomes.is_some() || self.lapses.as_ref().is_some_and(|lapses| lapses.has_effects())
    }

    /// Whether the outlook holds at this time, or did `slack` before it.
    #[inline]
    pub fn is_valid(&self, now: Nanos, slack: Nanos) -> bool {
        (self.valid.start..self.valid.end.saturating_add(slack)).contains(&now)
    }

    /// As it was last worked out.
    #[inline]
    pub fn outlook(&self) -> Outlook {
        if self.is_in_use() { self.outlook } else { Outlook::default() }
    }

    /// Works the outlook out on copies, so that the forecasts change only in logged steps.
    pub fn look_ahead(&mut self, now: Nanos, basis: &Basis) {
        let (mut outlook, mut quiet) = (Outlook::default(), f64::MAX);
        self.of_next = <_>::default();
        if let Some(forecast) = self.outcomes.as_deref().filter(|_| basis.rate > Money::ZERO) {
            let (mut forecast, rate) = (forecast.clone(), float(basis.rate));
            forecast.advance(now);
            // Until more is known, an impression is expected to earn what it cost.
            let total = float(basis.usual_cost.max(self.inherited_spend)) / rate;
            let curve = forecast.curve(Guess { total, within: guessed_seconds(basis.model) });
            let periods = [Some(&basis.hour), Some(&basis.day), None];
            outlook.each = money(curve.total() * rate);
            outlook.outcomes = periods.map(|period| money(forecast.to_come(&curve, period) * rate));
            self.of_next = periods.map(|at| money(forecast.to_come_of_next(&curve, at) * rate));
            quiet = forecast.quiet_seconds();
        }
        if let Some(forecast) = self.lapses.as_deref().filter(|lapses| lapses.has_effects()) {
            let mut forecast = forecast.clone();
            forecast.advance(now);
            for (end, amount) in basis.held.ended(basis.live) {
                forecast.add(Nanos::from(end) * SECOND, float(amount));
            }
            let mean = forecast.to_come(&forecast.curve(Guess::default()), None);
            let deviation = (mean * forecast.effect_size()).sqrt();
            outlook.late = money(mean * LATE_MARGIN + (LATE_DEVIATIONS * deviation).min(mean));
            quiet = quiet.min(forecast.quiet_seconds());
        }
        let kept = (quiet * KEPT_SHARE).clamp(1.0, KEPT_SECONDS_MAX) as Nanos * SECOND;
        let next_end = basis.held.next_end(basis.live).map(|end| Nanos::from(end) * SECOND);
        let end = now.saturating_add(kept).min(basis.hour.end).min(next_end.unwrap_or(Nanos::MAX));
        (self.outlook, self.valid) = (outlook, now..end);
    }

    pub fn put(&self, out: &mut Writer) {
        out.flags([self.outcomes.is_some(), self.lapses.is_some()]);
        self.outcomes.iter().chain(&self.lapses).for_each(|forecast| forecast.put(out));
    }

    pub fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let stored = from.flags::<2>()?;
        for (forecast, is_stored) in [&mut self.outcomes, &mut self.lapses].into_iter().zip(stored)
        {
            *forecast = if is_stored { Some(Box::new(Forecast::take(from)?)) } else { None };
        }
        Some(())
    }
}

/// Within how many seconds outcomes are expected, until the campaign has shown its own.
fn guessed_seconds(model: Model) -> f64 {
    match model {
        Model::Cpc => 3600.0,
        Model::Cpa => 3.0 * 86_400.0,
        _ => 86_400.0,
    }
}
