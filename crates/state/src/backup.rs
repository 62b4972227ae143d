//! A copy of a running lone node's data folder: the server gives it as a stream, and a
//! [`Destination`] writes it.
//!
//! # Invariants
//!
//! 1. A copy is a folder that a crash could have left, so a start recovers it as it does any. Its
//!    parts are fixed in this order: the books, the manifest, the end of the ledger's log, and the
//!    end of each lane. Each thus holds all that the ones before it rely on.
//! 2. No log is trimmed while they are fixed. From then on, the files of the logs and the books
//!    are open, and those that the manifest names are pinned until they have been read.
//! 3. Its manifest says that it is a copy, so its first start takes another writer's name.
//! 4. Until all of it is durable, it holds a file that makes every command refuse it.

mod frame;
mod unpack;

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bidtally_store::{DiskStore, File, FileReader, Snapshot, journal};

use crate::Error;
use crate::folder::{BOOKS, Folder};
use crate::window_store::{BackupTurn, FileKind};
use frame::Kind;
pub use unpack::{Destination, UnpackError, Unpacked};

const GONE: &str = "it is gone; if the config was reloaded meanwhile, take the backup again";

/// Why a backup could not begin.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// Only a lone node's data folder holds all of its state.
    #[error(
        "this node is part of a cluster, whose state is in Kafka and under `state_url`: a copy of \
         one node's data folder could not be restored. Protect `state_url` by replication or \
         versioning"
    )]
    Cluster,
    /// One is taken at a time.
    #[error("another backup is under way")]
    Busy,
    /// It may be tried again.
    #[error("cannot take a backup: {0}")]
    Failed(String),
}

/// A data folder at one moment, read a chunk at a time. Dropping it lets go of every file, and may
/// block while it removes those that the server no longer needs.
pub struct Backup {
    turn: BackupTurn,
    waiting: VecDeque<(String, Content)>,
    reading: Option<(String, Box<dyn Read + Send>)>,
    /// How many files have been begun.
    files: u64,
    /// How many bytes of their content have been read.
    bytes: u64,
    has_ended: bool,
}

enum Content {
    Bytes(Vec<u8>),
    /// A file's first bytes, and then others.
    Open {
        file: Arc<dyn File>,
        len: u64,
        ending: Vec<u8>,
    },
    /// It is opened only in its turn, since there may be very many.
    Pinned(FileKind, u64),
}

impl Backup {
    pub fn new(turn: BackupTurn) -> Self {
        let (waiting, reading) = (VecDeque::new(), None);
        Self { turn, waiting, reading, files: 0, bytes: 0, has_ended: false }
    }

