//! One simulated file: what is cached, what is durable, and the changes between them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::PathBuf;

use fastrand::Rng;

const SECTOR_BYTES: u64 = 512;

#[derive(Default)]
pub(super) struct Inode {
    /// The latest name.
    pub path: PathBuf,
    cached: Content,
    durable: Content,
    dirty: Vec<Change>,
}

/// Between `bytes` and `size` lie zeros, which take no memory.
#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    size: u64,
}

enum Change {
    Truncate,
    Write { offset: u64, bytes: Vec<u8> },
}

impl Content {
    fn write(&mut self, offset: u64, bytes: &[u8]) {
        let end = offset as usize + bytes.len();
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        self.bytes[offset as usize..end].copy_from_slice(bytes);
        self.size = self.size.max(end as u64);
    }

    fn resize(&mut self, size: u64) {
        self.bytes.truncate(size as usize);
        self.size = size;
    }

    fn flip(&mut self, offset: u64) {
        if offset < self.size {
            let byte = self.bytes.get(offset as usize).copied().unwrap_or(0);
            self.write(offset, &[!byte]);
        }
    }
}

impl Inode {
    pub fn size(&self) -> u64 {
        self.cached.size
    }

    pub fn tag(&self) -> String {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        format!("{:x}", hasher.hash_one((&self.cached.bytes, self.cached.size)))
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = self.cached.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let stored = self.cached.bytes.get(offset as usize..).unwrap_or_default();
        let copied = stored.len().min(count);
        buffer[..copied].copy_from_slice(&stored[..copied]);
        buffer[copied..count].fill(0);
        count
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.cached.write(offset, bytes);
            self.dirty.push(Change::Write { offset, bytes: bytes.to_vec() });
        }
    }

    pub fn reserve(&mut self, len: u64) {
        self.cached.size = self.cached.size.max(len);
    }

    pub fn truncate(&mut self) {
        self.cached.resize(0);
        self.dirty.push(Change::Truncate);
    }

    pub fn sync(&mut self) {
        self.write_back(|| true);
        self.durable.resize(self.cached.size);
    }

    /// Marks everything clean, though all, none or some of its sectors reached the disk.
    pub fn write_back_by_chance(&mut self, rng: &mut Rng) {
        let chance = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        self.write_back(|| rng.f64() < chance);
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        // The size reaches the disk before, with or after the data.
        let synced_size = self.durable.size;
        self.write_back_by_chance(rng);
        let sizes = [synced_size.min(self.durable.size), self.durable.size, self.cached.size];
        self.durable.resize(sizes[rng.usize(..sizes.len())]);
        self.cached = self.durable.clone();
    }

    pub fn flip_byte(&mut self, offset: u64) -> io::Result<()> {
        if offset >= self.cached.size {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "past the end of the file"));
        }
        self.cached.flip(offset);
        self.durable.flip(offset);
        for change in &mut self.dirty {
            if let Change::Write { offset: start, bytes } = change
                && let Some(index) = offset.checked_sub(*start)
                && let Some(byte) = bytes.get_mut(index as usize)
            {
                *byte = !*byte;
            }
        }
        Ok(())
    }

    fn write_back(&mut self, mut lands: impl FnMut() -> bool) {
        for change in self.dirty.drain(..) {
            let Change::Write { mut offset, bytes } = change else {
                if lands() {
                    self.durable.resize(0);
                }
                continue;
            };
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                let count = rest.len().min((SECTOR_BYTES - offset % SECTOR_BYTES) as usize);
                if lands() {
                    self.durable.write(offset, &rest[..count]);
                }
                offset += count as u64;
                rest = &rest[count..];
            }
        }
    }
}
