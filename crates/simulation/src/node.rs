//! One process of the engine. Its real parts decide what comes next, and tests pick which of the
//! threads' steps is taken when.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bidtally_connector::NamedSink;
use bidtally_engine::keyed::{Pass, Shards};
use bidtally_engine::publisher::{Publisher, Shortfall};
use bidtally_engine::recovery::{Recovered, Start, recover};
use bidtally_engine::rounds::{Next, Rounds};
use bidtally_engine::worker::{Blocker, Outcome, Worker};
use bidtally_engine::{Receipt, Request};
use bidtally_expr::Nanos;
use bidtally_ledger::Change;
use bidtally_state::Error;
use bidtally_state::checkpoint::Checkpoint;
use bidtally_state::manifest::{Manifest, Queue};
use bidtally_state::window_store::{Scope, WindowStore};
use bidtally_store::Moment;
use bidtally_store::journal::{Batch, Synced, Writer};
use tokio::sync::oneshot;

use crate::ledger_lane::{LedgerLane, SimDesk};

pub struct Node {
    pub window_store: Arc<WindowStore>,
    pub lanes: Vec<Lane>,
    pub ledger: Option<Rc<RefCell<LedgerLane>>>,
    pub keyed: Option<Shards>,
    /// When the round began whose keyed pass has yet to succeed.
    pass_due: Option<Nanos>,
    /// The first joined ad event that the ledger has not been handed.
    next_joined: u64,
    pub publishers: Vec<Publisher>,
    /// Each who asks for a round is answered through a flag.
    rounds: Rounds<Rc<Cell<bool>>>,
    steady: Duration,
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
    round_wants_checkpoint: bool,
    is_for_round: bool,
    /// Checkpoints that a round asked for, and that it has not been told of yet.
    committed_for_round: usize,
    /// Answers once the ledger's log has the events of the checkpoint that is out.
    caught_up: Option<oneshot::Receiver<()>>,
    ledger: Option<Rc<RefCell<LedgerLane>>>,
}

