//! The sink, in a folder.
//!
//! # Writing a revision
//!
//! 1. The data is written to a staging file. Any number of writers do this at once.
//! 2. The manifests' folder is locked, and the window's owner is looked up.
//! 3. The new manifest goes in under a hidden, *pending* name. This claims the window.
//! 4. The data file gets its name.
//! 5. The pending manifest gets its name.
//!
//! Each step is durable before the next. So a visible file is always whole, a manifest never comes
//! before its data, and after a crash at any step the writer can prove that the data file is its
//! own. Data files are never read, so a loader may take them away.
//!
//! A partition of a cluster takes no lock, since it could be paused while it holds one. It
//! [enters](Window::enter) the window first, and later checks that its files are still there.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use bidtally_connector::{
    EventBatch, EventMark, Part, Presence, Revision, Sink, SinkError, Target, Weight,
};
use bidtally_rollup::Totals;
use bidtally_store::Disk;

use super::encoding::Rows;
use super::folder::Folder;
use super::manifest::{self, Manifest};
use super::names::Names;
use super::owner::{Claim, Claims, Entry, Files, claims_on};
use super::parts::Window;
use super::staging::{self, Staging};
use super::{Settings, failed, group, identity, location, probe_name};

pub(super) struct FolderSink {
    settings: Settings,
    folder: Folder,
    claims: Claims,
    has_swept: bool,
}

