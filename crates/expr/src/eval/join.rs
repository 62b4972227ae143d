//! Finds the elements that may count for each row of an aggregate, by sorting them by their keys.
//!
//! The index is made once for a batch, and all aggregates with the same equalities use it.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::empty;
use super::lanes::{Evaluator, LANES, Place, each, first, scale, type_of};
use crate::across::Join;
use crate::{Selection, Type};

/// An aggregate may test this many pairs for each element of its two arrays.
pub(super) const PAIRS_PER_ELEMENT_MAX: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Joins {
    /// The indexes of the current batch, and unused ones that are kept for their buffers.
    indexes: Vec<Index>,
    /// The keys of the elements, and those of the outer rows.
    keys: [Vec<Key>; 2],
    seeds: RandomState,
}

#[derive(Debug, Default)]
pub(super) struct Index {
    /// The id of the join that it holds.
    id: Option<u128>,
    /// Whether elements with equal keys are sure to pass the join's equalities.
    pub is_exact: bool,
    /// Each element's key and row, sorted within each row that encloses both arrays.
    pub entries: Vec<(u64, u32)>,
    /// The entries of each outer row.
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
    /// Whether the row and its neighbours have too many pairs to test them all.
    pub is_excessive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    /// The value itself if it is one short text or number, or else a hash.
    Word(u64),
    /// It equals nothing.
    Null,
    /// It is paired with everything, so that the whole `FILTER` decides whether that is an error.
    Failed,
}

impl Joins {
    #[inline]
    pub fn clear(&mut self) {
        self.indexes.iter_mut().for_each(|index| index.id = None);
    }

    pub fn release(&mut self) {
        self.keys.iter_mut().for_each(empty);
        for index in &mut self.indexes {
            empty(&mut index.entries);
            empty(&mut index.spans);
        }
    }

    pub fn put_back(&mut self, index: Index) {
        self.indexes.push(index);
    }
}

impl Evaluator<'_> {
    /// The index of a join, which is to be [put back](Joins::put_back).
    pub fn take_index(&mut self, join: &Join) -> Index {
        let indexes = &mut self.scratch.joins.indexes;
        let find = |id| indexes.iter().position(|index| index.id == id);
        let found = find(Some(join.id)).or_else(|| find(None));
        let mut index = found.map(|place| indexes.swap_remove(place)).unwrap_or_default();
        if index.id.is_none() {
            match self.job.selection {
                Some(selection) => self.build(&mut index, join, selection),
                None => self.build(&mut index, join, &Selection::all_of(self.batch)),
            }
        }
        index
    }

    #[inline(never)]
    fn build(&mut self, index: &mut Index, join: &Join, selection: &Selection) {
        let (elements, owners) = (selection.rows(join.level), selection.rows(join.per));
        let mut keys = std::mem::take(&mut self.scratch.joins.keys);
        index.id = Some(join.id);
        index.is_exact =
            self.keys(join, 0, elements, &mut keys[0]) & self.keys(join, 1, owners, &mut keys[1]);
        let Index { entries, spans, .. } = index;
        entries.clear();
        spans.resize(self.batch.rows(join.per).len(), Span::default());

        let holder = |level, row: u32| self.batch.ancestor(level, row as usize, join.within);
        let (mut element, mut owner) = (0, 0);
        while owner < owners.len() {
            let (within, first_owner) = (holder(join.per, owners[owner]), owner);
            owner += count(&owners[owner..], |row| holder(join.per, row) == within);
            element += count(&elements[element..], |row| holder(join.level, row) < within);
            let first_element = element;
            element += count(&elements[element..], |row| holder(join.level, row) == within);

            let (start, own_keys) = (entries.len(), &keys[0][first_element..element]);
            let is_keyed = !own_keys.contains(&Key::Failed);
            for (key, &row) in own_keys.iter().zip(&elements[first_element..]) {
                match *key {
                    _ if !is_keyed => entries.push((0, row)),
                    Key::Word(word) => entries.push((word, row)),
                    _ => {}
                }
            }
            let sorted = &mut entries[start..];
            sorted.sort_unstable();

            let (own, mut pairs) = (&owners[first_owner..owner], 0);
            for (key, &row) in keys[1][first_owner..].iter().zip(own) {
                let (from, to) = match *key {
                    Key::Null => (0, 0),
                    Key::Word(word) if is_keyed => equal_range(sorted, word),
                    _ => (0, sorted.len()),
                };
                pairs += to - from;
                let (start, end) = ((start + from) as u32, (start + to) as u32);
                spans[row as usize] = Span { start, end, is_excessive: false };
            }
            if pairs > PAIRS_PER_ELEMENT_MAX * (own.len() + own_keys.len()) {
                own.iter().for_each(|&row| spans[row as usize].is_excessive = true);
            }
        }
        self.scratch.joins.keys = keys;
    }

    /// Computes the key of each row on one `side` of a join. Returns whether all are exact.
    fn keys(&mut self, join: &Join, side: usize, rows: &[u32], keys: &mut Vec<Key>) -> bool {
        keys.clear();
        keys.resize(rows.len(), Key::Word(0));
        let (level, mut is_exact) = ([join.level, join.per][side], join.keys.len() < 2);
        for (part, pair) in join.keys.iter().enumerate() {
            let scale = scale(type_of(&pair[side]), type_of(&pair[1 - side]));
            for (rows, keys) in rows.chunks(LANES).zip(keys.chunks_mut(LANES)) {
                let (place, lanes) = (Place { level, rows }, first(rows.len()));
                let height = self.scratch.texts.buffer.len();
                let mut evaluator = self.on(place, place);
                let vector = evaluator.vector(&pair[side], lanes);
                let failed = evaluator.failed;
                let seeds = &self.scratch.joins.seeds;
                for lane in each(vector.present) {
                    let Key::Word(so_far) = keys[lane] else { continue };
                    let slot = vector.slots[lane];
                    let word = if vector.ty == Type::String {
                        let bytes = self.scratch.texts.bytes(self.batch, slot);
                        packed(bytes).ok_or_else(|| seeds.hash_one(bytes))
                    } else {
                        let number = slot * scale;
                        i64::try_from(number)
                            .map(|it| it as u64)
                            .map_err(|_| seeds.hash_one(number))
                    };
                    is_exact &= word.is_ok();
                    let (Ok(word) | Err(word)) = word;
                    keys[lane] =
                        Key::Word(if part == 0 { word } else { seeds.hash_one((so_far, word)) });
                }
                each(lanes & !vector.present).for_each(|lane| keys[lane] = Key::Null);
                each(failed).for_each(|lane| keys[lane] = Key::Failed);
                is_exact &= failed == 0;
                self.recycle(vector);
                self.scratch.texts.buffer.truncate(height);
            }
        }
        is_exact
    }
}

/// How many rows at the start pass a test.
#[inline(always)]
fn count(rows: &[u32], test: impl Fn(u32) -> bool) -> usize {
    rows.iter().take_while(|row| test(**row)).count()
}

/// Text of up to seven bytes, as a word that no other such text has.
#[inline(always)]
fn packed(bytes: &[u8]) -> Option<u64> {
    (bytes.len() < 8).then(|| bytes.iter().fold(1, |word, byte| word << 8 | u64::from(*byte)))
}

#[inline(always)]
fn equal_range(sorted: &[(u64, u32)], key: u64) -> (usize, usize) {
    (sorted.partition_point(|it| it.0 < key), sorted.partition_point(|it| it.0 <= key))
}
