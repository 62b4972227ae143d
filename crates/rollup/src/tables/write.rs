//! Writes one rollup's tables as sorted sections, one per window.

use std::io::{self, Write};
use std::iter::Peekable;

use bidtally_expr::{Nanos, Type, Value};
use bidtally_plan::{Key, Rollup};

use super::buckets::Entry;
use super::cells::{number, words_of};
use super::count::RollupTables;
use super::count::{GROUP_KEYS_WORD, GROUP_WINDOW_WORD, ROW_GROUP_SHIFT, ROW_KEYS_WORD};
use super::dictionary::Dictionary;
use super::measures::MeasureState;
use super::packed::PackedCounts;
use super::sort::{Field, ranks_of, sorted};
use super::words::WordTable;
use crate::bytes::{put_count, shared_len};
use crate::key;
use crate::segment::{SectionWriter, SegmentWriter};

/// A row, the places of its strings and their text are asked for in turn, this many rows apart.
const PREFETCH_DISTANCE: usize = 8;

/// The values of one `count(DISTINCT)`, by row and then by value.
struct DistinctValues<'a> {
    measure: u8,
    ty: Type,
    values: Peekable<InOrder<'a>>,
}

/// The strings of all of a worker's tables, with each one's place in byte order.
pub struct Strings<'a> {
    pub dictionary: &'a Dictionary,
    pub ranks: Vec<u32>,
}

/// One rollup's tables, with their keys in the order in which they are listed.
struct Listed<'a> {
    group_keys: usize,
    groups: &'a WordTable,
    rows: &'a WordTable,
    packed: &'a PackedCounts,
    measures: &'a [MeasureState],
    /// How many words further on in a row the measures are than where they were counted.
    measures_shift: usize,
    sign: i64,
    dictionary: &'a Dictionary,
}

impl RollupTables {
    /// What `write` allocates.
    pub fn sorting_bytes(&self) -> usize {
        let distinct = self.measures.iter().filter_map(MeasureState::distinct_values);
        let values: usize = distinct.map(|(_, values)| values.len()).sum();
        let ranked = self.groups.len() + if values > 0 { self.rows.len() } else { 0 };
        (self.groups.len() + self.rows.len() + values) * size_of::<u64>()
            + ranked * size_of::<u32>()
            + self.relisting_bytes()
            + self.packed.sorting_bytes(self.groups.len())
    }

    pub fn write<W: Write>(
        &self,
        rollup: &Rollup,
        strings: &Strings,
        out: &mut SegmentWriter<W>,
    ) -> io::Result<()> {
        let &Self { group_keys, ref groups, ref rows, ref packed, ref measures, sign, .. } = self;
        let dictionary = strings.dictionary;
        let listed = Listed {
            group_keys,
            groups,
            rows,
            packed,
            measures,
            measures_shift: 0,
            sign,
            dictionary,
        };
        if self.is_as_listed() {
            return listed.write(rollup, &strings.ranks, out);
        }
        let ([groups, rows], packed) = (&self.relisted(rollup), &PackedCounts::unused());
        let measures_shift = rows.key_words() - self.rows.key_words();
        Listed { group_keys: 0, groups, rows, packed, measures_shift, ..listed }.write(
            rollup,
            &strings.ranks,
            out,
        )
    }
}

