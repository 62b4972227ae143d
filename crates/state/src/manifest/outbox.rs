//! The manifest's part of an outbox: its files, and how far each sink has read.
//!
//! Rows are numbered upward for good. There are gaps between the files after a repair, and after
//! rows that are kept for a sink which has left the config.

use std::collections::{BTreeMap, VecDeque};

use bidtally_connector::EventMark;
use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use super::{Edit, SortedRun};

/// Which outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Queue {
    #[default]
    Events,
    Devices,
    /// Ad events and keyed records on their way to a cluster's shards. On a lone node, the ad
    /// events of joins on their way to the ledger.
    Forward,
    /// Records on their way to this node's keyed operators.
    Keyed,
    /// The rows of a join or a de-duplicated stream, by a hash of its name.
    Rows(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    /// The number of the next row.
    pub end: u64,
    /// The last number given to a batch, for any sink.
    pub batches: u64,
    /// Those with rows that some sink lacks, oldest first.
    pub files: VecDeque<OutboxFile>,
    /// By the hash of each sink's place. With none, nothing is written.
    pub cursors: BTreeMap<u64, Cursor>,
    /// The same for sinks that left the config while they lacked rows, which are kept for them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub departed: BTreeMap<u64, Departed>,
    /// By the hash of each sink's place. Only an outbox that [has events](Queue::has_events) has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub holdings: BTreeMap<u64, Holding>,
}

/// What a sink should hold of the booked events, which are not kept once it has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub mark: Option<EventMark>,
    /// The rows that it has taken since it last lost any.
    pub rows: u64,
    /// The most rows that it can have lost, until an operator accepts that.
    pub lost_rows: u64,
}

/// A sink lacks the rows from its cursor up to `end`, where the outbox ended when it left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departed {
    pub cursor: Cursor,
    pub end: u64,
}

/// The rows of one checkpoint: a segment with one section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutboxFile {
    pub file: u64,
    pub offset: u64,
    pub len: u64,
    /// The number of its first row.
    pub first: u64,
    pub rows: u64,
    /// When its earliest row was booked, or arrived.
    pub booked_at: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The sink has the rows before this one.
    pub next: u64,
    /// It starts at `next`. The sink may have seen it, so it must be sent as it is.
    pub batch: Option<OutboxBatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutboxBatch {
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
            Self::Keyed => "records for de-duplication and joins",
            Self::Rows(_) => "rows of a stream",
        }
    }

    /// Whether sinks get its rows one by one, and each once.
    pub fn has_events(self) -> bool {
        matches!(self, Self::Events | Self::Rows(_))
    }

    pub fn rows_of(stream: &str) -> Self {
        Self::Rows(xxhash_rust::xxh3::xxh3_64(stream.as_bytes()))
    }
}

impl From<Queue> for String {
    fn from(queue: Queue) -> Self {
        match queue {
            Queue::Events => "events".into(),
            Queue::Devices => "devices".into(),
            Queue::Forward => "forward".into(),
            Queue::Keyed => "keyed".into(),
            Queue::Rows(stream) => format!("rows-{stream:016x}"),
        }
    }
}

impl TryFrom<String> for Queue {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let rows = text.strip_prefix("rows-").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let all = [Self::Events, Self::Devices, Self::Forward, Self::Keyed];
        let mut all = all.into_iter().chain(rows.map(Self::Rows));
        all.find(|&queue| String::from(queue) == text).ok_or("no such queue")
    }
}

impl OutboxFile {
    pub fn end(&self) -> u64 {
        self.first + self.rows
    }

    pub fn sorted_run(&self) -> SortedRun {
        let Self { file, offset, len, rows, .. } = *self;
        SortedRun { file, offset, len, events: rows, merged: false }
    }
}

impl Departed {
    fn lacks(&self, file: &OutboxFile) -> bool {
        self.cursor.next < file.end() && file.first < self.end
    }
}

impl Outbox {
    /// The file with this row, or else the first one after it.
    pub fn file_from(&self, row: u64) -> Option<OutboxFile> {
        self.files.get(self.files.partition_point(|file| file.end() <= row)).copied()
    }

    /// Gives each sink a cursor, and keeps the rows that the others lack. A sink that comes back
    /// goes on where it was. A new one takes over from the furthest behind of those that have left,
    /// since it may be the same one at another address.
    pub fn adopt(&mut self, sinks: &[u64]) {
        let end = self.end;
        self.holdings.retain(|sink, _| sinks.contains(sink));
        let leaving = self.cursors.extract_if(.., |sink, _| !sinks.contains(sink));
        let lacking = leaving.filter(|(_, cursor)| cursor.next < end);
        self.departed.extend(lacking.map(|(sink, cursor)| (sink, Departed { cursor, end })));
        let returning = self.departed.extract_if(.., |sink, _| sinks.contains(sink));
        self.cursors.extend(returning.map(|(sink, departed)| (sink, departed.cursor)));
        if sinks.iter().any(|sink| !self.cursors.contains_key(sink)) {
            let left = std::mem::take(&mut self.departed).into_values().map(|it| it.cursor);
            let start = left.min_by_key(|it| it.next).unwrap_or(Cursor { next: end, batch: None });
            for &sink in sinks {
                self.cursors.entry(sink).or_insert(start);
            }
        }
    }

    /// How many rows are kept for sinks that have left.
    pub fn rows_held(&self) -> u64 {
        // A sink leaves between two files, so it lacks each file from some row to its end.
        let held = |file: &OutboxFile| {
            let lacking = self.departed.values().filter(|it| it.lacks(file));
            lacking.map(|it| file.end() - it.cursor.next.max(file.first)).max()
        };
        if self.departed.is_empty() { 0 } else { self.files.iter().filter_map(held).sum() }
    }

    pub(super) fn trim(&mut self) -> Vec<u64> {
        let needed = self.cursors.values().map(|cursor| cursor.next).min().unwrap_or(self.end);
        let count = self.files.partition_point(|file| file.end() <= needed);
        let is_held = |file: &OutboxFile| self.departed.values().any(|it| it.lacks(file));
        let (held, freed): (Vec<_>, Vec<_>) = self.files.drain(..count).partition(is_held);
        held.into_iter().rev().for_each(|file| self.files.push_front(file));
        freed.into_iter().map(|file| file.file).collect()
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
            Edit::Hold { sink, ref holding, .. } => {
                return drop(self.holdings.insert(sink, holding.clone()));
            }
            Edit::Advance { sink, next, .. } => {
                self.cursors.insert(sink, Cursor { next, batch: None });
                next
            }
            Edit::Abandon { .. } => return self.departed.clear(),
            _ => return,
        };
        // Even if a repair has lost the record of some rows, their numbers are not used again.
        self.end = self.end.max(reached);
    }
}
