//! Rows that wait on disk for their readers: sinks, keyed operators, or a cluster's shards.
//!
//! # Invariants
//!
//! 1. The rows of a checkpoint of the ledger enter the manifest in the write that covers that
//!    checkpoint. A replay therefore adds each row that is missing, and no other.
//! 2. A file is removed only once the manifest durably says that every sink has all its rows.
//!
//! # Layout
//!
//! A file is a segment with one section. Its label names the queue, and its window is the version.
//! A key is the row's place in the file, as a big-endian u64. A value is a
//! [`Row`](bidtally_ledger::Row), [news of a device](devices), some
//! [ad events](bidtally_engine::ledger::runs), a bundle of keyed records, or a row of a join.

mod devices;
mod events;

use std::io;

use bidtally_expr::Nanos;
use bidtally_rollup::SectionReader;
use bidtally_store::FileReader;

use crate::Error;
use crate::folder::Files;
use crate::manifest::{OutboxFile, Queue};
use crate::segments::{self, Opener};
pub use devices::{put_device, take_device};
pub use events::EventWriter;

const VERSION: i64 = 1;

fn label(queue: Queue) -> u64 {
    u64::from_le_bytes(match queue {
        Queue::Events => *b"bt-event",
        Queue::Devices => *b"bt-devic",
        Queue::Forward => *b"bt-forwa",
        Queue::Keyed => *b"bt-keyed",
        Queue::Rows(_) => *b"bt-joins",
    })
}

/// Stored rows in memory, one after another.
#[derive(Default)]
pub struct Rows {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    pub fn push(&mut self, put: impl FnOnce(&mut Vec<u8>)) {
        put(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end])
    }
}

/// What a worker or a shard has for one outbox, from one checkpoint to the next.
pub struct Outgoing {
    pub queue: Queue,
    rows: Rows,
    booked_at: Nanos,
    /// Set once they are on disk. Its rows are yet to be numbered.
    pub stored: Option<OutboxFile>,
}

impl Outgoing {
    pub fn new(queue: Queue) -> Self {
        Self { queue, rows: Rows::default(), booked_at: 0, stored: None }
    }

    pub fn push(&mut self, booked_at: Nanos, put: impl FnOnce(&mut Vec<u8>)) {
        if self.rows.is_empty() || booked_at < self.booked_at {
            self.booked_at = booked_at;
        }
        self.rows.push(put);
    }

    /// Adds another's rows after its own.
    pub fn append(&mut self, other: &Self) {
        other
            .rows
            .iter()
            .for_each(|row| self.push(other.booked_at, |out| out.extend_from_slice(row)));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.rows.bytes() + self.rows.len() * size_of::<usize>()
    }

    /// Takes the rows so far, if there are any.
    pub fn checkpoint(&mut self) -> Option<Self> {
        (!self.is_empty()).then(|| std::mem::replace(self, Self::new(self.queue)))
    }

    /// Makes them durable, unless they are.
    pub fn store(&mut self, files: &Files) -> Result<(), Error> {
        if self.stored.is_some() {
            return Ok(());
        }
        let written = segments::write(files, |out| {
            let mut section = out.section(label(self.queue), VERSION)?;
            for (place, row) in (0_u64..).zip(self.rows.iter()) {
                section.push(&place.to_be_bytes(), row)?;
            }
            section.finish(0).map(drop)
        })?;
        self.stored = written.sections.first().map(|section| OutboxFile {
            file: written.file,
            offset: section.offset,
            len: section.len,
            first: 0,
            rows: section.rows,
            booked_at: self.booked_at,
        });
        self.rows = Rows::default();
        Ok(())
    }
}

/// Reads one file's rows in order.
pub struct FileRows {
    pub file: OutboxFile,
    /// The number of the row that it reads next.
    pub next: u64,
    section: SectionReader<FileReader>,
}

impl FileRows {
    /// Starts at the row with the number `from`, or at the file's first if that is later.
    pub fn open(files: &Files, queue: Queue, file: OutboxFile, from: u64) -> Result<Self, Error> {
        let section = SectionReader::new(Opener::new(files).reader(&file.sorted_run())?);
        let section = section.map_err(|cause| files.unreadable(file.file, cause))?;
        if section.window() > VERSION {
            return Err(Error::newer("the outbox", section.window().unsigned_abs()));
        }
        if section.rollup() != label(queue) {
            return Err(files.unreadable(file.file, io::ErrorKind::InvalidData.into()));
        }
        let mut rows = Self { file, next: file.first, section };
        while rows.next < from {
            rows.next_row(files)?;
        }
        Ok(rows)
    }

    /// There must be one left.
    pub fn next_row(&mut self, files: &Files) -> Result<&[u8], Error> {
        self.next += 1;
        let row = self.section.next_row();
        let row = row.and_then(|row| row.ok_or_else(|| io::ErrorKind::InvalidData.into()));
        row.map(|(_, value)| value).map_err(|cause| files.unreadable(self.file.file, cause))
    }
}
