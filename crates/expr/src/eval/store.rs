//! Writes the values of some rows to their cells.

use super::lanes::{Vector, each, has, those};
use super::text::{COMPUTED, Texts, cell, len_of, text_in};
use super::{BATCH_TEXT_BYTES_MAX, EvalError, Failures};
use crate::{Batch, Column, Type};

pub(super) struct Cells<'a> {
    pub batch: &'a mut Batch,
    pub column: &'a Column,
    pub rows: &'a [u32],
    pub failures: &'a mut Failures,
}

impl Cells<'_> {
    #[inline(always)]
    pub fn fill(&mut self, vector: &mut Vector, texts: &Texts, text_end_max: usize) {
        let (column, slots) = (*self.column, &vector.slots);
        let unfit = match column.ty {
            Type::Uint => those(vector.present, |lane| u64::try_from(slots[lane]).is_err()),
            Type::Int => those(vector.present, |lane| i64::try_from(slots[lane]).is_err()),
            _ => 0,
        };
        for lane in each(unfit) {
            let cause = format!("overflow: {} does not fit {}", vector.slots[lane], column.ty);
            self.fail(vector, lane, &cause);
        }
        if column.ty == Type::String {
            self.move_texts(vector, texts, text_end_max);
        }
        let rows = self.batch.rows_mut(column.level);
        for (lane, (&row, &slot)) in self.rows.iter().zip(vector.slots.iter()).enumerate() {
            let (row, is_present) = (rows.row_mut(row as usize), has(vector.present, lane));
            let kept = u64::from(is_present).wrapping_neg();
            row[column.word] = slot as u64 & kept;
            if column.ty == Type::Decimal {
                row[column.word + 1] = (slot >> 64) as u64 & kept;
            }
            row[column.mask_word] = row[column.mask_word] & !column.mask | column.mask & kept;
        }
    }

    /// Copies computed texts to the batch, and has their slots point there.
    fn move_texts(&mut self, vector: &mut Vector, texts: &Texts, text_end_max: usize) {
        let computed = those(vector.present, |lane| vector.slots[lane] & COMPUTED != 0);
        let bytes: usize = each(computed).map(|lane| len_of(vector.slots[lane])).sum();
        let start = self.batch.text_len();
        // After a lookup by a field the buffer holds the results alone, so one copy takes them all.
        if bytes == texts.buffer.len() && start + bytes <= text_end_max.min(BATCH_TEXT_BYTES_MAX) {
            self.batch.push_text(&texts.buffer);
            return each(computed).for_each(|lane| vector.slots[lane] += cell(start, 0) - COMPUTED);
        }
        for lane in each(computed) {
            let (start, text) = (self.batch.text_len(), text_in(&texts.buffer, vector.slots[lane]));
            if start > text_end_max {
                vector.present ^= 1 << lane;
            } else if start + text.len() > BATCH_TEXT_BYTES_MAX {
                self.fail(vector, lane, "the record's computed text is larger than 256 MiB");
            } else {
                self.batch.push_text(text);
                vector.slots[lane] = cell(start, text.len());
            }
        }
    }

    #[cold]
    fn fail(&mut self, vector: &mut Vector, lane: usize, cause: &str) {
        vector.present ^= 1 << lane;
        let place = self.failures.partition_point(|(failed, _)| *failed < lane);
        self.failures.insert(place, (lane, EvalError::new(cause)));
    }
}
