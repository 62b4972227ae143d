//! Asks a sink for its revision before a window is first written to it after a start, so that a
//! data folder which was put back from a snapshot never publishes over what came after that.

use std::collections::BTreeMap;

use bidtally_connector::{Holder, Part, SinkError, Stamp, Target};
use bidtally_state::manifest::{Unread, WindowId};
use bidtally_state::window_store::WindowStore;

use super::{Failure, Publisher};

/// What becomes of a window once the sink has been asked about it.
pub(super) enum Verdict {
    Write,
    /// The sink already has all of the window's rows.
    Delivered,
}

/// A revision in a sink that this data folder never gave out.
struct Lost {
    revision: u64,
    place: String,
    holder: Holder,
}

impl Publisher {
    /// Says whether the window should be written. It fails if that would overwrite a lost history.
    pub(super) fn vet(
        &mut self,
        window_store: &WindowStore,
        id: WindowId,
    ) -> Result<Verdict, Failure> {
        let Some(Lost { revision, place, holder }) = self.ask(window_store, id)? else {
            return Ok(Verdict::Write);
        };
        // A window that has not grown has no row that the sink lacks, so nothing is owed.
        let has_grown = || window_store.doubt(self.index, id).is_some_and(|doubt| doubt.has_grown);
        let prepared =
            if has_grown() { None } else { window_store.prepared_revision(self.index, id, 0)? };
        window_store.undelivered(self.index, id);
        if !has_grown() {
            prepared.inspect(|prepared| window_store.delivered(self.index, prepared));
            return Ok(Verdict::Delivered);
        }
        if self.replace {
            window_store.overrule(self.index, id, revision)?;
            return Ok(Verdict::Write);
        }
        Err(SinkError::Taken { revision, place, holder }.into())
    }

    /// Asks about a witness, so that a lost history shows before anything is written. If the
    /// witness has one, every window is asked about, so that no query calls a short one complete.
    pub(super) fn look_for_lost_history(
        &mut self,
        window_store: &WindowStore,
        witness: WindowId,
    ) -> Result<(), Failure> {
        let sink = self.index;
        let is_unasked = |id| window_store.doubt(sink, id).is_some_and(|it| !it.is_overtaken);
        let mut windows = Vec::from_iter(Some(witness).filter(|&id| is_unasked(id)));
        while let Some(id) = windows.pop() {
            if self.ask(window_store, id)?.is_some() && id == witness {
                windows = window_store.windows_delivered(self.index);
                windows.retain(|&id| is_unasked(id));
            }
        }
        Ok(())
    }

    /// Asks the sink about a window, unless it has shown since this start that it has no later one.
    fn ask(&mut self, window_store: &WindowStore, id: WindowId) -> Result<Option<Lost>, Failure> {
        if let Some(unread) = window_store.unread(self.index) {
            self.read_back(window_store, &unread)?;
        }
        let Some((doubt, rollup)) =
            window_store.doubt(self.index, id).zip(window_store.rollup(id.rollup))
        else {
            return Ok(None);
        };
        if let Some(revision) = doubt.lost_revision {
            let holder = Holder { is_own: true, ..Holder::default() };
            return Ok(Some(Lost { revision, place: window_store.describe(id), holder }));
        }
        // To a writer with no name, every window is someone else's, so the sink says whose it is.
        let target = Target { rollup, window: id.start, writer: "", part: Part::WHOLE };
        let (revision, place, holder) = match self.sink.sink.check(&target) {
            Err(SinkError::Taken { revision, place, holder })
                if holder.writer == window_store.writer() && Some(revision) > doubt.ceiling =>
            {
                (revision, place, Holder { is_own: true, ..holder })
            }
            Ok(()) | Err(SinkError::Taken { .. }) => {
                window_store.vetted(self.index, id);
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        if !doubt.is_overtaken {
            window_store.overtaken(self.index, id)?;
            tracing::warn!(
                "sink {}: {place} has the revision {revision}, which this data folder never gave \
                 out; it was put back from a copy, and lacks what was acknowledged after that",
                self.sink.name
            );
        }
        Ok(Some(Lost { revision, place, holder }))
    }

    /// Has the manifest note the windows that a lost history wrote to a topic.
    fn read_back(&mut self, window_store: &WindowStore, unread: &Unread) -> Result<(), Failure> {
        let fed = window_store.rollups_fed(self.index);
        let rollups = fed.into_iter().filter_map(|id| window_store.rollup(id));
        let rollups: BTreeMap<_, _> = rollups.map(|rollup| (&*rollup.name, rollup)).collect();
        let mut found = BTreeMap::<_, [u64; 2]>::new();
        let mut seen = |Stamp { rollup, window, writer, revision }: Stamp| {
            let is_original = unread.originals.iter().any(|original| original == writer);
            if let Some(rollup) = rollups.get(rollup)
                && (is_original || writer == window_store.writer())
                && rollup.windows.containing(window).start == window
            {
                let highest = found.entry(WindowId { start: window, rollup: rollup.id });
                let highest = &mut highest.or_default()[usize::from(is_original)];
                *highest = revision.max(*highest);
            }
        };
        self.sink.sink.read_back(unread.since, &mut seen)?;
        if let lost @ 1.. = window_store.note_read_back(self.index, &found)? {
            tracing::warn!(
                "sink {}: it has revisions that this data folder never gave out, of {lost} of its \
                 windows; it was put back from a copy, and lacks what was acknowledged after that",
                self.sink.name
            );
        }
        Ok(())
    }
}
