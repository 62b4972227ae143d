//! The `files` source: new objects under a folder or a bucket's prefix.
//!
//! Each poll lists everything, and each object has a position of its own, so the order of names
//! means nothing. An object that has changed is read on only if it starts as it did.

mod objects;
mod position;
mod reading;
mod settings;

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use bidtally_connector::{Delivery, Inlet, Lag, Source, SourceError};
use bidtally_plan::ConfigError;

use super::Location;
use crate::{OpenSource, SourceOpening};
use objects::{Listing, Object, Objects, has_changed};
use position::Position;
use reading::{Fault, Outbox, Reading};
use settings::Settings;

const TROUBLES_SHOWN_MAX: usize = 3;

pub(crate) fn source(opening: &mut SourceOpening) -> Result<OpenSource, ConfigError> {
    opening.section.allow_only_declared()?;
    let location = Location::read(&mut opening.section)?;
    let settings = Settings::read(opening, matches!(location, Location::Folder(_)))?;
    let place = format!("files in {}", location.place());
    // With the glob or the endpoint in it, a change of either would count everything again.
    let identity = format!("files in {}", location.root());
    let source = FilesSource { settings, objects: Objects::new(location), unread: BTreeMap::new() };
    Ok(OpenSource { source: Box::new(source), place, identity })
}

struct FilesSource {
    settings: Settings,
    objects: Objects,
    /// The objects that the last poll found unfinished.
    unread: BTreeMap<String, Unread>,
}

struct Unread {
    version: String,
    /// When this version was first seen. A file's own time may come from another clock.
    since: Instant,
    /// What is wrong with this version. A restart tries it again, since the config may be at fault.
    fault: Option<String>,
    /// Whether a read of this version has failed before.
    has_failed: bool,
}

impl Unread {
    fn new(version: String) -> Self {
        Self { version, since: Instant::now(), fault: None, has_failed: false }
    }
}

impl Source for FilesSource {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.objects.reach().map_err(|error| self.cannot_list(&error))
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        // Catching up after an outage may take long, and is no failure.
        self.connect()?;
        inlet.report(None);
        loop {
            self.poll(&mut Outbox::new(inlet))?;
            inlet.pause(self.settings.poll_every)?;
        }
    }
}

impl FilesSource {
    fn poll(&mut self, outbox: &mut Outbox) -> Result<(), SourceError> {
        let keeps =
            |name: &str| self.settings.reads(name) || outbox.inlet.positions().contains_key(name);
        let listed = self.objects.list(&keeps, &|| outbox.heed_stop().is_ok());
        outbox.heed_stop()?;
        let listing = listed.map_err(|error| self.cannot_list(&error))?;
        self.note_missing(&listing, outbox)?;
        let queue = self.queue(&listing, outbox)?;
        outbox.send()?;

        let mut troubles = listing.gaps.clone();
        // The objects that wait, or could not be read just now.
        let mut left = Vec::new();
        for (index, &(name, object)) in queue.iter().enumerate() {
            let oldest = left.first().copied().unwrap_or(object);
            outbox.inlet.report_lag(lag(left.len() + queue.len() - index, Some(oldest)));
            if self.unread[name].since.elapsed() < self.settings.settle {
                left.push(object);
            } else if let Some(error) = self.read(name, object, outbox)? {
                left.push(object);
                troubles.push(format!("cannot read {}: {error}", self.objects.show(name)));
                // If the whole store is down, the rest would each take as long to fail.
                outbox.send()?;
                self.connect()?;
            }
        }
        outbox.send()?;
        outbox.inlet.report_lag(lag(left.len(), left.first().copied()));
        troubles.extend(self.unread.values().filter_map(|unread| unread.fault.clone()));
        outbox.inlet.report(summary(troubles));
        Ok(())
    }

