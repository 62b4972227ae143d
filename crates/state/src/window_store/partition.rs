//! A partition's side of the window store: takes partials, and gives snapshots of its state to be
//! saved.

use std::collections::BTreeSet;
use std::sync::Arc;

use bidtally_connector::Part;
use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_rollup::Section;
use bidtally_store::Snapshot;

use super::keyed::is_keyed;
use super::state::State;
use super::{WindowStore, add_sections, nanos};
use crate::Error;
use crate::inbox::Inbox;
use crate::manifest::{Edit, SeenTimes, Urgency, WindowId};
use crate::segments::Written;

/// Revisions at one offset have the same rows. They differ in what their manifests say.
const REVISIONS_PER_OFFSET: u64 = 1024;

/// What a partition asks of its owner before anything leaves it.
///
/// Every failure is a passing one: this owner or the next may soon succeed.
pub trait Lease: Send + Sync {
    /// Fails if another merger may own it by now.
    fn check(&self) -> Result<(), String>;

    /// Returns once the saved state has this many changes of the manifest.
    fn await_saved(&self, changes: u64) -> Result<(), String>;
}

/// Which partition a window store belongs to, and the lease under which it may publish.
pub struct PartitionLease {
    pub part: Part,
    pub lease: Arc<dyn Lease>,
}

/// The partial totals that some messages brought to a partition.
#[derive(Default)]
pub struct Partials {
    /// Segments, one after another.
    pub segments: Vec<u8>,
    /// Their offsets count from the start of `segments`.
    pub sections: Vec<Section>,
    pub seen_times: Vec<SeenTimes>,
}

/// What a snapshot holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Saved {
    /// How often the manifest had changed since the takeover.
    pub changes: u64,
    /// The next message.
    pub offset: u64,
    /// The last record of a shard's log.
    pub sequence: u64,
}

impl WindowStore {
    /// Makes it a partition's, before any thread uses it.
    pub fn take_lease(&self, held: PartitionLease) {
        let _ = self.partition_lease.set(held);
    }

    /// `None` unless it is a partition's.
    pub fn part(&self) -> Option<Part> {
        self.partition_lease.get().map(|held| held.part)
    }

    /// Fails if it must not publish now.
    pub fn check_lease(&self) -> Result<(), String> {
        self.partition_lease.get().map_or(Ok(()), |held| held.lease.check())
    }

    /// Returns once no handover could take back what has been committed.
    pub fn await_saved(&self) -> Result<(), String> {
        let Some(held) = self.partition_lease.get() else { return Ok(()) };
        let changes = self.state().changes;
        held.lease.await_saved(changes)
    }

    /// Adds partials to their windows, together with the inbox that they bring it to.
    pub fn take_partials(&self, taken: &Partials, inbox: &Inbox) -> Result<(), Error> {
        let mut written = None;
        if taken.sections.iter().any(|section| section.rows > 0) {
            written = Some(self.segments.write(|file| file.write_at(0, &taken.segments))?.0);
        }
        let mut state = self.state();
        let partials = Written { file: written.unwrap_or(0), sections: taken.sections.clone() };
        let mut edits = vec![Edit::Take(Box::new(inbox.clone()))];
        let rollup = |id| self.rollup(id).expect("the intake takes only known rollups");
        for times in &taken.seen_times {
            self.note_seen_times(times, &state.manifest, &mut edits);
        }
        add_sections(&partials, rollup, &state.manifest, &mut edits);
        self.write(&mut state, edits, None, Urgency::Usual)?;
        written.filter(|&file| !state.uses(file)).inspect(|&file| self.segments.remove(file));
        Ok(())
    }

    /// The ids of the plan's rollups, and of those that have left it.
    pub fn rollup_ids(&self) -> Vec<u64> {
        self.plan.rollups.iter().chain(&self.former).map(|rollup| rollup.id).collect()
    }

