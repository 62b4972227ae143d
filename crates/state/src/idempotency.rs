//! Idempotency keys: which requests have been counted, and what their replies said.
//!
//! A key is claimed before its request is read, and confirmed once its journal entry is durable.
//! Until the next checkpoint it lives in memory, and the journal would restore it. The checkpoint
//! appends it to a [`Slice`] on disk, of which memory holds about five bytes a key, or nothing when
//! it is short.

mod handover;
mod index;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU128;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bidtally_store::waits::Wait;
use bidtally_store::{File, lock};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::Error;
use crate::folder::Files;
use crate::manifest::KeyFile;
pub use handover::{KeyPage, PageCursor};
use index::Index;
pub use slice::KeyRecord;
use slice::Slice;

/// What a key takes until it is stored: its record, and its share of two growing hash tables.
pub const RECENT_KEY_BYTES: usize = 192;
/// Ten minutes, and a margin for the coarseness of the running clock.
pub const KEEP_MS: u64 = 610_000;
const KEYS_KEPT: u64 = 10_000_000;
/// Keys are forgotten a slice at a time, so a slice takes keys for only this long.
const SLICE_MS: u64 = 60_000;
const SLICE_KEYS_MIN: u32 = 1 << 12;
const SHARDS: usize = 32;

pub type KeyHash = NonZeroU128;

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// The caller now holds the key, and must release or confirm it.
    New,
    /// Someone else holds it.
    InFlight,
    Seen(KeyRecord),
    /// Only the device can tell. This is an answer to [`Reads::OnlyCached`].
    Uncached,
}

/// Whether a search of the stored keys may wait for the device.
#[derive(Clone, Copy, Debug, Default)]
pub enum Reads {
    #[default]
    OnlyCached,
    MayWait,
}

impl Reads {
    fn fill(self, file: &dyn File, offset: u64, buffer: &mut [u8]) -> std::io::Result<usize> {
        match self {
            Self::OnlyCached => file.read_cached_at(offset, buffer),
            Self::MayWait => file.read_at(offset, buffer),
        }
    }
}

/// `None` marks a key that is claimed and not yet confirmed.
type Recent = HashMap<KeyHash, Option<KeyRecord>>;

pub struct Keys {
    files: Files,
    seed: u64,
    index_bytes_max: usize,
    recent: [Mutex<Recent>; SHARDS],
    /// Oldest first.
    slices: RwLock<VecDeque<Slice>>,
    /// When the newest slice was made, if it still takes keys. Whoever changes `slices` holds this.
    open_since_ms: Mutex<Option<u64>>,
}

