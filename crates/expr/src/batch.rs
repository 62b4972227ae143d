//! Decoded records, as typed columns packed into rows of 64-bit words.
//!
//! Level 0 has a row per record. Each array that a stream reads is a further level, with a row
//! per element. A row's first word is its parent's row number, or on level 0 the event time. The
//! other words are cells, and masks that say which cells are not NULL. A NULL cell is all zero.
//!
//! | Type | Cell |
//! |---|---|
//! | `uint`, `int`, `time`, `bool` | one word: the bits of the number, or 0 and 1 |
//! | `decimal` | two words, low then high |
//! | `string` | one word: the start in the batch's text, and above it the length |

mod selection;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};

use crate::{Decimal, Nanos, Type, Value};
pub use selection::Selection;

/// Where a column's cell lies in each row of its level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    /// The level whose rows hold it.
    pub level: usize,
    /// Its type.
    pub ty: Type,
    /// The cell's first word.
    pub word: usize,
    /// The word that holds its bit.
    pub mask_word: usize,
    /// The bit that is set when the cell is not NULL.
    pub mask: u64,
}

impl Column {
    /// Whether the cell holds a value.
    #[inline(always)]
    pub fn is_present(&self, row: &[u64]) -> bool {
        row[self.mask_word] & self.mask != 0
    }

    /// Fills a one-word cell.
    #[inline(always)]
    pub fn set_word(&self, row: &mut [u64], word: u64) {
        row[self.word] = word;
        row[self.mask_word] |= self.mask;
    }

    /// Reads a decimal cell.
    #[inline(always)]
    pub fn decimal(&self, row: &[u64]) -> Decimal {
        Decimal(i128::from(row[self.word]) | i128::from(row[self.word + 1] as i64) << 64)
    }
}

/// The levels and columns of one stream.
///
/// ```
/// use bidtally_expr::{Batch, Layout, Type, Value};
///
/// let mut layout = Layout::default();
/// let site = layout.add_column(0, Type::String);
/// let bids = layout.add_level(0);
///
/// let mut batch = Batch::new(&layout);
/// let record = batch.push_row(0, 0);
/// batch.set(&site, record, Value::String("news"));
/// let bid = batch.push_row(bids, record);
/// assert_eq!(batch.get(&site, batch.ancestor(bids, bid, 0)), Value::String("news"));
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    levels: Vec<LevelLayout>,
}

#[derive(Clone, Debug)]
struct LevelLayout {
    parent: usize,
    stride: usize,
    columns: usize,
    mask_word: usize,
}

impl Default for Layout {
    fn default() -> Self {
        let mut layout = Self { levels: Vec::new() };
        layout.add_level(0);
        layout
    }
}

impl Layout {
    /// Adds the level of an array inside the rows of `parent`.
    pub fn add_level(&mut self, parent: usize) -> usize {
        self.levels.push(LevelLayout { parent, stride: 1, columns: 0, mask_word: 0 });
        self.levels.len() - 1
    }

    /// Adds a column to a level.
    pub fn add_column(&mut self, level: usize, ty: Type) -> Column {
        let rows = &mut self.levels[level];
        let bit = rows.columns % 64;
        if bit == 0 {
            rows.mask_word = rows.stride;
            rows.stride += 1;
        }
        let column =
            Column { level, ty, word: rows.stride, mask_word: rows.mask_word, mask: 1 << bit };
        rows.stride += if ty == Type::Decimal { 2 } else { 1 };
        rows.columns += 1;
        column
    }

    /// How many levels there are, the record's included.
    pub fn level_count(&self) -> usize {
        self.levels.len()
    }

    /// The level that holds this one's array. It has a lower number, but level 0 is its own.
    pub fn parent(&self, level: usize) -> usize {
        self.levels[level].parent
    }

    /// Whether rows of `level` see the columns of `outer`: it is the same level or an ancestor.
    pub fn sees(&self, mut level: usize, outer: usize) -> bool {
        while level > outer {
            level = self.parent(level);
        }
        level == outer
    }

    /// The deepest level that both of these see.
    pub fn common(&self, mut level: usize, other: usize) -> usize {
        while !self.sees(other, level) {
            level = self.parent(level);
        }
        level
    }
}

/// The rows of one level. Rows of one parent are adjacent, and parents come in order.
#[derive(Clone, Debug)]
pub struct Rows {
    /// The rows, and then room for more, which holds anything.
    words: Vec<u64>,
    stride: usize,
    len: usize,
    parent_level: usize,
}

