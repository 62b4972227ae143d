//! The two threads of de-duplication and joins: one makes the passes, and one merges runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_state::manifest::{KeyedState, Manifest, StoredOperator};
use bidtally_store::{lock, now};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::coordinator::{Component, Event};
use super::{NICE_FOR_TOTALS, Shared, give_way, spawn, spawn_in_background, survive};
use crate::keyed::{Pass, Shards};

const PASS_RETRY: Duration = Duration::from_millis(500);

/// Asks for a pass, with the time at which its round began and whether that is for a flush.
pub type Passes = Sender<(Nanos, bool)>;

/// What a `dedup` or a join has done over all starts, and what it holds now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KeyedStatus {
    /// Whether it is a join. If not, it is a stream's `dedup`.
    pub is_join: bool,
    /// The rows that it has given. For a join, those matched and those unmatched.
    pub rows: u64,
    /// Records that were left out because their key had been seen. For a join, those of its `with`.
    pub repeats: u64,
    /// A join's rows that have a match.
    pub matched: u64,
    /// A join's rows that have none.
    pub unmatched: u64,
    /// Records that wait for their match now.
    pub waiting: u64,
    /// Keys that it remembers now.
    pub keys: u64,
    /// The size of those keys and of the waiting records on disk.
    pub stored_bytes: u64,
    /// Rows that a reader skipped: they were past its `keep`, or came before it was in the config.
    pub skipped_rows: u64,
    /// Values in rollups of a join that could not be computed, and are NULL.
    pub failed_values: u64,
    /// A join's rows that the ledger would not take, as when one has no match to give its campaign.
    pub unbooked: u64,
    /// Why it would not take the last of those.
    pub why_unbooked: Option<String>,
}

impl KeyedStatus {
    /// By the name of each operator's stream.
    pub fn all(state: &KeyedState) -> BTreeMap<String, Self> {
        state.operators.values().map(|stored| (stored.name.clone(), Self::of(stored))).collect()
    }

    fn of(stored: &StoredOperator) -> Self {
        let (counts, is_join) = (stored.counts, !stored.settings.is_empty());
        let waiting_bytes = stored.waiting.iter().map(|file| file.stored.len);
        Self {
            is_join,
            rows: counts.passed + counts.unmatched,
            repeats: counts.repeats,
            matched: if is_join { counts.passed } else { 0 },
            unmatched: counts.unmatched,
            waiting: stored.waiting_records(),
            keys: stored.runs.iter().map(|run| run.records).sum(),
            stored_bytes: stored.runs.iter().map(|run| run.len).chain(waiting_bytes).sum(),
            skipped_rows: counts.skipped,
            failed_values: counts.failed_values,
            unbooked: counts.unbooked,
            why_unbooked: stored.why_unbooked.clone(),
        }
    }

    /// Adds up the figures of some shards, by name.
    pub fn sum<'a>(
        shards: impl Iterator<Item = &'a BTreeMap<String, Self>>,
    ) -> BTreeMap<String, Self> {
        let mut sums = BTreeMap::<String, Self>::new();
        shards.flatten().for_each(|(name, one)| sums.entry(name.clone()).or_default().add(one));
        sums
    }

    fn add(&mut self, other: &Self) {
        self.is_join = other.is_join;
        for (sum, more) in [
            (&mut self.rows, other.rows),
            (&mut self.repeats, other.repeats),
            (&mut self.matched, other.matched),
            (&mut self.unmatched, other.unmatched),
            (&mut self.waiting, other.waiting),
            (&mut self.keys, other.keys),
            (&mut self.stored_bytes, other.stored_bytes),
            (&mut self.skipped_rows, other.skipped_rows),
            (&mut self.failed_values, other.failed_values),
            (&mut self.unbooked, other.unbooked),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.why_unbooked = self.why_unbooked.take().or(other.why_unbooked.clone());
    }
}

/// Both threads end once nobody can ask for a pass.
pub(super) fn start(
    shards: Shards,
    shared: Arc<Shared>,
) -> Result<(Passes, [JoinHandle<()>; 2]), Error> {
    let (shards, (passes, asked)) = (Arc::new(shards), mpsc::channel());
    let (merger, its_thread) = start_merger(shards.clone(), shared.clone())?;
    let make_passes = move || {
        give_way(NICE_FOR_TOTALS);
        let mut next_row = shared.window_store.inspect(Manifest::first_unsent_row);
        for (began, is_flush) in asked {
            while let Err(error) = pass(&shards, &shared, (began, is_flush), &mut next_row) {
                shared.tell(Event::CommitFailed { part: Component::Keyed, cause: survive(error) });
                thread::sleep(PASS_RETRY);
            }
            shared.tell(Event::Committed { part: Component::Keyed, is_for_round: true });
            let _ = merger.try_send(());
        }
    };
    Ok((passes, [spawn("keyed", make_passes)?, its_thread]))
}

/// `next_row` is the first joined ad event that the ledger has not been handed.
fn pass(
    shards: &Shards,
    shared: &Shared,
    (began, is_flush): (Nanos, bool),
    next_row: &mut u64,
) -> Result<(), Error> {
    shards.pass(Pass { began, now: now(), is_flush })?;
    let Some(ledger) = &shared.ledger else { return Ok(()) };
    let _turn = lock(&shared.joined_turn);
    while let Some((events, end)) = shards.joined_events(*next_row)? {
        events.into_iter().for_each(|events| _ = ledger.forward(events));
        *next_row = end;
        if ledger.ask_to_catch_up().blocking_recv().is_err() {
            return Ok(());
        }
        shared.window_store.pass_forwarded(end)?;
    }
    Ok(())
}

/// It works when it is woken, and ends when nobody can wake it.
pub fn start_merger(
    shards: Arc<Shards>,
    shared: Arc<Shared>,
) -> Result<(SyncSender<()>, JoinHandle<()>), Error> {
    let (wake, wakes) = mpsc::sync_channel(1);
    let merge = move |()| {
        while !shared.is_winding_down() {
            let outcome = shards.merge(&|| shared.is_winding_down()).map_err(survive);
            shared.metrics.set_problem(Component::KeyedMerge, outcome.clone().err());
            if outcome != Ok(true) {
                return;
            }
        }
    };
    Ok((wake, spawn_in_background("keyed-merge", move || wakes.iter().for_each(merge))?))
}