impl Lane {
    /// Moves a batch one stage on, and says whether there was one.
    pub fn step_batch(&mut self) -> Result<bool, Error> {
        if let Some(synced) = self.synced.take() {
            self.worker.finish_batch(synced);
            if let Some(ledger) = &self.ledger {
                let events = std::iter::from_fn(|| self.worker.next_events());
                events.for_each(|events| _ = ledger.borrow().handle.forward(events));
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

    /// Takes a checkpoint, unless one is out.
    pub fn begin_checkpoint(&mut self) {
        if self.checkpoint.is_none() {
            self.checkpoint = Some(self.worker.checkpoint());
            self.is_for_round = std::mem::take(&mut self.round_wants_checkpoint);
        }
    }

    /// Commits the checkpoint that is out, once its range is durable in the journal and in the
    /// ledger's log. Says whether it did.
    pub fn commit(&mut self, window_store: &WindowStore) -> Result<bool, Error> {
        let synced = self.worker.synced();
        let Some((checkpoint, _)) = self.checkpoint.as_mut().filter(|it| it.1 <= synced) else {
            return Ok(false);
        };
        if let Some(ledger) = &self.ledger
            && self
                .caught_up
                .get_or_insert_with(|| ledger.borrow().handle.ask_to_catch_up())
                .is_empty()
        {
            return Ok(false);
        }
        window_store.commit(checkpoint)?;
        self.worker.recycle(self.checkpoint.take().expect("it was just committed").0);
        self.caught_up = None;
        self.committed_for_round += usize::from(std::mem::take(&mut self.is_for_round));
        Ok(true)
    }

    /// Commits all that the worker has counted.
    pub fn checkpoint(&mut self, window_store: &WindowStore, now: Nanos) -> Result<(), Error> {
        self.sync()?;
        self.finish_checkpoint(window_store, now)?;
        self.begin_checkpoint();
        self.finish_checkpoint(window_store, now)
    }

    fn finish_checkpoint(&mut self, window_store: &WindowStore, now: Nanos) -> Result<(), Error> {
        if self.checkpoint.is_some() && !self.commit(window_store)? {
            self.ledger.iter().try_for_each(|ledger| ledger.borrow_mut().settle(now))?;
            self.commit(window_store)?;
        }
        Ok(())
    }
}

impl Node {
    pub fn start(start: &Start, sinks: Vec<NamedSink>, replace: bool) -> Result<Self, Error> {
        let Recovered { window_store, workers, keyed, ledger, lock } = recover(start, &sinks)?;
        let rounds = Rounds::new(&window_store, workers.len(), sinks.len(), ledger.is_some());
        let ledger = ledger
            .map(|inline| LedgerLane::new(inline, window_store.clone(), start.budget, start.seed));
        let ledger = ledger.map(|lane| Rc::new(RefCell::new(lane)));
        let lane = |(worker, writer)| Lane {
            worker,
            writer,
            batch: None,
            synced: None,
            checkpoint: None,
            round_wants_checkpoint: false,
            is_for_round: false,
            committed_for_round: 0,
            caught_up: None,
            ledger: ledger.clone(),
        };
        let publishers = sinks.into_iter().enumerate();
        Ok(Self {
            keyed,
            pass_due: None,
            next_joined: window_store.inspect(Manifest::first_unsent_row),
            window_store,
            lanes: workers.into_iter().map(lane).collect(),
            publishers: publishers
                .map(|(index, sink)| Publisher::new(index, sink, replace, start.budget.batch_bytes))
                .collect(),
            ledger,
            rounds,
            steady: Duration::ZERO,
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

    /// Makes changes to the books, and waits for their reply.
    pub fn change(&mut self, changes: Vec<Change>, now: Nanos) {
        let mut ledger = self.ledger.as_ref().unwrap().borrow_mut();
        let mut answer = ledger.change(changes);
        ledger.run_until(now, |_, _| answer.try_recv().ok()).unwrap().unwrap();
    }

    /// Moves the clock that never steps.
    pub fn pass_time(&mut self, elapsed: Duration) {
        self.steady += elapsed;
        self.ledger.iter().for_each(|ledger| ledger.borrow_mut().steady += elapsed);
    }

    /// One step of the coordinator: it hears of the checkpoints that were committed or, if there
    /// are none, begins a round if one is due.
    pub fn coordinate(&mut self, wall: Nanos) -> Result<(), Error> {
        let lanes = self.lanes.iter_mut().map(|lane| std::mem::take(&mut lane.committed_for_round));
        let ledger =
            self.ledger.iter().map(|it| std::mem::take(&mut it.borrow_mut().committed_for_round));
        let mut committed: usize = lanes.chain(ledger).sum();
        if let Some(began) = self.pass_due {
            self.pass_keyed(began, wall)?;
            (self.pass_due, committed) = (None, committed + 1);
        }
        for _ in 0..committed {
            match self.rounds.committed() {
                Next::Wait => {}
                Next::PassKeyed { began } => self.pass_due = Some(began),
                Next::CheckpointLedger => {
                    self.ledger.iter().for_each(|it| it.borrow().handle.checkpoint())
                }
                Next::End { began, replies } => {
                    self.window_store.advance(began)?;
                    replies.iter().for_each(|is_done| is_done.set(true));
                }
            }
        }
        let now = Moment { wall, steady: self.steady };
        if committed == 0 && self.rounds.begin_if_due(&self.window_store, now, false) {
            self.lanes.iter_mut().for_each(|lane| lane.round_wants_checkpoint = true);
        }
        Ok(())
    }

    fn pass_keyed(&mut self, began: Nanos, now: Nanos) -> Result<(), Error> {
        let shards = self.keyed.as_ref().expect("only a node with operators is asked for a pass");
        shards.pass(Pass { began, now, is_flush: false })?;
        let Some(ledger) = &self.ledger else { return Ok(()) };
        while let Some((events, end)) = shards.joined_events(self.next_joined)? {
            events.into_iter().for_each(|events| _ = ledger.borrow().handle.forward(events));
            self.next_joined = end;
            let mut caught_up = ledger.borrow().handle.ask_to_catch_up();
            ledger.borrow_mut().settle(now)?;
            if caught_up.try_recv().is_ok() {
                self.window_store.pass_forwarded(end)?;
            }
        }
        Ok(())
    }

    /// Books all that has come, asks for a round as a flush does, and sees it through.
    pub fn round(&mut self, now: Nanos) -> Result<(), Error> {
        if let Some(ledger) = &self.ledger {
            self.lanes.iter_mut().try_for_each(Lane::sync)?;
            ledger.borrow_mut().settle(now)?;
        }
        let is_done = Rc::new(Cell::new(false));
        self.rounds.want(is_done.clone());
        // A round that is under way must end first, and each takes a few steps.
        for _ in 0..16 {
            self.coordinate(now)?;
            if is_done.get() {
                return Ok(());
            }
            let mut asked =
                self.lanes.iter_mut().filter(|it| it.round_wants_checkpoint || it.is_for_round);
            asked.try_for_each(|lane| lane.checkpoint(&self.window_store, now))?;
            self.ledger.iter().try_for_each(|ledger| ledger.borrow_mut().settle(now))?;
        }
        Err(Error::Unusable("a round has stalled".into()))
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
            let desk = SimDesk { lane, now, fatal: Default::default() };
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
