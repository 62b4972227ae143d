//! Rows on their way to a table, as the text that both databases read.

use std::io::Write;
use std::ops::Range;

use bidtally_expr::{Nanos, Value};
use bidtally_rollup::Total;
use sha2::{Digest, Sha256};

use super::{Database, Outcome, Table};

/// Bounds the memory of a write, and the time of one statement.
const BYTES_MAX: usize = 8 << 20;

/// Some rows of one table. A cell is UTF-8, unless it is a hash.
pub(crate) struct Rows {
    width: usize,
    bytes: Vec<u8>,
    /// Row after row. `None` is NULL.
    cells: Vec<Option<Range<usize>>>,
    /// The last column of the primary key.
    sort_column: usize,
}

impl Rows {
    pub(super) fn new(table: &Table) -> Self {
        let sort_column = table.primary_key.last().copied().unwrap_or(0);
        Self { width: table.columns.len(), bytes: Vec::new(), cells: Vec::new(), sort_column }
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// The rows' numbers in the order of the primary key, which an index takes fastest.
    pub fn in_key_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.cells.len() / self.width).collect();
        order.sort_by_cached_key(|&row| self.cell(row, self.sort_column));
        order
    }

    pub fn cell(&self, row: usize, column: usize) -> Option<&[u8]> {
        self.cells[row * self.width + column].clone().map(|range| &self.bytes[range])
    }

    pub(super) fn push(&mut self, value: Value) {
        match value {
            Value::Null => self.cells.push(None),
            Value::Bool(truth) => self.push_bytes(if truth { b"1" } else { b"0" }),
            Value::Time(time) => self.push_with(|out| write_time(time, out)),
            value => self.push_with(|out| value.write_to(out)),
        }
    }

    pub(super) fn push_total(&mut self, total: Total) {
        match total {
            Total::Count(number) => self.push(count(number)),
            Total::Integer(_) => self.push_with(|out| total.write_to(out)),
            Total::Value(value) => self.push(value),
        }
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        self.push_with(|out| out.extend_from_slice(bytes));
    }

    fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.cells.push(Some(start..self.bytes.len()));
    }

    /// To be called after each row.
    pub(super) fn send_if_full(&mut self, table: &Table, to: &mut dyn Database) -> Outcome<()> {
        let is_full = self.bytes.len() + size_of_val(&self.cells[..]) >= BYTES_MAX;
        if is_full { self.send(table, to) } else { Ok(()) }
    }

    pub(super) fn send(&mut self, table: &Table, to: &mut dyn Database) -> Outcome<()> {
        if !self.is_empty() {
            let failed = |cause| format!("cannot write to the table `{}`: {cause}", table.name);
            to.upsert(table, self).map_err(failed)?;
        }
        self.bytes.clear();
        self.cells.clear();
        Ok(())
    }
}

/// A count or a revision as a signed integer. Only an estimate gone wild could exceed one.
pub(super) fn count(number: u64) -> Value<'static> {
    Value::Int(i64::try_from(number).unwrap_or(i64::MAX))
}

pub(super) fn time_text(time: Nanos) -> String {
    let mut text = Vec::new();
    write_time(time, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// Cuts the time to the microsecond. A database would round it, perhaps into the next day.
fn write_time(time: Nanos, out: &mut Vec<u8>) {
    const SECOND: Nanos = 1_000_000_000;
    let second = jiff::Timestamp::from_second(time.div_euclid(SECOND));
    let second = second.expect("64 bits of nanoseconds lie within the years 1677 to 2262");
    let micros = time.rem_euclid(SECOND) / 1000;
    write!(out, "{}.{micros:06}", second.strftime("%Y-%m-%d %H:%M:%S"))
        .expect("writing to memory cannot fail");
}

/// The first 16 bytes of the SHA-256 of the keys: NULL as a zero byte, and any other as the byte 1,
/// its text and a zero byte. Stored rows depend on it, so it never changes.
///
/// Senders choose the keys, so a faster hash would let them make one row overwrite another.
pub(super) fn key_hash<'a>(keys: impl Iterator<Item = Value<'a>>, text: &mut Vec<u8>) -> [u8; 16] {
    text.clear();
    for key in keys {
        if key != Value::Null {
            text.push(1);
            key.write_to(text);
        }
        text.push(0);
    }
    let mut hash = [0; 16];
    hash.copy_from_slice(&Sha256::digest(&text[..])[..16]);
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_hash_stays_as_it_is() {
        let keys = [Value::String("a"), Value::Null, Value::Uint(7), Value::String("")];
        let hash = key_hash(keys.into_iter(), &mut Vec::new());
        // printf '\001a\000\000\0017\000\001\000' | sha256sum
        assert_eq!(u128::from_be_bytes(hash), 0xe9a4b2350a865f4bb07e30c466ab15a2);
    }

    #[test]
    fn times_are_cut_and_never_rounded_up() {
        assert_eq!(time_text(86_400_000_000_000 - 1), "1970-01-01 23:59:59.999999");
        assert_eq!(time_text(-1), "1969-12-31 23:59:59.999999");
        assert_eq!(time_text(Nanos::MIN), "1677-09-21 00:12:43.145224");
    }
}
