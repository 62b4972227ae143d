//! The state of each measure within a row: how events change it, and how it is stored.
//!
//! | Measure | Words, all zero at first |
//! |---|---|
//! | `count` | the count |
//! | `sum`, `avg` | the count of values, then the total, low word first |
//! | `min`, `max` | 1 once there is a value, then its cell |
//! | `count(DISTINCT)` | none: a further table has a row for each row number and value |
//! | `approx_count_distinct` | the only entry so far, or in the top half a sketch's number plus one |
//! | `approx_quantile` | its first few values, or the place of a tally of them |

use std::cmp::Ordering;

use bidtally_expr::{Column, Type};
use bidtally_plan::{Accumulator, Function};

use super::Memory;
use super::cells::{Selection, number, words_of};
use super::dictionary::Dictionary;
use super::quantiles::{self, Tallies};
use super::shared::SharedValues;
use super::words::WordTable;
use crate::bytes::put_count;
use crate::key;
use crate::quantiles::bucket_of;
use crate::sketch::{self, BufferedSketch};
use crate::sum::Sum;

/// One measure of a rollup's rows.
pub struct MeasureState {
    /// Its first word in each row.
    at: usize,
    kind: Kind,
}

enum Kind {
    Count,
    Sum,
    /// How a better value compares to the best so far.
    Extreme(Type, Ordering),
    Distinct(Type, WordTable),
    Approximate(Sketches),
    Quantiles(Tallies),
}

/// Where some events are counted.
pub struct Targets<'a> {
    pub rows: &'a mut WordTable,
    /// Each event's row.
    pub numbers: &'a [u32],
    pub shared: &'a mut SharedValues,
    /// Scratch space.
    pub keys: &'a mut Vec<u64>,
}

impl MeasureState {
    /// Places the measure's state at the end of the row, and adds its length to `row_words`.
    pub fn new(accumulator: &Accumulator, row_words: &mut usize, seed: u64) -> Self {
        let ty = accumulator.argument_type();
        let (kind, words) = match accumulator.function {
            Function::Count => (Kind::Count, 1),
            Function::Sum | Function::Avg => (Kind::Sum, 3),
            Function::Min => (Kind::Extreme(ty, Ordering::Less), 1 + words_of(ty)),
            Function::Max => (Kind::Extreme(ty, Ordering::Greater), 1 + words_of(ty)),
            Function::CountDistinct => {
                (Kind::Distinct(ty, WordTable::new(1 + words_of(ty), 0, seed)), 0)
            }
            Function::ApproxCountDistinct => (Kind::Approximate(Sketches::default()), 1),
            Function::ApproxQuantile => (Kind::Quantiles(Tallies::default()), quantiles::WORDS),
        };
        *row_words += words;
        Self { at: *row_words - words, kind }
    }

    /// For a `count(DISTINCT)`, the type and table of its values.
    pub fn distinct_values(&self) -> Option<(Type, &WordTable)> {
        match &self.kind {
            Kind::Distinct(ty, values) => Some((*ty, values)),
            _ => None,
        }
    }

    /// Forgets what it holds outside the rows.
    pub fn clear(&mut self) {
        match &mut self.kind {
            Kind::Distinct(_, values) => values.clear(),
            Kind::Approximate(sketches) => {
                sketches.list.shrink_to(2 * sketches.list.len());
                sketches.list.clear();
                sketches.heap_bytes = 0;
            }
            Kind::Quantiles(tallies) => *tallies = Tallies::default(),
            Kind::Count | Kind::Sum | Kind::Extreme(..) => {}
        }
    }

    pub fn memory(&self) -> Memory {
        match &self.kind {
            Kind::Distinct(_, values) => values.memory(),
            Kind::Approximate(sketches) => sketches.memory(),
            Kind::Quantiles(tallies) => tallies.memory(),
            Kind::Count | Kind::Sum | Kind::Extreme(..) => Memory::default(),
        }
    }

