//! Accounts or campaigns in memory: found by id, listed in order, and saved when they changed.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::ops::{Bound, Index, Range};
use std::sync::Arc;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// Items are numbered in the order of their making, and never removed. In books that were split,
/// the numbers of those that went to other partitions are vacant.
///
/// Each item is in one shard, and shards can be [lent](Self::lend) to another thread.
pub struct Roster<T> {
    names: Arc<Names>,
    shards: Vec<Shard<T>>,
}

#[derive(Clone)]
struct Names {
    /// By number.
    places: Vec<Place>,
    numbers: HashTable<Numbered>,
    seed: u64,
    ids: BTreeSet<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    shard: u32,
    index: u32,
}

const VACANT: Place = Place { shard: u32::MAX, index: 0 };

struct Shard<T> {
    items: Vec<T>,
    /// Both by index.
    is_dirty: Vec<bool>,
    dirty: VecDeque<u32>,
}

/// An id is known by its hash under the ledger's secret seed, as the keys of records are. So neither
/// a search nor the table's growth has to fetch any id from memory.
#[derive(Clone)]
struct Numbered {
    hash: [u64; 2],
    number: u32,
}

impl Names {
    #[inline]
    fn hash(&self, id: &str) -> [u64; 2] {
        let hash = xxh3_128_with_seed(id.as_bytes(), self.seed);
        [hash as u64, (hash >> 64) as u64]
    }
}

fn empty_shards<T>(count: usize) -> Vec<Shard<T>> {
    let empty = |_| Shard { items: Vec::new(), is_dirty: Vec::new(), dirty: VecDeque::new() };
    (0..count).map(empty).collect()
}

impl<T> Roster<T> {
    pub fn new(seed: u64, shards: usize) -> Self {
        let (places, numbers, ids) = Default::default();
        let names = Names { places, numbers, seed, ids };
        Self { names: Arc::new(names), shards: empty_shards(shards) }
    }

    /// The next one's number.
    pub fn len(&self) -> u32 {
        self.names.places.len() as u32
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Passes over the next number.
    pub fn push_vacancy(&mut self) {
        Arc::make_mut(&mut self.names).places.push(VACANT);
    }

    #[inline]
    fn place(&self, number: u32) -> (usize, usize) {
        let Place { shard, index } = self.names.places[number as usize];
        (shard as usize, index as usize)
    }

    #[inline]
    pub fn shard_of(&self, number: u32) -> usize {
        self.place(number).0
    }

    /// Whether an item has this number.
    #[inline]
    pub fn has(&self, number: u32) -> bool {
        self.names.places.get(number as usize).is_some_and(|&place| place != VACANT)
    }

    pub fn push(&mut self, id: Arc<str>, shard: usize, item: T) {
        let (names, Shard { items, is_dirty, .. }) =
            (Arc::make_mut(&mut self.names), &mut self.shards[shard]);
        let (hash, number) = (names.hash(&id), names.places.len() as u32);
        names.numbers.insert_unique(hash[0], Numbered { hash, number }, |other| other.hash[0]);
        names.ids.insert(id);
        names.places.push(Place { shard: shard as u32, index: items.len() as u32 });
        items.push(item);
        is_dirty.push(false);
    }

    #[inline]
    pub fn find(&self, id: &str) -> Option<u32> {
        let hash = self.names.hash(id);
        self.names.numbers.find(hash[0], |other| other.hash == hash).map(|found| found.number)
    }

    pub fn ids(&self) -> &BTreeSet<Arc<str>> {
        &self.names.ids
    }

    /// For a change that the next checkpoint must save.
    #[inline]
    pub fn edit(&mut self, number: u32) -> &mut T {
        let (shard, index) = self.place(number);
        let Shard { items, is_dirty, dirty } = &mut self.shards[shard];
        if !is_dirty[index] {
            is_dirty[index] = true;
            dirty.push_back(index as u32);
        }
        &mut items[index]
    }

    /// For a change that may be lost: of a cache, or of a pacer.
    #[inline]
    pub fn cached(&mut self, number: u32) -> &mut T {
        let (shard, index) = self.place(number);
        &mut self.shards[shard].items[index]
    }

    pub fn dirty_count(&self) -> usize {
        self.shards.iter().map(|shard| shard.dirty.len()).sum()
    }

    pub fn save_dirty(&mut self, save: impl FnMut(&mut T)) {
        self.save_oldest(self.dirty_count(), save);
    }

    /// Saves `count` items: in each shard, those that have been dirty the longest.
    pub fn save_oldest(&mut self, mut count: usize, mut save: impl FnMut(&mut T)) {
        let mut left = self.dirty_count();
        for Shard { items, is_dirty, dirty } in &mut self.shards {
            let own = (count * dirty.len()).div_ceil(left.max(1));
            (count, left) = (count - own, left - dirty.len());
            for index in dirty.drain(..own) {
                is_dirty[index as usize] = false;
                save(&mut items[index as usize]);
            }
        }
    }

    /// Moves some shards to a roster that has only those, until they are taken back.
    pub fn lend(&mut self, shards: Range<usize>) -> Self {
        let mut lent = Self { names: self.names.clone(), shards: empty_shards(self.shards.len()) };
        self.exchange(&mut lent, shards);
        lent
    }

    /// Swaps some shards with another roster's.
    pub fn exchange(&mut self, other: &mut Self, shards: Range<usize>) {
        shards.for_each(|shard| mem::swap(&mut self.shards[shard], &mut other.shards[shard]));
    }
}

impl<T> Index<u32> for Roster<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        let (shard, index) = self.place(number);
        &self.shards[shard].items[index]
    }
}

/// Up to `limit` ids beyond `after`, and the last of them if more follow.
pub fn page(
    ids: &BTreeSet<Arc<str>>,
    after: Option<&str>,
    limit: usize,
) -> (Vec<Arc<str>>, Option<String>) {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    let mut rest = ids.range::<str, _>((start, Bound::Unbounded));
    let page: Vec<_> = rest.by_ref().take(limit.max(1)).cloned().collect();
    let next = rest.next().and(page.last()).map(|last| last.to_string());
    (page, next)
}
