//! Merges a window's sorted runs into fewer, so that reading it is quick and old files can go.
//!
//! Sorted runs of a like size are merged a dozen or more at a time, so a row is rewritten only a
//! few times. A window that has gone quiet is merged down to a sorted run or two.

use std::io::ErrorKind;

use bidtally_plan::Rollup;
use bidtally_rollup::{SegmentWriter, merge_steps};
use bidtally_store::{FileReader, FileWriter, lock};

use super::WindowStore;
use super::shuffle::runs_from;
use super::state::State;
use crate::manifest::{Edit, SortedRun, Urgency, WindowId};
use crate::segments::{Opener, Written};
use crate::{Error, segments};

const FAN_IN_MIN: usize = 12;
/// The most sorted runs that anything reads at once. Each takes a block of memory.
pub(super) const FAN_IN_MAX: usize = 96;
/// Sorted runs are of a like size within this ratio.
const LIKE_RATIO: u64 = 4;
/// Sorted runs below this size are all alike.
const SMALL_BYTES: u64 = 16 << 10;
const QUIET_MS: u64 = 60_000;
/// Small windows share a file, and so an fsync, up to this much input.
const SHARED_BYTES_MAX: u64 = 8 << 20;
const SHARED_WINDOWS_MAX: usize = 512;
const RETRY_MS: u64 = 5_000;
const RETRY_DAMAGED_MS: u64 = 600_000;

struct Job<'a> {
    id: WindowId,
    rollup: &'a Rollup,
    sorted_runs: Vec<SortedRun>,
    readers: Vec<FileReader>,
}

impl WindowStore {
    /// Does one piece of work, and says whether there was any.
    pub fn compact(&self) -> Result<bool, Error> {
        let _turn = lock(&self.compaction_turn);
        let jobs = self.pick_jobs(&mut self.state())?;
        if jobs.is_empty() {
            return Ok(false);
        }
        self.run(jobs).map(|()| true)
    }

    /// Merges a window's smallest sorted runs, if it has too many to read at once.
    pub(super) fn narrow(&self, id: WindowId, rollup: &Rollup) -> Result<(), Error> {
        let _turn = lock(&self.compaction_turn);
        let state = self.state();
        let mut sorted_runs =
            state.manifest.window(id).map(|w| w.sorted_runs.clone()).unwrap_or_default();
        if sorted_runs.len() <= FAN_IN_MAX {
            return Ok(());
        }
        sorted_runs.sort_by_key(|sorted_run| sorted_run.len);
        sorted_runs.truncate(FAN_IN_MAX.min(sorted_runs.len() - FAN_IN_MAX + FAN_IN_MIN));
        let readers = Opener::new(&self.segments).readers(&sorted_runs)?;
        drop(state);
        self.run(vec![Job { id, rollup, sorted_runs, readers }])
    }

    /// Merges the sorted runs of a sliding window, which are too many to read at once, into a few
    /// temporary files. The steps stay apart in the manifest, since other windows share them.
    pub(super) fn merge_steps(
        &self,
        id: WindowId,
        rollup: &Rollup,
        sorted_runs: &[SortedRun],
    ) -> Result<Vec<FileReader>, Error> {
        let merge = |sorted_runs: &[SortedRun]| {
            let readers = Opener::new(&self.segments).readers(sorted_runs)?;
            let file = self.segments.temporary()?;
            let mut out = SegmentWriter::new(FileWriter::new(file.clone()));
            let written =
                merge_steps(rollup, id.start, readers, &mut out).and_then(|()| out.finish());
            let (_, sections) = written.map_err(|cause| match cause.kind() {
                ErrorKind::InvalidData => Error::Damaged(format!("{}: {cause}", self.describe(id))),
                _ => Error::disk("merge steps in", &self.folder.root)(cause),
            })?;
            Ok(FileReader::new(file, sections[0].offset..sections[0].offset + sections[0].len))
        };
        sorted_runs.chunks(FAN_IN_MAX).map(merge).collect()
    }

