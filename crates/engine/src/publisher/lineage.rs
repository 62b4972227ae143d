//! Asks a sink for its revision before a window is first written to it after a start, so that a
//! data folder which was put back from a snapshot never publishes over what came after that.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Publisher;
use crate::catalog::{Unread, WindowId};
use crate::merger::Merger;
use crate::{Error, Holder, Part, SinkError, Stamp, Target};

impl Publisher {
    /// Says to go on and write the window, or else how its turn has ended.
    pub(super) fn vet(
        &mut self,
        merger: &Merger,
        id: WindowId,
    ) -> Result<ControlFlow<Result<(), SinkError>>, Error> {
        if let Some(unread) = merger.unread(self.index)
            && let Err(error) = self.read_back(merger, &unread)?
        {
            return Ok(ControlFlow::Break(Err(error)));
        }
        let Some((doubt, rollup)) = merger.doubt(self.index, id).zip(merger.rollup(id.rollup))
        else {
            return Ok(ControlFlow::Continue(()));
        };
        // To a writer with no name, every window is someone else's, so the sink says whose it is.
        let target = Target { rollup, window: id.start, writer: "", part: Part::WHOLE };
        let answer = match doubt.lost_revision {
            None => self.sink.sink.check(&target),
            Some(revision) => {
                let holder = Holder { writer: merger.writer().into(), ..Holder::default() };
                Err(SinkError::Taken { revision, place: merger.describe(id), holder })
            }
        };
        let is_lost = |revision| doubt.lost_revision.is_some() || Some(revision) > doubt.ceiling;
        let (revision, place, holder) = match answer {
            Err(SinkError::Taken { revision, place, holder })
                if holder.writer == merger.writer() && is_lost(revision) =>
            {
                (revision, place, Holder { is_own: true, ..holder })
            }
            Ok(()) | Err(SinkError::Taken { .. }) => {
                merger.vetted(self.index, id);
                return Ok(ControlFlow::Continue(()));
            }
            Err(error) => return Ok(ControlFlow::Break(Err(error))),
        };
        if !doubt.is_overtaken {
            merger.overtaken(self.index, id)?;
            tracing::warn!(
                "sink {}: {place} has the revision {revision}, which this data folder never gave \
                 out; it was put back from a copy, and lacks what was acknowledged after that",
                self.sink.name
            );
        }
        // A window that has not grown has no row that the sink lacks, so nothing is owed.
        let parcel = if doubt.has_grown { None } else { merger.parcel(self.index, id, 0)? };
        merger.undelivered(self.index, id);
        let has_grown = merger.doubt(self.index, id).is_some_and(|doubt| doubt.has_grown);
        if !has_grown {
            parcel.inspect(|parcel| merger.delivered(self.index, parcel));
            return Ok(ControlFlow::Break(Ok(())));
        }
        if self.replace {
            return merger.overrule(self.index, id, revision).map(ControlFlow::Continue);
        }
        Ok(ControlFlow::Break(Err(SinkError::Taken { revision, place, holder })))
    }

    /// Has the catalog note the windows that a lost history wrote to a topic.
    fn read_back(
        &mut self,
        merger: &Merger,
        unread: &Unread,
    ) -> Result<Result<(), SinkError>, Error> {
        let rollups = merger.rollups_fed(self.index).into_iter().filter_map(|id| merger.rollup(id));
        let rollups: BTreeMap<_, _> = rollups.map(|rollup| (&*rollup.name, rollup)).collect();
        let mut found = BTreeMap::<_, [u64; 2]>::new();
        let mut seen = |Stamp { rollup, window, writer, revision }: Stamp| {
            let is_original = unread.originals.iter().any(|original| original == writer);
            if let Some(rollup) = rollups.get(rollup)
                && (is_original || writer == merger.writer())
                && rollup.windows.containing(window).start == window
            {
                let highest = found.entry(WindowId { start: window, rollup: rollup.id });
                let highest = &mut highest.or_default()[usize::from(is_original)];
                *highest = revision.max(*highest);
            }
        };
        if let Err(error) = self.sink.sink.read_back(unread.since, &mut seen) {
            return Ok(Err(error));
        }
        if let lost @ 1.. = merger.note_read_back(self.index, &found)? {
            tracing::warn!(
                "sink {}: it has revisions that this data folder never gave out, of {lost} of its \
                 windows; it was put back from a copy, and lacks what was acknowledged after that",
                self.sink.name
            );
        }
        Ok(Ok(()))
    }
}
