//! Decides which windows a sink is due, and numbers their revisions.

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_store::FileReader;

use super::compact::FAN_IN_MAX;
use super::{Merger, nanos};
use crate::Error;
use crate::catalog::{Delivery, Edit, Urgency, Window, WindowId};
use crate::segments::Opener;

/// Which windows to publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    /// Those that `delay` and `revise_every` allow.
    Timely,
    /// All that have ended.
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
    /// Its rows are these, merged.
    pub readers: Vec<FileReader>,
    through: Nanos,
}

impl Merger {
    /// The windows that the sink with this index should be sent now, oldest first.
    pub fn due(&self, sink: usize, scope: Scope) -> Vec<WindowId> {
        let state = self.state();
        let feed = &state.feeds[sink];
        let is_due = |&id: &WindowId| {
            let (window, rollup) = (state.catalog.window(id), self.rollup(id.rollup));
            window.zip(rollup).is_some_and(|(window, rollup)| {
                is_due(rollup, window, feed.subscriber.id, state.through, scope)
            })
        };
        feed.owed.iter().copied().filter(is_due).collect()
    }

    /// The window as it is now, under a number that is higher than `above`.
    pub fn parcel(&self, id: WindowId, above: u64) -> Result<Option<Parcel<'_>>, Error> {
        let Some(rollup) = self.rollup(id.rollup) else { return Ok(None) };
        loop {
            let mut state = self.state();
            let Some(window) = state.catalog.window(id) else { return Ok(None) };
            if window.pieces.len() > FAN_IN_MAX {
                drop(state);
                self.narrow(id, rollup)?;
                continue;
            }
            let readers = Opener::new(&self.segments).readers(&window.pieces)?;
            let (mut number, mut closed, through) = (window.revision, window.closed, state.through);
            let has_ended = window.end <= through;
            if window.changed || (has_ended && !closed) || number <= above {
                let floor = state.catalog.rollups[&id.rollup].revision_floor;
                (number, closed) = (number.max(above).max(floor).saturating_add(1), has_ended);
                let edit = Edit::Revise { id, revision: number, closed };
                self.write(&mut state, vec![edit], None, Urgency::Usual)?;
            }
            return Ok(Some(Parcel { id, rollup, number, closed, readers, through }));
        }
    }

    /// Notes that the sink with this index has a parcel.
    pub fn delivered(&self, sink: usize, parcel: &Parcel) {
        let mut state = self.state();
        let (id, sink_id) = (parcel.id, state.feeds[sink].subscriber.id);
        let delivery = Delivery { sink: sink_id, revision: parcel.number, through: parcel.through };
        state.note(Edit::Deliver { id, delivery });
        if state.catalog.window(id).is_none_or(|w| w.closed && !w.is_ahead_of(sink_id)) {
            state.feeds[sink].owed.remove(&id);
        }
    }
}

fn is_due(rollup: &Rollup, window: &Window, sink: u64, through: Nanos, scope: Scope) -> bool {
    let has_ended = window.end <= through;
    if !window.is_ahead_of(sink) && (window.closed || !has_ended) {
        return false;
    }
    let ripe = window.end.saturating_add(nanos(rollup.delay));
    // A flush before the window was ripe does not hold back its proper publication.
    let has_rested = window.delivery(sink).is_none_or(|last| {
        last.through < ripe || through.abs_diff(last.through) >= nanos(rollup.revise_every) as u64
    });
    match scope {
        Scope::Timely => ripe <= through && has_rested,
        Scope::Ended => has_ended,
        Scope::Everything => true,
    }
}
