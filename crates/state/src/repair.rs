//! Takes out of a manifest all that its damaged files can no longer give.

use std::collections::BTreeSet;

use bidtally_expr::Nanos;

use crate::Error;
use crate::folder::{Files, Folder};
use crate::idempotency::Keys;
use crate::keyed::hash_run;
use crate::loss::Loss;
use crate::manifest::{Manifest, Queue, Span};
use crate::segments::is_whole;

/// Reads every file that the manifest names. `lost_records` is how many of its own were unreadable.
pub fn drop_damaged_files(
    folder: &Folder,
    manifest: &mut Manifest,
    lost_records: u64,
    now: Nanos,
) -> Result<Vec<Loss>, Error> {
    let mut losses = Vec::new();
    if lost_records > 0 {
        losses.push(Loss::Manifest);
        skip_revisions(manifest, lost_records);
        doubt_every_window(manifest, now);
    }
    let segments = folder.segments(0);
    drop_damaged_shuffle_batch(folder, manifest, &mut losses)?;
    drop_damaged_sorted_runs(&segments, manifest, &mut losses)?;
    drop_damaged_keys(folder, manifest, &mut losses)?;
    drop_damaged_outbox_files(folder, manifest, lost_records, &mut losses)?;
    drop_damaged_keyed_files(folder, manifest, &mut losses)?;
    // What the lost records would have added, or kept from being added, may be of any time.
    if losses.iter().any(|it| matches!(it, Loss::Undecided { .. } | Loss::Remembered { .. })) {
        manifest.note_loss(Span(Nanos::MIN, now));
    }
    // With records lost, a file that nothing names may be the only copy of some events.
    for file in segments.numbers()? {
        let path = segments.path(file);
        let is_suspect = lost_records > 0 || losses.iter().any(|loss| loss.path() == Some(&path));
        if is_suspect && !manifest.sorted_runs().any(|sorted_run| sorted_run.file == file) {
            folder.set_aside(&path);
        }
    }
    Ok(losses)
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
        let mut damaged_steps = Vec::new();
        for (&start, window) in &mut rollup.windows {
            for sorted_run in std::mem::take(&mut window.sorted_runs) {
                if is_whole(files, &sorted_run)? {
                    window.sorted_runs.push(sorted_run);
                    continue;
                }
                damaged_steps.push(start);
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
        for step in damaged_steps {
            for (_, window) in rollup.windows_holding(step) {
                for delivery in &mut window.deliveries {
                    delivery.revision += u64::from(delivery.revision == window.revision);
                }
                window.revision += 1;
                window.lacks_events = true;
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
    let is_sender = manifest.role().is_sender();
    for (queue, outbox) in &mut manifest.outboxes {
        // Each lost record may have given out a batch's number.
        outbox.batches += lost_records;
        for file in std::mem::take(&mut outbox.files) {
            if is_whole(&files, &file.sorted_run())? {
                outbox.files.push_back(file);
            } else {
                let path = files.path(file.file);
                losses.push(match queue {
                    Queue::Forward if is_sender => Loss::Unsent { path },
                    Queue::Forward | Queue::Keyed => Loss::Undecided { path },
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

fn drop_damaged_keyed_files(
    folder: &Folder,
    manifest: &mut Manifest,
    losses: &mut Vec<Loss>,
) -> Result<(), Error> {
    let (files, keyed, mut damaged) = (folder.keyed(0), &mut manifest.keyed, BTreeSet::new());
    let waiting = keyed.operators.values().flat_map(|it| &it.waiting).map(|it| &it.stored);
    for stored in waiting.chain(&keyed.held) {
        if !is_whole(&files, &stored.sorted_run())? {
            damaged.insert(stored.file);
            losses.push(Loss::Undecided { path: files.path(stored.file) });
        }
    }
    for operator in keyed.operators.values() {
        for &run in &operator.runs {
            if !hash_run::is_whole(&files, run)? {
                damaged.insert(run.file);
                let (path, name) = (files.path(run.file), operator.name.clone());
                losses.push(Loss::Remembered { path, name, keys: run.records });
            }
        }
    }
    for file in damaged {
        keyed.drop_file(file);
        folder.set_aside(&files.path(file));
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
