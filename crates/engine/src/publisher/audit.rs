//! Has a partition look whether its sink still holds what it was sent, and write what it does not.
//!
//! A file cannot refuse a former owner, which may wake up at any time and finish a write. That is
//! likeliest soon after a handover, so the looks at a window come at gaps that double.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bidtally_connector::Presence;
use bidtally_state::Error;
use bidtally_state::manifest::WindowId;
use bidtally_state::window_store::WindowStore;

use super::Publisher;

const GAP_MS_MIN: u64 = 2000;
/// The longest gap is thus about an hour.
const DOUBLINGS_MAX: usize = 11;
/// Windows that were taken over may be very many. After their first look they go on from here.
const DOUBLINGS_AT_TAKEOVER: usize = 3;
const LOOKS_PER_PASS_MAX: usize = 64;
/// Bounds how long an audit delays the next window.
const PASS_MS_MAX: u64 = 250;

/// When each window is looked at next. Times are those of a steady clock.
#[derive(Default)]
pub(super) struct Audit {
    has_begun: bool,
    /// Delivered since the last pass.
    delivered: BTreeSet<WindowId>,
    /// To be written again, without waiting for `revise_every`.
    pub damaged: BTreeSet<WindowId>,
    turns: BTreeMap<WindowId, Turn>,
    /// For each length of gap, by when they are due, and then the newest first.
    queues: [BTreeSet<(u64, Reverse<WindowId>)>; DOUBLINGS_MAX + 1],
}

#[derive(Clone, Copy)]
struct Turn {
    due_ms: u64,
    doublings: usize,
    /// Since the window was last sent for another reason. Each makes the first gap longer, so that
    /// a store in which nothing ever looks right is not written all the time.
    repairs: usize,
}

impl Audit {
    pub fn note_delivery(&mut self, id: WindowId) {
        self.delivered.insert(id);
        let is_repair = self.damaged.remove(&id);
        if let Some(turn) = self.turns.get_mut(&id) {
            turn.repairs = if is_repair { turn.repairs + 1 } else { 0 };
        }
    }

    fn take_over(&mut self, windows: Vec<WindowId>, now_ms: u64) {
        for id in windows {
            self.plan(id, now_ms + GAP_MS_MIN, DOUBLINGS_AT_TAKEOVER);
        }
    }

    fn plan_deliveries(&mut self, now_ms: u64) {
        for id in std::mem::take(&mut self.delivered) {
            let repairs = self.turns.get(&id).map_or(0, |turn| turn.repairs);
            self.plan_gap(id, now_ms, repairs.saturating_sub(1));
        }
    }

    fn plan_next(&mut self, id: WindowId, now_ms: u64) {
        self.plan_gap(id, now_ms, self.turns.get(&id).map_or(0, |turn| turn.doublings + 1));
    }

    /// Looks are rounded to fall together, so that a sink can close its connection between them.
    fn plan_gap(&mut self, id: WindowId, now_ms: u64, doublings: usize) {
        let doublings = doublings.min(DOUBLINGS_MAX);
        let gap_ms = GAP_MS_MIN << doublings;
        self.plan(id, now_ms + gap_ms - now_ms % (gap_ms / 4), doublings);
    }

    fn plan(&mut self, id: WindowId, due_ms: u64, doublings: usize) {
        let repairs = self.forget(id).map_or(0, |turn| turn.repairs);
        self.turns.insert(id, Turn { due_ms, doublings, repairs });
        self.queues[doublings].insert((due_ms, Reverse(id)));
    }

    fn forget(&mut self, id: WindowId) -> Option<Turn> {
        let turn = self.turns.remove(&id)?;
        self.queues[turn.doublings].remove(&(turn.due_ms, Reverse(id)));
        Some(turn)
    }

    /// The one that is latest for its gap. So a backlog of old windows holds up no new one.
    fn most_due(&self, now_ms: u64) -> Option<WindowId> {
        let heads = self.queues.iter().enumerate().rev().filter_map(|(doublings, queue)| {
            let &(due_ms, Reverse(id)) = queue.first()?;
            Some((now_ms.checked_sub(due_ms)? >> doublings, id))
        });
        heads.max_by_key(|&(lateness, _)| lateness).map(|(_, id)| id)
    }
}

