//! A config that shortens a rollup's retention does not touch the windows that are already stored.
//!
//! The longer lifetime stays in force until an operator lets it go, or until it has run out for
//! every window that it was promised to. It covers newer windows too, so that no gap opens.

use bidtally_expr::Nanos;
use bidtally_plan::Plan;
use serde::{Deserialize, Serialize};

use super::{Manifest, StoredRollup};

/// A lifetime that the config asks for, and that is not in force yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortening {
    pub lifetime: Nanos,
    /// The windows that end by this time were promised the longer one.
    pub promised_through: Nanos,
}

impl StoredRollup {
    /// Takes up the lifetime of a new config. `open_end` is the end of the window that is open
    /// now. `has_counts_elsewhere` says whether other folders may hold windows of the rollup.
    pub fn adopt_lifetime(
        &mut self,
        wanted: Option<Nanos>,
        open_end: Nanos,
        has_counts_elsewhere: bool,
    ) {
        let is_shorter = |wanted: &Nanos| self.lifetime.is_none_or(|promised| *wanted < promised);
        let last = self.windows.values().rfind(|window| !window.sorted_runs.is_empty());
        let has_promised = has_counts_elsewhere || last.is_some();
        let Some(lifetime) = wanted.filter(is_shorter).filter(|_| has_promised) else {
            (self.lifetime, self.shortening) = (wanted, None);
            return;
        };
        if self.shortening.is_none_or(|earlier| earlier.lifetime != lifetime) {
            let promised_through = last.map_or(open_end, |window| window.end.max(open_end));
            self.shortening = Some(Shortening { lifetime, promised_through });
        }
    }

    /// Whether a shortening waits for nothing but windows whose promise has run out.
    pub fn has_kept_its_promise(&self, now: Nanos) -> bool {
        let both = self.shortening.zip(self.lifetime);
        both.is_some_and(|(it, promised)| it.promised_through.saturating_add(promised) <= now)
    }

    pub(super) fn shorten(&mut self) {
        if let Some(shortening) = self.shortening.take() {
            self.lifetime = Some(shortening.lifetime);
        }
    }
}

impl Manifest {
    /// Fixes for new lanes which times are too old to count, so that a replay rejects the same.
    pub fn note_gone_windows(&mut self) {
        let gone_before = |stored: &StoredRollup| {
            let oldest = stored.windows.keys().next().copied();
            oldest.map_or(stored.expired_through, |oldest| oldest.min(stored.expired_through))
        };
        let times = self.rollups.iter().map(|(&id, stored)| (id, gone_before(stored)));
        self.gone_before = times.filter(|&(_, time)| time > Nanos::MIN).collect();
    }

    /// The time before which a stream's records would count nowhere, as after `keep` was raised.
    pub fn time_min(&self, plan: &Plan, stream: usize) -> Nanos {
        if plan.ledger.as_ref().is_some_and(|ledger| ledger.streams.contains(&stream)) {
            return Nanos::MIN;
        }
        let rollups =
            plan.rollups.iter().filter(|it| it.inputs.iter().any(|it| it.stream == stream));
        let times = rollups.map(|rollup| self.gone_before.get(&rollup.id).copied());
        times.min().flatten().unwrap_or(Nanos::MIN)
    }
}
