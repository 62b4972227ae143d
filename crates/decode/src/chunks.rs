//! Splits a file into chunks of whole records, so that every core can work on it.
//!
//! However a file is split, its records read as they would in one piece.

use std::io::{self, BufReader, Cursor, Read};

use bidtally_plan::{Limits, Stream};
use encoding_rs::Encoding;

use crate::format::{self, ChunkContext, InputFormat, Rest};
use crate::packed::{self, ChunkStart};
use crate::text::{self, Transcoder};
use crate::{BodyError, Compression, csv, inflate};

/// Some whole records of a file. Reuse one, and its buffer stays in its core's cache.
#[derive(Debug, Default)]
pub struct Chunk {
    /// Only the first `len` bytes count. The rest is kept so that it need not be zeroed again.
    buffer: Vec<u8>,
    len: usize,
    /// Where it starts in the file's text.
    offset: u64,
    pub(crate) start: ChunkStart,
    pub(crate) content: Content,
    /// The file's line end, if only that shows a record to be whole.
    line_end: Option<u8>,
    currencies: Vec<u32>,
}

#[derive(Debug)]
pub(crate) enum Content {
    Records(ChunkContext),
    /// The start of one record that is too long to hold.
    Oversize {
        bytes: u64,
        next_line: u64,
    },
}

impl Default for Content {
    fn default() -> Self {
        Self::Records(None)
    }
}

impl Chunk {
    /// The file's last line, if this chunk ends with it and it may have been cut short: it has no
    /// line end, and no quote that shows its last value to be whole. JSON shows that by itself.
    pub fn unended_line(&self) -> Option<u64> {
        let line_end = self.line_end?;
        let is_ended = matches!(self.bytes().last()?, b'\n' | b'\r' | b'"' | 0);
        let ends = || memchr::memchr_iter(line_end, self.bytes()).count() as u64;
        (!is_ended).then(|| self.start.line + ends())
    }

    /// By field, the code of its currency sign in this file, or 0. Trailing fields may be missing.
    pub fn currencies(&self) -> &[u32] {
        &self.currencies
    }

    /// Its text.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

/// Reads one file, compressed or not and in any encoding, a chunk at a time.
pub struct Chunks<'a> {
    text: Box<dyn Read + Send + 'a>,
    compression: Compression,
    heeds_encoding: bool,
    is_finished: bool,
    /// Text that has been read, and belongs to the next chunk.
    carry: Vec<u8>,
    offset: u64,
    next_line: u64,
    chunk_bytes: usize,
    record_bytes_max: usize,
    format: Box<dyn InputFormat>,
}

impl<'a> Chunks<'a> {
    /// A size that is quick to hand out and still fits a core's cache.
    pub const BYTES: usize = 256 << 10;

    /// The most that a [`body`](Self::body) holds beyond `max_inflated` and one chunk's size.
    pub const BODY_SLACK_BYTES: usize = csv::HEAD_BYTES + packed::NUMBERS_BYTES + 128;

    /// Reads the head of a file, to find its compression, its encoding and any header.
    pub fn open(
        stream: &Stream,
        limits: &Limits,
        file: impl Read + Send + 'a,
        chunk_bytes: usize,
    ) -> Result<Self, BodyError> {
        let Opened { text, compression, heeds_encoding } = open_text(file, stream.encoding)?;
        let mut chunks = Self {
            text,
            compression,
            heeds_encoding,
            is_finished: false,
            carry: Vec::new(),
            offset: 0,
            next_line: 1,
            chunk_bytes: chunk_bytes.max(1),
            record_bytes_max: limits.max_inflated,
            format: (format::of(stream).new)(stream),
        };
        chunks.read_header(stream)?;
        Ok(chunks)
    }

    fn read_header(&mut self, stream: &Stream) -> Result<(), BodyError> {
        let (mut head, head_bytes) = (Chunk::default(), self.format.head_bytes());
        self.fill(&mut head, head_bytes)?;
        while let nuls @ 1.. = text::nuls_at(head.bytes(), 0) {
            head.buffer.copy_within(nuls..head.len, 0);
            (head.len, self.offset) = (head.len - nuls, self.offset + nuls as u64);
            self.fill(&mut head, head_bytes)?;
        }
        let rest = if self.is_finished { Rest::Nothing } else { Rest::More };
        if let Some(start) = self.format.read_header(stream, head.bytes(), rest)? {
            self.split(&mut head, start);
        }
        Ok(())
    }

