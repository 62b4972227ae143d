//! Does all of a shard's work on the caller's thread, as recovery does.

use std::io;

use bidtally_ledger::Time;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::Writer;

use super::events::{Events, SLICE_BYTES};
use super::{Operator, Shard};
use crate::worker::Blocker;

/// A shard, with the disk side of its log.
pub struct Inline<O> {
    pub shard: Shard<O>,
    pub writer: Writer,
    pub folder: Folder,
}

impl<O: Operator> Inline<O> {
    pub fn sync(&mut self) -> Result<(), Error> {
        while let Some(batch) = self.shard.log.take_batch() {
            let done = self.writer.write(batch).map_err(Error::not_durable)?;
            self.shard.is_short_of_disk = done.no_room().is_some();
            self.shard.log.finish_batch(done);
        }
        Ok(())
    }

    /// Commits the rows so far and, if that is asked for or needed, the state.
    pub fn commit(&mut self, window_store: &WindowStore, wants_state: bool) -> Result<(), Error> {
        self.shard.settle()?;
        self.sync()?;
        let Some(mut job) = self.shard.begin_job(wants_state) else { return Ok(()) };
        job.run(window_store, &self.folder)?;
        self.shard.finish_job(&job);
        Ok(())
    }

    /// Clears the way for a record of this size.
    pub fn make_way(&mut self, window_store: &WindowStore, body_bytes: usize) -> Result<(), Error> {
        match self.shard.blocker(body_bytes) {
            None => return Ok(()),
            Some(Blocker::Tables) => self.commit(window_store, false)?,
            Some(_) => self.sync()?,
        }
        match self.shard.blocker(body_bytes) {
            None => Ok(()),
            Some(Blocker::Tables) => self.commit(window_store, false),
            Some(_) => {
                let full = io::ErrorKind::StorageFull.into();
                Err(Error::disk("grow", &O::log_path(&self.folder))(full))
            }
        }
    }

    /// Applies those of a request's events that the state lacks.
    pub fn forward(&mut self, window_store: &WindowStore, mut events: Events) -> Result<(), Error> {
        let Some(booked) = self.shard.booked_events(events.lane, events.position) else {
            return Ok(());
        };
        events.skip::<O>(booked);
        while events.bytes_left() > 0 {
            let (kind, body) = events.next_slice::<O>(SLICE_BYTES);
            self.make_way(window_store, body.len())?;
            let time = Time { now: events.arrival, trusted: window_store.trusted() };
            self.shard.record(time, kind, body)?;
            events.booked_bytes += body.len();
        }
        Ok(())
    }
}
