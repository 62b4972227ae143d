//! The manifest: which files hold each window, what each sink has, and how far the journal is
//! covered.
//!
//! # Invariants
//!
//! 1. A file counts only once the manifest names it, and it is durable before that. It is removed
//!    only after the manifest has durably stopped naming it.
//! 2. A checkpoint's sorted runs, keys, outbox files, sources' positions and journal position enter
//!    in one write. So each entry of the journal is either in the sorted runs or due for replay,
//!    never both and never neither.
//! 3. A window that is not `changed` holds exactly the rows of its `revision`.
//!
//! These types are stored as JSON, by [`Log`]. The names of their fields are part of the format.

mod clock;
mod edit;
mod keyed;
mod lineage;
mod log;
mod outages;
mod outbox;
mod plans;
mod retention;
mod role;
mod seen_times;
mod shuffle;
mod steps;

use std::collections::BTreeMap;

use bidtally_connector::Positions;
use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Covers;
use crate::inbox::Inbox;
pub use clock::SteadyClock;
pub use edit::Edit;
pub use keyed::{HashRunFile, KeyedCounts, KeyedState, Pending, StoredOperator, WaitingFile};
pub use lineage::{RevisionCheck, Unread};
pub use log::{Log, Urgency, load};
pub use outages::Outages;
pub use outbox::{Cursor, Holding, Outbox, OutboxBatch, OutboxFile, Queue};
pub use retention::Shortening;
pub use role::StoredRole;
pub use seen_times::{SeenTimes, Span, Spans};
pub use shuffle::{History, OfflineStart, SHUFFLE_WRITER, Sequences, ShuffleBatch, ShuffleState};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Names this data folder to sinks.
    pub writer: String,
    /// Keys the hash of idempotency keys.
    pub key_seed: u64,
    /// Rises with each start.
    pub generation: u64,
    /// When a lone node last started. Format version 1 has neither this nor any [`RevisionCheck`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Nanos>,
    /// By sink, until it has been read back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unread: BTreeMap<u64, Unread>,
    /// The plan of the rollups that have none of their own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub shared_plan: String,
    /// The plan of each generation whose lanes are still to be covered.
    pub plans: BTreeMap<u64, String>,
    /// Hashes of the price keys that those lanes were written with.
    pub price_keys: Vec<u64>,
    /// The digest of each lookup that they were written with, by name. It names the table's copy.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lookups: BTreeMap<String, u64>,
    /// By rollup, the time before which its windows were gone for good when those lanes began.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gone_before: BTreeMap<u64, Nanos>,
    pub progress: Progress,
    /// By id. One that has left the config stays until its windows expire.
    pub rollups: BTreeMap<u64, StoredRollup>,
    /// The times of the events that each stream has taken, by its name. Only a manifest that is new
    /// or of format version 1 has `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken: Option<BTreeMap<String, Spans>>,
    /// The currency sign that each field first came with, by `STREAM.FIELD`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub currency_signs: BTreeMap<String, String>,
    /// By each source's identity. They stay when it leaves the config, in case it comes back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub positions: BTreeMap<String, Positions>,
    /// Each is made when a sink first wants it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outboxes: BTreeMap<Queue, Outbox>,
    #[serde(default, skip_serializing_if = "KeyedState::is_empty")]
    pub keyed: KeyedState,
    /// Only an edge or a shard has it. Its windows are sent, and not published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "mail")]
    pub shuffle: Option<ShuffleState>,
    /// Only a partition has it. Its manifest is saved as the head of a snapshot, and has no log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inbox: Option<Inbox>,
    /// Only a backup has it, until it is first served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<Original>,
}

/// The data folder that a backup was taken of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    pub writer: String,
    pub copied_at: Nanos,
}

/// A window as it was restored. Its writer may have gone on, and sinks may have the result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoredFrom {
    pub writer: String,
    /// That writer's revisions up to this one have no row that the window lacks.
    pub revision: u64,
    /// Whether the window has taken rows since the restore.
    pub has_grown: bool,
}

