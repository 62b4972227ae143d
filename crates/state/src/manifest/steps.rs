//! How sliding windows share their rows.
//!
//! The manifest has a [`Window`] for each start, which holds the sorted runs of its first step
//! alone. A window's rows are therefore those of all the windows that start before its end. A
//! tumbling window is the case in which no other does.
//!
//! A lone node or a partition makes every window that holds a step along with that step's first
//! sorted run, and a window expires only after all the earlier ones that hold its step.

use bidtally_expr::Nanos;

use super::{Manifest, SortedRun, StoredRollup, Window, WindowId};

impl Manifest {
    /// The sorted runs of all of a window's steps.
    pub fn sorted_runs_in(&self, id: WindowId) -> impl Iterator<Item = &SortedRun> {
        let both = self.rollups.get(&id.rollup).zip(self.window(id));
        let steps = both.into_iter().flat_map(move |(stored, window)| {
            stored.windows.range(id.start..).take_while(|(start, _)| **start < window.end)
        });
        steps.flat_map(|(_, step)| &step.sorted_runs)
    }

    /// The earlier windows that hold a window's first step.
    pub fn windows_overlapping(&self, id: WindowId) -> impl Iterator<Item = WindowId> {
        let stored = self.rollups.get(&id.rollup).into_iter();
        let earlier = stored.flat_map(move |stored| stored.windows.range(..id.start).rev());
        let holders = earlier.take_while(move |(_, window)| window.end > id.start);
        holders.map(move |(&start, _)| WindowId { start, ..id })
    }
}

impl StoredRollup {
    /// The windows that hold the step with this start, the latest first.
    pub fn windows_holding(&mut self, step: Nanos) -> impl Iterator<Item = (Nanos, &mut Window)> {
        let begun = self.windows.range_mut(..=step).rev().map(|(&start, window)| (start, window));
        begun.take_while(move |(_, window)| window.end > step)
    }

    /// Adds a sorted run to a step, which changes every window that holds it.
    pub(super) fn add_to_step(&mut self, step: Nanos, sorted_run: SortedRun) {
        for (start, window) in self.windows_holding(step) {
            match start == step {
                true => window.sorted_runs.push(sorted_run),
                false => window.has_later_rows = true,
            }
            window.changed = true;
            window.restored_from.iter_mut().for_each(|it| it.has_grown = true);
            let doubted = window.revision_checks.iter_mut().filter(|it| it.ceiling.is_some());
            doubted.for_each(|it| it.has_grown = true);
        }
    }
}

impl Window {
    /// Whether any of its steps has rows.
    pub fn has_rows(&self) -> bool {
        self.has_later_rows || !self.sorted_runs.is_empty()
    }
}
