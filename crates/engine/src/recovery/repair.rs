//! Salvages a damaged data folder, and says what was lost.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bidtally_expr::{Nanos, format_time};
use bidtally_plan::Config;
use bidtally_state::folder::{Files, Folder};
use bidtally_state::idempotency::Keys;
use bidtally_state::manifest::{Manifest, Queue, Span};
use bidtally_state::segments::is_whole;
use bidtally_state::{Error, manifest};
use bidtally_store::Disk;
use bidtally_store::journal::Lost;
use fastrand::Rng;

use super::replay::OnDamage;
use super::{Settled, Start, settle};

/// A log's entries that the manifest does not cover are no older than this at its last write.
const UNCOVERED_MAX: Nanos = 60_000_000_000;

/// Something that a repair could not bring back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Acknowledged requests that had not been counted anywhere else.
    Journal {
        /// Where they were.
        lost: Lost,
        /// When the last good request before them arrived, if it is known.
        after: Option<Nanos>,
        /// When the first good request after them arrived, if it is known.
        before: Option<Nanos>,
    },
    /// Every file of one worker's journal.
    Lane {
        /// Where the files should be.
        folder: PathBuf,
        /// The number that their names start with.
        lane: u64,
    },
    /// Part of a stored window.
    Events {
        /// The damaged or missing segment.
        path: PathBuf,
        /// The rollup's name.
        rollup: String,
        /// The window's start.
        window: Nanos,
        /// How many had been counted into that part.
        events: u64,
    },
    /// Booked events, or news of devices, that some sink had yet to get.
    Outbox {
        /// The damaged or missing file.
        path: PathBuf,
        /// What they were, in words.
        what: &'static str,
        /// How many it held.
        rows: u64,
    },
    /// Counts or ad events that an edge had yet to send.
    Unsent {
        /// The damaged or missing file.
        path: PathBuf,
    },
    /// A file of idempotency keys.
    Keys {
        /// The file.
        path: PathBuf,
        /// How many it held.
        keys: u32,
    },
    /// The rows that a lookup had when the journal was written.
    Lookup {
        /// The damaged or missing copy.
        path: PathBuf,
        /// The lookup's name.
        name: String,
        /// Whether replay used the rows that the config gives it now, rather than none.
        has_stand_in: bool,
    },
    /// Requests, changes or holds that the ledger had logged, and not yet stored.
    Ledger {
        /// How many.
        records: u64,
    },
    /// Both copies of some of the manifest's records.
    Manifest,
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal { lost, .. } if lost.positions.is_empty() => {
                write!(out, "the header of {}, and no request", lost.path.display())
            }
            Self::Journal { lost: Lost { path, offset, bytes, positions }, after, before } => {
                match positions.end {
                    u64::MAX => {
                        write!(out, "any requests past offset {offset} of {}", path.display())?
                    }
                    _ => write!(
                        out,
                        "{bytes} bytes of requests at offset {offset} of {}",
                        path.display()
                    )?,
                }
                match (after.map(format_time), before.map(format_time)) {
                    (Some(after), Some(before)) => {
                        write!(out, ", from between {after} and {before}")
                    }
                    (Some(after), None) => write!(out, ", from after {after}"),
                    (None, Some(before)) => write!(out, ", from before {before}"),
                    (None, None) => Ok(()),
                }
            }
            Self::Lane { folder, lane } => write!(
                out,
                "the journal files {} are missing, with the latest requests, or the ledger's latest events, deposits and changes",
                folder.join(format!("{lane:016x}-*")).display()
            ),
            Self::Events { path, rollup, window, events } => {
                let (window, path) = (format_time(*window), path.display());
                write!(out, "{events} events of {rollup} at {window}, in {path}")
            }
            Self::Outbox { path, what, rows } => write!(
                out,
                "{rows} rows of {what} in {}; sinks may lack them, but the books are whole",
                path.display()
            ),
            Self::Unsent { path } => write!(
                out,
                "what {} held, and any counts and ad events that were being sent with it; the cluster may lack them",
                path.display()
            ),
            Self::Keys { path, keys } => write!(
                out,
                "{keys} idempotency keys in {}; a retry of one of them will count again",
                path.display()
            ),
            Self::Lookup { path, name, has_stand_in } => write!(
                out,
                "the rows of the lookup {name} in {}; the journal's requests were counted with {}",
                path.display(),
                if *has_stand_in { "its file as it is now" } else { "NULL for its values" }
            ),
            Self::Ledger { records } => write!(
                out,
                "{records} records of the ledger's log are gone, so the books lack their events, changes or holds"
            ),
            Self::Manifest => write!(
                out,
                "records of the catalog; any window may lack events, so keep a copy of the output before starting"
            ),
        }
    }
}

