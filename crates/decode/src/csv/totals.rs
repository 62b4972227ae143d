//! Finds the rows of totals in a report, which would double its sums if they were counted.
//!
//! A row is one if it is labelled so and its numbers are the sums of the rows above it, or if it is
//! labelled as a subtotal, like `Total: Search`, since those sum rows that need not be in the file.
//! A row with no names in it needs no label if two of its columns are sums. Nothing is summed until
//! such a row comes, so a file with none costs only a search.

mod footer;
mod labels;
mod sums;

use bidtally_plan::{DecimalMark, Stream};

use super::dialect::{Columns, Dialect};
use super::numbers::FileMark;
use super::rows::Rows;
use crate::Topic;
use footer::Footer;
use labels::Label;
use sums::Sums;

/// How much of a file is kept, in case a label comes. Past it, the sums are lower bounds.
const KEPT_BYTES_MAX: usize = 4 << 20;
/// After this many rows whose sums disagree, `Total` is plainly a name, and summing stops.
const DOUBTS_MAX: usize = 100;

/// A row that is no record, or that only looks like totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Labelled {
    /// Where it starts in its text.
    pub start: usize,
    /// The column of its label.
    pub column: usize,
    /// One of [`Labelled::TOPICS`]. A doubtful total still counts as a record.
    pub topic: Topic,
}

impl Labelled {
    /// In the order of their numbers in a packed chunk.
    pub const TOPICS: [Topic; 3] = [Topic::DoubtfulTotal, Topic::TotalsRow, Topic::Footer];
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
    /// The rows like totals that have counted as records.
    doubts: usize,
    footer: Footer,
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
        totals.starts_with_total = totals.is_first_total(dialect, head, is_whole);
        Some(totals)
    }

    fn is_first_total(&self, dialect: &Dialect, head: &[u8], is_whole: bool) -> bool {
        let mut rows = dialect.rows(head, 0);
        while rows.next_row().is_some_and(|row| rows.is_blank(&row)) {}
        let label = match labels::find(&rows.cells, &[], head) {
            Some((_, label)) => label,
            // Meta's first row has its dates, and no campaign.
            None if rows.cells.iter().any(|cell| cell.raw(head).is_empty()) => Label::Absent,
            None => return false,
        };
        let values = sums::values(dialect, &rows, head);
        let mut below = Sums::default();
        below.is_partial = !is_whole;
        while let Some(row) = rows.next_row() {
            if dialect.fits(&rows, &row) && labels::find(&rows.cells, &[], head).is_none() {
                below.add(&sums::values(dialect, &rows, head));
                if !below.are_within(&values, label.sums_min().max(1)) {
                    return false;
                }
            }
        }
        below.match_with(&values, &self.declared(&dialect.columns), label.sums_min())
    }

    /// The labelled rows of a whole body.
    pub fn in_body(stream: &Stream, dialect: &Dialect, text: &[u8]) -> Vec<Labelled> {
        let totals = Self::new(stream, dialect, text, true).filter(|it| it.may_find(dialect, text));
        totals.map_or_else(Vec::new, |mut totals| totals.read(dialect, text))
    }

    /// The labelled rows among the next whole rows of a file.
    pub fn in_chunk(&mut self, dialect: &Dialect, text: &[u8], has_header: bool) -> Vec<Labelled> {
        if !has_header && !self.may_find(dialect, text) {
            self.has_gap |= self.kept.len() + text.len() > KEPT_BYTES_MAX;
            if !self.has_gap {
                self.kept.extend_from_slice(text);
            }
            self.footer.skip(dialect, text);
            return Vec::new();
        }
        let (kept, footer) = (std::mem::take(&mut self.kept), std::mem::take(&mut self.footer));
        self.read(dialect, &kept);
        self.footer = footer;
        if std::mem::take(&mut self.has_gap) {
            self.sums.iter_mut().for_each(|sums| sums.is_partial = true);
        }
        self.read(dialect, text)
    }

    fn may_find(&self, dialect: &Dialect, text: &[u8]) -> bool {
        self.starts_with_total
            || labels::may_be_in(text, dialect.marks.delimiter)
            || (self.doubts < DOUBTS_MAX && labels::may_be_absent_in(text, dialect.marks))
            || self.footer.may_be_in(dialect, text)
    }

    fn read(&mut self, dialect: &Dialect, text: &[u8]) -> Vec<Labelled> {
        let (mut rows, mut found) = (dialect.rows(text, 0), Vec::new());
        let mut declared = self.declared(&dialect.columns);
        while let Some(row) = rows.next_row() {
            let start = row.span.start;
            if self.footer.has(dialect, &row, text) && !rows.is_blank(&row) {
                found.push(Labelled { start, column: 0, topic: Topic::Footer });
                continue;
            }
            if row.width.is_none() || rows.is_blank(&row) {
                continue;
            }
            if let Some(moved) = dialect.header_in(&rows, &row, text) {
                (self.sums, declared) = (Default::default(), self.declared(&moved));
                continue;
            }
            let is_summing = self.doubts < DOUBTS_MAX;
            let values = if is_summing { sums::values(dialect, &rows, text) } else { Vec::new() };
            let is_absent = || labels::is_absent(&text[row.span.clone()], dialect.marks);
            let label = labels::find(&rows.cells, &self.previous, text)
                .or_else(|| is_absent().then_some((0, Label::Absent)));
            let agrees = |label: Label| {
                self.sums.iter().any(|sums| sums.match_with(&values, &declared, label.sums_min()))
            };
            let column = label.map_or(0, |(column, _)| column);
            let is_total =
                label.is_some_and(|(_, label)| label == Label::Subtotal || agrees(label));
            if std::mem::take(&mut self.starts_with_total) || is_total {
                found.push(Labelled { start, column, topic: Topic::TotalsRow });
                self.sums[1] = Sums::default();
                continue;
            }
            if let Some((_, Label::Bare)) = label {
                found.push(Labelled { start, column, topic: Topic::DoubtfulTotal });
            }
            if is_summing && dialect.fits(&rows, &row) {
                self.doubts += usize::from(label.is_some());
                self.sums.iter_mut().for_each(|sums| sums.add(&values));
                self.previous = labels::names(&rows.cells, text);
            }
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

/// Whether a row with no label holds the sums of the others.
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
    sums.match_with(&values(row), &[], Label::Absent.sums_min())
}
