//! The ledger's state on disk, in an `lsm-tree` with no log and no memtable.
//!
//! - A commit is one bulk ingestion: a sorted run of tables, then a manifest that names them.
//! - Reads go through a [`View`] and never through the tree, which holds its lock across fsyncs.
//! - Runs are merged by size ([`policy`]), which writes random keys far less often than levelling.
//! - A merge turns an expired value into a tombstone, so that no older value shows through.
//! - A failed write leaves the last manifest in force, and its files are removed.

mod expiry;
mod files;
mod filter;
mod policy;
mod snapshot;
#[cfg(test)]
mod tests;
mod view;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use bidtally_expr::Nanos;
use bidtally_ledger::{Store, Visit};
use lsm_tree::compaction::{CompactionStrategy, MoveDown, PullDown};
use lsm_tree::config::{BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry};
use lsm_tree::config::{PartitioningPolicy, PinningPolicy, RestartIntervalPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, DescriptorTable};
use lsm_tree::{SeqNo, SequenceNumberCounter, TableId};

use crate::{Disk, RealDisk, lock};
use expiry::Expiry;
use policy::{Level, Merge};
use view::View;

/// The kind of error that no retry can mend.
pub const IN_DOUBT: ErrorKind = ErrorKind::StaleNetworkFileHandle;

/// A merge opens one more for each run that it reads.
const OPEN_TABLES_MAX: usize = 256;

/// A lookup asks the filter of every run, and each wrong answer costs the read of a block.
const FILTER_BITS_PER_KEY: f32 = 13.0;

/// Readers keep a view for a slice of events. A scan may keep it for much longer.
const READERS_WAIT_MAX: Duration = Duration::from_millis(50);

/// The part of the cache, in eighths, that holds filters. Blocks have the system's cache too.
const FILTER_EIGHTHS: usize = 6;

/// A [`Store`] in a folder of its own. The caller keeps other processes out.
pub struct DiskStore {
    folder: PathBuf,
    tree: AnyTree,
    filter_bytes_max: usize,
    view: RwLock<Arc<View>>,
    expiry: Expiry,
    /// Held to add a run to level 0, or to merge its runs.
    level_zero: Mutex<()>,
    tidying: Mutex<()>,
    refreshing: Mutex<()>,
    /// Shared by all that use files which the manifest may not name.
    using_files: RwLock<()>,
    has_strays: AtomicBool,
    /// A manifest was put in place but not synced, so only a restart can say which is in force.
    is_in_doubt: AtomicBool,
}

impl DiskStore {
    /// Opens the store in `folder`, or makes one. Filters and blocks share `cache_bytes`: a key's
    /// filter takes 13 bits, and without it a miss reads a block.
    pub fn open(folder: &Path, cache_bytes: usize) -> io::Result<DiskStore> {
        Self::open_unnamed(folder, cache_bytes).map_err(|cause| files::named(folder, cause))
    }

