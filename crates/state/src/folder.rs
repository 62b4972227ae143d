//! The layout of a data folder.
//!
//! ```text
//! catalog/   the manifest: what is stored, and how far each journal lane is covered
//! journal/   accepted requests, a lane per worker and start
//! segments/  partials, and what they are merged into
//! keys/      idempotency keys
//! keyed/     what de-duplication and joins remember, and the records that wait for a match
//! lookups/   the tables that the journal was written under
//! ledger/    the books, and the log of what they have yet to store
//! outbox/    rows on their way to sinks, to keyed operators, or to a cluster's shards
//! moving/    there only while a lone node moves into a cluster
//! damaged/   files that a repair set aside
//! ```

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bidtally_store::{Disk, File, lock};

use crate::Error;

/// Where the ledger's store is.
pub const BOOKS: &str = "ledger/books";
/// A file that a backup holds until it is whole.
pub const UNFINISHED: &str = "UNFINISHED-BACKUP";

/// A data folder on some disk.
#[derive(Clone, Debug)]
pub struct Folder {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
}

impl Folder {
    pub fn manifest(&self) -> PathBuf {
        self.root.join("catalog")
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal")
    }

    pub fn books(&self) -> PathBuf {
        self.root.join(BOOKS)
    }

    pub fn moving(&self) -> PathBuf {
        self.root.join("moving")
    }

    pub fn ledger_log(&self) -> PathBuf {
        self.root.join("ledger/log")
    }

    pub fn segments(&self, generation: u64) -> Files {
        self.files("segments", "seg", generation)
    }

    pub fn keys(&self, generation: u64) -> Files {
        self.files("keys", "keys", generation)
    }

    pub fn outbox(&self, generation: u64) -> Files {
        self.files("outbox", "seg", generation)
    }

    pub fn keyed(&self, generation: u64) -> Files {
        self.files("keyed", "keyed", generation)
    }

    /// These are numbered by their digests.
    pub fn lookups(&self) -> Files {
        self.files("lookups", "table", 0)
    }

    fn files(&self, name: &'static str, extension: &'static str, generation: u64) -> Files {
        let next = AtomicU64::new(generation << 32);
        let (disk, folder) = (self.disk.clone(), self.root.join(name));
        Files { disk, folder, name, extension, next, pins: Mutex::default() }
    }

    /// Makes the folder if need be, and keeps other processes out while the result lives.
    pub fn lock(&self) -> Result<Box<dyn Send + Sync>, Error> {
        self.disk.create_folder(&self.root).map_err(Error::disk("create", &self.root))?;
        let lock = self.disk.lock(&self.root, false).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::Unusable(format!(
                "the data folder {} is in use by another process",
                self.root.display()
            )),
            _ => Error::disk("lock", &self.root)(cause),
        })?;
        let names = self.disk.list(&self.root).map_err(Error::disk("list", &self.root))?;
        if names.iter().any(|name| name == UNFINISHED) {
            return Err(Error::Unusable(format!(
                "{} is a backup that was never finished, and cannot be used; delete it",
                self.root.display()
            )));
        }
        Ok(lock)
    }

    /// Moves a damaged file out of the way. It is kept only as evidence, so this may fail.
    pub fn set_aside(&self, path: &Path) {
        let folder = self.root.join("damaged");
        if let (Some(name), Ok(())) = (path.file_name(), self.disk.create_folder(&folder)) {
            let _ = self.disk.rename(path, &folder.join(name));
        }
    }
}

/// A folder of numbered files. Numbers start with the generation, so none is ever used twice.
#[derive(Debug)]
pub struct Files {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    name: &'static str,
    extension: &'static str,
    next: AtomicU64,
    /// Files that a backup has yet to read, and whether each is to be removed then.
    pins: Mutex<BTreeMap<u64, bool>>,
}

