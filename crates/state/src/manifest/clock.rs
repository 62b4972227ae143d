//! A clock for forgetting things, which one wrong step of the wall clock cannot fool.

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

const MILLISECOND: Nanos = 1_000_000;
/// A step forward of less than this is believed at once.
const STEP_MS_MAX: i64 = 60_000;
/// A larger one is believed when it has lasted this long. Time spent stopped is such a step.
const DOUBT_MS: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SteadyClock {
    /// How long the data folder has been served, over all starts. A crash loses a little of it.
    pub running_ms: u64,
    /// The wall clock, less any step forward that is still in doubt.
    pub trusted: Nanos,
    /// The step in doubt, and how long it has lasted.
    doubted_step: Nanos,
    doubted_ms: u64,
}

impl SteadyClock {
    pub fn new(now: Nanos) -> Self {
        Self { running_ms: 0, trusted: now, ..Self::default() }
    }

    /// What the wall clock said when this one was last advanced.
    pub fn last_wall(&self) -> Nanos {
        self.trusted.saturating_add(self.doubted_step)
    }

    /// `elapsed_ms` comes from a clock that never steps.
    pub fn advance(&mut self, now: Nanos, elapsed_ms: u64) {
        self.running_ms += elapsed_ms;
        let expected = self.trusted.saturating_add(elapsed_ms as Nanos * MILLISECOND);
        let (step, step_max) = (now.saturating_sub(expected), STEP_MS_MAX * MILLISECOND);
        if step.saturating_sub(self.doubted_step) > step_max {
            (self.doubted_step, self.doubted_ms) = (step, 0);
        }
        if step > step_max && self.doubted_ms < DOUBT_MS {
            (self.trusted, self.doubted_ms) = (expected, self.doubted_ms + elapsed_ms);
        } else {
            (self.trusted, self.doubted_step, self.doubted_ms) = (now, 0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_forward_is_doubted_for_its_own_hour() {
        const MINUTE: Nanos = 60_000 * MILLISECOND;
        let mut clock = SteadyClock::new(0);
        for minute in 1..200 {
            let now = (minute + if minute < 60 { 5 } else { 1_000_000 }) * MINUTE;
            clock.advance(now, 60_000);
            assert_eq!(clock.trusted, if minute < 120 { minute * MINUTE } else { now });
        }
    }
}
