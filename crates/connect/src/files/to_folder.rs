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

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bidtally_engine::{EventBatch, Revision, Sink, SinkError, Target};
use bidtally_rollup::Totals;
use bidtally_store::{Disk, read_all};

use super::encoding::Rows;
use super::manifest::{self, Manifest};
use super::names::Names;
use super::owner::{Claim, Claims, Files, check_owner, check_yields, delivered_version};
use super::staging::Staging;
use super::{Settings, failed, location, probe_name};

pub(super) struct FolderSink {
    settings: Settings,
    folder: Folder,
    claims: Claims,
}

#[derive(Clone)]
struct Folder {
    root: PathBuf,
    disk: Arc<dyn Disk>,
}

impl Sink for FolderSink {
    fn connect(&mut self) -> Result<(), SinkError> {
        let Folder { root, disk } = &self.folder;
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

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        check_owner(self.claim(target, &Names::of_window(&self.settings, target))?, target)
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let (folder, target) = (self.folder.clone(), &revision.target);
        let Folder { root, disk } = &folder;
        let names = Names::of_window(&self.settings, target);
        let file = names.data_file(self.settings.keeps_versions.then_some(revision.number));
        // Only to spare the work: what counts is the same look under the lock.
        check_yields(self.claim(target, &names)?.as_ref(), revision)?;

        let staging = Staging::lock(&**disk, root)?;
        let rows = Rows::Window(target, totals);
        let written = staging.write_data(|out| self.settings.encoding.write(rows, out));
        let written = written.map_err(failed("write", &root.join(&file)))?;
        let manifest = Manifest::new(revision, &file, written);

        let manifests = &root.join(&names.manifest_folder);
        disk.create_folder(manifests).map_err(failed("create", manifests))?;
        let _lock = disk.lock(manifests, true).map_err(failed("lock", manifests))?;
        let claim = self.claim(target, &names)?;
        check_yields(claim.as_ref(), revision)?;
        let mut delivered = None;
        if self.settings.keeps_versions {
            let data_place = folder.has(&file)?.then(|| folder.show(&file));
            delivered = delivered_version(claim, &manifest, data_place)?;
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
        match manifest.file {
            Some(_) => folder.place(&staging.data, &names.data_folder, &file)?,
            // The revision that this one replaces may have had rows.
            None => folder.remove(&names.data_folder, &file)?,
        }
        folder.rename(&root.join(&pending), &last)
    }

    /// A batch's names hold its writer, so there is nothing to claim.
    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let (folder, names) = (&self.folder, Names::of_batch(&self.settings, batch));
        let (file, last) = (names.data_file(None), names.manifest());
        if !self.settings.writes_again(batch) && folder.has(&last)? {
            return folder.sync_if_there(&names.manifest_folder);
        }
        let staging = Staging::lock(&*folder.disk, &folder.root)?;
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
        Self { settings, folder: Folder { root, disk }, claims: Claims::default() }
    }

    fn claim(&mut self, target: &Target, names: &Names) -> Result<Option<Claim>, SinkError> {
        // In this order, a rename from one to the other cannot hide both.
        let mut claims = Vec::new();
        for (name, is_pending) in [(names.pending_manifest(), true), (names.manifest(), false)] {
            let path = self.folder.root.join(&name);
            let manifest = match read_all(&*self.folder.disk, &path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => Manifest::parse(&read.map_err(failed("read", &path))?),
            };
            claims.push(Claim { place: self.folder.show(&name), manifest, is_pending });
        }
        self.claims.latest(&self.folder, &target.rollup.name, names, claims)
    }
}

impl Folder {
    fn has(&self, name: &str) -> Result<bool, SinkError> {
        self.exists(name).map_err(failed("read", &self.root.join(name)))
    }

    /// Gives a file a name in `folder`, which may be missing, durably.
    fn place(&self, from: &Path, folder: &str, name: &str) -> Result<(), SinkError> {
        let folder = self.root.join(folder);
        self.disk.create_folder(&folder).map_err(failed("create", &folder))?;
        self.rename(from, name)
    }

    fn rename(&self, from: &Path, name: &str) -> Result<(), SinkError> {
        let to = self.root.join(name);
        self.disk.rename(from, &to).map_err(failed("write", &to))?;
        let folder = to.parent().unwrap_or(&self.root);
        self.disk.sync_folder(folder).map_err(failed("sync", folder))
    }

    fn remove(&self, folder: &str, name: &str) -> Result<(), SinkError> {
        let path = self.root.join(name);
        match self.disk.remove(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(failed("remove", &path)(error))
            }
            _ => self.sync_if_there(folder),
        }
    }

    fn sync_if_there(&self, folder: &str) -> Result<(), SinkError> {
        let folder = self.root.join(folder);
        match self.disk.sync_folder(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            synced => synced.map_err(failed("sync", &folder)),
        }
    }
}

impl Files for Folder {
    fn show(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        match self.disk.open(&self.root.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            opened => opened.map(|_| true),
        }
    }

    fn names_in(&self, folder: &str) -> io::Result<Vec<String>> {
        match self.disk.list(&self.root.join(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed,
        }
    }
}
