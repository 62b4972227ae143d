//! A partition's side of the merger: takes partials, and gives images of its state to be saved.

use std::collections::BTreeSet;
use std::sync::Arc;

use bidtally_connector::Part;
use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_rollup::Section;
use bidtally_store::Image;

use super::state::State;
use super::{Merger, add_sections, nanos};
use crate::Error;
use crate::catalog::{Edit, Sight, Urgency, WindowId};
use crate::inbox::Inbox;
use crate::segments::Written;

/// Revisions at one offset have the same rows. They differ in what their manifests say.
const REVISIONS_PER_OFFSET: u64 = 1024;

/// What a partition asks of its owner before anything leaves it.
pub trait Tenure: Send + Sync {
    /// Fails if another merger may own it by now.
    fn check(&self) -> Result<(), String>;

    /// Returns once the saved state has this many changes of the catalog.
    fn await_saved(&self, changes: u64) -> Result<(), String>;
}

/// Which partition a merger is.
pub struct Seat {
    pub part: Part,
    pub tenure: Arc<dyn Tenure>,
}

/// The partial totals that some messages brought to a partition.
#[derive(Default)]
pub struct Partials {
    /// Segments, one after another.
    pub segments: Vec<u8>,
    /// Their offsets count from the start of `segments`.
    pub sections: Vec<Section>,
    pub sights: Vec<Sight>,
}

/// What an image holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Saved {
    /// Of the catalog, since the takeover.
    pub changes: u64,
    /// The next message.
    pub offset: u64,
    /// The last record of a shard's log.
    pub sequence: u64,
}

impl Merger {
    /// Makes it a partition's, before any thread uses it.
    pub fn take_seat(&self, seat: Seat) {
        let _ = self.seat.set(seat);
    }

    /// `None` unless it is a partition's.
    pub fn part(&self) -> Option<Part> {
        self.seat.get().map(|seat| seat.part)
    }

    /// Fails if it must not publish now.
    pub fn check_tenure(&self) -> Result<(), String> {
        self.seat.get().map_or(Ok(()), |seat| seat.tenure.check())
    }

    /// Returns once no handover could take back what has been committed.
    pub fn await_saved(&self) -> Result<(), String> {
        let Some(seat) = self.seat.get() else { return Ok(()) };
        let changes = self.state().changes;
        seat.tenure.await_saved(changes)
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
        taken.sights.iter().for_each(|sight| self.note_sight(sight, &state.catalog, &mut edits));
        add_sections(&partials, rollup, &state.catalog, &mut edits);
        self.write(&mut state, edits, None, Urgency::Usual)?;
        written.filter(|&file| !state.uses(file)).inspect(|&file| self.segments.remove(file));
        Ok(())
    }

    /// The ids of the plan's rollups, and of those that have left it.
    pub fn rollup_ids(&self) -> Vec<u64> {
        self.plan.rollups.iter().chain(&self.former).map(|rollup| rollup.id).collect()
    }

    /// Adds the catalog and its files to an image. `is_kept` says which are saved already.
    pub fn fill_image(
        &self,
        image: &mut Image,
        is_kept: &dyn Fn(&str) -> bool,
    ) -> Result<Saved, Error> {
        let state = self.state();
        let catalog = &state.catalog;
        let segments = catalog.pieces().map(|piece| piece.file).collect::<BTreeSet<_>>();
        let segments = segments.into_iter().map(|file| (&*self.segments, file));
        let queued = catalog.outbox_files().map(|file| (&self.outbox_files, file.file));
        for (files, number) in segments.chain(queued) {
            match files.path_in_root(number) {
                path if is_kept(&path) => drop(image.kept.insert(path)),
                path => drop(image.files.insert(path, files.open(number)?)),
            }
        }
        image.head = catalog.to_head();
        let (offset, sequence) = (catalog.offset(), catalog.progress.ledger);
        Ok(Saved { changes: state.changes, offset, sequence })
    }

    /// The senders whose counts a window may lack. An open one waits for nobody yet.
    pub(super) fn waiting_for(
        &self,
        state: &State,
        rollup: &Rollup,
        end: Nanos,
        is_closed: bool,
    ) -> Vec<String> {
        let Some(inbox) = state.catalog.inbox.as_ref().filter(|_| is_closed) else {
            return Vec::new();
        };
        let books = self.plan.ledger.as_ref().map(|ledger| ledger.stream);
        let is_booked = rollup.inputs.iter().any(|input| Some(input.stream) == books);
        let time = end.saturating_add(nanos(rollup.delay)).min(state.through.max(end));
        inbox.behind(time, is_booked).into_iter().map(|(name, _)| name).collect()
    }

    /// Has each window revised that no longer waits for the senders that its last revision named.
    pub(super) fn review_waits(&self, state: &mut State, edits: &mut Vec<Edit>) {
        let mut awaiting = std::mem::take(&mut state.awaiting);
        awaiting.retain(|&id| {
            let (window, rollup) = (state.catalog.window(id), self.rollup(id.rollup));
            let Some((window, rollup)) = window.zip(rollup) else { return false };
            if !window.changed
                && self.waiting_for(state, rollup, window.end, true) != window.waiting_for
            {
                edits.push(Edit::Add { id, end: window.end, piece: None, rows: 0 });
            }
            !window.waiting_for.is_empty()
        });
        state.awaiting = awaiting;
    }

    /// Has a window's next revision take a new number, and go whole to every sink.
    pub fn renumber(&self, id: WindowId) -> Result<(), Error> {
        let mut state = self.state();
        let Some(end) = state.catalog.window(id).map(|window| window.end) else { return Ok(()) };
        let edits = vec![Edit::Add { id, end, piece: None, rows: 0 }];
        self.write(&mut state, edits, None, Urgency::Usual)
    }
}

/// Ties a number to the partition's offset, so that it rises across owners and a former owner
/// never passes a later one.
pub(super) fn revision_at(inbox: &Inbox, floor: u64, wanted: u64) -> u64 {
    let least = inbox.offset.saturating_mul(REVISIONS_PER_OFFSET).saturating_add(floor);
    wanted.clamp(least, least.saturating_add(REVISIONS_PER_OFFSET - 1))
}
