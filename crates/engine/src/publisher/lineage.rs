//! Asks a sink for its revision before a window is first written to it after a start, so that a
//! data folder which was put back from a snapshot never publishes over what came after that.

use std::ops::ControlFlow;

use super::Publisher;
use crate::catalog::WindowId;
use crate::merger::Merger;
use crate::{Error, Holder, Part, SinkError, Target};

impl Publisher {
    /// Says to go on and write the window, or else how its turn has ended.
    pub(super) fn vet(
        &mut self,
        merger: &Merger,
        id: WindowId,
    ) -> Result<ControlFlow<Result<(), SinkError>>, Error> {
        let Some((doubt, rollup)) = merger.doubt(self.index, id).zip(merger.rollup(id.rollup))
        else {
            return Ok(ControlFlow::Continue(()));
        };
        // To a writer with no name, every window is someone else's, so the sink says whose it is.
        let target = Target { rollup, window: id.start, writer: "", part: Part::WHOLE };
        let (revision, place, holder) = match self.sink.sink.check(&target) {
            Err(SinkError::Taken { revision, place, holder })
                if holder.writer == merger.writer() && Some(revision) > doubt.ceiling =>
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
}
