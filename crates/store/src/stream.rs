//! `Read` and `Write` over a [`File`].

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::{Disk, File};

/// The journal's fsync queues behind any other, so none may have much more than this to write.
const SYNC_EVERY_BYTES: u64 = 4 << 20;

/// Writes a file from its start. It does not buffer.
pub struct FileWriter {
    file: Arc<dyn File>,
    offset: u64,
    is_paced: bool,
}

impl FileWriter {
    /// Starts at offset 0, and never syncs.
    pub fn new(file: Arc<dyn File>) -> Self {
        Self { file, offset: 0, is_paced: false }
    }

    /// For a file that its caller will sync: it syncs every few MiB on the way.
    pub fn paced(file: Arc<dyn File>) -> Self {
        Self { is_paced: true, ..Self::new(file) }
    }

    /// Has it go on at another offset.
    pub fn at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// The file, for syncing it.
    pub fn file(&self) -> &Arc<dyn File> {
        &self.file
    }

    /// The offset of the next write.
    pub fn written(&self) -> u64 {
        self.offset
    }
}

impl Write for FileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes)?;
        let before = self.offset;
        self.offset += bytes.len() as u64;
        if self.is_paced && self.offset / SYNC_EVERY_BYTES > before / SYNC_EVERY_BYTES {
            self.file.sync()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a range of a file, unbuffered. A file that ends inside the range is an error.
pub struct FileReader {
    file: Arc<dyn File>,
    left: Range<u64>,
}

impl FileReader {
    /// Reads exactly the bytes of `range`.
    pub fn new(file: Arc<dyn File>, range: Range<u64>) -> Self {
        Self { file, left: range }
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.left;
        let wanted = end.saturating_sub(start).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(start, &mut buffer[..wanted])?;
        if count == 0 {
            let message = format!("the file is cut short: bytes {start} to {end} are missing");
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
        }
        self.left.start += count as u64;
        Ok(count)
    }
}

/// Reads a whole file into memory.
pub fn read_all(disk: &dyn Disk, path: &Path) -> io::Result<Vec<u8>> {
    let file = disk.open(path)?;
    let size = file.size()?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(size).unwrap_or(usize::MAX))?;
    FileReader::new(file, 0..size).read_to_end(&mut bytes)?;
    Ok(bytes)
}
