//! The trait that every input format implements, and the place that picks a stream's format.

use std::any::Any;
use std::fmt::Debug;

use bidtally_plan::{Format, Stream};

use crate::records::{Pass, Records};
use crate::{BodyError, access_log, csv, json, text};

/// The implementation of a stream's format.
pub(crate) fn of(stream: &Stream) -> Entry {
    match stream.format {
        Format::Json => Entry::of::<json::Json>(),
        Format::Csv => Entry::of::<csv::Csv>(),
        Format::AccessLog => Entry::of::<access_log::AccessLog>(),
    }
}

/// The functions of an [`InputFormat`] that need no instance of it.
pub(crate) struct Entry {
    pub new: fn(&Stream) -> Box<dyn InputFormat>,
    pub is_record: fn(&Stream, &[u8]) -> bool,
}

impl Entry {
    fn of<F: InputFormat + 'static>() -> Self {
        Self { new: |stream| Box::new(F::new(stream)), is_record: F::is_record }
    }
}

/// What a format must know of the rest of a file to read one chunk, such as a CSV header.
/// Each format chooses the type.
pub(crate) type ChunkContext = Option<Box<dyn Any + Send + Sync>>;

pub(crate) fn context_as<T: Any>(context: &ChunkContext) -> Option<&T> {
    context.as_deref()?.downcast_ref()
}

/// What follows the text that is being split.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    /// The file ends with this text.
    Nothing,
    /// More text, which will be added if this text has no place to split.
    More,
    /// More text, but this text already has room for the longest record allowed.
    MoreThanFits,
}

/// One way of writing records as UTF-8 text.
///
/// An instance either reads bodies and chunks for a [`Decoder`](crate::Decoder), or splits one file
/// for [`Chunks`](crate::Chunks). The provided methods suit a format with one record on each line
/// and no header.
pub(crate) trait InputFormat: Debug + Send + Sync {
    fn new(stream: &Stream) -> Self
    where
        Self: Sized;

    /// Whether a single line that looks like `name=value` is in this format, and so is not a form.
    fn is_record(stream: &Stream, line: &[u8]) -> bool
    where
        Self: Sized;

    /// Reads the records of a chunk, whose text is `pass.input`.
    fn read(&mut self, context: &ChunkContext, records: &mut Records, pass: &mut Pass);

    /// Reads the records of a whole body. After an error, no record has been read.
    fn read_body(&mut self, records: &mut Records, pass: &mut Pass) -> Result<(), BodyError> {
        self.read(&None, records, pass);
        Ok(())
    }

    /// Stops using vector instructions.
    fn make_portable(&mut self) {}

    /// How much of a file `read_header` must see. At most [`csv::HEAD_BYTES`].
    fn head_bytes(&self) -> usize {
        0
    }

    /// Learns from the head of a file, and returns where its records start. `None` drops the head.
    fn read_header(&mut self, _: &Stream, _: &[u8], _: Rest) -> Result<Option<usize>, BodyError> {
        Ok(None)
    }

    /// The byte that ends the file's lines.
    fn line_end(&self) -> u8 {
        b'\n'
    }

    /// Whether a record that is cut short always fails to parse.
    fn detects_truncation(&self) -> bool {
        false
    }

    /// See [`Chunk::currencies`](crate::Chunk::currencies).
    fn currencies(&self) -> &[u32] {
        &[]
    }

    /// Takes the next chunk off the front of `text`, and returns its length and context.
    /// `None` means that no record ends in `text`.
    fn split(&mut self, text: &[u8], rest: Rest) -> Option<(usize, ChunkContext)> {
        if rest == Rest::Nothing {
            return Some((text.len(), None));
        }
        let last_line = memchr::memrchr(b'\n', text).map(|end| end + 1);
        Some((last_line.or_else(|| text::after_nuls(text))?, None))
    }

    /// Where the next record starts, in `text` that starts inside a record too long to read.
    fn resume(&mut self, text: &[u8]) -> Option<usize> {
        memchr::memchr(self.line_end(), text).map(|end| end + 1)
    }

    /// A chunk's context as the numbers and the top of a [packed](crate::packed) chunk.
    /// `skipped` is the front of the chunk's text, which the packed chunk leaves out.
    fn pack(&self, _: &ChunkContext, _skipped: &[u8]) -> (Vec<u64>, &[u8]) {
        (vec![3], &[])
    }

    /// Undoes `pack`, and takes the top off `text`. `None` if the numbers or the top are malformed.
    fn unpack(&self, _: &Stream, numbers: &[u64], _text: &mut &[u8]) -> Option<ChunkContext> {
        (numbers == [3]).then_some(None)
    }
}
