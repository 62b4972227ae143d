//! Writes many small windows to a folder in four syncs.
//!
//! The steps are those of [a single revision](super::to_folder), but each is taken for all of the
//! windows before one sync of the file system makes it durable. Only a window that is nobody's, or
//! plainly this writer's, is written so. Any other is left to the single write.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bidtally_connector::{Revision, SinkError};
use bidtally_rollup::Totals;
use bidtally_store::FileSystem;

use super::encoding::Rows;
use super::folder::Folder;
use super::manifest::Manifest;
use super::names::Names;
use super::owner::{Claims, Entry, Files, Lock};
use super::parts::Window;
use super::staging::Staging;
use super::to_folder::look;
use super::{Settings, failed};

/// Each window may keep one folder open, to lock it.
pub(super) const WINDOWS_MAX: usize = 256;

struct Group<'a> {
    folder: &'a Folder,
    settings: &'a Settings,
    claims: &'a mut Claims,
    file_system: Box<dyn FileSystem>,
    /// By the manifests' folders that are ready. A partition of a cluster takes no locks.
    locks: BTreeMap<String, Option<Lock>>,
}

/// One window, whose files are written and do not have their names yet.
struct Staged<'a> {
    index: usize,
    window: Window<'a>,
    entry: Entry<'a>,
    names: Names,
    file: String,
    has_rows: bool,
    /// Where its data and its manifest are.
    paths: [PathBuf; 2],
}

/// Says of each revision whether it is durable.
pub(super) fn write(
    folder: &Folder,
    settings: &Settings,
    claims: &mut Claims,
    staging: &Staging,
    revisions: &mut [(Revision, Totals)],
) -> Result<Vec<bool>, SinkError> {
    let mut written = vec![false; revisions.len()];
    let Some(file_system) = folder.disk.file_system(&folder.root) else { return Ok(written) };
    let mut group = Group { folder, settings, claims, file_system, locks: BTreeMap::new() };
    staging.clear();
    let mut staged = Vec::new();
    for (index, (revision, totals)) in revisions.iter_mut().enumerate() {
        staged.extend(group.stage(index, revision, totals, staging).ok().flatten());
    }
    let outcome = group.commit(&mut staged);
    staged.iter().for_each(|it| written[it.index] = outcome.is_ok());
    for index in (0..written.len()).filter(|&index| !written[index]) {
        staging.numbered(index).iter().for_each(|path| _ = folder.disk.remove(path));
    }
    outcome.map(|()| written)
}

impl<'a> Group<'a> {
    fn stage(
        &mut self,
        index: usize,
        revision: &'a Revision<'a>,
        totals: &mut Totals,
        staging: &Staging,
    ) -> Result<Option<Staged<'a>>, SinkError> {
        let (folder, settings, target) = (self.folder, self.settings, &revision.target);
        let window = Window::find(folder, settings, target)?;
        let names = window.names(target.part.index);
        let file = names.data_file(settings.keeps_versions.then_some(revision.number));
        let above = window.enter(self.claims, revision)?;
        let entry = Entry { revision, is_joined: folder.is_joined, above };
        self.prepare(&names.manifest_folder).map_err(failed("lock", &names.manifest_folder))?;

        let mut data = Vec::new();
        let written = settings.encoding.write(Rows::Window(target, totals), &mut data);
        let written = written.map_err(failed("write", &file))?;
        let mut manifest = Manifest::new(revision, window.naming, &file, written);
        let (has_rows, paths) = (manifest.file.is_some(), staging.numbered(index));
        let staged = Staged { index, window, entry, names, file, has_rows, paths };
        if !self.is_plain(&staged)? {
            return Ok(None);
        }
        let put = |path: &Path, bytes: &[u8]| {
            let file = folder.disk.create(path)?;
            file.write_at(0, bytes).map(|()| file)
        };
        let mut put_both = || -> io::Result<()> {
            if has_rows {
                self.file_system.create_folder(&folder.root.join(&staged.names.data_folder))?;
                let file = put(&staged.paths[0], &data)?;
                if folder.is_joined && !settings.keeps_versions {
                    manifest.tag = Some(file.tag()?);
                }
            }
            put(&staged.paths[1], &manifest.to_json()).map(drop)
        };
        put_both().map_err(failed("write", &staged.file))?;
        Ok(Some(staged))
    }

    /// It never waits for a lock, since two writers that each held some could wait for ever.
    fn prepare(&mut self, manifests: &str) -> io::Result<()> {
        if !self.locks.contains_key(manifests) {
            let Folder { root, disk, is_joined } = self.folder;
            let path = root.join(manifests);
            self.file_system.create_folder(&path)?;
            let lock = (!is_joined).then(|| disk.lock(&path, false)).transpose()?;
            self.locks.insert(manifests.to_owned(), lock);
        }
        Ok(())
    }

    /// Whether the revision may be written, and has nothing to remove and no version to repeat.
    fn is_plain(&mut self, staged: &Staged) -> Result<bool, SinkError> {
        let (claim, stale_parts) = look(&staged.window, self.claims, &staged.names)?;
        staged.entry.check(claim.as_ref())?;
        let (revision, keeps_versions) = (staged.entry.revision, self.settings.keeps_versions);
        let follows_plainly = claim.is_none_or(|claim| {
            claim.is_of(&revision.target)
                && !claim.is_pending
                && (staged.has_rows || claim.manifest.file.is_none())
                && !(keeps_versions && claim.manifest.revision == revision.number)
        });
        Ok(follows_plainly
            && stale_parts == 0
            && !(keeps_versions && self.folder.has(&staged.file)?))
    }

    /// Leaves in `staged` the windows that are durable.
    fn commit(&mut self, staged: &mut Vec<Staged>) -> Result<(), SinkError> {
        if staged.is_empty() {
            return Ok(());
        }
        let Folder { root, disk, is_joined } = self.folder;
        self.sync()?;
        if *is_joined {
            // No lock has kept another owner of the partition out during that sync.
            staged.retain(|it| self.is_plain(it).unwrap_or(false));
        }
        let pending = |it: &Staged| root.join(it.names.pending_manifest());
        staged.retain(|it| disk.rename(&it.paths[1], &pending(it)).is_ok());
        self.sync()?;
        if staged.iter().any(|it| it.has_rows) {
            staged.retain(|it| {
                !it.has_rows || disk.rename(&it.paths[0], &root.join(&it.file)).is_ok()
            });
            self.sync()?;
        }
        staged.retain(|it| {
            let is_named = disk.rename(&pending(it), &root.join(it.names.manifest())).is_ok();
            // Whoever has replaced the window meanwhile has removed the claim, but not the data.
            if !is_named
                && *is_joined
                && let Ok(Some(owner)) = it.window.claim_on_parts()
            {
                let _ = it.window.withdraw(&owner, true);
            }
            is_named
        });
        self.sync()
    }

    fn sync(&self) -> Result<(), SinkError> {
        self.file_system.sync().map_err(failed("sync", &self.folder.root))
    }
}
