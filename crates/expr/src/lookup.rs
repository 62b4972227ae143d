//! A table that `LOOKUP` reads: typed rows, found by one key.

mod memo;

use std::fmt;
use std::hash::{BuildHasher, Hasher};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::tree::Scalar;
use crate::{Batch, Column, Decimal, Layout, MissTally, Type, Value};
pub(crate) use memo::Memos;

/// A table, as expressions name it.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// What stands before the dot in `LOOKUP(ads.campaign, ad)`.
    pub name: String,
    /// In the table's order.
    pub columns: Vec<LookupColumn>,
    /// Its rows.
    pub table: Arc<LookupTable>,
    /// What it has been asked for in vain since its rows were read.
    pub tally: Arc<MissTally>,
}

/// One column of a [`Lookup`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookupColumn {
    /// What stands after the dot.
    pub name: String,
    /// Canonical text of how it is read, for [`Expr::meaning`](crate::Expr::meaning).
    pub meaning: String,
}

/// What a lookup gives for one key and one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Answer<'a> {
    /// NULL, or of the column's type.
    pub value: Value<'a>,
    /// Whether the lookup does not know the key, or the key is NULL.
    pub is_miss: bool,
}

/// Why a row cannot be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowError {
    /// Its key is NULL, or blank text.
    EmptyKey,
    /// An earlier row has its key, and another value in this column.
    Conflict(usize),
    /// The table is at [`LookupTable::ROWS_MAX`] or [`LookupTable::TEXT_BYTES_MAX`].
    Full,
}

/// Rows with distinct keys.
///
/// ```
/// use bidtally_expr::{LookupTable, RowError, Type, Value};
///
/// let mut table = LookupTable::new(&[Type::Uint, Type::String], 0);
/// table.add(&[Value::Uint(7), Value::String("shoes")]).unwrap();
/// assert_eq!(table.add(&[Value::Uint(7), Value::Null]), Err(RowError::Conflict(1)));
/// ```
#[derive(Clone)]
pub struct LookupTable {
    rows: Batch,
    columns: Vec<Column>,
    key: usize,
    /// Row numbers, by the hash of their keys.
    index: HashTable<u32>,
    seeds: RandomState,
    digest: OnceLock<u64>,
}

/// A key in the form that is hashed and compared. Numbers of all types share one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key<'a> {
    Text(&'a [u8]),
    Number(i128),
}

impl<'a> Key<'a> {
    #[inline(always)]
    fn of(value: Value<'a>) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::String(text) => Key::Text(text.as_bytes()),
            Value::Uint(number) => Key::Number(i128::from(number) * Decimal::SCALE),
            Value::Int(number) => Key::Number(i128::from(number) * Decimal::SCALE),
            Value::Decimal(number) => Key::Number(number.0),
            Value::Bool(truth) => Key::Number(truth.into()),
            Value::Time(time) => Key::Number(time.into()),
        })
    }

    #[inline(always)]
    fn hash(self, seeds: &RandomState) -> u64 {
        let mut hasher = seeds.build_hasher();
        match self {
            Key::Text(bytes) => hasher.write(bytes),
            Key::Number(number) => hasher.write_i128(number),
        }
        hasher.finish()
    }
}

impl LookupTable {
    /// The most rows that a table holds.
    pub const ROWS_MAX: usize = 10_000_000;
    /// The most text that a table holds. Computed columns can make more than their file has.
    pub const TEXT_BYTES_MAX: usize = 1 << 30;

    /// An empty table. `key` is an index into `types`.
    pub fn new(types: &[Type], key: usize) -> Self {
        let mut layout = Layout::default();
        let columns = types.iter().map(|ty| layout.add_column(0, *ty)).collect();
        let (index, seeds, digest) = Default::default();
        Self { rows: Batch::new(&layout), columns, key, index, seeds, digest }
    }

    /// Adds a row, which has NULL or a value of the right type for each column. A row that the
    /// table already has changes nothing.
    pub fn add(&mut self, values: &[Value]) -> Result<(), RowError> {
        let is_blank = matches!(values[self.key], Value::String(text) if text.trim().is_empty());
        let key = Key::of(values[self.key]).filter(|_| !is_blank).ok_or(RowError::EmptyKey)?;
        if let Some(row) = self.find_key(key) {
            let differs = |&column: &usize| self.get(column, row) != values[column];
            let conflict = (0..values.len()).find(differs);
            return conflict.map_or(Ok(()), |column| Err(RowError::Conflict(column)));
        }
        if self.len() == Self::ROWS_MAX || self.rows.text_len() > Self::TEXT_BYTES_MAX {
            return Err(RowError::Full);
        }
        let Self { rows, columns, index, seeds, .. } = self;
        let row = rows.push_row(0, 0);
        columns.iter().zip(values).for_each(|(column, value)| rows.set(column, row, *value));
        let key_of = |row: &u32| Key::of(rows.get(&columns[self.key], *row as usize));
        let rehash = |row: &u32| key_of(row).map_or(0, |key| key.hash(seeds));
        index.insert_unique(key.hash(seeds), row as u32, rehash);
        self.digest.take();
        Ok(())
    }

    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// Which column is the key.
    pub fn key(&self) -> usize {
        self.key
    }

