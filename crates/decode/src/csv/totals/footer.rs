//! Tells the notes below a report's table, such as a copyright line, from broken rows.

use memchr::memmem;

use crate::csv::dialect::Dialect;
use crate::csv::rows::Row;

/// More short rows than this are a table of another shape, and are rejected.
const LINES_MAX: usize = 40;

/// A footer starts after an empty line with a row of one or two cells, and lasts while its rows
/// are narrower than the table.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footer {
    follows_empty_line: bool,
    lines: usize,
}

impl Footer {
    /// Takes the next row, and says whether it is of a footer.
    pub fn has(&mut self, dialect: &Dialect, row: &Row, text: &[u8]) -> bool {
        let is_empty = matches!(text[row.span.clone()], [] | [b'\r']);
        let may_start = std::mem::replace(&mut self.follows_empty_line, is_empty);
        if is_empty {
            return false;
        }
        let width = row.width.filter(|width| *width < dialect.names.len().min(dialect.width));
        let starts = || may_start && starts_footer(dialect, &text[row.span.start..]);
        self.lines =
            if width.is_some() && (self.lines > 0 || starts()) { self.lines + 1 } else { 0 };
        (1..=LINES_MAX).contains(&self.lines)
    }

    /// A search that is much quicker than splitting rows.
    pub fn may_be_in(self, dialect: &Dialect, text: &[u8]) -> bool {
        let end = dialect.marks.line_end;
        let follows = |empty_line: &[u8]| {
            let after = |at: usize| &text[at + empty_line.len()..];
            let found = memmem::find_iter(text, empty_line).map(after);
            found.chain(text.strip_prefix(&empty_line[1..])).any(|it| starts_footer(dialect, it))
        };
        self.lines > 0
            || (self.follows_empty_line && starts_footer(dialect, text))
            || follows(&[end, end])
            || follows(&[end, b'\r', end])
    }

    /// Passes over rows that have no footer.
    pub fn skip(&mut self, dialect: &Dialect, text: &[u8]) {
        let end = dialect.marks.line_end;
        let lines = text.strip_suffix(&[end]).map(|lines| lines.rsplit(|byte| *byte == end));
        self.follows_empty_line = matches!(lines.and_then(|mut it| it.next()), Some([] | [b'\r']));
    }
}

/// Whether the first line is short enough, in a table that is wider.
fn starts_footer(dialect: &Dialect, text: &[u8]) -> bool {
    // One more empty line may stand here, where matches of the search would overlap.
    let text = &text[text.iter().take(2).take_while(|byte| b"\r\n".contains(byte)).count()..];
    let line = &text[..memchr::memchr(dialect.marks.line_end, text).unwrap_or(text.len())];
    let is_quoted = line.starts_with(b"\"") && memchr::memchr_iter(b'"', line).count() == 2;
    let is_short = memchr::memchr_iter(dialect.marks.delimiter, line).count() < 2;
    dialect.names.len() > 2 && !line.is_empty() && (is_short || is_quoted)
}
