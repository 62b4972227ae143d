//! A seeded disk in memory that knows what is durable, and fails on demand.

mod inode;
mod names;
mod operations;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::{fmt, io};

use fastrand::Rng;

use crate::lock;
use names::Names;

/// A disk for simulations. Clones share it. The same seed and calls give the same outcome.
///
/// File data, file sizes and folder entries each have a cached state, which reads see, and a
/// durable one, which only a sync is sure to advance.
///
/// ```
/// use bidtally_store::{Disk, SimDisk};
///
/// let disk = SimDisk::new(1);
/// disk.set_capacity(Some(4));
/// let file = disk.create("file".as_ref())?;
/// assert_eq!(file.reserve(5).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct SimDisk(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    unlocked: Condvar,
}

struct State {
    rng: Rng,
    names: Names,
    locked: BTreeSet<PathBuf>,
    /// Rises with each crash. Handles and locks of an earlier life are void.
    life: u64,
    operations: u64,
    dies_at_operation: Option<u64>,
    write_failure_chance: f64,
    sync_failure_chance: f64,
    capacity_bytes: Option<u64>,
    skipped_syncs: Option<String>,
}

impl SimDisk {
    /// An empty disk with no faults.
    pub fn new(seed: u64) -> Self {
        let state = State {
            rng: Rng::with_seed(seed),
            names: Names::default(),
            locked: BTreeSet::new(),
            life: 0,
            operations: 0,
            dies_at_operation: None,
            write_failure_chance: 0.0,
            sync_failure_chance: 0.0,
            capacity_bytes: None,
            skipped_syncs: None,
        };
        Self(Arc::new(Shared { state: Mutex::new(state), unlocked: Condvar::new() }))
    }

    /// Ends the process: handles and locks become void, and the cache stays as it is.
    ///
    /// This clears [`die_after`](Self::die_after). Other faults stay set.
    pub fn kill(&self) {
        self.state().end_life();
        self.0.unlocked.notify_all();
    }

    /// As [`kill`](Self::kill), and also drops, keeps or tears all that is not synced.
    pub fn power_loss(&self) {
        let state = &mut *self.state();
        state.end_life();
        state.names.lose_power(&mut state.rng);
        self.0.unlocked.notify_all();
    }

    /// Sets the chance that a write fails, perhaps partly applied. Creating, reserving, renaming
    /// and removing fail as often, with no effect.
    pub fn fail_writes(&self, chance: f64) {
        self.state().write_failure_chance = chance;
    }

    /// Sets the chance that a sync fails. As on Linux, the file's dirty data then stays readable
    /// but may never become durable, whatever later syncs say.
    pub fn fail_syncs(&self, chance: f64) {
        self.state().sync_failure_chance = chance;
    }

    /// Limits the sum of file sizes. Space that a file already has stays writable.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state().capacity_bytes = bytes;
    }

    /// Lets `operations` more succeed, then fails all until the next kill or power loss.
    pub fn die_after(&self, operations: u64) {
        let mut state = self.state();
        state.dies_at_operation = Some(state.operations.saturating_add(operations));
    }

    /// Whether an operation has failed because of [`die_after`](Self::die_after).
    pub fn is_dead(&self) -> bool {
        self.state().is_dead()
    }

    /// Makes syncs of files and folders whose path contains `text` succeed and do nothing.
    pub fn skip_syncs(&self, text: Option<&str>) {
        self.state().skipped_syncs = text.map(str::to_owned);
    }

    /// Inverts one byte of a file, both cached and durable.
    pub fn flip_byte(&self, path: &Path, offset: u64) -> io::Result<()> {
        let inode = self.state().names.find(path)?;
        lock(&inode).flip_byte(offset)
    }

    /// The sum of file sizes, reserved space included.
    pub fn used_bytes(&self) -> u64 {
        self.state().names.used_bytes()
    }

    /// The number of operations tried so far.
    pub fn operations(&self) -> u64 {
        self.state().operations
    }

    /// The path of every file, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        self.state().names.files()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SimDisk").finish_non_exhaustive()
    }
}

impl State {
    fn is_dead(&self) -> bool {
        self.dies_at_operation.is_some_and(|last| self.operations > last)
    }

    fn end_life(&mut self) {
        self.life += 1;
        self.locked.clear();
        self.dies_at_operation = None;
    }
}
