//! The simulated disk's operations, each passing through the faults that are set.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard, PoisonError};

use super::names::SharedInode;
use super::{SimDisk, State};
use crate::{Disk, File, FileSystem, lock};

impl State {
    fn count_operation(&mut self) -> io::Result<()> {
        self.operations += 1;
        if self.is_dead() { Err(crashed()) } else { Ok(()) }
    }

    fn roll_write(&mut self) -> io::Result<()> {
        if self.rng.f64() < self.write_failure_chance {
            return Err(io::Error::other("simulated write failure"));
        }
        Ok(())
    }

    fn roll_sync(&mut self) -> io::Result<()> {
        if self.rng.f64() < self.sync_failure_chance {
            return Err(io::Error::other("simulated sync failure"));
        }
        Ok(())
    }

    fn skips_sync(&self, path: &Path) -> bool {
        self.skipped_syncs.as_ref().is_some_and(|text| path.to_string_lossy().contains(text))
    }

    /// The greatest size that the free space lets a file have.
    fn size_max(&self, inode: &SharedInode) -> u64 {
        let Some(capacity) = self.capacity_bytes else { return u64::MAX };
        let free = capacity.saturating_sub(self.names.used_bytes());
        lock(inode).size().saturating_add(free)
    }
}

fn crashed() -> io::Error {
    io::Error::other("simulated crash")
}

impl SimDisk {
    fn begin(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.count_operation()?;
        Ok(state)
    }

    fn begin_change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.begin()?;
        state.roll_write()?;
        Ok(state)
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.begin_change()?;
        let inode = state.names.create(path)?;
        Ok(Arc::new(SimFile { disk: self.clone(), life: state.life, inode, writable: true }))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let state = self.begin()?;
        let inode = state.names.find(path)?;
        Ok(Arc::new(SimFile { disk: self.clone(), life: state.life, inode, writable: false }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.begin_change()?.names.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.begin_change()?.names.remove(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.begin()?.names.list(folder)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.begin_change()?.names.create_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut state = self.begin()?;
        state.names.require_folder(folder)?;
        if !state.skips_sync(folder) {
            state.roll_sync()?;
            state.names.sync_folder(folder);
        }
        Ok(())
    }

    fn file_system(&self, _: &Path) -> Option<Box<dyn FileSystem>> {
        Some(Box::new(SimFileSystem(self.clone())))
    }

    fn lock(&self, folder: &Path, wait: bool) -> io::Result<Box<dyn Send + Sync>> {
        let mut state = self.begin()?;
        state.names.require_folder(folder)?;
        let life = state.life;
        while !state.locked.insert(folder.to_owned()) {
            if !wait {
                return Err(ErrorKind::WouldBlock.into());
            }
            state = self.0.unlocked.wait(state).unwrap_or_else(PoisonError::into_inner);
            if state.life != life {
                return Err(crashed());
            }
        }
        Ok(Box::new(SimLock { disk: self.clone(), life, folder: folder.to_owned() }))
    }
}

struct SimFileSystem(SimDisk);

impl FileSystem for SimFileSystem {
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.0.create_folder(folder)
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.begin()?;
        state.roll_sync()?;
        state.names.sync_all();
        Ok(())
    }
}

struct SimLock {
    disk: SimDisk,
    life: u64,
    folder: PathBuf,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        let mut state = self.disk.state();
        if state.life == self.life {
            state.locked.remove(&self.folder);
            self.disk.0.unlocked.notify_all();
        }
    }
}

struct SimFile {
    disk: SimDisk,
    life: u64,
    inode: SharedInode,
    writable: bool,
}

impl SimFile {
    fn begin(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.disk.state();
        if state.life != self.life {
            return Err(crashed());
        }
        state.count_operation()?;
        Ok(state)
    }

    fn begin_change(&self) -> io::Result<MutexGuard<'_, State>> {
        if !self.writable {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "opened only to read"));
        }
        self.begin()
    }
}

impl File for SimFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.begin_change()?;
        let room = state.size_max(&self.inode).saturating_sub(offset);
        let fitting = room.min(bytes.len() as u64) as usize;
        let outcome = state.roll_write();
        let applied = if outcome.is_ok() { fitting } else { state.rng.usize(..=fitting) };
        lock(&self.inode).write(offset, &bytes[..applied]);
        outcome?;
        if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let _state = self.begin()?;
        Ok(lock(&self.inode).read(offset, buffer))
    }

    fn size(&self) -> io::Result<u64> {
        let _state = self.begin()?;
        Ok(lock(&self.inode).size())
    }

    fn tag(&self) -> io::Result<String> {
        let _state = self.begin()?;
        Ok(lock(&self.inode).tag())
    }

    fn reserve(&self, len: u64) -> io::Result<()> {
        let mut state = self.begin_change()?;
        state.roll_write()?;
        if len > state.size_max(&self.inode) {
            return Err(ErrorKind::StorageFull.into());
        }
        lock(&self.inode).reserve(len);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.begin()?;
        let mut inode = lock(&self.inode);
        if state.skips_sync(&inode.path) {
            return Ok(());
        }
        let outcome = state.roll_sync();
        match outcome {
            Ok(()) => inode.sync(),
            Err(_) => inode.write_back_by_chance(&mut state.rng),
        }
        outcome
    }
}
