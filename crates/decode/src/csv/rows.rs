//! Splits CSV text into rows and cells.
//!
//! The `csv` crate lets one stray quote swallow the rows after it. Here a row spans lines only if
//! it is well formed and of the right width, so that a bad row costs only itself.

use std::ops::Range;

use crate::text::UTF8_BOM;

/// The marks that give a file its rows and cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marks {
    pub delimiter: u8,
    pub line_end: u8,
    /// If not, a quote is text.
    pub has_quotes: bool,
}

impl Marks {
    fn finds_quote(self, text: &[u8]) -> bool {
        self.has_quotes && memchr::memchr(b'"', text).is_some()
    }
}

/// A cell's text in the input, inside its quotes if it has any.
#[derive(Clone, Debug)]
pub(crate) struct Cell {
    span: Range<usize>,
    has_doubled_quotes: bool,
}

impl Cell {
    pub fn raw<'a>(&self, input: &'a [u8]) -> &'a [u8] {
        &input[self.span.clone()]
    }

    /// Whether it has no quotes, and is not the first of its row.
    pub fn follows(&self, delimiter: u8, input: &[u8]) -> bool {
        input[..self.span.start].last() == Some(&delimiter)
    }

    pub fn text<'a>(&self, input: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let raw = self.raw(input);
        if !self.has_doubled_quotes {
            return raw;
        }
        scratch.clear();
        let mut bytes = raw.iter();
        while let Some(&byte) = bytes.next() {
            scratch.push(byte);
            if byte == b'"' {
                bytes.next();
            }
        }
        scratch
    }
}

/// Cells past this many are counted and not kept.
pub(crate) const CELLS_MAX: usize = 1 << 14;

/// A row. Its cells are in [`Rows::cells`].
pub(crate) struct Row {
    pub span: Range<usize>,
    /// `None` if its quotes are broken.
    pub width: Option<usize>,
    /// Whether the input can be split before it without changing how it reads.
    pub is_boundary: bool,
}

pub(crate) struct Rows<'a> {
    input: &'a [u8],
    marks: Marks,
    /// The width that lets a row span lines. With none, any does.
    width: Option<usize>,
    at: usize,
    /// A row that failed to span lines got this far. None before it may try, so time is linear.
    single_lines_until: usize,
    pub cells: Vec<Cell>,
}

impl<'a> Rows<'a> {
    pub fn new(input: &'a [u8], at: usize, marks: Marks, width: Option<usize>) -> Self {
        Self { input, marks, width, at, single_lines_until: 0, cells: Vec::new() }
    }

    /// Where the next row starts.
    pub fn position(&self) -> usize {
        self.at
    }

    /// Whether the row just read has nothing in any cell.
    pub fn is_blank(&self, row: &Row) -> bool {
        row.width == Some(self.cells.len())
            && self.cells.iter().all(|cell| cell.raw(self.input).trim_ascii().is_empty())
    }

    pub fn next_row(&mut self) -> Option<Row> {
        let is_boundary = self.at >= self.single_lines_until;
        // Files that were joined end to end each keep their mark.
        if self.input.get(self.at..)?.starts_with(UTF8_BOM) {
            self.at += UTF8_BOM.len();
        }
        let start = self.at;
        if start == self.input.len() {
            return None;
        }
        let mut end = self.line_end(start);
        let width = if !self.marks.finds_quote(&self.input[start..end]) {
            Some(self.split_plain(start..end))
        } else {
            let limit = if is_boundary { self.input.len() } else { end };
            match self.split_quoted(start, end, limit) {
                Ok((width, last)) if last == end || self.width.is_none_or(|own| own == width) => {
                    end = last;
                    Some(width)
                }
                Ok((_, reached)) | Err(reached) => {
                    self.single_lines_until = self.single_lines_until.max(reached);
                    // Tab-separated logs do not quote, so a quote in one is just text.
                    (self.marks.delimiter == b'\t').then(|| self.split_plain(start..end))
                }
            }
        };
        self.at = (end + 1).min(self.input.len());
        Some(Row { span: start..end, width, is_boundary })
    }

    fn line_end(&self, at: usize) -> usize {
        memchr::memchr(self.marks.line_end, &self.input[at..])
            .map_or(self.input.len(), |end| at + end)
    }

    /// The end of a line's text, before any carriage returns.
    fn text_end(&self, line: Range<usize>) -> usize {
        line.end - self.input[line].iter().rev().take_while(|byte| **byte == b'\r').count()
    }

    fn keep(&mut self, span: Range<usize>, has_doubled_quotes: bool) {
        if self.cells.len() < CELLS_MAX {
            self.cells.push(Cell { span, has_doubled_quotes });
        }
    }

    fn split_plain(&mut self, line: Range<usize>) -> usize {
        self.cells.clear();
        let (mut start, mut width) = (line.start, 1);
        for delimiter in memchr::memchr_iter(self.marks.delimiter, &self.input[line.clone()]) {
            self.keep(start..line.start + delimiter, false);
            (start, width) = (line.start + delimiter + 1, width + 1);
        }
        self.keep(start..self.text_end(start..line.end), false);
        width
    }

    /// Returns the row's width and its last line's end, or how far it got before it broke.
    fn split_quoted(
        &mut self,
        mut at: usize,
        mut line_end: usize,
        limit: usize,
    ) -> Result<(usize, usize), usize> {
        let (input, delimiter) = (self.input, self.marks.delimiter);
        let after_spaces = |at: usize| {
            let is_padding = |byte: &&u8| **byte == b' ' && delimiter != b' ';
            at + input[at..].iter().take_while(is_padding).count()
        };
        self.cells.clear();
        for width in 1.. {
            let first = after_spaces(at);
            if input.get(first) == Some(&b'"') {
                let (close, doubled) = closing_quote(&input[..limit], first + 1).ok_or(limit)?;
                self.keep(first + 1..close, doubled);
                if close > line_end {
                    line_end = self.line_end(close);
                }
                at = after_spaces(close + 1);
                if input.get(at) != Some(&delimiter) {
                    let ends_row = self.text_end(at..line_end) == at;
                    return if ends_row { Ok((width, line_end)) } else { Err(at) };
                }
            } else if let Some(len) = memchr::memchr(delimiter, &input[at..line_end]) {
                self.keep(at..at + len, false);
                at += len;
            } else {
                self.keep(at..self.text_end(at..line_end), false);
                return Ok((width, line_end));
            }
            at += 1;
        }
        Err(at)
    }
}

/// The quote that ends a cell, and whether doubled ones came before it.
fn closing_quote(input: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut doubled = false;
    loop {
        at += memchr::memchr(b'"', input.get(at..)?)?;
        if input.get(at + 1) != Some(&b'"') {
            return Some((at, doubled));
        }
        (at, doubled) = (at + 2, true);
    }
}

/// The last place where the front of a longer input can be split off.
pub(crate) fn last_boundary(input: &[u8], marks: Marks, width: usize) -> Option<usize> {
    let whole_lines = &input[..=memchr::memrchr(marks.line_end, input)?];
    if !marks.finds_quote(whole_lines) {
        return Some(whole_lines.len());
    }
    let mut rows = Rows::new(whole_lines, 0, marks, Some(width));
    let mut last = 0;
    loop {
        let start = rows.position();
        match rows.next_row() {
            Some(row) if row.is_boundary => last = start,
            Some(_) => {}
            None => return Some(last).filter(|last| *last > 0),
        }
    }
}
