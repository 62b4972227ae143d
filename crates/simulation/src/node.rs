//! The second driver: one process of the engine, stepped by hand.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bidtally_connector::NamedSink;
use bidtally_engine::publisher::{Publisher, Shortfall};
use bidtally_engine::recovery::{Recovered, Start, recover};
use bidtally_engine::worker::{Blocker, Outcome, Worker};
use bidtally_engine::{Receipt, Request};
use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_state::checkpoint::Checkpoint;
use bidtally_state::manifest::Queue;
use bidtally_state::window_store::{Scope, WindowStore};
use bidtally_store::journal::{Batch, Synced, Writer};

use crate::ledger_lane::{LedgerLane, SimDesk};

pub struct Node {
    pub window_store: Arc<WindowStore>,
    pub lanes: Vec<Lane>,
    pub ledger: Option<Rc<RefCell<LedgerLane>>>,
    pub publishers: Vec<Publisher>,
    _lock: Box<dyn Send + Sync>,
}

/// A worker, and the work that it has handed to what would be other threads.
pub struct Lane {
    pub worker: Worker,
    writer: Writer,
    batch: Option<Batch>,
    synced: Option<Synced>,
    /// With the position that it waits for.
    pub checkpoint: Option<(Checkpoint, u64)>,
    ledger: Option<Rc<RefCell<LedgerLane>>>,
}

impl Lane {
    /// Moves a batch one stage on, and says whether there was one.
    pub fn step_batch(&mut self) -> Result<bool, Error> {
        if let Some(synced) = self.synced.take() {
            self.worker.finish_batch(synced);
            if let Some(ledger) = &self.ledger {
                ledger.borrow_mut().queue.extend(std::iter::from_fn(|| self.worker.next_events()));
            }
        } else if let Some(batch) = self.batch.take() {
            let written = self.writer.write(batch);
            self.synced = Some(written.map_err(|error| Error::Fatal(error.to_string()))?);
        } else {
            self.batch = self.worker.take_batch();
            return Ok(self.batch.is_some());
        }
        Ok(true)
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        while self.step_batch()? {}
        Ok(())
    }

    /// Commits the checkpoint that is out, if its range is synced, and says whether it did.
    pub fn commit(&mut self, window_store: &WindowStore) -> Result<bool, Error> {
        let synced = self.worker.synced();
        let is_logged = self.ledger.as_ref().is_none_or(|ledger| ledger.borrow().has_caught_up());
        let Some((checkpoint, _)) =
            self.checkpoint.as_mut().filter(|checkpoint| is_logged && checkpoint.1 <= synced)
        else {
            return Ok(false);
        };
        window_store.commit(checkpoint)?;
        self.checkpoint = None;
        Ok(true)
    }

    /// Commits all that the worker has counted.
    pub fn checkpoint(&mut self, window_store: &WindowStore, now: Nanos) -> Result<(), Error> {
        self.sync()?;
        self.ledger
            .iter()
            .try_for_each(|ledger| ledger.borrow_mut().catch_up(window_store, now))?;
        self.commit(window_store)?;
        self.checkpoint = Some(self.worker.checkpoint());
        self.commit(window_store).map(drop)
    }
}

impl Node {
    pub fn start(start: &Start, sinks: Vec<NamedSink>, replace: bool) -> Result<Self, Error> {
        let Recovered { window_store, workers, ledger, lock } = recover(start, &sinks)?;
        let ledger = ledger.map(|inline| Rc::new(RefCell::new(LedgerLane::new(inline))));
        let lane = |(worker, writer)| Lane {
            worker,
            writer,
            batch: None,
            synced: None,
            checkpoint: None,
            ledger: ledger.clone(),
        };
        let publishers = sinks.into_iter().enumerate();
        Ok(Self {
            window_store,
            lanes: workers.into_iter().map(lane).collect(),
            publishers: publishers
                .map(|(index, sink)| Publisher::new(index, sink, replace, start.budget.batch_bytes))
                .collect(),
            ledger,
            _lock: lock,
        })
    }

    /// Sees one request through to its reply.
    pub fn send(&mut self, lane: usize, request: &Request, now: Nanos) -> Result<Receipt, Blocker> {
        let lane = &mut self.lanes[lane];
        for attempt in 0.. {
            match lane.worker.submit(request, now).unwrap() {
                Outcome::Read { report, .. } => {
                    lane.sync().unwrap();
                    return Ok(report.into());
                }
                Outcome::Repeated(receipt) => return Ok(receipt),
                Outcome::Blocked(blocker) if attempt == 3 => return Err(blocker),
                Outcome::Blocked(Blocker::Tables) => drop(lane.checkpoint(&self.window_store, now)),
                Outcome::Blocked(_) => lane.sync().unwrap(),
            }
        }
        unreachable!()
    }

    pub fn round(&mut self, now: Nanos) -> Result<(), Error> {
        self.lanes.iter_mut().try_for_each(|lane| lane.checkpoint(&self.window_store, now))?;
        self.ledger.iter().try_for_each(|ledger| ledger.borrow_mut().commit(&self.window_store))?;
        self.window_store.advance(now)
    }

    pub fn publish(&mut self, scope: Scope) -> Result<Vec<Shortfall>, Error> {
        self.publishers
            .iter_mut()
            .map(|publisher| publisher.pass(&self.window_store, scope))
            .collect()
    }

    pub fn flush(&mut self, now: Nanos) -> Result<Vec<Shortfall>, Error> {
        self.round(now)?;
        self.publishers.iter_mut().for_each(Publisher::retry_taken);
        let mut shortfalls = self.publish(Scope::Everything)?;
        for (sink, shortfall) in shortfalls.iter_mut().enumerate() {
            let failure = self.feed(sink, Scope::Everything, now)?;
            shortfall.failure = shortfall.failure.take().or(failure);
        }
        Ok(shortfalls)
    }

    /// Gives each of a sink's other feeds a turn, and returns the first failure.
    pub fn feed(&mut self, sink: usize, scope: Scope, now: Nanos) -> Result<Option<String>, Error> {
        let (window_store, publisher) = (&*self.window_store, &mut self.publishers[sink]);
        let mut failure = None;
        for queue in [Queue::Devices, Queue::Events] {
            failure = failure.or(publisher.pass_queue(window_store, queue, scope, now)?.err());
        }
        if let Some(lane) = self.ledger.as_deref().filter(|_| window_store.wants(sink).books) {
            let desk = SimDesk { lane, window_store, now, fatal: Default::default() };
            failure = failure.or(publisher.pass_books(&desk).err());
            desk.fatal.take().map_or(Ok(()), Err)?;
        }
        Ok(failure)
    }

    /// All that a server does by itself, once.
    pub fn live(&mut self, now: Nanos, elapsed_ms: u64) -> Result<(), Error> {
        self.round(now)?;
        self.publish(Scope::Timely)?;
        for sink in 0..self.publishers.len() {
            self.feed(sink, Scope::Timely, now)?;
        }
        self.window_store.tick(now, elapsed_ms)?;
        while self.window_store.compact()? {}
        Ok(())
    }
}
