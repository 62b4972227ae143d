//! Reads one section, a checked block at a time.

use std::io::{self, Read};

use bidtally_expr::Nanos;
use crc32fast::Hasher;

use super::{BLOCK_BYTES, BLOCK_HEAD_BYTES, LAST_BLOCK, SECTION_HEAD_BYTES, SECTION_TAIL_BYTES};
use super::{check_version, truncated, u32_at, u64_at};
use crate::bytes::{append_first, damaged, take_varint};

/// Reads the raw rows of one section. After an error, drop it.
///
/// ```
/// use bidtally_rollup::{SectionReader, SegmentWriter};
///
/// let mut writer = SegmentWriter::new(Vec::new());
/// let mut rows = writer.section(7, 0)?;
/// rows.push(b"cursor", b"12")?;
/// let section = rows.finish(0)?;
/// let (segment, _) = writer.finish()?;
///
/// let mut rows = SectionReader::new(&segment[section.offset as usize..][..section.len as usize])?;
/// assert_eq!(rows.next_row()?, Some((&b"cursor"[..], &b"12"[..])));
/// assert_eq!(rows.next_row()?, None);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct SectionReader<R> {
    input: R,
    rollup: u64,
    window: Nanos,
    checksum: Hasher,
    /// The head of the next block, which is read along with the one before. `None` after the last.
    next_head: Option<[u8; BLOCK_HEAD_BYTES]>,
    /// The rows of the current block.
    block: Vec<u8>,
    value_start: usize,
    row_end: usize,
    key: Vec<u8>,
    shared: usize,
    rows_read: u64,
    rows_written: u64,
    events: u64,
}

impl<R: Read> SectionReader<R> {
    /// Reads and checks the first block. `input` yields exactly one section's bytes.
    pub fn new(mut input: R) -> io::Result<Self> {
        let mut heads = [0; SECTION_HEAD_BYTES + BLOCK_HEAD_BYTES];
        input.read_exact(&mut heads).map_err(truncated)?;
        check_version(u32_at(&heads, 0))?;
        let mut reader = Self {
            input,
            rollup: u64_at(&heads, 4),
            window: u64_at(&heads, 12) as Nanos,
            checksum: Hasher::new(),
            next_head: heads.last_chunk().copied(),
            block: Vec::new(),
            value_start: 0,
            row_end: 0,
            key: Vec::new(),
            shared: 0,
            rows_read: 0,
            rows_written: 0,
            events: 0,
        };
        reader.checksum.update(&heads[..SECTION_HEAD_BYTES]);
        reader.read_block()?;
        Ok(reader)
    }

    /// The id of the section's rollup.
    pub fn rollup(&self) -> u64 {
        self.rollup
    }

    /// The start of the section's window.
    pub fn window(&self) -> Nanos {
        self.window
    }

    /// The events counted into the section. It is known once every row has been read.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The next key and value.
    pub fn next_row(&mut self) -> io::Result<Option<(&[u8], &[u8])>> {
        Ok(self.advance()?.then(|| (self.key(), self.value())))
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline(always)]
    pub(crate) fn value(&self) -> &[u8] {
        &self.block[self.value_start..self.row_end]
    }

    /// How many bytes the key shares with the one before.
    #[inline(always)]
    pub(crate) fn shared(&self) -> usize {
        self.shared
    }

    /// Moves to the next row, if there is one.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> io::Result<bool> {
        if self.row_end == self.block.len() && !self.read_block()? {
            return Ok(false);
        }
        self.parse_row().ok_or_else(|| damaged("a row is malformed or out of order"))?;
        Ok(true)
    }

    #[inline(always)]
    fn parse_row(&mut self) -> Option<()> {
        let mut rest = &self.block[self.row_end..];
        let shared = usize::try_from(take_varint(&mut rest)?).ok()?;
        let suffix_len = usize::try_from(take_varint(&mut rest)?).ok()?;
        let value_len = usize::try_from(take_varint(&mut rest)?).ok()?;
        if shared > self.key.len() || suffix_len.checked_add(value_len)? > rest.len() {
            return None;
        }
        if rest[..suffix_len].first() <= self.key.get(shared) && self.rows_read > 0 {
            return None;
        }
        self.key.truncate(shared);
        append_first(&mut self.key, rest, suffix_len);
        self.shared = shared;
        self.value_start = self.block.len() - rest.len() + suffix_len;
        self.row_end = self.value_start + value_len;
        self.rows_read += 1;
        Some(())
    }

    /// Reads the next block that has rows, if there is one.
    #[inline(never)]
    fn read_block(&mut self) -> io::Result<bool> {
        while let Some(head) = self.next_head {
            // A block that fails its checks must show no rows.
            let mut block = std::mem::take(&mut self.block);
            (self.value_start, self.row_end) = (0, 0);
            self.fill_block(head, &mut block)?;
            self.block = block;
            if !self.block.is_empty() {
                return Ok(true);
            }
        }
        if self.rows_read != self.rows_written {
            return Err(damaged("a section has the wrong number of rows"));
        }
        Ok(false)
    }

    fn fill_block(&mut self, head: [u8; BLOCK_HEAD_BYTES], block: &mut Vec<u8>) -> io::Result<()> {
        let is_last = u32_at(&head, 0) & LAST_BLOCK != 0;
        let len = (u32_at(&head, 0) & !LAST_BLOCK) as usize;
        let wanted = if is_last { len } else { len + BLOCK_HEAD_BYTES };
        // The length is not checked yet, so the buffer grows only as bytes arrive.
        let mut filled = 0;
        while filled < wanted {
            let end = wanted.min((2 * filled).max(4 * BLOCK_BYTES));
            block.reserve_exact(end.saturating_sub(block.len()));
            block.resize(end, 0);
            self.input.read_exact(&mut block[filled..]).map_err(truncated)?;
            filled = end;
        }
        self.checksum.update(&head[..4]);
        self.checksum.update(&block[..len]);
        if self.checksum.clone().finalize() != u32_at(&head, 4) {
            return Err(damaged("a block fails its checksum"));
        }
        if !is_last {
            self.next_head = block.last_chunk().copied();
            block.truncate(len);
            return Ok(());
        }

        let rows_len =
            len.checked_sub(SECTION_TAIL_BYTES).ok_or_else(|| damaged("a section has no end"))?;
        if self.input.by_ref().take(1).read_to_end(&mut Vec::new()).map_err(truncated)? != 0 {
            return Err(damaged("bytes follow the end of a section"));
        }
        self.rows_written = u64_at(block, rows_len);
        self.events = u64_at(block, rows_len + 8);
        self.next_head = None;
        block.truncate(rows_len);
        Ok(())
    }
}
