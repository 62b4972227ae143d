//! Packs a record's values into a body, and unpacks them into a batch.
//!
//! ```text
//! row    a bit for each cell that is not NULL, in one byte or more | those cells | array*
//! array  count varint | row*
//! ```
//!
//! A `uint` or a `bool` is a varint, an `int` or a `decimal` a zigzag varint, a time eight
//! little-endian bytes, and a string its bytes behind their length as a varint.

use bidtally_expr::{Batch, Column, Decimal, Nanos, TimeFormat, Type, Value};
use bidtally_expr::{parse_bool, parse_decimal, parse_int, parse_uint};
use bidtally_ledger::is_placeholder;
use bidtally_rollup::{put_varint, put_wide_varint, take_varint, take_wide_varint};
use bidtally_store::codec::take;

/// The values of one level of a record, and the arrays inside it.
#[derive(Default)]
pub struct Packer {
    pub level: usize,
    /// They lie on `level`, or on one that contains it.
    pub columns: Vec<Column>,
    pub arrays: Vec<Packer>,
}

impl Packer {
    pub fn put(&self, batch: &Batch, row: usize, out: &mut Vec<u8>) {
        let mask_start = out.len();
        out.resize(mask_start + mask_bytes(self.columns.len()), 0);
        for (place, column) in self.columns.iter().enumerate() {
            let words = batch.rows(column.level).row(batch.ancestor(self.level, row, column.level));
            if !column.is_present(words) {
                continue;
            }
            out[mask_start + place / 8] |= 1 << (place % 8);
            let word = words[column.word];
            match column.ty {
                Type::Uint | Type::Bool => put_varint(out, word),
                Type::Int => put_signed(out, (word as i64).into()),
                Type::Decimal => put_signed(out, column.decimal(words).0),
                Type::Time => out.extend_from_slice(&word.to_le_bytes()),
                Type::String => {
                    let text = batch.text(word);
                    put_varint(out, text.len() as u64);
                    out.extend_from_slice(text.as_bytes());
                }
            }
        }
        for array in &self.arrays {
            let [first, end] = [row, row + 1].map(|it| first_element(batch, array.level, it));
            put_varint(out, (end - first) as u64);
            (first..end).for_each(|element| array.put(batch, element, out));
        }
    }
}

/// The first row of a level whose parent is this one or a later one.
fn first_element(batch: &Batch, level: usize, parent: usize) -> usize {
    let (rows, mut low) = (batch.rows(level), 0);
    let mut high = rows.len();
    while low < high {
        let middle = low.midpoint(high);
        if (rows.row(middle)[0] as usize) < parent { low = middle + 1 } else { high = middle }
    }
    low
}

/// Where the values of one level of a body go.
#[derive(Default)]
pub struct Unpacker {
    /// Each value's type, and the columns that take it.
    pub cells: Vec<(Type, Vec<Column>)>,
    /// Each with its level in the batch, unless nothing reads it any more.
    pub arrays: Vec<(Option<usize>, Unpacker)>,
}

/// A value that does not fit the type which its field has been given since. Its cell is NULL.
pub struct Misfit {
    pub column: Column,
    pub row: usize,
    pub text: String,
}

impl Unpacker {
    /// Takes one row off the front of `bytes`. `None` means that it is malformed.
    pub fn take(
        &self,
        bytes: &mut &[u8],
        (batch, row): (&mut Batch, usize),
        misfits: &mut Vec<Misfit>,
    ) -> Option<()> {
        let mask = bytes.split_off(..mask_bytes(self.cells.len()))?;
        for (place, (ty, columns)) in self.cells.iter().enumerate() {
            if mask[place / 8] >> (place % 8) & 1 == 0 {
                continue;
            }
            let value = match ty {
                Type::Uint => Value::Uint(take_varint(bytes)?),
                Type::Bool => Value::Bool(take_varint(bytes)? != 0),
                Type::Int => Value::Int(take_signed(bytes)?.try_into().ok()?),
                Type::Decimal => Value::Decimal(Decimal(take_signed(bytes)?)),
                Type::Time => Value::Time(Nanos::from_le_bytes(take(bytes)?)),
                Type::String => {
                    let len = usize::try_from(take_varint(bytes)?).ok()?;
                    Value::String(str::from_utf8(bytes.split_off(..len)?).ok()?)
                }
            };
            for column in columns {
                match column.is_present(batch.rows(column.level).row(row)) {
                    true => {}
                    false if column.ty == *ty => batch.set(column, row, value),
                    false => misfits.extend(convert(value, (batch, row), column)),
                }
            }
        }
        for (level, array) in &self.arrays {
            for _ in 0..take_varint(bytes)? {
                let element = level.map_or(0, |level| batch.push_row(level, row));
                array.take(bytes, (batch, element), misfits)?;
            }
        }
        Some(())
    }
}

/// Stores a value of another type as its text would be read, or else gives it back.
#[cold]
fn convert(value: Value, (batch, row): (&mut Batch, usize), column: &Column) -> Option<Misfit> {
    let text = value.to_string();
    let bytes = text.trim_ascii().as_bytes();
    let converted = match column.ty {
        Type::String => Some(Value::String(&text)),
        _ if bytes.is_empty() || is_placeholder(&text) && text != "-1" => Some(Value::Null),
        Type::Uint => parse_uint(bytes).map(Value::Uint),
        Type::Int => parse_int(bytes).map(Value::Int),
        Type::Decimal => parse_decimal(bytes).map(Value::Decimal),
        Type::Bool => parse_bool(bytes).map(Value::Bool),
        Type::Time => TimeFormat::default().parse(bytes).map(Value::Time),
    };
    match converted {
        Some(value) => batch.set(column, row, value),
        None => return Some(Misfit { column: *column, row, text }),
    }
    None
}

/// A row takes at least a byte, so that no short body can stand for very many.
fn mask_bytes(cells: usize) -> usize {
    cells.div_ceil(8).max(1)
}

fn put_signed(out: &mut Vec<u8>, number: i128) {
    put_wide_varint(out, (number << 1 ^ number >> 127) as u128);
}

fn take_signed(bytes: &mut &[u8]) -> Option<i128> {
    take_wide_varint(bytes).map(|zigzag| (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128))
}
