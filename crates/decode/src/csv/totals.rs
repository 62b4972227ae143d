//! Finds the rows of totals in a report, which would double its sums if they were counted.
//!
//! A row is one if it is labelled so and its numbers are the sums of the rows above it, or if it is
//! labelled as a subtotal, like `Total: Search`, since those sum rows that need not be in the file.
//! A row with no names in it needs no label if two of its columns are sums. Nothing is summed until
//! such a row comes, so a file with none costs only a search. A last row of sums under a name that
//! is no known label may be a record, so it is only noted.

mod footer;
mod labels;
mod sums;

use bidtally_plan::{DecimalMark, Field, OnError, Stream};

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
    /// One of [`Labelled::TOPICS`]. A doubtful or unlabelled total still counts as a record.
    pub topic: Topic,
}

impl Labelled {
    /// In the order of their numbers in a packed chunk.
    pub const TOPICS: [Topic; 4] =
        [Topic::DoubtfulTotal, Topic::TotalsRow, Topic::Footer, Topic::UnlabelledTotal];
}

/// Follows the rows of one file or body.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    /// By field, whether it is a number that something reads.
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
    /// The rows that might have been totals, and were not.
    guesses: usize,
    footer: Footer,
}

impl Totals {
    /// `head` is the first rows, and `is_whole` says that no more follow. `None` for a log, which
    /// has no header of its own and no totals.
    pub fn new(stream: &Stream, dialect: &Dialect, head: &[u8], is_whole: bool) -> Option<Self> {
        if stream.columns.is_some() || dialect.marks.has_directives {
            return None;
        }
        let is_read = |field: &Field| field.on_error != OnError::Ignore;
        let is_number = stream.fields.iter().map(|it| it.column.ty.is_number() && is_read(it));
        let is_number = is_number.collect();
        let mut totals = Self { is_number, ..Self::default() };
        totals.starts_with_total = totals.is_first_total(dialect, head, is_whole);
        Some(totals)
    }

    fn is_first_total(&self, dialect: &Dialect, head: &[u8], is_whole: bool) -> bool {
        let mut rows = dialect.rows(head, 0);
        while rows.next_row().is_some_and(|row| rows.is_blank(&row)) {}
        let (cells, values) = (rows.cells.clone(), sums::values(dialect, &rows, head));
        // Meta's first row has its dates, and no campaign.
        let label = labels::find(&cells, &[], head).map_or(Label::Absent, |(_, label)| label);
        let mut below = Sums::default();
        below.is_partial = !is_whole;
        let mut is_labelled = label != Label::Absent;
        while let Some(row) = rows.next_row() {
            if !dialect.fits(&rows, &row) || has_label(&rows, head) {
                continue;
            }
            is_labelled =
                is_labelled || labels::is_absent(&cells, &labels::names(&rows.cells, head), head);
            below.add(&sums::values(dialect, &rows, head));
            if !is_labelled || !below.are_within(&values, label.sums_min().max(1)) {
                return false;
            }
        }
        below.match_with(&values, &self.declared(&dialect.columns), label.sums_min())
    }

    /// The labelled rows of a whole body.
    pub fn in_body(stream: &Stream, dialect: &Dialect, text: &[u8]) -> Vec<Labelled> {
        let may_find = |it: &Self| it.may_find(dialect, text) || it.may_end_in_sums(dialect, text);
        let totals = Self::new(stream, dialect, text, true).filter(may_find);
        totals.map_or_else(Vec::new, |mut totals| totals.read(dialect, text, true))
    }

    /// The labelled rows among the next whole rows of a file.
    pub fn in_chunk(
        &mut self,
        dialect: &Dialect,
        text: &[u8],
        has_header: bool,
        is_last: bool,
    ) -> Vec<Labelled> {
        let may_end_in_sums = is_last && self.may_end_in_sums(dialect, text);
        if !(has_header || may_end_in_sums || self.may_find(dialect, text)) {
            self.has_gap |= self.kept.len() + text.len() > KEPT_BYTES_MAX;
            if !self.has_gap {
                self.kept.extend_from_slice(text);
            }
            self.footer.skip(dialect, text);
            return Vec::new();
        }
        let (kept, footer) = (std::mem::take(&mut self.kept), std::mem::take(&mut self.footer));
        self.read(dialect, &kept, false);
        self.footer = footer;
        if std::mem::take(&mut self.has_gap) {
            self.sums.iter_mut().for_each(|sums| sums.is_partial = true);
        }
        self.read(dialect, text, is_last)
    }

