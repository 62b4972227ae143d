//! Typed rows that are found by one key, and the bytes that they are stored as.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{LookupTable, RowError};
use crate::tree::Scalar;
use crate::{Batch, Column, Decimal, Layout, Type, Value};

/// Rows with distinct keys, in the order in which they were added.
#[derive(Clone)]
pub(super) struct KeyedRows {
    rows: Batch,
    columns: Vec<Column>,
    key: usize,
    /// Row numbers, by the hash of their keys.
    index: HashTable<u32>,
    seeds: RandomState,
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

impl KeyedRows {
    /// An empty table. `key` is an index into `types`.
    pub fn new(types: &[Type], key: usize) -> Self {
        let mut layout = Layout::default();
        let columns = types.iter().map(|ty| layout.add_column(0, *ty)).collect();
        let (index, seeds) = Default::default();
        Self { rows: Batch::new(&layout), columns, key, index, seeds }
    }

    /// Adds a row, which has NULL or a value of the right type for each column. A row that the
    /// table already has changes nothing.
    pub fn add(&mut self, values: &[Value]) -> Result<(), RowError> {
        let is_blank = matches!(values[self.key], Value::String(text) if text.trim().is_empty());
        let key = Key::of(values[self.key]).filter(|_| !is_blank).ok_or(RowError::EmptyKey)?;
        if let Some(row) = self.find_key(key) {
            return self.check_repeat(row, values);
        }
        if self.len() == LookupTable::ROWS_MAX || self.rows.text_len() > LookupTable::TEXT_BYTES_MAX
        {
            return Err(RowError::Full);
        }
        let Self { rows, columns, index, seeds, .. } = self;
        let row = rows.push_row(0, 0);
        columns.iter().zip(values).for_each(|(column, value)| rows.set(column, row, *value));
        let key_of = |row: &u32| Key::of(rows.get(&columns[self.key], *row as usize));
        let rehash = |row: &u32| key_of(row).map_or(0, |key| key.hash(seeds));
        index.insert_unique(key.hash(seeds), row as u32, rehash);
        Ok(())
    }

    /// Refuses `values` unless `row` has the same, apart from how its key is spelled.
    pub fn check_repeat(&self, row: usize, values: &[Value]) -> Result<(), RowError> {
        let differs = |&at: &usize| at != self.key && self.get(at, row) != values[at];
        (0..values.len()).find(differs).map_or(Ok(()), |column| Err(RowError::Conflict(column)))
    }

    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Which column is the key.
    pub fn key(&self) -> usize {
        self.key
    }

    /// About how much memory it takes.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes() + self.index.allocation_size()
    }

    pub fn type_of(&self, column: usize) -> Type {
        self.columns[column].ty
    }

    #[inline(always)]
    pub fn get(&self, column: usize, row: usize) -> Value<'_> {
        self.rows.get(&self.columns[column], row)
    }

    /// A cell, if it holds text.
    pub fn text(&self, column: usize, row: usize) -> Option<&str> {
        let Value::String(text) = self.get(column, row) else { return None };
        Some(text)
    }

    /// The row whose key equals this, as `=` would have it.
    #[inline(always)]
    pub fn find(&self, key: Scalar<&str>) -> Option<usize> {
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

    /// Takes one row off the front of what [`to_bytes`](Self::to_bytes) gave.
    pub fn take_row<'a>(&self, bytes: &mut &'a [u8], values: &mut Vec<Value<'a>>) -> Option<()> {
        values.clear();
        for column in &self.columns {
            values.push(take_value(bytes, column.ty)?);
        }
        Some(())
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
