//! Decides which windows a sink is due, and numbers their revisions.

use std::cmp::Reverse;

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_store::FileReader;

use super::compact::FAN_IN_MAX;
use super::partition::revision_at;
use super::state::{Feed, State};
use super::{Subscriber, WindowStore, nanos};
use crate::Error;
use crate::manifest::{Delivered, Edit, RestoredFrom, SortedRun, Urgency, Window, WindowId};
use crate::segments::Opener;

/// How long a window goes before the backlog once a later one of its rollup has closed.
const FRESH_FOR: Nanos = 10_000_000_000;

/// Which windows to publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Those that `delay` and `revise_every` allow, or the sink's batching.
    Timely,
    /// All that have ended, and open ones if the sink wants them.
    Ended,
    /// Open ones too.
    Everything,
}

/// One revision, whose number is durable.
pub struct PreparedRevision<'a> {
    pub id: WindowId,
    pub rollup: &'a Rollup,
    pub number: u64,
    pub closed: bool,
    pub events: u64,
    pub lacks_events: bool,
    pub waiting_for: Vec<String>,
    pub restored_from: Vec<RestoredFrom>,
    /// Its rows are these, merged.
    pub readers: Vec<FileReader>,
    /// If set, the sink lacks only the rows whose keys are in these.
    pub changes: Option<Vec<FileReader>>,
    through: Nanos,
}

impl WindowStore {
    /// The windows that the sink with this index should be sent now, oldest first.
    pub fn due(&self, sink: usize, scope: Scope) -> Vec<WindowId> {
        let state = self.state();
        let feed = &state.feeds[sink];
        let is_batch_due = feed.news.is_batch_due(&feed.owed, state.through);
        let is_due = |&id: &WindowId| {
            let (window, rollup) = (state.manifest.window(id), self.rollup(id.rollup));
            window.zip(rollup).is_some_and(|(window, rollup)| {
                feed.is_due(rollup, (id, window), state.through, is_batch_due, scope)
            })
        };
        feed.owed.iter().copied().filter(is_due).collect()
    }

    /// Those of the timely windows that go before any backlog, the one that fell due last first.
    /// They are each rollup's last window to have closed, any that closed just before it, and open
    /// ones.
    pub fn fresh(&self, sink: usize) -> Vec<WindowId> {
        let state = self.state();
        let (feed, through) = (&state.feeds[sink], state.through);
        let (is_batch_due, mut fresh) = (feed.news.is_batch_due(&feed.owed, through), Vec::new());
        for rollup in feed.subscriber.rollups.iter().filter_map(|&id| self.rollup(id)) {
            let Some(stored) = state.manifest.rollups.get(&rollup.id) else { continue };
            let mut has_closed_one = false;
            for (&start, window) in stored.windows.range(..=through).rev() {
                let ripe = window.end.saturating_add(nanos(rollup.delay));
                if has_closed_one && ripe < through.saturating_sub(FRESH_FOR) {
                    break;
                }
                has_closed_one |= ripe <= through;
                let id = WindowId { start, rollup: rollup.id };
                if feed.is_due(rollup, (id, window), through, is_batch_due, Scope::Timely) {
                    fresh.push((ripe > through, Reverse(ripe), id));
                }
            }
        }
        fresh.sort_unstable();
        fresh.into_iter().map(|(.., id)| id).collect()
    }

    /// All that arrived before this time has been committed. Windows fall due only as it moves.
    pub fn through(&self) -> Nanos {
        self.state().through
    }

    /// How many of these windows, from the first, have no more than so many bytes between them.
    pub fn count_within(&self, windows: impl Iterator<Item = WindowId>, bytes_max: u64) -> usize {
        let (state, mut bytes) = (self.state(), 0);
        let fits = |&id: &WindowId| {
            bytes +=
                state.manifest.sorted_runs_in(id).map(|sorted_run| sorted_run.len).sum::<u64>();
            bytes <= bytes_max
        };
        windows.take_while(fits).count()
    }