impl Listed<'_> {
    fn write<W: Write>(
        &self,
        rollup: &Rollup,
        strings: &[u32],
        out: &mut SegmentWriter<W>,
    ) -> io::Result<()> {
        let (group_keys, row_keys) = rollup.keys.split_at(self.group_keys);
        let window = Field::signed(GROUP_WINDOW_WORD);
        let groups = sorted(self.groups, &fields(window, group_keys, GROUP_KEYS_WORD, strings));
        let group_ranks = ranks_of(&groups);
        let group = Field::ranked(0, ROW_GROUP_SHIFT, &group_ranks);
        let rows = sorted(self.rows, &fields(group, row_keys, ROW_KEYS_WORD, strings));
        let mut distinct = self.sort_distinct_values(&rows, strings);

        let packed = self.packed.sorted(&groups);
        let mut packed = packed.iter().copied().peekable();
        let mut groups = self
            .in_order(self.groups, groups, group_keys.iter().map(|key| key.ty), GROUP_KEYS_WORD)
            .peekable();
        let mut rows = self
            .in_order(self.rows, rows, row_keys.iter().map(|key| key.ty), ROW_KEYS_WORD)
            .peekable();
        while let Some(window) = groups.peek().map(|(_, group)| group[GROUP_WINDOW_WORD]) {
            let mut section = RowWriter::new(out.section(rollup.id, window as Nanos)?);
            let mut events = 0;
            while let Some((number, group)) = groups.next_if(|g| g.1[GROUP_WINDOW_WORD] == window) {
                events += group[self.groups.key_words()];
                section.start_group(|key| {
                    put_keys(key, group_keys, group, GROUP_KEYS_WORD, self.dictionary);
                });
                loop {
                    let row = rows.next_if(|row| row.1[0] >> ROW_GROUP_SHIFT == number);
                    let is_due = |&(word, _): &Entry| {
                        self.packed.group_of(word) == number
                            && row.is_none_or(|(_, row)| self.is_before(word, row, row_keys))
                    };
                    while let Some(entry) = packed.next_if(is_due) {
                        self.write_packed(entry, &mut section)?;
                    }
                    let Some(row) = row else { break };
                    self.write_row(row, row_keys, &mut distinct, &mut section)?;
                }
            }
            section.out.finish(events)?;
        }
        Ok(())
    }

    /// `types` are those of the cells that start at `word`.
    fn in_order<'a>(
        &'a self,
        table: &'a WordTable,
        order: Vec<u64>,
        types: impl Iterator<Item = Type>,
        mut word: usize,
    ) -> InOrder<'a> {
        let mut string_words = Vec::new();
        for ty in types {
            string_words.extend((ty == Type::String).then_some(word));
            word += words_of(ty);
        }
        InOrder { table, order: order.into_iter(), dictionary: self.dictionary, string_words }
    }

    /// Whether a packed word's keys sort before those of a row of its group.
    fn is_before(&self, word: u64, row: &[u64], keys: &[Key]) -> bool {
        let packed = self.packed.keys_of(word).map(|key| key.checked_sub(1).map(i128::from));
        let value = |(bit, key): (usize, &Key)| {
            (row[0] >> bit & 1 == 0).then(|| number(key.ty, &row[ROW_KEYS_WORD + bit..]))
        };
        packed.lt(keys.iter().enumerate().map(value))
    }

    /// Whatever its type, a number that is not below zero is stored alike.
    #[inline(always)]
    fn write_packed<W: Write>(
        &self,
        (word, count): Entry,
        section: &mut RowWriter<W>,
    ) -> io::Result<()> {
        let put_key = |out: &mut Vec<u8>| {
            for key in self.packed.keys_of(word) {
                key::put(out, key.checked_sub(1).map_or(Value::Null, Value::Uint));
            }
        };
        section.push(put_key, |out| put_count(out, count as i64 * self.sign))
    }

    fn sort_distinct_values(&self, rows: &[u64], strings: &[u32]) -> Vec<DistinctValues<'_>> {
        let mut row_ranks = None;
        let mut distinct = Vec::new();
        for (measure, state) in (0..).zip(self.measures) {
            let Some((ty, table)) = state.distinct_values() else { continue };
            let mut fields =
                vec![Field::ranked(0, 0, row_ranks.get_or_insert_with(|| ranks_of(rows)))];
            fields.extend(Field::of_cell(ty, 1, strings));
            let values =
                self.in_order(table, sorted(table, &fields), [ty].into_iter(), 1).peekable();
            distinct.push(DistinctValues { measure, ty, values });
        }
        distinct
    }

    #[inline(always)]
    fn write_row<W: Write>(
        &self,
        (number, row): (u64, &[u64]),
        keys: &[Key],
        distinct: &mut [DistinctValues],
        section: &mut RowWriter<W>,
    ) -> io::Result<()> {
        let dictionary = self.dictionary;
        let put_key = |out: &mut Vec<u8>| put_keys(out, keys, row, ROW_KEYS_WORD, dictionary);
        section.push(put_key, |out| {
            self.measures.iter().for_each(|measure| {
                measure.put(&row[self.measures_shift..], self.sign, dictionary, out)
            });
        })?;
        for DistinctValues { measure, ty, values } in distinct {
            while let Some((_, value)) = values.next_if(|(_, value)| value[0] == number) {
                let put_key_and_value = |out: &mut Vec<u8>| {
                    put_key(out);
                    out.push(*measure);
                    key::put(out, dictionary.value(*ty, &value[1..]));
                };
                section.push(put_key_and_value, |_| {})?;
            }
        }
        Ok(())
    }
}