impl Keys {
    /// No keys. `seed` must stay the same for the life of the data folder.
    pub fn new(files: Files, seed: u64, index_bytes_max: usize) -> Self {
        let (recent, slices, open_since_ms) = Default::default();
        Self { files, seed, index_bytes_max, recent, slices, open_since_ms }
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Reads a stored slice, which is newer than any before it.
    pub fn load(&self, stored: &KeyFile) -> Result<(), Error> {
        let slice = Slice::load(&self.files, stored)?;
        self.slices_mut().push_back(slice);
        self.fit_indexes(0)
    }

    /// The seed is secret, so nobody can make a key that collides with one of another stream.
    pub fn hash(&self, stream: &str, key: &[u8]) -> KeyHash {
        hash_with(self.seed, stream, key)
    }

    pub fn claim(&self, key: KeyHash, reads: Reads) -> Result<Claim, Error> {
        // A key enters a slice before it leaves its shard, so holding the shard misses none.
        let mut recent = self.shard(key);
        if let Some(record) = recent.get(&key) {
            return Ok(record.map_or(Claim::InFlight, Claim::Seen));
        }
        for slice in self.slices().iter().rev().filter(|slice| slice.stored.seed.is_none()) {
            match slice.find(&self.files, key, reads)? {
                Claim::New => {}
                other => return Ok(other),
            }
        }
        recent.insert(key, None);
        Ok(Claim::New)
    }

    pub fn release(&self, key: KeyHash) {
        self.shard(key).remove(&key);
    }

    pub fn confirm(&self, record: KeyRecord) {
        self.shard(record.key).insert(record.key, Some(record));
    }

    /// Makes keys durable, and takes those that it did out of `records`.
    pub fn store(&self, records: &mut Vec<KeyRecord>, running_ms: u64) -> Result<(), Error> {
        self.store_under(None, records, running_ms)
    }

    /// `seed` is that of another data folder, if the keys are inherited.
    fn store_under(
        &self,
        seed: Option<u64>,
        records: &mut Vec<KeyRecord>,
        running_ms: u64,
    ) -> Result<(), Error> {
        let mut open_since_ms = lock(&self.open_since_ms);
        while !records.is_empty() {
            // It stays closed after a failure: a later fsync would not cover the failed write.
            let since_ms = open_since_ms.take().filter(|since| running_ms < since + SLICE_MS);
            let takes_them = |slice: &Slice| slice.room() > 0 && slice.stored.seed == seed;
            let has_room = self.slices().back().is_some_and(takes_them);
            let since_ms = match since_ms.filter(|_| has_room) {
                Some(since_ms) => since_ms,
                None => self.start_slice(seed, records.len(), running_ms).map(|()| running_ms)?,
            };
            let count = self.append(records, running_ms)?;
            *open_since_ms = Some(since_ms);
            for record in records.drain(..count).filter(|_| seed.is_none()) {
                self.release(record.key);
            }
        }
        for shard in &self.recent {
            let mut shard = lock(shard);
            let kept = 4 * shard.len();
            shard.shrink_to(kept.max(1024));
        }
        Ok(())
    }

    fn start_slice(&self, seed: Option<u64>, waiting: usize, running_ms: u64) -> Result<(), Error> {
        // One that never took a key is left from a failure.
        if let Some(unused) = self.slices_mut().pop_back_if(|slice| slice.stored.keys == 0) {
            self.files.remove(unused.stored.number);
        }
        let before = self.slices().back().map_or(0, |slice| slice.stored.keys as usize);
        let wanted = (4 * before.max(waiting)).min(Index::keys_within(self.index_bytes_max / 2));
        let capacity = (wanted.min(Index::KEYS_MAX) as u32).max(SLICE_KEYS_MIN);
        self.fit_indexes(Index::bytes_for(capacity))?;
        let slice = Slice::create(&self.files, seed, capacity, running_ms)?;
        self.slices_mut().push_back(slice);
        Ok(())
    }

    /// Appends as many as fit to the newest slice, and returns how many.
    fn append(&self, records: &[KeyRecord], running_ms: u64) -> Result<usize, Error> {
        let Some(tail) = self.slices().back().map(Slice::tail) else { return Ok(0) };
        let records = &records[..records.len().min(tail.room)];
        tail.write(&self.files, records)?;
        // A few at a time, so that no lookup waits long.
        for few in records.chunks(512) {
            if let Some(slice) = self.slices_mut().back_mut() {
                slice.note(few, running_ms);
            }
        }
        Ok(records.len())
    }

    /// Moves the oldest indexes to disk until memory has room for `more_bytes`.
    fn fit_indexes(&self, more_bytes: usize) -> Result<(), Error> {
        loop {
            let slices = self.slices();
            let held: usize = slices.iter().map(|slice| slice.index.memory_bytes()).sum();
            let oldest = slices.iter().position(|slice| slice.index.memory_bytes() > 0);
            let Some(oldest) = oldest.filter(|_| held + more_bytes > self.index_bytes_max) else {
                return Ok(());
            };
            let on_disk = slices[oldest].index.to_disk(&self.files)?;
            drop(slices);
            self.slices_mut()[oldest].index = on_disk;
        }
    }

    /// Forgets old slices. Their files go once the manifest no longer lists them.
    pub fn expire(&self, running_ms: u64) {
        let Ok(_no_store) = self.open_since_ms.try_lock() else { return };
        let mut slices = self.slices_mut();
        // Inherited keys are older than their place here says, so they push no others out.
        let own_keys = |file: KeyFile| if file.seed.is_none() { u64::from(file.keys) } else { 0 };
        let mut keys: u64 = slices.iter().map(|slice| own_keys(slice.stored)).sum();
        while let Some(oldest) = slices.front().map(|slice| slice.stored) {
            keys -= own_keys(oldest);
            if running_ms < oldest.last_ms + KEEP_MS && keys < KEYS_KEPT {
                break;
            }
            slices.pop_front();
        }
    }

    /// What is durable, for the manifest.
    pub fn stored(&self) -> Vec<KeyFile> {
        self.slices().iter().map(|slice| slice.stored).filter(|file| file.keys > 0).collect()
    }

    fn shard(&self, key: KeyHash) -> MutexGuard<'_, Recent> {
        lock(&self.recent[(key.get() >> 96) as usize % SHARDS])
    }

    fn slices(&self) -> RwLockReadGuard<'_, VecDeque<Slice>> {
        let wait = || Wait::Lock.during(|| self.slices.read());
        self.slices.try_read().unwrap_or_else(|_| wait().unwrap_or_else(PoisonError::into_inner))
    }

    fn slices_mut(&self) -> RwLockWriteGuard<'_, VecDeque<Slice>> {
        self.slices.write().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash_with(seed: u64, stream: &str, key: &[u8]) -> KeyHash {
    let seed = xxh3_64_with_seed(stream.as_bytes(), seed);
    KeyHash::new(xxh3_128_with_seed(key, seed)).unwrap_or(KeyHash::MIN)
}
