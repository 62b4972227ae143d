//! The memory side of a lane: gathers entries into batches, and knows what is synced.

use std::{io, mem};

use super::format::{BATCH_HEADER_BYTES, ENTRY_HEADER_BYTES};

/// One burst must not pin its buffer for the life of the process.
const BUFFER_BYTES_KEPT_MAX: usize = 4 << 20;

/// Gathers a lane's entries. It does no I/O.
#[derive(Debug, Default)]
pub struct Appender {
    /// Empty, or a blank batch header and the entries after it.
    pending: Vec<u8>,
    spare: Vec<u8>,
    end: u64,
    synced: u64,
    room_end: u64,
    wanted_bytes: u64,
    batch_is_out: bool,
    /// Whether an entry has come since the last seal.
    has_unsealed: bool,
    wants_seal: bool,
}

/// Work for [`Writer::write`](super::Writer::write): entries, a request for room, or both.
#[derive(Debug)]
pub struct Batch {
    pub(super) position: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) wanted_bytes: u64,
}

/// A batch that is on disk, to hand to [`Appender::finish_batch`].
#[derive(Debug)]
pub struct Synced {
    pub(super) position: u64,
    pub(super) room_end: u64,
    pub(super) no_room: Option<io::Error>,
    pub(super) buffer: Vec<u8>,
}

impl Synced {
    /// Why the room did not grow when it should have. A later batch tries again.
    pub fn no_room(&self) -> Option<&io::Error> {
        self.no_room.as_ref()
    }
}

impl Appender {
    /// Whether disk space is already reserved for an entry of this size.
    pub fn has_room(&self, entry_bytes: usize) -> bool {
        room_needed(entry_bytes) <= self.room_end.saturating_sub(self.end)
    }

    /// Makes the next batch reserve room for an entry of this size, past all that it holds.
    ///
    /// Of several calls the largest counts, so a crowd of refused requests cannot fill the disk.
    pub fn want_room(&mut self, entry_bytes: usize) {
        self.wanted_bytes = self.wanted_bytes.max(room_needed(entry_bytes));
    }

    /// Appends `parts` as one entry, and returns the position just past it.
    ///
    /// Ask [`has_room`](Self::has_room) first: without room, a full disk fails the write.
    pub fn append(&mut self, parts: &[&[u8]]) -> u64 {
        self.begin_batch();
        let entry_bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
        self.pending.extend_from_slice(&entry_bytes.to_le_bytes());
        for part in parts {
            self.pending.extend_from_slice(part);
        }
        self.has_unsealed = true;
        self.end += ENTRY_HEADER_BYTES + entry_bytes;
        self.end
    }

    /// Sends an empty batch after the last entries, so that damage to them cannot pass for a torn
    /// tail. It needs no room, and does nothing if no entry has come since the last seal.
    pub fn seal(&mut self) {
        self.wants_seal = self.has_unsealed;
    }

    /// The position past everything appended.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Everything up to this position is durable.
    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// The bytes that are pending or being written.
    pub fn unsynced_bytes(&self) -> u64 {
        self.end - self.synced
    }

    /// The next batch, unless there is nothing to do or one is out. Appends may go on meanwhile.
    pub fn take_batch(&mut self) -> Option<Batch> {
        if self.batch_is_out {
            return None;
        }
        if self.wants_seal && self.pending.is_empty() {
            self.begin_batch();
            (self.wants_seal, self.has_unsealed) = (false, false);
        }
        if self.pending.is_empty() && self.wanted_bytes == 0 {
            return None;
        }
        self.batch_is_out = true;
        Some(Batch {
            position: self.synced,
            bytes: mem::replace(&mut self.pending, mem::take(&mut self.spare)),
            wanted_bytes: mem::take(&mut self.wanted_bytes),
        })
    }

    /// Notes that the batch that was out is durable.
    pub fn finish_batch(&mut self, done: Synced) {
        self.batch_is_out = false;
        self.synced = done.position;
        self.room_end = done.room_end;
        self.spare = done.buffer;
        self.spare.clear();
        self.spare.shrink_to(BUFFER_BYTES_KEPT_MAX);
    }

    fn begin_batch(&mut self) {
        if self.pending.is_empty() {
            self.pending.resize(BATCH_HEADER_BYTES as usize, 0);
            self.end += BATCH_HEADER_BYTES;
        }
    }
}

/// An entry may open a batch, and must leave room for a seal.
fn room_needed(entry_bytes: usize) -> u64 {
    (entry_bytes as u64).saturating_add(ENTRY_HEADER_BYTES + 2 * BATCH_HEADER_BYTES)
}
