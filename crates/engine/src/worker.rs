//! A worker takes requests, appends them to one journal lane, and counts them.
//!
//! It is handed the time, and its driver does the journal's writing.

use std::collections::VecDeque;
use std::sync::Arc;

use bidtally_decode::{BodyError, Report};
use bidtally_expr::Nanos;
use bidtally_state::checkpoint::Checkpoint;
use bidtally_state::idempotency::{Claim, KeyRecord, Reads};
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::{Appender, Batch, Synced};

use crate::counter::{Counter, Large};
use crate::entry::{self, Entry};
use crate::shard::Events;
use crate::{Payload, Receipt, Request};

pub struct Worker {
    lane: u64,
    generation: u64,
    appender: Appender,
    counter: Counter,
    window_store: Arc<WindowStore>,
    /// Keys whose entries await their fsync, each with the position that it needs.
    unsynced_keys: VecDeque<(u64, KeyRecord)>,
    /// Ad events that the driver has yet to forward.
    events: VecDeque<Events>,
    event_bytes: usize,
    unsynced_bytes_max: u64,
    is_short_of_disk: bool,
}

/// What became of a request.
#[derive(Debug)]
pub enum Outcome {
    /// It was read. The reply may go once the journal is synced up to `position`.
    Read { report: Report, position: u64 },
    /// Its key had been seen.
    Repeated(Receipt),
    /// Nothing was done with it. It may be offered again.
    Blocked(Blocker),
}

/// What stands in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The journal must sync, or reserve more room.
    Journal,
    /// The disk gave no more room, or could not be read.
    Disk,
    /// The tables must be checkpointed.
    Tables,
    /// The ledger must catch up.
    Ledger,
    /// De-duplication and joins must catch up.
    Keyed,
    /// A request with the same key has not been answered yet.
    DuplicateInFlight,
    /// Stored keys must be read from the device.
    UncachedKeys,
    /// The body is too large to inflate on the worker's thread.
    LargeBody,
}

/// The slow work on a request that its driver has had done on another thread.
#[derive(Clone, Copy, Default)]
pub struct Prepared<'a> {
    pub large: Large<'a>,
    pub key_reads: Reads,
}

impl Worker {
    pub fn new(
        lane: u64,
        appender: Appender,
        counter: Counter,
        window_store: Arc<WindowStore>,
        unsynced_bytes_max: usize,
    ) -> Self {
        Self {
            lane,
            generation: window_store.generation(),
            appender,
            counter,
            window_store,
            unsynced_keys: VecDeque::new(),
            events: VecDeque::new(),
            event_bytes: 0,
            unsynced_bytes_max: unsynced_bytes_max as u64,
            is_short_of_disk: false,
        }
    }

    /// Offers a request for which nothing has been prepared.
    pub fn submit(&mut self, request: &Request, now: Nanos) -> Result<Outcome, BodyError> {
        self.submit_prepared(request, now, Prepared::default())
    }

    /// Everything that could refuse a request is asked first: once counted, it cannot be undone.
    pub fn submit_prepared(
        &mut self,
        request: &Request,
        now: Nanos,
        prepared: Prepared,
    ) -> Result<Outcome, BodyError> {
        let &Request { stream, payload, .. } = request;
        let keys = self.window_store.keys();
        let key = request.key.map(|key| keys.hash(&self.counter.plan().streams[stream].name, key));
        match key.map(|key| keys.claim(key, prepared.key_reads)) {
            None | Some(Ok(Claim::New)) => {}
            Some(Ok(Claim::Seen(record))) => return Ok(Outcome::Repeated(record.into())),
            Some(Ok(Claim::InFlight)) => return Ok(Outcome::Blocked(Blocker::DuplicateInFlight)),
            Some(Ok(Claim::Uncached)) => return Ok(Outcome::Blocked(Blocker::UncachedKeys)),
            Some(Err(error)) => {
                tracing::error!("{error}");
                return Ok(Outcome::Blocked(Blocker::Disk));
            }
        }

        // A clock that was set far back must not put records into windows that have expired.
        let arrival = now.max(self.window_store.expired_through());
        let (generation, ledger_began) =
            (self.generation, self.counter.counter_context().ledger_began());
        let entry = Entry { stream, generation, arrival, key, ledger_began, payload };
        let outcome = self.take(&entry, prepared.large);
        let was_appended = matches!(outcome, Ok(Outcome::Read { position: 1.., .. }));
        if let Some(key) = key.filter(|_| !was_appended) {
            self.window_store.keys().release(key);
        }
        outcome
    }

