//! A log that is written past the page cache, over zeros that it has written ahead.
//!
//! The first write to a block changes the file's extents, and a sync must then store those too,
//! along with whatever other files have changed. A sync after a write over zeros only flushes the
//! device. Together these save two thirds of its CPU time, and half of its wait.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{AtFlags, OFlags, StatxFlags, fstatfs, statx};

use crate::{File, lock};

const BLOCK_BYTES: usize = 4 << 10;
const WRITE_BYTES_MAX: usize = 512 << 10;
const ZEROS_AHEAD_BYTES: usize = 256 << 10;
/// Zeros double what the disk must take. Writes this large mean that it is falling behind, and
/// they share the cost of their sync widely enough without.
const SMALL_WRITE_BYTES_MAX: usize = 96 << 10;

/// Opens the file again for direct writes, if its file system is known to take them well. One that
/// copies on write would need new space for a block that zeros have used.
pub(super) fn open(file: &fs::File, path: &Path) -> Option<fs::File> {
    const EXT4_AND_XFS: [u32; 2] = [0xef53, 0x5846_5342];
    let kind = fstatfs(file).ok()?.f_type as u32;
    // Zero means that it takes none, or that the kernel is too old to say.
    let facts = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
    let fits = |bytes: u32| bytes > 0 && BLOCK_BYTES.is_multiple_of(bytes as usize);
    let is_fit = fits(facts.stx_dio_mem_align) && fits(facts.stx_dio_offset_align);
    (EXT4_AND_XFS.contains(&kind) && is_fit).then_some(())?;
    fs::File::options().write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path).ok()
}

pub(super) struct Log {
    /// The ordinary handle, for everything but writing.
    file: fs::File,
    direct: fs::File,
    tail: Mutex<Tail>,
}

struct Tail {
    /// From its first aligned byte, it holds what has been written of the last block.
    buffer: Vec<u8>,
    end: u64,
    /// Each block before this has been written, if only with zeros.
    blocks_end: u64,
}

impl Log {
    pub fn new(file: fs::File, direct: fs::File) -> Self {
        let buffer = vec![0; WRITE_BYTES_MAX + 2 * BLOCK_BYTES];
        Self { file, direct, tail: Mutex::new(Tail { buffer, end: 0, blocks_end: 0 }) }
    }

    /// Like the page cache, it writes the whole of the last block again.
    fn append(&self, tail: &mut Tail, bytes: &[u8], wants_zeros: bool) -> io::Result<()> {
        let skipped = tail.buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        let buffer = &mut tail.buffer[skipped..];
        let kept = (tail.end % BLOCK_BYTES as u64) as usize;
        let (start, filled) = (tail.end - kept as u64, kept + bytes.len());
        let mut len = filled.next_multiple_of(BLOCK_BYTES);
        if wants_zeros && start + len as u64 > tail.blocks_end {
            let reserved = self.file.size()?.saturating_sub(start + len as u64);
            len += reserved.min(ZEROS_AHEAD_BYTES as u64) as usize / BLOCK_BYTES * BLOCK_BYTES;
        }
        buffer[kept..filled].copy_from_slice(bytes);
        buffer[filled..len].fill(0);
        self.direct.write_all_at(&buffer[..len], start)?;
        buffer.copy_within(filled - filled % BLOCK_BYTES..filled, 0);
        tail.end += bytes.len() as u64;
        tail.blocks_end = tail.blocks_end.max(start + len as u64);
        Ok(())
    }
}

impl File for Log {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let tail = &mut *lock(&self.tail);
        if offset != tail.end {
            return Err(io::Error::new(ErrorKind::InvalidInput, "a log is written in order"));
        }
        let wants_zeros = bytes.len() <= SMALL_WRITE_BYTES_MAX;
        bytes.chunks(WRITE_BYTES_MAX).try_for_each(|some| self.append(tail, some, wants_zeros))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        File::read_at(&self.file, offset, buffer)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn tag(&self) -> io::Result<String> {
        self.file.tag()
    }

    fn reserve(&self, len: u64) -> io::Result<()> {
        self.file.reserve(len.checked_next_multiple_of(BLOCK_BYTES as u64).unwrap_or(len))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the folder takes no direct writes, the same ones go through the page cache.
    fn log_at(path: &Path) -> Log {
        let file = crate::real::create(path).unwrap();
        let direct = open(&file, path).unwrap_or_else(|| file.try_clone().unwrap());
        Log::new(file, direct)
    }

    #[test]
    fn a_reader_sees_what_was_written_and_then_only_the_zeros_that_were_reserved() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let (log, mut expected) = (log_at(&path), Vec::new());
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = [BLOCK_BYTES, SMALL_WRITE_BYTES_MAX, WRITE_BYTES_MAX];
        let edges = edges.into_iter().flat_map(|len| [len, len - 1, 1, len + 1]);
        for len in edges.chain([0, 40, 9_000, 70_000].repeat(6)).chain([2 * WRITE_BYTES_MAX + 7]) {
            let bytes: Vec<u8> = (0..len).map(|_| rng.u8(1..)).collect();
            log.reserve((expected.len() + len + rng.choice([0, 5_000, 400_000]).unwrap()) as u64)
                .unwrap();
            let size = log.size().unwrap();
            log.write_at(expected.len() as u64, &bytes).unwrap();
            expected.extend(bytes);

            let found = fs::read(&path).unwrap();
            assert_eq!(found.len() as u64, size);
            let (written, rest) = found.split_at(expected.len());
            assert!(written == expected && rest.iter().all(|&byte| byte == 0), "after {len}");
        }
    }

    #[test]
    fn a_write_out_of_order_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let log = log_at(&folder.path().join("log"));
        log.write_at(0, b"ab").unwrap();
        for offset in [1, 3] {
            assert_eq!(log.write_at(offset, b"c").unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
