//! Carries out the effects of the ledger's real queue one at a time, in place of its threads.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use bidtally_engine::LedgerHandle;
use bidtally_engine::budget::Budget;
use bidtally_engine::driver::coordinator::Event;
use bidtally_engine::driver::ledger::{Amendment, Bookkeeper, Effect, Message, Work};
use bidtally_engine::ledger::Inline;
use bidtally_engine::publisher::BookDesk;
use bidtally_engine::shard::Job;
use bidtally_expr::Nanos;
use bidtally_ledger::{
    Answer, Change, Changed, MemoryStore, Question, Refused, Store, Visit, Watch,
};
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::window_store::WindowStore;
use bidtally_store::journal::{Batch, Writer};
use bidtally_store::{Disk, Moment, SimDisk};
use tokio::sync::oneshot;

const TURN: Duration = Duration::from_millis(4);
const OUTBOX_WAIT: Duration = Duration::from_secs(60);
/// Far more than any work of these tests takes, unless the queue has stalled.
const TURNS_MAX: usize = 20_000;
/// Enough turns for the log to try again for room.
const TURNS_SHORT_OF_DISK_MAX: usize = 60;

pub type Asked<T> = oneshot::Receiver<Result<T, Refused>>;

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

/// A shard's queue, and the effects that wait for what would be its other threads.
pub struct LedgerLane {
    pub bookkeeper: Bookkeeper,
    pub handle: LedgerHandle,
    pub steady: Duration,
    /// Checkpoints that a round asked for, and that it has not been told of yet.
    pub committed_for_round: usize,
    /// A broken rule, which the simulation must catch: nothing is read while there is a backlog.
    pub is_deaf_in_backlog: bool,
    messages: Receiver<Message>,
    window_store: Arc<WindowStore>,
    writer: Writer,
    folder: Folder,
    batches: VecDeque<Batch>,
    job: Option<Box<Job>>,
}

impl LedgerLane {
    pub fn new(inline: Inline, window_store: Arc<WindowStore>, budget: Budget, seed: u64) -> Self {
        let (Inline { shard, writer, folder }, (handle, messages)) =
            (inline, LedgerHandle::new(budget));
        let start = (Moment::default(), seed);
        Self {
            bookkeeper: Bookkeeper::new(shard, window_store.clone(), &handle, OUTBOX_WAIT, start),
            handle,
            steady: Duration::ZERO,
            committed_for_round: 0,
            is_deaf_in_backlog: false,
            messages,
            window_store,
            writer,
            folder,
            batches: VecDeque::new(),
            job: None,
        }
    }

    pub fn change(&self, changes: Vec<Change>) -> Asked<()> {
        let (reply, answer) = oneshot::channel();
        self.handle.send(Work::Amend(Amendment::of_changes(changes, reply)));
        answer
    }

    pub fn decide(&self, question: Question) -> Asked<Answer> {
        let (reply, answer) = oneshot::channel();
        self.handle.send(Work::Decide(question, reply));
        answer
    }

    /// One turn of the ledger's thread. Says whether another may have work.
    pub fn turn(&mut self, wall: Nanos) -> Result<bool, Error> {
        if !(self.is_deaf_in_backlog && self.bookkeeper.shard.operator.books.has_backlog()) {
            self.messages.try_iter().for_each(|message| _ = self.bookkeeper.receive(message));
        }
        self.steady += TURN;
        let has_more = self.bookkeeper.take_turn(Moment { wall, steady: self.steady })?;
        for effect in self.bookkeeper.effects.drain(..) {
            match effect {
                Effect::Sync(batch) => self.batches.push_back(batch),
                Effect::Run(job) => assert!(self.job.replace(job).is_none(), "two jobs are out"),
                Effect::Tell(Event::Committed { is_for_round, .. }) => {
                    self.committed_for_round += usize::from(is_for_round);
                }
                Effect::Free(_) | Effect::Tell(_) | Effect::Report(..) => {}
            }
        }
        Ok(has_more)
    }

    /// Writes the batch of the log that is out, and says whether there was one.
    pub fn sync(&mut self) -> Result<bool, Error> {
        let Some(batch) = self.batches.pop_front() else { return Ok(false) };
        let done = self.writer.write(batch).map_err(Error::not_durable)?;
        Ok(self.bookkeeper.receive(Message::Synced(done)))
    }

    /// Runs the job that is out, and says whether there was one.
    pub fn run_job(&mut self) -> Result<bool, Error> {
        let Some(job) = &mut self.job else { return Ok(false) };
        job.run(&self.window_store, &self.folder)?;
        Ok(self.job.take().is_some_and(|job| self.bookkeeper.receive(Message::JobDone(job))))
    }

    /// Has all of the threads work until `done` gives something. It is told whether they are idle.
    pub fn run_until<T>(
        &mut self,
        now: Nanos,
        mut done: impl FnMut(&mut Self, bool) -> Option<T>,
    ) -> Result<T, Error> {
        for turn in 0..TURNS_MAX {
            let is_busy = self.turn(now)? | self.sync()? | self.run_job()?;
            let shard = &self.bookkeeper.shard;
            let (is_synced, is_short) = (shard.log.unsynced_bytes() == 0, shard.is_short_of_disk);
            if let Some(result) = done(self, !is_busy && is_synced && !is_short) {
                return Ok(result);
            }
            if is_short && turn >= TURNS_SHORT_OF_DISK_MAX {
                let full = io::ErrorKind::StorageFull.into();
                return Err(Error::disk("grow", &self.folder.ledger_log())(full));
            }
        }
        Err(Error::Unusable("the ledger's queue has stalled".into()))
    }

    /// Does all that is queued or has waited, and syncs the log.
    pub fn settle(&mut self, now: Nanos) -> Result<(), Error> {
        let mut caught_up = self.handle.ask_to_catch_up();
        self.run_until(now, |_, _| caught_up.try_recv().ok())?;
        self.run_until(now, |lane, is_idle| {
            (is_idle && !lane.bookkeeper.shard.operator.books.has_backlog()).then_some(())
        })
    }
}

/// A lane, as a publisher reaches it.
pub struct SimDesk<'a> {
    pub lane: &'a RefCell<LedgerLane>,
    pub now: Nanos,
    /// What would have ended the process, or shows a broken rule.
    pub fatal: Cell<Option<Error>>,
}

impl SimDesk<'_> {
    fn wait_for<T>(&self, work: impl FnOnce(Sender<T>) -> Work) -> Result<T, String> {
        let ((reply, answer), mut lane) = (mpsc::channel(), self.lane.borrow_mut());
        lane.handle.send(work(reply));
        lane.run_until(self.now, |_, _| answer.try_recv().ok()).map_err(|error| {
            let words = error.to_string();
            self.fatal.set(Some(error).filter(|error| !matches!(error, Error::Disk { .. })));
            words
        })
    }
}

impl BookDesk for SimDesk<'_> {
    fn look(&self, watch: Watch) -> Result<(Watch, Changed), String> {
        self.wait_for(|reply| Work::Watch(watch, reply))
    }

    fn revise(&self) -> Result<u64, String> {
        self.wait_for(Work::Revise)
    }
}
