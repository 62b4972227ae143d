//! Tests of the journal, and a lane that remembers what was appended to it.

mod copy;
mod crashes;
mod damage;
mod golden;
mod room;

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Appender, Error, LaneReader, Options, Writer, create};
use crate::{Disk, SimDisk};

const LANE: u64 = 0x2a;
const SMALL: Options = Options { file_bytes: 2000, reserve_bytes: 1000 };

/// An entry and the position past it.
type Entry = (Vec<u8>, u64);

fn folder() -> &'static Path {
    Path::new("data/journal")
}

struct Lane {
    disk: SimDisk,
    appender: Appender,
    writer: Writer,
    entries: Vec<Entry>,
}

impl Lane {
    fn new(seed: u64, options: Options) -> Self {
        let disk = SimDisk::new(seed);
        let (appender, writer) = create(Arc::new(disk.clone()), folder(), LANE, options, seed);
        Self { disk, appender, writer, entries: Vec::new() }
    }

    /// Appends if there is room, and asks for room if not, as a worker does.
    fn offer(&mut self, bytes: &[u8]) -> bool {
        let has_room = self.appender.has_room(bytes.len());
        if has_room {
            let (head, tail) = bytes.split_at(bytes.len() / 2);
            self.entries.push((bytes.to_vec(), self.appender.append(&[head, tail])));
        } else {
            self.appender.want_room(bytes.len());
        }
        has_room
    }

    /// Writes until nothing is left, and returns why room last failed to grow.
    fn flush(&mut self) -> io::Result<Option<io::ErrorKind>> {
        let mut no_room = None;
        while let Some(batch) = self.appender.take_batch() {
            let done = self.writer.write(batch)?;
            no_room = done.no_room().map(io::Error::kind);
            self.appender.finish_batch(done);
        }
        Ok(no_room)
    }

    fn write_batch(&mut self, entries: &[&[u8]]) {
        self.appender.want_room(entries.iter().map(|entry| entry.len() + 100).sum());
        self.flush().unwrap();
        assert!(entries.iter().all(|entry| self.offer(entry)));
        self.flush().unwrap();
    }

    fn after(&self, from: u64) -> Vec<Entry> {
        self.entries.iter().filter(|entry| entry.1 > from).cloned().collect()
    }

    fn read(&self, from: u64) -> Result<Vec<Entry>, Error> {
        read(Arc::new(self.disk.clone()), folder(), from)
    }
}

fn read(disk: Arc<dyn Disk>, folder: &Path, from: u64) -> Result<Vec<Entry>, Error> {
    let mut reader = LaneReader::open(disk, folder, LANE, from)?;
    let mut entries = Vec::new();
    while let Some((bytes, end)) = reader.next_entry()? {
        entries.push((bytes.to_vec(), end));
    }
    Ok(entries)
}
