//! CSV text to records.

mod context;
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

use std::sync::Arc;

use bidtally_expr::Type;
use bidtally_plan::Stream;

pub(crate) use dialect::{HEAD_BYTES, NO_HEADER_HELP};
pub use signs::SignStore;
pub(crate) use signs::Signs;
pub use table::{Table, TableRow};

use crate::format::{ChunkContext, InputFormat, Rest, context_as};
use crate::records::{Pass, Records, is_null};
use crate::reject::{Fault, Misfit};
use crate::{BodyError, Topic, text};
use context::CsvContext;
use dialect::Dialect;
use numbers::Written;
use rows::Rows;
use totals::{Labelled, Totals};

/// The CSV format. Only an instance that splits a file has a dialect, totals and a top.
#[derive(Debug, Default)]
pub(crate) struct Csv {
    /// Whether rows that look like totals are read from a body as ordinary records.
    keeps_totals: bool,
    dialect: Option<Arc<Dialect>>,
    totals: Option<Totals>,
    /// The part of the file's head that each packed chunk repeats.
    top: Vec<u8>,
}

impl Csv {
    /// In a lookup's file, `Total` is a key like any other.
    pub fn for_lookup() -> Self {
        Self { keeps_totals: true, ..Self::default() }
    }
}

impl InputFormat for Csv {
    fn new(_: &Stream) -> Self {
        Self::default()
    }

    /// Whether the line is the stream's header or, if it has `columns`, a row of their width.
    fn is_record(stream: &Stream, line: &[u8]) -> bool {
        let Ok(Some((dialect, start))) = Dialect::detect(stream, line) else { return false };
        let width = Some(dialect.names.len());
        let row = Rows::new(line, start, dialect.marks, width).next_row();
        stream.columns.is_none() || row.is_some_and(|row| row.width == width)
    }

    fn read(&mut self, context: &ChunkContext, records: &mut Records, pass: &mut Pass) {
        if let Some(CsvContext { dialect, labelled }) = context_as(context) {
            read_rows(dialect, 0, labelled, records, pass);
        }
    }

    fn read_body(&mut self, records: &mut Records, pass: &mut Pass) -> Result<(), BodyError> {
        if let Some((dialect, start)) = Dialect::detect(&records.stream, pass.input)? {
            let text = if self.keeps_totals { &[] } else { &pass.input[start..] };
            let labelled = Totals::in_body(&records.stream, &dialect, text);
            read_rows(&dialect, start, &labelled, records, pass);
        }
        Ok(())
    }

    fn head_bytes(&self) -> usize {
        HEAD_BYTES
    }

    fn read_header(
        &mut self,
        stream: &Stream,
        head: &[u8],
        rest: Rest,
    ) -> Result<Option<usize>, BodyError> {
        let Some((dialect, start)) = Dialect::detect(stream, head)? else { return Ok(None) };
        self.totals = Totals::new(stream, &dialect, &head[start..], rest == Rest::Nothing);
        self.top = context::top_of(&dialect, &head[..start]);
        self.dialect = Some(Arc::new(dialect));
        Ok(Some(start))
    }

    fn line_end(&self) -> u8 {
        self.dialect.as_ref().map_or(b'\n', |dialect| dialect.marks.line_end)
    }

    fn currencies(&self) -> &[u32] {
        self.dialect.as_ref().map_or(&[], |dialect| &dialect.currencies)
    }

    /// Also finds totals and later headers, since both depend on all the rows before the chunk.
    fn split(&mut self, text: &[u8], rest: Rest) -> Option<(usize, ChunkContext)> {
        // Only a blank file has no dialect.
        let Some(dialect) = &mut self.dialect else { return Some((text.len(), None)) };
        let whole_rows = |rows| {
            rows::last_boundary(rows, dialect.marks, dialect.width)
                .or_else(|| text::after_nuls(text))
        };
        let end = match rest {
            Rest::Nothing => text.len(),
            // A file's last row may be its totals, so it is kept for the chunk that ends it.
            Rest::More => whole_rows(text.trim_ascii_end())?,
            // A quote that is still open this far on will not be closed.
            Rest::MoreThanFits => whole_rows(text)
                .or_else(|| Some(memchr::memrchr(dialect.marks.line_end, text)? + 1))?,
        };
        let moved = joined::columns_after(dialect, &text[..end]);
        let labelled = self.totals.as_mut().map_or_else(Vec::new, |totals| {
            totals.in_chunk(dialect, &text[..end], moved.is_some(), rest == Rest::Nothing)
        });
        let context = CsvContext { dialect: Arc::clone(dialect), labelled };
        if let Some(columns) = moved {
            Arc::make_mut(dialect).columns = columns;
        }
        Some((end, Some(Box::new(context))))
    }

    fn pack(&self, context: &ChunkContext, skipped: &[u8]) -> (Vec<u64>, &[u8]) {
        let numbers = context_as(context).map(|it: &CsvContext| it.pack(skipped, self.top.len()));
        (numbers.unwrap_or_default(), &self.top)
    }

    fn unpack(&self, stream: &Stream, numbers: &[u64], text: &mut &[u8]) -> Option<ChunkContext> {
        Some(Some(Box::new(CsvContext::unpack(stream, numbers, text)?)))
    }
}

/// Reads the rows from `start`. `labelled` lists those that look like totals, counted from there.
fn read_rows(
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