    /// Fills `chunk` with the next records, or returns `false` at the end of the file.
    pub fn next(&mut self, chunk: &mut Chunk) -> Result<bool, BodyError> {
        chunk.buffer.truncate(2 * self.chunk_bytes);
        chunk.buffer.shrink_to(2 * self.chunk_bytes);
        chunk.buffer.resize(chunk.buffer.len().max(self.carry.len()), 0);
        chunk.buffer[..self.carry.len()].copy_from_slice(&self.carry);
        chunk.len = self.carry.len();
        chunk.offset = self.offset;
        chunk.start = ChunkStart { line: self.next_line, heeds_encoding: self.heeds_encoding };
        chunk.line_end = None;
        chunk.currencies.clear();
        // Room for the longest record, and the start of the next to show where it ends.
        let wanted_max = self.record_bytes_max + self.chunk_bytes + 64;
        let mut wanted = self.chunk_bytes;
        loop {
            self.fill(chunk, wanted)?;
            let more = if wanted == wanted_max { Rest::MoreThanFits } else { Rest::More };
            let rest = if self.is_finished { Rest::Nothing } else { more };
            if let Some((end, context)) = self.format.split(chunk.bytes(), rest) {
                chunk.content = Content::Records(context);
                chunk.line_end =
                    (!self.format.detects_truncation()).then(|| self.format.line_end());
                chunk.currencies.extend(self.format.currencies());
                self.split(chunk, end);
                return Ok(end > 0);
            }
            if wanted == wanted_max {
                self.skip_oversize(chunk)?;
                return Ok(true);
            }
            wanted = (2 * wanted.max(chunk.len)).min(wanted_max);
        }
    }

    /// Where the last chunk ended, in bytes of the file's text once inflated and in UTF-8.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Packs a chunk as a message, for [`Decoder::message`](crate::Decoder::message) to read.
    /// It leaves out what lies before `from`, an [`offset`](Self::offset) of an earlier reading.
    pub fn body(&self, chunk: &Chunk, from: u64) -> Vec<u8> {
        let skipped = from.saturating_sub(chunk.offset).try_into().unwrap_or(usize::MAX);
        packed::pack(&*self.format, chunk, skipped)
    }

    /// Skips a record that is too long, and leaves only its first bytes in the chunk.
    fn skip_oversize(&mut self, chunk: &mut Chunk) -> Result<(), BodyError> {
        const SHOWN_BYTES: usize = 256;
        let shown = chunk.bytes()[..chunk.len.min(SHOWN_BYTES)].to_vec();
        let mut bytes = 0;
        loop {
            let next = self.format.resume(chunk.bytes());
            if let Some(next) = next.or(self.is_finished.then_some(chunk.len)) {
                self.split(chunk, next);
                bytes += next as u64;
                break;
            }
            // The last byte may be the line end before that record.
            self.split(chunk, chunk.len - 1);
            bytes += chunk.len as u64;
            (chunk.buffer[0], chunk.len) = (self.carry[0], 1);
            self.fill(chunk, self.chunk_bytes.max(2))?;
        }
        (chunk.len, chunk.buffer) = (shown.len(), shown);
        chunk.content = Content::Oversize { bytes, next_line: self.next_line };
        Ok(())
    }

    /// Ends the chunk at `end`, and carries the rest over to the next.
    fn split(&mut self, chunk: &mut Chunk, end: usize) {
        self.carry.clear();
        self.carry.shrink_to(self.chunk_bytes);
        self.carry.extend_from_slice(&chunk.bytes()[end..]);
        chunk.len = end;
        self.offset += end as u64;
        self.next_line += memchr::memchr_iter(self.format.line_end(), chunk.bytes()).count() as u64;
    }

    fn fill(&mut self, chunk: &mut Chunk, wanted: usize) -> Result<(), BodyError> {
        chunk.buffer.resize(chunk.buffer.len().max(wanted), 0);
        while chunk.len < wanted && !self.is_finished {
            match self.text.read(&mut chunk.buffer[chunk.len..wanted]) {
                Ok(0) => self.is_finished = true,
                Ok(read) => chunk.len += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(read_error(self.compression, error)),
            }
        }
        Ok(())
    }
}

/// A file's text, inflated and in UTF-8.
pub(crate) struct Opened<'a> {
    pub text: Box<dyn Read + Send + 'a>,
    pub compression: Compression,
    heeds_encoding: bool,
}

pub(crate) fn open_text<'a>(
    file: impl Read + Send + 'a,
    declared: &'static Encoding,
) -> Result<Opened<'a>, BodyError> {
    let (head, file) = peek(file, 64)?;
    let compression = Compression::detect(&head);
    let failed = |error| read_error(compression, error);
    let inflated = inflate::reader(compression, BufReader::with_capacity(64 << 10, file))?;
    let (head, mut inflated) = peek(inflated, 8).map_err(failed)?;
    let (encoding, mark_len) = text::detect(&head, declared)?;
    inflated.get_mut().0.set_position(mark_len as u64);
    let text: Box<dyn Read + Send> = if text::needs_transcoding(encoding) {
        Box::new(Transcoder::new(BufReader::new(inflated), encoding))
    } else {
        Box::new(inflated)
    };
    Ok(Opened { text, compression, heeds_encoding: mark_len == 0 && encoding == declared })
}

pub(crate) fn read_error(compression: Compression, error: io::Error) -> BodyError {
    if compression == Compression::None || error.raw_os_error().is_some() {
        return BodyError::Io(error);
    }
    BodyError::Damaged(compression)
}

type Peeked<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// The first bytes, and a reader that still starts with them.
fn peek<R: Read>(mut reader: R, len: u64) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut head = Vec::new();
    reader.by_ref().take(len).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(reader)))
}