    fn open_unnamed(folder: &Path, cache_bytes: usize) -> lsm_tree::Result<DiskStore> {
        RealDisk.create_folder(folder)?;
        files::check(folder)?;
        files::remove_temporary(folder)?;
        let filter_bytes_max = cache_bytes / 8 * FILTER_EIGHTHS;
        let cache = Cache::with_capacity_bytes((cache_bytes - filter_bytes_max) as u64);
        let (expiry, commits) = (Expiry::default(), SequenceNumberCounter::default());
        let bits = BloomConstructionPolicy::BitsPerKey(FILTER_BITS_PER_KEY);
        let tree = Config::new(folder, commits.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(cache))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_TABLES_MAX))))
            .data_block_restart_interval_policy(RestartIntervalPolicy::all(8))
            .index_block_partitioning_policy(PartitioningPolicy::all(true))
            .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(bits)))
            .filter_block_partitioning_policy(PartitioningPolicy::all(false))
            .filter_block_pinning_policy(PinningPolicy::disabled())
            .with_compaction_filter_factory(Some(Arc::new(expiry.clone())))
            .open()?;
        commits.set(tree.get_highest_persisted_seqno().map_or(0, |highest| highest + 1));
        let store = DiskStore {
            folder: folder.into(),
            tree,
            filter_bytes_max,
            view: RwLock::new(Arc::new(View::empty(folder))),
            expiry,
            level_zero: Mutex::default(),
            tidying: Mutex::default(),
            refreshing: Mutex::default(),
            using_files: RwLock::default(),
            has_strays: AtomicBool::new(false),
            is_in_doubt: AtomicBool::new(false),
        };
        store.refresh()?;
        Ok(store)
    }

    fn view(&self) -> RwLockReadGuard<'_, Arc<View>> {
        self.view.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows readers the tree as it is. Unless both fit, old filters go before new ones come.
    fn refresh(&self) -> lsm_tree::Result<()> {
        let _refreshing = lock(&self.refreshing);
        let show = |view: View| {
            let mut shown = self.view.write().unwrap_or_else(PoisonError::into_inner);
            let old = std::mem::replace(&mut *shown, Arc::new(view));
            // Dropping a view removes files, which no reader should wait for.
            drop(shown);
            let deadline = Instant::now() + READERS_WAIT_MAX;
            while Arc::strong_count(&old) > 1 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        let view = self.view().advanced_to(&self.tree, self.filter_bytes_max);
        let old_bytes = self.view().filter_bytes();
        if old_bytes + view.unread_filter_bytes() > self.filter_bytes_max {
            show(view.clone());
        }
        show(view.with_filters()?);
        Ok(())
    }

    /// Runs something that writes files, and clears up if it fails.
    fn write<T>(&self, work: impl FnOnce() -> lsm_tree::Result<T>) -> io::Result<T> {
        let using_files = self.using_files.read().unwrap_or_else(PoisonError::into_inner);
        let result = match self.is_in_doubt.load(Ordering::SeqCst) {
            true => {
                Err(io::Error::new(IN_DOUBT, "a sync failed, so the process must restart").into())
            }
            false => work(),
        };
        if result.is_err() {
            // This lock keeps another writer from being between the file and the memory.
            let manifests = self.tree.get_version_history_lock();
            let on_disk = files::manifest_in_force(&self.folder).ok().map(|(number, _)| number);
            drop(manifests);
            if on_disk.is_some_and(|number| number > self.tree.current_version().id()) {
                self.is_in_doubt.store(true, Ordering::SeqCst);
            }
            self.has_strays.store(true, Ordering::SeqCst);
        }
        drop(using_files);
        self.remove_strays();
        result.map_err(|cause| files::named(&self.folder, cause))
    }

    /// Waits for no one: if files are in use, the next write to end tries again.
    fn remove_strays(&self) {
        if !self.has_strays.load(Ordering::SeqCst) {
            return;
        }
        let Ok(_alone) = self.using_files.try_write() else { return };
        if self.is_in_doubt.load(Ordering::SeqCst) {
            return;
        }
        let mut used: Vec<TableId> = self.view().table_ids().collect();
        used.extend(self.tree.current_version().iter_tables().map(|table| table.id()));
        let removed = files::remove_tables_but(&self.folder, &used);
        self.has_strays.store(removed.is_err(), Ordering::SeqCst);
    }

    fn ingest(&self, fill: &mut dyn FnMut(Visit) -> io::Result<()>) -> lsm_tree::Result<()> {
        // An ingestion makes its file at once, and leaves it behind if nothing is written.
        let (mut ingestion, mut last_key) = (None, Vec::new());
        fill(&mut |key, value| {
            if key <= &last_key[..] || key.len() > usize::from(u16::MAX) {
                let cause = "keys must ascend, and have 1 to 65,535 bytes";
                return Err(io::Error::new(ErrorKind::InvalidInput, cause));
            }
            key.clone_into(&mut last_key);
            let ingestion = match &mut ingestion {
                Some(ingestion) => ingestion,
                None => ingestion.insert(self.tree.ingestion().map_err(files::to_io)?),
            };
            match value {
                [] => ingestion.write_tombstone(key).map_err(files::to_io),
                _ => ingestion.write(key, value).map_err(files::to_io),
            }
        })?;
        ingestion.map_or(Ok(()), |ingestion| ingestion.finish())
    }

    fn levels(&self) -> Vec<Level> {
        let version = self.tree.current_version();
        let levels = version.iter_levels();
        levels.map(|level| Level { runs: level.run_count(), bytes: level.size() }).collect()
    }

    fn compact(&self, strategy: impl CompactionStrategy + 'static) -> lsm_tree::Result<()> {
        self.tree.compact(Arc::new(strategy), SeqNo::MAX)?;
        self.refresh()
    }

    /// Makes one run of level 0's, below it, if there are `runs_min` and a level is free.
    fn empty_level_zero(&self, runs_min: usize) -> lsm_tree::Result<bool> {
        let _level_zero = lock(&self.level_zero);
        let levels = self.levels();
        match policy::free_level(&levels).filter(|_| levels[0].runs >= runs_min) {
            Some(free) => self.compact(PullDown(0, free)).map(|()| true),
            None => Ok(false),
        }
    }

    /// A merge reads at most two levels, so the runs are first gathered in one, oldest first.
    fn merge(&self, merge: &Merge, levels: &[Level]) -> lsm_tree::Result<()> {
        for from in (merge.from..merge.into).rev() {
            match levels[usize::from(from)].runs {
                0 => {}
                1 => self.compact(MoveDown(from, merge.into))?,
                // A move would take overlapping runs for one.
                _ => self.compact(PullDown(from, merge.into))?,
            }
        }
        self.compact(PullDown(merge.into, merge.into))
    }
}