    fn take(&mut self, entry: &Entry, large: Large) -> Result<Outcome, BodyError> {
        let payload = entry.payload.bytes();
        if let Some(blocker) = self.blocker(entry::HEAD_BYTES + payload.len()) {
            return Ok(Outcome::Blocked(blocker));
        }
        let oldest = self.counter.oldest();
        let report = match self.counter.count(entry, large) {
            Err(BodyError::TooLarge { bytes_max })
                if bytes_max < self.counter.plan().limits.max_inflated =>
            {
                return Ok(Outcome::Blocked(Blocker::LargeBody));
            }
            report => report?,
        };
        let counts = &report.counts;
        // A source's position must move even when none of its records counts.
        let is_needless = counts.accepted == 0 && (entry.key.is_none() || counts.all_rejected());
        if is_needless && !matches!(entry.payload, Payload::Delivery(_)) {
            return Ok(Outcome::Read { report, position: 0 });
        }
        let position = self.appender.append(&[&entry.head(), payload]);
        if let Some(bytes) = self.counter.take_events() {
            self.event_bytes += bytes.len();
            self.events.push_back(Events {
                lane: self.lane,
                position,
                arrival: entry.arrival,
                bytes,
                keeps_order: matches!(entry.payload, Payload::Delivery(_)),
                booked_bytes: 0,
            });
        }
        if self.counter.oldest() < oldest {
            self.window_store.await_events(self.lane, position, self.counter.oldest());
        }
        if let Some(key) = entry.key {
            let record = KeyRecord::new(key, counts);
            self.counter.remember(record);
            self.unsynced_keys.push_back((position, record));
        }
        Ok(Outcome::Read { report, position })
    }

    fn blocker(&mut self, entry_bytes: usize) -> Option<Blocker> {
        if !self.appender.has_room(entry_bytes) {
            self.appender.want_room(entry_bytes);
            return Some(if self.is_short_of_disk { Blocker::Disk } else { Blocker::Journal });
        }
        if self.appender.unsynced_bytes().max(self.event_bytes as u64) > self.unsynced_bytes_max {
            return Some(Blocker::Journal);
        }
        self.is_full().then_some(Blocker::Tables)
    }

    /// Whether it takes no more requests until it is checkpointed.
    pub fn is_full(&self) -> bool {
        self.counter.is_full()
    }

    /// Whether the last attempt to reserve room failed.
    pub fn is_short_of_disk(&self) -> bool {
        self.is_short_of_disk
    }

    /// Has the next batch try again for room, if the last attempt failed, and says whether it did.
    pub fn retry_room(&mut self) -> bool {
        if self.is_short_of_disk {
            self.appender.want_room(0);
        }
        self.is_short_of_disk
    }

    /// The checkpoint, and the position that must be synced before it is committed.
    pub fn checkpoint(&mut self) -> (Checkpoint, u64) {
        (self.counter.checkpoint(self.lane, self.appender.end()), self.appender.end())
    }

    /// Takes back a checkpoint that has been committed, to use its memory again.
    pub fn recycle(&mut self, committed: Checkpoint) {
        self.counter.recycle(committed);
    }

    /// The next ad events that are durable. They must reach the ledger's queue before their reply
    /// goes, and its log before their checkpoint is committed.
    pub fn next_events(&mut self) -> Option<Events> {
        let events =
            self.events.pop_front_if(|events| events.position <= self.appender.synced())?;
        self.event_bytes -= events.bytes.len();
        Some(events)
    }

    /// The position past every entry.
    pub fn appended(&self) -> u64 {
        self.appender.end()
    }

    /// Everything up to this position is durable.
    pub fn synced(&self) -> u64 {
        self.appender.synced()
    }

    /// Has the next batch mark the entries so far as whole. See [`Appender::seal`].
    pub fn seal(&mut self) {
        self.appender.seal();
    }

    pub fn take_batch(&mut self) -> Option<Batch> {
        self.appender.take_batch()
    }

    pub fn finish_batch(&mut self, done: Synced) {
        self.is_short_of_disk = done.no_room().is_some();
        self.appender.finish_batch(done);
        let synced = self.synced();
        while let Some((_, record)) = self.unsynced_keys.pop_front_if(|key| key.0 <= synced) {
            self.window_store.keys().confirm(record);
        }
    }
}
