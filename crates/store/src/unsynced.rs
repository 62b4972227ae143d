//! A disk that skips every fsync, for files that no start will read.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::{Disk, File};

/// Another disk, less its durability.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unsynced<D>(pub D);

struct UnsyncedFile(Arc<dyn File>);

impl<D: Disk> Disk for Unsynced<D> {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(UnsyncedFile(self.0.create(path)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.0.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.0.list(folder)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.create_folder(folder)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, folder: &Path, wait: bool) -> io::Result<Box<dyn Send + Sync>> {
        self.0.lock(folder, wait)
    }
}

impl File for UnsyncedFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(offset, buffer)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn tag(&self) -> io::Result<String> {
        self.0.tag()
    }

    fn reserve(&self, len: u64) -> io::Result<()> {
        self.0.reserve(len)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
