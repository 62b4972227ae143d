//! Splits CSV into cells when no config names its columns.

use super::dialect::{DELIMITERS, HEAD_BYTES, HEAD_ROWS, excel_delimiter, line_end};
use super::rows::{CELLS_MAX, Marks, Rows};

/// The rows that have a file's usual width. Any header is among them.
#[derive(Debug)]
pub struct Table {
    /// What parts the cells.
    pub delimiter: u8,
    /// None is blank.
    pub rows: Vec<Vec<Vec<u8>>>,
}

impl Table {
    pub(crate) fn read(input: &[u8]) -> Self {
        let head = &input[..input.len().min(HEAD_BYTES)];
        let line_end = line_end(head, true);
        let marks =
            |delimiter| Marks { delimiter, line_end, has_quotes: true, has_directives: false };
        let (delimiter, start) = excel_delimiter(head, line_end).unwrap_or_else(|| {
            let rank = |delimiter: &u8| {
                let (rows, width) = usual_width(head, 0, marks(*delimiter));
                // Values often hold the other delimiters, and seldom a tab.
                (rows, *delimiter == b'\t' && rows > 0, width)
            };
            (DELIMITERS.into_iter().rev().max_by_key(rank).unwrap_or(b','), 0)
        });
        let (_, width) = usual_width(head, start, marks(delimiter));
        let mut reader = Rows::new(input, start, marks(delimiter), Some(width));
        let (mut rows, mut scratch) = (Vec::new(), Vec::new());
        while let Some(row) = reader.next_row() {
            if row.width == Some(width) && !reader.is_blank(&row) {
                let cells = reader.cells.iter();
                rows.push(cells.map(|cell| cell.text(input, &mut scratch).to_vec()).collect());
            }
        }
        Self { delimiter, rows }
    }
}

/// How many of the first rows share a width of several cells, and that width, or else 0 and 1.
fn usual_width(head: &[u8], start: usize, marks: Marks) -> (usize, usize) {
    let (mut rows, mut widths) = (Rows::new(head, start, marks, None), Vec::new());
    while let Some(row) = rows.next_row().filter(|_| widths.len() < 2 * HEAD_ROWS) {
        if !rows.is_blank(&row) {
            widths.extend(row.width);
        }
    }
    let count = |width: usize| widths.iter().filter(|other| **other == width).count();
    let several = widths.iter().filter(|width| (2..=CELLS_MAX).contains(*width));
    several.map(|&width| (count(width), width)).max().unwrap_or((0, 1))
}
