//! A chunk of a file as a body that needs nothing else, so that a source can journal it.
//!
//! It reads as the chunk would, with the file's dialect and line numbers. Journals hold this form:
//!
//! ```text
//! packed     MAGIC | numbers, in decimal with spaces between | line end | top | the chunk's text
//! numbers    first line, heeds encoding, and then one of
//!            0 (JSON), starts in an array, ends in one
//!            1 (too long), bytes skipped, next line
//!            2 (CSV), length of the top, decimal mark, each field's column
//!            3 (an access log)
//!            4 (CSV), cells in a row, a count and each field's currency, a count and the start,
//!              the label's column and the topic of each labelled row, and then as for 2
//! top        CSV only: a `sep=` line, and the file up to the end of its header
//! ```

use std::sync::Arc;

use bidtally_plan::{DecimalMark, Format, Stream};

use crate::chunks::{Chunk, Content};
use crate::csv::{self, Dialect, FileMark, Labelled};
use crate::json::Framing;

/// No text starts like this, in any encoding.
pub(crate) const MAGIC: &[u8] = b"\0\0chunk ";
/// Room for the numbers, but for those of rows like totals, which only short rows have many of.
pub(crate) const NUMBERS_BYTES: usize = 64 << 10;
const NUMBERS_BYTES_MAX: usize = 1 << 20;
const FRAMINGS: [Framing; 2] = [Framing::Outside, Framing::InArray];
const MARKS: [FileMark; 5] = [
    FileMark::Unknown,
    FileMark::LikelyPoint,
    FileMark::Known(DecimalMark::Point),
    FileMark::Known(DecimalMark::Comma),
    FileMark::MostlyPoint,
];

/// What a decoder needs of a chunk.
pub(crate) struct Part<'a> {
    pub text: &'a [u8],
    pub first_line: u64,
    pub heeds_encoding: bool,
    pub content: Content,
}

impl<'a> Part<'a> {
    /// The chunk, less its first `skipped` bytes, which end where a record does.
    pub fn of(chunk: &'a Chunk, skipped: usize) -> Self {
        let (mut content, mut line_end) = (chunk.content.clone(), b'\n');
        let (before, text) = chunk.bytes().split_at(skipped.min(chunk.bytes().len()));
        match &mut content {
            Content::Json([start, _]) if skipped > 0 => *start = Framing::Outside,
            Content::Csv(dialect, labelled) if skipped > 0 => {
                labelled.retain(|row| row.start >= skipped);
                labelled.iter_mut().for_each(|row| row.start -= skipped);
                line_end = dialect.marks.line_end;
                if let Some(columns) = csv::columns_after(dialect, before) {
                    Arc::make_mut(dialect).columns = columns;
                }
            }
            _ => {}
        }
        let first_line = chunk.first_line + memchr::memchr_iter(line_end, before).count() as u64;
        Self { text, first_line, heeds_encoding: chunk.heeds_encoding, content }
    }

    pub fn pack(&self, top: &[u8]) -> Vec<u8> {
        let mut numbers = vec![self.first_line, self.heeds_encoding.into()];
        let mut kept_top = &[][..];
        match &self.content {
            Content::Json([start, end]) => numbers.extend([0, *start as u64, *end as u64]),
            Content::Oversize { bytes, next_line } => numbers.extend([1, *bytes, *next_line]),
            Content::Lines => numbers.push(3),
            Content::Csv(dialect, labelled) => {
                let Dialect { width, currencies, .. } = &**dialect;
                if *width == dialect.names.len() && currencies.is_empty() && labelled.is_empty() {
                    numbers.push(2);
                } else {
                    numbers.extend([4, *width as u64, currencies.len() as u64]);
                    numbers.extend(currencies.iter().map(|&code| u64::from(code)));
                    numbers.push(labelled.len() as u64);
                    for Labelled { start, column, topic } in labelled {
                        let topic = Labelled::TOPICS.iter().position(|known| known == topic);
                        numbers.extend([*start as u64, *column as u64, topic.unwrap_or(0) as u64]);
                    }
                }
                let mark = MARKS.iter().position(|mark| *mark == dialect.decimal_mark);
                numbers.extend([top.len() as u64, mark.unwrap_or(0) as u64]);
                numbers.extend(dialect.columns.iter().map(|(_, column)| *column as u64));
                kept_top = top;
            }
        }
        let numbers: Vec<_> = numbers.iter().map(u64::to_string).collect();
        [MAGIC, numbers.join(" ").as_bytes(), b"\n", kept_top, self.text].concat()
    }

