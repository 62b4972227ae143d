//! Notes what sinks answer when they are asked for revisions that this folder never gave out.

use std::collections::BTreeMap;

use super::WindowStore;
use crate::Error;
use crate::manifest::{Edit, RevisionCheck, Span, Unread, Urgency, WindowId};

impl WindowStore {
    /// What the sink with this index must be asked before it is sent the window, if anything. The
    /// result has a ceiling.
    pub fn doubt(&self, sink: usize, id: WindowId) -> Option<RevisionCheck> {
        let state = self.state();
        // A partition's revisions follow its offsets, which no restore takes back.
        let stored = state
            .manifest
            .rollups
            .get(&id.rollup)
            .filter(|_| !state.manifest.role().is_partition())?;
        let revision_check =
            stored.windows.get(&id.start)?.revision_check(state.feeds[sink].subscriber.id);
        Some(RevisionCheck {
            ceiling: Some(revision_check.ceiling?.max(stored.revision_floor)),
            ..revision_check
        })
    }

    /// Notes that the sink holds nothing above its ceiling. The next prepared revision makes that
    /// durable.
    pub fn vetted(&self, sink: usize, id: WindowId) {
        let mut state = self.state();
        let sink = state.feeds[sink].subscriber.id;
        state.note(Edit::Vet { id, sink, above: 0 });
    }

    /// Notes that the sink holds a revision from a lost history, whose events the window may lack.
    pub fn overtaken(&self, sink: usize, id: WindowId) -> Result<(), Error> {
        let mut state = self.state();
        let Some(end) = state.manifest.window(id).map(|window| window.end) else { return Ok(()) };
        let edits = vec![
            Edit::Overtake { id, sink: state.feeds[sink].subscriber.id, lost_revision: None },
            Edit::Miss { rollup: id.rollup, times: Span(id.start, end - 1).into() },
        ];
        self.write(&mut state, edits, None, Urgency::Usual)
    }

    /// What has yet to be read back of the sink with this index.
    pub fn unread(&self, sink: usize) -> Option<Unread> {
        let state = self.state();
        state.manifest.unread.get(&state.feeds[sink].subscriber.id).cloned()
    }

    /// Notes the highest revisions that were read back from a sink, of this folder and then of its
    /// originals. Says how many of those windows come from a lost history.
    pub fn note_read_back(
        &self,
        sink: usize,
        found: &BTreeMap<WindowId, [u64; 2]>,
    ) -> Result<usize, Error> {
        let mut state = self.state();
        let sink = state.feeds[sink].subscriber.id;
        let (mut edits, mut lost) = (vec![Edit::ReadBack { sink }], 0);
        for (&id, &[own, originals]) in found {
            let stored = state.manifest.rollups.get(&id.rollup);
            let Some((stored, rollup)) = stored.zip(self.rollup(id.rollup)) else { continue };
            let (end, window) = (rollup.windows.end_of(id.start), stored.windows.get(&id.start));
            let revision_check = window.map(|window| window.revision_check(sink));
            let Some(ceiling) = revision_check.map_or(Some(0), |it| it.ceiling) else { continue };
            let is_lost = own > ceiling.max(stored.revision_floor) || originals > ceiling;
            if !is_lost || stored.has_expired(id.start, end) {
                continue;
            }
            let earlier = revision_check.and_then(|it| it.lost_revision);
            edits.extend(window.is_none().then_some(Edit::Add {
                id,
                end,
                sorted_run: None,
                rows: 0,
            }));
            edits.extend([
                Edit::Overtake { id, sink, lost_revision: earlier.max(Some(own.max(originals))) },
                Edit::Miss { rollup: id.rollup, times: Span(id.start, end - 1).into() },
            ]);
            lost += 1;
        }
        self.write(&mut state, edits, None, Urgency::Usual).map(|()| lost)
    }

    /// Has the window's next revision take the place of the sink's, which is numbered `above`.
    pub fn overrule(&self, sink: usize, id: WindowId, above: u64) -> Result<(), Error> {
        let mut state = self.state();
        let Some(end) = state.manifest.window(id).map(|window| window.end) else { return Ok(()) };
        let edits = vec![
            Edit::Add { id, end, sorted_run: None, rows: 0 },
            Edit::Vet { id, sink: state.feeds[sink].subscriber.id, above },
        ];
        self.write(&mut state, edits, None, Urgency::Usual)
    }
}
