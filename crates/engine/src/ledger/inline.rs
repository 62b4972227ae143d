//! Does all of a shard's work on the caller's thread, as recovery does.

use std::io;

use bidtally_expr::Nanos;
use bidtally_ledger::{Change, Time};
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::Writer;

use super::events::{Events, SLICE_BYTES};
use super::record::Kind;
use super::shard::Shard;
use crate::worker::Blocker;

/// A shard, with the disk side of its log.
pub struct Inline {
    pub shard: Shard,
    pub writer: Writer,
    pub folder: Folder,
}

impl Inline {
    pub fn sync(&mut self) -> Result<(), Error> {
        while let Some(batch) = self.shard.log.take_batch() {
            let done = self.writer.write(batch).map_err(Error::not_durable)?;
            self.shard.is_short_of_disk = done.no_room().is_some();
            self.shard.log.finish_batch(done);
        }
        Ok(())
    }

    /// Commits the rows so far and, if that is asked for or needed, the books.
    pub fn commit(&mut self, window_store: &WindowStore, wants_books: bool) -> Result<(), Error> {
        self.sync()?;
        let Some(mut job) = self.shard.begin_job(wants_books) else { return Ok(()) };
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
            Some(_) => Err(Error::disk("grow", &self.folder.ledger_log())(
                io::ErrorKind::StorageFull.into(),
            )),
        }
    }

    /// Makes a change, if it passes its check.
    pub fn change(
        &mut self,
        window_store: &WindowStore,
        now: Nanos,
        change: &Change,
    ) -> Result<(), Error> {
        let body = serde_json::to_vec(change).expect("a change is plain data");
        self.make_way(window_store, body.len())?;
        self.shard.record(Time { now, trusted: window_store.trusted() }, Kind::Change, &body)
    }

    /// Ends the changes that a crash left staged: it makes all of them, or none.
    pub fn end_staged(&mut self, window_store: &WindowStore, now: Nanos) -> Result<(), Error> {
        while self.shard.staged.is_committed() {
            self.make_way(window_store, 0)?;
            self.shard.record(Time { now, trusted: window_store.trusted() }, Kind::Applied, &[])?;
        }
        self.shard.staged.abandon();
        Ok(())
    }

    /// Books those of a request's events that the books lack.
    pub fn forward(&mut self, window_store: &WindowStore, mut events: Events) -> Result<(), Error> {
        let Some(booked) = self.shard.booked_events(events.lane, events.position) else {
            return Ok(());
        };
        events.skip(booked);
        while events.bytes_left() > 0 {
            let (kind, body) = events.next_slice(SLICE_BYTES);
            self.make_way(window_store, body.len())?;
            let time = Time { now: events.arrival, trusted: window_store.trusted() };
            self.shard.record(time, kind, body)?;
            events.booked_bytes += body.len();
        }
        Ok(())
    }
}
