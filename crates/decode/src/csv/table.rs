//! Splits CSV into cells when no config names its columns.

use bidtally_expr::Type;
use bidtally_plan::DecimalMark;

use super::dialect::{
    DELIMITERS, HEAD_BYTES, HEAD_ROWS, excel_delimiter, fields_directive, line_end,
};
use super::numbers::{FileMark, Written};
use super::rows::{CELLS_MAX, Marks, Rows};
use super::totals;

/// The rows that have a file's usual width. Any header is among them.
#[derive(Debug)]
pub struct Table {
    /// What parts the cells.
    pub delimiter: u8,
    /// Whether it is a W3C log, whose first row here has the names of its `#Fields:` line.
    pub is_log: bool,
    /// None is blank, and all are equally wide.
    pub rows: Vec<TableRow>,
    /// How many rows of other widths lie between these.
    pub ragged_rows: usize,
    /// How many rows of other widths follow the last of these.
    pub footer_rows: usize,
}

/// One row of a [`Table`].
#[derive(Debug, PartialEq, Eq)]
pub struct TableRow {
    /// The text of each cell, with no quotes around it.
    pub cells: Vec<Vec<u8>>,
    /// Whether it has a label such as `Total`.
    pub is_labelled_total: bool,
}

impl Table {
    pub(crate) fn read(input: &[u8]) -> Self {
        let head = &input[..input.len().min(HEAD_BYTES)];
        let (marks, start) = find_marks(head);
        let (_, width) = usual_width(head, start, marks);
        let mut reader = Rows::new(input, start, marks, Some(width));
        let (delimiter, is_log) = (marks.delimiter, marks.has_directives);
        let mut table = Self { delimiter, is_log, rows: vec![], ragged_rows: 0, footer_rows: 0 };
        let is_closed = rows_end_in_delimiter(head, start, marks, width);
        let mut scratch = Vec::new();
        while let Some(row) = reader.next_row() {
            if reader.is_blank(&row) {
                continue;
            }
            // A delimiter may end only the header, or only the rows below it.
            let fits = row.width.is_some_and(|found| {
                found == width
                    || (found == width + 1 && reader.ends_in_delimiter())
                    || (found + 1 == width && is_closed)
            });
            if !fits {
                table.footer_rows += usize::from(!table.rows.is_empty());
                continue;
            }
            table.ragged_rows += std::mem::take(&mut table.footer_rows);
            let cells = reader.cells.iter().map(|cell| cell.text(input, &mut scratch).to_vec());
            let mut cells: Vec<_> = cells.collect();
            cells.resize(width, Vec::new());
            let is_labelled_total = !is_log && totals::has_label(&reader, input);
            table.rows.push(TableRow { cells, is_labelled_total });
        }
        table
    }

    /// A cell's number with no currency sign or separator, if it is one under this decimal mark.
    pub fn plain_number(cell: &[u8], mark: DecimalMark) -> Option<Vec<u8>> {
        let (written, mut plain) = (Written::of(cell)?, Vec::new());
        let is_number = written.plain((FileMark::Known(mark), b','), Type::Decimal, &mut plain);
        is_number.ok()?.then_some(plain)
    }
}

impl TableRow {
    /// Whether its numbers are the sums of the others'. `is_partial` says that rows are missing.
    pub fn holds_sums_of(&self, others: &[&TableRow], is_partial: bool) -> bool {
        let others = others.iter().map(|row| &row.cells[..]);
        [DecimalMark::Point, DecimalMark::Comma]
            .into_iter()
            .any(|mark| totals::holds_sums(&self.cells, others.clone(), mark, is_partial))
    }
}

/// How the file is written, and where its first row starts.
fn find_marks(head: &[u8]) -> (Marks, usize) {
    let line_end = line_end(head, true);
    let fields_line = fields_directive(head, 0, line_end);
    let has_directives = fields_line.is_some();
    let marks = |delimiter| Marks { delimiter, line_end, has_quotes: true, has_directives };
    if let Some((delimiter, start)) = excel_delimiter(head, line_end) {
        return (marks(delimiter), start);
    }
    if let Some(start) = fields_line {
        let mut lines = head[start..].split(|byte| *byte == line_end);
        let has_tabs = lines.any(|line| !line.starts_with(b"#") && line.contains(&b'\t'));
        return (marks(if has_tabs { b'\t' } else { b' ' }), start);
    }
    let rank = |delimiter: &u8| {
        let (rows, width) = usual_width(head, 0, marks(*delimiter));
        // Values often hold the other delimiters, and seldom a tab.
        (rows, *delimiter == b'\t' && rows > 0, width)
    };
    (marks(DELIMITERS.into_iter().rev().max_by_key(rank).unwrap_or(b',')), 0)
}

/// The width of each of the first rows, and whether a delimiter ends it.
fn first_rows(head: &[u8], start: usize, marks: Marks) -> Vec<(usize, bool)> {
    let (mut rows, mut found) = (Rows::new(head, start, marks, None), Vec::new());
    while let Some(row) = rows.next_row().filter(|_| found.len() < 2 * HEAD_ROWS) {
        if !rows.is_blank(&row) {
            found.extend(row.width.map(|width| (width, rows.ends_in_delimiter())));
        }
    }
    found
}

/// How many of the first rows share a width of several cells, and that width, or else 0 and 1.
fn usual_width(head: &[u8], start: usize, marks: Marks) -> (usize, usize) {
    let rows = first_rows(head, start, marks);
    let count = |width: usize| rows.iter().filter(|(other, _)| *other == width).count();
    let widths = rows.iter().map(|(width, _)| *width);
    // Only the `#Fields:` line says how wide a W3C log is.
    let widths = widths.take(if marks.has_directives { 1 } else { usize::MAX });
    let several = widths.filter(|width| (2..=CELLS_MAX).contains(width));
    // A short report has fewer rows than the notes around it, but more cells.
    let rank = |&(rows, width): &(usize, usize)| (rows > 1, rows * width, width);
    several.map(|width| (count(width), width)).max_by_key(rank).unwrap_or((0, 1))
}

fn rows_end_in_delimiter(head: &[u8], start: usize, marks: Marks, width: usize) -> bool {
    first_rows(head, start, marks).into_iter().all(|(own, is_closed)| own != width || is_closed)
}
