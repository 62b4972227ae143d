//! Feeds one sink the windows that it is due.

use std::io::Read;

use bidtally_rollup::Totals;
use bidtally_store::FileReader;

use super::{Publisher, Shortfall};
use crate::catalog::{Forebear, WindowId};
use crate::merger::{Merger, Parcel, Scope};
use crate::{Error, Part, Revision, SinkError, Target};

/// A pass gives up after this many, since the sink is then most likely down.
const FAILURES_PER_PASS_MAX: usize = 3;

impl Publisher {
    /// Has the next pass look again at windows that were taken, in case they have been cleared.
    pub fn retry_taken(&mut self) {
        for id in std::mem::take(&mut self.taken).into_keys() {
            self.failures.insert(id, 1);
        }
    }

    /// Sends each window that is due, once. The only error is [`Error::Fatal`].
    pub fn pass(&mut self, merger: &Merger, scope: Scope) -> Result<Shortfall, Error> {
        let mut due = merger.due(self.index, scope);
        if self.has_repairs() {
            due.retain(|id| !self.audit.damaged.contains(id));
            due.extend(&self.audit.damaged);
        }
        self.send(merger, due)
    }

    /// As a timely pass, less the windows that have been failing.
    pub fn pass_without_retries(&mut self, merger: &Merger) -> Result<Shortfall, Error> {
        let mut due = merger.due(self.index, Scope::Timely);
        due.retain(|id| !self.failures.contains_key(id));
        self.send(merger, due)
    }

    fn send(&mut self, merger: &Merger, mut due: Vec<WindowId>) -> Result<Shortfall, Error> {
        due.retain(|id| !self.taken.contains_key(id));
        due.sort_by_key(|id| self.failures.get(id).copied());
        let mut failures = Vec::new();
        for id in due {
            let failure = match self.publish(merger, id) {
                Ok(Ok(())) => {
                    self.failures.remove(&id);
                    if merger.part().is_some() {
                        self.audit.note_delivery(id);
                    }
                    continue;
                }
                Ok(Err(taken @ SinkError::Taken { .. })) => {
                    if self.failures.remove(&id).is_none() {
                        tracing::error!("sink {}: {taken}", self.sink.name);
                    }
                    self.audit.damaged.remove(&id);
                    self.taken.insert(id, taken.to_string());
                    continue;
                }
                Ok(Err(failure)) => failure.to_string(),
                Err(fatal @ Error::Fatal(_)) => return Err(fatal),
                Err(error) => error.to_string(),
            };
            *self.failures.entry(id).or_default() += 1;
            failures.push(format!("{}: {failure}", merger.describe(id)));
            if failures.len() == FAILURES_PER_PASS_MAX {
                break;
            }
        }
        let taken = self.taken.values().cloned().collect();
        Ok(Shortfall { failure: failures.into_iter().next(), taken })
    }

    fn publish(&mut self, merger: &Merger, id: WindowId) -> Result<Result<(), SinkError>, Error> {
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
        let part = merger.part().unwrap_or(Part::WHOLE);
        let target = Target {
            rollup: parcel.rollup,
            window: parcel.id.start,
            writer: merger.writer(),
            part,
        };
        let revision = Revision {
            target,
            number: parcel.number,
            closed: parcel.closed,
            events: parcel.events,
            is_complete: !parcel.lacks_events,
            replace,
            is_whole: parcel.changes.is_none(),
            waiting_for: &parcel.waiting_for,
        };
        let inputs = boxed(std::mem::take(&mut parcel.readers));
        let mut totals = match parcel.changes.take() {
            None => Totals::new(parcel.rollup, inputs),
            Some(changes) => Totals::sifted(parcel.rollup, inputs, boxed(changes)),
        };
        self.sink.sink.write(&revision, &mut totals).map_err(|error| {
            let damage = totals.has_failed().then(|| merger.find_damage(parcel.id)).flatten();
            damage.map_or(error, |damage| SinkError::Failed(damage.to_string()))
        })
    }
}

fn boxed<'a>(readers: Vec<FileReader>) -> Vec<Box<dyn Read + Send + 'a>> {
    readers.into_iter().map(|reader| Box::new(reader) as _).collect()
}
