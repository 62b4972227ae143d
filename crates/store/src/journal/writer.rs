//! The disk side of a lane: writes and syncs batches, reserves room and starts new files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::files::{log_path, next_path, starts};
use super::format::{BATCH_HEADER_BYTES, BatchHeader, FILE_HEADER_BYTES, FileHeader, VERSION};
use super::{Appender, Batch, Options, Synced};
use crate::{Disk, File};

/// Puts a lane's batches on disk. It blocks, so it belongs on a thread of its own.
pub struct Writer {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    lane: u64,
    options: Options,
    salts: Rng,
    current: Option<Current>,
    /// Everything before this is synced.
    position: u64,
    /// The room promised to the appender ends here.
    room_end: u64,
    name_is_unsynced: bool,
    size_is_unsynced: bool,
}

struct Current {
    file: Arc<dyn File>,
    start: u64,
    salt: u64,
}

impl Current {
    fn offset(&self, position: u64) -> u64 {
        FILE_HEADER_BYTES.saturating_add(position - self.start)
    }

    /// Zeros always follow the last batch, so a file that lacks them was cut short.
    fn reserve(&self, room_end: u64) -> io::Result<()> {
        self.file.reserve(self.offset(room_end).saturating_add(BATCH_HEADER_BYTES))
    }
}

/// Starts a lane, whose number must not be in use in `folder`.
///
/// This touches no file, and there is no room until a batch has asked for it. The salts come from
/// `seed`, so senders must not be able to guess it.
pub fn create(
    disk: Arc<dyn Disk>,
    folder: &Path,
    lane: u64,
    options: Options,
    seed: u64,
) -> (Appender, Writer) {
    let writer = Writer {
        disk,
        folder: folder.to_owned(),
        lane,
        options,
        salts: Rng::with_seed(seed ^ lane.rotate_left(32)),
        current: None,
        position: 0,
        room_end: 0,
        name_is_unsynced: false,
        size_is_unsynced: false,
    };
    (Appender::default(), writer)
}

impl Writer {
    /// Makes the lane's first file now, with no room in it, so that its absence later is evidence.
    pub fn create_file(&mut self) -> io::Result<()> {
        let created = self.start_file(0).and_then(|()| self.sync_name());
        created.map_err(|error| self.name_file(&error))
    }

    /// Makes a batch durable with one write and one sync, and then sees to the room ahead.
    ///
    /// An error ends the lane: its entries may or may not survive, and the appender gives out no
    /// further batch. Failing to get room is no error; see [`Synced::no_room`].
    pub fn write(&mut self, mut batch: Batch) -> io::Result<Synced> {
        if batch.position != self.position {
            return Err(io::Error::other("the batch belongs to another journal lane"));
        }
        if !batch.bytes.is_empty() {
            self.write_entries(&mut batch.bytes).map_err(|error| self.name_file(&error))?;
        }
        let no_room = self.make_room(batch.wanted_bytes).err().map(|error| self.name_file(&error));
        if let Some(current) = self.current.as_ref().filter(|_| self.size_is_unsynced) {
            current.file.sync().map_err(|error| self.name_file(&error))?;
            self.size_is_unsynced = false;
        }
        let Self { position, room_end, .. } = *self;
        Ok(Synced { position, room_end, no_room, buffer: batch.bytes })
    }

    fn write_entries(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let end = self.position + bytes.len() as u64;
        if self.current.is_none() {
            self.start_file(end)?;
        }
        self.sync_name()?;
        let current = self.current.as_ref().expect("a file was just started");
        let (header, body) = bytes.split_at_mut(BATCH_HEADER_BYTES as usize);
        let fields = BatchHeader {
            salt: current.salt,
            synced: self.position,
            body_bytes: body.len() as u64,
            body_checksum: crc32fast::hash(body),
        };
        header.copy_from_slice(&fields.encode());
        current.file.write_at(current.offset(self.position), bytes)?;
        current.file.sync()?;
        self.position = end;
        Ok(())
    }

    fn make_room(&mut self, wanted_bytes: u64) -> io::Result<()> {
        let Options { file_bytes, reserve_bytes } = self.options;
        let wanted_end = self.position.saturating_add(wanted_bytes);
        let is_low = self.room_end < wanted_end.saturating_add(reserve_bytes / 2);
        let room_end = self.room_end.max(wanted_end.saturating_add(reserve_bytes));

        self.sync_name()?;
        match &self.current {
            Some(current) if self.position - current.start < file_bytes.max(1) => {
                if !is_low {
                    return Ok(());
                }
                current.reserve(room_end)?;
                self.size_is_unsynced = true;
            }
            // If this fails, the old file does not grow either: it could never be trimmed.
            _ => {
                self.start_file(room_end)?;
                self.sync_name()?;
            }
        }
        self.room_end = room_end;
        Ok(())
    }

    /// Once the file has its name, `trim` may remove the one before, so there is no way back.
    fn start_file(&mut self, room_end: u64) -> io::Result<()> {
        if self.current.is_none() {
            self.disk.create_folder(&self.folder)?;
            if !starts(&*self.disk, &self.folder, self.lane)?.is_empty() {
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, "the lane is in use"));
            }
        }
        let next = next_path(&self.folder, self.lane);
        let file = self.disk.create_log(&next)?;
        // Reserved space reads as zeros, which the salt must not match.
        let current = Current { file, start: self.position, salt: self.salts.u64(1..) };
        if let Err(error) = self.prepare(&current, &next, room_end) {
            // If it stays, the next attempt reuses it.
            let _ = self.disk.remove(&next);
            return Err(error);
        }
        self.current = Some(current);
        self.name_is_unsynced = true;
        Ok(())
    }

    fn prepare(&self, current: &Current, path: &Path, room_end: u64) -> io::Result<()> {
        let Current { ref file, start, salt } = *current;
        current.reserve(room_end)?;
        file.write_at(0, &FileHeader { version: VERSION, lane: self.lane, start, salt }.encode())?;
        file.sync()?;
        self.disk.rename(path, &log_path(&self.folder, self.lane, start))
    }

    fn sync_name(&mut self) -> io::Result<()> {
        if self.name_is_unsynced {
            self.disk.sync_folder(&self.folder)?;
            self.name_is_unsynced = false;
        }
        Ok(())
    }

    fn name_file(&self, error: &io::Error) -> io::Error {
        let start = self.current.as_ref().map_or(0, |current| current.start);
        let path = log_path(&self.folder, self.lane, start);
        io::Error::new(error.kind(), format!("{}: {error}", path.display()))
    }
}
