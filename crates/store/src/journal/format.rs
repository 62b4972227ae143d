//! The bytes of file and batch headers.

use crate::codec::{seal, take, unseal};

pub(super) const VERSION: u32 = 1;
pub(super) const FILE_HEADER_BYTES: u64 = 40;
pub(super) const BATCH_HEADER_BYTES: u64 = 32;
pub(super) const ENTRY_HEADER_BYTES: u64 = 8;

const MAGIC: &[u8; 8] = b"bidtjrnl";

pub(super) struct FileHeader {
    pub version: u32,
    pub lane: u64,
    pub start: u64,
    pub salt: u64,
}

impl FileHeader {
    pub fn encode(&self) -> [u8; FILE_HEADER_BYTES as usize] {
        seal(&[
            MAGIC,
            &self.version.to_le_bytes(),
            &self.lane.to_le_bytes(),
            &self.start.to_le_bytes(),
            &self.salt.to_le_bytes(),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = checked(bytes, FILE_HEADER_BYTES)?.strip_prefix(MAGIC)?;
        Some(Self {
            version: u32::from_le_bytes(take(&mut fields)?),
            lane: u64::from_le_bytes(take(&mut fields)?),
            start: u64::from_le_bytes(take(&mut fields)?),
            salt: u64::from_le_bytes(take(&mut fields)?),
        })
    }
}

pub(super) struct BatchHeader {
    pub salt: u64,
    pub synced: u64,
    pub body_bytes: u64,
    pub body_checksum: u32,
}

impl BatchHeader {
    pub fn encode(&self) -> [u8; BATCH_HEADER_BYTES as usize] {
        seal(&[
            &self.salt.to_le_bytes(),
            &self.synced.to_le_bytes(),
            &self.body_bytes.to_le_bytes(),
            &self.body_checksum.to_le_bytes(),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = checked(bytes, BATCH_HEADER_BYTES)?;
        Some(Self {
            salt: u64::from_le_bytes(take(&mut fields)?),
            synced: u64::from_le_bytes(take(&mut fields)?),
            body_bytes: u64::from_le_bytes(take(&mut fields)?),
            body_checksum: u32::from_le_bytes(take(&mut fields)?),
        })
    }

    /// The position just past the batch.
    pub fn end(&self) -> u64 {
        self.synced.saturating_add(BATCH_HEADER_BYTES).saturating_add(self.body_bytes)
    }
}

/// The fields of the header that `bytes` starts with, if its checksum holds.
fn checked(bytes: &[u8], header_bytes: u64) -> Option<&[u8]> {
    unseal(bytes.get(..header_bytes as usize)?)
}
