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
//! top        CSV only: a `sep=` line, and the file up to the end of its header
//! ```

use std::sync::Arc;

use bidtally_plan::{DecimalMark, Format, Stream};

use crate::chunks::{Chunk, Content};
use crate::csv::{self, Dialect, FileMark};
use crate::json::Framing;

/// No text starts like this, in any encoding.
pub(crate) const MAGIC: &[u8] = b"\0\0chunk ";
pub(crate) const NUMBERS_BYTES_MAX: usize = 64 << 10;
const FRAMINGS: [Framing; 2] = [Framing::Outside, Framing::InArray];
const MARKS: [FileMark; 4] = [
    FileMark::Unknown,
    FileMark::LikelyPoint,
    FileMark::Known(DecimalMark::Point),
    FileMark::Known(DecimalMark::Comma),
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
            Content::Csv(dialect) if skipped > 0 => {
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
            Content::Csv(dialect) => {
                let mark = MARKS.iter().position(|mark| *mark == dialect.decimal_mark);
                numbers.extend([2, top.len() as u64, mark.unwrap_or(0) as u64]);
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
            (&[2, top_len, mark, ref columns @ ..], Format::Csv) => {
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
                Content::Csv(Arc::new(dialect))
            }
            (&[3], Format::AccessLog) => Content::Lines,
            _ => return None,
        };
        Some(Self { text, first_line, heeds_encoding: heeds_encoding == 1, content })
    }
}

/// A head from which the same dialect is detected, with no rows to go by.
pub(crate) fn top_of(dialect: &Dialect, before_rows: &[u8]) -> Vec<u8> {
    let (delimiter, line_end) = (dialect.marks.delimiter, dialect.marks.line_end);
    let own_line = before_rows.strip_prefix(b"sep=").and_then(|rest| match rest {
        [_, b'\r', b'\n', rest @ ..] | [_, b'\r' | b'\n', rest @ ..] => Some(rest),
        _ => None,
    });
    [b"sep=", &[delimiter, line_end][..], own_line.unwrap_or(before_rows)].concat()
}
