//! The elements of the newest record that `on_error = "skip"` drops for a value that was read.
//!
//! They are only marked while the record is read, since a repeated member may yet replace the bad
//! value, and since the JSON reader holds row numbers.

use bidtally_expr::Batch;
use bidtally_plan::Stream;

use crate::Topic;
use crate::notes::Notes;

#[derive(Debug, Default)]
pub(super) struct Skips {
    /// By level, each marked row and the field at fault, in the order of the rows.
    marks: Vec<Vec<(usize, usize)>>,
    /// The first reason for each field.
    reasons: Vec<(usize, String)>,
}

impl Skips {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.reasons.is_empty()
    }

    pub fn mark(
        &mut self,
        level: usize,
        row: usize,
        field: usize,
        reason: impl FnOnce() -> String,
    ) {
        self.marks.resize_with(self.marks.len().max(level + 1), Vec::new);
        self.marks[level].push((row, field));
        if !self.reasons.iter().any(|(known, _)| *known == field) {
            self.reasons.push((field, reason()));
        }
    }

    /// Unmarks a value in the newest row of a level.
    pub fn forget_value(&mut self, level: usize, row: usize, field: usize) {
        let Some(marks) = self.marks.get_mut(level) else { return };
        let own = marks.partition_point(|(marked, _)| *marked < row);
        marks.extract_if(own.., |mark| *mark == (row, field)).for_each(drop);
    }

    /// Unmarks the rows of a level from `first` on.
    pub fn forget_rows(&mut self, level: usize, first: usize) {
        if let Some(marks) = self.marks.get_mut(level) {
            marks.truncate(marks.partition_point(|(marked, _)| *marked < first));
        }
    }

    /// Removes the marked rows, and notes each under the first field that marked it.
    #[cold]
    pub fn apply(&mut self, stream: &Stream, batch: &mut Batch, notes: &mut Notes) {
        let Self { marks, reasons } = std::mem::take(self);
        let record = batch.rows(0).len() - 1;
        // Inner levels go first, since removing a row renumbers those under it.
        for (level, mut marks) in marks.into_iter().enumerate().rev() {
            // A choice among paths marks its rows after the reader has marked later ones.
            marks.sort_by_key(|(row, _)| *row);
            marks.dedup_by_key(|(row, _)| *row);
            for &(_, field) in &marks {
                notes.add(record, (Topic::SkippedElement, field), || {
                    let reason = reasons.iter().find(|(known, _)| *known == field);
                    let reason = reason.map(|(_, reason)| reason.clone()).unwrap_or_default();
                    [stream.fields[field].name.clone(), reason]
                });
            }
            batch.remove_rows(level, &marks.into_iter().map(|(row, _)| row).collect::<Vec<_>>());
        }
    }
}
