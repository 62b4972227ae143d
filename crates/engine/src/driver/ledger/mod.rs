//! Reaches the ledger's thread. All work joins one queue, behind the events acknowledged before it.

mod bookkeeper;
mod shard_work;
mod threads;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_ledger::{Answer, Books, Change, Changed, Draft, Question, Refused, Store, Watch};
use bidtally_store::journal::Synced;
use tokio::sync::oneshot;

use crate::Refusal;
use crate::ledger::{Events, Job};
use crate::publisher::BookDesk;
pub(super) use threads::start;

/// A bidder has long since moved on.
const DECIDE_WAIT_MAX: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(25);

/// Why the ledger did not do as it was asked.
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    /// The request is at fault.
    #[error("{0}")]
    Refused(Refused),
    /// Try again. A change may have been made, and repeating it is safe.
    #[error(transparent)]
    Unavailable(Refusal),
}

/// The ledger of a running engine. Clones share it.
#[derive(Clone)]
pub struct LedgerHandle {
    queue: Sender<Message>,
    queued_bytes: Arc<AtomicUsize>,
    queued_bytes_max: usize,
    is_short_of_disk: Arc<AtomicBool>,
}

/// Sends a reply that was worked out earlier.
type Reply = Box<dyn FnOnce() + Send>;
type Look = Box<dyn FnOnce(&mut Books, Nanos) -> io::Result<Reply> + Send>;

pub(super) enum Message {
    Work(Work),
    Synced(Synced),
    JobDone(Box<Job>),
    /// A shard's saved state has the records up to this one.
    Saved(u64),
    End,
}

pub(super) enum Work {
    Events(Events),
    Changes(VecDeque<Change>, oneshot::Sender<Result<(), Refused>>),
    /// Once the draft is done, it goes back by the second part, and its changes take its place.
    Edit(Box<Draft>, oneshot::Sender<Box<Draft>>, oneshot::Sender<Result<(), Refused>>),
    Decide(Question, oneshot::Sender<Result<Answer, Refused>>),
    /// The second part is closed once nobody waits for the reply.
    Read(Look, oneshot::Sender<()>),
    /// Goes on with a sink's look for changes. It does not wait for the log.
    Watch(Watch, Sender<(Watch, Changed)>),
    Revise(Sender<u64>),
    Tail(Sender<(Arc<dyn Store>, u64)>),
    /// The keeper's round has reached the ledger.
    Cut,
    Errand(Box<shard_work::Errand>),
    Close,
}

impl LedgerHandle {
    pub(super) fn new(queued_bytes_max: usize) -> (Self, Receiver<Message>) {
        let (queue, messages) = mpsc::channel();
        let (queued_bytes, is_short_of_disk) = Default::default();
        (Self { queue, queued_bytes, queued_bytes_max, is_short_of_disk }, messages)
    }

    /// Makes changes in order, up to the first that is refused. It returns once they are durable,
    /// and the events that waited for them are booked.
    pub async fn change(&self, changes: Vec<Change>) -> Result<(), LedgerError> {
        self.check_disk()?;
        let (reply, answer) = oneshot::channel();
        self.send(Work::Changes(changes.into(), reply));
        within(WAIT_MAX, answer).await?.map_err(LedgerError::Refused)
    }

    /// Works out a draft and makes its changes, with no other change in between. It returns as
    /// [`change`](Self::change) does, with the finished draft.
    pub async fn edit(&self, draft: Draft) -> Result<Box<Draft>, LedgerError> {
        self.check_disk()?;
        let ((reply, answer), (give_back, finished)) = (oneshot::channel(), oneshot::channel());
        self.send(Work::Edit(Box::new(draft), give_back, reply));
        within(WAIT_MAX, answer).await?.map_err(LedgerError::Refused)?;
        within(WAIT_MAX, finished).await
    }

    /// Decides from memory. A hold is logged behind the reply.
    pub async fn decide(&self, question: Question) -> Result<Answer, LedgerError> {
        self.check_disk()?;
        let (reply, answer) = oneshot::channel();
        self.send(Work::Decide(question, reply));
        within(DECIDE_WAIT_MAX, answer).await?.map_err(LedgerError::Refused)
    }

    /// Looks at the books, and returns once no crash could take back what it saw.
    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Books, Nanos) -> io::Result<T> + Send + 'static,
    ) -> Result<T, LedgerError> {
        self.check_disk()?;
        let (answer, _waiting) = self.ask(look);
        within(WAIT_MAX, answer).await
    }

    /// Returns once the events forwarded so far are durable in the ledger's log, or it has ended.
    pub(super) async fn catch_up(&self) -> bool {
        let (answer, _waiting) = self.ask(|_, _| Ok(()));
        answer.await.is_ok()
    }

    fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Books, Nanos) -> io::Result<T> + Send + 'static,
    ) -> (oneshot::Receiver<T>, oneshot::Receiver<()>) {
        let ((reply, answer), (is_wanted, waiting)) = (oneshot::channel(), oneshot::channel());
        let look: Look = Box::new(move |books, now| {
            let seen = look(books, now)?;
            Ok(Box::new(move || drop(reply.send(seen))))
        });
        self.send(Work::Read(look, is_wanted));
        (answer, waiting)
    }

    /// With its log full, the queue stands still, so nobody is kept waiting in it.
    pub(super) fn check_disk(&self) -> Result<(), LedgerError> {
        let is_short = self.is_short_of_disk.load(Ordering::Relaxed);
        if is_short { Err(LedgerError::Unavailable(Refusal::DiskFull)) } else { Ok(()) }
    }

    pub(super) fn forward(&self, events: Events) {
        self.queued_bytes.fetch_add(events.bytes.len(), Ordering::Relaxed);
        self.send(Work::Events(events));
    }

    /// Whether workers must wait before they take more ad events.
    pub(super) fn is_behind(&self) -> bool {
        self.queued_bytes.load(Ordering::Relaxed) > self.queued_bytes_max
    }

    pub(super) fn cut(&self) {
        self.send(Work::Cut);
    }

    pub(super) fn end(&self) {
        let _ = self.queue.send(Message::End);
    }

    fn send(&self, work: Work) {
        let _ = self.queue.send(Message::Work(work));
    }
}

impl LedgerHandle {
    /// The books' store, and how far the log is synced. No commit relies on more than that.
    pub(super) fn tail(&self) -> Result<(Arc<dyn Store>, u64), String> {
        self.wait_for(Work::Tail)
    }

    /// Blocks until the ledger's thread has done the work.
    fn wait_for<T>(&self, work: impl FnOnce(Sender<T>) -> Work) -> Result<T, String> {
        self.check_disk().map_err(|error| error.to_string())?;
        let (reply, answer) = mpsc::channel();
        self.send(work(reply));
        answer.recv_timeout(WAIT_MAX).map_err(|_| "the ledger does not answer".to_owned())
    }
}

impl BookDesk for LedgerHandle {
    fn look(&self, watch: Watch) -> Result<(Watch, Changed), String> {
        self.wait_for(|reply| Work::Watch(watch, reply))
    }

    fn revise(&self) -> Result<u64, String> {
        self.wait_for(Work::Revise)
    }
}

async fn within<T>(limit: Duration, answer: oneshot::Receiver<T>) -> Result<T, LedgerError> {
    match tokio::time::timeout(limit, answer).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(_)) => Err(LedgerError::Unavailable(Refusal::Stopping)),
        Err(_) => Err(LedgerError::Unavailable(Refusal::Overloaded)),
    }
}
