//! Simulated folders: the names that are cached, those that are durable, and the changes between.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use super::inode::Inode;
use crate::lock;

pub(super) type SharedInode = Arc<Mutex<Inode>>;
type Entries = BTreeMap<PathBuf, SharedInode>;

#[derive(Default)]
pub(super) struct Names {
    /// Folders are durable from birth, as `Disk::create_folder` promises.
    folders: BTreeSet<PathBuf>,
    cached: Entries,
    durable: Entries,
    unsynced: Vec<Change>,
}

/// Gives `path` to a file, which loses any other name in the same step, or takes it away.
struct Change {
    path: PathBuf,
    inode: SharedInode,
    is_removal: bool,
}

impl Change {
    fn apply(self, entries: &mut Entries) {
        entries.retain(|_, inode| !Arc::ptr_eq(inode, &self.inode));
        if self.is_removal {
            entries.remove(&self.path);
        } else {
            entries.insert(self.path, self.inode);
        }
    }
}

impl Names {
    pub fn find(&self, path: &Path) -> io::Result<SharedInode> {
        Ok(self.cached.get(path).ok_or(ErrorKind::NotFound)?.clone())
    }

    pub fn require_folder(&self, folder: &Path) -> io::Result<()> {
        if folder.file_name().is_none() || self.folders.contains(folder) {
            return Ok(());
        }
        Err(ErrorKind::NotFound.into())
    }

    pub fn create(&mut self, path: &Path) -> io::Result<SharedInode> {
        if let Some(inode) = self.cached.get(path) {
            lock(inode).truncate();
            return Ok(inode.clone());
        }
        let inode = SharedInode::default();
        self.link(path, inode.clone())?;
        Ok(inode)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.link(to, self.find(from)?)?;
        if from != to {
            self.cached.remove(from);
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let inode = self.cached.remove(path).ok_or(ErrorKind::NotFound)?;
        self.unsynced.push(Change { path: path.to_owned(), inode, is_removal: true });
        Ok(())
    }

    pub fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.require_folder(folder)?;
        let paths = self.cached.keys().chain(&self.folders);
        let children = paths.filter(|path| path.parent() == Some(folder));
        let names = children.filter_map(|path| path.file_name());
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn create_folder(&mut self, folder: &Path) -> io::Result<()> {
        if folder.ancestors().any(|path| self.cached.contains_key(path)) {
            return Err(ErrorKind::NotADirectory.into());
        }
        self.folders.extend(folder.ancestors().map(Path::to_owned));
        Ok(())
    }

    pub fn sync_folder(&mut self, folder: &Path) {
        for change in std::mem::take(&mut self.unsynced) {
            if change.path.parent() != Some(folder) {
                self.unsynced.push(change);
                continue;
            }
            // The file came from another folder: what it was called there no longer matters.
            self.unsynced.retain(|earlier| !Arc::ptr_eq(&earlier.inode, &change.inode));
            change.apply(&mut self.durable);
        }
    }

    pub fn sync_all(&mut self) {
        self.cached.values().for_each(|inode| lock(inode).sync());
        self.unsynced.clear();
        self.durable = self.cached.clone();
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        let chance = [0.0, 0.5, 0.5, 1.0][rng.usize(..4)];
        for change in self.unsynced.drain(..) {
            if rng.f64() < chance {
                change.apply(&mut self.durable);
            }
        }
        self.cached = self.durable.clone();
        for (path, inode) in &self.cached {
            let mut inode = lock(inode);
            inode.path.clone_from(path);
            inode.lose_power(rng);
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.cached.values().map(|inode| lock(inode).size()).sum()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.cached.keys().cloned().collect()
    }

    fn link(&mut self, path: &Path, inode: SharedInode) -> io::Result<()> {
        if self.folders.contains(path) {
            return Err(ErrorKind::IsADirectory.into());
        }
        self.require_folder(path.parent().ok_or(ErrorKind::IsADirectory)?)?;
        lock(&inode).path = path.to_owned();
        self.cached.insert(path.to_owned(), inode.clone());
        self.unsynced.push(Change { path: path.to_owned(), inode, is_removal: false });
        Ok(())
    }
}
