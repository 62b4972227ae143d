//! Writes windows to one sink, singly or as a group.

use std::io::Read;

use bidtally_connector::{Part, Revision, SinkError, Target};
use bidtally_rollup::Totals;
use bidtally_state::Error;
use bidtally_state::manifest::{RestoredFrom, WindowId};
use bidtally_state::window_store::{PreparedRevision, WindowStore};
use bidtally_store::FileReader;

use super::{Failure, Publisher};

impl Publisher {
    /// Writes small windows together, and says of each whether the sink has it. The only error is
    /// [`Error::Fatal`].
    pub(super) fn publish_group(
        &mut self,
        window_store: &WindowStore,
        windows: &[WindowId],
    ) -> Result<Vec<bool>, Error> {
        // Any other error comes again with the first prepared revision.
        if let Err(fatal @ Error::Fatal(_)) = window_store.number(windows) {
            return Err(fatal);
        }
        let mut all_prepared = Vec::new();
        for (index, &id) in windows.iter().enumerate() {
            let mut prepared = match window_store.prepared_revision(self.index, id, 0) {
                Ok(Some(prepared)) => prepared,
                Err(fatal @ Error::Fatal(_)) => return Err(fatal),
                Ok(None) | Err(_) => continue,
            };
            prepared.changes = None;
            // The rows wait in memory, so that a group keeps no files open.
            match prepared.readers.drain(..).map(read_all).collect::<Option<Vec<_>>>() {
                Some(sorted_runs) => all_prepared.push((index, prepared, sorted_runs)),
                None => window_store.undelivered(self.index, id),
            }
        }
        let mut group = Vec::new();
        for (_, prepared, sorted_runs) in &all_prepared {
            let inputs =
                sorted_runs.iter().map(|sorted_run| Box::new(&sorted_run[..]) as _).collect();
            group.push((
                revision(window_store, prepared, false),
                Totals::new(prepared.rollup, inputs),
            ));
        }
        let written = match window_store.check_lease() {
            Ok(()) => self.sink.sink.write_group(&mut group),
            Err(_) => vec![false; group.len()],
        };
        let mut delivered = vec![false; windows.len()];
        for ((index, prepared, _), is_written) in all_prepared.iter().zip(written) {
            match is_written {
                true => window_store.delivered(self.index, prepared),
                false => window_store.undelivered(self.index, prepared.id),
            }
            delivered[*index] = is_written;
        }
        Ok(delivered)
    }

    pub(super) fn publish(
        &mut self,
        window_store: &WindowStore,
        id: WindowId,
    ) -> Result<(), Failure> {
        // Of a restored window, it is not known whether to replace until the sink has been asked.
        let (mut above, mut verdict) = (0, None);
        loop {
            let Some(mut prepared) = window_store.prepared_revision(self.index, id, above)? else {
                return Ok(());
            };
            let (is_empty, is_whole) = (prepared.readers.is_empty(), prepared.changes.is_none());
            // Having heard nothing is no reason to wipe out what someone else wrote.
            let replace =
                verdict.unwrap_or(self.replace && prepared.restored_from.is_empty()) && !is_empty;
            let may_be_own = verdict.is_none() && !prepared.restored_from.is_empty() && !is_empty;
            // Only a whole window can take the place of another.
            let written = self.write(window_store, &mut prepared, replace && is_whole);
            match written.inspect_err(|_| window_store.undelivered(self.index, id)) {
                Err(taken @ SinkError::Taken { revision, .. }) if may_be_own => {
                    match self.restored_from_in_sink(window_store, &prepared)? {
                        // The sink has what the backup has, and what was lost after it.
                        Some(it) if revision > it.revision && !it.has_grown => {}
                        it if self.replace || it.is_some_and(|it| revision <= it.revision) => {
                            (above, verdict) = (revision, Some(true));
                            continue;
                        }
                        _ => return Err(taken.into()),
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
                    window_store.renumber(id)?;
                    return Err(error.into());
                }
                Err(error) => return Err(error.into()),
                Ok(()) => {}
            }
            window_store.delivered(self.index, &prepared);
            return Ok(());
        }
    }

    /// Which of the folders that this one was restored from wrote the sink's window, if any did.
    fn restored_from_in_sink<'a>(
        &mut self,
        window_store: &WindowStore,
        prepared: &'a PreparedRevision,
    ) -> Result<Option<&'a RestoredFrom>, SinkError> {
        let (rollup, window) = (prepared.rollup, prepared.id.start);
        let part = window_store.part().unwrap_or(Part::WHOLE);
        for restored_from in &prepared.restored_from {
            let target = Target { rollup, window, writer: &restored_from.writer, part };
            match self.sink.sink.check(&target) {
                Ok(()) => return Ok(Some(restored_from)),
                Err(SinkError::Taken { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn write(
        &mut self,
        window_store: &WindowStore,
        prepared: &mut PreparedRevision,
        replace: bool,
    ) -> Result<(), SinkError> {
        window_store.check_lease().map_err(SinkError::Failed)?;
        let inputs = boxed(std::mem::take(&mut prepared.readers));
        let mut totals = match &mut prepared.changes {
            None => Totals::new(prepared.rollup, inputs),
            Some(changes) => {
                Totals::sifted(prepared.rollup, inputs, boxed(std::mem::take(changes)))
            }
        };
        let revision = revision(window_store, prepared, replace);
        self.sink.sink.write(&revision, &mut totals).map_err(|error| {
            let damage =
                totals.has_failed().then(|| window_store.find_damage(prepared.id)).flatten();
            damage.map_or(error, |damage| SinkError::Failed(damage.to_string()))
        })
    }
}

fn revision<'a>(
    window_store: &'a WindowStore,
    prepared: &'a PreparedRevision,
    replace: bool,
) -> Revision<'a> {
    let part = window_store.part().unwrap_or(Part::WHOLE);
    let target = Target {
        rollup: prepared.rollup,
        window: prepared.id.start,
        writer: window_store.writer(),
        part,
    };
    Revision {
        target,
        number: prepared.number,
        closed: prepared.closed,
        events: prepared.events,
        is_complete: !prepared.lacks_events,
        replace,
        is_whole: prepared.changes.is_none(),
        waiting_for: &prepared.waiting_for,
    }
}

fn read_all(mut reader: FileReader) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn boxed<'a>(readers: Vec<FileReader>) -> Vec<Box<dyn Read + Send + 'a>> {
    readers.into_iter().map(|reader| Box::new(reader) as _).collect()
}
