//! What a repair could not bring back, and how that is told.

use std::fmt;
use std::path::{Path, PathBuf};

use bidtally_expr::{Nanos, format_time};
use bidtally_store::journal::Lost;

use crate::manifest::Span;

/// Something that a repair could not bring back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Acknowledged requests that had not been counted anywhere else.
    Journal {
        /// Where they were.
        lost: Lost,
        /// When the last good request before them arrived, if it is known.
        after: Option<Nanos>,
        /// When the first good request after them arrived, if it is known.
        before: Option<Nanos>,
    },
    /// Every file of one worker's journal.
    Lane {
        /// Where the files should be.
        folder: PathBuf,
        /// The number that their names start with.
        lane: u64,
    },
    /// Part of a stored window.
    Events {
        /// The damaged or missing segment.
        path: PathBuf,
        /// The rollup's name.
        rollup: String,
        /// The window's start.
        window: Nanos,
        /// How many had been counted into that part.
        events: u64,
    },
    /// Booked events, or news of devices, that some sink had yet to get.
    Outbox {
        /// The damaged or missing file.
        path: PathBuf,
        /// What they were, in words.
        what: &'static str,
        /// How many it held.
        rows: u64,
    },
    /// Counts or ad events that an edge had yet to send.
    Unsent {
        /// The damaged or missing file.
        path: PathBuf,
    },
    /// Keys that a `dedup` or a join remembered.
    Remembered {
        /// The damaged or missing file.
        path: PathBuf,
        /// The stream or the join.
        name: String,
        /// How many it held.
        keys: u64,
    },
    /// Records that de-duplication or a join had yet to decide.
    Undecided {
        /// The damaged or missing file.
        path: PathBuf,
    },
    /// A file of idempotency keys.
    Keys {
        /// The file.
        path: PathBuf,
        /// How many it held.
        keys: u32,
    },
    /// The rows that a lookup had when the journal was written.
    Lookup {
        /// The damaged or missing copy.
        path: PathBuf,
        /// The lookup's name.
        name: String,
        /// Whether replay used the rows that the config gives it now, rather than none.
        has_stand_in: bool,
    },
    /// Requests, changes or holds that the ledger had logged, and not yet stored.
    Ledger {
        /// How many.
        records: u64,
    },
    /// Both copies of some of the manifest's records.
    Manifest,
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal { lost, .. } if lost.positions.is_empty() => {
                write!(out, "the header of {}, and no request", lost.path.display())
            }
            Self::Journal { lost: Lost { path, offset, bytes, positions }, after, before } => {
                match positions.end {
                    u64::MAX => {
                        write!(out, "any requests past offset {offset} of {}", path.display())?
                    }
                    _ => write!(
                        out,
                        "{bytes} bytes of requests at offset {offset} of {}",
                        path.display()
                    )?,
                }
                match (after.map(format_time), before.map(format_time)) {
                    (Some(after), Some(before)) => {
                        write!(out, ", from between {after} and {before}")
                    }
                    (Some(after), None) => write!(out, ", from after {after}"),
                    (None, Some(before)) => write!(out, ", from before {before}"),
                    (None, None) => Ok(()),
                }
            }
            Self::Lane { folder, lane } => write!(
                out,
                "the journal files {} are missing, with the latest requests, or the ledger's latest events, deposits and changes",
                folder.join(format!("{lane:016x}-*")).display()
            ),
            Self::Events { path, rollup, window, events } => {
                let (window, path) = (format_time(*window), path.display());
                write!(out, "{events} events of {rollup} at {window}, in {path}")
            }
            Self::Outbox { path, what, rows } => write!(
                out,
                "{rows} rows of {what} in {}; sinks may lack them, but the books are whole",
                path.display()
            ),
            Self::Unsent { path } => write!(
                out,
                "what {} held, and any counts and ad events that were being sent with it; the cluster may lack them",
                path.display()
            ),
            Self::Remembered { path, name, keys } => write!(
                out,
                "{keys} keys that {name} remembered in {}; later records find no copy or match among them",
                path.display()
            ),
            Self::Undecided { path } => write!(
                out,
                "the records in {}, which de-duplication or a join had yet to count",
                path.display()
            ),
            Self::Keys { path, keys } => write!(
                out,
                "{keys} idempotency keys in {}; a retry of one of them will count again",
                path.display()
            ),
            Self::Lookup { path, name, has_stand_in } => write!(
                out,
                "the rows of the lookup {name} in {}; the journal's requests were counted with {}",
                path.display(),
                if *has_stand_in { "its file as it is now" } else { "NULL for its values" }
            ),
            Self::Ledger { records } => write!(
                out,
                "{records} records of the ledger's log are gone, so the books lack their events, changes or holds"
            ),
            Self::Manifest => write!(
                out,
                "records of the catalog; any window may lack events, so keep a copy of the output before starting"
            ),
        }
    }
}

impl Loss {
    /// When the records of a lost part of a log arrived. `uncovered` stands in for unknown times.
    pub fn arrivals(&self, uncovered: Span) -> Option<Span> {
        match self {
            Self::Journal { lost, .. } if lost.positions.is_empty() => None,
            Self::Journal { after, before, .. } => {
                Some(Span(after.unwrap_or(uncovered.0), before.unwrap_or(uncovered.1)))
            }
            Self::Lane { .. } | Self::Ledger { .. } => Some(uncovered),
            _ => None,
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Journal { lost: Lost { path, .. }, .. }
            | Self::Events { path, .. }
            | Self::Outbox { path, .. }
            | Self::Unsent { path }
            | Self::Remembered { path, .. }
            | Self::Undecided { path }
            | Self::Lookup { path, .. }
            | Self::Keys { path, .. } => Some(path),
            Self::Lane { .. } | Self::Ledger { .. } | Self::Manifest => None,
        }
    }
}