    /// The objects with something to read, oldest first.
    fn queue<'a>(
        &mut self,
        listing: &'a Listing,
        outbox: &mut Outbox,
    ) -> Result<Vec<(&'a str, &'a Object)>, SourceError> {
        let (mut before, mut queue) = (std::mem::take(&mut self.unread), Vec::new());
        for (name, object) in &listing.objects {
            let version = object.version();
            let known = stored(outbox, name).and_then(Result::ok);
            if let Some(known) = known.filter(|known| known.version == version) {
                let (is_done, seen) =
                    (known.done, Position { gone: None, home: object.home, ..known.clone() });
                if seen != known {
                    self.store(name, Some(seen), outbox)?;
                }
                if is_done {
                    continue;
                }
            }
            if object.size == 0 || !self.settings.reads(name) {
                continue;
            }
            let unread = before.remove(name).filter(|unread| unread.version == version);
            let unread = unread.unwrap_or_else(|| Unread::new(version));
            if unread.fault.is_none() {
                queue.push((name.as_str(), object));
            }
            self.unread.insert(name.clone(), unread);
        }
        queue.sort_by_key(|(_, object)| object.modified);
        Ok(queue)
    }

    /// Gives the failure, if another try may mend it.
    fn read(
        &mut self,
        name: &str,
        object: &Object,
        outbox: &mut Outbox,
    ) -> Result<Option<io::Error>, SourceError> {
        let reading = Reading { settings: &self.settings, objects: &self.objects, name, object };
        let known = stored(outbox, name).transpose().map_err(Fault::Content);
        match known.and_then(|known| reading.read(known.as_ref(), outbox)) {
            Ok(()) => {}
            Err(Fault::Engine(error)) => return Err(error),
            Err(Fault::Io(error)) => {
                let unread = self.unread.get_mut(name);
                let is_repeat =
                    unread.is_some_and(|it| std::mem::replace(&mut it.has_failed, true));
                // An object that has just changed or gone is for the next listing to sort out.
                return Ok((is_repeat || !has_changed(&error)).then_some(error));
            }
            Err(Fault::Content(cause)) => {
                let fault = format!("{}: {cause}", self.objects.show(name));
                tracing::warn!("{fault}; it is left until it changes");
                self.unread.entry(name.into()).and_modify(|unread| unread.fault = Some(fault));
            }
        }
        Ok(None)
    }

    /// Marks the objects that are gone, and forgets those that have stayed so.
    fn note_missing(&self, listing: &Listing, outbox: &mut Outbox) -> Result<(), SourceError> {
        let now = jiff::Timestamp::now().as_millisecond();
        let names = outbox.inlet.positions().keys();
        let missing: Vec<_> =
            names.filter(|name| !listing.objects.contains_key(*name)).cloned().collect();
        // An empty listing is also what a wrong endpoint or a bare mount point gives.
        let is_trusted = listing.gaps.is_empty() && !listing.objects.is_empty();
        for name in missing {
            let Some(Ok(known)) = stored(outbox, &name) else { continue };
            let Some(gone) = known.gone else {
                self.store(&name, Some(Position { gone: Some(now), ..known }), outbox)?;
                continue;
            };
            let gone_for = Duration::from_millis(now.saturating_sub(gone).try_into().unwrap_or(0));
            if is_trusted
                && gone_for >= self.settings.forget_after
                && self.objects.is_mounted(&name, known.home)
            {
                self.store(&name, None, outbox)?;
            }
        }
        Ok(())
    }

    fn store(
        &self,
        name: &str,
        position: Option<Position>,
        outbox: &mut Outbox,
    ) -> Result<(), SourceError> {
        let mut delivery = Delivery::new(self.settings.stream_index);
        match position {
            Some(position) => delivery.set_position(name, position.to_text()),
            None => delivery.forget(name),
        }
        outbox.push(delivery, 0)
    }

    fn cannot_list(&self, error: &io::Error) -> SourceError {
        SourceError::Failed(format!("cannot list {}: {error}", self.objects.show("")))
    }
}

fn stored(outbox: &Outbox, name: &str) -> Option<Result<Position, String>> {
    outbox.inlet.positions().get(name).map(|text| Position::parse(text))
}

fn lag(objects: usize, oldest: Option<&Object>) -> Lag {
    let age = oldest.and_then(|object| SystemTime::now().duration_since(object.modified).ok());
    Lag { items: Some(objects as u64), seconds: Some(age.unwrap_or_default().as_secs_f64()) }
}

fn summary(mut troubles: Vec<String>) -> Option<String> {
    if troubles.len() > TROUBLES_SHOWN_MAX {
        let more = troubles.split_off(TROUBLES_SHOWN_MAX).len();
        troubles.push(format!("and {more} more"));
    }
    (!troubles.is_empty()).then(|| troubles.join("; "))
}
