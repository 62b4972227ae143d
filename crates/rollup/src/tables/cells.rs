//! Reads one column for many events, and builds table keys from such columns.

use bidtally_expr::{Batch, Column, Type};

use super::shared::SharedValues;

/// The words in a cell of this type.
#[inline(always)]
pub fn words_of(ty: Type) -> usize {
    if ty == Type::Decimal { 2 } else { 1 }
}

/// The cell that starts `words`, as a number that orders and sums as its value does.
#[inline(always)]
pub fn number(ty: Type, words: &[u64]) -> i128 {
    match ty {
        Type::Uint | Type::Bool | Type::String => words[0].into(),
        Type::Int | Type::Time => (words[0] as i64).into(),
        Type::Decimal => i128::from(words[0]) | i128::from(words[1] as i64) << 64,
    }
}

/// Some rows of one level of a batch, in order and each once.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub batch: &'a Batch,
    pub level: usize,
    pub rows: &'a [usize],
}

impl Selection<'_> {
    /// Pairs each row with an item, and visits it with the words of the row that holds `column`.
    #[inline(always)]
    pub fn zip<T>(
        self,
        column: &Column,
        items: impl Iterator<Item = T>,
        mut visit: impl FnMut(T, &[u64]),
    ) {
        let holder = self.batch.rows(column.level);
        let (words, stride) = (holder.words(), holder.stride());
        if column.level == self.level
            && let [first, .., last] = *self.rows
            && last - first + 1 == self.rows.len()
            // This lets the compiler check the cell's place once for all rows.
            && column.word.max(column.mask_word) < stride
        {
            let rows = words[first * stride..(last + 1) * stride].chunks_exact(stride);
            items.zip(rows).for_each(|(item, row)| visit(item, row));
        } else if column.level == self.level {
            for (item, &row) in items.zip(self.rows) {
                visit(item, &words[row * stride..row * stride + stride]);
            }
        } else {
            for (item, &row) in items.zip(self.rows) {
                visit(item, holder.row(self.batch.ancestor(self.level, row, column.level)));
            }
        }
    }

    /// Fills the last words of each key of `width` words from `columns`, and sets bit `n` of its
    /// first word where column `n` is NULL.
    pub fn fill_keys(
        self,
        columns: &[Column],
        keys: &mut [u64],
        width: usize,
        shared: &mut SharedValues,
    ) {
        let mut at = width - columns.iter().map(|column| words_of(column.ty)).sum::<usize>();
        for (bit, &column) in columns.iter().enumerate() {
            let keys = keys.chunks_exact_mut(width);
            let mark_null = |key: &mut [u64], row: &[u64]| {
                key[0] |= if column.is_present(row) { 0 } else { 1 << bit };
            };
            match column.ty {
                Type::String => shared.zip_ids(self, &column, keys, |key, id| {
                    key[0] |= u64::from(id == 0) << bit;
                    key[at] = id.into();
                }),
                Type::Decimal => self.zip(&column, keys, |key, row| {
                    mark_null(key, row);
                    key[at..at + 2].copy_from_slice(&row[column.word..column.word + 2]);
                }),
                _ => self.zip(&column, keys, |key, row| {
                    mark_null(key, row);
                    key[at] = row[column.word];
                }),
            }
            at += words_of(column.ty);
        }
    }
}
