//! Writes windows to one sink, singly or as a group.

use std::io::Read;

use bidtally_connector::{Part, Revision, SinkError, Target};
use bidtally_rollup::Totals;
use bidtally_state::Error;
use bidtally_state::catalog::{Forebear, WindowId};
use bidtally_state::merger::{Merger, Parcel};
use bidtally_store::FileReader;

use super::Publisher;

impl Publisher {
    /// Writes small windows together, and says of each whether the sink has it. The only error is
    /// [`Error::Fatal`].
    pub(super) fn publish_group(
        &mut self,
        merger: &Merger,
        windows: &[WindowId],
    ) -> Result<Vec<bool>, Error> {
        // Any other error comes again with the first parcel.
        if let Err(fatal @ Error::Fatal(_)) = merger.number(windows) {
            return Err(fatal);
        }
        let mut parcels = Vec::new();
        for (index, &id) in windows.iter().enumerate() {
            let mut parcel = match merger.parcel(self.index, id, 0) {
                Ok(Some(parcel)) => parcel,
                Err(fatal @ Error::Fatal(_)) => return Err(fatal),
                Ok(None) | Err(_) => continue,
            };
            parcel.changes = None;
            // The rows wait in memory, so that a group keeps no files open.
            match parcel.readers.drain(..).map(read_all).collect::<Option<Vec<_>>>() {
                Some(pieces) => parcels.push((index, parcel, pieces)),
                None => merger.undelivered(self.index, id),
            }
        }
        let mut group = Vec::new();
        for (_, parcel, pieces) in &parcels {
            let inputs = pieces.iter().map(|piece| Box::new(&piece[..]) as _).collect();
            group.push((revision(merger, parcel, false), Totals::new(parcel.rollup, inputs)));
        }
        let written = match merger.check_tenure() {
            Ok(()) => self.sink.sink.write_group(&mut group),
            Err(_) => vec![false; group.len()],
        };
        let mut delivered = vec![false; windows.len()];
        for ((index, parcel, _), is_written) in parcels.iter().zip(written) {
            match is_written {
                true => merger.delivered(self.index, parcel),
                false => merger.undelivered(self.index, parcel.id),
            }
            delivered[*index] = is_written;
        }
        Ok(delivered)
    }

    pub(super) fn publish(
        &mut self,
        merger: &Merger,
        id: WindowId,
    ) -> Result<Result<(), SinkError>, Error> {
        // Of a restored window, it is not known whether to replace until the sink has been asked.
        let (mut above, mut verdict) = (0, None);
        loop {
            let Some(mut parcel) = merger.parcel(self.index, id, above)? else { return Ok(Ok(())) };
            let (is_empty, is_whole) = (parcel.readers.is_empty(), parcel.changes.is_none());
            // Having heard nothing is no reason to wipe out what someone else wrote.
            let replace =
                verdict.unwrap_or(self.replace && parcel.forebears.is_empty()) && !is_empty;
            let may_be_own = verdict.is_none() && !parcel.forebears.is_empty() && !is_empty;
            // Only a whole window can take the place of another.
            let written = self.write(merger, &mut parcel, replace && is_whole);
            match written.inspect_err(|_| merger.undelivered(self.index, id)) {
                Err(taken @ SinkError::Taken { revision, .. }) if may_be_own => {
                    match self.forebear_in_sink(merger, &parcel) {
                        Err(error) => return Ok(Err(error)),
                        // The sink has what the backup has, and what was lost after it.
                        Ok(Some(it)) if revision > it.revision && !it.has_grown => {}
                        Ok(it) if self.replace || it.is_some_and(|it| revision <= it.revision) => {
                            (above, verdict) = (revision, Some(true));
                            continue;
                        }
                        Ok(_) => return Ok(Err(taken)),
                    }
                }
                Err(SinkError::Taken { .. }) if replace && !is_whole => continue,
                Err(SinkError::Taken { revision, .. }) if replace && above == 0 && revision > 0 => {
                    above = revision;
                    continue;
                }
                Err(SinkError::Taken { .. }) if is_empty => {}
                Err(error @ SinkError::Superseded { .. }) => {
                    // The next try is numbered from the partition's offset by then, and no higher.
                    merger.renumber(id)?;
                    return Ok(Err(error));
                }
                Err(error) => return Ok(Err(error)),
                Ok(()) => {}
            }
            merger.delivered(self.index, &parcel);
            return Ok(Ok(()));
        }
    }

    /// Which of the folders that this one was restored from wrote the sink's window, if any did.
    fn forebear_in_sink<'a>(
        &mut self,
        merger: &Merger,
        parcel: &'a Parcel,
    ) -> Result<Option<&'a Forebear>, SinkError> {
        let (rollup, window) = (parcel.rollup, parcel.id.start);
        let part = merger.part().unwrap_or(Part::WHOLE);
        for forebear in &parcel.forebears {
            match self.sink.sink.check(&Target { rollup, window, writer: &forebear.writer, part }) {
                Ok(()) => return Ok(Some(forebear)),
                Err(SinkError::Taken { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn write(
        &mut self,
        merger: &Merger,
        parcel: &mut Parcel,
        replace: bool,
    ) -> Result<(), SinkError> {
        merger.check_tenure().map_err(SinkError::Failed)?;
        let inputs = boxed(std::mem::take(&mut parcel.readers));
        let mut totals = match &mut parcel.changes {
            None => Totals::new(parcel.rollup, inputs),
            Some(changes) => Totals::sifted(parcel.rollup, inputs, boxed(std::mem::take(changes))),
        };
        let revision = revision(merger, parcel, replace);
        self.sink.sink.write(&revision, &mut totals).map_err(|error| {
            let damage = totals.has_failed().then(|| merger.find_damage(parcel.id)).flatten();
            damage.map_or(error, |damage| SinkError::Failed(damage.to_string()))
        })
    }
}

fn revision<'a>(merger: &'a Merger, parcel: &'a Parcel, replace: bool) -> Revision<'a> {
    let part = merger.part().unwrap_or(Part::WHOLE);
    let target =
        Target { rollup: parcel.rollup, window: parcel.id.start, writer: merger.writer(), part };
    Revision {
        target,
        number: parcel.number,
        closed: parcel.closed,
        events: parcel.events,
        is_complete: !parcel.lacks_events,
        replace,
        is_whole: parcel.changes.is_none(),
        waiting_for: &parcel.waiting_for,
    }
}

fn read_all(mut reader: FileReader) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn boxed<'a>(readers: Vec<FileReader>) -> Vec<Box<dyn Read + Send + 'a>> {
    readers.into_iter().map(|reader| Box::new(reader) as _).collect()
}