impl Rows {
    /// How many rows there are.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Words in each row.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Every row, one after another.
    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        &self.words[..self.len * self.stride]
    }

    /// One row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[u64] {
        debug_assert!(row < self.len);
        &self.words[row * self.stride..][..self.stride]
    }

    /// One row, to write.
    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [u64] {
        debug_assert!(row < self.len);
        &mut self.words[row * self.stride..][..self.stride]
    }

    /// Adds a row of NULLs, and returns its number.
    #[inline(always)]
    pub fn push(&mut self, parent_row: usize) -> usize {
        let stride = self.stride;
        let row = self.room(stride.max(8));
        // A copy of fixed size is a few stores, where `fill` calls `memset`.
        row[..8].copy_from_slice(&[parent_row as u64, 0, 0, 0, 0, 0, 0, 0]);
        if stride > 8 {
            row[8..].fill(0);
        }
        self.len += 1;
        self.len - 1
    }

    /// Words after the last row, holding anything. Write whole rows there, and [`keep`](Self::keep) them.
    #[inline(always)]
    pub fn room(&mut self, words: usize) -> &mut [u64] {
        let start = self.len * self.stride;
        if start + words > self.words.len() {
            self.words.resize(start + words, 0);
        }
        &mut self.words[start..start + words]
    }

    /// Adds the rows that were written at the start of the [`room`](Self::room).
    #[inline(always)]
    pub fn keep(&mut self, rows: usize) {
        self.len += rows;
    }

    /// Drops the rows from `len` on.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

/// What the records of a batch do to the measures of a rollup. Only the ledger's rows ever do
/// anything but add to all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// They add to every measure.
    #[default]
    Add,
    /// They add only to the sums of `spend` and of `media_cost`.
    AddMoney,
    /// They add to every measure but those sums.
    AddCounts,
    /// They undo `AddCounts`, as far as a measure can be subtracted from.
    RetractCounts,
}

/// Some records of one stream. It is reused, so that decoding allocates nothing per record.
#[derive(Clone, Debug)]
pub struct Batch {
    levels: Vec<Rows>,
    text: String,
    /// What its records do to a rollup. Clearing the batch keeps it.
    pub effect: Effect,
    /// The serial number of each level's first row, once any is asked for.
    first_serial: OnceLock<u64>,
}

impl Batch {
    /// An empty batch.
    pub fn new(layout: &Layout) -> Self {
        let rows = |level: &LevelLayout| Rows {
            words: Vec::new(),
            stride: level.stride,
            len: 0,
            parent_level: level.parent,
        };
        let levels = layout.levels.iter().map(rows).collect();
        Self { levels, text: String::new(), effect: Effect::Add, first_serial: OnceLock::new() }
    }

