//! Accounts or campaigns in memory: found by id, listed in order, and saved when they changed.

use std::collections::BTreeSet;
use std::ops::{Bound, Index};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

const VACANT: u32 = u32::MAX;

/// Items are numbered in the order of their making, and never removed. In books that were split,
/// the numbers of those that went to other shards are vacant.
pub struct Roster<T> {
    items: Vec<T>,
    /// Where each number's item is, up to the last vacant number.
    places: Vec<u32>,
    vacancies: u32,
    numbers: HashMap<Arc<str>, u32, FixedState>,
    ids: BTreeSet<Arc<str>>,
    /// Both by place.
    is_dirty: Vec<bool>,
    dirty: Vec<u32>,
}

impl<T> Roster<T> {
    pub fn new(seed: u64) -> Self {
        Self {
            items: Vec::new(),
            places: Vec::new(),
            vacancies: 0,
            numbers: HashMap::with_hasher(FixedState::with_seed(seed)),
            ids: BTreeSet::new(),
            is_dirty: Vec::new(),
            dirty: Vec::new(),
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
        self.numbers.insert(id.clone(), self.len());
        self.ids.insert(id);
        self.items.push(item);
        self.is_dirty.push(false);
    }

    #[inline]
    pub fn find(&self, id: &str) -> Option<u32> {
        self.numbers.get(id).copied()
    }

    pub fn ids(&self) -> &BTreeSet<Arc<str>> {
        &self.ids
    }

    /// For a change that the next checkpoint must save.
    #[inline]
    pub fn edit(&mut self, number: u32) -> &mut T {
        let place = self.place(number);
        if !std::mem::replace(&mut self.is_dirty[place], true) {
            self.dirty.push(place as u32);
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

    pub fn save_dirty(&mut self, mut save: impl FnMut(&mut T)) {
        for place in self.dirty.drain(..) {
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
