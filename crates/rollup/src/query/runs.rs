//! Writes sections of a bounded size: runs that wait on disk, and parts for other nodes.

use std::io::{self, Write};
use std::ops::Range;

use bidtally_plan::format_size;

use super::{Input, Query, QueryError};
use crate::{SectionWriter, SegmentWriter};

/// Writes a file, and says which of its bytes to read back.
pub type Fill<'a> = &'a mut dyn FnMut(&mut dyn Write) -> Result<Range<u64>, QueryError>;

/// Somewhere to keep what does not fit in memory.
pub trait Spill {
    /// Has a new file filled. It lasts until the result is dropped.
    fn store(&self, fill: Fill) -> Result<Input, QueryError>;
}

pub type Out<'a, 'b> = SectionWriter<'a, Bounded<'b>>;

/// Counts what is written, and fails rather than pass a limit.
pub struct Bounded<'a> {
    out: &'a mut dyn Write,
    bytes_left: &'a mut u64,
    too_large: &'a dyn Fn() -> QueryError,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let left = self.bytes_left.checked_sub(bytes.len() as u64);
        *self.bytes_left = left.ok_or_else(|| io::Error::other((self.too_large)()))?;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The disk that one scan may use.
pub struct Scratch<'a> {
    query: &'a Query,
    spill: &'a dyn Spill,
    bytes_max: u64,
    bytes_left: u64,
}

impl<'a> Scratch<'a> {
    pub fn new(query: &'a Query, spill: &'a dyn Spill, bytes_max: u64) -> Self {
        Self { query, spill, bytes_max, bytes_left: bytes_max }
    }

    pub fn write_run(
        &mut self,
        fill: impl FnOnce(&mut Out) -> Result<(), QueryError>,
    ) -> Result<Input, QueryError> {
        let too_large = || {
            QueryError::TooLarge(format!(
                "the query would write more than {} of temporary files; narrow `from` and `to`, \
                 `where` or `by`",
                format_size(self.bytes_max)
            ))
        };
        let mut fill = Some(fill);
        self.spill.store(&mut |out| {
            let out = Bounded { out, bytes_left: &mut self.bytes_left, too_large: &too_large };
            write_section(self.query, out, fill.take().expect("a file is filled once"))
        })
    }
}

/// One section, in memory.
pub fn write_part(
    query: &Query,
    bytes_max: usize,
    fill: impl FnOnce(&mut Out) -> Result<(), QueryError>,
) -> Result<Vec<u8>, QueryError> {
    let too_large = || {
        let advice = if query.keeps_every_key() {
            "set a lower `limit`, or narrow `from` and `to`, `where` or `by`"
        } else {
            "all groups and their distinct values are sent when `by` drops a key, or with `fill`, so \
             narrow `from` and `to`, `where` or `by`"
        };
        let size = format_size(bytes_max as u64);
        QueryError::TooLarge(format!("a node's share of the answer is over {size}; {advice}"))
    };
    let (mut part, mut bytes_left) = (Vec::new(), bytes_max as u64);
    let out = Bounded { out: &mut part, bytes_left: &mut bytes_left, too_large: &too_large };
    let range = write_section(query, out, fill)?;
    part.truncate(range.end as usize);
    part.drain(..range.start as usize);
    Ok(part)
}

fn write_section(
    query: &Query,
    out: Bounded,
    fill: impl FnOnce(&mut Out) -> Result<(), QueryError>,
) -> Result<Range<u64>, QueryError> {
    let mut segment = SegmentWriter::new(out);
    let mut rows = segment.section(query.rollup.id, 0)?;
    fill(&mut rows)?;
    let section = rows.finish(0)?;
    segment.finish()?;
    Ok(section.offset..section.offset + section.len)
}