    /// A number that no other row of its level has. The batch must take no more records until it is cleared.
    ///
    /// Each process numbers from a random start, so that other starts and other nodes differ. A
    /// replay may give a record another number, since what is replayed was never stored.
    pub(crate) fn serial(&self, row: usize) -> u64 {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| RandomState::new().hash_one(0).into());
        let rows = || self.levels.iter().map(|rows| rows.len as u64).sum();
        let reserve = || NEXT.fetch_add(rows(), Ordering::Relaxed);
        self.first_serial.get_or_init(reserve).wrapping_add(row as u64)
    }

    /// The rows of a level.
    #[inline(always)]
    pub fn rows(&self, level: usize) -> &Rows {
        &self.levels[level]
    }

    /// The rows of a level, to write.
    #[inline(always)]
    pub fn rows_mut(&mut self, level: usize) -> &mut Rows {
        &mut self.levels[level]
    }

    /// Adds a row of NULLs, and returns its number.
    #[inline(always)]
    pub fn push_row(&mut self, level: usize, parent_row: usize) -> usize {
        self.levels[level].push(parent_row)
    }

    /// Removes some rows of a level, listed in rising order, and all the rows under them. Later
    /// rows move up. It takes time only for the rows from the first that is removed.
    pub fn remove_rows(&mut self, level: usize, removed: &[usize]) {
        let Some(&first) = removed.first() else { return };
        let Rows { words, stride, len, .. } = &mut self.levels[level];
        let mut kept = first;
        for row in (first..*len).filter(|row| removed.binary_search(row).is_err()) {
            words.copy_within(row * *stride..(row + 1) * *stride, kept * *stride);
            kept += 1;
        }
        *len = kept;
        for inner in level + 1..self.levels.len() {
            let rows = &mut self.levels[inner];
            if rows.parent_level != level {
                continue;
            }
            let last_before = (0..rows.len).rfind(|row| (rows.row(*row)[0] as usize) < first);
            let mut orphans = Vec::new();
            for row in last_before.map_or(0, |row| row + 1)..rows.len {
                let parent = &mut rows.row_mut(row)[0];
                match removed.binary_search(&(*parent as usize)) {
                    Ok(_) => orphans.push(row),
                    Err(removed_before) => *parent -= removed_before as u64,
                }
            }
            self.remove_rows(inner, &orphans);
        }
    }

    /// A copy of the first records, whose cells point into the first `text_len` bytes of text.
    pub fn first_records(&self, records: usize, text_len: usize) -> Batch {
        let mut levels: Vec<Rows> = Vec::with_capacity(self.levels.len());
        for rows in &self.levels {
            let len = levels.get(rows.parent_level).map_or(records, |parents| {
                (0..rows.len).take_while(|row| (rows.row(*row)[0] as usize) < parents.len).count()
            });
            levels.push(Rows { words: rows.words[..len * rows.stride].to_vec(), len, ..*rows });
        }
        Batch {
            levels,
            text: self.text[..text_len].to_owned(),
            effect: self.effect,
            first_serial: OnceLock::new(),
        }
    }

    /// The row of the `outer` level that a row lies in.
    #[inline]
    pub fn ancestor(&self, mut level: usize, mut row: usize, outer: usize) -> usize {
        while level > outer {
            let rows = &self.levels[level];
            (level, row) = (rows.parent_level, rows.row(row)[0] as usize);
        }
        row
    }

    /// The time that places a record in a window. If its elements have their own, the earliest.
    #[inline(always)]
    pub fn event_time(&self, record: usize) -> Nanos {
        self.levels[0].row(record)[0] as Nanos
    }

    /// Sets the time that places a record in a window.
    #[inline(always)]
    pub fn set_event_time(&mut self, record: usize, time: Nanos) {
        self.levels[0].row_mut(record)[0] = time as u64;
    }

    /// The text that a string cell points at.
    #[inline(always)]
    pub fn text(&self, cell: u64) -> &str {
        &self.text[cell as u32 as usize..][..(cell >> 32) as usize]
    }

    /// All of its text, which string cells point into.
    #[inline(always)]
    pub(crate) fn all_text(&self) -> &str {
        &self.text
    }

    /// Adds text that cells will point into.
    #[inline(always)]
    pub(crate) fn push_text(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Reads a cell. `row` is a row of the column's own level.
    #[inline]
    pub fn get(&self, column: &Column, row: usize) -> Value<'_> {
        let row = self.levels[column.level].row(row);
        if !column.is_present(row) {
            return Value::Null;
        }
        let word = row[column.word];
        match column.ty {
            Type::Uint => Value::Uint(word),
            Type::Int => Value::Int(word as i64),
            Type::Time => Value::Time(word as Nanos),
            Type::Bool => Value::Bool(word != 0),
            Type::Decimal => Value::Decimal(column.decimal(row)),
            Type::String => Value::String(self.text(word)),
        }
    }

    /// Writes a cell with NULL or a value of the column's type.
    #[inline(always)]
    pub fn set(&mut self, column: &Column, row: usize, value: Value<'_>) {
        let row = self.levels[column.level].row_mut(row);
        let word = match value {
            Value::Null => {
                let width = if column.ty == Type::Decimal { 2 } else { 1 };
                row[column.word..][..width].fill(0);
                row[column.mask_word] &= !column.mask;
                return;
            }
            Value::Uint(number) => number,
            Value::Int(number) | Value::Time(number) => number as u64,
            Value::Bool(truth) => u64::from(truth),
            Value::Decimal(Decimal(billionths)) => {
                row[column.word + 1] = (billionths >> 64) as u64;
                billionths as u64
            }
            Value::String(text) => {
                let cell = self.text.len() as u64 | (text.len() as u64) << 32;
                self.text.push_str(text);
                cell
            }
        };
        column.set_word(row, word);
    }

    /// Writes a string cell with the first `len` bytes of a text.
    #[inline(always)]
    pub fn set_prefix(&mut self, column: &Column, row: usize, text: &str, len: usize) {
        let start = self.text.len();
        self.text.push_str(text);
        self.text.truncate(start + len);
        column.set_word(self.levels[column.level].row_mut(row), start as u64 | (len as u64) << 32);
    }

    /// Bytes of text held. Cells address 4 GiB, so whoever fills a batch keeps it well below that.
    #[inline(always)]
    pub fn text_len(&self) -> usize {
        self.text.len()
    }

    /// Drops the text from `len` on.
    #[inline]
    pub fn truncate_text(&mut self, len: usize) {
        self.text.truncate(len);
    }

    /// Bytes of rows and text held.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.levels.iter().map(|rows| rows.len * rows.stride * 8).sum::<usize>() + self.text.len()
    }

    /// Drops every row, and gives back the memory that an unusually large record took.
    pub fn clear(&mut self) {
        const KEPT_BYTES_MAX: usize = 1 << 20;
        for rows in &mut self.levels {
            rows.truncate(0);
            rows.words.truncate(KEPT_BYTES_MAX / 8);
            rows.words.shrink_to(KEPT_BYTES_MAX / 8);
        }
        self.first_serial.take();
        self.text.clear();
        self.text.shrink_to(KEPT_BYTES_MAX);
    }
}
