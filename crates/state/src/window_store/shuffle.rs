//! A sender's side of the window store: posts what has been committed, and lets go of what was
//! sent.

use bidtally_store::lock;

use super::WindowStore;
use super::compact::FAN_IN_MAX;
use crate::Error;
use crate::idempotency::KeyPage;
use crate::manifest::{
    Edit, History, Manifest, OfflineStart, Queue, SHUFFLE_WRITER, Sequences, ShuffleBatch,
    SortedRun, Urgency, Window,
};

/// Bounds what a failure makes a shuffle writer send again. One window or file may go past it.
const SHUFFLE_BATCH_BYTES_MAX: u64 = 32 << 20;
const SHUFFLE_BATCH_SORTED_RUNS_MAX: usize = 4096;

impl WindowStore {
    /// Fixes the next shuffle batch, unless one is out or there is nothing to send. Says whether
    /// all that has been committed is now in the shuffle batch or sent.
    pub fn post(&self, epoch: u64) -> Result<bool, Error> {
        Ok(self.post_and_inspect(epoch, |_| ())?.0)
    }

    /// Posts, and looks at the manifest before any checkpoint can add to it.
    pub fn post_and_inspect<T>(
        &self,
        epoch: u64,
        look: impl FnOnce(&Manifest) -> T,
    ) -> Result<(bool, T), Error> {
        // A merge that is under way would put the sorted runs back.
        let _turn = lock(&self.compaction_turn);
        let mut state = self.state();
        if state.manifest.shuffle_batch().is_some() {
            return Ok((is_posted(&state.manifest), look(&state.manifest)));
        }
        let mut outcome = Ok(());
        // Only sending can free a full disk, and a short shuffle batch fits the manifest's spare
        // room.
        for runs_max in [SHUFFLE_BATCH_SORTED_RUNS_MAX, 32] {
            let Some(shuffle_batch) = compose(&state.manifest, runs_max) else {
                return Ok((true, look(&state.manifest)));
            };
            let edits = vec![Edit::Post { epoch, shuffle_batch }];
            outcome = self.write(&mut state, edits, None, Urgency::FreesSpace);
            if !matches!(outcome, Err(Error::Disk { .. })) {
                break;
            }
        }
        outcome.map(|()| (is_posted(&state.manifest), look(&state.manifest)))
    }

    /// Notes that Kafka has the shuffle batch, and removes its files.
    pub fn end_shuffle_batch(&self, confirmed: Sequences) -> Result<(), Error> {
        self.write(&mut self.state(), vec![Edit::Sent { confirmed }], None, Urgency::FreesSpace)
    }

    /// Keeps all that is committed apart from what this start will take.
    pub fn mark_offline_start(&self, id: u64) -> Result<(), Error> {
        let mut state = self.state();
        let manifest = &state.manifest;
        let first_file = manifest.sorted_runs().map(|run| run.file + 1).max().unwrap_or(0);
        let (first_row, mut history) = (end_row(manifest), manifest.history());
        // A start that took nothing needs no mark, so a loop of crashes adds none.
        history
            .offline_starts
            .pop_if(|it| (it.first_file, it.first_row) == (first_file, first_row));
        history.offline_starts.push(OfflineStart { id, first_file, first_row });
        self.write(&mut state, vec![Edit::History(history)], None, Urgency::FreesSpace)
    }

    /// Makes a change to what an edge knows of its history durable.
    pub fn edit_history(&self, edit: impl FnOnce(&mut History)) -> Result<(), Error> {
        let mut state = self.state();
        let mut history = state.manifest.history();
        edit(&mut history);
        self.write(&mut state, vec![Edit::History(history)], None, Urgency::FreesSpace)
    }

    /// Notes that the folder is a copy, and drops the counts from before `own`, the first start
    /// since it was put back. With no such start, it drops them all.
    pub fn drop_copied_counts(&self, own: Option<&OfflineStart>) -> Result<(), Error> {
        let _turn = lock(&self.compaction_turn);
        let mut state = self.state();
        let manifest = &state.manifest;
        let first_file = own.map_or(u64::MAX, |start| start.first_file);
        let next = own.map_or(end_row(manifest), |start| start.first_row);
        let mut edits = vec![
            Edit::History(History { is_put_back: true, ..manifest.history() }),
            Edit::Sent { confirmed: Sequences::default() },
            Edit::Advance { queue: Queue::Forward, sink: SHUFFLE_WRITER, next },
        ];
        let keep = |(id, window)| Edit::Repack { id, sorted_runs: runs_from(window, first_file) };
        edits.extend(manifest.windows().map(keep));
        self.write(&mut state, edits, None, Urgency::FreesSpace)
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
            manifest.sorted_runs().map(|run| run.len).chain(events.map(|file| file.len)).sum()
        })
    }
}

/// The window's sorted runs that are in `first_file` or a later file.
pub(super) fn runs_from(window: &Window, first_file: u64) -> Vec<SortedRun> {
    window.sorted_runs.iter().filter(|run| run.file >= first_file).copied().collect()
}

fn end_row(manifest: &Manifest) -> u64 {
    manifest.outboxes.get(&Queue::Forward).map_or(0, |rows| rows.end)
}

fn is_posted(manifest: &Manifest) -> bool {
    let posted =
        manifest.shuffle_batch().map_or(manifest.first_unsent_row(), |batch| batch.events_end);
    let events = manifest.outboxes.get(&Queue::Forward);
    manifest.windows().next().is_none()
        && events.is_none_or(|rows| rows.file_from(posted).is_none())
}

fn compose(manifest: &Manifest, runs_max: usize) -> Option<ShuffleBatch> {
    let first_row = manifest.first_unsent_row();
    let mut batch = ShuffleBatch { windows: Vec::new(), events_end: first_row };
    let mut bytes = 0;
    for file in manifest.outboxes.get(&Queue::Forward).into_iter().flat_map(|rows| &rows.files) {
        if bytes >= SHUFFLE_BATCH_BYTES_MAX {
            break;
        }
        (batch.events_end, bytes) = (file.end(), bytes + file.len);
    }
    let (mut bytes, mut room) = (0, runs_max);
    for (id, window) in manifest.windows() {
        if bytes >= SHUFFLE_BATCH_BYTES_MAX || room == 0 {
            break;
        }
        let runs =
            window.sorted_runs[..window.sorted_runs.len().min(FAN_IN_MAX).min(room)].to_vec();
        bytes += runs.iter().map(|run| run.len).sum::<u64>();
        room -= runs.len().max(1);
        batch.windows.push((id, runs));
    }
    (batch.events_end > first_row || !batch.windows.is_empty()).then_some(batch)
}
