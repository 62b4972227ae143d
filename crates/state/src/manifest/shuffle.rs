//! The manifest's part of a sender: the shuffle batch that it is sending, and its sequence numbers.
//!
//! A sender keeps its counts as windows, and its ad events in an outbox. Posting moves some of them
//! into a shuffle batch, which is durable before any of it is sent. A shuffle batch always splits
//! into the same messages under the same numbers, so after a crash it is sent again and receivers
//! drop repeats.

use serde::{Deserialize, Serialize};

use super::{Cursor, Manifest, Queue, SortedRun, WindowId};

/// The one reader of [`Queue::Forward`], and of [`Queue::Keyed`].
pub const SHUFFLE_WRITER: u64 = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShuffleState {
    /// Each start that posts a shuffle batch picks a new one, and numbers its messages from 0. So a
    /// data folder that was copied or put back never reuses a number for other rows.
    pub epoch: u64,
    /// Kafka has every message of the epoch before these.
    pub confirmed: Sequences,
    #[serde(rename = "letter")]
    pub shuffle_batch: Option<ShuffleBatch>,
    #[serde(default, skip_serializing_if = "History::is_blank")]
    pub history: History,
}

/// What an edge knows of whether its data folder is the latest, or was put back from a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// The starts since the cluster last confirmed that the folder is the latest, oldest first.
    pub offline_starts: Vec<OfflineStart>,
    /// Whether the folder is a copy. It then holds only what it took after it was put back.
    pub is_put_back: bool,
    /// Whether the cluster may think that the edge is drained, and its folder safe to delete.
    #[serde(default)]
    pub has_left: bool,
}

/// A start at which an edge could not ask its cluster. Counts from before it are kept apart from
/// later ones, since the folder that was copied may have sent the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OfflineStart {
    /// A random number.
    pub id: u64,
    /// The sorted runs of earlier counts are in files below this one.
    pub first_file: u64,
    /// The earlier rows of [`Queue::Forward`] are below this one.
    pub first_row: u64,
}

impl History {
    /// Whether the folder is known to be the latest.
    pub fn is_checked(&self) -> bool {
        self.offline_starts.is_empty() && !self.is_put_back
    }

    fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

/// The next number for each partition. One that is not listed is at 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequences {
    pub totals: Vec<u64>,
    pub ledger: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keyed: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShuffleBatch {
    /// These sorted runs have left their windows.
    pub windows: Vec<(WindowId, Vec<SortedRun>)>,
    /// It has the rows of [`Queue::Forward`] from the shuffle writer's cursor up to this one.
    pub events_end: u64,
}

impl ShuffleBatch {
    pub fn sorted_runs(&self) -> impl Iterator<Item = &SortedRun> {
        self.windows.iter().flat_map(|(_, runs)| runs)
    }
}

impl Manifest {
    /// Makes it a sender's, unless it is.
    pub fn start_sending(&mut self) {
        self.shuffle.get_or_insert_default();
        self.outboxes.entry(Queue::Forward).or_default().adopt(&[SHUFFLE_WRITER]);
    }

    pub fn history(&self) -> History {
        self.shuffle.as_ref().map(|shuffle| shuffle.history.clone()).unwrap_or_default()
    }

    pub fn shuffle_batch(&self) -> Option<&ShuffleBatch> {
        self.shuffle.as_ref()?.shuffle_batch.as_ref()
    }

    /// The first row of [`Queue::Forward`] that has not been sent.
    pub fn first_unsent_row(&self) -> u64 {
        let cursor =
            self.outboxes.get(&Queue::Forward).and_then(|rows| rows.cursors.get(&SHUFFLE_WRITER));
        cursor.map_or(0, |cursor| cursor.next)
    }

    pub(super) fn post(&mut self, epoch: u64, shuffle_batch: &ShuffleBatch) {
        for (id, sorted_runs) in &shuffle_batch.windows {
            let Some(rollup) = self.rollups.get_mut(&id.rollup) else { continue };
            let Some(window) = rollup.windows.get_mut(&id.start) else { continue };
            window.sorted_runs.retain(|run| !sorted_runs.contains(run));
            if !sorted_runs.is_empty() {
                rollup.posted_through = rollup.posted_through.max(Some(window.end));
            }
            if window.sorted_runs.is_empty() {
                rollup.windows.remove(&id.start);
            }
        }
        let shuffle = self.shuffle.get_or_insert_default();
        if shuffle.epoch != epoch {
            (shuffle.epoch, shuffle.confirmed) = (epoch, Sequences::default());
        }
        shuffle.shuffle_batch = Some(shuffle_batch.clone());
    }

    /// Lets go of the shuffle batch. With no numbers, it is given up.
    pub fn end_shuffle_batch(&mut self, confirmed: Option<&Sequences>) {
        let Some(shuffle) = &mut self.shuffle else { return };
        let Some(shuffle_batch) = shuffle.shuffle_batch.take() else { return };
        if let Some(confirmed) = confirmed {
            shuffle.confirmed = confirmed.clone();
        }
        let cursor = Cursor { next: shuffle_batch.events_end, batch: None };
        self.outboxes.entry(Queue::Forward).or_default().cursors.insert(SHUFFLE_WRITER, cursor);
    }
}