    /// The next part of the stream, of about 256 KiB. A failure ends the stream with its cause.
    pub fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        if !self.has_ended && self.files == 0 {
            chunk.extend(frame::HEADER);
        }
        while !self.has_ended && chunk.len() < frame::PAYLOAD_BYTES_MAX {
            if let Err(cause) = self.put_frame(&mut chunk) {
                tracing::warn!("a backup has failed: {cause}");
                frame::put(&mut chunk, Kind::Failed, cause.as_bytes());
                self.has_ended = true;
            }
        }
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }

    fn put_frame(&mut self, chunk: &mut Vec<u8>) -> Result<(), String> {
        if let Some((path, reader)) = &mut self.reading {
            let mut data = Vec::new();
            let read = reader.take(frame::PAYLOAD_BYTES_MAX as u64).read_to_end(&mut data);
            match read.map_err(|cause| format!("cannot read {path}: {cause}"))? {
                0 => self.reading = None,
                len => {
                    frame::put(chunk, Kind::Data, &data);
                    self.bytes += len as u64;
                }
            }
        } else if let Some((path, content)) = self.waiting.pop_front() {
            let reader = self.open(content);
            let reader = reader.map_err(|cause| format!("cannot read {path}: {cause}"))?;
            frame::put(chunk, Kind::File, path.as_bytes());
            (self.reading, self.files) = (Some((path, reader)), self.files + 1);
        } else {
            frame::put(chunk, Kind::End, &frame::totals(self.files, self.bytes));
            self.has_ended = true;
        }
        Ok(())
    }

    fn open(&self, content: Content) -> io::Result<Box<dyn Read + Send>> {
        Ok(match content {
            Content::Bytes(bytes) => Box::new(io::Cursor::new(bytes)),
            Content::Open { file, len, ending } => {
                Box::new(FileReader::new(file, 0..len).chain(io::Cursor::new(ending)))
            }
            Content::Pinned(kind, number) => {
                let store = self.turn.window_store();
                let files = store.file_kind(kind);
                let file = store.folder().disk.open(&files.path(number));
                // The engine that follows a reload knows of no pins.
                let file = file.map_err(|error| match error.kind() {
                    io::ErrorKind::NotFound => io::Error::other(GONE),
                    _ => error,
                })?;
                files.unpin(number);
                let len = file.size()?;
                Box::new(FileReader::new(file, 0..len))
            }
        })
    }

    fn folder(&self) -> &Folder {
        self.turn.window_store().folder()
    }

    pub fn add_books(&mut self, store: &DiskStore) -> Result<(), Error> {
        let (mut snapshot, books) = (Snapshot::default(), self.folder().books());
        let filled = store.fill_snapshot(BOOKS, &mut snapshot, &|_| false);
        filled.map_err(Error::disk("read", &books))?;
        for (path, bytes) in snapshot.small_files {
            self.waiting.push_back((path, Content::Bytes(bytes)));
        }
        for (path, file) in snapshot.files {
            let len = file.size().map_err(Error::disk("read", &books))?;
            self.waiting.push_back((path, Content::Open { file, len, ending: Vec::new() }));
        }
        Ok(())
    }

    /// For files that nothing writes: the books and the log of a ledger that has left the config.
    pub fn add_idle(&mut self, path: &Path) -> Result<(), Error> {
        let disk = self.folder().disk.clone();
        match disk.list(path) {
            Ok(names) => names.iter().try_for_each(|name| self.add_idle(&path.join(name))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                let file = disk.open(path).map_err(Error::disk("open", path))?;
                let len = file.size().map_err(Error::disk("read", path))?;
                self.add(path, Content::Open { file, len, ending: Vec::new() });
                Ok(())
            }
            Err(error) => Err(Error::disk("list", path)(error)),
        }
    }

    /// Gives each lane, with the position up to which that manifest covers it.
    pub fn add_manifest(&mut self, now: i64, seed: u64) -> Result<Vec<(u64, u64)>, Error> {
        let (manifest, pinned) = self.turn.pin_manifest(now);
        let copies = self.folder().lookups();
        // Lookups with the same rows share a copy.
        for &digest in manifest.lookups.values().collect::<BTreeSet<_>>() {
            let (file, path) = (copies.open(digest)?, copies.path(digest));
            let len = file.size().map_err(Error::disk("read", &path))?;
            self.add(&path, Content::Open { file, len, ending: Vec::new() });
        }
        for (kind, number) in pinned {
            let path = self.turn.window_store().file_kind(kind).path_in_root(number);
            self.waiting.push_back((path, Content::Pinned(kind, number)));
        }
        let record = manifest.to_head();
        // Twice, as the manifest's log writes every record.
        let entries = [&record[..], &record[..]];
        let (path, bytes) = journal::whole_lane(&self.folder().manifest(), 0, &entries, seed | 1);
        self.add(&path, Content::Bytes(bytes));
        Ok(manifest.progress.lanes.into_iter().collect())
    }

    pub fn add_lane(
        &mut self,
        folder: &Path,
        lane: u64,
        positions: std::ops::Range<u64>,
    ) -> Result<(), Error> {
        let extents = journal::extents(&*self.folder().disk, folder, lane, positions);
        for extent in extents.map_err(Error::disk("read", folder))? {
            let journal::Extent { path, file, len, ending } = extent;
            self.add(&path, Content::Open { file, len, ending });
        }
        Ok(())
    }

    /// These go before the pinned files, since an open file keeps its space until it is read.
    fn add(&mut self, path: &Path, content: Content) {
        let path = path.strip_prefix(&self.folder().root).unwrap_or(path);
        self.waiting.push_front((path.to_string_lossy().into_owned(), content));
    }
}
