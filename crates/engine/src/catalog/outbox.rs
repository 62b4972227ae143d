//! The catalog's part of an outbox: its files, and how far each sink has read.
//!
//! Rows are numbered upward for good. Only a repair leaves gaps between the files.

use std::collections::{BTreeMap, VecDeque};

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use super::{Edit, Piece};
use crate::EventMark;

/// Which outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Queue {
    Events,
    Devices,
    /// Ad events on their way to a cluster's shards.
    Forward,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outbox {
    /// The number of the next row.
    pub end: u64,
    /// The last number given to a batch, for any sink.
    pub batches: u64,
    /// Those with rows that some sink lacks, oldest first.
    pub files: VecDeque<OutboxFile>,
    /// By the hash of each sink's place. With none, nothing is written.
    pub cursors: BTreeMap<u64, Cursor>,
    /// By the same hash. Only the outbox of booked events has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub holdings: BTreeMap<u64, Holding>,
}

/// What a sink should hold of the booked events, which are not kept once it has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub mark: Option<EventMark>,
    /// The rows that it has taken since it last lost any.
    pub rows: u64,
    /// The most rows that it can have lost, until an operator accepts that.
    pub lost_rows: u64,
}

/// The rows of one cut: a segment with one section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OutboxFile {
    pub file: u64,
    pub offset: u64,
    pub len: u64,
    /// The number of its first row.
    pub first: u64,
    pub rows: u64,
    /// When its first row was booked.
    pub booked_at: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The sink has the rows before this one.
    pub next: u64,
    /// It starts at `next`. The sink may have seen it, so it must be sent as it is.
    pub batch: Option<Batch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub number: u64,
    /// The row after its last.
    pub end: u64,
}

impl Queue {
    pub fn name(self) -> &'static str {
        match self {
            Self::Events => "booked events",
            Self::Devices => "device counts",
            Self::Forward => "ad events",
        }
    }
}

impl OutboxFile {
    pub fn end(&self) -> u64 {
        self.first + self.rows
    }

    pub fn piece(&self) -> Piece {
        let Self { file, offset, len, rows, .. } = *self;
        Piece { file, offset, len, events: rows, merged: false }
    }
}

impl Outbox {
    /// The file with this row, or else the first one after it.
    pub fn file_from(&self, row: u64) -> Option<OutboxFile> {
        self.files.get(self.files.partition_point(|file| file.end() <= row)).copied()
    }

    /// Gives each sink a cursor, and drops the others. A new sink takes over from the furthest
    /// behind of those that leave, since it may be the same one at another address. Returns how
    /// many rows a sink leaves without, if nothing takes over.
    pub fn adopt(&mut self, sinks: &[u64]) -> u64 {
        self.holdings.retain(|sink, _| sinks.contains(sink));
        let leaving = self.cursors.extract_if(.., |sink, _| !sinks.contains(sink));
        let furthest_behind = leaving.map(|(_, cursor)| cursor).min_by_key(|cursor| cursor.next);
        let start = furthest_behind.unwrap_or(Cursor { next: self.end, batch: None });
        let has_heir = sinks.iter().any(|sink| !self.cursors.contains_key(sink));
        for &sink in sinks {
            self.cursors.entry(sink).or_insert(start);
        }
        if has_heir { 0 } else { self.end - start.next }
    }

    pub(super) fn trim(&mut self) -> Vec<u64> {
        let needed = self.cursors.values().map(|cursor| cursor.next).min().unwrap_or(self.end);
        let count = self.files.partition_point(|file| file.end() <= needed);
        self.files.drain(..count).map(|file| file.file).collect()
    }

    pub(super) fn apply(&mut self, edit: &Edit) {
        let reached = match *edit {
            Edit::Enqueue { file, .. } => {
                self.files.push_back(file);
                file.end()
            }
            Edit::Claim { sink, batch, .. } => {
                self.batches = batch.number;
                self.cursors.entry(sink).or_default().batch = Some(batch);
                batch.end
            }
            Edit::Hold { sink, ref holding } => {
                return drop(self.holdings.insert(sink, holding.clone()));
            }
            Edit::Advance { sink, next, .. } => {
                self.cursors.insert(sink, Cursor { next, batch: None });
                next
            }
            _ => return,
        };
        // Even if a repair has lost the record of some rows, their numbers are not used again.
        self.end = self.end.max(reached);
    }
}
