//! Accounts or campaigns in memory: found by id, listed in order, and saved when they changed.

use std::collections::BTreeSet;
use std::ops::{Bound, Index};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

/// Items are numbered in the order of their making, and never removed.
pub struct Roster<T> {
    items: Vec<T>,
    numbers: HashMap<Arc<str>, u32, FixedState>,
    ids: BTreeSet<Arc<str>>,
    is_dirty: Vec<bool>,
    dirty: Vec<u32>,
}

impl<T> Roster<T> {
    pub fn new(seed: u64) -> Self {
        Self {
            items: Vec::new(),
            numbers: HashMap::with_hasher(FixedState::with_seed(seed)),
            ids: BTreeSet::new(),
            is_dirty: Vec::new(),
            dirty: Vec::new(),
        }
    }

    /// How many there are, which is also the next one's number.
    pub fn len(&self) -> u32 {
        self.items.len() as u32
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
        if !std::mem::replace(&mut self.is_dirty[number as usize], true) {
            self.dirty.push(number);
        }
        &mut self.items[number as usize]
    }

    /// For a change that may be lost: of a cache, or of a pacer.
    #[inline]
    pub fn cached(&mut self, number: u32) -> &mut T {
        &mut self.items[number as usize]
    }

    pub fn dirty_count(&self) -> usize {
        self.dirty.len()
    }

    pub fn save_dirty(&mut self, mut save: impl FnMut(&mut T)) {
        for number in self.dirty.drain(..) {
            self.is_dirty[number as usize] = false;
            save(&mut self.items[number as usize]);
        }
    }
}

impl<T> Index<u32> for Roster<T> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        &self.items[number as usize]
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
