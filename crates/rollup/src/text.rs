//! One cell as CSV or JSON, the same in files and in the answers to queries.

use bidtally_expr::Value;

use crate::Total;

/// The name of the column that holds a window's start.
pub const WINDOW_COLUMN: &str = "window_start";

/// The choices that CSV leaves open.
#[derive(Clone, Copy, Debug)]
pub struct Csv {
    /// ASCII, and not a quote or a line end.
    pub delimiter: u8,
    /// Whether a string that a spreadsheet would run gets a leading `'`.
    pub escapes_formulas: bool,
}

impl Default for Csv {
    fn default() -> Self {
        Self { delimiter: b',', escapes_formulas: true }
    }
}

impl Csv {
    /// Appends a cell, with no delimiter.
    #[inline(always)]
    pub fn put(&self, cell: Total, line: &mut Vec<u8>) {
        match cell {
            Total::Value(Value::String(text)) => self.put_string(text, line),
            cell => self.put_unquoted(cell, line),
        }
    }

    /// Appends a cell that is no string. Only a delimiter such as `:` or `.` makes it need quotes.
    #[inline(always)]
    fn put_unquoted(&self, cell: Total, line: &mut Vec<u8>) {
        let start = line.len();
        cell.write_to(line);
        let is_usual = matches!(self.delimiter, b',' | b'\t' | b';');
        if !is_usual && line[start..].contains(&self.delimiter) {
            line.insert(start, b'"');
            line.push(b'"');
        }
    }

    /// Appends a string, or a column's name.
    #[inline]
    pub fn put_string(&self, text: &str, line: &mut Vec<u8>) {
        let guard: &[u8] = if self.escapes_formulas && is_formula(text) { b"'" } else { b"" };
        let is_special = |byte| byte == self.delimiter || matches!(byte, b'"' | b'\r' | b'\n');
        // Quotes are also what tells the empty string from NULL.
        if !text.is_empty() && !guard.iter().copied().chain(text.bytes()).any(is_special) {
            line.extend_from_slice(guard);
            return line.extend_from_slice(text.as_bytes());
        }
        line.push(b'"');
        line.extend_from_slice(guard);
        for byte in text.bytes() {
            if byte == b'"' {
                line.push(b'"');
            }
            line.push(byte);
        }
        line.push(b'"');
    }
}

/// Some spreadsheets trim a cell before they look at it, so spaces hide nothing.
fn is_formula(text: &str) -> bool {
    let trimmed = text.trim_ascii_start();
    let is_plain_number = || {
        let is_numeric = |byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E');
        trimmed.bytes().all(is_numeric) && trimmed.parse::<f64>().is_ok()
    };
    text.starts_with(['\t', '\r'])
        || trimmed.starts_with(['=', '@'])
        || (trimmed.starts_with(['+', '-']) && !is_plain_number())
}

/// Appends a cell as JSON. Counts are numbers, and all else is a string or null.
#[inline(always)]
pub fn put_json(cell: Total, line: &mut Vec<u8>) {
    match cell {
        Total::Count(_) => cell.write_to(line),
        Total::Value(Value::Null) => line.extend_from_slice(b"null"),
        Total::Value(Value::String(text)) => {
            serde_json::to_writer(line, text).expect("writing to memory cannot fail");
        }
        _ => {
            line.push(b'"');
            cell.write_to(line);
            line.push(b'"');
        }
    }
}
