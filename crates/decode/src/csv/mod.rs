//! CSV text to records.

mod dialect;
mod habits;
mod joined;
mod numbers;
mod rows;
mod signs;
mod table;
#[cfg(test)]
mod tests;
mod totals;

use bidtally_expr::Type;
use bidtally_plan::Stream;

pub(crate) use dialect::{ABSENT, Dialect, HEAD_BYTES, NO_HEADER_HELP};
pub(crate) use joined::columns_after;
pub(crate) use numbers::FileMark;
pub(crate) use rows::{CELLS_MAX, last_boundary};
pub use signs::SignStore;
pub(crate) use signs::Signs;
pub use table::{Table, TableRow};
pub(crate) use totals::{Labelled, Totals};

use crate::Topic;
use crate::records::{Pass, Records, is_null};
use crate::reject::{Fault, Misfit};
use numbers::Written;
use rows::Rows;

/// Whether a lone line is the stream's header or, if it has `columns`, a row of their width.
pub(crate) fn is_header_or_row(stream: &Stream, line: &[u8]) -> bool {
    let Ok(Some((dialect, start))) = Dialect::detect(stream, line) else { return false };
    let width = Some(dialect.names.len());
    let row = Rows::new(line, start, dialect.marks, width).next_row();
    stream.columns.is_none() || row.is_some_and(|row| row.width == width)
}

/// Reads the rows from `start`. `labelled` lists those that look like totals, counted from there.
pub(crate) fn read(
    dialect: &Dialect,
    start: usize,
    labelled: &[Labelled],
    records: &mut Records,
    pass: &mut Pass,
) {
    let (input, expected) = (pass.input, dialect.names.len());
    let (mut unquoted, mut rewritten) = (Vec::new(), Vec::new());
    let mut rows = dialect.rows(input, start);
    let (mut columns, mut labelled) = (dialect.columns.clone(), labelled.iter().peekable());
    pass.line_end = dialect.marks.line_end;
    while let Some(row) = rows.next_row() {
        if rows.is_blank(&row) {
            continue;
        }
        if let Some(moved) = dialect.header_in(&rows, &row, input) {
            columns = moved;
            continue;
        }
        if row.names_fields && records.stream.columns.is_some() {
            continue;
        }
        if let Some(found) = labelled.next_if(|it| it.start == row.span.start - start) {
            let label = rows.cells.get(found.column).map_or(&[][..], |cell| cell.raw(input));
            let shown = if label.is_empty() { &input[row.span.clone()] } else { label };
            records.note_row(pass, row.span.start, found.topic, shown.trim_ascii());
            if matches!(found.topic, Topic::TotalsRow | Topic::Footer) {
                continue;
            }
        }
        let fault = match row.width {
            None => Some(Fault::BrokenQuote),
            Some(_) if row.names_fields => Some(Fault::OtherFields),
            Some(found) if !dialect.fits(&rows, &row) => {
                // The delimiter that ends the file's rows starts no cell.
                let is_closed = dialect.width > expected && rows.ends_in_delimiter();
                Some(Fault::WrongWidth { expected, found: found - usize::from(is_closed) })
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
    let declared = &records.stream.fields[field];
    let ty = declared.column.ty;
    let trimmed = if ty == Type::String { text } else { text.trim_ascii() };
    // A W3C log writes a dash for a value that it lacks.
    let is_dash = dialect.marks.has_directives && text == b"-";
    if is_dash || is_null(&records.stream, text) || is_null(&records.stream, trimmed) {
        return Ok(());
    }
    if numbers::is_rounded(trimmed, ty) {
        return records.misfit(field, record, Misfit::Rounded, trimmed);
    }
    let needs_rewriting = ty.is_number() && !numbers::is_plain(trimmed, dialect.decimal_mark);
    let Some(written) = needs_rewriting.then(|| Written::of(trimmed)).flatten() else {
        return records.set_text(field, record, trimmed);
    };
    let is_rewritten = match written.currency {
        "" => Ok(()),
        _ if declared.is_price => Err(Misfit::SignOnPrice),
        sign if dialect.currencies.get(field) != Some(&numbers::currency_code(sign)) => {
            Err(Misfit::MixedSigns)
        }
        sign if records.signs.allow(&records.stream, field, sign) => Ok(()),
        _ => Err(Misfit::OtherSign),
    }
    .and_then(|()| written.plain((dialect.decimal_mark, dialect.marks.delimiter), ty, rewritten));
    match is_rewritten {
        Ok(true) => records.set_text(field, record, rewritten),
        Ok(false) => records.set_text(field, record, trimmed),
        Err(misfit) => records.misfit(field, record, misfit, trimmed),
    }
}
