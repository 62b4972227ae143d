//! Rows as aligned text that a terminal shows and never obeys.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

/// A longer cell is printed whole, but widens no other row.
const COLUMN_WIDTH_MAX: usize = 80;

/// Every row is as long as the header. `None` is NULL.
#[derive(Default)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
}

struct Column {
    width: usize,
    is_numeric: bool,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Numbers are aligned to the right.
    pub fn write_aligned(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.header.is_empty() {
            return Ok(());
        }
        let columns: Vec<_> = (0..self.header.len()).map(|index| self.column(index)).collect();
        write_line(out, &columns, self.header.iter().map(|name| escape(name)))?;
        let mut rows = self.rows.iter();
        rows.try_for_each(|row| write_line(out, &columns, row.iter().map(|it| show(it.as_deref()))))
    }

    /// For names from a config, which hold no control codes. The server writes rows' CSV itself.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let quote = |cell: &Option<String>| match escape(cell.as_deref().unwrap_or_default()) {
            text if text.contains([',', '"']) => format!("\"{}\"", text.replace('"', "\"\"")),
            text => text.into_owned(),
        };
        writeln!(out, "{}", self.header.join(","))?;
        let mut lines = self.rows.iter().map(|row| row.iter().map(quote).collect::<Vec<_>>());
        lines.try_for_each(|cells| writeln!(out, "{}", cells.join(",")))
    }

    fn column(&self, index: usize) -> Column {
        let cells = || self.rows.iter().map(|row| row[index].as_deref());
        let widths = cells().map(|cell| show(cell).width().min(COLUMN_WIDTH_MAX));
        let width = widths.fold(escape(&self.header[index]).width(), usize::max);
        Column { width, is_numeric: cells().flatten().all(is_number) }
    }
}

fn write_line<'a>(
    out: &mut dyn Write,
    columns: &[Column],
    cells: impl Iterator<Item = Cow<'a, str>>,
) -> io::Result<()> {
    let mut line = String::new();
    for (column, cell) in columns.iter().zip(cells) {
        let padding = " ".repeat(column.width.saturating_sub(cell.width()));
        let parts: [&str; 3] =
            if column.is_numeric { [&padding, &cell, "  "] } else { [&cell, &padding, "  "] };
        line.extend(parts);
    }
    writeln!(out, "{}", line.trim_end_matches(' '))
}

fn is_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    [whole, fraction]
        .iter()
        .all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit()))
}

/// Quotes a text that would pass for NULL, or whose ends would not show.
fn show(cell: Option<&str>) -> Cow<'_, str> {
    match cell {
        None => "NULL".into(),
        Some(text) if matches!(text, "" | "NULL") || text.trim_matches(' ') != text => {
            format!("\"{}\"", escape(text)).into()
        }
        Some(text) => escape(text),
    }
}

/// Spells out control codes, and the marks that break a line or reorder what follows them.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_obeyed = |it: char| {
        it.is_control()
            || matches!(it, '\u{61c}' | '\u{200e}' | '\u{200f}')
            || matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_obeyed) {
        return text.into();
    }
    let mut escaped = String::new();
    for it in text.chars() {
        match it {
            '\n' | '\r' | '\t' => escaped.extend(it.escape_default()),
            // As JSON spells it, so that escaped JSON means the same.
            _ if is_obeyed(it) => escaped += &format!("\\u{:04x}", u32::from(it)),
            _ => escaped.push(it),
        }
    }
    escaped.into()
}
