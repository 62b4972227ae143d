//! Recovery: gives back a lane's entries, and tells a torn tail from damage.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::files::{log_path, starts};
use super::format::{BATCH_HEADER_BYTES, ENTRY_HEADER_BYTES, FILE_HEADER_BYTES};
use super::log_file::LogFile;
use crate::Disk;

/// Reads a lane that is no longer written. It holds one entry or 256 KiB, whichever is more.
pub struct LaneReader {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    lane: u64,
    from: u64,
    /// The starts of the files not yet opened.
    later: VecDeque<u64>,
    file: Option<LogFile>,
    position: u64,
    /// The end of the checked batch that `position` is in, or else at most `position`.
    batch_end: u64,
    damage: Option<(Lost, &'static str)>,
}

/// What [`LaneReader::skip_damage`] passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    /// The damaged or missing file.
    pub path: PathBuf,
    /// Where in the file the damage starts.
    pub offset: u64,
    /// How many bytes were passed over, unless it was all the rest.
    pub bytes: u64,
    /// The part of the lane whose entries are gone. It is empty if only a file header was hurt,
    /// and ends at `u64::MAX` if all the rest is gone.
    pub positions: Range<u64>,
}

impl LaneReader {
    /// Reads the entries after `from`, which is 0 or a position that the lane's appender gave.
    ///
    /// `from` may lie past all that survives, and then there are no entries.
    pub fn open(disk: Arc<dyn Disk>, folder: &Path, lane: u64, from: u64) -> Result<Self, Error> {
        let starts = starts(&*disk, folder, lane)
            .map_err(|source| Error::Io { path: folder.to_owned(), source })?;
        let first = starts.partition_point(|&start| start <= from).saturating_sub(1);
        let later: VecDeque<u64> = starts.into_iter().skip(first).collect();
        Ok(Self {
            disk,
            folder: folder.to_owned(),
            lane,
            from,
            position: later.front().map_or(from, |&start| start.min(from)),
            later,
            file: None,
            batch_end: 0,
            damage: None,
        })
    }

    /// The next entry and the position past it, or `None` at the end of the lane.
    ///
    /// [`Error::Damaged`] repeats until [`skip_damage`](Self::skip_damage) is called.
    pub fn next_entry(&mut self) -> Result<Option<(&[u8], u64)>, Error> {
        let entry = loop {
            if let Some((Lost { path, offset, .. }, reason)) = &self.damage {
                return Err(Error::Damaged { path: path.clone(), offset: *offset, reason });
            }
            if self.position < self.batch_end {
                match self.pass_entry()? {
                    Some(entry) if entry.end > self.from => break entry,
                    _ => continue,
                }
            }
            if !self.advance()? {
                return Ok(None);
            }
        };
        let file = self.file.as_mut().expect("an entry was just found in it");
        Ok(Some((file.read(entry.start, entry.end - entry.start)?, entry.end)))
    }

    /// Moves past the damage just reported, to the next good batch. With none, nothing is lost.
    pub fn skip_damage(&mut self) -> Result<Lost, Error> {
        let Some((lost, _)) = self.damage.take() else { return Ok(Lost::default()) };
        self.position = lost.positions.end;
        Ok(lost)
    }

    /// Steps over one entry of a checked batch, and returns where its bytes lie.
    fn pass_entry(&mut self) -> Result<Option<Range<u64>>, Error> {
        let file = self.file.as_mut().expect("a batch is checked only in an open file");
        let start = self.position.saturating_add(ENTRY_HEADER_BYTES);
        let length = file.read(self.position, ENTRY_HEADER_BYTES)?.first_chunk().copied();
        let end = length.and_then(|length| start.checked_add(u64::from_le_bytes(length)));
        let Some(end) = end.filter(|&end| end <= self.batch_end) else {
            self.lose_up_to(self.batch_end, "an entry runs past the end of its batch");
            return Ok(None);
        };
        self.position = end;
        Ok(Some(start..end))
    }

    /// Takes one step between batches. Returns false at the end of the lane.
    fn advance(&mut self) -> Result<bool, Error> {
        let next_start = self.later.front().copied();
        if let Some(start) = next_start.filter(|&start| start <= self.position) {
            self.open_file(start)?;
            return Ok(true);
        }
        let Some(file) = &mut self.file else {
            let Some(start) = next_start else { return Ok(false) };
            self.lose_up_to(start, "the file that held this part of the journal is missing");
            return Ok(true);
        };

        let (mut search_from, mut tail) = (self.position.saturating_add(1), self.position);
        // A batch that reaches into the next file, or past the last position, was not written by
        // us.
        let end_max = next_start.unwrap_or(u64::MAX - 1);
        if let Some(header) = file.batch_at(self.position)?.filter(|batch| batch.end() <= end_max) {
            if header.end() <= self.from {
                self.position = header.end();
                return Ok(true);
            }
            if file.body_is_good(&header)? {
                self.position += BATCH_HEADER_BYTES;
                self.batch_end = header.end();
                return Ok(true);
            }
            (search_from, tail) = (header.end(), header.end());
        }

        if let Some(next) = file.find_batch(search_from..next_start.unwrap_or(u64::MAX))? {
            self.lose_up_to(next, "a batch that had been synced fails its checksum");
        } else if let Some(start) = next_start {
            let reason = "what lay between here and the next file is changed, cut off or missing";
            self.lose_up_to(start, reason);
        } else if file.is_readable() && tail.saturating_add(BATCH_HEADER_BYTES) > file.end() {
            self.lose_up_to(u64::MAX, "the file is cut short");
            self.file = None;
        } else {
            self.file = None;
        }
        Ok(true)
    }

    fn open_file(&mut self, start: u64) -> Result<(), Error> {
        let file = LogFile::open(&*self.disk, &self.folder, self.lane, start)?;
        self.later.pop_front();
        (self.position, self.batch_end) = (start, start);
        let end = match self.later.front() {
            _ if file.is_readable() => start,
            Some(&next_start) => next_start,
            None => u64::MAX,
        };
        if !file.header_is_good && (start >= self.from || end > self.from) {
            let bytes = FILE_HEADER_BYTES.saturating_add(end - start);
            let lost = Lost { path: file.path.clone(), offset: 0, bytes, positions: start..end };
            self.damage = Some((lost, "its header is broken, or is that of another file"));
        }
        self.file = Some(file);
        Ok(())
    }

    /// Notes that the synced bytes from here to `end` are bad, unless nobody needs them.
    fn lose_up_to(&mut self, end: u64, reason: &'static str) {
        if end <= self.from {
            self.position = end;
            return;
        }
        let (path, offset) = match &self.file {
            Some(file) => (file.path.clone(), file.offset(self.position)),
            None => (log_path(&self.folder, self.lane, self.position), 0),
        };
        let positions = self.position.max(self.from)..end;
        self.damage = Some((Lost { path, offset, bytes: end - self.position, positions }, reason));
    }
}