    /// Reads what follows [`MAGIC`]. Any sender may have written it, so nothing is trusted.
    pub fn unpack(stream: &Stream, packed: &'a [u8]) -> Option<Self> {
        let end = memchr::memchr(b'\n', packed).filter(|end| *end <= NUMBERS_BYTES_MAX)?;
        let number = |word: &str| word.parse::<i64>().ok()?.try_into().ok();
        let numbers = str::from_utf8(&packed[..end]).ok()?.split(' ').map(number);
        let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        let (&[first_line, heeds_encoding], rest) = numbers.split_first_chunk()?;
        let mut text = &packed[end + 1..];
        let content = match (rest, &stream.format) {
            (&[0, start, end], Format::Json) => {
                Content::Json([*FRAMINGS.get(start as usize)?, *FRAMINGS.get(end as usize)?])
            }
            (&[1, bytes, next_line], _) => Content::Oversize { bytes, next_line },
            ([2, rest @ ..], Format::Csv) => {
                Content::Csv(Arc::new(unpack_dialect(stream, rest, &mut text)?), Vec::new())
            }
            ([4, width, count, rest @ ..], Format::Csv) => {
                let (currencies, rest) = rest.split_at_checked(*count as usize)?;
                let (count, rest) = rest.split_first()?;
                let (labelled, rest) = rest.split_at_checked((*count as usize).checked_mul(3)?)?;
                let mut dialect = unpack_dialect(stream, rest, &mut text)?;
                let is_near = |width: &usize| width.abs_diff(dialect.names.len()) <= 1;
                dialect.width = Some(*width as usize).filter(is_near)?;
                dialect.currencies = currencies.iter().map(|&code| code as u32).collect();
                let row = |&[start, column, topic]: &[u64; 3]| {
                    let topic = *Labelled::TOPICS.get(topic as usize)?;
                    Some(Labelled { start: start as usize, column: column as usize, topic })
                };
                let labelled = labelled.as_chunks().0.iter().map(row).collect::<Option<_>>()?;
                Content::Csv(Arc::new(dialect), labelled)
            }
            (&[3], Format::AccessLog) => Content::Lines,
            _ => return None,
        };
        Some(Self { text, first_line, heeds_encoding: heeds_encoding == 1, content })
    }
}

/// Takes the top off `text`, and gives the dialect that it and the last of the numbers describe.
fn unpack_dialect(stream: &Stream, numbers: &[u64], text: &mut &[u8]) -> Option<Dialect> {
    let (&[top_len, mark], columns) = numbers.split_first_chunk()?;
    let top = text.split_off(..top_len as usize)?;
    let (mut dialect, _) = Dialect::detect(stream, top).ok()??;
    dialect.decimal_mark = *MARKS.get(mark as usize)?;
    let width = dialect.names.len().min(csv::CELLS_MAX);
    let mut columns = columns.iter().map(|&moved| moved as usize);
    for (field, column) in &mut dialect.columns {
        let is_implied = stream.fields[*field].is_implied;
        *column = match columns.next() {
            None | Some(csv::ABSENT) if is_implied => csv::ABSENT,
            None => *column,
            Some(moved) => Some(moved).filter(|moved| *moved < width)?,
        };
    }
    Some(dialect)
}

/// A head from which the same dialect is detected, with no rows to go by.
pub(crate) fn top_of(dialect: &Dialect, before_rows: &[u8]) -> Vec<u8> {
    let (delimiter, line_end) = (dialect.marks.delimiter, dialect.marks.line_end);
    let own_line = before_rows.strip_prefix(b"sep=").and_then(|rest| match rest {
        [_, b'\r', b'\n', rest @ ..] | [_, b'\r' | b'\n', rest @ ..] => Some(rest),
        _ => None,
    });
    // With `columns`, a W3C log has no header to show that it has directives.
    let is_bare_log = dialect.marks.has_directives && own_line.unwrap_or(before_rows).is_empty();
    let directive = if is_bare_log { &b"#Fields:\n"[..] } else { b"" };
    [b"sep=", &[delimiter, line_end][..], own_line.unwrap_or(before_rows), directive].concat()
}
