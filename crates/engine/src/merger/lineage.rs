//! Notes what sinks answer when they are asked for revisions that this folder never gave out.

use super::Merger;
use crate::Error;
use crate::catalog::{Edit, Span, Urgency, Vetting, WindowId};

impl Merger {
    /// What the sink with this index must be asked before it is sent the window, if anything. The
    /// result has a ceiling.
    pub fn doubt(&self, sink: usize, id: WindowId) -> Option<Vetting> {
        let state = self.state();
        // A partition's revisions follow its offsets, which no restore takes back.
        let stored =
            state.catalog.rollups.get(&id.rollup).filter(|_| state.catalog.inbox.is_none())?;
        let vetting = stored.windows.get(&id.start)?.vetting(state.feeds[sink].subscriber.id);
        Some(Vetting { ceiling: Some(vetting.ceiling?.max(stored.revision_floor)), ..vetting })
    }

    /// Notes that the sink holds nothing above its ceiling. The next parcel makes that durable.
    pub fn vetted(&self, sink: usize, id: WindowId) {
        let mut state = self.state();
        let sink = state.feeds[sink].subscriber.id;
        state.note(Edit::Vet { id, sink, above: 0 });
    }

    /// Notes that the sink holds a revision from a lost history, whose events the window may lack.
    pub fn overtaken(&self, sink: usize, id: WindowId) -> Result<(), Error> {
        let mut state = self.state();
        let Some(end) = state.catalog.window(id).map(|window| window.end) else { return Ok(()) };
        let edits = vec![
            Edit::Overtake { id, sink: state.feeds[sink].subscriber.id },
            Edit::Miss { rollup: id.rollup, times: Span(id.start, end - 1).into() },
        ];
        self.write(&mut state, edits, None, Urgency::Usual)
    }

    /// Has the window's next revision take the place of the sink's, which is numbered `above`.
    pub fn overrule(&self, sink: usize, id: WindowId, above: u64) -> Result<(), Error> {
        let mut state = self.state();
        let Some(end) = state.catalog.window(id).map(|window| window.end) else { return Ok(()) };
        let edits = vec![
            Edit::Add { id, end, piece: None, rows: 0 },
            Edit::Vet { id, sink: state.feeds[sink].subscriber.id, above },
        ];
        self.write(&mut state, edits, None, Urgency::Usual)
    }
}
