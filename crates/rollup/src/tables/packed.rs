//! Counts events whose group and row keys fit one word together.
//!
//! An event then touches one cache line where a row touches two. How many
//! bits each key gets is learned from the first events. Those that do not fit are left to the
//! rows, so no key is ever in both.
//!
//! ```text
//! word   group number plus one | for each key: its value plus one, or zero for NULL
//! ```

use bidtally_expr::{Column, Type};

use super::Memory;
use super::buckets::{Buckets, Entry};
use super::cells::Selection;
use super::count::ROW_GROUP_SHIFT;
use super::prefetch::prefetch;
use super::words::BATCH_KEYS_MAX;

/// The bits of one key within the word.
#[derive(Clone, Copy)]
struct Span {
    shift: u32,
    bits: u32,
}

pub struct PackedCounts {
    counts: Buckets,
    group_shift: u32,
    shape: Shape,
}

enum Shape {
    Unlearned,
    Learned(Vec<Span>),
    /// It counts nothing until it is cleared.
    TooWide,
    /// It never counts anything.
    Unused,
}

impl PackedCounts {
    /// Whether keys of this type may fit. Numbers below zero never do.
    pub fn takes(ty: Type) -> bool {
        matches!(ty, Type::Uint | Type::Int | Type::Bool)
    }

    /// Without keys of their own, groups are only windows, and few.
    pub fn new(groups_have_keys: bool, seed: u64) -> Self {
        let group_shift = u64::BITS - if groups_have_keys { 24 } else { 12 };
        Self { counts: Buckets::new(seed), group_shift, shape: Shape::Unlearned }
    }

    /// One that counts nothing.
    pub fn unused() -> Self {
        Self { shape: Shape::Unused, ..Self::new(false, 0) }
    }

    /// Empties it, so that the next events decide its shape anew.
    pub fn clear(&mut self) {
        self.counts.clear();
        if !matches!(self.shape, Shape::Unused) {
            self.shape = Shape::Unlearned;
        }
    }

    pub fn memory(&self) -> Memory {
        self.counts.memory()
    }

    pub fn len(&self) -> usize {
        self.counts.len()
    }

    /// Visits the entries in no order, each as the row that it stands in for.
    pub fn for_each_row(&self, mut visit: impl FnMut(&[u64])) {
        let mut row = Vec::new();
        self.counts.for_each(|some| {
            for &(word, count) in some {
                row.clear();
                row.push(self.group_of(word) << ROW_GROUP_SHIFT);
                for (bit, key) in self.keys_of(word).enumerate() {
                    row[0] |= u64::from(key == 0) << bit;
                    row.push(key.saturating_sub(1));
                }
                row.push(count);
                visit(&row);
            }
        });
    }

    /// Whether it counts any such events. The first ones decide.
    #[inline]
    pub fn is_used_for(&mut self, events: Selection, columns: &[Column]) -> bool {
        if let Shape::Unlearned = self.shape {
            self.shape = self.learn(events, columns);
        }
        matches!(self.shape, Shape::Learned(_))
    }

    /// Gives each key the bits that it needs now, and an equal share of those that are left.
    #[cold]
    fn learn(&self, events: Selection, columns: &[Column]) -> Shape {
        let needed_by = |column: &Column| {
            let mut all = 0;
            events.zip(column, std::iter::repeat(()), |(), row| all |= row[column.word]);
            u64::BITS - all.leading_zeros() + 1
        };
        let needed: Vec<u32> = columns.iter().map(needed_by).collect();
        let Some(spare) = self.group_shift.checked_sub(needed.iter().sum()) else {
            return Shape::TooWide;
        };
        let mut shift = self.group_shift;
        let spans = needed.iter().map(|needed| {
            let bits = needed + spare / columns.len() as u32;
            shift -= bits;
            Span { shift, bits }
        });
        Shape::Learned(spans.collect())
    }

    /// Counts the events that fit, and says whether all did. `groups` has the first word of each
    /// one's row. Afterwards `words` has a zero for each that did not fit.
    pub fn count(
        &mut self,
        events: Selection,
        columns: &[Column],
        groups: &[u64],
        words: &mut [u64],
    ) -> bool {
        let Shape::Learned(spans) = &self.shape else { return false };
        let group_bits = u64::BITS - self.group_shift;
        let number_of = |group: u64| (group >> ROW_GROUP_SHIFT) + 1;
        let mut all = 0;
        for (word, &group) in words.iter_mut().zip(groups) {
            all |= number_of(group);
            *word = number_of(group) << self.group_shift;
        }
        let mut excess = all >> group_bits;
        for (column, span) in columns.iter().zip(spans) {
            let mut all = 0;
            events.zip(column, words.iter_mut(), |word, row| {
                all |= row[column.word];
                *word |= row[column.word].wrapping_add(column.is_present(row).into()) << span.shift;
            });
            excess |= all >> (span.bits - 1);
        }
        if excess == 0 {
            self.counts.add_all(words);
            return true;
        }

        let unfit = words.iter_mut().zip(groups);
        unfit.filter(|(_, group)| number_of(**group) >> group_bits != 0).for_each(|it| *it.0 = 0);
        for (column, span) in columns.iter().zip(spans) {
            events.zip(column, words.iter_mut(), |word, row| {
                *word *= u64::from(row[column.word] >> (span.bits - 1) == 0);
            });
        }
        let (mut fit, mut len) = ([0; BATCH_KEYS_MAX], 0);
        for &word in words.iter().filter(|&&word| word != 0) {
            (fit[len], len) = (word, len + 1);
        }
        self.counts.add_all(&fit[..len]);
        false
    }

    /// The number of a word's group.
    #[inline(always)]
    pub fn group_of(&self, word: u64) -> u64 {
        (word >> self.group_shift) - 1
    }

    /// A word's keys: each is zero for NULL, or else its value plus one.
    #[inline(always)]
    pub fn keys_of(&self, word: u64) -> impl Iterator<Item = u64> {
        let spans = if let Shape::Learned(spans) = &self.shape { &spans[..] } else { &[] };
        spans.iter().map(move |span| word >> span.shift & ((1 << span.bits) - 1))
    }

    /// What `sorted` allocates.
    pub fn sorting_bytes(&self, groups: usize) -> usize {
        let len = self.counts.len();
        len * size_of::<Entry>() + usize::from(len > 0) * groups * size_of::<u32>()
    }

    /// The entries by their keys, within their groups, whose numbers `groups` has in order.
    pub fn sorted(&self, groups: &[u64]) -> Vec<Entry> {
        if self.counts.len() == 0 {
            return Vec::new();
        }
        let group_of = |entry: &Entry| self.group_of(entry.0) as usize;
        let mut places = vec![0_u32; groups.len()];
        self.counts.for_each(|some| some.iter().for_each(|entry| places[group_of(entry)] += 1));
        let mut end = 0;
        for &group in groups {
            end += std::mem::replace(&mut places[group as usize], end);
        }
        let mut entries = vec![(0, 0); self.counts.len()];
        self.counts.for_each(|some| {
            some.iter().for_each(|entry| prefetch(&entries, places[group_of(entry)] as usize));
            for entry in some {
                entries[places[group_of(entry)] as usize] = *entry;
                places[group_of(entry)] += 1;
            }
        });
        let mut start = 0;
        for &group in groups {
            let end = places[group as usize] as usize;
            entries[start..end].sort_unstable_by_key(|&(word, _)| word);
            start = end;
        }
        entries
    }
}
