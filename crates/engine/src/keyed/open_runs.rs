//! Keeps the operators' runs open, and the filters of the newest in memory.

use std::cmp::Reverse;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use bidtally_state::Error;
use bidtally_state::folder::Files;
use bidtally_state::keyed::hash_run::HashRun;
use bidtally_state::manifest::{KeyedState, StoredOperator};

/// Whoever removes a run from the manifest holds the lock on this, so that no run that the manifest
/// named a moment ago is missing when it is opened.
#[derive(Default, Clone)]
pub(super) struct OpenRuns(BTreeMap<u64, Arc<HashRun>>);

impl OpenRuns {
    /// Opens the runs that are new, and lets go of those that are gone.
    pub fn refresh(
        &mut self,
        files: &Files,
        state: &KeyedState,
        mut filter_bytes: usize,
    ) -> Result<(), Error> {
        let mut runs = Vec::from_iter(state.operators.values().flat_map(|operator| &operator.runs));
        runs.sort_by_key(|run| Reverse(run.arrivals.1));
        let mut has_room = BTreeMap::new();
        for run in &runs {
            let left = filter_bytes.checked_sub(run.filter_bytes());
            has_room.insert(run.file, left.is_some());
            filter_bytes = left.unwrap_or(filter_bytes);
        }
        self.0.retain(|file, run| has_room.get(file) == Some(&run.has_filters()));
        for &run in runs {
            if let Entry::Vacant(place) = self.0.entry(run.file) {
                place.insert(Arc::new(HashRun::open(files, run, has_room[&run.file])?));
            }
        }
        Ok(())
    }

    /// The runs of an operator in the state that it was last refreshed to.
    pub fn of(&self, operator: &StoredOperator) -> Vec<Arc<HashRun>> {
        operator.runs.iter().map(|run| self.0[&run.file].clone()).collect()
    }
}