    fn pick_jobs(&self, state: &mut State) -> Result<Vec<Job<'_>>, Error> {
        let running_ms = state.clock.running_ms;
        let mut opener = Opener::new(&self.segments);
        let (mut jobs, mut bytes, mut tidy) = (Vec::new(), 0, Vec::new());
        // Counts from before an offline start must stay apart from later ones.
        let first_file = state.manifest.history().offline_starts.last().map(|it| it.first_file);
        for (&id, untidy) in &mut state.untidy {
            let (Some(window), Some(rollup)) = (state.manifest.window(id), self.rollup(id.rollup))
            else {
                tidy.push(id);
                continue;
            };
            if running_ms < untidy.not_before_ms {
                continue;
            }
            let is_quiet = running_ms >= untidy.changed_ms + QUIET_MS;
            let sorted_runs = choose(runs_from(window, first_file.unwrap_or(0)), is_quiet);
            if sorted_runs.is_empty() {
                tidy.extend(is_quiet.then_some(id));
                continue;
            }
            bytes += sorted_runs.iter().map(|sorted_run| sorted_run.len).sum::<u64>();
            let is_full = jobs.len() >= SHARED_WINDOWS_MAX || opener.open_files() >= FAN_IN_MAX;
            if !jobs.is_empty() && (bytes > SHARED_BYTES_MAX || is_full) {
                break;
            }
            let readers = opener.readers(&sorted_runs);
            let readers =
                readers.inspect_err(|error| untidy.not_before_ms = retry_at(running_ms, error))?;
            jobs.push(Job { id, rollup, sorted_runs, readers });
        }
        for id in tidy {
            state.untidy.remove(&id);
        }
        Ok(jobs)
    }

    fn run(&self, mut jobs: Vec<Job>) -> Result<(), Error> {
        let mut last = None;
        let written = segments::write(&self.segments, |out| {
            jobs.iter_mut().try_for_each(|job| {
                last = Some(job.id);
                bidtally_rollup::merge(
                    job.rollup,
                    job.id.start,
                    std::mem::take(&mut job.readers),
                    out,
                )
            })
        });
        let error = match written.and_then(|written| self.repack(&jobs, &written)) {
            Ok(()) => return Ok(()),
            Err(error) => error,
        };
        let Some(id) = last else { return Err(error) };
        let error = match error {
            Error::Disk { cause, .. } if cause.kind() == ErrorKind::InvalidData => {
                Error::Damaged(format!("{}: {cause}", self.describe(id)))
            }
            error => error,
        };
        let mut state = self.state();
        let not_before_ms = retry_at(state.clock.running_ms, &error);
        state.untidy.entry(id).or_default().not_before_ms = not_before_ms;
        Err(error)
    }

    fn repack(&self, jobs: &[Job], written: &Written) -> Result<(), Error> {
        let mut state = self.state();
        let edits = jobs.iter().zip(&written.sections).filter_map(|(job, section)| {
            // The window may have gained sorted runs meanwhile, or expired.
            let mut sorted_runs = state.manifest.window(job.id)?.sorted_runs.clone();
            sorted_runs.retain(|sorted_run| !job.sorted_runs.contains(sorted_run));
            let (offset, len, events) = (section.offset, section.len, section.events);
            sorted_runs.push(SortedRun { file: written.file, offset, len, events, merged: true });
            Some(Edit::Repack { id: job.id, sorted_runs })
        });
        let edits = edits.collect();
        let outcome = self.write(&mut state, edits, None, Urgency::Usual);
        // After a fatal error the log may name the file, whatever memory says.
        if !state.uses(written.file) && !matches!(outcome, Err(Error::Fatal(_))) {
            self.segments.remove(written.file);
        }
        outcome
    }
}

fn retry_at(running_ms: u64, error: &Error) -> u64 {
    running_ms + if matches!(error, Error::Damaged(_)) { RETRY_DAMAGED_MS } else { RETRY_MS }
}

/// The sorted runs that are worth merging now.
fn choose(mut sorted_runs: Vec<SortedRun>, is_quiet: bool) -> Vec<SortedRun> {
    if !is_quiet && sorted_runs.len() < FAN_IN_MIN {
        return Vec::new();
    }
    sorted_runs.sort_by_key(|sorted_run| sorted_run.len);
    if is_quiet {
        // A few late records are no reason to rewrite a large window.
        let bytes: u64 = sorted_runs.iter().map(|sorted_run| sorted_run.len).sum();
        sorted_runs.pop_if(|last| {
            last.merged && last.len > SMALL_BYTES && last.len / 8 > bytes - last.len
        });
        sorted_runs.truncate(FAN_IN_MAX);
        // Even a lone sorted run is copied out of a checkpoint's file, which it would keep alive.
        if let [SortedRun { merged: true, .. }] = sorted_runs[..] {
            sorted_runs.clear();
        }
        return sorted_runs;
    }
    let runs = (0..sorted_runs.len()).map(|first| {
        let len_max = sorted_runs[first].len.max(SMALL_BYTES).saturating_mul(LIKE_RATIO);
        let like = sorted_runs[first..].partition_point(|sorted_run| sorted_run.len <= len_max);
        &sorted_runs[first..first + like.min(FAN_IN_MAX)]
    });
    runs.into_iter().find(|run| run.len() >= FAN_IN_MIN).unwrap_or_default().to_vec()
}
