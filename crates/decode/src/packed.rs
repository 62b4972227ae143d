//! A chunk of a file as a message that needs nothing else, so that a source can journal it.
//!
//! It reads as the chunk would, with the file's dialect and line numbers. Journals hold this form:
//!
//! ```text
//! packed     MAGIC | numbers, in decimal with spaces between | line end | top | the chunk's text
//! numbers    first line, heeds encoding, and then one of
//!            0 (JSON), starts in an array, ends in one
//!            1 (too long), bytes skipped, next line
//!            2 (CSV), length of the top, decimal mark, each field's column
//!            3 (plain lines, as in an access log)
//!            4 (CSV), cells in a row, a count and each field's currency, a count and the start,
//!              the label's column and the topic of each labelled row, and then as for 2
//! top        CSV only: a `sep=` line, and the file up to the end of its header
//! ```

use bidtally_plan::Stream;

use crate::chunks::{Chunk, Content};
use crate::format::InputFormat;

/// The start of every packed chunk. No text starts like this, in any encoding.
pub(crate) const MAGIC: &[u8] = b"\0\0chunk ";
/// The usual room for the numbers. Only a chunk with very many rows like totals needs more.
pub(crate) const NUMBERS_BYTES: usize = 64 << 10;
const NUMBERS_BYTES_MAX: usize = 1 << 20;

/// What a decoder needs of a chunk, besides its text and content.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ChunkStart {
    pub line: u64,
    /// Whether the stream's `encoding` decided how the file was read.
    pub heeds_encoding: bool,
}

/// Packs the chunk, less its first `skipped` bytes, which end where a record does.
pub(crate) fn pack(format: &dyn InputFormat, chunk: &Chunk, skipped: usize) -> Vec<u8> {
    let (skipped, text) = chunk.bytes().split_at(skipped.min(chunk.bytes().len()));
    let ((numbers, top), line_end) = match &chunk.content {
        Content::Records(context) => (format.pack(context, skipped), format.line_end()),
        &Content::Oversize { bytes, next_line } => ((vec![1, bytes, next_line], &[][..]), b'\n'),
    };
    let line = chunk.start.line + memchr::memchr_iter(line_end, skipped).count() as u64;
    let numbers = [line, chunk.start.heeds_encoding.into()].into_iter().chain(numbers);
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    [MAGIC, numbers.join(" ").as_bytes(), b"\n", top, text].concat()
}

/// Reads what follows [`MAGIC`]. A source's message may come from anyone, so nothing is trusted.
pub(crate) fn unpack<'a>(
    format: &dyn InputFormat,
    stream: &Stream,
    packed: &'a [u8],
) -> Option<(&'a [u8], ChunkStart, Content)> {
    let end = memchr::memchr(b'\n', packed).filter(|end| *end <= NUMBERS_BYTES_MAX)?;
    let number = |word: &str| word.parse::<i64>().ok()?.try_into().ok();
    let numbers = str::from_utf8(&packed[..end]).ok()?.split(' ').map(number);
    let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
    let (&[line, heeds_encoding], rest) = numbers.split_first_chunk()?;
    let mut text = &packed[end + 1..];
    let content = match rest {
        &[1, bytes, next_line] => Content::Oversize { bytes, next_line },
        _ => Content::Records(format.unpack(stream, rest, &mut text)?),
    };
    Some((text, ChunkStart { line, heeds_encoding: heeds_encoding == 1 }, content))
}
