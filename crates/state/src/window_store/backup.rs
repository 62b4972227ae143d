//! The window store's side of a backup: pins a manifest with its files, and takes over from the
//! folder that a copy was made of.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use bidtally_expr::{Nanos, format_time};
use bidtally_store::journal;

use super::WindowStore;
use crate::Error;
use crate::folder::Files;
use crate::manifest::{Manifest, Original, RestoredFrom, Span};

/// What a backup holds up.
#[derive(Default)]
pub(super) struct Gate {
    is_taken: AtomicBool,
    /// Shared by those who trim a log.
    trimming: RwLock<()>,
}

/// One of the folders whose files the manifest names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Keyed,
    Keys,
    Outbox,
    Segments,
}

const FILE_KINDS: [FileKind; 4] =
    [FileKind::Keyed, FileKind::Keys, FileKind::Outbox, FileKind::Segments];

/// The right to pin files. Dropping it unpins them all. That is safe after a reload too, since it
/// removes only files that no manifest will name again.
pub struct BackupTurn(Arc<WindowStore>);

impl WindowStore {
    /// `None` while another backup has it.
    pub fn backup_turn(self: &Arc<Self>) -> Option<BackupTurn> {
        let was_taken = self.gate.is_taken.swap(true, Ordering::SeqCst);
        (!was_taken).then(|| BackupTurn(self.clone()))
    }

    pub fn file_kind(&self, kind: FileKind) -> &Files {
        match kind {
            FileKind::Keyed => &self.keyed_files,
            FileKind::Keys => self.keys.files(),
            FileKind::Outbox => &self.outbox_files,
            FileKind::Segments => &self.segments,
        }
    }

    /// Removes a log's files before `covered`. The next trim takes what this one cannot.
    pub fn trim(&self, folder: &Path, lane: u64, covered: u64) {
        if let Ok(_trimming) = self.gate.trimming.try_read() {
            let _ = journal::trim(&*self.folder.disk, folder, lane, covered);
        }
    }

    /// Trims are skipped while the result lives. None waits for it.
    pub fn pause_trimming(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.trimming.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the first start of a copy, once its journal is replayed and before anything is
    /// published. It does nothing to any other folder.
    pub fn succeed_original(&self, now: Nanos) -> Result<(), Error> {
        let mut state = self.state();
        let Some(Original { writer, copied_at }) = state.manifest.copy_of.clone() else {
            return Ok(());
        };
        let mut manifest = Manifest { copy_of: None, ..state.manifest.clone() };
        manifest.note_loss(Span(copied_at, now));
        // Each revision takes an fsync, so no folder's numbers have kept up with this clock.
        let micros = (now / 1000).max(0).unsigned_abs();
        for rollup in manifest.rollups.values_mut() {
            rollup.revision_floor = rollup.revision_floor.max(micros);
            for window in rollup.windows.values_mut() {
                let mut origin = RestoredFrom {
                    writer: writer.clone(),
                    revision: window.revision,
                    has_grown: false,
                };
                // The original may itself have lost some history, whose numbers it has used again.
                for check in window.revision_checks.iter().filter(|it| it.is_overtaken) {
                    origin.revision = origin.revision.min(check.ceiling.unwrap_or(0));
                    origin.has_grown |= check.has_grown;
                }
                window.restored_from.push(origin);
            }
        }
        state.replace(manifest)?;
        tracing::warn!(
            "restored a backup of {}: what was acknowledged after that is not in it, though sinks \
             may have it. It writes to them as {}, in place of {writer}",
            format_time(copied_at),
            self.writer,
        );
        Ok(())
    }
}

impl BackupTurn {
    pub fn window_store(&self) -> &Arc<WindowStore> {
        &self.0
    }

    /// The manifest as a copy should have it, and the files that it names.
    pub fn pin_manifest(&self, now: Nanos) -> (Manifest, BTreeSet<(FileKind, u64)>) {
        let state = self.0.state();
        let copy_of = Some(Original { writer: state.manifest.writer.clone(), copied_at: now });
        let manifest = Manifest { copy_of, ..state.manifest.clone() };
        let keys = manifest.progress.key_files.iter().map(|file| (FileKind::Keys, file.number));
        let queued = manifest.outbox_files().map(|file| (FileKind::Outbox, file.file));
        let segments = manifest.sorted_runs().map(|run| (FileKind::Segments, run.file));
        let keyed = manifest.keyed.files().into_iter().map(|file| (FileKind::Keyed, file));
        let files: BTreeSet<_> = keys.chain(keyed).chain(queued).chain(segments).collect();
        files.iter().for_each(|&(kind, number)| self.0.file_kind(kind).pin(number));
        drop(state);
        (manifest, files)
    }
}

impl Drop for BackupTurn {
    fn drop(&mut self) {
        FILE_KINDS.into_iter().for_each(|kind| self.0.file_kind(kind).unpin_all());
        self.0.gate.is_taken.store(false, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_backup_adds_to_the_catalog_keeps_its_form() {
        let original = Original { writer: "w".into(), copied_at: 5 };
        let manifest = Manifest { copy_of: Some(original), ..Manifest::default() };
        let text = serde_json::to_string(&manifest).unwrap();
        assert!(text.ends_with(r#","copy_of":{"writer":"w","copied_at":5}}"#), "{text}");
        let restored_from = vec![RestoredFrom { writer: "w".into(), revision: 3, has_grown: true }];
        let window = crate::manifest::Window { restored_from, ..Default::default() };
        let text = serde_json::to_string(&window).unwrap();
        assert!(text.ends_with(r#","forebears":[{"writer":"w","revision":3,"has_grown":true}]}"#));
    }
}
