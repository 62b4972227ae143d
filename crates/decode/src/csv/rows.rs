//! Splits CSV text into rows and cells.
//!
//! The `csv` crate lets one stray quote swallow the rows after it. Here a row spans lines only if
//! it is well formed and of the right width, so that a bad row costs only itself.

use std::ops::Range;

use crate::text::{UTF8_BOM, nuls_at};

/// The directive that names the columns of a W3C log, with spaces between them.
pub(super) const FIELDS: &[u8] = b"#Fields:";

/// The marks that give a file its rows and cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marks {
    pub delimiter: u8,
    pub line_end: u8,
    /// If not, a quote is text.
    pub has_quotes: bool,
    /// Whether a line that starts with `#` is a directive, as in a W3C log.
    pub has_directives: bool,
}

/// How a quote is written inside a quoted cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Escape {
    Doubled,
    Backslash,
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
    /// `None` if it holds no escape.
    escape: Option<Escape>,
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
        let Some(escape) = self.escape else { return raw };
        scratch.clear();
        let mut rest = raw;
        while let Some((&first, after)) = rest.split_first() {
            let is_escape = match escape {
                Escape::Doubled => first == b'"',
                Escape::Backslash => first == b'\\' && matches!(after, [b'"' | b'\\', ..]),
            };
            let (byte, after) =
                after.split_first().filter(|_| is_escape).unwrap_or((&first, after));
            scratch.push(*byte);
            rest = after;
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
    /// Whether it is a `#Fields:` line. Other directives are blank rows.
    pub names_fields: bool,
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

    /// Whether the last cell of the row just read is empty.
    pub fn ends_in_delimiter(&self) -> bool {
        self.cells.last().is_some_and(|cell| cell.raw(self.input).trim_ascii().is_empty())
    }

    pub fn next_row(&mut self) -> Option<Row> {
        let is_boundary = self.at >= self.single_lines_until;
        self.input.get(self.at)?;
        self.at += nuls_at(self.input, self.at);
        // Files that were joined end to end each keep their mark.
        if self.input[self.at..].starts_with(UTF8_BOM) {
            self.at += UTF8_BOM.len();
        }
        let start = self.at;
        if start == self.input.len() {
            return None;
        }
        let mut end = self.line_end(start);
        let is_directive = self.marks.has_directives && self.input[start] == b'#';
        let width = if is_directive {
            Some(self.split_directive(start..end))
        } else if !self.marks.finds_quote(&self.input[start..end]) {
            Some(self.split_plain(start..end))
        } else if let Some(width) = self.split_backslashed(start..end) {
            Some(width)
        } else {
            let limit = if is_boundary { self.input.len() } else { end };
            match self.split_quoted(start, end, limit, Escape::Doubled) {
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
        let names_fields = is_directive && !self.cells.is_empty();
        Some(Row { span: start..end, width, is_boundary, names_fields })
    }

    fn line_end(&self, at: usize) -> usize {
        memchr::memchr(self.marks.line_end, &self.input[at..])
            .map_or(self.input.len(), |end| at + end)
    }

    /// The end of a line's text, before any carriage returns.
    fn text_end(&self, line: Range<usize>) -> usize {
        line.end - self.input[line].iter().rev().take_while(|byte| **byte == b'\r').count()
    }

    fn keep(&mut self, span: Range<usize>, escape: Option<Escape>) {
        if self.cells.len() < CELLS_MAX {
            self.cells.push(Cell { span, escape });
        }
    }

    fn split_plain(&mut self, line: Range<usize>) -> usize {
        self.cells.clear();
        let (mut start, mut width) = (line.start, 1);
        for delimiter in memchr::memchr_iter(self.marks.delimiter, &self.input[line.clone()]) {
            self.keep(start..line.start + delimiter, None);
            (start, width) = (line.start + delimiter + 1, width + 1);
        }
        self.keep(start..self.text_end(start..line.end), None);
        width
    }

    #[cold]
    fn split_directive(&mut self, line: Range<usize>) -> usize {
        self.cells.clear();
        let input = self.input;
        let Some(names) = input[line.clone()].strip_prefix(FIELDS) else { return 0 };
        let (mut start, mut width) = (line.start + FIELDS.len(), 0);
        for name in names.split(u8::is_ascii_whitespace) {
            if !name.is_empty() {
                self.keep(start..start + name.len(), None);
                width += 1;
            }
            start += name.len() + 1;
        }
        width
    }

    /// Splits a line that has a backslash, if it is a whole row. Some writers escape a quote as
    /// `\"`, but a cell may also end in a backslash, so the standard's way is tried first.
    fn split_backslashed(&mut self, line: Range<usize>) -> Option<usize> {
        memchr::memchr(b'\\', &self.input[line.clone()])?;
        [Escape::Doubled, Escape::Backslash].into_iter().find_map(|escape| {
            let (width, _) = self.split_quoted(line.start, line.end, line.end, escape).ok()?;
            self.width.is_none_or(|own| own == width).then_some(width)
        })
    }

    /// Returns the row's width and its last line's end, or how far it got before it broke.
    fn split_quoted(
        &mut self,
        mut at: usize,
        mut line_end: usize,
        limit: usize,
        escape: Escape,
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
                let closing = closing_quote(&input[..limit], first + 1, escape);
                let (close, is_escaped) = closing.ok_or(limit)?;
                self.keep(first + 1..close, is_escaped.then_some(escape));
                if close > line_end {
                    line_end = self.line_end(close);
                }
                at = after_spaces(close + 1);
                if input.get(at) != Some(&delimiter) {
                    let ends_row = self.text_end(at..line_end) == at;
                    return if ends_row { Ok((width, line_end)) } else { Err(at) };
                }
            } else if let Some(len) = memchr::memchr(delimiter, &input[at..line_end]) {
                self.keep(at..at + len, None);
                at += len;
            } else {
                self.keep(at..self.text_end(at..line_end), None);
                return Ok((width, line_end));
            }
            at += 1;
        }
        Err(at)
    }
}

/// The quote that ends a cell, and whether escapes came before it.
fn closing_quote(input: &[u8], mut at: usize, escape: Escape) -> Option<(usize, bool)> {
    let mut is_escaped = false;
    loop {
        let rest = input.get(at..)?;
        at += match escape {
            Escape::Doubled => memchr::memchr(b'"', rest)?,
            Escape::Backslash => memchr::memchr2(b'"', b'\\', rest)?,
        };
        let is_doubled = escape == Escape::Doubled && input.get(at + 1) == Some(&b'"');
        if input[at] == b'"' && !is_doubled {
            return Some((at, is_escaped));
        }
        (at, is_escaped) = (at + 2, true);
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