impl Store for DiskStore {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> io::Result<bool> {
        bidtally_ledger::View::get(&**self.view(), key, value)
    }

    fn view(&self) -> Option<Arc<dyn bidtally_ledger::View>> {
        Some(DiskStore::view(self).clone())
    }

    fn scan(&self, prefix: &[u8], visit: Visit) -> io::Result<()> {
        let _using_files = self.using_files.read().unwrap_or_else(PoisonError::into_inner);
        let view = self.view().clone();
        for entry in view.scan(prefix) {
            let (key, value) = entry.map_err(|cause| files::named(&self.folder, cause))?;
            visit(&key, &value)?;
        }
        Ok(())
    }

    fn commit(
        &self,
        forgotten: Nanos,
        fill: &mut dyn FnMut(Visit) -> io::Result<()>,
    ) -> io::Result<()> {
        self.write(|| {
            let _level_zero = lock(&self.level_zero);
            if self.tree.l0_run_count() >= policy::LEVEL_ZERO_RUNS_MAX {
                self.compact(PullDown(0, 0))?;
            }
            self.ingest(fill)?;
            self.refresh()?;
            self.expiry.forget(forgotten);
            Ok(())
        })
    }

    fn tidy(&self) -> io::Result<bool> {
        let _tidying = lock(&self.tidying);
        self.write(|| {
            let forgotten = self.expiry.forgotten();
            let is_sweep = self.expiry.is_sweep_due(self.view().oldest_written_at());
            let runs_min = if is_sweep { 1 } else { policy::LEVEL_ZERO_RUNS };
            if self.empty_level_zero(runs_min)? && !is_sweep {
                return Ok(true);
            }
            let levels = self.levels();
            let Some(merge) = policy::next_merge(&levels, is_sweep) else { return Ok(false) };
            self.merge(&merge, &levels)?;
            if usize::from(merge.into) == levels.len() - 1 {
                self.expiry.swept(forgotten);
            }
            Ok(true)
        })
    }
}
