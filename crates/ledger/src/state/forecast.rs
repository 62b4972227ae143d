//! Learns what follows some causes and how long it takes, and so what is still to come.
//!
//! The causes are impressions, which bring clicks or installs, or holds that ended, which bring
//! late impressions. For each band of age it keeps how many causes have been watched through the
//! band, and what they brought there. A young cause therefore counts against no rate that it has
//! had no time to show. Floats are enough: a forecast only refuses bids, and never sets a charge.

use std::ops::Range;

use bidtally_expr::Nanos;

use crate::event::take_array;
use crate::records::codec::{RecordDecoder, SECOND, Writer};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

/// The age in seconds at which each band ends. What falls in the first comes with its cause.
#[rustfmt::skip]
const BANDS: [f64; 25] = [
    1.0, 4.0, 15.0, 60.0, 240.0, 900.0, 1800.0, HOUR, 1.5 * HOUR, 2.0 * HOUR, 3.0 * HOUR,
    4.0 * HOUR, 6.0 * HOUR, 8.0 * HOUR, 10.0 * HOUR, 12.0 * HOUR, 16.0 * HOUR, DAY, 1.5 * DAY,
    2.0 * DAY, 3.0 * DAY, 5.0 * DAY, 7.0 * DAY, 14.0 * DAY, 30.0 * DAY,
];
const AGE_MAX: f64 = BANDS[BANDS.len() - 1];

/// Two cohorts become one when the gap between them is less than this share of their age.
const GAP_MIN: f64 = 0.2;

const HALF_LIFE: f64 = 2.0 * DAY;

/// Nothing is forgotten until this many effects are remembered, however long that takes.
const SAMPLE_MIN: f64 = 30.0;

/// A guess weighs as much as this many effects that were seen.
const GUESS_WEIGHT: f64 = 2.0;

type ByBand = [f64; BANDS.len()];

/// Causes of about one time, in Unix seconds.
#[derive(Clone, Copy)]
struct Cohort {
    time: f64,
    size: f64,
}

#[derive(Clone, Default)]
pub struct Forecast {
    /// When it began to watch, and how far it has got.
    began: f64,
    watched_to: f64,
    /// In order of time.
    cohorts: Vec<Cohort>,
    watched: ByBand,
    /// Effects, by the age of their cause when they were booked.
    brought: ByBand,
    effects: f64,
    /// Sums of the effects' delays: until their own time, and until they were booked.
    dated_delay: f64,
    booked_delay: f64,
}

/// What to expect of one cause where too little has been seen.
#[derive(Clone, Copy, Default)]
pub struct Guess {
    pub total: f64,
    /// The seconds within which that comes.
    pub within: f64,
}

/// What one cause has brought by the end of each band: as seen, and as guessed.
pub struct Curve {
    seen: ByBand,
    guessed: ByBand,
    /// An effect's own time is this far along the way from its cause to its booking.
    dated_share: f64,
}

fn float_seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

fn band_of(age: f64) -> usize {
    BANDS.partition_point(|&end| end <= age).min(BANDS.len() - 1)
}

fn ages(band: usize) -> Range<f64> {
    band.checked_sub(1).map_or(0.0, |before| BANDS[before])..BANDS[band]
}

/// Reads a running sum at an age. The first band counts in full from the start.
fn by_age(sums: &ByBand, age: f64) -> f64 {
    let band = band_of(age).max(1);
    let Range { start, end } = ages(band);
    let share = ((age - start) / (end - start)).clamp(0.0, 1.0);
    sums[band - 1] + (sums[band] - sums[band - 1]) * share
}

/// Notes that causes were watched from one age to another.
fn watch(watched: &mut ByBand, size: f64, from: f64, to: f64) {
    let bands = watched.iter_mut().enumerate().skip(band_of(from).max(1));
    for (band, sum) in bands.take_while(|&(band, _)| ages(band).start < to) {
        let Range { start, end } = ages(band);
        *sum += size * (to.min(end) - from.max(start)).max(0.0) / (end - start);
    }
}

impl Cohort {
    fn absorb(&mut self, other: Cohort) {
        self.size += other.size;
        self.time += (other.time - self.time) * other.size / self.size;
    }
}

