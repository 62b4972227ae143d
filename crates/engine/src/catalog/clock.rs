//! A clock for forgetting things, which one wrong step of the wall clock cannot fool.

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

const MILLISECOND: Nanos = 1_000_000;
/// A step forward of less than this is believed at once.
const STEP_MS_MAX: i64 = 60_000;
/// A larger one is believed when it has lasted this long. Time spent stopped is such a step.
const DOUBT_MS: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SteadyClock {
    /// How long the data folder has been served, over all starts. A crash loses a little of it.
    pub running_ms: u64,
    /// The wall clock, less any step forward that is still in doubt.
    pub trusted: Nanos,
    doubted_ms: u64,
}

impl SteadyClock {
    pub fn new(now: Nanos) -> Self {
        Self { running_ms: 0, trusted: now, doubted_ms: 0 }
    }

    /// `elapsed_ms` comes from a clock that never steps.
    pub fn advance(&mut self, now: Nanos, elapsed_ms: u64) {
        self.running_ms += elapsed_ms;
        let expected = self.trusted.saturating_add(elapsed_ms as Nanos * MILLISECOND);
        let has_leapt = now.saturating_sub(expected) > STEP_MS_MAX * MILLISECOND;
        if has_leapt && self.doubted_ms < DOUBT_MS {
            (self.trusted, self.doubted_ms) = (expected, self.doubted_ms + elapsed_ms);
        } else {
            (self.trusted, self.doubted_ms) = (now, 0);
        }
    }
}