    /// The window as it is now, under a number that is higher than `above`. Either
    /// [`delivered`](Self::delivered) or [`undelivered`](Self::undelivered) must follow.
    pub fn prepared_revision(
        &self,
        sink: usize,
        id: WindowId,
        above: u64,
    ) -> Result<Option<PreparedRevision<'_>>, Error> {
        let Some(rollup) = self.rollup(id.rollup) else { return Ok(None) };
        loop {
            let mut state = self.state();
            let Some(window) = state.manifest.window(id) else { return Ok(None) };
            if window.sorted_runs.len() > FAN_IN_MAX {
                drop(state);
                self.narrow(id, rollup)?;
                continue;
            }
            let mut opener = Opener::new(&self.segments);
            let sorted_runs: Vec<_> = state.manifest.sorted_runs_in(id).copied().collect();
            let is_wide = sorted_runs.len() > FAN_IN_MAX;
            let mut readers = if is_wide { Vec::new() } else { opener.readers(&sorted_runs)? };
            if let Some(edit) = self.revise(&state, id, above) {
                self.write(&mut state, vec![edit], None, Urgency::Usual)?;
            }
            if state.has_unlogged_revision_check() {
                self.write(&mut state, Vec::new(), None, Urgency::FreesSpace)?;
            }
            let Some(window) = state.manifest.window(id) else { return Ok(None) };
            let &Window { revision: number, closed, lacks_events, .. } = window;
            let (waiting_for, restored_from) =
                (window.waiting_for.clone(), window.restored_from.clone());
            let events = sorted_runs.iter().map(|it| it.events).fold(0, u64::saturating_add);
            let through = state.through;
            state.feeds[sink].again.begin(id);
            let added = state.feeds[sink].news.restart(id);
            let changes = added.as_ref().and_then(|sorted_runs| opener.readers(sorted_runs).ok());
            self.release(&mut state, added);
            if is_wide {
                state.hold(&sorted_runs);
                drop(state);
                let merged = self.merge_steps(id, rollup, &sorted_runs);
                self.release(&mut self.state(), Some(sorted_runs));
                readers = merged.inspect_err(|_| self.undelivered(sink, id))?;
            }
            return Ok(Some(PreparedRevision {
                id,
                rollup,
                number,
                closed,
                events,
                lacks_events,
                waiting_for,
                restored_from,
                readers,
                changes,
                through,
            }));
        }
    }

    /// Gives windows the numbers that their prepared revisions will have, all in one write to the
    /// manifest.
    pub fn number(&self, windows: &[WindowId]) -> Result<(), Error> {
        let mut state = self.state();
        let edits: Vec<_> = windows.iter().filter_map(|&id| self.revise(&state, id, 0)).collect();
        if edits.is_empty() {
            return Ok(());
        }
        self.write(&mut state, edits, None, Urgency::Usual)
    }

    /// The window's next revision, unless its last one still holds and is higher than `above`.
    fn revise(&self, state: &State, id: WindowId, above: u64) -> Option<Edit> {
        let window = state.manifest.window(id)?;
        let mut closed = window.end <= state.through;
        if !(window.changed || (closed && !window.closed) || window.revision <= above) {
            return None;
        }
        let stored = &state.manifest.rollups[&id.rollup];
        let floor = stored.revision_floor;
        let mut revision = window.revision.max(above).max(floor).saturating_add(1);
        let mut is_early = false;
        if let Some(inbox) = &state.manifest.inbox {
            let rollup = self.rollup(id.rollup)?;
            // A new owner's time may start behind its predecessor's.
            closed |= window.closed;
            revision = revision_at(inbox, floor, revision);
            is_early = closed && state.through < window.end.saturating_add(nanos(rollup.delay));
        }
        let awaited = |rollup| self.waiting_for(state, rollup, [id.start, window.end], closed);
        let waiting_for = self.rollup(id.rollup).map(awaited).unwrap_or_default();
        let lacks_events = stored.missed.touch(id.start, window.end);
        Some(Edit::Revise { id, revision, closed, waiting_for, lacks_events, is_early })
    }

    /// Notes that the sink with this index has a prepared revision.
    pub fn delivered(&self, sink: usize, prepared_revision: &PreparedRevision) {
        let mut state = self.state();
        let (id, sink_id) = (prepared_revision.id, state.feeds[sink].subscriber.id);
        let delivery = Delivered {
            sink: sink_id,
            revision: prepared_revision.number,
            through: prepared_revision.through,
        };
        state.deliver(sink, id, delivery);
    }

    /// The stored windows of which the sink with this index has had a revision.
    pub fn windows_delivered(&self, sink: usize) -> Vec<WindowId> {
        let state = self.state();
        let Subscriber { id: sink, rollups, .. } = &state.feeds[sink].subscriber;
        let windows = state.manifest.windows().filter(|(id, _)| rollups.contains(&id.rollup));
        windows.filter_map(|(id, window)| window.delivery(*sink).map(|_| id)).collect()
    }

    /// A stored window's rollup, and the revision of it that the sink last had.
    pub fn last_delivered(&self, sink: usize, id: WindowId) -> Option<(&Rollup, u64)> {
        let state = self.state();
        let (window, sink) = (state.manifest.window(id)?, state.feeds[sink].subscriber.id);
        // A sink that is left with a revision from a lost history holds none of this folder's.
        let delivery =
            window.delivery(sink).filter(|_| !window.revision_check(sink).is_overtaken)?;
        (delivery.revision > 0).then_some((self.rollup(id.rollup)?, delivery.revision))
    }

    /// Notes that the sink may have any part of a window, so that it is next sent whole.
    pub fn undelivered(&self, sink: usize, id: WindowId) {
        let mut state = self.state();
        let added = state.feeds[sink].news.lose_track(id);
        self.release(&mut state, added);
    }

    pub(super) fn release(&self, state: &mut State, sorted_runs: Option<Vec<SortedRun>>) {
        let freed = state.release(&sorted_runs.unwrap_or_default());
        freed.into_iter().for_each(|file| self.segments.remove(file));
    }
}

impl State {
    pub(super) fn deliver(&mut self, sink: usize, id: WindowId, delivery: Delivered) {
        // The sink may have lost this very write by the time that it was asked for again.
        if self.feeds[sink].again.is_asked(id) {
            return;
        }
        self.note(Edit::Deliver { id, delivery });
        if self.manifest.window(id).is_some_and(|window| window.is_ahead_of(delivery.sink)) {
            self.feeds[sink].lacking_since.insert(id, delivery.through);
        } else {
            self.feeds[sink].lacking_since.remove(&id);
        }
        if self.manifest.window(id).is_none_or(|w| w.closed && !w.is_ahead_of(delivery.sink)) {
            self.feeds[sink].owed.remove(&id);
        }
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
        if window.delivery(sink).is_some_and(|last| last.revision == 0) {
            return true;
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
