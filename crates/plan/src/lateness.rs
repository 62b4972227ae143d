//! When a record is too late: for its whole stream, or for one rollup alone.

use std::time::Duration;

use bidtally_expr::Nanos;

use crate::{Plan, Windows};

/// How long one stream's rollups take late records.
///
/// A record is late for a rollup once `keep` has passed since the end of its step. If no rollup of
/// the stream has a `keep` of its own, a record that is late for any of them is rejected. Otherwise
/// each skips what is late for it, and only a record that is late for all is rejected.
#[derive(Clone, Debug)]
pub struct Lateness {
    /// The longest `keep` that holds for any of the rollups.
    keep_max: Option<Duration>,
    /// Whether some rollup has a `keep` of its own.
    is_by_rollup: bool,
    deadlines: Vec<Deadline>,
}

#[derive(Clone, Debug)]
struct Deadline {
    rollup: usize,
    windows: Windows,
    keep: Option<Duration>,
}

impl Plan {
    /// The rule for the stream with this index.
    pub fn lateness(&self, stream: usize) -> Lateness {
        let (stream_keep, mut is_by_rollup) = (self.streams[stream].keep, false);
        let mut deadlines = Vec::new();
        for (index, rollup) in self.rollups.iter().enumerate() {
            if rollup.inputs.iter().any(|input| input.stream == stream) {
                is_by_rollup |= rollup.keep.is_some();
                let keep = rollup.keep.into_iter().chain(stream_keep).min();
                deadlines.push(Deadline { rollup: index, windows: rollup.windows.clone(), keep });
            }
        }
        let keeps = deadlines.iter().map(|deadline| deadline.keep);
        let longest = keeps.max_by_key(|keep| keep.unwrap_or(Duration::MAX));
        Lateness { keep_max: longest.unwrap_or(stream_keep), is_by_rollup, deadlines }
    }
}

impl Lateness {
    /// The `keep` that a record has passed, if it must be rejected.
    #[inline]
    pub fn rejects(&self, time: Nanos, arrival: Nanos) -> Option<Duration> {
        // A step ends after its records, so only an old record needs its steps worked out.
        let keep = self.keep_max.filter(|&keep| time < before(arrival, keep))?;
        let mut verdicts = self.deadlines.iter().map(|it| time < it.time_min(arrival));
        let is_late = match self.is_by_rollup || self.deadlines.is_empty() {
            true => verdicts.all(|is_late| is_late),
            false => verdicts.any(|is_late| is_late),
        };
        is_late.then_some(keep)
    }

    /// The index of each rollup that may have to skip accepted records, and the earliest time that
    /// it takes.
    pub fn cutoffs(&self, arrival: Nanos) -> impl Iterator<Item = (usize, Nanos)> {
        let deadlines = if self.is_by_rollup { &self.deadlines[..] } else { &[] };
        deadlines.iter().map(move |deadline| (deadline.rollup, deadline.time_min(arrival)))
    }
}

impl Deadline {
    /// The start of the first step that ended no more than `keep` before `arrival`.
    fn time_min(&self, arrival: Nanos) -> Nanos {
        let start = |keep| self.windows.containing(before(arrival, keep).saturating_sub(1)).start;
        self.keep.map_or(Nanos::MIN, start)
    }
}

#[inline]
fn before(time: Nanos, ago: Duration) -> Nanos {
    time.saturating_sub(Nanos::try_from(ago.as_nanos()).unwrap_or(Nanos::MAX))
}
