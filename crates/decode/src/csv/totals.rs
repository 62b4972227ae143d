//! Finds the rows of totals in a report, which would double its sums if they were counted.
//!
//! A row is one if it is labelled so and its numbers are the sums of the rows above it, or if it is
//! labelled as a subtotal, like `Total: Search`, since those sum rows that need not be in the file.
//! Nothing is summed until a label comes, so a file with none costs only a search.

mod labels;
mod sums;

use bidtally_plan::{DecimalMark, Stream};

use super::dialect::{Columns, Dialect};
use super::numbers::FileMark;
use super::rows::Rows;
use labels::Label;
use sums::Sums;

/// How much of a file is kept, in case a label comes. Past it, the sums are lower bounds.
const KEPT_BYTES_MAX: usize = 4 << 20;
/// After this many rows whose sums disagree, `Total` is plainly a name, and summing stops.
const DOUBTS_MAX: usize = 100;

/// A labelled row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Labelled {
    /// Where it starts in its text.
    pub start: usize,
    /// The column of its label.
    pub column: usize,
    /// If not, its sums disagree, and it counts as a record.
    pub is_total: bool,
}

/// Follows the rows of one file or body.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    /// By field, whether it is a number.
    is_number: Vec<bool>,
    /// Rows that have passed and are not in the sums yet.
    kept: Vec<u8>,
    /// Whether more have passed than were kept.
    has_gap: bool,
    /// The rows since the header, and those since the last row of totals.
    sums: [Sums; 2],
    /// The cells of the row before, for a subtotal that is named after it.
    previous: Vec<String>,
    /// Whether the first row holds the totals of those below it, until that row has passed.
    starts_with_total: bool,
    /// The labelled rows that have counted as records.
    doubts: usize,
}

impl Totals {
    /// `head` is the first rows, and `is_whole` says that no more follow. `None` for a log, which
    /// has no header of its own and no totals.
    pub fn new(stream: &Stream, dialect: &Dialect, head: &[u8], is_whole: bool) -> Option<Self> {
        if stream.columns.is_some() || dialect.marks.has_directives {
            return None;
        }
        let is_number = stream.fields.iter().map(|field| field.column.ty.is_number()).collect();
        let mut totals = Self { is_number, ..Self::default() };
        let mut rows = dialect.rows(head, 0);
        while rows.next_row().is_some_and(|row| rows.is_blank(&row)) {}
        if let Some((_, Label::Bare)) = labels::find(&rows.cells, &[], head) {
            let values = sums::values(dialect, &rows, head);
            let mut below = Sums::default();
            below.is_partial = !is_whole;
            while let Some(row) = rows.next_row() {
                if dialect.fits(&rows, &row) && labels::find(&rows.cells, &[], head).is_none() {
                    below.add(&sums::values(dialect, &rows, head));
                }
            }
            let declared = totals.declared(&dialect.columns);
            totals.starts_with_total = below.match_with(&values, &declared);
        }
        Some(totals)
    }

    /// The labelled rows of a whole body.
    pub fn in_body(stream: &Stream, dialect: &Dialect, text: &[u8]) -> Vec<Labelled> {
        let may_have_any = labels::may_be_in(text, dialect.marks.delimiter);
        let totals = may_have_any.then(|| Self::new(stream, dialect, text, true)).flatten();
        totals.map_or_else(Vec::new, |mut totals| totals.read(dialect, text))
    }

    /// The labelled rows among the next whole rows of a file.
    pub fn in_chunk(&mut self, dialect: &Dialect, text: &[u8], has_header: bool) -> Vec<Labelled> {
        if !has_header && !labels::may_be_in(text, dialect.marks.delimiter) {
            self.has_gap |= self.kept.len() + text.len() > KEPT_BYTES_MAX;
            if !self.has_gap {
                self.kept.extend_from_slice(text);
            }
            return Vec::new();
        }
        let kept = std::mem::take(&mut self.kept);
        self.read(dialect, &kept);
        if std::mem::take(&mut self.has_gap) {
            self.sums.iter_mut().for_each(|sums| sums.is_partial = true);
        }
        self.read(dialect, text)
    }

    fn read(&mut self, dialect: &Dialect, text: &[u8]) -> Vec<Labelled> {
        let (mut rows, mut found) = (dialect.rows(text, 0), Vec::new());
        let mut declared = self.declared(&dialect.columns);
        while let Some(row) = rows.next_row() {
            if row.width.is_none() || rows.is_blank(&row) {
                continue;
            }
            if let Some(moved) = dialect.header_in(&rows, &row, text) {
                (self.sums, declared) = (Default::default(), self.declared(&moved));
                continue;
            }
            let is_summing = self.doubts < DOUBTS_MAX;
            let values = if is_summing { sums::values(dialect, &rows, text) } else { Vec::new() };
            let is_first_total = std::mem::take(&mut self.starts_with_total);
            let labelled =
                labels::find(&rows.cells, &self.previous, text).map(|(column, label)| {
                    let is_total = label == Label::Subtotal
                        || is_first_total
                        || self.sums.iter().any(|sums| sums.match_with(&values, &declared));
                    Labelled { start: row.span.start, column, is_total }
                });
            if labelled.is_some_and(|labelled| labelled.is_total) {
                self.sums[1] = Sums::default();
            } else if is_summing && dialect.fits(&rows, &row) {
                self.doubts += usize::from(labelled.is_some());
                self.sums.iter_mut().for_each(|sums| sums.add(&values));
                self.previous = labels::names(&rows.cells, text);
            }
            found.extend(labelled);
        }
        found
    }

    /// The columns that are read as numbers.
    fn declared(&self, columns: &Columns) -> Vec<usize> {
        let numbers = columns.iter().filter(|(field, _)| self.is_number[*field]);
        numbers.map(|(_, column)| *column).collect()
    }
}

/// Whether the row just read has a label, whatever its sums.
pub(super) fn has_label(rows: &Rows, text: &[u8]) -> bool {
    labels::find(&rows.cells, &[], text).is_some()
}

/// Whether a row's numbers are the sums of the others', whatever its label.
pub(super) fn holds_sums<'a>(
    row: &[Vec<u8>],
    others: impl Iterator<Item = &'a [Vec<u8>]>,
    mark: DecimalMark,
    is_partial: bool,
) -> bool {
    let (marks, mut plain) = ((FileMark::Known(mark), b','), Vec::new());
    let mut values = |cells: &[Vec<u8>]| -> Vec<_> {
        cells.iter().map(|cell| sums::value(cell, marks, &mut plain)).collect()
    };
    let mut sums = Sums::default();
    sums.is_partial = is_partial;
    others.for_each(|other| sums.add(&values(other)));
    sums.match_with(&values(row), &[])
}
