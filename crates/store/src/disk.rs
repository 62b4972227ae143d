//! The few file operations that durable state is built from.

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

/// A file system. A new, renamed or removed name is durable only once its folder is synced.
///
/// Errors do not name the path: the caller adds it, with what it was doing.
pub trait Disk: Send + Sync + Debug {
    /// Makes an empty file to write and read, truncating any that has the name.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// The same, for a file that is written in order from its start, and synced after each write.
    /// More zeros than were reserved may end it.
    fn create_log(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.create(path)
    }

    /// Opens a file to read.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Renames a file atomically, replacing any at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file. Open handles can still read it.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// The same, for one of a series. It may pause afterwards, to let others use the disk.
    fn remove_paced(&self, path: &Path) -> io::Result<()> {
        self.remove(path)
    }

    /// The sorted names of a folder's files and folders.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// Makes a folder and its parents, durably, unless they exist.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// Makes a folder's names durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// The file system that holds a folder, if one sync of it can stand for a sync of each file.
    fn file_system(&self, _folder: &Path) -> Option<Box<dyn FileSystem>> {
        None
    }

    /// Locks a folder until the result is dropped or the process ends.
    ///
    /// Fails with [`io::ErrorKind::WouldBlock`] if the lock is held and `wait` is false.
    fn lock(&self, folder: &Path, wait: bool) -> io::Result<Box<dyn Send + Sync>>;
}

/// Makes many changes durable at once. Open it before making them, so that it hears of any that fail.
pub trait FileSystem {
    /// Makes a folder and its parents, unless they exist. The next sync makes them durable.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    /// Makes every file and name on it durable, whoever wrote them.
    fn sync(&self) -> io::Result<()>;
}

/// An open file. It has no cursor, so threads can share it.
pub trait File: Send + Sync {
    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Fills `buffer` and returns the count, which is short only at the end of the file.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// The same, but it may fail with [`io::ErrorKind::WouldBlock`] and not wait for the device.
    fn read_cached_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(offset, buffer)
    }

    /// The length in bytes, reserved space included.
    fn size(&self) -> io::Result<u64>;

    /// Tells a finished file from any other that has had its name. A rename does not change it.
    fn tag(&self) -> io::Result<String>;

    /// Grows the file with zeros to at least `len` bytes, so that writes below `len` find space.
    fn reserve(&self, len: u64) -> io::Result<()>;

    /// Makes data and size durable. After an error, a later success does not cover earlier writes.
    fn sync(&self) -> io::Result<()>;
}
