//! A hash table of groups, for a query that drops keys. It is written out as a sorted section.

use std::hash::BuildHasher;
use std::io::Write;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::rows::misfit;
use super::{Query, QueryError};
use crate::merging::States;
use crate::{SectionWriter, key};

/// An entry, its slot in the table, and room for both to double.
const ENTRY_OVERHEAD_BYTES: usize = 2 * (size_of::<Entry>() + 2 * size_of::<usize>());

/// A group, or one distinct value of a group, which has no states.
struct Entry {
    key: Range<usize>,
    states: Option<States>,
}

pub struct Groups<'a> {
    query: &'a Query,
    /// For each column of a full key.
    is_kept: Vec<bool>,
    hasher: RandomState,
    table: HashTable<usize>,
    entries: Vec<Entry>,
    keys: Vec<u8>,
    states_bytes: usize,
    /// The full key of the group that is being added to.
    group: Vec<u8>,
    /// Sorted rows mostly fall in the group of the one before.
    last_entry: usize,
}

impl<'a> Groups<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            query,
            is_kept: (0..query.first_measure()).map(|column| query.by.contains(&column)).collect(),
            hasher: RandomState::default(),
            table: HashTable::new(),
            entries: Vec::new(),
            keys: Vec::new(),
            states_bytes: 0,
            group: Vec::new(),
            last_entry: 0,
        }
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.entries.len() * ENTRY_OVERHEAD_BYTES + 2 * self.keys.len() + self.states_bytes
    }

    /// Chooses the group of a stored row.
    #[inline]
    pub fn choose(&mut self, mut full_key: &[u8]) -> Result<(), QueryError> {
        self.group.clear();
        for &is_kept in &self.is_kept {
            let column = key::take(&mut full_key).ok_or_else(misfit)?;
            if is_kept { self.group.extend_from_slice(column) } else { self.group.push(key::NULL) }
        }
        Ok(())
    }

    /// Gives the chosen group a window, even if `by` drops that.
    pub fn set_window(&mut self, window: &[u8]) {
        let len = key::take(&mut &self.group[..]).map_or(0, <[u8]>::len);
        self.group.splice(..len, window.iter().copied());
    }

    /// Has `add` add to the chosen group's states.
    #[inline]
    pub fn add_states(
        &mut self,
        add: impl FnOnce(&mut States) -> Result<(), QueryError>,
    ) -> Result<(), QueryError> {
        let last = self.entries.get(self.last_entry);
        if last.is_none_or(|last| self.keys[last.key.clone()] != self.group) {
            self.last_entry = self.find_or_add();
        }
        let states = &mut self.entries[self.last_entry].states;
        self.states_bytes -= states.as_ref().map_or(0, States::heap_bytes);
        let states = states.get_or_insert_with(|| States::new(&self.query.rollup));
        add(states)?;
        self.states_bytes += states.heap_bytes();
        Ok(())
    }

    /// Adds a distinct value, which follows the number of its measure, to the chosen group.
    #[inline]
    pub fn add_distinct(&mut self, distinct: &[u8]) {
        let group_len = self.group.len();
        self.group.extend_from_slice(distinct);
        self.find_or_add();
        self.group.truncate(group_len);
    }

    /// Writes the entries in order, and forgets them. The chosen group stays chosen.
    pub fn drain_to<W: Write>(&mut self, out: &mut SectionWriter<W>) -> Result<(), QueryError> {
        let (mut entries, keys) =
            (std::mem::take(&mut self.entries), std::mem::take(&mut self.keys));
        (self.table, self.states_bytes) = (HashTable::new(), 0);
        entries.sort_unstable_by_key(|entry| &keys[entry.key.clone()]);
        let mut value = Vec::new();
        for entry in entries {
            value.clear();
            if let Some(states) = &entry.states {
                states.put(&mut value);
            }
            out.push(&keys[entry.key], &value)?;
        }
        Ok(())
    }

    #[inline]
    fn find_or_add(&mut self) -> usize {
        let key_of = |&entry: &usize| &self.keys[self.entries[entry].key.clone()];
        let hash = self.hasher.hash_one(&self.group[..]);
        if let Some(&entry) = self.table.find(hash, |entry| key_of(entry) == self.group) {
            return entry;
        }
        let entry = self.entries.len();
        self.table.insert_unique(hash, entry, |entry| self.hasher.hash_one(key_of(entry)));
        let start = self.keys.len();
        self.keys.extend_from_slice(&self.group);
        self.entries.push(Entry { key: start..self.keys.len(), states: None });
        entry
    }
}
