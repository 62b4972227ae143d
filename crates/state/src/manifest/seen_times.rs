//! The times of the events that each stream has taken, and of those that a rollup has missed.
//!
//! A rollup counts only what arrives while it is in the config. A window that touches a time which
//! its rollup has missed is not complete. Times are kept as a few spans, so they may cover more
//! than was missed, and never less.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::{Batch, Nanos};
use bidtally_plan::Plan;
use serde::{Deserialize, Serialize};

use super::Manifest;

/// Past this many, the two spans that are nearest to each other become one.
const SPANS_MAX: usize = 8;

/// The earliest and the latest of some times, in that order. It is empty if they are reversed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub Nanos, pub Nanos);

impl Span {
    pub const EMPTY: Self = Self(Nanos::MAX, Nanos::MIN);

    /// Grows to hold the time of each record of a batch.
    #[inline]
    pub fn cover(&mut self, batch: &Batch) {
        *self = (0..batch.rows(0).len()).map(|row| batch.event_time(row)).fold(*self, Self::with);
    }

    #[inline]
    pub fn with(self, time: Nanos) -> Self {
        Self(self.0.min(time), self.1.max(time))
    }

    pub fn is_empty(&self) -> bool {
        self.0 > self.1
    }
}

/// Spans that do not overlap, earliest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(Vec<Span>);

impl From<Span> for Spans {
    fn from(span: Span) -> Self {
        let mut spans = Self::default();
        spans.add(span);
        spans
    }
}

impl Spans {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().copied()
    }

    pub fn latest(&self) -> Option<Nanos> {
        self.0.last().map(|span| span.1)
    }

    /// Whether any of the times lies in the window with this start and end.
    pub fn touch(&self, start: Nanos, end: Nanos) -> bool {
        self.iter().any(|Span(first, last)| first < end && start <= last)
    }

    /// Whether adding `other` would change nothing.
    pub fn hold(&self, other: &Self) -> bool {
        other.iter().all(|inner| self.iter().any(|outer| outer.0 <= inner.0 && inner.1 <= outer.1))
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|span| self.add(span));
    }

    pub fn add(&mut self, span: Span) {
        if span.is_empty() {
            return;
        }
        self.0.push(span);
        self.0.sort_unstable();
        self.0.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            if overlaps {
                earlier.1 = earlier.1.max(later.1);
            }
            overlaps
        });
        let gap_before = |&at: &usize| self.0[at].0.abs_diff(self.0[at - 1].1);
        if self.0.len() > SPANS_MAX
            && let Some(at) = (1..self.0.len()).min_by_key(gap_before)
        {
            self.0[at - 1].1 = self.0.remove(at).1;
        }
    }
}

/// What a sender tells the partitions of totals. It covers the sender's whole life, so a repeat
/// changes nothing. It is sent as JSON, and the names of its fields are part of the format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenTimes {
    /// By stream's name.
    pub taken: BTreeMap<String, Spans>,
    /// By rollup's id. A rollup that is not listed has missed all that its streams took.
    pub missed: BTreeMap<u64, Spans>,
}

impl Manifest {
    pub fn seen_times(&self) -> SeenTimes {
        let missed = self.rollups.iter().map(|(&id, rollup)| (id, rollup.missed.clone()));
        SeenTimes { taken: self.taken.clone().unwrap_or_default(), missed: missed.collect() }
    }

    /// Notes that records of these times may have been acknowledged and are gone.
    pub fn note_loss(&mut self, times: Span) {
        self.rollups.values_mut().for_each(|rollup| rollup.missed.add(times));
        self.taken.iter_mut().flatten().for_each(|(_, taken)| taken.add(times));
    }

    /// Fills in the times that a manifest of format version 1 lacks, by assuming that each stream
    /// has always had traffic. `plan` is the one that is starting.
    pub fn assume_past_traffic(&mut self, plan: &Plan, now: Nanos) {
        if self.taken.is_some() {
            return;
        }
        // A record may have been dated ahead of the clock.
        let with_events = self.windows().filter(|(_, window)| !window.sorted_runs.is_empty());
        let latest = with_events.map(|(id, _)| id.start).fold(now, Nanos::max);
        let texts = self.rollups.values().map(|rollup| &rollup.plan).chain(self.plans.values());
        let texts = BTreeSet::from_iter(texts).into_iter();
        let read = |text: &String| Some((text.clone(), Plan::from_stored(text).ok()?));
        let plans: BTreeMap<_, _> = texts.filter_map(read).collect();
        let streams = plans.values().flat_map(|plan| &plan.streams);
        let taken = streams.map(|it| (it.name.clone(), Span(Nanos::MIN, latest).into()));
        self.taken = Some(taken.collect());

        // Each start gives its plan to all of its rollups. So a rollup has been left out of a
        // start if one of its neighbours has another plan by now.
        let has_moved_on =
            |id: u64, text: &str| self.rollups.get(&id).is_some_and(|it| it.plan != text);
        let was_absent = |id: u64, text: &String| {
            let mut neighbours = plans.get(text).into_iter().flat_map(|plan| &plan.rollups);
            neighbours.any(|neighbour| has_moved_on(neighbour.id, text))
                || plan.rollups.iter().all(|rollup| rollup.id != id)
        };
        let absent = self.rollups.iter().filter(|(id, rollup)| was_absent(**id, &rollup.plan));
        let absent: Vec<u64> = absent.map(|(&id, _)| id).collect();
        for (_, rollup) in self.rollups.iter_mut().filter(|(id, _)| absent.contains(id)) {
            rollup.missed.add(Span(rollup.closed_through, latest));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_bounded_and_never_lose_a_time() {
        let (mut random, mut spans, mut added) =
            (fastrand::Rng::with_seed(3), Spans::default(), Vec::new());
        for _ in 0..200 {
            let first = random.i64(-100_000..100_000);
            added.push(Span(first, first + random.i64(0..300)));
            spans.add(added[added.len() - 1]);
            assert!(spans.0.len() <= SPANS_MAX && spans.0.is_sorted_by(|a, b| a.1 < b.0));
            assert!(added.iter().all(|&span| spans.hold(&span.into())));
        }
    }

    #[test]
    fn a_window_holds_its_start_and_not_its_end() {
        let spans = Spans::from(Span(10, 20));
        let touches = [(0, 10), (10, 11), (20, 30), (21, 30)].map(|(a, b)| spans.touch(a, b));
        assert_eq!(touches, [false, true, true, false]);
        assert!(Spans::from(Span::EMPTY).is_empty());
    }
}
