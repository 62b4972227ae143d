//! Accounts or campaigns in memory: found by id, listed in order, and saved when they changed.

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::{Bound, Index};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

const VACANT: u32 = u32::MAX;

/// Items are numbered in the order of their making, and never removed. In books that were split,
/// the numbers of those that went to other shards are vacant.
pub struct Roster<T> {
    items: Vec<T>,
    /// Where each number's item is, up to the last vacant number.
    places: Vec<u32>,
    vacancies: u32,
    numbers: HashTable<Numbered>,
    hasher: FixedState,
    ids: BTreeSet<Arc<str>>,
    /// Both by place.
    is_dirty: Vec<bool>,
    dirty: VecDeque<u32>,
}

/// It keeps its hash, so that the table can grow without reading every id, which would stall.
struct Numbered {
    id: Arc<str>,
    number: u32,
    hash: u32,
}

/// The table uses both ends of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<T> Roster<T> {
    pub fn new(seed: u64) -> Self {
        Self {
            items: Vec::new(),
            places: Vec::new(),
            vacancies: 0,
            numbers: HashTable::new(),
            hasher: FixedState::with_seed(seed),
            ids: BTreeSet::new(),
            is_dirty: Vec::new(),
            dirty: VecDeque::new(),
        }
    }

    /// The next one's number.
    pub fn len(&self) -> u32 {
        self.items.len() as u32 + self.vacancies
    }

    /// Passes over the next number.
    pub fn push_vacancy(&mut self) {
        let unplaced = self.places.len() as u32 - self.vacancies..self.items.len() as u32;
        self.places.extend(unplaced.chain([VACANT]));
        self.vacancies += 1;
    }

    #[inline]
    fn place(&self, number: u32) -> usize {
        self.places.get(number as usize).map_or_else(|| number - self.vacancies, |&at| at) as usize
    }

    /// Whether an item has this number.
    #[inline]
    pub fn has(&self, number: u32) -> bool {
        self.place(number) < self.items.len()
    }

    pub fn push(&mut self, id: Arc<str>, item: T) {
        let hash = self.hasher.hash_one(&*id) as u32;
        let numbered = Numbered { id: id.clone(), number: self.len(), hash };
        self.numbers.insert_unique(widen(hash), numbered, |other| widen(other.hash));
        self.ids.insert(id);
        self.items.push(item);
        self.is_dirty.push(false);
    }

    #[inline]
    pub fn find(&self, id: &str) -> Option<u32> {
        let hash = self.hasher.hash_one(id) as u32;
        self.numbers.find(widen(hash), |other| *other.id == *id).map(|found| found.number)
    }

    pub fn ids(&self) -> &BTreeSet<Arc<str>> {
        &self.ids
    }

    /// For a change that the next checkpoint must save.
    #[inline]
    pub fn edit(&mut self, number: u32) -> &mut T {
        let place = self.place(number);
        if !std::mem::replace(&mut self.is_dirty[place], true) {
            self.dirty.push_back(place as u32);
        }
        &mut self.items[place]
    }

    /// For a change that may be lost: of a cache, or of a pacer.
    #[inline]
    pub fn cached(&mut self, number: u32) -> &mut T {
        let place = self.place(number);
        &mut self.items[place]
    }

    pub fn dirty_count(&self) -> usize {
        self.dirty.len()
    }

    pub fn save_dirty(&mut self, save: impl FnMut(&mut T)) {
        self.save_oldest(self.dirty.len(), save);
    }

    /// Saves the `count` items that have been dirty the longest.
    pub fn save_oldest(&mut self, count: usize, mut save: impl FnMut(&mut T)) {
        for place in self.dirty.drain(..count) {
            self.is_dirty[place as usize] = false;
            save(&mut self.items[place as usize]);
        }
    }
}

impl<T> Index<u32> for Roster<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[self.place(number)]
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
