//! Durable changes to the files of a sink's folder. Names are from that folder.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_connector::SinkError;
use bidtally_store::{Disk, File, FileReader, read_all};

use super::bucket::Seen;
use super::names::Names;
use super::owner::{Files, Lock};
use super::staging::Staging;
use super::{failed, if_found};

const LOCK_POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(super) struct Folder {
    pub root: PathBuf,
    pub disk: Arc<dyn Disk>,
    /// Whether a partition of a cluster writes here.
    pub is_joined: bool,
}

impl Folder {
    pub fn stage(&self) -> Result<Staging<'_>, SinkError> {
        let stage = if self.is_joined { Staging::apart } else { Staging::lock };
        stage(&*self.disk, &self.root)
    }

    fn open(&self, name: &str) -> io::Result<Option<Arc<dyn File>>> {
        if_found(self.disk.open(&self.root.join(name)))
    }

    /// Gives a file a name in `folder`, which may be missing, durably.
    pub fn place(&self, from: &Path, folder: &str, name: &str) -> Result<(), SinkError> {
        let folder = self.root.join(folder);
        self.disk.create_folder(&folder).map_err(failed("create", &folder))?;
        self.rename(from, name)
    }

    pub fn rename(&self, from: &Path, name: &str) -> Result<(), SinkError> {
        let to = self.root.join(name);
        self.disk.rename(from, &to).map_err(failed("write", &to))?;
        let folder = to.parent().unwrap_or(&self.root);
        self.disk.sync_folder(folder).map_err(failed("sync", folder))
    }

    pub fn remove(&self, folder: &str, name: &str) -> Result<(), SinkError> {
        let path = self.root.join(name);
        if_found(self.disk.remove(&path)).map_err(failed("remove", &path))?;
        self.sync_if_there(folder)
    }

    pub fn sync_if_there(&self, folder: &str) -> Result<(), SinkError> {
        let folder = self.root.join(folder);
        if_found(self.disk.sync_folder(&folder)).map(drop).map_err(failed("sync", &folder))
    }
}

impl Files for Folder {
    fn show(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        Ok(self.open(name)?.is_some())
    }

    fn names_in(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(if_found(self.disk.list(&self.root.join(folder)))?.unwrap_or_default())
    }

    fn folders_in(&self, folder: &str) -> io::Result<Vec<String>> {
        self.names_in(folder)
    }

    fn copy(&self, name: &str, to: &mut dyn Write) -> io::Result<bool> {
        let Some(file) = self.open(name)? else { return Ok(false) };
        io::copy(&mut FileReader::new(file.clone(), 0..file.size()?), to).map(|_| true)
    }

    fn tag(&self, name: &str) -> io::Result<Option<String>> {
        self.open(name)?.map(|file| file.tag()).transpose()
    }

    fn fetch(&self, name: &str) -> Result<Option<(Vec<u8>, Seen)>, SinkError> {
        let path = self.root.join(name);
        let bytes = if_found(read_all(&*self.disk, &path)).map_err(failed("read", &path))?;
        Ok(bytes.map(|bytes| (bytes, None)))
    }

    fn store_if(&self, name: &str, bytes: Vec<u8>, _: &Seen) -> Result<bool, SinkError> {
        let staging = self.stage()?;
        staging.write_manifest(&bytes).map_err(failed("write", &self.show(name)))?;
        self.place(&staging.manifest, folder_of(name), name).map(|()| true)
    }

    fn discard(&self, name: &str) -> Result<(), SinkError> {
        if self.has(name)? { self.remove(folder_of(name), name) } else { Ok(()) }
    }

    fn claim_name(&self, names: &Names) -> String {
        names.pending_manifest()
    }

    fn take_turn(&self, folder: &str, patience: Duration) -> Result<Option<Lock>, SinkError> {
        let (folder, start) = (self.root.join(folder), Instant::now());
        self.disk.create_folder(&folder).map_err(failed("create", &folder))?;
        while start.elapsed() < patience {
            match self.disk.lock(&folder, false) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(LOCK_POLL),
                locked => return locked.map(Some).map_err(failed("lock", &folder)),
            }
        }
        Ok(None)
    }
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').unwrap_or_default().0
}