    /// About how much memory it takes.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.index.allocation_size()
    }

    /// A hash of [`to_bytes`](Self::to_bytes), which is part of the stored format.
    pub fn digest(&self) -> u64 {
        *self.digest.get_or_init(|| xxhash_rust::xxh3::xxh3_64(&self.to_bytes()))
    }

    pub(crate) fn type_of(&self, column: usize) -> Type {
        self.columns[column].ty
    }

    /// A column's value for a key. Text may lie in `memos`, so copy it before the next call.
    #[inline(always)]
    pub(crate) fn look_up<'a>(
        &'a self,
        key: Scalar<&str>,
        column: usize,
        _memos: &'a mut Memos,
    ) -> Answer<'a> {
        let row = self.find(key);
        let value = row.map_or(Value::Null, |row| self.get(column, row));
        Answer { value, is_miss: row.is_none() }
    }

    #[inline(always)]
    fn get(&self, column: usize, row: usize) -> Value<'_> {
        self.rows.get(&self.columns[column], row)
    }

    /// The row whose key equals this, as `=` would have it.
    #[inline(always)]
    fn find(&self, key: Scalar<&str>) -> Option<usize> {
        match key {
            Scalar::Text(text) => self.find_text(text),
            Scalar::Bool(truth) => self.find_key(Key::Number(truth.into())),
            Scalar::Time(time) => self.find_key(Key::Number(time.into())),
            number => self.find_key(Key::Number(number.as_decimal()?.0)),
        }
    }

    /// As [`find`](Self::find), in a table whose key is text.
    #[inline(always)]
    fn find_text(&self, text: &str) -> Option<usize> {
        let (sought, word) = (text.as_bytes(), self.columns[self.key].word);
        let key_of = |row: u32| self.rows.text(self.rows.rows(0).row(row as usize)[word]);
        let candidates = self.index.iter_hash(Key::Text(sought).hash(&self.seeds));
        candidates
            .copied()
            .find(|row| same_bytes(key_of(*row).as_bytes(), sought))
            .map(|row| row as usize)
    }

    #[inline(always)]
    fn find_key(&self, key: Key) -> Option<usize> {
        let has_key = |row: &u32| Key::of(self.get(self.key, *row as usize)) == Some(key);
        self.index.find(key.hash(&self.seeds), has_key).map(|row| *row as usize)
    }

    /// Every cell, row by row: 0 for NULL, or 1 and then the value, little-endian. A `bool` has one
    /// byte, a `decimal` 16 and other numbers and times 8. Text follows its length, in four bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.rows.size_bytes());
        (0..self.len()).for_each(|row| self.write_row(row, &mut bytes));
        bytes
    }

    /// A hash of its rows that does not depend on their order, for nodes to compare.
    pub fn unordered_digest(&self) -> u64 {
        let mut bytes = Vec::new();
        (0..self.len()).fold(0, |sum: u64, row| {
            bytes.clear();
            self.write_row(row, &mut bytes);
            sum.wrapping_add(xxhash_rust::xxh3::xxh3_64(&bytes))
        })
    }

    fn write_row(&self, row: usize, bytes: &mut Vec<u8>) {
        for column in &self.columns {
            let value = self.rows.get(column, row);
            bytes.push(u8::from(value != Value::Null));
            match value {
                Value::Null => {}
                Value::Uint(number) => bytes.extend(number.to_le_bytes()),
                Value::Int(number) | Value::Time(number) => bytes.extend(number.to_le_bytes()),
                Value::Decimal(number) => bytes.extend(number.0.to_le_bytes()),
                Value::Bool(truth) => bytes.push(truth.into()),
                Value::String(text) => {
                    bytes.extend((text.len() as u32).to_le_bytes());
                    bytes.extend(text.as_bytes());
                }
            }
        }
    }

    /// Adds the rows of [`to_bytes`](Self::to_bytes). `None` if they do not suit its columns.
    pub fn with_bytes(mut self, mut bytes: &[u8]) -> Option<Self> {
        let mut values = Vec::new();
        while !bytes.is_empty() {
            values.clear();
            for column in &self.columns {
                values.push(take_value(&mut bytes, column.ty)?);
            }
            self.add(&values).ok()?;
        }
        Some(self)
    }
}

/// `==`, with no call to `memcmp`, which costs more than a short text's few words.
#[inline(always)]
pub(crate) fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk())
            & (left.last_chunk::<N>() == right.last_chunk())
    }
    left.len() == right.len()
        && match left.len() {
            4..8 => same_ends::<4>(left, right),
            8..16 => same_ends::<8>(left, right),
            16..32 => same_ends::<16>(left, right),
            _ => left == right,
        }
}

fn take_value<'a>(bytes: &mut &'a [u8], ty: Type) -> Option<Value<'a>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    Some(match (take(bytes)?, ty) {
        ([0], _) => Value::Null,
        ([1], Type::Uint) => Value::Uint(u64::from_le_bytes(take(bytes)?)),
        ([1], Type::Int) => Value::Int(i64::from_le_bytes(take(bytes)?)),
        ([1], Type::Time) => Value::Time(i64::from_le_bytes(take(bytes)?)),
        ([1], Type::Decimal) => Value::Decimal(Decimal(i128::from_le_bytes(take(bytes)?))),
        ([1], Type::Bool) => Value::Bool(take(bytes)? != [0]),
        ([1], Type::String) => {
            let len = u32::from_le_bytes(take(bytes)?) as usize;
            Value::String(str::from_utf8(bytes.split_off(..len)?).ok()?)
        }
        _ => return None,
    })
}

impl fmt::Debug for LookupTable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("LookupTable").field("rows", &self.len()).finish_non_exhaustive()
    }
}
