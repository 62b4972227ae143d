//! The manifest, and the lists of work that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::Nanos;

use super::Subscriber;
use super::again::Again;
use super::news::News;
use crate::Error;
use crate::checkpoint::Covers;
use crate::manifest::{
    Edit, KeyFile, Log, Manifest, Progress, ShuffleBatch, SortedRun, SteadyClock, Urgency, WindowId,
};

pub(super) struct State {
    pub manifest: Manifest,
    /// A partition has none.
    log: Option<Log>,
    /// The data folder has gone to another merger.
    is_closed: bool,
    /// How often the manifest has changed since this start.
    pub changes: u64,
    /// Windows whose last revision may be provisional.
    pub awaiting: BTreeSet<WindowId>,
    /// Newer than the manifest's.
    pub clock: SteadyClock,
    /// The wall clock at the last tick of this start.
    pub ticked_at: Option<Nanos>,
    /// All that arrived before this time has been committed.
    pub through: Nanos,
    pub feeds: Vec<Feed>,
    /// Windows that may need compacting.
    pub untidy: BTreeMap<WindowId, Untidy>,
    /// Applied, and not yet in the log. A crash that loses one only repeats some work.
    notes: Vec<Edit>,
    /// Those of the manifest, and those that the feeds' news keep.
    sorted_runs_by_file: BTreeMap<u64, usize>,
}

/// A sink, and the windows that it has not had in their final form.
pub(super) struct Feed {
    pub subscriber: Subscriber,
    pub owed: BTreeSet<WindowId>,
    pub news: News,
    /// When a window first gained what the sink lacks. Not known for what it lacked at the start.
    pub lacking_since: BTreeMap<WindowId, Nanos>,
    pub again: Again,
}

/// Both are running times.
#[derive(Clone, Copy, Default)]
pub(super) struct Untidy {
    pub changed_ms: u64,
    /// Set after a failure.
    pub not_before_ms: u64,
}

/// Files that the manifest has stopped naming.
pub(super) struct Freed {
    pub segments: Vec<u64>,
    pub key_files: Vec<u64>,
    pub outbox_files: Vec<u64>,
}

impl State {
    pub fn new(manifest: Manifest, log: Option<Log>) -> Self {
        let mut sorted_runs_by_file = BTreeMap::new();
        for sorted_run in manifest.sorted_runs() {
            *sorted_runs_by_file.entry(sorted_run.file).or_default() += 1;
        }
        let awaiting = manifest.windows().filter(|(_, window)| window.is_provisional());
        Self {
            is_closed: false,
            changes: 0,
            awaiting: awaiting.map(|(id, _)| id).collect(),
            clock: manifest.progress.clock,
            ticked_at: None,
            through: Nanos::MIN,
            feeds: Vec::new(),
            untidy: BTreeMap::new(),
            notes: Vec::new(),
            sorted_runs_by_file,
            manifest,
            log,
        }
    }

    pub fn close(&mut self) {
        (self.is_closed, self.log) = (true, None);
    }

    fn check_open(&self) -> Result<(), Error> {
        let refusal = || Error::Unusable("the config has been reloaded since this began".into());
        if self.is_closed { Err(refusal()) } else { Ok(()) }
    }

    pub fn uses(&self, file: u64) -> bool {
        self.sorted_runs_by_file.contains_key(&file)
    }

    pub fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    /// Whether a ceiling has been lifted only in memory. Nothing may be published until it is
    /// durable, or a start after a crash would take this folder's own revision for a lost one.
    pub fn has_unlogged_revision_check(&self) -> bool {
        self.notes.iter().any(|edit| matches!(edit, Edit::Vet { .. }))
    }

    /// Applies an edit now, and logs it with the next write.
    pub fn note(&mut self, edit: Edit) {
        self.manifest.apply(&edit);
        self.notes.push(edit);
    }

    /// Replaces the manifest with one that names the same files.
    pub fn replace(&mut self, manifest: Manifest) -> Result<(), Error> {
        self.check_open()?;
        self.log.iter_mut().try_for_each(|log| log.restart(&manifest))?;
        self.changes += 1;
        self.manifest = manifest;
        self.notes.clear();
        Ok(())
    }

