//! One journal file being read: finds and checks its batches through a window of bounded size.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem::Finder;

use super::Error;
use super::files::log_path;
use super::format::{BATCH_HEADER_BYTES, BatchHeader, FILE_HEADER_BYTES, FileHeader, VERSION};
use crate::{Disk, File};

const WINDOW_BYTES: u64 = 256 << 10;

pub(super) struct LogFile {
    pub path: PathBuf,
    pub start: u64,
    pub header_is_good: bool,
    /// Without it, no batch can be trusted.
    salt: Option<u64>,
    file: Arc<dyn File>,
    size: u64,
    window: Vec<u8>,
    window_offset: u64,
}

impl LogFile {
    pub fn open(disk: &dyn Disk, folder: &Path, lane: u64, start: u64) -> Result<Self, Error> {
        let path = log_path(folder, lane, start);
        let failed = |source| Error::Io { path: path.clone(), source };
        let file = disk.open(&path).map_err(failed)?;
        let size = file.size().map_err(failed)?;
        let mut log = Self {
            path,
            start,
            header_is_good: false,
            salt: None,
            file,
            size,
            window: Vec::new(),
            window_offset: 0,
        };
        match FileHeader::decode(log.read_at(0, FILE_HEADER_BYTES)?) {
            Some(FileHeader { version, .. }) if version > VERSION => {
                return Err(Error::NewerVersion { path: log.path, version });
            }
            Some(header) => {
                log.header_is_good = (header.lane, header.start) == (lane, start);
                log.salt = log.header_is_good.then_some(header.salt);
            }
            // The first batch repeats the salt, in a place where no entry can lie.
            None => {
                let first = BatchHeader::decode(log.read(start, BATCH_HEADER_BYTES)?);
                log.salt = first.filter(|first| first.synced == start).map(|first| first.salt);
            }
        }
        Ok(log)
    }

    pub fn is_readable(&self) -> bool {
        self.salt.is_some()
    }

    pub fn offset(&self, position: u64) -> u64 {
        FILE_HEADER_BYTES.saturating_add(position - self.start)
    }

    /// The position at which the file ends, reserved space included.
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size.saturating_sub(FILE_HEADER_BYTES))
    }

    /// `len` bytes from `position`, or fewer at the end of the file.
    pub fn read(&mut self, position: u64, len: u64) -> Result<&[u8], Error> {
        self.read_at(self.offset(position), len)
    }

    /// The header of the batch at `position`, if one was written there and is intact.
    pub fn batch_at(&mut self, position: u64) -> Result<Option<BatchHeader>, Error> {
        let header = BatchHeader::decode(self.read(position, BATCH_HEADER_BYTES)?);
        Ok(header.filter(|header| Some(header.salt) == self.salt && header.synced == position))
    }

    pub fn body_is_good(&mut self, header: &BatchHeader) -> Result<bool, Error> {
        if header.end() > self.end() {
            return Ok(false);
        }
        let mut hasher = crc32fast::Hasher::new();
        let body = header.synced + BATCH_HEADER_BYTES..header.end();
        for position in body.clone().step_by(WINDOW_BYTES as usize) {
            hasher.update(self.read(position, WINDOW_BYTES.min(body.end - position))?);
        }
        Ok(hasher.finalize() == header.body_checksum)
    }

    /// The position of the first intact batch header in `range`.
    pub fn find_batch(&mut self, range: Range<u64>) -> Result<Option<u64>, Error> {
        let Some(salt) = self.salt.map(u64::to_le_bytes) else { return Ok(None) };
        let finder = Finder::new(&salt);
        let mut position = range.start;
        while position < range.end {
            // Far less than the window, so that many short searches do not each reload it.
            let bytes = self.read(position, WINDOW_BYTES / 16)?;
            if bytes.len() < BATCH_HEADER_BYTES as usize {
                break;
            }
            let Some(index) = finder.find(bytes) else {
                position = position.saturating_add((bytes.len() - salt.len()) as u64);
                continue;
            };
            position = position.saturating_add(index as u64);
            if position < range.end && self.batch_at(position)?.is_some() {
                return Ok(Some(position));
            }
            position = position.saturating_add(1);
        }
        Ok(None)
    }

    fn read_at(&mut self, offset: u64, len: u64) -> Result<&[u8], Error> {
        let left = self.size.saturating_sub(offset);
        let len = len.min(left);
        if len == 0 {
            return Ok(&[]);
        }
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + len > window_end {
            self.window_offset = offset;
            self.window.resize(len.max(WINDOW_BYTES).min(left) as usize, 0);
            let source = match self.file.read_at(offset, &mut self.window) {
                Ok(count) if count == self.window.len() => None,
                Ok(_) => Some(std::io::Error::other("the file shrank while it was being read")),
                Err(source) => Some(source),
            };
            if let Some(source) = source {
                self.window.clear();
                return Err(Error::Io { path: self.path.clone(), source });
            }
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..len as usize])
    }
}
