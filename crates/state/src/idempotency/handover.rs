//! Passes a drained edge's keys to another edge.
//!
//! Only hashes are stored, and each data folder has its own seed. So the heir keeps them in slices
//! of their own, with that seed, and hashes a key once more for each when it is asked about it.

use super::{Claim, KeyRecord, Keys, Reads, hash_with};
use crate::Error;

/// The keys in one page: half a MiB of them.
const PAGE_KEYS: u32 = if cfg!(test) { 7 } else { 16 << 10 };

/// Some keys on their way to another edge.
pub struct KeyPage {
    seed: u64,
    records: Vec<KeyRecord>,
}

/// Where the next page starts. The default is the oldest key.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageCursor {
    slice: u64,
    place: u32,
}

impl KeyPage {
    /// The seed, little-endian, and then the records as a slice's file has them.
    pub fn encode(&self) -> Vec<u8> {
        let records = self.records.iter().flat_map(KeyRecord::encode);
        self.seed.to_le_bytes().into_iter().chain(records).collect()
    }

    /// `None` if it is damaged.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (seed, records) = bytes.split_first_chunk()?;
        let (records, []) = records.as_chunks() else { return None };
        let records = records.iter().map(|it| KeyRecord::decode(it).ok()).collect::<Option<_>>()?;
        Some(Self { seed: u64::from_le_bytes(*seed), records })
    }
}

impl Keys {
    /// The next stored keys, inherited ones included, or `None` after the last.
    pub fn page(&self, cursor: &mut PageCursor) -> Result<Option<KeyPage>, Error> {
        for slice in self.slices().iter().filter(|slice| slice.stored.number >= cursor.slice) {
            let stored = slice.stored;
            let first = if stored.number == cursor.slice { cursor.place } else { 0 };
            let end = stored.keys.min(first + PAGE_KEYS);
            if first < end {
                let records = slice.read(&self.files, first..end)?;
                *cursor = PageCursor { slice: stored.number, place: end };
                return Ok(Some(KeyPage { seed: stored.seed.unwrap_or(self.seed), records }));
            }
        }
        Ok(None)
    }

    /// Stores another edge's keys. They count once the manifest has been written.
    pub fn inherit(&self, mut page: KeyPage, running_ms: u64) -> Result<(), Error> {
        self.store_under(Some(page.seed), &mut page.records, running_ms)
    }

    /// What [`claim`](Self::claim) would say, but it claims nothing and knows inherited keys too.
    pub fn recall(&self, stream: &str, key: &[u8]) -> Result<Claim, Error> {
        let own = self.hash(stream, key);
        if let Some(record) = self.shard(own).get(&own) {
            return Ok(record.map_or(Claim::InFlight, Claim::Seen));
        }
        for slice in self.slices().iter().rev() {
            let hash = slice.stored.seed.map_or(own, |seed| hash_with(seed, stream, key));
            match slice.find(&self.files, hash, Reads::MayWait)? {
                Claim::New => {}
                other => return Ok(other),
            }
        }
        Ok(Claim::New)
    }

    pub fn is_empty(&self) -> bool {
        // Keys move from memory to the slices, so this order misses none.
        self.recent.iter().all(|shard| bidtally_store::lock(shard).is_empty())
            && self.stored().is_empty()
    }
}