impl Forecast {
    pub fn new(now: Nanos) -> Self {
        Self { began: float_seconds(now), watched_to: float_seconds(now), ..Self::default() }
    }

    /// Lets the causes grow older.
    #[inline]
    pub fn advance(&mut self, now: Nanos) {
        let now = float_seconds(now);
        if (now - self.watched_to).abs() >= 1.0 {
            self.watch_to(now);
        }
    }

    fn watch_to(&mut self, now: f64) {
        let from = std::mem::replace(&mut self.watched_to, now);
        if now < from {
            // The clock was set back, and no cause grows younger by that.
            self.began += now - from;
            return self.cohorts.iter_mut().for_each(|cohort| cohort.time += now - from);
        }
        if self.effects > SAMPLE_MIN {
            // A pause of weeks must not wipe out what was learned before it.
            let kept = (-(now - from).min(HOUR) / HALF_LIFE).exp2();
            let sums = [&mut self.effects, &mut self.dated_delay, &mut self.booked_delay];
            let all = self.watched.iter_mut().chain(&mut self.brought).chain(sums);
            all.for_each(|sum| *sum *= kept);
        }
        for &Cohort { time, size } in &self.cohorts {
            watch(&mut self.watched, size, from - time, now - time);
        }
        self.cohorts.retain(|cohort| now - cohort.time < AGE_MAX);
        self.merge();
    }

    fn merge(&mut self) {
        let now = self.watched_to;
        self.cohorts.dedup_by(|later, earlier| {
            let is_close = later.time - earlier.time < (now - later.time) * GAP_MIN;
            if is_close {
                earlier.absorb(*later);
            }
            is_close
        });
    }

    /// Adds causes. The forecast has been advanced to the present.
    #[inline]
    pub fn add(&mut self, time: Nanos, size: f64) {
        let new = Cohort { time: float_seconds(time).min(self.watched_to + 1.0), size };
        let age = self.watched_to - new.time;
        if size <= 0.0 || age >= AGE_MAX {
            return;
        }
        self.watched[0] += size;
        watch(&mut self.watched, size, 0.0, age);
        let place = self.cohorts.partition_point(|cohort| cohort.time <= new.time);
        let reach = (age * GAP_MIN).max(1.0);
        let mut neighbours = self.cohorts.iter_mut().skip(place.saturating_sub(1)).take(2);
        match neighbours.find(|cohort| (cohort.time - new.time).abs() < reach) {
            Some(cohort) => cohort.absorb(new),
            None => self.cohorts.insert(place, new),
        }
    }

    /// Learns of an effect that is dated `time` and booked `now`.
    pub fn learn(&mut self, now: Nanos, cause: Option<Nanos>, time: Nanos, size: f64) {
        self.advance(now);
        let (now, time) = (float_seconds(now), float_seconds(time));
        let Some(cause) = cause.map(float_seconds) else { return self.learn_ageless(size) };
        let dated = (time.min(now) - cause).max(0.0);
        // History that is sent at the start did not take until now to be known.
        let booked = (now - cause).min(dated.max(now - self.began)).max(0.0);
        // A cause from before any that was watched would raise the rate of the others.
        if self.watched[band_of(booked * (1.0 - 2.0 * GAP_MIN))] > 0.0 {
            self.brought[band_of(booked)] += size;
            self.effects += 1.0;
            self.dated_delay += dated;
            self.booked_delay += booked;
        }
    }

    /// With no cause named, it may be of any cause of the last day.
    fn learn_ageless(&mut self, size: f64) {
        let weights: ByBand = std::array::from_fn(|band| {
            let Range { start, end } = ages(band);
            if end <= DAY { (end - start) * self.watched[band] } else { 0.0 }
        });
        let sum: f64 = weights.iter().sum();
        if sum > 0.0 {
            let bands = self.brought.iter_mut().zip(weights);
            bands.for_each(|(brought, weight)| *brought += size * weight / sum);
            self.effects += 1.0;
        }
    }

    pub fn has_effects(&self) -> bool {
        self.effects > 0.0
    }

    /// The size of a usual effect.
    pub fn effect_size(&self) -> f64 {
        if self.has_effects() { self.brought.iter().sum::<f64>() / self.effects } else { 1.0 }
    }