impl Files {
    pub fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:016x}.{}", self.extension))
    }

    /// From the data folder.
    pub fn path_in_root(&self, number: u64) -> String {
        format!("{}/{number:016x}.{}", self.name, self.extension)
    }

    pub fn create_folder(&self) -> Result<(), Error> {
        self.disk.create_folder(&self.folder).map_err(Error::disk("create", &self.folder))
    }

    pub fn numbers(&self) -> Result<Vec<u64>, Error> {
        let names = match self.disk.list(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names.map_err(Error::disk("list", &self.folder))?,
        };
        let number = |name: &String| {
            let stem = name.strip_suffix(self.extension)?.strip_suffix('.')?;
            u64::from_str_radix(stem, 16).ok().filter(|_| stem.len() == 16)
        };
        Ok(names.iter().filter_map(number).collect())
    }

    /// Makes a file, and has `fill` write it. It is durable, or else it is removed.
    pub fn write<T>(
        &self,
        fill: impl FnOnce(&Arc<dyn File>) -> std::io::Result<T>,
    ) -> Result<(u64, T), Error> {
        self.write_as(self.next.fetch_add(1, Ordering::Relaxed), fill)
    }

    /// As [`write`](Self::write), under a number of the caller's.
    pub fn write_as<T>(
        &self,
        number: u64,
        fill: impl FnOnce(&Arc<dyn File>) -> std::io::Result<T>,
    ) -> Result<(u64, T), Error> {
        let path = self.path(number);
        let write = || {
            let file = self.disk.create(&path)?;
            let filled = fill(&file)?;
            file.sync()?;
            self.disk.sync_folder(&self.folder)?;
            Ok((number, filled))
        };
        write().map_err(Error::disk("write", &path)).inspect_err(|_| self.remove(number))
    }

    /// Makes a file that is there durable.
    pub fn sync(&self, number: u64) -> Result<(), Error> {
        let synced = self.open(number)?.sync().and_then(|()| self.disk.sync_folder(&self.folder));
        synced.map_err(Error::disk("write", &self.path(number)))
    }

    /// Makes a file with no name, which goes when it is closed.
    pub fn temporary(&self) -> Result<Arc<dyn File>, Error> {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let path = self.path(number);
        let file = self.disk.create(&path).map_err(Error::disk("create", &path))?;
        self.remove(number);
        Ok(file)
    }

    pub fn open(&self, number: u64) -> Result<Arc<dyn File>, Error> {
        let path = self.path(number);
        self.disk.open(&path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::Damaged(format!("{} is missing", path.display())),
            _ => Error::disk("open", &path)(cause),
        })
    }

    /// Classes a failure to read a file as damage, or as the disk's.
    pub fn unreadable(&self, number: u64, cause: std::io::Error) -> Error {
        let path = self.path(number);
        match cause.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                Error::Damaged(format!("{} is damaged", path.display()))
            }
            _ => Error::disk("read", &path)(cause),
        }
    }

    /// A file that stays is removed at the next start.
    pub fn remove(&self, number: u64) {
        if let Some(is_needless) = lock(&self.pins).get_mut(&number) {
            *is_needless = true;
            return;
        }
        let _ = self.disk.remove(&self.path(number));
    }

    /// Puts off the file's removal until it is unpinned.
    pub fn pin(&self, number: u64) {
        lock(&self.pins).insert(number, false);
    }

    pub fn unpin(&self, number: u64) {
        let is_needless = lock(&self.pins).remove(&number);
        if is_needless == Some(true) {
            self.remove(number);
        }
    }

    pub fn unpin_all(&self) {
        let pins = std::mem::take(&mut *lock(&self.pins));
        pins.into_iter().filter(|pin| pin.1).for_each(|(number, _)| self.remove(number));
    }

    /// Removes what a crash left behind.
    pub fn remove_others(&self, is_used: impl Fn(u64) -> bool) -> Result<(), Error> {
        self.numbers()?.into_iter().filter(|&n| !is_used(n)).for_each(|n| self.remove(n));
        Ok(())
    }
}
