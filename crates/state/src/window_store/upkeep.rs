//! What the passing of time does: windows close, and windows and keys expire.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use bidtally_expr::Nanos;
use bidtally_plan::{Plan, Rollup};
use bidtally_store::lock;

use super::completeness::review_misses;
use super::keyed::is_keyed;
use super::state::State;
use super::{WindowStore, nanos};
use crate::Error;
use crate::manifest::{Edit, KeyFile, StoredRollup, Urgency, WindowId};

/// After a long stop or a leap of the clock, only so many windows with no rows are made up for.
const EMPTY_WINDOWS_MAX: usize = 1000;
/// Keeps a write small enough for the room that the manifest has spare.
const EXPIRIES_PER_WRITE_MAX: usize = 128;
/// Longer than any request takes from its arrival until its events are awaited.
const READING_MAX: Nanos = 60_000_000_000;

impl WindowStore {
    /// The first time after `now` at which a window is due to be published.
    pub fn next_close(&self, now: Nanos) -> Nanos {
        let close = |rollup: &Rollup| {
            let delay = nanos(rollup.delay);
            rollup.windows.containing(now.saturating_sub(delay)).end.saturating_add(delay)
        };
        self.plan.rollups.iter().map(close).min().unwrap_or(Nanos::MAX)
    }

    /// Notes that all that arrived before `through` is committed, and makes a window with no rows
    /// wherever the clock has closed one that had none.
    pub fn advance(&self, through: Nanos) -> Result<(), Error> {
        let mut state = self.state();
        state.through = through;
        let mut edits = Vec::new();
        for rollup in &self.plan.rollups {
            let Some(stored) = state.manifest.rollups.get(&rollup.id) else { continue };
            if state.feeds.iter().any(|feed| feed.subscriber.rollups.contains(&rollup.id)) {
                close_windows(rollup, stored, through, &mut edits);
                review_misses(rollup, stored, &mut edits);
            }
        }
        self.review_waits(&mut state, &mut edits);
        if edits.is_empty() {
            return Ok(());
        }
        self.write(&mut state, edits, None, Urgency::Usual)
    }

    /// Moves the clock on, and forgets what has expired. `elapsed_ms` is since the last call.
    pub fn tick(&self, now: Nanos, elapsed_ms: u64) -> Result<(), Error> {
        let last = self.state().ticked_at.replace(now).unwrap_or(now);
        // The process was frozen, or the clock has leapt.
        if now.saturating_sub(last) > (elapsed_ms as Nanos).saturating_add(1000) * 1_000_000 {
            self.note_running(now, Some(last))?;
        }
        let mut state = self.state();
        state.clock.advance(now, elapsed_ms);
        self.trusted.store(state.clock.trusted, Ordering::Relaxed);
        self.keys.expire(state.clock.running_ms);
        let oldest_awaited = lock(&self.awaited).values().copied().min().unwrap_or(Nanos::MAX);
        let expired = expired_windows(&state, &self.plan, oldest_awaited);
        let oldest_keys = |files: &[KeyFile]| files.first().map(|file| file.number);
        let listed = oldest_keys(&state.manifest.progress.key_files);
        let keys_expired = listed.is_some() && listed != oldest_keys(&self.keys.stored());
        let rollups = state.manifest.rollups.iter();
        let kept = rollups.filter(|(_, stored)| stored.has_kept_its_promise(state.clock.trusted));
        let mut edits: Vec<_> = kept.map(|(&rollup, _)| Edit::Shorten { rollup }).collect();
        let frees_space = keys_expired || !expired.is_empty() || !edits.is_empty();
        let urgency = match (frees_space, state.has_notes()) {
            (true, _) => Urgency::FreesSpace,
            (false, true) => Urgency::Usual,
            (false, false) => return Ok(()),
        };
        for &(_, end) in &expired {
            self.expired_through.fetch_max(end, Ordering::Relaxed);
        }
        edits.extend(expired.into_iter().map(|(id, _)| Edit::Expire { id }));
        self.write(&mut state, edits, None, urgency)
    }
}

fn close_windows(rollup: &Rollup, stored: &StoredRollup, through: Nanos, edits: &mut Vec<Edit>) {
    let boundary = rollup.windows.containing(through.saturating_sub(nanos(rollup.delay))).start;
    if boundary == stored.closed_through {
        return;
    }
    // It follows the clock back too, so that a wrong leap forward silences nothing.
    edits.push(Edit::Close { rollup: rollup.id, through: boundary });
    let mut end = boundary;
    for _ in 0..EMPTY_WINDOWS_MAX {
        if end <= stored.closed_through {
            break;
        }
        let start = rollup.windows.first_holding(end - 1);
        if !stored.windows.contains_key(&start) && !stored.has_expired(start, end) {
            let id = WindowId { start, rollup: rollup.id };
            edits.push(Edit::Add { id, end, sorted_run: None, rows: 0 });
        }
        end = rollup.windows.containing(end - 1).start;
    }
}

/// Windows that are old enough and that no sink is owed, each with its end.
fn expired_windows(state: &State, plan: &Plan, oldest_awaited: Nanos) -> Vec<(WindowId, Nanos)> {
    // A sender's windows leave only by being sent.
    if state.manifest.role().is_sender() {
        return Vec::new();
    }
    let heard = state.manifest.inbox.as_ref().map_or(Nanos::MAX, |inbox| inbox.complete_through());
    // No worker may still hold a record that came in time for such a window. A round proves that,
    // but on a full disk no round ends until something has expired.
    let horizon = |end: Nanos| {
        let by_clock =
            (end <= oldest_awaited).then(|| state.clock.trusted.saturating_sub(READING_MAX));
        // A record that arrives at the very time of a round may be after it, and still in time.
        let committed = state.through.saturating_sub(1);
        let horizon = state.clock.trusted.min(committed).max(by_clock.unwrap_or(Nanos::MIN));
        // However long an edge is silent, what it holds must still find its window.
        horizon.min(heard.saturating_sub(1))
    };
    // A record that a keyed operator has yet to decide must still find its window.
    let undecided = state.manifest.oldest_undecided().saturating_sub(1);
    let keyed =
        BTreeSet::from_iter(plan.rollups.iter().filter(|it| is_keyed(plan, it)).map(|it| it.id));
    let old = state.manifest.rollups.iter().flat_map(|(&rollup, stored)| {
        let decided = if keyed.contains(&rollup) { undecided } else { Nanos::MAX };
        let ends =
            stored.windows.iter().map(move |(&start, w)| (WindowId { start, rollup }, w.end));
        ends.take_while(move |&(_, end)| {
            stored
                .lifetime
                .is_some_and(|lifetime| end.saturating_add(lifetime) <= horizon(end).min(decided))
        })
    });
    let is_owed = |id: &WindowId| {
        state.awaiting.contains(id) || state.feeds.iter().any(|feed| feed.owed.contains(id))
    };
    // The rollup and the end of the last window that must stay, and which needs all its steps.
    let mut needed = (0, Nanos::MIN);
    let may_go = |&(id, end): &(WindowId, Nanos)| {
        if is_owed(&id) {
            needed = (id.rollup, end);
        }
        id.rollup != needed.0 || id.start >= needed.1
    };
    old.filter(may_go).take(EXPIRIES_PER_WRITE_MAX).collect()
}