/// The part that every write holds whole, so that a repair never replays a covered entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The position up to which each lane is covered. A lane that is not here is of no use.
    pub lanes: BTreeMap<u64, u64>,
    /// The last record of the ledger's log whose rows are in the sorted runs.
    pub ledger: u64,
    /// Oldest first.
    pub key_files: Vec<KeyFile>,
    pub clock: SteadyClock,
    /// How many shuffle batches a sender has posted, over all its starts. It shows up an older
    /// copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "letters")]
    pub shuffle_batches: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyFile {
    pub number: u64,
    pub keys: u32,
    /// The running time when it last took a key.
    pub last_ms: u64,
    /// The seed of another data folder, if these keys came from an edge that was drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRollup {
    pub name: String,
    /// Its part of the last plan that it was in, or nothing while it is in the shared one.
    pub plan: String,
    /// If it leaves the config, the sinks that it had still get the windows that it had begun.
    pub sinks: Vec<u64>,
    /// How long after its end a window expires. `None` means never.
    pub lifetime: Option<Nanos>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortening: Option<Shortening>,
    /// Revisions start above this, which an earlier rollup of the same name reached.
    pub revision_floor: u64,
    /// The clock has closed the windows that end by this time.
    pub closed_through: Nanos,
    /// No window that ends by this time is made again.
    pub expired_through: Nanos,
    /// Events that came for such windows.
    pub expired_events: u64,
    /// The end of the latest window that a sender has posted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub posted_through: Option<Nanos>,
    /// The times of events that its streams took, and that it may not have counted.
    #[serde(default, skip_serializing_if = "Spans::is_empty")]
    pub missed: Spans,
    /// By start.
    pub windows: BTreeMap<Nanos, Window>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub end: Nanos,
    /// The totals of its first step are these, merged. A tumbling window has no other step.
    #[serde(rename = "pieces")]
    pub sorted_runs: Vec<SortedRun>,
    /// Whether a later step of a sliding window has rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_later_rows: bool,
    /// The last number given out, or 0.
    pub revision: u64,
    /// Whether it had ended by that revision.
    pub closed: bool,
    /// The senders whose counts that revision may lack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<String>,
    /// Whether a partition closed that revision before `delay` had passed, for a flush.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_early: bool,
    /// Whether that revision said that the rollup had missed events of the window.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_events: bool,
    /// Whether it has taken rows since.
    pub changed: bool,
    /// What each sink last got, by the hash of the sink's place.
    pub deliveries: Vec<Delivered>,
    /// Only a lone node has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "vettings")]
    pub revision_checks: Vec<RevisionCheck>,
    /// One for each restore that it has been through.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "forebears")]
    pub restored_from: Vec<RestoredFrom>,
}

/// One section of a segment file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortedRun {
    pub file: u64,
    pub offset: u64,
    pub len: u64,
    pub events: u64,
    /// Whether a merge wrote it, rather than a checkpoint.
    pub merged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivered {
    pub sink: u64,
    /// It is 0 while the window is to be sent again.
    pub revision: u64,
    /// The revision held all that had arrived by this time.
    pub through: Nanos,
}

/// Windows sort by time, so the oldest is dealt with first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowId {
    pub start: Nanos,
    pub rollup: u64,
}

impl Progress {
    /// Notes a checkpoint, and says whether it covers anything new.
    pub fn cover(&mut self, covers: Covers) -> bool {
        match covers {
            Covers::Journal { lane, position } => {
                self.lanes.insert(lane, position) != Some(position)
            }
            Covers::Ledger { sequence } => {
                std::mem::replace(&mut self.ledger, sequence) != sequence
            }
            Covers::Keyed => true,
        }
    }
}

impl Manifest {
    pub fn window(&self, id: WindowId) -> Option<&Window> {
        self.rollups.get(&id.rollup)?.windows.get(&id.start)
    }

    pub fn windows(&self) -> impl Iterator<Item = (WindowId, &Window)> {
        self.rollups.iter().flat_map(|(&rollup, stored)| {
            stored.windows.iter().map(move |(&start, window)| (WindowId { start, rollup }, window))
        })
    }

    /// Those of its windows, and of its shuffle batch.
    pub fn sorted_runs(&self) -> impl Iterator<Item = &SortedRun> {
        let posted = self.shuffle_batch().into_iter().flat_map(ShuffleBatch::sorted_runs);
        self.windows().flat_map(|(_, window)| &window.sorted_runs).chain(posted)
    }

    /// Of a partition's next message.
    pub fn offset(&self) -> u64 {
        self.inbox.as_ref().map_or(0, |inbox| inbox.offset)
    }

    pub fn outbox_files(&self) -> impl Iterator<Item = &OutboxFile> {
        self.outboxes.values().flat_map(|outbox| &outbox.files)
    }

    /// Stops naming the outbox files that every sink has, and returns them.
    pub fn trim_outboxes(&mut self) -> Vec<u64> {
        self.outboxes.values_mut().flat_map(Outbox::trim).collect()
    }
}

impl StoredRollup {
    /// Whether a window is gone for good.
    pub fn has_expired(&self, start: Nanos, end: Nanos) -> bool {
        end <= self.expired_through && !self.windows.contains_key(&start)
    }
}

impl Window {
    /// Those of its first step.
    pub fn events(&self) -> u64 {
        self.sorted_runs.iter().map(|sorted_run| sorted_run.events).fold(0, u64::saturating_add)
    }

    /// Whether a partition may have to revise it though it takes no more rows.
    pub fn is_provisional(&self) -> bool {
        self.is_early || !self.waiting_for.is_empty()
    }

    pub fn delivery(&self, sink: u64) -> Option<&Delivered> {
        self.deliveries.iter().find(|delivery| delivery.sink == sink)
    }

    /// Whether the sink lacks some of its rows.
    pub fn is_ahead_of(&self, sink: u64) -> bool {
        self.changed || self.delivery(sink).is_none_or(|got| got.revision < self.revision)
    }
}
