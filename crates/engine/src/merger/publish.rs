//! Decides which windows a sink is due, and numbers their revisions.

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_store::FileReader;

use super::compact::FAN_IN_MAX;
use super::partition::revision_at;
use super::state::{Feed, State};
use super::{Merger, Subscriber, nanos};
use crate::Error;
use crate::catalog::{Delivery, Edit, Forebear, Piece, Urgency, Window, WindowId};
use crate::segments::Opener;

/// Which windows to publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    /// Those that `delay` and `revise_every` allow, or the sink's batching.
    Timely,
    /// All that have ended, and open ones if the sink wants them.
    Ended,
    /// Open ones too.
    Everything,
}

/// One revision, whose number is durable.
pub(crate) struct Parcel<'a> {
    pub id: WindowId,
    pub rollup: &'a Rollup,
    pub number: u64,
    pub closed: bool,
    pub events: u64,
    pub lacks_events: bool,
    pub waiting_for: Vec<String>,
    pub forebears: Vec<Forebear>,
    /// Its rows are these, merged.
    pub readers: Vec<FileReader>,
    /// If set, the sink lacks only the rows whose keys are in these.
    pub changes: Option<Vec<FileReader>>,
    through: Nanos,
}

impl Merger {
    /// The windows that the sink with this index should be sent now, oldest first.
    pub fn due(&self, sink: usize, scope: Scope) -> Vec<WindowId> {
        let state = self.state();
        let feed = &state.feeds[sink];
        let is_batch_due = feed.news.is_batch_due(&feed.owed, state.through);
        let is_due = |&id: &WindowId| {
            let (window, rollup) = (state.catalog.window(id), self.rollup(id.rollup));
            window.zip(rollup).is_some_and(|(window, rollup)| {
                feed.is_due(rollup, (id, window), state.through, is_batch_due, scope)
            })
        };
        feed.owed.iter().copied().filter(is_due).collect()
    }

    /// The window as it is now, under a number that is higher than `above`. Either
    /// [`delivered`](Self::delivered) or [`undelivered`](Self::undelivered) must follow.
    pub fn parcel(
        &self,
        sink: usize,
        id: WindowId,
        above: u64,
    ) -> Result<Option<Parcel<'_>>, Error> {
        let Some(rollup) = self.rollup(id.rollup) else { return Ok(None) };
        loop {
            let mut state = self.state();
            let Some(window) = state.catalog.window(id) else { return Ok(None) };
            if window.pieces.len() > FAN_IN_MAX {
                drop(state);
                self.narrow(id, rollup)?;
                continue;
            }
            let mut opener = Opener::new(&self.segments);
            let readers = opener.readers(&window.pieces)?;
            let (mut number, mut closed, through) = (window.revision, window.closed, state.through);
            let (has_ended, mut waiting_for) = (window.end <= through, window.waiting_for.clone());
            let forebears = window.forebears.clone();
            let (events, mut lacks_events) = (window.events(), window.lacks_events);
            if window.changed || (has_ended && !closed) || number <= above {
                let stored = &state.catalog.rollups[&id.rollup];
                let floor = stored.revision_floor;
                lacks_events = stored.missed.touch(id.start, window.end);
                (number, closed) = (number.max(above).max(floor).saturating_add(1), has_ended);
                if let Some(inbox) = &state.catalog.inbox {
                    // A new owner's time may start behind its predecessor's.
                    closed |= window.closed;
                    number = revision_at(inbox, floor, number);
                    waiting_for = self.waiting_for(&state, rollup, window.end, closed);
                }
                let edit = Edit::Revise {
                    id,
                    revision: number,
                    closed,
                    waiting_for: waiting_for.clone(),
                    lacks_events,
                };
                self.write(&mut state, vec![edit], None, Urgency::Usual)?;
            }
            let added = state.feeds[sink].news.restart(id);
            let changes = added.as_ref().and_then(|pieces| opener.readers(pieces).ok());
            self.release(&mut state, added);
            return Ok(Some(Parcel {
                id,
                rollup,
                number,
                closed,
                events,
                lacks_events,
                waiting_for,
                forebears,
                readers,
                changes,
                through,
            }));
        }
    }

    /// Notes that the sink with this index has a parcel.
    pub fn delivered(&self, sink: usize, parcel: &Parcel) {
        let mut state = self.state();
        let (id, sink_id) = (parcel.id, state.feeds[sink].subscriber.id);
        let delivery = Delivery { sink: sink_id, revision: parcel.number, through: parcel.through };
        state.note(Edit::Deliver { id, delivery });
        if state.catalog.window(id).is_some_and(|window| window.is_ahead_of(sink_id)) {
            state.feeds[sink].lacking_since.insert(id, parcel.through);
        } else {
            state.feeds[sink].lacking_since.remove(&id);
        }
        if state.catalog.window(id).is_none_or(|w| w.closed && !w.is_ahead_of(sink_id)) {
            state.feeds[sink].owed.remove(&id);
        }
    }

    /// The stored windows of which the sink with this index has had a revision.
    pub fn windows_delivered(&self, sink: usize) -> Vec<WindowId> {
        let state = self.state();
        let Subscriber { id: sink, rollups, .. } = &state.feeds[sink].subscriber;
        let windows = state.catalog.windows().filter(|(id, _)| rollups.contains(&id.rollup));
        windows.filter_map(|(id, window)| window.delivery(*sink).map(|_| id)).collect()
    }

    /// A stored window's rollup, and the revision of it that the sink last had.
    pub fn last_delivered(&self, sink: usize, id: WindowId) -> Option<(&Rollup, u64)> {
        let state = self.state();
        let delivery = state.catalog.window(id)?.delivery(state.feeds[sink].subscriber.id)?;
        Some((self.rollup(id.rollup)?, delivery.revision))
    }

    /// Notes that the sink may have any part of a window, so that it is next sent whole.
    pub fn undelivered(&self, sink: usize, id: WindowId) {
        let mut state = self.state();
        let added = state.feeds[sink].news.lose_track(id);
        self.release(&mut state, added);
    }

    fn release(&self, state: &mut State, pieces: Option<Vec<Piece>>) {
        let freed = state.release(&pieces.unwrap_or_default());
        freed.into_iter().for_each(|file| self.segments.remove(file));
    }
}

impl Feed {
    fn is_due(
        &self,
        rollup: &Rollup,
        (id, window): (WindowId, &Window),
        through: Nanos,
        is_batch_due: bool,
        scope: Scope,
    ) -> bool {
        let (sink, takes_open) = (self.subscriber.id, self.subscriber.wants.open_windows);
        let (has_ended, is_ahead) = (window.end <= through, window.is_ahead_of(sink));
        if !is_ahead && (window.closed || !has_ended) {
            return false;
        }
        let ripe = window.end.saturating_add(nanos(rollup.delay));
        // A flush before the window was ripe does not hold back its proper publication.
        let last = window.delivery(sink).filter(|last| last.through >= ripe);
        let is_first = ripe <= through && last.is_none();
        let has_rested = last.is_some_and(|last| {
            ripe <= through && through.abs_diff(last.through) >= nanos(rollup.revise_every) as u64
        });
        match scope {
            Scope::Timely if takes_open && is_ahead && self.news.is_overdue(id) => true,
            Scope::Timely if takes_open && self.news.is_gathering(id) => is_first || is_batch_due,
            Scope::Timely => is_first || has_rested,
            Scope::Ended => has_ended || takes_open,
            Scope::Everything => true,
        }
    }
}