    /// Adds the manifest and its files to a snapshot. `is_kept` says which are saved already.
    pub fn fill_snapshot(
        &self,
        snapshot: &mut Snapshot,
        is_kept: &dyn Fn(&str) -> bool,
    ) -> Result<Saved, Error> {
        let state = self.state();
        let manifest = &state.manifest;
        let segments = manifest.sorted_runs().map(|run| run.file).collect::<BTreeSet<_>>();
        let segments = segments.into_iter().map(|file| (&*self.segments, file));
        let queued = manifest.outbox_files().map(|file| (&self.outbox_files, file.file));
        let keyed = manifest.keyed.files().into_iter().map(|file| (&self.keyed_files, file));
        for (files, number) in segments.chain(queued).chain(keyed) {
            match files.path_in_root(number) {
                path if is_kept(&path) => drop(snapshot.kept.insert(path)),
                path => drop(snapshot.files.insert(path, files.open(number)?)),
            }
        }
        snapshot.head = manifest.to_head();
        let (offset, sequence) = (manifest.offset(), manifest.progress.ledger);
        Ok(Saved { changes: state.changes, offset, sequence })
    }

    /// The senders and the joins whose counts a window may lack. An open one waits for nobody yet.
    pub(super) fn waiting_for(
        &self,
        state: &State,
        rollup: &Rollup,
        [start, end]: [Nanos; 2],
        is_closed: bool,
    ) -> Vec<String> {
        if !is_closed {
            return Vec::new();
        }
        let is_keyed = is_keyed(&self.plan, rollup);
        let joins =
            if is_keyed { self.awaited_joins(state, rollup.id, [start, end]) } else { Vec::new() };
        let Some(inbox) = &state.manifest.inbox else { return joins };
        let books = self.plan.ledger.as_ref().map(|ledger| ledger.stream);
        let is_booked = rollup.inputs.iter().any(|input| Some(input.stream) == books);
        let time = end.saturating_add(nanos(rollup.delay)).min(state.through.max(end));
        let senders = inbox.behind(time, is_booked || is_keyed).into_iter();
        senders.map(|(name, _)| name).chain(joins).collect()
    }

    /// Has each window revised that no longer waits for the senders that its last revision named.
    /// An early revision is renewed once `delay` has passed, because a former owner may have
    /// replaced it with one that waits.
    pub(super) fn review_waits(&self, state: &mut State, edits: &mut Vec<Edit>) {
        let mut awaiting = std::mem::take(&mut state.awaiting);
        awaiting.retain(|&id| {
            let (window, rollup) = (state.manifest.window(id), self.rollup(id.rollup));
            // A final revision stands until rows come, since the next owner would not review it.
            let window = window.filter(|window| window.is_provisional());
            let Some((window, rollup)) = window.zip(rollup) else { return false };
            let is_ripe = window.end.saturating_add(nanos(rollup.delay)) <= state.through;
            let waiting_for = self.waiting_for(state, rollup, [id.start, window.end], true);
            if !window.changed && (waiting_for != window.waiting_for || window.is_early && is_ripe)
            {
                edits.push(Edit::Add { id, end: window.end, sorted_run: None, rows: 0 });
            }
            true
        });
        state.awaiting = awaiting;
    }

    /// Has a window's next revision take a new number, and go whole to every sink.
    pub fn renumber(&self, id: WindowId) -> Result<(), Error> {
        let mut state = self.state();
        let Some(end) = state.manifest.window(id).map(|window| window.end) else { return Ok(()) };
        let edits = vec![Edit::Add { id, end, sorted_run: None, rows: 0 }];
        self.write(&mut state, edits, None, Urgency::Usual)
    }
}

/// Ties a number to the partition's offset, so that it rises across owners and a former owner
/// never passes a later one.
pub(super) fn revision_at(inbox: &Inbox, floor: u64, wanted: u64) -> u64 {
    let least = inbox.offset.saturating_mul(REVISIONS_PER_OFFSET).saturating_add(floor);
    wanted.clamp(least, least.saturating_add(REVISIONS_PER_OFFSET - 1))
}
