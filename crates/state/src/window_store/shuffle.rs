//! A sender's side of the window store: posts what has been committed, and lets go of what was
//! sent.

use bidtally_store::lock;

use super::WindowStore;
use super::compact::FAN_IN_MAX;
use crate::Error;
use crate::idempotency::KeyPage;
use crate::manifest::{Edit, Manifest, Queue, Sequences, ShuffleBatch, Urgency};

/// Bounds what a failure makes a shuffle writer send again. One window or file may go past it.
const SHUFFLE_BATCH_BYTES_MAX: u64 = 32 << 20;
const SHUFFLE_BATCH_SORTED_RUNS_MAX: usize = 4096;

impl WindowStore {
    /// Fixes the next shuffle batch, unless one is out or there is nothing to send. Says whether
    /// all that has been committed is now in the shuffle batch or sent.
    pub fn post(&self, epoch: u64) -> Result<bool, Error> {
        // A merge that is under way would put the sorted runs back.
        let _turn = lock(&self.compaction_turn);
        let mut state = self.state();
        if state.manifest.shuffle_batch().is_some() {
            return Ok(is_posted(&state.manifest));
        }
        let mut outcome = Ok(());
        // Only sending can free a full disk, and a short shuffle batch fits the manifest's spare
        // room.
        for sorted_runs_max in [SHUFFLE_BATCH_SORTED_RUNS_MAX, 32] {
            let Some(shuffle_batch) = compose(&state.manifest, sorted_runs_max) else {
                return Ok(true);
            };
            let edits = vec![Edit::Post { epoch, shuffle_batch }];
            outcome = self.write(&mut state, edits, None, Urgency::FreesSpace);
            if !matches!(outcome, Err(Error::Disk { .. })) {
                break;
            }
        }
        outcome.map(|()| is_posted(&state.manifest))
    }

    /// Notes that Kafka has the shuffle batch, and removes its files.
    pub fn end_shuffle_batch(&self, confirmed: Sequences) -> Result<(), Error> {
        self.write(&mut self.state(), vec![Edit::Sent { confirmed }], None, Urgency::FreesSpace)
    }

    /// Makes a drained edge's idempotency keys durable here.
    pub fn inherit_keys(&self, page: KeyPage) -> Result<(), Error> {
        self.keys.inherit(page, self.running_ms())?;
        self.write(&mut self.state(), Vec::new(), None, Urgency::Usual)
    }

    /// The clock by which idempotency keys expire.
    pub fn running_ms(&self) -> u64 {
        self.state().clock.running_ms
    }

    /// What a sender has committed and not sent.
    pub fn unsent_bytes(&self) -> u64 {
        self.inspect(|manifest| {
            let events = manifest.outboxes.get(&Queue::Forward).into_iter().flat_map(|o| &o.files);
            manifest
                .sorted_runs()
                .map(|sorted_run| sorted_run.len)
                .chain(events.map(|file| file.len))
                .sum()
        })
    }
}

fn is_posted(manifest: &Manifest) -> bool {
    let posted = manifest
        .shuffle_batch()
        .map_or(manifest.first_unsent_row(), |shuffle_batch| shuffle_batch.events_end);
    let events = manifest.outboxes.get(&Queue::Forward);
    manifest.windows().next().is_none()
        && events.is_none_or(|rows| rows.file_from(posted).is_none())
}

fn compose(manifest: &Manifest, sorted_runs_max: usize) -> Option<ShuffleBatch> {
    let first_row = manifest.first_unsent_row();
    let mut shuffle_batch = ShuffleBatch { windows: Vec::new(), events_end: first_row };
    let mut bytes = 0;
    for file in manifest.outboxes.get(&Queue::Forward).into_iter().flat_map(|rows| &rows.files) {
        if bytes >= SHUFFLE_BATCH_BYTES_MAX {
            break;
        }
        (shuffle_batch.events_end, bytes) = (file.end(), bytes + file.len);
    }
    let (mut bytes, mut room) = (0, sorted_runs_max);
    for (id, window) in manifest.windows() {
        if bytes >= SHUFFLE_BATCH_BYTES_MAX || room == 0 {
            break;
        }
        let sorted_runs =
            window.sorted_runs[..window.sorted_runs.len().min(FAN_IN_MAX).min(room)].to_vec();
        bytes += sorted_runs.iter().map(|sorted_run| sorted_run.len).sum::<u64>();
        room -= sorted_runs.len().max(1);
        shuffle_batch.windows.push((id, sorted_runs));
    }
    (shuffle_batch.events_end > first_row || !shuffle_batch.windows.is_empty())
        .then_some(shuffle_batch)
}
