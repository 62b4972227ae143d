//! Writes segments, a section and a row at a time.

use std::io::{self, Write};

use bidtally_expr::Nanos;
use crc32fast::Hasher;

use super::index::{Section, put_index};
use super::{BLOCK_BYTES, BLOCK_HEAD_BYTES, LAST_BLOCK, MAGIC, VERSION};
use crate::bytes::{append_first, put_varint, shared_len};

const WRITE_BYTES: usize = 256 << 10;

/// Writes one segment. It buffers, so `W` need not.
///
/// After an error, or a section that was left unfinished, it refuses to go on: start a new one.
pub struct SegmentWriter<W> {
    out: W,
    buffer: Vec<u8>,
    written_bytes: u64,
    sections: Vec<Section>,
    in_section: bool,
}

impl<W: Write> SegmentWriter<W> {
    /// Starts a segment. Offsets count from the first byte that it gives to `out`.
    pub fn new(out: W) -> Self {
        let buffer = [MAGIC, VERSION.to_le_bytes()].concat();
        Self { out, buffer, written_bytes: 0, sections: Vec::new(), in_section: false }
    }

    /// Starts a section of raw rows, which a [`SectionReader`](crate::SectionReader) reads back.
    /// For rows that are no rollup's, `rollup` and `window` are labels of the caller's choice.
    pub fn section(&mut self, rollup: u64, window: Nanos) -> io::Result<SectionWriter<'_, W>> {
        self.check_between_sections()?;
        self.in_section = true;
        let section = Section { rollup, window, offset: self.offset(), len: 0, rows: 0, events: 0 };

        let head_start = self.buffer.len();
        self.buffer.extend(VERSION.to_le_bytes());
        self.buffer.extend(rollup.to_le_bytes());
        self.buffer.extend(window.to_le_bytes());
        let mut checksum = Hasher::new();
        checksum.update(&self.buffer[head_start..]);

        let block_start = self.start_block();
        Ok(SectionWriter { segment: self, section, checksum, block_start, last_key: Vec::new() })
    }

    /// Writes the index and flushes. Returns the output, and the sections in the order written.
    pub fn finish(mut self) -> io::Result<(W, Vec<Section>)> {
        self.check_between_sections()?;
        put_index(&mut self.buffer, &self.sections);
        self.out.write_all(&self.buffer)?;
        self.out.flush()?;
        Ok((self.out, self.sections))
    }

    fn check_between_sections(&self) -> io::Result<()> {
        if self.in_section {
            return Err(io::Error::other("a section of this segment was left unfinished"));
        }
        Ok(())
    }

    fn offset(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    fn start_block(&mut self) -> usize {
        self.buffer.extend([0; BLOCK_HEAD_BYTES]);
        self.buffer.len() - BLOCK_HEAD_BYTES
    }
}

/// Writes the rows of one section. After an error, drop it.
pub struct SectionWriter<'a, W> {
    segment: &'a mut SegmentWriter<W>,
    section: Section,
    checksum: Hasher,
    /// Where the open block's head lies in the segment's buffer.
    block_start: usize,
    last_key: Vec<u8>,
}

impl<W: Write> SectionWriter<'_, W> {
    /// Adds a row. Its key must sort after the one before.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let shared = shared_len(&self.last_key, key);
        if self.section.rows > 0 && key.get(shared) <= self.last_key.get(shared) {
            let message = "the keys of a section must strictly ascend";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut row = std::mem::take(&mut self.last_key);
        row.truncate(shared);
        row.extend_from_slice(&key[shared..]);
        row.extend_from_slice(value);
        self.push_suffix(shared, key.len() - shared, value.len(), &row[shared..])?;
        row.truncate(key.len());
        self.last_key = row;
        Ok(())
    }

    /// Adds a row whose key is known to ascend, and to share exactly `shared` bytes with the one
    /// before. `body` starts with the rest of the key and then the value; bytes after those are
    /// ignored, and make the copy quicker. One section uses either this or `push`.
    #[inline(always)]
    pub(crate) fn push_suffix(
        &mut self,
        shared: usize,
        suffix_len: usize,
        value_len: usize,
        body: &[u8],
    ) -> io::Result<()> {
        let buffer = &mut self.segment.buffer;
        if shared | suffix_len | value_len < 0x80 {
            buffer.extend_from_slice(&[shared as u8, suffix_len as u8, value_len as u8]);
        } else {
            for len in [shared, suffix_len, value_len] {
                put_varint(buffer, len as u64);
            }
        }
        append_first(buffer, body, suffix_len + value_len);
        self.section.rows += 1;
        if buffer.len() - self.block_start >= BLOCK_BYTES {
            self.end_block(0)?;
            self.block_start = self.segment.start_block();
        }
        Ok(())
    }

    /// Ends the section, noting how many events were counted into it.
    pub fn finish(mut self, events: u64) -> io::Result<Section> {
        self.segment.buffer.extend(self.section.rows.to_le_bytes());
        self.segment.buffer.extend(events.to_le_bytes());
        self.end_block(LAST_BLOCK)?;
        let len = self.segment.offset() - self.section.offset;
        let section = Section { len, events, ..self.section };
        self.segment.sections.push(section);
        self.segment.in_section = false;
        Ok(section)
    }

    #[inline(never)]
    fn end_block(&mut self, flag: u32) -> io::Result<()> {
        let segment = &mut *self.segment;
        let (head, rows) = segment.buffer[self.block_start..].split_at_mut(BLOCK_HEAD_BYTES);
        if rows.len() >= LAST_BLOCK as usize {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a row is larger than 2 GiB"));
        }
        head[..4].copy_from_slice(&(rows.len() as u32 | flag).to_le_bytes());
        self.checksum.update(&head[..4]);
        self.checksum.update(rows);
        head[4..].copy_from_slice(&self.checksum.clone().finalize().to_le_bytes());

        if segment.buffer.len() >= WRITE_BYTES {
            segment.out.write_all(&segment.buffer)?;
            segment.written_bytes += segment.buffer.len() as u64;
            segment.buffer.clear();
        }
        Ok(())
    }
}