/// Checks every stored byte of the config's data folder, and leaves it fit to start from.
///
/// Damaged files that hold nothing more of use move to `damaged/`. `seed` is any random number.
pub fn repair(config: &Config, disk: Arc<dyn Disk>, seed: u64) -> Result<Vec<Loss>, Error> {
    repair_from(&Start::new(config, disk, seed))
}

pub fn repair_from(start: &Start) -> Result<Vec<Loss>, Error> {
    let folder = &start.folder;
    let no_data = || Error::Unusable(format!("{} holds no catalog", folder.root.display()));
    folder.disk.list(&folder.root).map_err(Error::disk("open", &folder.root))?;
    let _lock = folder.lock()?;
    let (mut manifest, lost_records) = manifest::load(folder)?.ok_or_else(no_data)?;

    let mut losses = Vec::new();
    if lost_records > 0 {
        losses.push(Loss::Manifest);
        skip_revisions(&mut manifest, lost_records);
        doubt_every_window(&mut manifest, start.now);
    }
    let uncovered_from = manifest.progress.clock.trusted.saturating_sub(UNCOVERED_MAX);
    let segments = folder.segments(0);
    drop_damaged_shuffle_batch(folder, &mut manifest, &mut losses)?;
    drop_damaged_sorted_runs(&segments, &mut manifest, &mut losses)?;
    drop_damaged_keys(folder, &mut manifest, &mut losses)?;
    drop_damaged_outbox_files(folder, &mut manifest, lost_records, &mut losses)?;
    // With records lost, a file that nothing names may be the only copy of some events.
    for file in segments.numbers()? {
        let path = segments.path(file);
        let is_suspect = lost_records > 0 || losses.iter().any(|loss| loss.path() == Some(&path));
        if is_suspect && !manifest.sorted_runs().any(|sorted_run| sorted_run.file == file) {
            folder.set_aside(&path);
        }
    }

    let Settled { window_store, ledger, losses: skipped, .. } =
        settle(start, manifest, OnDamage::Skip, &mut Rng::with_seed(start.seed))?;
    if let Some(Err(cause)) =
        ledger.map(|ledger| ledger.shard.store().scan(&[], &mut |_, _| Ok(())))
    {
        let (path, advice) =
            (folder.books(), "restore the data folder from a backup, or import an export");
        return Err(Error::Unusable(format!(
            "cannot read the books in {}: {cause}; {advice}",
            path.display()
        )));
    }
    for times in skipped.iter().filter_map(|loss| loss.arrivals(Span(uncovered_from, start.now))) {
        window_store.note_loss(times)?;
    }
    window_store.retire_lanes()?;
    skipped.iter().filter_map(Loss::path).for_each(|path| folder.set_aside(path));
    window_store.remove_retired_lanes()?;
    losses.extend(skipped);
    Ok(losses)
}

impl Loss {
    /// When the records of a lost part of a log arrived. `uncovered` stands in for unknown times.
    fn arrivals(&self, uncovered: Span) -> Option<Span> {
        match self {
            Self::Journal { lost, .. } if lost.positions.is_empty() => None,
            Self::Journal { after, before, .. } => {
                Some(Span(after.unwrap_or(uncovered.0), before.unwrap_or(uncovered.1)))
            }
            Self::Lane { .. } | Self::Ledger { .. } => Some(uncovered),
            _ => None,
        }
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::Journal { lost: Lost { path, .. }, .. }
            | Self::Events { path, .. }
            | Self::Outbox { path, .. }
            | Self::Unsent { path }
            | Self::Lookup { path, .. }
            | Self::Keys { path, .. } => Some(path),
            Self::Lane { .. } | Self::Ledger { .. } | Self::Manifest => None,
        }
    }
}

/// Each lost record may have given out a revision, which must not be given out again.
fn skip_revisions(manifest: &mut Manifest, lost_records: u64) {
    for rollup in manifest.rollups.values_mut() {
        let revisions = rollup.windows.values().map(|window| window.revision);
        rollup.revision_floor = revisions.fold(rollup.revision_floor, u64::max) + lost_records;
    }
}

