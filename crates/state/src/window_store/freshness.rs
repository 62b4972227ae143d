//! Says how long a sink has gone without something that it is due.

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;

use super::state::Feed;
use super::{Scope, WindowStore, nanos};
use crate::manifest::{Queue, Window, WindowId};

const SECOND: Nanos = 1_000_000_000;

impl WindowStore {
    /// Seconds since the oldest window or outbox row that the sink with this index lacks fell
    /// due, or 0. The waits that the config asks for do not count.
    pub fn behind_seconds(&self, sink: usize, now: Nanos) -> u64 {
        let wait = nanos(self.wants(sink).batching.wait);
        let rows = [self.events_queue(sink), Queue::Devices].into_iter().filter_map(|queue| {
            let file = self.at_cursor(sink, queue, |outbox, cursor| outbox.file_from(cursor.next));
            Some(file??.booked_at.saturating_add(wait))
        });
        let oldest = rows.chain(self.oldest_window_due_at(sink)).min();
        oldest.map_or(0, |due_at| (now.saturating_sub(due_at) / SECOND).max(0).unsigned_abs())
    }

    fn oldest_window_due_at(&self, sink: usize) -> Option<Nanos> {
        let due = self.due(sink, Scope::Timely);
        let state = self.state();
        let feed = &state.feeds[sink];
        let due_at = |id: WindowId| {
            let (window, rollup) = (state.manifest.window(id)?, self.rollup(id.rollup)?);
            // It may have been delivered between the two locks.
            let is_lacking = window.is_ahead_of(feed.subscriber.id) || !window.closed;
            is_lacking.then(|| feed.due_at(rollup, id, window, state.through))
        };
        due.into_iter().filter_map(due_at).min()
    }
}

impl Feed {
    /// Where a start has lost the time of a change, this is the earliest that it can have been,
    /// so that a restart hides no delay.
    fn due_at(&self, rollup: &Rollup, id: WindowId, window: &Window, through: Nanos) -> Nanos {
        let ripe = window.end.saturating_add(nanos(rollup.delay));
        let last = window.delivery(self.subscriber.id).map(|last| last.through);
        let allowed = last
            .filter(|&last| last >= ripe)
            .map_or(ripe, |last| last.saturating_add(nanos(rollup.revise_every)));
        // A replay notes its changes before the window store has a time.
        let changed = self.lacking_since.get(&id).copied().filter(|&time| time > Nanos::MIN);
        let whole = allowed.max(changed.unwrap_or(Nanos::MIN));
        let wants = self.subscriber.wants;
        let changed = changed.or((through < window.end).then(|| last.unwrap_or(id.start)));
        changed
            .filter(|_| wants.open_windows)
            .map_or(whole, |changed| whole.min(changed.saturating_add(nanos(wants.batching.wait))))
    }
}
