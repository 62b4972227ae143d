//! The merger's side of a backup: pins a catalog with its files, and takes over from the folder
//! that a copy was made of.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use bidtally_expr::{Nanos, format_time};
use bidtally_store::journal;

use super::Merger;
use crate::Error;
use crate::catalog::{Catalog, Forebear, Original, Span};
use crate::folder::Files;

/// What a backup holds up.
#[derive(Default)]
pub(super) struct Gate {
    is_taken: AtomicBool,
    /// Shared by those who trim a log.
    trimming: RwLock<()>,
}

/// One of the folders whose files the catalog names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Keys,
    Outbox,
    Segments,
}

const SHELVES: [Shelf; 3] = [Shelf::Keys, Shelf::Outbox, Shelf::Segments];

/// The right to pin files. Dropping it unpins them all. That is safe after a reload too, since it
/// removes only files that no catalog will name again.
pub struct BackupTurn(Arc<Merger>);

impl Merger {
    /// `None` while another backup has it.
    pub fn backup_turn(self: &Arc<Self>) -> Option<BackupTurn> {
        let was_taken = self.gate.is_taken.swap(true, Ordering::SeqCst);
        (!was_taken).then(|| BackupTurn(self.clone()))
    }

    pub fn shelf(&self, shelf: Shelf) -> &Files {
        match shelf {
            Shelf::Keys => self.keys.files(),
            Shelf::Outbox => &self.outbox_files,
            Shelf::Segments => &self.segments,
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
        let Some(Original { writer, copied_at }) = state.catalog.copy_of.clone() else {
            return Ok(());
        };
        let mut catalog = Catalog { copy_of: None, ..state.catalog.clone() };
        catalog.note_loss(Span(copied_at, now));
        // Each revision takes an fsync, so no folder's numbers have kept up with this clock.
        let micros = (now / 1000).max(0).unsigned_abs();
        for rollup in catalog.rollups.values_mut() {
            rollup.revision_floor = rollup.revision_floor.max(micros);
            for window in rollup.windows.values_mut() {
                let mut forebear = Forebear {
                    writer: writer.clone(),
                    revision: window.revision,
                    has_grown: false,
                };
                // The original may itself have lost some history, whose numbers it has used again.
                for vetting in window.vettings.iter().filter(|it| it.is_overtaken) {
                    forebear.revision = forebear.revision.min(vetting.ceiling.unwrap_or(0));
                    forebear.has_grown |= vetting.has_grown;
                }
                window.forebears.push(forebear);
            }
        }
        state.replace(catalog)?;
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
    pub fn merger(&self) -> &Arc<Merger> {
        &self.0
    }

    /// The catalog as a copy should have it, and the files that it names.
    pub fn pin_catalog(&self, now: Nanos) -> (Catalog, BTreeSet<(Shelf, u64)>) {
        let state = self.0.state();
        let copy_of = Some(Original { writer: state.catalog.writer.clone(), copied_at: now });
        let catalog = Catalog { copy_of, ..state.catalog.clone() };
        let keys = catalog.progress.key_files.iter().map(|file| (Shelf::Keys, file.number));
        let queued = catalog.outbox_files().map(|file| (Shelf::Outbox, file.file));
        let segments = catalog.pieces().map(|piece| (Shelf::Segments, piece.file));
        let files: BTreeSet<_> = keys.chain(queued).chain(segments).collect();
        files.iter().for_each(|&(shelf, number)| self.0.shelf(shelf).pin(number));
        drop(state);
        (catalog, files)
    }
}

impl Drop for BackupTurn {
    fn drop(&mut self) {
        SHELVES.into_iter().for_each(|shelf| self.0.shelf(shelf).unpin_all());
        self.0.gate.is_taken.store(false, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_backup_adds_to_the_catalog_keeps_its_form() {
        let original = Original { writer: "w".into(), copied_at: 5 };
        let catalog = Catalog { copy_of: Some(original), ..Catalog::default() };
        let text = serde_json::to_string(&catalog).unwrap();
        assert!(text.ends_with(r#","copy_of":{"writer":"w","copied_at":5}}"#), "{text}");
        let forebears = vec![Forebear { writer: "w".into(), revision: 3, has_grown: true }];
        let window = crate::catalog::Window { forebears, ..Default::default() };
        let text = serde_json::to_string(&window).unwrap();
        assert!(text.ends_with(r#","forebears":[{"writer":"w","revision":3,"has_grown":true}]}"#));
    }
}
