//! Has a sink sent windows that it has had before: on request, or because it may have lost them.
//!
//! The manifest then says that the sink has revision 0 of each, so a crash forgets none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bidtally_expr::Nanos;
use bidtally_store::FileReader;

use super::compact::FAN_IN_MAX;
use super::state::State;
use super::{WindowStore, nanos};
use crate::Error;
use crate::manifest::{Delivered, Edit, Urgency, WindowId};
use crate::segments::Opener;

/// What is kept in memory of the windows that one sink is to be sent again.
#[derive(Default)]
pub(super) struct Again {
    /// Asked for, and not yet on their way.
    asked: BTreeSet<WindowId>,
    /// To be looked for in the sink first. After a crash they are written with no look.
    doubts: BTreeMap<WindowId, Doubt>,
    wants_books: bool,
}

/// A window that a sink may have lost.
#[derive(Clone, Copy)]
pub struct Doubt {
    /// What the sink was sent.
    pub had: Delivered,
    /// Whether a window of which the sink has no record is taken to have been removed on purpose.
    pub spares_removed: bool,
}

impl Again {
    pub fn begin(&mut self, id: WindowId) {
        self.asked.remove(&id);
        self.doubts.remove(&id);
    }

    pub fn is_asked(&self, id: WindowId) -> bool {
        self.asked.contains(&id)
    }
}

impl WindowStore {
    /// The ids of the plan's rollups that the sink with this index gets.
    pub fn rollups_fed(&self, sink: usize) -> Vec<u64> {
        let mut rollups = self.state().feeds[sink].subscriber.rollups.clone();
        rollups.retain(|&id| self.former.iter().all(|former| former.id != id));
        rollups
    }

    /// Has the sink sent the windows that start in each rollup's range, and says how many they are.
    /// A window that is still open is among them only if the sink has had it.
    pub fn resend(&self, sink: usize, periods: &[(u64, Range<Nanos>)]) -> Result<usize, Error> {
        let mut state = self.state();
        let subscriber = &state.feeds[sink].subscriber;
        let (mut windows, mut edits) = (Vec::new(), Vec::new());
        for (rollup, starts) in periods.iter().filter(|(id, _)| subscriber.rollups.contains(id)) {
            let Some(stored) = state.manifest.rollups.get(rollup) else { continue };
            let delay = self.rollup(*rollup).map_or(0, |rollup| nanos(rollup.delay));
            for (&start, window) in stored.windows.iter().filter(|it| starts.contains(it.0)) {
                let id = WindowId { start, rollup: *rollup };
                let has_had = window.delivery(subscriber.id).is_some();
                if has_had && subscriber.wants.new_revisions {
                    edits.push(Edit::Add { id, end: window.end, sorted_run: None, rows: 0 });
                }
                if has_had || window.end.saturating_add(delay) <= state.through {
                    windows.push(id);
                }
            }
        }
        self.owe_again(&mut state, sink, &windows, edits)?;
        let again = &mut state.feeds[sink].again;
        windows.iter().for_each(|id| _ = again.doubts.remove(id));
        again.asked.extend(&windows);
        Ok(windows.len())
    }

    /// How many windows the sink has yet to be sent again.
    pub fn left_to_resend(&self, sink: usize) -> usize {
        let state = self.state();
        let feed = &state.feeds[sink];
        let had = |&id| state.manifest.window(id)?.delivery(feed.subscriber.id);
        feed.owed.iter().filter_map(had).filter(|delivery| delivery.revision == 0).count()
    }

    /// Has the sink's next look at the books send them all.
    pub fn resend_books(&self, sink: usize) {
        self.state().feeds[sink].again.wants_books = true;
    }

    /// Whether that has been asked for since the last call.
    pub fn take_request_for_books(&self, sink: usize) -> bool {
        std::mem::take(&mut self.state().feeds[sink].again.wants_books)
    }