    pub fn update(&mut self, events: Selection, argument: Option<&Column>, targets: &mut Targets) {
        let Targets { rows, numbers, shared, keys } = targets;
        let at = self.at;
        let Some(&column) = argument else {
            return numbers.iter().for_each(|&row| rows.row_mut(row as usize)[at] += 1);
        };
        let values = Values { events, column, numbers };
        let (ty, batch) = (column.ty, events.batch);
        match &mut self.kind {
            Kind::Count => events.zip(&column, numbers.iter(), |&row, cells| {
                rows.row_mut(row as usize)[at] += u64::from(column.is_present(cells));
            }),
            Kind::Sum => values.for_each(|row, cell| {
                let state = &mut rows.row_mut(row)[at..at + 3];
                let sum = sum_of(state).with(number(ty, cell));
                state.copy_from_slice(&[
                    sum.count as u64,
                    sum.total as u64,
                    (sum.total >> 64) as u64,
                ]);
            }),
            Kind::Extreme(Type::String, better) => values.for_each(|row, cell| {
                let (state, text) = (&mut rows.row_mut(row)[at..at + 2], batch.text(cell[0]));
                let dictionary = &mut shared.dictionary;
                if state[0] == 0 || text.cmp(dictionary.text(state[1])) == *better {
                    state.copy_from_slice(&[1, dictionary.intern(text)]);
                }
            }),
            Kind::Extreme(_, better) => values.for_each(|row, cell| {
                let state = &mut rows.row_mut(row)[at..];
                if state[0] == 0 || number(ty, cell).cmp(&number(ty, &state[1..])) == *better {
                    state[0] = 1;
                    state[1..=cell.len()].copy_from_slice(cell);
                }
            }),
            Kind::Distinct(_, table) => {
                keys.clear();
                match ty {
                    Type::String => shared.zip_ids(events, &column, numbers.iter(), |&row, id| {
                        if id != 0 {
                            keys.extend([row, id].map(u64::from));
                        }
                    }),
                    Type::Decimal => {
                        values.for_each(|row, cell| keys.extend([row as u64, cell[0], cell[1]]))
                    }
                    _ => values.for_each(|row, cell| keys.extend([row as u64, cell[0]])),
                }
                table.find_all(keys, |_, _, _| {});
            }
            Kind::Approximate(sketches) => {
                // The elements of one parent often bring the same value to the same row.
                let mut last = (0, 0);
                shared.zip_entries(events, &column, numbers.iter(), |&row, entry| {
                    if entry != 0 && std::mem::replace(&mut last, (row, entry)) != (row, entry) {
                        sketches.insert(&mut rows.row_mut(row as usize)[at], entry);
                    }
                })
            }
            Kind::Quantiles(tallies) => values.for_each(|row, cell| {
                let state = &mut rows.row_mut(row)[at..at + quantiles::WORDS];
                tallies.insert(state, bucket_of(number(ty, cell)));
            }),
        }
    }

    /// Appends the stored form of this measure of a row, negated if `sign` is -1.
    #[inline(always)]
    pub fn put(&self, row: &[u64], sign: i64, dictionary: &Dictionary, out: &mut Vec<u8>) {
        let state = &row[self.at..];
        match &self.kind {
            Kind::Count => put_count(out, state[0] as i64 * sign),
            Kind::Sum if sign < 0 => sum_of(state).negated().put(out),
            Kind::Sum => sum_of(state).put(out),
            Kind::Extreme(..) if state[0] == 0 => out.push(key::NULL),
            Kind::Extreme(ty, _) => key::put(out, dictionary.value(*ty, &state[1..])),
            Kind::Distinct(..) => {}
            Kind::Approximate(sketches) => sketches.put(state[0], out),
            Kind::Quantiles(tallies) => tallies.put(state, sign, out),
        }
    }
}

#[inline(always)]
fn sum_of(state: &[u64]) -> Sum {
    Sum { count: state[0] as i64, total: number(Type::Decimal, &state[1..]) }
}

/// A measure's argument, over some events.
struct Values<'a> {
    events: Selection<'a>,
    column: Column,
    numbers: &'a [u32],
}

impl Values<'_> {
    /// Visits the row number and the cell of each event whose argument is not NULL.
    #[inline(always)]
    fn for_each(self, mut visit: impl FnMut(usize, &[u64])) {
        let Self { events, column, numbers } = self;
        events.zip(&column, numbers.iter(), |&row, cells| {
            if column.is_present(cells) {
                visit(row as usize, &cells[column.word..][..words_of(column.ty)]);
            }
        });
    }
}

/// The sketches of the rows that have seen two values or more. The others allocate nothing.
#[derive(Default)]
struct Sketches {
    list: Vec<BufferedSketch>,
    heap_bytes: usize,
}

impl Sketches {
    #[inline]
    fn insert(&mut self, state: &mut u64, entry: u32) {
        if *state == 0 || *state == u64::from(entry) {
            *state = entry.into();
            return;
        }
        if let Ok(first) = u32::try_from(*state) {
            self.list.push(BufferedSketch::default());
            self.insert_into(self.list.len() - 1, first);
            *state = (self.list.len() as u64) << 32;
        }
        self.insert_into((*state >> 32) as usize - 1, entry);
    }

    #[inline]
    fn insert_into(&mut self, number: usize, entry: u32) {
        let sketch = &mut self.list[number];
        self.heap_bytes -= sketch.heap_bytes();
        sketch.insert(entry);
        self.heap_bytes += sketch.heap_bytes();
    }

    fn put(&self, state: u64, out: &mut Vec<u8>) {
        match u32::try_from(state) {
            Ok(0) => sketch::put_entries(out, &[]),
            Ok(entry) => sketch::put_entries(out, &[entry]),
            Err(_) => self.list[(state >> 32) as usize - 1].put(out),
        }
    }

    fn memory(&self) -> Memory {
        /// What an allocator adds to each allocation, which is as much as a small sketch holds.
        const OVERHEAD_BYTES: usize = 16;
        let list = self.list.capacity() * size_of::<BufferedSketch>();
        Memory { held: list + self.heap_bytes + self.list.len() * OVERHEAD_BYTES, growth: list }
    }
}
