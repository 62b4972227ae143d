//! Writes windows to one sink, singly or as a group.

use std::io::Read;

use bidtally_connector::{Part, Revision, SinkError, Target};
use bidtally_rollup::Totals;
use bidtally_state::Error;
use bidtally_state::manifest::{RestoredFrom, WindowId};
use bidtally_state::window_store::{PreparedRevision, WindowStore};
use bidtally_store::FileReader;

use super::Publisher;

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
        let mut prepared_revisions = Vec::new();
        for (index, &id) in windows.iter().enumerate() {
            let mut prepared_revision = match window_store.prepared_revision(self.index, id, 0) {
                Ok(Some(prepared_revision)) => prepared_revision,
                Err(fatal @ Error::Fatal(_)) => return Err(fatal),
                Ok(None) | Err(_) => continue,
            };
            prepared_revision.changes = None;
            // The rows wait in memory, so that a group keeps no files open.
            match prepared_revision.readers.drain(..).map(read_all).collect::<Option<Vec<_>>>() {
                Some(sorted_runs) => {
                    prepared_revisions.push((index, prepared_revision, sorted_runs))
                }
                None => window_store.undelivered(self.index, id),
            }
        }
        let mut group = Vec::new();
        for (_, prepared_revision, sorted_runs) in &prepared_revisions {
            let inputs =
                sorted_runs.iter().map(|sorted_run| Box::new(&sorted_run[..]) as _).collect();
            group.push((
                revision(window_store, prepared_revision, false),
                Totals::new(prepared_revision.rollup, inputs),
            ));
        }
        let written = match window_store.check_lease() {
            Ok(()) => self.sink.sink.write_group(&mut group),
            Err(_) => vec![false; group.len()],
        };
        let mut delivered = vec![false; windows.len()];
        for ((index, prepared_revision, _), is_written) in prepared_revisions.iter().zip(written) {
            match is_written {
                true => window_store.delivered(self.index, prepared_revision),
                false => window_store.undelivered(self.index, prepared_revision.id),
            }
            delivered[*index] = is_written;
        }
        Ok(delivered)
    }

    pub(super) fn publish(
        &mut self,
        window_store: &WindowStore,
        id: WindowId,
    ) -> Result<Result<(), SinkError>, Error> {
        // Of a restored window, it is not known whether to replace until the sink has been asked.
        let (mut above, mut verdict) = (0, None);
        loop {
            let Some(mut prepared_revision) =
                window_store.prepared_revision(self.index, id, above)?
            else {
                return Ok(Ok(()));
            };
            let (is_empty, is_whole) =
                (prepared_revision.readers.is_empty(), prepared_revision.changes.is_none());
            // Having heard nothing is no reason to wipe out what someone else wrote.
            let replace = verdict
                .unwrap_or(self.replace && prepared_revision.restored_from.is_empty())
                && !is_empty;
            let may_be_own =
                verdict.is_none() && !prepared_revision.restored_from.is_empty() && !is_empty;
            // Only a whole window can take the place of another.
            let written = self.write(window_store, &mut prepared_revision, replace && is_whole);
            match written.inspect_err(|_| window_store.undelivered(self.index, id)) {
                Err(taken @ SinkError::Taken { revision, .. }) if may_be_own => {
                    match self.restored_from_in_sink(window_store, &prepared_revision) {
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
                    window_store.renumber(id)?;
                    return Ok(Err(error));
                }
                Err(error) => return Ok(Err(error)),
                Ok(()) => {}
            }
            window_store.delivered(self.index, &prepared_revision);
            return Ok(Ok(()));
        }
    }

    /// Which of the folders that this one was restored from wrote the sink's window, if any did.
    fn restored_from_in_sink<'a>(
        &mut self,
        window_store: &WindowStore,
        prepared_revision: &'a PreparedRevision,
    ) -> Result<Option<&'a RestoredFrom>, SinkError> {
        let (rollup, window) = (prepared_revision.rollup, prepared_revision.id.start);
        let part = window_store.part().unwrap_or(Part::WHOLE);
        for restored_from in &prepared_revision.restored_from {
            match self.sink.sink.check(&Target {
                rollup,
                window,
                writer: &restored_from.writer,
                part,
            }) {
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
        prepared_revision: &mut PreparedRevision,
        replace: bool,
    ) -> Result<(), SinkError> {
        window_store.check_lease().map_err(SinkError::Failed)?;
        let inputs = boxed(std::mem::take(&mut prepared_revision.readers));
        let mut totals = match &mut prepared_revision.changes {
            None => Totals::new(prepared_revision.rollup, inputs),
            Some(changes) => {
                Totals::sifted(prepared_revision.rollup, inputs, boxed(std::mem::take(changes)))
            }
        };
        let revision = revision(window_store, prepared_revision, replace);
        self.sink.sink.write(&revision, &mut totals).map_err(|error| {
            let damage = totals
                .has_failed()
                .then(|| window_store.find_damage(prepared_revision.id))
                .flatten();
            damage.map_or(error, |damage| SinkError::Failed(damage.to_string()))
        })
    }
}

fn revision<'a>(
    window_store: &'a WindowStore,
    prepared_revision: &'a PreparedRevision,
    replace: bool,
) -> Revision<'a> {
    let part = window_store.part().unwrap_or(Part::WHOLE);
    let target = Target {
        rollup: prepared_revision.rollup,
        window: prepared_revision.id.start,
        writer: window_store.writer(),
        part,
    };
    Revision {
        target,
        number: prepared_revision.number,
        closed: prepared_revision.closed,
        events: prepared_revision.events,
        is_complete: !prepared_revision.lacks_events,
        replace,
        is_whole: prepared_revision.changes.is_none(),
        waiting_for: &prepared_revision.waiting_for,
    }
}

fn read_all(mut reader: FileReader) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn boxed<'a>(readers: Vec<FileReader>) -> Vec<Box<dyn Read + Send + 'a>> {
    readers.into_iter().map(|reader| Box::new(reader) as _).collect()
}
