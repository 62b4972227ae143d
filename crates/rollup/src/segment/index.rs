//! The list of sections at the end of a segment.

use std::io;

use bidtally_expr::Nanos;

use super::{MAGIC, SEGMENT_HEAD_BYTES, check_version, truncated, u32_at, u64_at};
use crate::bytes::damaged;

const ENTRY_BYTES: usize = 48;
const TRAILER_BYTES: usize = 16;

/// Where the rows of one rollup and window lie in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Section {
    /// The rollup's id.
    pub rollup: u64,
    /// The window's start.
    pub window: Nanos,
    /// The first byte, from the start of the segment.
    pub offset: u64,
    /// The length in bytes.
    pub len: u64,
    /// Rows stored: one per key, and one per value of a `count(DISTINCT)`.
    pub rows: u64,
    /// Events counted into it.
    pub events: u64,
}

/// Appends all that follows the last section.
pub(super) fn put_index(out: &mut Vec<u8>, sections: &[Section]) {
    let start = out.len();
    for &Section { rollup, window, offset, len, rows, events } in sections {
        for word in [rollup, window as u64, offset, len, rows, events] {
            out.extend(word.to_le_bytes());
        }
    }
    out.extend((sections.len() as u64).to_le_bytes());
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    out.extend(MAGIC);
}

/// Lists the sections of a segment of `size` bytes. `read_exact_at` fills a buffer from an offset,
/// and is never asked for bytes past `size`.
///
/// ```
/// use bidtally_rollup::{SegmentWriter, read_index};
///
/// let mut writer = SegmentWriter::new(Vec::new());
/// writer.section(7, 0)?.finish(0)?;
/// let (segment, sections) = writer.finish()?;
///
/// let listed = read_index(segment.len() as u64, |offset, buffer| {
///     buffer.copy_from_slice(&segment[offset as usize..][..buffer.len()]);
///     Ok(())
/// })?;
/// assert_eq!(listed, sections);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn read_index(
    size: u64,
    mut read_exact_at: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
) -> io::Result<Vec<Section>> {
    let body_bytes = size
        .checked_sub((SEGMENT_HEAD_BYTES + TRAILER_BYTES) as u64)
        .ok_or_else(|| damaged("it ends too soon"))?;
    let mut head = [0; SEGMENT_HEAD_BYTES];
    read_exact_at(0, &mut head).map_err(truncated)?;
    if !head.starts_with(&MAGIC) {
        return Err(damaged("it does not start as a segment does"));
    }
    check_version(u32_at(&head, 4))?;

    let mut trailer = [0; TRAILER_BYTES];
    let trailer_offset = size - TRAILER_BYTES as u64;
    read_exact_at(trailer_offset, &mut trailer).map_err(truncated)?;
    let count = u64_at(&trailer, 0);
    if !trailer.ends_with(&MAGIC) || count > body_bytes / ENTRY_BYTES as u64 {
        return Err(damaged("it does not end with an index"));
    }

    let mut entries = vec![0; count as usize * ENTRY_BYTES + size_of::<u64>()];
    let index_offset = trailer_offset - count * ENTRY_BYTES as u64;
    read_exact_at(index_offset, &mut entries).map_err(truncated)?;
    if crc32fast::hash(&entries) != u32_at(&trailer, 8) {
        return Err(damaged("the index fails its checksum"));
    }
    let sections: Vec<_> = entries.chunks_exact(ENTRY_BYTES).map(section_of).collect();
    let end = sections.iter().try_fold(SEGMENT_HEAD_BYTES as u64, |end, section| {
        end.checked_add(section.len).filter(|_| section.offset == end)
    });
    if end != Some(index_offset) {
        return Err(damaged("its length is not what the index says"));
    }
    Ok(sections)
}

fn section_of(entry: &[u8]) -> Section {
    let [rollup, window, offset, len, rows, events] = std::array::from_fn(|n| u64_at(entry, n * 8));
    Section { rollup, window: window as Nanos, offset, len, rows, events }
}
