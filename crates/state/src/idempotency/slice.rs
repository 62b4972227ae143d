//! A file of idempotency keys, in the order that they were stored.
//!
//! The manifest says how many records count; any after those are ignored. Numbers are
//! little-endian, and the checksum is the CRC-32 of the rest of its record.
//!
//! ```text
//! file    "BTKY" | version u32 | record*
//! record  key u128 | accepted u32 | filtered u32 | rejected u32 | checksum u32
//! ```

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use bidtally_decode::Counts;
use bidtally_store::codec::{seal, unseal};
use bidtally_store::{File, FileReader};

use super::index::Index;
use super::{Claim, KeyHash, Reads};
use crate::Error;
use crate::folder::Files;
use crate::manifest::KeyFile;

const HEADER: [u8; 8] = *b"BTKY\x01\0\0\0";
const RECORD_BYTES: usize = 32;
const RECORDS_PER_CALL: usize = 4096;

/// A key, and the counts of its first reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRecord {
    pub key: KeyHash,
    /// Accepted, filtered and rejected. A body is at most 1 GiB, so each fits.
    pub counts: [u32; 3],
}

impl KeyRecord {
    pub fn new(key: KeyHash, counts: &Counts) -> Self {
        Self {
            key,
            counts: [counts.accepted, counts.filtered, counts.rejected()].map(|n| n as u32),
        }
    }

    pub(super) fn encode(&self) -> [u8; RECORD_BYTES] {
        seal(&[&self.key.get().to_le_bytes(), self.counts.map(u32::to_le_bytes).as_flattened()])
    }

    pub(super) fn decode(bytes: &[u8; RECORD_BYTES]) -> io::Result<Self> {
        let word = |number: usize| u32::from_le_bytes(bytes.as_chunks().0[number]);
        let key = KeyHash::new(u128::from_le_bytes(bytes.as_chunks().0[0]));
        match key.filter(|_| unseal(bytes).is_some()) {
            Some(key) => Ok(Self { key, counts: [4, 5, 6].map(word) }),
            None => Err(io::Error::new(ErrorKind::InvalidData, "a record fails its checksum")),
        }
    }
}

pub(super) struct Slice {
    pub stored: KeyFile,
    pub index: Index,
    file: Arc<dyn File>,
    capacity: u32,
}

/// Where a slice's next records go. It can be written while others search the slice.
pub(super) struct Tail {
    pub room: usize,
    stored: KeyFile,
    file: Arc<dyn File>,
}

impl Slice {
    pub fn create(
        files: &Files,
        seed: Option<u64>,
        capacity: u32,
        running_ms: u64,
    ) -> Result<Self, Error> {
        let (number, file) =
            files.write(|file| file.write_at(0, &HEADER).map(|()| file.clone()))?;
        let stored = KeyFile { number, keys: 0, last_ms: running_ms, seed };
        Ok(Self { stored, index: Index::new(capacity), file, capacity })
    }

    pub fn load(files: &Files, stored: &KeyFile) -> Result<Self, Error> {
        let file = files.open(stored.number)?;
        let mut index = Index::new(stored.keys);
        let mut reader = FileReader::new(file.clone(), 0..offset_of(stored.keys));
        let mut read = || {
            let mut header = [0; HEADER.len()];
            reader.read_exact(&mut header)?;
            // A later format comes with a later manifest, which would have been refused by now.
            if header != HEADER {
                return Err(io::Error::new(ErrorKind::InvalidData, "its header is wrong"));
            }
            let mut buffer = vec![[0; RECORD_BYTES]; RECORDS_PER_CALL];
            for first in (0..stored.keys).step_by(RECORDS_PER_CALL) {
                let records = &mut buffer[..RECORDS_PER_CALL.min((stored.keys - first) as usize)];
                reader.read_exact(records.as_flattened_mut())?;
                for (place, bytes) in (first..).zip(&*records) {
                    index.insert(KeyRecord::decode(bytes)?.key, place);
                }
            }
            Ok(())
        };
        read().map_err(|cause| read_error(files, stored, cause))?;
        Ok(Self { stored: *stored, index, file, capacity: stored.keys })
    }

    pub fn room(&self) -> usize {
        (self.capacity - self.stored.keys) as usize
    }

    pub fn tail(&self) -> Tail {
        Tail { room: self.room(), stored: self.stored, file: self.file.clone() }
    }

    /// Takes in the next records that were written to the tail.
    pub fn note(&mut self, records: &[KeyRecord], running_ms: u64) {
        for record in records {
            self.index.insert(record.key, self.stored.keys);
            self.stored.keys += 1;
        }
        self.stored.last_ms = running_ms;
    }

    pub fn read(&self, files: &Files, places: Range<u32>) -> Result<Vec<KeyRecord>, Error> {
        let mut bytes = vec![[0; RECORD_BYTES]; places.len()];
        let read = self.file.read_at(offset_of(places.start), bytes.as_flattened_mut());
        let records = read.and_then(|_| bytes.iter().map(KeyRecord::decode).collect());
        records.map_err(|cause| read_error(files, &self.stored, cause))
    }

    pub fn find(&self, files: &Files, key: KeyHash, reads: Reads) -> Result<Claim, Error> {
        let found = self.index.search(key, reads, |place| {
            let mut bytes = [0; RECORD_BYTES];
            reads.fill(&*self.file, offset_of(place), &mut bytes)?;
            Ok(Some(KeyRecord::decode(&bytes)?).filter(|record| record.key == key))
        });
        match found {
            Ok(record) => Ok(record.map_or(Claim::New, Claim::Seen)),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(Claim::Uncached),
            Err(cause) => Err(read_error(files, &self.stored, cause)),
        }
    }
}

impl Tail {
    pub fn write(&self, files: &Files, records: &[KeyRecord]) -> Result<(), Error> {
        let write = || {
            let firsts = (self.stored.keys..).step_by(RECORDS_PER_CALL);
            for (first, records) in firsts.zip(records.chunks(RECORDS_PER_CALL)) {
                let encoded: Vec<_> = records.iter().map(KeyRecord::encode).collect();
                self.file.write_at(offset_of(first), encoded.as_flattened())?;
            }
            self.file.sync()
        };
        write().map_err(Error::disk("write", &files.path(self.stored.number)))
    }
}

fn offset_of(place: u32) -> u64 {
    HEADER.len() as u64 + u64::from(place) * RECORD_BYTES as u64
}

fn read_error(files: &Files, stored: &KeyFile, cause: io::Error) -> Error {
    let path = files.path(stored.number);
    match cause.kind() {
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
            Error::Damaged(format!("the key file {} is damaged: {cause}", path.display()))
        }
        _ => Error::disk("read", &path)(cause),
    }
}
