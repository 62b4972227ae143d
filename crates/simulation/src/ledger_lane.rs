//! The ledger's part of the second driver, and the store that stands in for the real one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bidtally_engine::ledger::{Events, Inline, Job, Kind};
use bidtally_engine::publisher::BookDesk;
use bidtally_expr::Nanos;
use bidtally_ledger::{Change, Changed, MemoryStore, Store, Time, Visit, Watch};
use bidtally_state::Error;
use bidtally_state::window_store::WindowStore;
use bidtally_store::{Disk, SimDisk};

/// Commits whole or not at all, and fails when the simulated disk does, before or after.
pub struct SimStore {
    pub disk: SimDisk,
    pub rows: Arc<MemoryStore>,
}

impl Store for SimStore {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> io::Result<bool> {
        self.rows.get(key, value)
    }

    fn scan(&self, prefix: &[u8], visit: Visit) -> io::Result<()> {
        self.rows.scan(prefix, visit)
    }

    fn commit(
        &self,
        forgotten: Nanos,
        fill: &mut dyn FnMut(Visit) -> io::Result<()>,
    ) -> io::Result<()> {
        let probe = self.disk.create("data/probe".as_ref())?;
        probe.write_at(0, &[1; 64])?;
        self.rows.commit(forgotten, fill)?;
        probe.sync()
    }
}

/// A shard, and the work that waits for what would be its threads.
pub struct LedgerLane {
    pub inline: Inline,
    pub queue: VecDeque<Events>,
    deferred: VecDeque<Events>,
    turns: u64,
    job: Option<Job>,
}

/// A lane, as a publisher reaches it.
pub struct SimDesk<'a> {
    pub lane: &'a RefCell<LedgerLane>,
    pub window_store: &'a WindowStore,
    pub now: Nanos,
    /// What would have ended the process.
    pub fatal: Cell<Option<Error>>,
}

impl BookDesk for SimDesk<'_> {
    fn look(&self, mut watch: Watch) -> Result<(Watch, Changed), String> {
        let changed = self.lane.borrow_mut().inline.shard.books.look(&mut watch, self.now).unwrap();
        Ok((watch, changed))
    }

    fn revise(&self) -> Result<u64, String> {
        let mut lane = self.lane.borrow_mut();
        let mut revise = || {
            // The real threads would clear the way meanwhile.
            if lane.inline.shard.blocker(0).is_some() {
                lane.commit(self.window_store)?;
                lane.inline.make_way(self.window_store, 0)?;
            }
            assert!(lane.try_record(self.window_store, self.now, Kind::Revision, &[])?);
            lane.inline.sync().map(|()| lane.inline.shard.books.revision())
        };
        revise().map_err(|error| {
            let words = error.to_string();
            self.fatal.set(Some(error).filter(|error| matches!(error, Error::Fatal(_))));
            words
        })
    }
}

impl LedgerLane {
    pub fn new(inline: Inline) -> Self {
        Self { inline, queue: VecDeque::new(), deferred: VecDeque::new(), turns: 0, job: None }
    }

    /// Whether every event that was forwarded is durable in the log.
    pub fn has_caught_up(&self) -> bool {
        self.has_no_events() && self.inline.shard.log.unsynced_bytes() == 0
    }

    fn has_no_events(&self) -> bool {
        self.queue.is_empty() && self.deferred.is_empty()
    }

    /// Logs and applies a record, unless something is in the way.
    pub fn try_record(
        &mut self,
        window_store: &WindowStore,
        now: Nanos,
        kind: Kind,
        body: &[u8],
    ) -> Result<bool, Error> {
        let shard = &mut self.inline.shard;
        if shard.blocker(body.len()).is_some() {
            return Ok(false);
        }
        shard.record(Time { now, trusted: window_store.trusted() }, kind, body).map(|()| true)
    }

    /// Does the next sorted run of work, and says whether it could.
    pub fn work(&mut self, window_store: &WindowStore, now: Nanos) -> Result<bool, Error> {
        self.turns += 1;
        let is_turn_of_queue = self.turns.is_multiple_of(2) && !self.queue.is_empty();
        if self.inline.shard.books.has_backlog() && !is_turn_of_queue {
            let body = serde_json::to_vec(&Change::Resume).unwrap();
            return self.try_record(window_store, now, Kind::Change, &body);
        }
        // Every third request is deferred, and then booked an event at a time among later ones.
        let is_deferred = !is_turn_of_queue && !self.deferred.is_empty();
        let from = if is_deferred { &mut self.deferred } else { &mut self.queue };
        let Some(mut events) = from.pop_front() else { return Ok(false) };
        let first_bytes = if events.position.is_multiple_of(3) { 0 } else { usize::MAX };
        let (kind, body) = events.next_slice(if is_deferred { 1 } else { first_bytes });
        let is_done = self.try_record(window_store, events.arrival, kind, body)?;
        events.booked_bytes += if is_done { body.len() } else { 0 };
        if !is_done && !is_deferred {
            self.queue.push_front(events);
        } else if events.bytes_left() > 0 {
            self.deferred.push_back(events);
        }
        Ok(is_done)
    }

    pub fn begin_job(&mut self, wants_books: bool) {
        self.job = self.job.take().or_else(|| self.inline.shard.begin_job(wants_books));
    }

    /// Runs the job that is out, if the log is synced up to it.
    pub fn run_job(&mut self, window_store: &WindowStore) -> Result<(), Error> {
        let Inline { shard, folder, .. } = &mut self.inline;
        if let Some(job) = self.job.as_mut().filter(|job| job.position <= shard.log.synced()) {
            job.run(window_store, folder)?;
            shard.finish_job(job);
            self.job = None;
        }
        Ok(())
    }

    /// Books all that is queued or has waited, and syncs the log.
    pub fn catch_up(&mut self, window_store: &WindowStore, now: Nanos) -> Result<(), Error> {
        while !self.has_no_events() || self.inline.shard.books.has_backlog() {
            if !self.work(window_store, now)? {
                self.commit(window_store)?;
                let body_bytes = self
                    .queue
                    .iter()
                    .chain(&self.deferred)
                    .map(Events::bytes_left)
                    .max()
                    .unwrap_or(0);
                self.inline.make_way(window_store, body_bytes.max(64))?;
            }
        }
        self.inline.sync()
    }

    /// Commits every row so far.
    pub fn commit(&mut self, window_store: &WindowStore) -> Result<(), Error> {
        self.inline.sync()?;
        self.run_job(window_store)?;
        self.begin_job(false);
        self.run_job(window_store)
    }
}