/// The fields that order rows by `first`, and then by the keys that start at `word`.
fn fields<'a>(
    first: Field<'a>,
    keys: &[Key],
    mut word: usize,
    strings: &'a [u32],
) -> Vec<Field<'a>> {
    let mut fields = vec![first];
    for (bit, key) in keys.iter().enumerate() {
        fields.push(Field::null_first(bit));
        fields.extend(Field::of_cell(key.ty, word, strings));
        word += words_of(key.ty);
    }
    fields
}

/// Appends the encoding of the keys that start at `word`.
#[inline(always)]
fn put_keys(out: &mut Vec<u8>, keys: &[Key], row: &[u64], mut word: usize, strings: &Dictionary) {
    for (bit, key) in keys.iter().enumerate() {
        if row[0] >> bit & 1 == 1 {
            out.push(key::NULL);
        } else {
            key::put(out, strings.value(key.ty, &row[word..]));
        }
        word += words_of(key.ty);
    }
}

/// The numbers and words of a table's rows in a given order, prefetched.
struct InOrder<'a> {
    table: &'a WordTable,
    order: std::vec::IntoIter<u64>,
    dictionary: &'a Dictionary,
    /// The words of a row that hold strings.
    string_words: Vec<usize>,
}

impl<'a> Iterator for InOrder<'a> {
    type Item = (u64, &'a [u64]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if let Some(next) = self.order.as_slice().get(..=3 * PREFETCH_DISTANCE) {
            let ahead = |steps: usize| next[steps * PREFETCH_DISTANCE] as usize;
            self.table.prefetch_row(ahead(3));
            for &word in &self.string_words {
                self.dictionary.prefetch_place(self.table.row(ahead(2))[word]);
                self.dictionary.prefetch_text(self.table.row(ahead(1))[word]);
            }
        }
        self.order.next().map(|number| (number, self.table.row(number as usize)))
    }
}

/// Builds rows in two buffers by turns. Both start with the group's part of the key, which is thus
/// neither copied nor compared for each row.
struct RowWriter<'a, W> {
    out: SectionWriter<'a, W>,
    next: Vec<u8>,
    /// The key of the row before.
    last: Vec<u8>,
    group_len: usize,
    starts_group: bool,
}

impl<'a, W: Write> RowWriter<'a, W> {
    fn new(out: SectionWriter<'a, W>) -> Self {
        Self { out, next: Vec::new(), last: Vec::new(), group_len: 0, starts_group: true }
    }

    fn start_group(&mut self, put_key: impl FnOnce(&mut Vec<u8>)) {
        self.next.clear();
        put_key(&mut self.next);
        (self.group_len, self.starts_group) = (self.next.len(), true);
    }

    #[inline(always)]
    fn push(
        &mut self,
        put_key: impl FnOnce(&mut Vec<u8>),
        put_value: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let Self { next, last, .. } = self;
        next.truncate(self.group_len);
        put_key(next);
        let key_len = next.len();
        let known = if self.starts_group { 0 } else { self.group_len };
        let shared = known + shared_len(&last[known..], &next[known..]);
        put_value(next);
        let value_len = next.len() - key_len;
        next.extend_from_slice(&[0; 16]);
        self.out.push_suffix(shared, key_len - shared, value_len, &next[shared..])?;

        next.truncate(key_len);
        if std::mem::take(&mut self.starts_group) {
            last.clone_from(next);
        }
        std::mem::swap(next, last);
        Ok(())
    }
}