    /// Whether the last line may hold the sums of all before it. An ordinary row is soon outweighed,
    /// so this reads few.
    fn may_end_in_sums(&self, dialect: &Dialect, text: &[u8]) -> bool {
        let text = text.trim_ascii_end();
        let start = memchr::memrchr(dialect.marks.line_end, text).map_or(0, |end| end + 1);
        let mut last = dialect.rows(text, start);
        let is_alone = start == 0 && self.kept.is_empty() && self.previous.is_empty();
        if is_alone || last.next_row().is_none() {
            return false;
        }
        let (values, mut above) = (sums::values(dialect, &last, text), self.sums[0].clone());
        [&self.kept, &text[..start]].into_iter().all(|text| {
            let mut rows = dialect.rows(text, 0);
            while let Some(row) = rows.next_row() {
                if dialect.fits(&rows, &row) {
                    above.add(&sums::values(dialect, &rows, text));
                    if !above.are_within(&values, 1) {
                        return false;
                    }
                }
            }
            true
        })
    }

    fn may_find(&self, dialect: &Dialect, text: &[u8]) -> bool {
        self.starts_with_total
            || labels::may_be_in(text, dialect.marks, self.guesses < DOUBTS_MAX)
            || self.footer.may_be_in(dialect, text)
    }

    fn read(&mut self, dialect: &Dialect, text: &[u8], is_last: bool) -> Vec<Labelled> {
        let (mut rows, mut found) = (dialect.rows(text, 0), Vec::new());
        let (mut declared, mut last_sums) = (self.declared(&dialect.columns), None);
        while let Some(row) = rows.next_row() {
            let start = row.span.start;
            if self.footer.has(dialect, &row, text) && !rows.is_blank(&row) {
                found.push(Labelled { start, column: 0, topic: Topic::Footer });
                continue;
            }
            if row.width.is_none() || rows.is_blank(&row) {
                continue;
            }
            last_sums = None;
            if let Some(moved) = dialect.header_in(&rows, &row, text) {
                (self.sums, declared) = (Default::default(), self.declared(&moved));
                continue;
            }
            let is_summing = self.doubts < DOUBTS_MAX;
            let values = if is_summing { sums::values(dialect, &rows, text) } else { Vec::new() };
            let is_absent = || {
                labels::may_be_absent(&text[row.span.clone()], dialect.marks)
                    && labels::is_absent(&rows.cells, &self.previous, text)
            };
            let label = labels::find(&rows.cells, &self.previous, text)
                .or_else(|| is_absent().then_some((0, Label::Absent)))
                .filter(|(_, label)| !label.is_guess() || self.guesses < DOUBTS_MAX);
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
            } else if is_last && self.sums[0].are_evident_in(&values, &declared) {
                let row = Labelled { start, column: 0, topic: Topic::UnlabelledTotal };
                last_sums = Some((found.len(), row));
            }
            // Each row that the search finds is a guess, or a file of them would all be summed.
            let is_found = || labels::may_be_in(&text[row.span.clone()], dialect.marks, true);
            self.guesses += usize::from(self.guesses < DOUBTS_MAX && is_found());
            if is_summing && dialect.fits(&rows, &row) {
                self.doubts += usize::from(label.is_some_and(|(_, label)| !label.is_guess()));
                self.sums.iter_mut().for_each(|sums| sums.add(&values));
                self.previous = labels::names(&rows.cells, text);
            }
        }
        if let Some((place, row)) = last_sums {
            found.insert(place, row);
        }
        found
    }

    /// The columns that are read as numbers.
    fn declared(&self, columns: &Columns) -> Vec<usize> {
        let numbers = columns.iter().filter(|(field, _)| self.is_number[*field]);
        numbers.map(|(_, column)| *column).collect()
    }
}

/// Whether the row just read has a plain label, whatever its sums.
pub(super) fn has_label(rows: &Rows, text: &[u8]) -> bool {
    labels::find(&rows.cells, &[], text).is_some_and(|(_, label)| !label.is_guess())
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
