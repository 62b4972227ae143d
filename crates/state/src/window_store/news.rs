//! What each window has gained since one sink was last sent it. It is kept only in memory.
//!
//! The keys that changed are those of the sorted runs that checkpoints have added since. Their
//! files are kept for that, even once they have been merged, so no memory is spent on a key.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_connector::Wants;
use bidtally_expr::Nanos;

use super::nanos;
use crate::manifest::{SortedRun, WindowId};

/// Past either of these, a window is sent whole. Each sorted run takes a block and a file when
/// read.
const RUNS_PER_WINDOW_MAX: usize = 256;
const RUNS_MAX: usize = 8192;

pub(super) struct News {
    wants: Wants,
    windows: BTreeMap<WindowId, Gain>,
    runs_kept: usize,
}

#[derive(Default)]
struct Gain {
    /// `None` if it is not known what the sink has.
    runs: Option<Vec<SortedRun>>,
    /// A key counts once for each checkpoint that it is in.
    rows: u64,
    /// The first of them arrived after this time.
    since: Option<Nanos>,
    /// Set by a failure or a start: it waits for no batch.
    is_overdue: bool,
}

impl News {
    pub fn new(wants: Wants, owed: &BTreeSet<WindowId>) -> Self {
        let mut news = Self { wants, windows: BTreeMap::new(), runs_kept: 0 };
        owed.iter().for_each(|&id| drop(news.lose_track(id)));
        news
    }

    fn is_kept(&self) -> bool {
        self.wants.changes || self.wants.open_windows
    }

    /// Takes a checkpoint's sorted run, and returns those that it does not keep.
    pub fn add(
        &mut self,
        id: WindowId,
        run: SortedRun,
        rows: u64,
        through: Nanos,
    ) -> Vec<SortedRun> {
        if !self.is_kept() {
            return vec![run];
        }
        let gain = self.windows.entry(id).or_default();
        gain.rows += rows;
        gain.since.get_or_insert(through);
        let Some(runs) = &mut gain.runs else { return vec![run] };
        runs.push(run);
        self.runs_kept += 1;
        if runs.len() <= RUNS_PER_WINDOW_MAX && self.runs_kept <= RUNS_MAX {
            return Vec::new();
        }
        self.runs_kept -= runs.len();
        gain.runs.take().unwrap_or_default()
    }

    /// Counts gains from the window as it is now, and returns the sorted runs kept so far.
    pub fn restart(&mut self, id: WindowId) -> Option<Vec<SortedRun>> {
        self.replace(id, Gain { runs: self.wants.changes.then(Vec::new), ..Gain::default() })
    }

    /// Has the window sent whole and at once, and returns the sorted runs kept so far.
    pub fn lose_track(&mut self, id: WindowId) -> Option<Vec<SortedRun>> {
        self.replace(id, Gain { is_overdue: true, ..Gain::default() })
    }

    /// Forgets the window, and returns the sorted runs kept so far.
    pub fn remove(&mut self, id: WindowId) -> Option<Vec<SortedRun>> {
        let runs = self.windows.remove(&id)?.runs?;
        self.runs_kept -= runs.len();
        Some(runs)
    }

    fn replace(&mut self, id: WindowId, gain: Gain) -> Option<Vec<SortedRun>> {
        let runs = self.remove(id);
        if self.is_kept() {
            self.windows.insert(id, gain);
        }
        runs
    }

    pub fn is_overdue(&self, id: WindowId) -> bool {
        self.windows.get(&id).is_some_and(|gain| gain.is_overdue)
    }

    pub fn is_gathering(&self, id: WindowId) -> bool {
        self.windows.get(&id).is_some_and(|gain| gain.since.is_some())
    }

    /// Whether the windows have gained enough rows between them, or one has waited long enough.
    pub fn is_batch_due(&self, owed: &BTreeSet<WindowId>, through: Nanos) -> bool {
        let gains = || owed.iter().filter_map(|id| self.windows.get(id)).filter(|g| !g.is_overdue);
        let wait = nanos(self.wants.batching.wait).unsigned_abs();
        gains().map(|gain| gain.rows).sum::<u64>() >= self.wants.batching.rows
            || gains().filter_map(|gain| gain.since).any(|since| through.abs_diff(since) >= wait)
    }
}
