//! A lane's files as a copy should hold them, while its writer goes on.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{log_path, starts};
use super::format::{
    BATCH_HEADER_BYTES, BatchHeader, ENTRY_HEADER_BYTES, FILE_HEADER_BYTES, FileHeader, VERSION,
};
use crate::{Disk, File, codec};

/// One file of a copy: the first `len` bytes of `file`, which no longer change, and then `ending`.
pub struct Extent {
    /// In the folder that was given.
    pub path: PathBuf,
    /// It stays readable after a trim.
    pub file: Arc<dyn File>,
    /// The header, and whole batches.
    pub len: u64,
    /// For the newest file, a seal and the zeros that must follow it.
    pub ending: Vec<u8>,
}

/// Opens the files that hold `positions`, whose end must be one that was reported as synced.
/// Nothing may trim the lane meanwhile.
pub fn extents(
    disk: &dyn Disk,
    folder: &Path,
    lane: u64,
    positions: Range<u64>,
) -> io::Result<Vec<Extent>> {
    let mut starts = starts(disk, folder, lane)?;
    starts.retain(|&start| start <= positions.end);
    if starts.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "a lane has no file"));
    }
    let first = starts.partition_point(|&start| start <= positions.start).saturating_sub(1);
    let mut extents = Vec::new();
    for (index, &start) in starts.iter().enumerate().skip(first) {
        let (path, next) = (log_path(folder, lane, start), starts.get(index + 1).copied());
        let file = disk.open(&path)?;
        let ending = match next {
            Some(_) => Vec::new(),
            None => ending(salt_of(&*file)?, positions.end),
        };
        let len = FILE_HEADER_BYTES + next.unwrap_or(positions.end) - start;
        extents.push(Extent { path, file, len, ending });
    }
    Ok(extents)
}

/// The only file of a lane that holds these entries, a batch each. `salt` must not be zero.
pub fn whole_lane(folder: &Path, lane: u64, entries: &[&[u8]], salt: u64) -> (PathBuf, Vec<u8>) {
    let mut bytes = FileHeader { version: VERSION, lane, start: 0, salt }.encode().to_vec();
    let mut synced = 0;
    for entry in entries {
        let len = entry.len() as u64;
        let body_bytes = ENTRY_HEADER_BYTES + len;
        let body_checksum = codec::checksum(&[&len.to_le_bytes(), entry]);
        let header = BatchHeader { salt, synced, body_bytes, body_checksum };
        bytes.extend(header.encode());
        bytes.extend(len.to_le_bytes());
        bytes.extend_from_slice(entry);
        synced = header.end();
    }
    bytes.extend(ending(salt, synced));
    (log_path(folder, lane, 0), bytes)
}

/// With the seal, damage to the last batch cannot pass for a torn write.
fn ending(salt: u64, synced: u64) -> Vec<u8> {
    let seal = BatchHeader { salt, synced, body_bytes: 0, body_checksum: crc32fast::hash(&[]) };
    [seal.encode(), [0; BATCH_HEADER_BYTES as usize]].concat()
}

fn salt_of(file: &dyn File) -> io::Result<u64> {
    let mut bytes = [0; FILE_HEADER_BYTES as usize];
    file.read_at(0, &mut bytes)?;
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "a file's header is damaged");
    FileHeader::decode(&bytes).map(|header| header.salt).ok_or_else(damaged)
}