impl Sink for FolderSink {
    fn join(&mut self, _: Part) {
        self.folder.is_joined = true;
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        let Folder { root, disk, .. } = &self.folder;
        // A missing folder will be made, so the nearest that exists must take a file.
        for folder in location::absolute(root).ancestors() {
            let probe = folder.join(probe_name());
            let file = match disk.create(&probe) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                created => created.map_err(failed("write to the folder", root))?,
            };
            let written = file.write_at(0, b"\n");
            return written.and(disk.remove(&probe)).map_err(failed("write to the folder", root));
        }
        Err(failed("write to the folder", root)(ErrorKind::NotFound.into()))
    }

    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        identity::read_or_make(&self.folder)
    }

    fn leave_proof(&mut self, kept: Option<&str>) -> Result<Option<String>, SinkError> {
        identity::leave_proof(&self.folder, kept).map(Some)
    }

    fn has_proof(&mut self, name: &str) -> Result<bool, SinkError> {
        identity::has_proof(&self.folder, name)
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        let window = Window::find(&self.folder, &self.settings, target)?;
        window.check(|names| Ok(look(&window, &mut self.claims, names)?.0))
    }

    fn weigh(&mut self, target: &Target) -> Result<Weight, SinkError> {
        Window::find(&self.folder, &self.settings, target)?.weigh(&mut self.claims)
    }

    fn presence(
        &mut self,
        target: &Target,
        number: u64,
        _: Option<&mut Totals>,
    ) -> Result<Presence, SinkError> {
        Window::find(&self.folder, &self.settings, target)?.presence(number, self.folder.is_joined)
    }

    fn has_events(&mut self, mark: &EventMark) -> Result<bool, SinkError> {
        Ok(self.folder.fetch(&Names::of_mark(&self.settings, mark).manifest())?.is_some())
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let (folder, target) = (&self.folder, &revision.target);
        let &Folder { ref root, ref disk, is_joined } = folder;
        let window = Window::find(folder, &self.settings, target)?;
        let names = window.names(target.part.index);
        let file = names.data_file(self.settings.keeps_versions.then_some(revision.number));
        let entry = Entry { revision, is_joined, above: window.enter(&mut self.claims, revision)? };
        // Only to spare the work: what counts is the same look under the lock.
        entry.check(look(&window, &mut self.claims, &names)?.0.as_ref())?;

        let staging = stage(folder, &mut self.has_swept)?;
        let rows = Rows::Window(target, totals);
        let written = staging.write_data(|out| self.settings.encoding.write(rows, out));
        let written = written.map_err(failed("write", &root.join(&file)))?;
        let mut manifest = Manifest::new(revision, window.naming, &file, written);
        if is_joined && manifest.file.is_some() && !self.settings.keeps_versions {
            let tag = disk.open(&staging.data).and_then(|data| data.tag());
            manifest.tag = Some(tag.map_err(failed("read", &staging.data))?);
        }

        let manifests = &root.join(&names.manifest_folder);
        disk.create_folder(manifests).map_err(failed("create", manifests))?;
        let lock = (!is_joined).then(|| disk.lock(manifests, true)).transpose();
        let _lock = lock.map_err(failed("lock", manifests))?;
        let (claim, stale_parts) = look(&window, &mut self.claims, &names)?;
        entry.check(claim.as_ref())?;
        let removes_data = entry.removes_data(claim.as_ref());
        let mut delivered = None;
        if self.settings.keeps_versions {
            let data_place = folder.has(&file)?.then(|| folder.show(&file));
            delivered = entry.delivered_version(claim, &manifest, data_place)?;
        }

        let (pending, last) = (names.pending_manifest(), names.manifest());
        let json = delivered.as_ref().unwrap_or(&manifest).to_json();
        staging.write_manifest(&json).map_err(failed("write", &root.join(&last)))?;
        if delivered.is_some() {
            // The attempt that renamed it may have stopped short of this.
            folder.sync_if_there(&names.data_folder)?;
            if folder.has(&pending)? {
                folder.rename(&root.join(&pending), &last)?;
            }
            return folder.rename(&staging.manifest, &last);
        }
        folder.rename(&staging.manifest, &pending)?;
        window.clear_parts(stale_parts)?;
        match manifest.file {
            Some(_) => folder.place(&staging.data, &names.data_folder, &file)?,
            // The revision that this one replaces may have had rows.
            None if removes_data => folder.remove(&names.data_folder, &file)?,
            None => {}
        }
        let finished = folder.rename(&root.join(&pending), &last);
        // Whoever has replaced the window meanwhile has removed the claim, but not the data.
        if finished.is_err()
            && is_joined
            && let Ok(Some(owner)) = window.claim_on_parts()
        {
            window.withdraw(&owner, true)?;
        }
        finished
    }

    fn group_max(&self) -> usize {
        self.folder.disk.file_system(&self.folder.root).map_or(1, |_| group::WINDOWS_MAX)
    }

    fn write_group(&mut self, revisions: &mut [(Revision, Totals)]) -> Vec<bool> {
        let Self { settings, folder, claims, has_swept } = self;
        let written = stage(folder, has_swept)
            .and_then(|staging| group::write(folder, settings, claims, &staging, revisions));
        written.unwrap_or_else(|_| vec![false; revisions.len()])
    }

    /// A batch's names hold its writer, so there is nothing to claim.
    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let folder = &self.folder;
        let names = Names::free_for_batch(folder, &self.settings, batch)?;
        let (file, last) = (names.data_file(None), names.manifest());
        if !self.settings.writes_again(batch) && folder.has(&last)? {
            return folder.sync_if_there(&names.manifest_folder);
        }
        let staging = stage(folder, &mut self.has_swept)?;
        let rows = Rows::Events(batch);
        let written = staging.write_data(|out| self.settings.encoding.write(rows, out));
        let written = written.map_err(failed("write", &folder.show(&file)))?;
        let json = manifest::of_batch(batch, &file, written);
        staging.write_manifest(&json).map_err(failed("write", &folder.show(&last)))?;
        folder.place(&staging.data, &names.data_folder, &file)?;
        folder.place(&staging.manifest, &names.manifest_folder, &last)
    }
}

impl FolderSink {
    pub fn new(settings: Settings, root: PathBuf, disk: Arc<dyn Disk>) -> Self {
        let folder = Folder { root, disk, is_joined: false };
        Self { settings, folder, claims: Claims::default(), has_swept: false }
    }
}

fn stage<'a>(folder: &'a Folder, has_swept: &mut bool) -> Result<Staging<'a>, SinkError> {
    if folder.is_joined && !std::mem::replace(has_swept, true) {
        staging::sweep(&*folder.disk, &folder.root);
    }
    folder.stage()
}

/// Reads the claims on a part, and judges them with [`Window::claim`].
pub(super) fn look(
    window: &Window,
    claims: &mut Claims,
    names: &Names,
) -> Result<(Option<Claim>, u32), SinkError> {
    window.claim(claims, names, claims_on(window.files, names)?)
}