    /// Changes nothing unless the log has taken it.
    pub fn write(
        &mut self,
        edits: Vec<Edit>,
        covered: Option<Covers>,
        key_files: Vec<KeyFile>,
        urgency: Urgency,
    ) -> Result<Freed, Error> {
        self.check_open()?;
        let mut progress =
            Progress { key_files, clock: self.clock, ..self.manifest.progress.clone() };
        if let Some(covers) = covered {
            progress.cover(covers);
        }
        if edits.iter().any(|edit| matches!(edit, Edit::Post { .. })) {
            *progress.shuffle_batches.get_or_insert(0) += 1;
        }
        if let Some(log) = &mut self.log {
            log.append(&progress, self.notes.iter().chain(&edits), urgency)?;
        }
        self.changes += 1;
        self.notes.clear();

        let earlier = std::mem::replace(&mut self.manifest.progress, progress);
        let mut key_files: Vec<_> = earlier.key_files.iter().map(|file| file.number).collect();
        key_files
            .retain(|&n| !self.manifest.progress.key_files.iter().any(|file| file.number == n));
        let mut freed = Freed { segments: Vec::new(), key_files, outbox_files: Vec::new() };
        for edit in &edits {
            self.track(edit, &mut freed.segments);
            self.manifest.apply(edit);
        }
        freed.outbox_files = self.manifest.trim_outboxes();
        if let Some(log) = self.log.as_mut().filter(|log| log.is_long()) {
            match log.restart(&self.manifest) {
                Ok(()) | Err(Error::Disk { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(freed)
    }

    /// Brings the lists up to an edit that is about to be applied.
    fn track(&mut self, edit: &Edit, freed: &mut Vec<u64>) {
        let sorted_runs_of =
            |id| self.manifest.window(id).map_or(&[][..], |window| &window.sorted_runs);
        let (mut gained, mut lost) = (Vec::<SortedRun>::new(), Vec::new());
        match *edit {
            Edit::Add { id, sorted_run, rows, .. } => {
                gained.extend(sorted_run);
                for feed in &mut self.feeds {
                    if !feed.subscriber.rollups.contains(&id.rollup) {
                        continue;
                    }
                    let earlier = sorted_run.map(|_| self.manifest.windows_overlapping(id));
                    for id in earlier.into_iter().flatten().chain([id]) {
                        feed.owed.insert(id);
                        let window = self.manifest.window(id);
                        if window.is_none_or(|window| !window.is_ahead_of(feed.subscriber.id)) {
                            feed.lacking_since.insert(id, self.through);
                        }
                        let Some(sorted_run) = sorted_run else { continue };
                        gained.push(sorted_run);
                        lost.extend(feed.news.add(id, sorted_run, rows, self.through));
                    }
                }
                self.untidy.entry(id).or_default().changed_ms = self.clock.running_ms;
            }
            Edit::Repack { id, ref sorted_runs } => {
                gained.extend(sorted_runs);
                lost.extend(sorted_runs_of(id));
            }
            Edit::Expire { id } => {
                self.untidy.remove(&id);
                self.feeds.iter_mut().for_each(|feed| _ = feed.lacking_since.remove(&id));
                lost.extend(sorted_runs_of(id));
                lost.extend(self.feeds.iter_mut().flat_map(|feed| feed.news.remove(id)).flatten());
            }
            Edit::Sent { .. } => lost.extend(
                self.manifest.shuffle_batch().into_iter().flat_map(ShuffleBatch::sorted_runs),
            ),
            Edit::Revise { id, ref waiting_for, is_early, .. }
                if is_early || !waiting_for.is_empty() =>
            {
                self.awaiting.insert(id);
            }
            _ => return,
        }
        self.hold(&gained);
        freed.extend(self.release(&lost));
    }

    /// Keeps the files of sorted runs until they are [released](Self::release).
    pub fn hold(&mut self, sorted_runs: &[SortedRun]) {
        for sorted_run in sorted_runs {
            *self.sorted_runs_by_file.entry(sorted_run.file).or_default() += 1;
        }
    }

    /// Lets go of sorted runs, and returns the files that nothing needs any more.
    pub fn release(&mut self, sorted_runs: &[SortedRun]) -> Vec<u64> {
        let mut freed = Vec::new();
        for sorted_run in sorted_runs {
            let count = self.sorted_runs_by_file.entry(sorted_run.file).or_insert(1);
            *count -= 1;
            if *count == 0 {
                self.sorted_runs_by_file.remove(&sorted_run.file);
                freed.push(sorted_run.file);
            }
        }
        freed
    }
}