/// Later revisions say that they are not complete. Sinks keep what they have, which may be more.
fn doubt_every_window(manifest: &mut Manifest, now: Nanos) {
    manifest.note_loss(Span(Nanos::MIN, now));
    let windows = manifest.rollups.values_mut().flat_map(|rollup| rollup.windows.values_mut());
    windows.for_each(|window| window.lacks_events = true);
}

/// Any part of a shuffle batch may have been sent, so the rest cannot go again under other numbers.
fn drop_damaged_shuffle_batch(
    folder: &Folder,
    manifest: &mut Manifest,
    losses: &mut Vec<Loss>,
) -> Result<(), Error> {
    let Some(shuffle_batch) = manifest.shuffle_batch() else { return Ok(()) };
    let (segments, outbox, earlier_losses) = (folder.segments(0), folder.outbox(0), losses.len());
    let events = manifest.outboxes.get(&Queue::Forward).into_iter().flat_map(|rows| &rows.files);
    let events = events.filter(|file| file.first < shuffle_batch.events_end);
    let sorted_runs = shuffle_batch.sorted_runs().map(|&sorted_run| (&segments, sorted_run));
    for (files, sorted_run) in sorted_runs.chain(events.map(|file| (&outbox, file.sorted_run()))) {
        if !is_whole(files, &sorted_run)? {
            losses.push(Loss::Unsent { path: files.path(sorted_run.file) });
        }
    }
    if losses.len() > earlier_losses {
        for id in shuffle_batch.windows.iter().map(|(id, _)| *id).collect::<Vec<_>>() {
            let rollup = manifest.rollups.entry(id.rollup);
            rollup.and_modify(|rollup| rollup.missed.add(Span(id.start, id.start)));
        }
        manifest.end_shuffle_batch(None);
        manifest.trim_outboxes();
    }
    Ok(())
}

/// A window that loses a sorted run gets a new number, but a sink that has it whole is not sent
/// that.
fn drop_damaged_sorted_runs(
    files: &Files,
    manifest: &mut Manifest,
    losses: &mut Vec<Loss>,
) -> Result<(), Error> {
    for rollup in manifest.rollups.values_mut() {
        for (&start, window) in &mut rollup.windows {
            for sorted_run in std::mem::take(&mut window.sorted_runs) {
                if is_whole(files, &sorted_run)? {
                    window.sorted_runs.push(sorted_run);
                    continue;
                }
                for delivery in &mut window.deliveries {
                    delivery.revision += u64::from(delivery.revision == window.revision);
                }
                window.revision += 1;
                window.lacks_events = true;
                rollup.missed.add(Span(start, start));
                let (path, rollup) = (files.path(sorted_run.file), rollup.name.clone());
                losses.push(Loss::Events {
                    path,
                    rollup,
                    window: start,
                    events: sorted_run.events,
                });
            }
        }
    }
    Ok(())
}

fn drop_damaged_outbox_files(
    folder: &Folder,
    manifest: &mut Manifest,
    lost_records: u64,
    losses: &mut Vec<Loss>,
) -> Result<(), Error> {
    let (files, earlier_losses) = (folder.outbox(0), losses.len());
    for (queue, outbox) in &mut manifest.outboxes {
        // Each lost record may have given out a batch's number.
        outbox.batches += lost_records;
        for file in std::mem::take(&mut outbox.files) {
            if is_whole(&files, &file.sorted_run())? {
                outbox.files.push_back(file);
            } else {
                let path = files.path(file.file);
                losses.push(match queue {
                    Queue::Forward => Loss::Unsent { path },
                    _ => Loss::Outbox { path, what: queue.name(), rows: file.rows },
                });
            }
        }
    }
    if lost_records > 0 || losses.len() > earlier_losses {
        let named: BTreeSet<u64> = manifest.outbox_files().map(|file| file.file).collect();
        let unnamed = files.numbers()?.into_iter().filter(|file| !named.contains(file));
        unnamed.for_each(|file| folder.set_aside(&files.path(file)));
    }
    Ok(())
}

fn drop_damaged_keys(
    folder: &Folder,
    manifest: &mut Manifest,
    losses: &mut Vec<Loss>,
) -> Result<(), Error> {
    for file in std::mem::take(&mut manifest.progress.key_files) {
        let keys = Keys::new(folder.keys(0), manifest.key_seed, usize::MAX);
        match keys.load(&file) {
            Ok(()) => manifest.progress.key_files.push(file),
            Err(Error::Damaged(_)) => {
                losses.push(Loss::Keys { path: keys.files().path(file.number), keys: file.keys });
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
