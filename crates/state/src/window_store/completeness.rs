//! Keeps track of the events that each rollup has missed, and revises the windows that lack them.

use std::collections::BTreeMap;

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;

use super::WindowStore;
use crate::Error;
use crate::checkpoint::Checkpoint;
use crate::manifest::{Edit, Manifest, SeenTimes, Span, Spans, StoredRollup, WindowId};

impl Checkpoint {
    /// Its own plan's rollups have missed only what was too late for them.
    pub(super) fn seen_times(&self) -> SeenTimes {
        let times = self.plan.streams.iter().zip(&self.times).filter(|(_, span)| !span.is_empty());
        let missed = |id| self.missed.get(&id).cloned().unwrap_or_default();
        SeenTimes {
            taken: times.map(|(stream, &span)| (stream.name.clone(), span.into())).collect(),
            missed: self.plan.rollups.iter().map(|it| (it.id, missed(it.id))).collect(),
        }
    }
}

impl WindowStore {
    /// Adds the edits that bring the manifest up to what a checkpoint or a sender has seen.
    pub(super) fn note_seen_times(
        &self,
        seen: &SeenTimes,
        manifest: &Manifest,
        edits: &mut Vec<Edit>,
    ) {
        for (stream, times) in &seen.taken {
            let known = manifest.taken.as_ref().and_then(|taken| taken.get(stream));
            if known.is_none_or(|known| !known.hold(times)) {
                edits.push(Edit::Took { stream: stream.clone(), times: times.clone() });
            }
        }
        for (&id, stored) in &manifest.rollups {
            let all = || self.rollup(id).map(|rollup| taken_for(rollup, &seen.taken));
            let missed = seen.missed.get(&id).cloned().or_else(all);
            let news = missed.filter(|times| !stored.missed.hold(times));
            edits.extend(news.map(|times| Edit::Miss { rollup: id, times }));
        }
    }

    /// What a rollup has missed by entering the config only now.
    pub(super) fn missed_by_newcomer(&self, rollup: &Rollup, manifest: &Manifest) -> Spans {
        let taken = manifest.taken.as_ref().map(|taken| taken_for(rollup, taken));
        let mut missed = taken.unwrap_or_default();
        // Under a new `time`, the records that came before could belong to any earlier window.
        if self.former.iter().any(|former| former.meaning.dates_differently_from(&rollup.meaning))
            && let Some(latest) = missed.latest()
        {
            missed.add(Span(Nanos::MIN, latest));
        }
        missed
    }

    /// Notes that records of these times may have been acknowledged and are gone.
    pub fn note_loss(&self, times: Span) -> Result<(), Error> {
        let mut state = self.state();
        let mut manifest = state.manifest.clone();
        manifest.note_loss(times);
        state.replace(manifest)
    }
}

/// Has each window revised whose last revision called it complete, and which no longer is.
pub(super) fn review_misses(rollup: &Rollup, stored: &StoredRollup, edits: &mut Vec<Edit>) {
    for Span(first, last) in stored.missed.iter() {
        let begun = stored.windows.range(..=last).rev();
        for (&start, window) in begun.take_while(|(_, window)| window.end > first) {
            if window.revision > 0 && !window.changed && !window.lacks_events {
                let id = WindowId { start, rollup: rollup.id };
                edits.push(Edit::Add { id, end: window.end, sorted_run: None, rows: 0 });
            }
        }
    }
}

/// The times of all that a rollup's streams have taken.
fn taken_for(rollup: &Rollup, taken: &BTreeMap<String, Spans>) -> Spans {
    let mut all = Spans::default();
    let read = taken.iter().filter(|(stream, _)| rollup.meaning.reads(stream));
    read.for_each(|(_, times)| all.add_all(times));
    all
}
