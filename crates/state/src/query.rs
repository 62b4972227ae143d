//! Hands a window store's windows to a query.
//!
//! The window store's lock is held only to copy a list, and files are opened outside it. An open
//! file outlives its removal, so a window whose sorted runs are all open is whole.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_rollup::query::{FAN_IN_MAX, Fill, Input, QueryError, Scan, Spill};
use bidtally_store::{FileReader, FileWriter};

use crate::folder::Files;
use crate::manifest::{SortedRun, WindowId};
use crate::segments::Opener;
use crate::window_store::WindowStore;

/// Each try but the first follows a compaction of the window, which leaves it fewer sorted runs.
const TRIES_MAX: usize = 32;

/// The open and stored windows of a lone node, or of one partition.
#[derive(Clone)]
pub struct StoredTotals(pub Arc<WindowStore>);

impl StoredTotals {
    /// How far back a scan's rollup is kept here, which is further than its `retain` while an
    /// earlier config's promise holds. `None` means for ever. It blocks.
    pub fn retain(&self, scan: &Scan) -> Option<Duration> {
        self.0.retain(scan.query().rollup())
    }

    /// Gives a scan the windows that start within `starts`. It blocks. Returns the start of the
    /// first window after all those that had expired by the time it was done, or of which the
    /// rollup has missed events.
    pub fn feed(&self, scan: &mut Scan, starts: Range<Nanos>) -> Result<Nanos, QueryError> {
        let (query, rollup) = (scan.query(), scan.query().rollup().id);
        let timeline = query.timeline();
        let slides = timeline.rows.slides();
        let mut windows = Vec::new();
        for start in self.starts_with_rows(rollup, starts, slides) {
            windows.push((timeline.window_of(start)?, start));
        }
        if query.is_newest_first() {
            windows.reverse();
        }
        for of_one_row in windows.chunk_by(|one, next| one.0 == next.0) {
            let (window, mut steps) = (of_one_row[0].0, Vec::new());
            for &(_, start) in of_one_row {
                steps.extend(scan.wants(start)?.then_some(start));
            }
            if slides && !steps.is_empty() {
                steps = self.starts_with_rows(rollup, window..timeline.rows.end_of(window), false);
            }
            let mut steps = steps.into_iter().map(|start| WindowId { start, rollup });
            scan.add_steps(window, |scan| {
                steps.next().map(|id| self.open_window(scan, id, self.sorted_runs(id))).transpose()
            })?;
        }
        let windows = &query.rollup().windows;
        let complete_from = self.0.inspect(|manifest| {
            let stored = manifest.rollups.get(&rollup)?;
            let missed_through = stored.missed.latest().map(|time| windows.containing(time).end);
            let kept_from = match stored.expired_through {
                end if windows.slides() && end > Nanos::MIN => windows.first_holding(end),
                end => end,
            };
            missed_through.max(Some(kept_from))
        });
        Ok(complete_from.unwrap_or(Nanos::MIN))
    }

    /// Shows a scan with `fill` the groups of the steps that start within `starts`. It blocks.
    pub fn feed_earlier(&self, scan: &mut Scan, starts: Range<Nanos>) -> Result<(), QueryError> {
        let rollup = scan.query().rollup().id;
        for start in self.starts_with_rows(rollup, starts, false) {
            let id = WindowId { start, rollup };
            let inputs = self.open_window(scan, id, self.sorted_runs(id))?;
            scan.add_earlier(inputs)?;
        }
        Ok(())
    }

    /// The starts of the steps that have rows, or of the whole sliding windows that do.
    fn starts_with_rows(&self, rollup: u64, starts: Range<Nanos>, slides: bool) -> Vec<Nanos> {
        self.0.inspect(|manifest| {
            let stored = manifest.rollups.get(&rollup).filter(|_| !starts.is_empty());
            let windows =
                stored.into_iter().flat_map(|stored| stored.windows.range(starts.clone()));
            windows
                .filter(|(_, it)| if slides { it.has_rows() } else { !it.sorted_runs.is_empty() })
                .map(|(&at, _)| at)
                .collect()
        })
    }

    /// Smallest first, and none if the window has expired.
    pub fn sorted_runs(&self, id: WindowId) -> Vec<SortedRun> {
        let sorted_runs = self.0.inspect(|manifest| Some(manifest.window(id)?.sorted_runs.clone()));
        let mut sorted_runs = sorted_runs.unwrap_or_default();
        sorted_runs.sort_by_key(|sorted_run| sorted_run.len);
        sorted_runs
    }

    /// Opens `sorted_runs`, or what the window has now if compaction or expiry has removed one.
    pub fn open_window(
        &self,
        scan: &mut Scan,
        id: WindowId,
        mut sorted_runs: Vec<SortedRun>,
    ) -> Result<Vec<Input>, QueryError> {
        let failed = |cause| QueryError::Failed(format!("{}: {cause}", self.0.describe(id)));
        'tries: for _ in 0..TRIES_MAX {
            let mut inputs = Vec::<Input>::new();
            for sorted_run in std::mem::take(&mut sorted_runs) {
                if inputs.len() == FAN_IN_MAX {
                    inputs = vec![scan.combine_stored(inputs)?];
                }
                match Opener::new(self.0.segments()).reader(&sorted_run) {
                    Ok(reader) => inputs.push(Box::new(reader)),
                    Err(error) => {
                        sorted_runs = self.sorted_runs(id);
                        if sorted_runs.contains(&sorted_run) {
                            return Err(failed(error.to_string()));
                        }
                        continue 'tries;
                    }
                }
            }
            return Ok(inputs);
        }
        Err(failed("it changes faster than it can be read".into()))
    }
}

impl Spill for Files {
    fn store(&self, fill: Fill) -> Result<Input, QueryError> {
        let file = self.temporary().map_err(|error| QueryError::Failed(error.to_string()))?;
        let range = fill(&mut FileWriter::new(file.clone()))?;
        Ok(Box::new(FileReader::new(file, range)))
    }
}
