//! The tree's tables at one moment, with as many of their filters in memory as there is room for.

use std::collections::HashMap;
use std::io;
use std::ops::Bound::Included;
use std::path::{Path, PathBuf};

use bidtally_expr::Nanos;
use lsm_tree::merge::Merger;
use lsm_tree::mvcc_stream::MvccStream;
use lsm_tree::table::filter::standard_bloom::Builder;
use lsm_tree::{AbstractTree, AnyTree, InternalValue, KvPair, Slice, Table, TableId};

use super::files;
use super::filter::Filter;

/// Runs from newest to oldest, each with its tables in order of key.
#[derive(Clone)]
pub struct View {
    /// For errors to name.
    folder: PathBuf,
    runs: Vec<Vec<Source>>,
}

#[derive(Clone)]
struct Source {
    /// The tree's own handle, which keeps the file from being removed.
    table: Table,
    /// The start of its last key, which is quicker to compare than all of it.
    last_prefix: u128,
    has_room: bool,
    filter: Option<Filter>,
}

impl View {
    pub fn empty(folder: &Path) -> View {
        View { folder: folder.into(), runs: Vec::new() }
    }

    /// The tree's present tables, with the filters that this view has and that still fit.
    ///
    /// The newest get room first: their keys are the likeliest to be asked for.
    pub fn advanced_to(&self, tree: &AnyTree, mut room_bytes: usize) -> View {
        let known: HashMap<_, _> = self.sources().map(|old| (old.table.id(), old)).collect();
        let mut source = |table: &Table| {
            let left = room_bytes.checked_sub(table.filter_size() as usize);
            room_bytes = left.unwrap_or(room_bytes);
            let filter = left.and_then(|_| known.get(&table.id())?.filter.clone());
            let last_prefix = prefix_of(table.metadata.key_range.max());
            Source { table: table.clone(), last_prefix, has_room: left.is_some(), filter }
        };
        let version = tree.current_version();
        let runs = version.iter_levels().flat_map(|level| level.iter());
        let runs = runs.map(|run| run.iter().map(&mut source).collect()).collect();
        View { folder: self.folder.clone(), runs }
    }

    /// Reads the filters that have room.
    pub fn with_filters(mut self) -> lsm_tree::Result<View> {
        for Source { table, has_room, filter, .. } in self.runs.iter_mut().flatten() {
            if *has_room && filter.is_none() {
                *filter = Filter::read(table)?;
            }
        }
        Ok(self)
    }

    /// The one table of each run that could have the key.
    #[inline]
    fn sources_of(&self, key: &[u8]) -> impl Iterator<Item = &Source> {
        // A run's last table is asked for any later key: its filter is quicker than its range.
        let prefix = prefix_of(key);
        let is_before = move |source: &Source| {
            source.last_prefix < prefix || (source.last_prefix == prefix && source.last_key() < key)
        };
        let before = move |run: &[Source]| run.partition_point(is_before);
        self.runs.iter().map(move |run| &run[before(&run[..run.len() - 1])])
    }

    /// The newest value of each key that starts with `prefix`, in order.
    pub fn scan(&self, prefix: &[u8]) -> impl Iterator<Item = lsm_tree::Result<KvPair>> {
        let range = lsm_tree::util::prefix_to_range(prefix);
        let runs = self.runs.iter().map(|run| {
            let range = range.clone();
            let first = run.partition_point(|source| source.last_key() < prefix);
            run[first..].iter().flat_map(move |source| source.table.range(range.clone()))
        });
        MvccStream::new(Merger::new(runs.collect())).filter_map(|entry| match entry {
            Ok(entry) if entry.is_tombstone() => None,
            entry => Some(entry.map(|entry| (entry.key.user_key, entry.value))),
        })
    }

    pub fn table_ids(&self) -> impl Iterator<Item = TableId> {
        self.sources().map(|source| source.table.id())
    }

    /// By the system's clock.
    pub fn oldest_written_at(&self) -> Nanos {
        let oldest = self.sources().map(|source| *source.table.metadata.created_at).min();
        oldest.and_then(|nanos| nanos.try_into().ok()).unwrap_or(Nanos::MAX)
    }

    pub fn filter_bytes(&self) -> usize {
        self.sources().flat_map(|source| &source.filter).map(Filter::size_bytes).sum()
    }

    /// What [`with_filters`](Self::with_filters) would add to that.
    pub fn unread_filter_bytes(&self) -> usize {
        let unread = self.sources().filter(|source| source.has_room && source.filter.is_none());
        unread.map(|source| source.table.filter_size() as usize).sum()
    }

    #[cfg(test)]
    pub fn warms_what_it_reads(&self, stored_key: &[u8]) -> bool {
        let mut filters = self.sources_of(stored_key).flat_map(|source| &source.filter);
        filters.any(|filter| filter.has_first_bits(Builder::get_hash(stored_key)))
    }

    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.runs.iter().flatten()
    }
}

impl bidtally_ledger::View for View {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> io::Result<bool> {
        let hash = Builder::get_hash(key);
        for source in self.sources_of(key) {
            if let Some(entry) =
                source.get(key, hash).map_err(|it| files::named(&self.folder, it))?
            {
                entry.value[..].clone_into(value);
                return Ok(!entry.is_tombstone());
            }
        }
        Ok(false)
    }

    fn warm(&self, key: &[u8]) {
        let hash = Builder::get_hash(key);
        self.sources_of(key).flat_map(|source| &source.filter).for_each(|filter| filter.warm(hash));
    }
}

/// The first 16 bytes, with zeros after a shorter key. Prefixes that differ sort as their keys do.
#[inline]
fn prefix_of(key: &[u8]) -> u128 {
    let padded = || std::array::from_fn(|place| key.get(place).copied().unwrap_or(0));
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}

impl Source {
    fn last_key(&self) -> &[u8] {
        self.table.metadata.key_range.max()
    }

    #[inline]
    fn get(&self, key: &[u8], hash: u64) -> lsm_tree::Result<Option<InternalValue>> {
        if let Some(filter) = &self.filter
            && !filter.may_hold(hash)?
        {
            return Ok(None);
        }
        self.read(key)
    }

    #[inline(never)]
    fn read(&self, key: &[u8]) -> lsm_tree::Result<Option<InternalValue>> {
        // `get` would read the whole filter, of megabytes, to save reading one block.
        let key = Slice::from(key);
        self.table.range((Included(key.clone()), Included(key))).next().transpose()
    }
}
