//! Finds where in a slice a key may be: a hash table of four-byte slots, in memory or on disk.
//!
//! A slot holds 12 bits of the key's hash and the key's place in the slice. Zero is empty. The
//! index is rebuilt at each start, so it is no stored format.

use std::io;
use std::sync::Arc;

use bidtally_store::File;

use super::{KeyHash, Reads};
use crate::Error;
use crate::folder::Files;

const PLACE_BITS: u32 = 20;
const SLOT_BYTES: usize = 4;
const SLOTS_PER_READ: usize = 64;

pub(super) enum Index {
    Memory(Vec<u32>),
    Disk { file: Arc<dyn File>, slots: usize },
}

impl Index {
    pub const KEYS_MAX: usize = 1 << PLACE_BITS;

    pub fn new(keys: u32) -> Self {
        Self::Memory(vec![0; Self::bytes_for(keys) / SLOT_BYTES])
    }

    /// A quarter of the slots stay empty, which keeps searches short.
    pub fn bytes_for(keys: u32) -> usize {
        (keys as usize * 4 / 3 + 1) * SLOT_BYTES
    }

    pub fn keys_within(bytes: usize) -> usize {
        bytes / SLOT_BYTES * 3 / 4
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Memory(slots) => slots.len() * SLOT_BYTES,
            Self::Disk { .. } => 0,
        }
    }

    /// Only the index of a slice that takes no more keys is ever on disk.
    pub fn insert(&mut self, key: KeyHash, place: u32) {
        let Self::Memory(slots) = self else { return };
        let mut at = home(key, slots.len());
        while slots[at] != 0 {
            at = if at + 1 == slots.len() { 0 } else { at + 1 };
        }
        slots[at] = tag(key) << PLACE_BITS | place;
    }

    /// Offers each place that may hold the key to `check`, until that finds it.
    pub fn search<T>(
        &self,
        key: KeyHash,
        reads: Reads,
        mut check: impl FnMut(u32) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let len = match self {
            Self::Memory(slots) => slots.len(),
            Self::Disk { slots, .. } => *slots,
        };
        let mut at = home(key, len);
        let mut read;
        loop {
            let run = match self {
                Self::Memory(slots) => &slots[at..],
                Self::Disk { file, .. } => {
                    let mut bytes = [[0; SLOT_BYTES]; SLOTS_PER_READ];
                    reads.fill(&**file, (at * SLOT_BYTES) as u64, bytes.as_flattened_mut())?;
                    read = bytes.map(u32::from_ne_bytes);
                    &read[..SLOTS_PER_READ.min(len - at)]
                }
            };
            for &slot in run {
                if slot == 0 {
                    return Ok(None);
                }
                if slot >> PLACE_BITS == tag(key)
                    && let Some(found) = check(slot % (1 << PLACE_BITS))?
                {
                    return Ok(Some(found));
                }
            }
            at = (at + run.len()) % len;
        }
    }

    /// A copy in a file with no name.
    pub fn to_disk(&self, files: &Files) -> Result<Self, Error> {
        let slots = match self {
            Self::Memory(slots) => slots,
            Self::Disk { file, slots } => {
                return Ok(Self::Disk { file: file.clone(), slots: *slots });
            }
        };
        let (number, file) = files.write(|file| {
            const SLOTS_PER_WRITE: usize = 16 << 10;
            for (part, slots) in slots.chunks(SLOTS_PER_WRITE).enumerate() {
                let bytes: Vec<u8> = slots.iter().flat_map(|slot| slot.to_ne_bytes()).collect();
                file.write_at((part * SLOTS_PER_WRITE * SLOT_BYTES) as u64, &bytes)?;
            }
            Ok(file.clone())
        })?;
        files.remove(number);
        Ok(Self::Disk { file, slots: slots.len() })
    }
}

fn home(key: KeyHash, slots: usize) -> usize {
    ((u128::from(key.get() as u64) * slots as u128) >> 64) as usize
}

fn tag(key: KeyHash) -> u32 {
    ((key.get() >> 64) as u32 >> PLACE_BITS).max(1)
}
