//! The times when records could not arrive, which do not count towards `within` or `wait`.
//!
//! Senders keep their records through an outage, and send them after it. Were its length counted,
//! a win from before it would be given up, or its auction forgotten, just before its match came.

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use super::Span;

/// A shorter gap is a reload, or a restart that senders hardly notice.
const LENGTH_MIN: Nanos = 10_000_000_000;
const KEPT_MAX: usize = 16;

/// The latest ones, in order and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outages(Vec<Span>);

impl Outages {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().copied()
    }

    /// Those that ended after this time.
    pub fn since(&self, time: Nanos) -> Self {
        Self(self.iter().filter(|outage| time < outage.1).collect())
    }

    /// Notes that nothing was heard from one time to another, if that is long.
    pub fn add(&mut self, Span(mut from, mut to): Span) {
        if to.saturating_sub(from) < LENGTH_MIN {
            return;
        }
        let (start, end) = (from, to);
        for Span(first, last) in self.0.extract_if(.., |it| it.0 <= end && start <= it.1) {
            (from, to) = (from.min(first), to.max(last));
        }
        self.0.insert(self.0.partition_point(|earlier| earlier.0 < from), Span(from, to));
        self.0.drain(..self.0.len().saturating_sub(KEPT_MAX));
    }

    /// Drops what lies after `now`. It came of a clock that was ahead, and would stop time until then.
    pub fn cut_at(&mut self, now: Nanos) {
        self.0.retain(|outage| outage.0 < now);
        self.0.iter_mut().for_each(|outage| outage.1 = outage.1.min(now));
    }

    /// The earliest time that is no more than `length` of running before `time`.
    #[inline]
    pub fn before(&self, time: Nanos, length: Nanos) -> Nanos {
        let mut reached = time.saturating_sub(length);
        for &Span(from, to) in self.0.iter().rev().filter(|outage| outage.0 < time) {
            if to < reached {
                break;
            }
            reached = reached.saturating_sub(to.min(time).saturating_sub(from));
        }
        reached
    }

    /// The latest time that is no more than `length` of running after `time`.
    #[inline]
    pub fn after(&self, time: Nanos, length: Nanos) -> Nanos {
        let mut reached = time.saturating_add(length);
        for &Span(from, to) in self.0.iter().filter(|outage| time < outage.1) {
            if reached < from {
                break;
            }
            reached = reached.saturating_add(to.saturating_sub(from.max(time)));
        }
        reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_those_of_a_clock_that_stands_still_in_each_outage() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut outages, mut is_out) = (Outages::default(), [false; 400]);
            for _ in 0..rng.u8(..6) {
                let (from, length) = (rng.usize(150..230), rng.usize(1..20));
                is_out[from..from + length].fill(true);
                outages
                    .add(Span(from as Nanos * LENGTH_MIN, (from + length) as Nanos * LENGTH_MIN));
            }
            let running =
                |from: usize, to: usize| is_out[from..to].iter().filter(|it| !**it).count();
            let (time, length) = (rng.usize(140..260), rng.usize(..30));
            let earliest = (0..=time).find(|&from| running(from, time) <= length).unwrap();
            let latest = (time..400).rfind(|&to| running(time, to) <= length).unwrap();
            let [time, length, earliest, latest] =
                [time, length, earliest, latest].map(|it| it as Nanos * LENGTH_MIN);
            assert_eq!(
                (outages.before(time, length), outages.after(time, length)),
                (earliest, latest)
            );
        }
    }
}