    /// Puts in doubt every window of a rollup that the sink has had, and returns them.
    pub fn put_in_doubt(
        &self,
        sink: usize,
        rollup: u64,
        spares_removed: bool,
    ) -> Result<Vec<WindowId>, Error> {
        let mut state = self.state();
        let sink_id = state.feeds[sink].subscriber.id;
        let stored = state.manifest.rollups.get(&rollup).into_iter().flat_map(|it| &it.windows);
        let had = stored.filter_map(|(&start, window)| {
            Some((WindowId { start, rollup }, *window.delivery(sink_id)?))
        });
        let (windows, deliveries): (Vec<_>, Vec<_>) = had.unzip();
        self.owe_again(&mut state, sink, &windows, Vec::new())?;
        let doubts = &mut state.feeds[sink].again.doubts;
        for (&id, had) in windows.iter().zip(deliveries) {
            if had.revision > 0 {
                doubts.insert(id, Doubt { had, spares_removed });
            } else if let Some(earlier) = doubts.get_mut(&id) {
                earlier.spares_removed &= spares_removed;
            }
        }
        Ok(windows)
    }

    /// The doubt about a window, unless the sink is due a later revision anyway.
    pub fn doubt_about(&self, sink: usize, id: WindowId) -> Option<Doubt> {
        let state = self.state();
        let (doubt, window) =
            (*state.feeds[sink].again.doubts.get(&id)?, state.manifest.window(id)?);
        let has_closed_since = window.end <= state.through && !window.closed;
        (!window.changed && !has_closed_since && window.revision == doubt.had.revision)
            .then_some(doubt)
    }

    /// Notes that a window which was in doubt need not be written.
    pub fn clear_doubt(&self, sink: usize, id: WindowId) {
        let mut state = self.state();
        if let Some(doubt) = state.feeds[sink].again.doubts.remove(&id) {
            state.deliver(sink, id, doubt.had);
        }
    }

    /// The starts of two windows of a rollup: the newest that the sink has had, and the newest with
    /// rows that it has in full.
    pub fn newest_delivered(&self, sink: usize, rollup: u64) -> [Option<Nanos>; 2] {
        let state = self.state();
        let sink = state.feeds[sink].subscriber.id;
        let Some(stored) = state.manifest.rollups.get(&rollup) else { return [None; 2] };
        let windows = || stored.windows.iter().rev();
        let newest = windows().find_map(|(&start, window)| Some((start, window.delivery(sink)?)));
        let with_rows = windows().find(|(_, it)| it.has_rows() && !it.is_ahead_of(sink));
        [newest.filter(|(_, had)| had.revision > 0).map(|it| it.0), with_rows.map(|it| *it.0)]
    }

    /// The start of the window with rows that the sink was sent last.
    pub fn last_sent(&self, sink: usize, rollup: u64) -> Option<Nanos> {
        let state = self.state();
        let sink = state.feeds[sink].subscriber.id;
        let windows = state.manifest.rollups.get(&rollup)?.windows.iter();
        let with_rows = windows.filter(|(_, window)| window.has_rows());
        let sent = with_rows.filter_map(|(&start, it)| Some((it.delivery(sink)?.through, start)));
        sent.max().map(|(_, start)| start)
    }

    /// The rows of a revision, unless the window has changed since or they are hard to come by.
    pub fn rows_of(&self, id: WindowId, revision: u64) -> Option<Vec<FileReader>> {
        let state = self.state();
        state.manifest.window(id).filter(|it| it.revision == revision && !it.changed)?;
        let sorted_runs: Vec<_> = state.manifest.sorted_runs_in(id).copied().collect();
        let sorted_runs =
            Some(sorted_runs).filter(|sorted_runs| sorted_runs.len() <= FAN_IN_MAX)?;
        Opener::new(&self.segments).readers(&sorted_runs).ok()
    }

    /// Whether any window of the rollup has expired.
    pub fn has_expired_any(&self, rollup: u64) -> bool {
        self.inspect(|all| {
            all.rollups.get(&rollup).is_some_and(|it| it.expired_through > Nanos::MIN)
        })
    }

    fn owe_again(
        &self,
        state: &mut State,
        sink: usize,
        windows: &[WindowId],
        mut edits: Vec<Edit>,
    ) -> Result<(), Error> {
        let sink_id = state.feeds[sink].subscriber.id;
        edits.extend(windows.iter().map(|&id| {
            let delivery = Delivered { sink: sink_id, revision: 0, through: id.start };
            Edit::Deliver { id, delivery }
        }));
        self.write(state, edits, None, Urgency::Usual)?;
        for &id in windows {
            let (through, feed) = (state.through, &mut state.feeds[sink]);
            feed.owed.insert(id);
            feed.lacking_since.entry(id).or_insert(through);
            let added = feed.news.lose_track(id);
            self.release(state, added);
        }
        Ok(())
    }
}
