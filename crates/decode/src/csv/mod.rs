//! CSV text to records.

mod dialect;
mod joined;
mod numbers;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use bidtally_expr::Type;
use bidtally_plan::Stream;

pub(crate) use dialect::{ABSENT, Dialect, HEAD_BYTES, NO_HEADER_HELP};
pub(crate) use joined::columns_after;
pub(crate) use numbers::FileMark;
pub(crate) use rows::{CELLS_MAX, last_boundary};
pub use table::Table;

use crate::records::{Pass, Records, is_null};
use crate::reject::{Fault, Misfit};
use rows::Rows;

/// Whether a lone line is the stream's header or, if it has `columns`, a row of their width.
pub(crate) fn is_header_or_row(stream: &Stream, line: &[u8]) -> bool {
    let Ok(Some((dialect, start))) = Dialect::detect(stream, line) else { return false };
    let width = Some(dialect.names.len());
    let row = Rows::new(line, start, dialect.marks, width).next_row();
    stream.columns.is_none() || row.is_some_and(|row| row.width == width)
}

/// Reads the rows from `start`.
pub(crate) fn read(dialect: &Dialect, start: usize, records: &mut Records, pass: &mut Pass) {
    let (input, expected) = (pass.input, dialect.names.len());
    let (mut unquoted, mut rewritten) = (Vec::new(), Vec::new());
    let mut rows = Rows::new(input, start, dialect.marks, Some(expected));
    let mut columns = dialect.columns.clone();
    pass.line_end = dialect.marks.line_end;
    while let Some(row) = rows.next_row() {
        if rows.is_blank(&row) {
            continue;
        }
        if let Some(moved) = dialect.header_in(&rows, &row, input) {
            columns = moved;
            continue;
        }
        let fault = match row.width {
            None => Some(Fault::BrokenQuote),
            Some(found) if found != expected || found != rows.cells.len() => {
                Some(Fault::WrongWidth { expected, found })
            }
            Some(_) if row.span.len() > records.limits.max_inflated => Some(Fault::TooLong),
            Some(_) => {
                let record = records.begin();
                columns.iter().find_map(|&(field, column)| {
                    let cell = rows.cells.get(column)?;
                    let mut text = cell.text(input, &mut unquoted);
                    if dialect.is_padded && cell.follows(dialect.marks.delimiter, input) {
                        text = text.strip_prefix(b" ").unwrap_or(text);
                    }
                    let misfit =
                        set(records, dialect, field, record, text, &mut rewritten).err()?;
                    Some(Fault::Unfit { field, misfit, found: cell.raw(input), is_json: false })
                })
            }
        };
        records.end(pass, row.span, fault);
    }
}

fn set(
    records: &mut Records,
    dialect: &Dialect,
    field: usize,
    record: usize,
    text: &[u8],
    rewritten: &mut Vec<u8>,
) -> Result<(), Misfit> {
    let ty = records.stream.fields[field].column.ty;
    let mut trimmed = if ty == Type::String { text } else { text.trim_ascii() };
    if is_null(&records.stream, text) || is_null(&records.stream, trimmed) {
        return Ok(());
    }
    if matches!(ty, Type::Uint | Type::Int) && numbers::is_rounded(trimmed) {
        return records.misfit(field, Misfit::Rounded);
    }
    if ty.is_number() {
        // `on_error` is for bad values. This one may be good, so it must not quietly become NULL.
        trimmed = numbers::with_point(trimmed, dialect.decimal_mark.for_type(ty), rewritten)?;
    }
    records.set_text(field, record, trimmed)
}
