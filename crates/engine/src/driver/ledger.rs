//! Reaches the ledger's thread. All work joins one queue, behind the events acknowledged before it.

mod amendment;
mod bookkeeper;
mod intake;
mod shard_work;
mod threads;
mod work;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_ledger::{
    Answer, Books, Change, Changed, Draft, Health, Question, Refused, Store, Watch,
};
use bidtally_store::lock;
use tokio::sync::oneshot;

use crate::Refusal;
use crate::budget::Budget;
use crate::publisher::BookDesk;
pub use amendment::Amendment;
pub use bookkeeper::{Bookkeeper, Effect};
pub use intake::Booking;
use intake::Load;
pub use threads::start;
use work::Look;
pub use work::{Message, Subject, Work};

/// A decision that takes longer is of no use, since its bidder has moved on.
const DECIDE_WAIT_MAX: Duration = Duration::from_secs(1);
/// After this wait for a survey, a scrape of metrics gets older figures rather than none.
const SURVEY_WAIT_MAX: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(25);
const BACKLOG_POLL: Duration = Duration::from_millis(5);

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
    load: Arc<Load>,
    budget: Budget,
    signs: Arc<Signs>,
}

/// What the ledger's threads show to the others, which can read it however busy they are.
#[derive(Default)]
struct Signs {
    is_short_of_disk: AtomicBool,
    /// Whether it is still booking a backlog that it found at its start.
    has_old_backlog: AtomicBool,
    /// From the last survey.
    health: Mutex<Option<Health>>,
}

impl LedgerHandle {
    pub fn new(budget: Budget) -> (Self, Receiver<Message>) {
        let (queue, messages) = mpsc::channel();
        let (load, signs) = Default::default();
        (Self { queue, load, budget, signs }, messages)
    }

    /// Makes changes in order, up to the first that is refused. It returns once they are durable,
    /// and the events that waited for them are booked.
    pub async fn change(&self, changes: Vec<Change>) -> Result<(), LedgerError> {
        self.check_disk()?;
        let (reply, answer) = oneshot::channel();
        self.send(Work::Amend(Amendment::of_changes(changes, reply)));
        within(WAIT_MAX, answer).await?.map_err(LedgerError::Refused)
    }

    /// Works out a draft and makes its changes, with no other change in between. A crash leaves all
    /// of them or none. It returns as [`change`](Self::change) does, with the finished draft.
    pub async fn edit(&self, draft: Draft) -> Result<Box<Draft>, LedgerError> {
        self.check_disk()?;
        let ((reply, answer), (give_back, finished)) = (oneshot::channel(), oneshot::channel());
        self.send(Work::Amend(Amendment::of_draft(draft, give_back, reply)));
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
        self.read_about(Subject::All, look).await
    }

    /// As [`read`](Self::read), for a look that need not wait for other accounts' backlogs.
    pub async fn read_about<T: Send + 'static>(
        &self,
        subject: Subject,
        look: impl FnOnce(&mut Books, Nanos) -> io::Result<T> + Send + 'static,
    ) -> Result<T, LedgerError> {
        self.check_disk()?;
        let ((reply, answer), (is_wanted, _waiting)) = (oneshot::channel(), oneshot::channel());
        let look: Look = Box::new(move |books, now| {
            let seen = look(books, now)?;
            Ok(Box::new(move || drop(reply.send(seen))))
        });
        self.send(Work::Read(subject, look, is_wanted));
        within(WAIT_MAX, answer).await
    }

    /// Surveys the books between decisions. If that takes long, it gives the survey before.
    pub async fn health(&self) -> Option<Health> {
        if self.check_disk().is_ok() {
            let (done, is_done) = oneshot::channel();
            self.send(Work::Survey(done));
            let _ = tokio::time::timeout(SURVEY_WAIT_MAX, is_done).await;
        }
        self.last_health()
    }

    /// The last survey, which is about a second old. `None` until the first has ended.
    pub fn last_health(&self) -> Option<Health> {
        lock(&self.signs.health).clone()
    }

    /// A backlog that a change makes is booked before that change is answered. One that the books
    /// had at their start has nobody waiting for it, so a flush must.
    pub async fn await_old_backlog(&self, deadline: tokio::time::Instant) {
        while self.signs.has_old_backlog.load(Ordering::SeqCst)
            && self.check_disk().is_ok()
            && tokio::time::Instant::now() < deadline
        {
            tokio::time::sleep(BACKLOG_POLL).await;
        }
    }

    /// With its log full, the queue stands still, so nobody is kept waiting in it.
    pub fn check_disk(&self) -> Result<(), LedgerError> {
        let is_short = self.signs.is_short_of_disk.load(Ordering::Relaxed);
        if is_short { Err(LedgerError::Unavailable(Refusal::DiskFull)) } else { Ok(()) }
    }

    pub fn checkpoint(&self) {
        self.send(Work::Checkpoint);
    }

    pub fn end(&self) {
        let _ = self.queue.send(Message::End);
    }

    /// Puts work at the end of the queue.
    pub fn send(&self, work: Work) {
        let _ = self.queue.send(Message::Work(work));
    }

    /// The books' store, and how far the log is synced. No commit relies on more than that.
    pub fn tail(&self) -> Result<(Arc<dyn Store>, u64), String> {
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
