//! What is kept although the config no longer asks for it, and how an operator lets it go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::{Rollup, format_duration};
use serde::{Deserialize, Serialize};

use super::WindowStore;
use crate::Error;
use crate::manifest::{Edit, Manifest, Outbox, StoredRollup, Urgency};

/// What a change of config would have dropped. Nodes send it to each other as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Held {
    /// By name, the rollups whose retention the config has shortened.
    pub rollups: BTreeMap<String, HeldWindows>,
    /// Booked events that a sink lacked when it left the config.
    pub event_rows: u64,
}

/// The windows of one rollup that only an earlier config still keeps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldWindows {
    /// How long windows are kept now: a duration, or `forever`.
    pub promised: String,
    /// How long the config would keep them.
    pub wanted: String,
    /// The starts of the windows with rows that are older than that.
    pub starts: BTreeSet<Nanos>,
    /// The events that were counted into them.
    pub events: u64,
}

/// Which of the things that are held to let go. Naming nothing means all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Release {
    /// The windows of this rollup.
    pub rollup: Option<String>,
    /// The booked events.
    pub events: bool,
}

impl Release {
    fn has_rollup(&self, name: &str) -> bool {
        self.rollup.as_deref().map_or(!self.events, |chosen| chosen == name)
    }

    fn has_events(&self) -> bool {
        self.events || self.rollup.is_none()
    }
}

impl Held {
    pub(super) fn of(manifest: &Manifest, now: Nanos) -> Self {
        // A sender's windows leave only by being sent.
        let stored = manifest.rollups.values().filter(|_| !manifest.role().is_sender());
        let held =
            |stored: &StoredRollup| Some((stored.name.clone(), HeldWindows::of(stored, now)?));
        let event_rows = manifest.outboxes.values().map(Outbox::rows_held).sum();
        Self { rollups: stored.filter_map(held).collect(), event_rows }
    }

    /// Only the part that a release is about.
    pub fn within(mut self, release: &Release) -> Self {
        self.rollups.retain(|name, _| release.has_rollup(name));
        Self { event_rows: if release.has_events() { self.event_rows } else { 0 }, ..self }
    }

    /// Adds what another partition holds.
    pub fn add(&mut self, other: Self) {
        self.event_rows = self.event_rows.saturating_add(other.event_rows);
        for (name, theirs) in other.rollups {
            let ours = self.rollups.entry(name).or_default();
            ours.starts.extend(theirs.starts);
            ours.events = ours.events.saturating_add(theirs.events);
            (ours.promised, ours.wanted) = (theirs.promised, theirs.wanted);
        }
    }

    /// How many windows would go at once.
    pub fn windows(&self) -> u64 {
        self.rollups.values().map(|held| held.starts.len() as u64).sum()
    }

    /// A sentence for each thing that is held.
    pub fn describe(&self) -> Vec<String> {
        let windows = self.rollups.iter().map(|(name, held)| {
            let HeldWindows { promised, wanted, starts, events } = held;
            format!(
                "the config shortens the retention of the rollup `{name}` from {promised} to \
                 {wanted}, and its stored windows are kept as promised: {} of them, with {events} \
                 events, would go at once",
                starts.len()
            )
        });
        let rows = self.event_rows;
        let events = format!("{rows} booked events are kept for a sink that has left the config");
        windows.chain((rows > 0).then_some(events)).collect()
    }
}

impl HeldWindows {
    fn of(stored: &StoredRollup, now: Nanos) -> Option<Self> {
        let lifetime = stored.shortening?.lifetime;
        let spelled = |lifetime| format_duration(duration(lifetime));
        let promised = stored.lifetime.map_or("forever".into(), spelled);
        let mut held = Self { promised, wanted: spelled(lifetime), ..Self::default() };
        let windows = stored.windows.iter();
        let past = windows.take_while(|(_, window)| window.end.saturating_add(lifetime) <= now);
        for (&start, window) in past.filter(|(_, window)| !window.sorted_runs.is_empty()) {
            held.starts.insert(start);
            held.events = held.events.saturating_add(window.events());
        }
        Some(held)
    }
}

impl WindowStore {
    pub fn held(&self, now: Nanos) -> Held {
        self.inspect(|manifest| Held::of(manifest, now))
    }

    /// How far back queries of a rollup reach. `None` means to the first window.
    pub fn retain(&self, rollup: &Rollup) -> Option<Duration> {
        self.inspect(|manifest| match manifest.rollups.get(&rollup.id) {
            Some(stored) if stored.shortening.is_some() => stored.lifetime.map(duration),
            _ => rollup.retain,
        })
    }

    /// Drops held events, and puts shorter lifetimes in force. Their windows then expire as usual.
    pub fn let_go(&self, release: &Release) -> Result<(), Error> {
        let mut state = self.state();
        let chosen = state.manifest.rollups.iter().filter(|(_, it)| release.has_rollup(&it.name));
        let shortened = chosen.filter(|(_, stored)| stored.shortening.is_some());
        let mut edits: Vec<_> = shortened.map(|(&rollup, _)| Edit::Shorten { rollup }).collect();
        let outboxes = state.manifest.outboxes.iter().filter(|_| release.has_events());
        let held = outboxes.filter(|(_, outbox)| !outbox.departed.is_empty());
        edits.extend(held.map(|(&queue, _)| Edit::Abandon { queue }));
        if edits.is_empty() {
            return Ok(());
        }
        self.write(&mut state, edits, None, Urgency::FreesSpace)
    }
}

fn duration(lifetime: Nanos) -> Duration {
    Duration::from_nanos(lifetime.unsigned_abs())
}