impl Publisher {
    /// Looks at some of the windows whose turn has come, and leaves those that are damaged to the
    /// next pass. Says whether it looked at any, or why it failed. The only error is
    /// [`Error::Fatal`].
    pub fn audit(
        &mut self,
        window_store: &WindowStore,
        clock_ms: &dyn Fn() -> u64,
    ) -> Result<Result<bool, String>, Error> {
        self.sink.sink.rest();
        let Some(part) = window_store.part() else { return Ok(Ok(false)) };
        let start_ms = clock_ms();
        if !std::mem::replace(&mut self.audit.has_begun, true) {
            self.audit.take_over(window_store.windows_delivered(self.index), start_ms);
        }
        self.audit.plan_deliveries(start_ms);
        let mut looks = 0;
        while looks < LOOKS_PER_PASS_MAX
            && clock_ms() < start_ms + PASS_MS_MAX
            && let Some(id) = self.audit.most_due(start_ms)
            && window_store.check_lease().is_ok()
        {
            looks += 1;
            let Some((_, number)) = window_store.last_delivered(self.index, id) else {
                self.audit.forget(id);
                continue;
            };
            // Even if this look fails, so that one window cannot keep all others from theirs.
            self.audit.plan_next(id, start_ms);
            match self.presence(window_store, id, number) {
                Ok(Presence::Intact | Presence::Removed) => {}
                Ok(Presence::Damaged | Presence::Missing) => {
                    self.repair(window_store, id, part.index)?
                }
                Err(error) => {
                    self.audit.plan_gap(id, start_ms, 0);
                    return Ok(Err(format!("cannot check {}: {error}", window_store.describe(id))));
                }
            }
        }
        Ok(Ok(looks > 0))
    }

    /// Whether a pass has windows to write again.
    pub fn has_repairs(&self) -> bool {
        !self.audit.damaged.is_empty() || !self.witnesses.doubted.is_empty()
    }

    /// Has a window written again under a new number, since a loader may have read the wrong file.
    pub(super) fn repair(
        &mut self,
        window_store: &WindowStore,
        id: WindowId,
        part: u32,
    ) -> Result<(), Error> {
        match window_store.renumber(id) {
            Err(fatal @ Error::Fatal(_)) => return Err(fatal),
            // The old number is better than none.
            Ok(()) | Err(_) => window_store.undelivered(self.index, id),
        }
        if !self.taken.contains_key(&id) && self.audit.damaged.insert(id) {
            let (sink, window) = (&self.sink.name, window_store.describe(id));
            tracing::warn!(
                "sink {sink}: part {part} of {window} is not as it was left, and is written again"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(start: i64) -> WindowId {
        WindowId { start, rollup: 1 }
    }

    /// The seconds at which it looks, with one look a second at most.
    fn looks(audit: &mut Audit, seconds: std::ops::Range<u64>) -> Vec<(u64, i64)> {
        let look = |second| {
            audit.plan_deliveries(second * 1000);
            let id = audit.most_due(second * 1000)?;
            audit.plan_next(id, second * 1000);
            Some((second, id.start))
        };
        seconds.filter_map(look).collect()
    }

    #[test]
    fn gaps_grow_to_about_an_hour_and_start_over_with_a_delivery() {
        let mut audit = Audit::default();
        audit.note_delivery(window(7));
        let seconds: Vec<_> = looks(&mut audit, 0..20_000).iter().map(|look| look.0).collect();
        assert_eq!(seconds[..5], [2, 6, 14, 28, 56]);
        assert_eq!(seconds[seconds.len() - 1] - seconds[seconds.len() - 2], 4096);
        audit.note_delivery(window(7));
        assert_eq!(looks(&mut audit, 20_000..20_007), [(20_002, 7), (20_006, 7)]);
    }

    #[test]
    fn repairs_that_never_hold_become_rare() {
        let (mut audit, mut repairs) = (Audit::default(), 0);
        audit.note_delivery(window(7));
        for second in 0..3600 {
            if !looks(&mut audit, second..second + 1).is_empty() {
                audit.damaged.insert(window(7));
                audit.note_delivery(window(7));
                repairs += 1;
            }
        }
        assert!((8..14).contains(&repairs), "{repairs}");
    }

    #[test]
    fn a_takeover_starts_with_the_newest_window_and_holds_up_no_fresh_one() {
        let mut audit = Audit::default();
        audit.take_over((0..10_000).map(window).collect(), 0);
        assert_eq!(looks(&mut audit, 0..4), [(2, 9999), (3, 9998)]);
        audit.note_delivery(window(10_000));
        assert!(looks(&mut audit, 4..9).iter().any(|&(_, start)| start == 10_000));
    }
}
