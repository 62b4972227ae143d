//! What is on offer: the spend of every candidate that reaches pacing, now and by hour of the day.

use std::iter;
use std::ops::Range;

use bidtally_expr::Nanos;

use super::{SECOND, faded, put_floats, seconds, take_array, take_floats};

const HOUR: Nanos = 3600 * SECOND;

/// Short, so that the pass rate follows a spike within seconds.
const MEMORY_SECONDS: f64 = 5.0;

/// An hour that was watched for less teaches nothing.
const WATCHED_SECONDS_MIN: f64 = 600.0;

/// The weight of the last day against all the days before it.
const LAST_DAY_WEIGHT: f32 = 0.5;

/// How an hour with no history is stored.
const UNKNOWN: f32 = -1.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supply {
    since_tick: f64,
    per_second: f64,
    /// The hour being watched, counted from the epoch.
    hour: i64,
    hour_offered: f64,
    hour_seconds: f64,
    /// Offered spend a second, by hour in UTC, where every day has 24.
    by_hour: [Option<f32>; 24],
}

impl Supply {
    pub fn offer(&mut self, spend: f64) {
        self.since_tick += spend;
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    /// `is_whole` says that no candidates were turned away uncounted for lack of budget.
    pub fn tick(&mut self, now: Nanos, elapsed: f64, is_whole: bool) {
        let offered = std::mem::take(&mut self.since_tick);
        self.per_second += (offered / elapsed - self.per_second) * faded(elapsed, MEMORY_SECONDS);
        if is_whole {
            self.hour_offered += offered;
            self.hour_seconds += elapsed;
        }
        let hour = now.div_euclid(HOUR);
        if hour != self.hour {
            self.learn_hour();
            (self.hour, self.hour_offered, self.hour_seconds) = (hour, 0.0, 0.0);
        }
    }

    fn learn_hour(&mut self) {
        if self.hour_seconds < WATCHED_SECONDS_MIN {
            return;
        }
        let seen = (self.hour_offered / self.hour_seconds).min(f32::MAX.into()) as f32;
        let usual = self.by_hour[self.hour.rem_euclid(24) as usize].get_or_insert(seen);
        *usual += (seen - *usual) * LAST_DAY_WEIGHT;
    }

    /// Cuts `span` at each hour, into seconds and what is usually offered in one of them.
    pub fn usual(&self, mut span: Range<Nanos>) -> impl Iterator<Item = (f64, Option<f64>)> {
        iter::from_fn(move || {
            if span.is_empty() {
                return None;
            }
            let hour = span.start.div_euclid(HOUR);
            let end = (hour + 1).saturating_mul(HOUR).min(span.end);
            let length = seconds(std::mem::replace(&mut span.start, end), end);
            Some((length, self.by_hour[hour.rem_euclid(24) as usize].map(f64::from)))
        })
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        put_floats(out, [self.since_tick, self.per_second, self.hour_offered, self.hour_seconds]);
        out.extend_from_slice(&self.hour.to_le_bytes());
        out.extend(self.by_hour.iter().flat_map(|usual| usual.unwrap_or(UNKNOWN).to_le_bytes()));
    }

    pub fn take(bytes: &mut &[u8]) -> Option<Supply> {
        let [since_tick, per_second, hour_offered, hour_seconds] = take_floats(bytes)?;
        let hour = i64::from_le_bytes(take_array(bytes)?);
        let mut by_hour = [None; 24];
        for usual in &mut by_hour {
            let stored = f32::from_le_bytes(take_array(bytes)?);
            *usual = (0.0..=f32::MAX).contains(&stored).then_some(stored);
        }
        Some(Supply { since_tick, per_second, hour, hour_offered, hour_seconds, by_hour })
    }
}