    /// How long ago the youngest cause was, in seconds.
    pub fn quiet_seconds(&self) -> f64 {
        self.cohorts.last().map_or(AGE_MAX, |cohort| self.watched_to - cohort.time)
    }

    pub fn curve(&self, guess: Guess) -> Curve {
        let plain = self.brought.iter().sum::<f64>() / self.watched[0].max(f64::MIN_POSITIVE);
        let weight = GUESS_WEIGHT * self.effect_size() / plain.max(guess.total).max(1e-12);
        let rate = |band: usize| self.brought[band] / (self.watched[band] + weight);
        let shortfall = (guess.total - (0..BANDS.len()).map(rate).sum::<f64>()).max(0.0);
        let is_timed = self.booked_delay > 0.0;
        let dated_share = if is_timed { self.dated_delay / self.booked_delay } else { 1.0 };
        let mut curve = Curve { seen: <_>::default(), guessed: <_>::default(), dated_share };
        // What was seen, and what that alone suggests of the ages that were not.
        let mut trend = ByBand::default();
        curve.seen[0] = rate(0);
        for band in 1..BANDS.len() {
            let Range { start, end } = ages(band);
            let short = shortfall * (end.min(guess.within) - start).max(0.0)
                / (guess.within - BANDS[0]).max(1.0);
            // While effects are still coming, as many more are expected as came in the later half
            // of the time so far.
            let tail = (trend[band - 1] - by_age(&trend, start / 2.0)) * (1.0 - start / end);
            let unseen = weight / (self.watched[band] + weight);
            trend[band] = trend[band - 1] + rate(band) + tail * unseen;
            curve.seen[band] = curve.seen[band - 1] + rate(band);
            curve.guessed[band] = curve.guessed[band - 1] + short.max(tail) * unseen;
        }
        curve
    }

    /// What is still to come, and will be dated in `period` if there is one.
    pub fn to_come(&self, curve: &Curve, period: Option<&Range<Nanos>>) -> f64 {
        let each = |cohort: &Cohort| curve.to_come(cohort.time, self.watched_to, period);
        self.cohorts.iter().map(|cohort| cohort.size * each(cohort)).sum()
    }

    /// The same, of one cause that is added now.
    pub fn to_come_of_next(&self, curve: &Curve, period: Option<&Range<Nanos>>) -> f64 {
        curve.to_come(self.watched_to, self.watched_to, period)
    }

    pub fn put(&self, out: &mut Writer) {
        out.count(self.cohorts.len());
        let own = [self.began, self.watched_to, self.effects, self.dated_delay, self.booked_delay];
        let cohorts = self.cohorts.iter().flat_map(|cohort| [cohort.time, cohort.size]);
        let floats = own.into_iter().chain(self.watched).chain(self.brought).chain(cohorts);
        floats.for_each(|float| out.rest().extend_from_slice(&float.to_le_bytes()));
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let (count, mut new) = (from.count()?, Self::default());
        let mut float = || Some(f64::from_le_bytes(take_array(from.rest())?));
        let Self {
            began, watched_to, effects, dated_delay, booked_delay, watched, brought, ..
        } = &mut new;
        let own = [began, watched_to, effects, dated_delay, booked_delay];
        for value in own.into_iter().chain(watched).chain(brought) {
            *value = float()?;
        }
        for _ in 0..count {
            new.cohorts.push(Cohort { time: float()?, size: float()? });
        }
        Some(new)
    }
}

impl Curve {
    /// All that one cause brings.
    pub fn total(&self) -> f64 {
        by_age(&self.seen, AGE_MAX) + by_age(&self.guessed, AGE_MAX)
    }

    /// What is only guessed has no known time, so it counts in every period.
    fn to_come(&self, cause: f64, now: f64, period: Option<&Range<Nanos>>) -> f64 {
        let age = now - cause;
        let booked_at = |time| (float_seconds(time) - cause) / self.dated_share.max(1e-6);
        let (from, to) = match period {
            Some(period) => (booked_at(period.start).max(age), booked_at(period.end)),
            None => (age, AGE_MAX),
        };
        let seen = (by_age(&self.seen, to) - by_age(&self.seen, from)).max(0.0);
        seen + by_age(&self.guessed, AGE_MAX) - by_age(&self.guessed, age)
    }
}
