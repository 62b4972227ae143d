//! What all of a worker's rollups share of their values: the numbers of strings, and the work that
//! a cell of the current batch has already had.
//!
//! A parent's cell is seen by each of its elements, and by every rollup that reads it. It is looked
//! up or hashed only the first time.

use bidtally_expr::{Column, Type, Value};

use super::cells::Selection;
use super::dictionary::Dictionary;
use crate::sketch;

/// No string has this id, and no value has this entry.
const UNKNOWN: u32 = u32::MAX;
/// The rows for which a memo keeps its room between batches.
const KEPT_ROWS_MAX: usize = 16 << 10;

pub struct SharedValues {
    pub dictionary: Dictionary,
    ids: Memos,
    entries: Memos,
    encoded: Vec<u8>,
}

/// A number for each cell of some columns. The first `used` lists are of the current batch.
#[derive(Default)]
struct Memos {
    lists: Vec<(Column, Vec<u32>)>,
    used: usize,
}

impl SharedValues {
    pub fn new(seed: u64) -> Self {
        let (ids, entries, encoded) = Default::default();
        Self { dictionary: Dictionary::new(seed), ids, entries, encoded }
    }

    /// Forgets the cells of the last batch.
    pub fn begin_batch(&mut self) {
        (self.ids.used, self.entries.used) = (0, 0);
    }

    /// Pairs each event with an item, and visits it with the id of its string, or 0 for NULL.
    #[inline(always)]
    pub fn zip_ids<T>(
        &mut self,
        events: Selection,
        column: &Column,
        items: impl Iterator<Item = T>,
        visit: impl FnMut(T, u32),
    ) {
        let id_of = |cell: &[u64]| self.dictionary.intern(events.batch.text(cell[0])) as u32;
        self.ids.zip(events, column, items, id_of, visit);
    }

    /// The same with its value's entry in a sketch of distinct values.
    #[inline(always)]
    pub fn zip_entries<T>(
        &mut self,
        events: Selection,
        column: &Column,
        items: impl Iterator<Item = T>,
        visit: impl FnMut(T, u32),
    ) {
        let entry_of = |cell: &[u64]| {
            let value = match column.ty {
                Type::String => Value::String(events.batch.text(cell[0])),
                ty => self.dictionary.value(ty, cell),
            };
            sketch::entry_of(value, &mut self.encoded)
        };
        self.entries.zip(events, column, items, entry_of, visit);
    }
}

impl Memos {
    #[inline(always)]
    fn zip<T>(
        &mut self,
        events: Selection,
        column: &Column,
        items: impl Iterator<Item = T>,
        mut compute: impl FnMut(&[u64]) -> u32,
        mut visit: impl FnMut(T, u32),
    ) {
        let holder = events.batch.rows(column.level);
        let memo = self.list_for(column, holder.len());
        for (item, &event) in items.zip(events.rows) {
            let row = events.batch.ancestor(events.level, event, column.level);
            if memo[row] == UNKNOWN {
                let cells = holder.row(row);
                memo[row] =
                    if column.is_present(cells) { compute(&cells[column.word..]) } else { 0 };
            }
            visit(item, memo[row]);
        }
    }

    fn list_for(&mut self, column: &Column, rows: usize) -> &mut [u32] {
        let found = self.lists[..self.used].iter().position(|(other, _)| other == column);
        let index = found.unwrap_or(self.used);
        if found.is_none() {
            self.used += 1;
            self.lists.resize(self.lists.len().max(self.used), (*column, Vec::new()));
            let (owner, memo) = &mut self.lists[index];
            *owner = *column;
            memo.clear();
            memo.shrink_to(KEPT_ROWS_MAX);
            memo.resize(rows, UNKNOWN);
        }
        &mut self.lists[index].1
    }
}
