//! The tasks on a worker's thread that hand batches and checkpoints to other threads.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Poll, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bidtally_state::Error;
use bidtally_store::journal::{Batch, Synced, Writer};
use bidtally_store::waits::{Stopwatch, Wait, note_cpu_time};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{JoinSet, spawn_blocking};

use super::coordinator::{Component, Event};
use super::cores::{Cores, WorkerHandle};
use super::large_bodies::LargeBodies;
use super::ledger::Booking;
use super::pressure::{PROBE_EVERY, Pressure};
use super::{Shared, halt, spawn, survive};
use crate::budget::Budget;
use crate::worker::Worker;

/// A lane that has been quiet this long is sealed.
const SEAL_AFTER: Duration = Duration::from_millis(50);
/// The least time from one fsync's start to the next, so long as requests keep the worker busy.
const GATHER_MAX: Duration = Duration::from_micros(1500);
/// The least time between fsyncs while the ledger has deferred requests.
const GATHER_BEHIND_LEDGER: Duration = Duration::from_millis(4);
const COMMIT_RETRY: Duration = Duration::from_millis(250);

/// What the tasks of one worker's thread share.
pub(super) struct Local {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub worker: RefCell<Worker>,
    pub pressure: RefCell<Pressure>,
    pub large_bodies: LargeBodies,
    pub keyed_queue_bytes_max: u64,
    pub has_batch: Notify,
    pub has_checkpoint: Notify,
    /// A batch or a checkpoint has gone, so a blocked request may now pass.
    pub has_moved: Notify,
    pub commit_is_failing: Cell<bool>,
    round_wants_checkpoint: Cell<bool>,
    /// The tasks that wait for the journal, each with the position that it waits for.
    waiting: RefCell<Vec<(u64, Waker)>>,
    /// The requests that the ledger has deferred, each with its position.
    bookings: RefCell<Vec<(u64, Booking)>>,
}

impl Local {
    pub fn want_checkpoint(&self) {
        self.round_wants_checkpoint.set(true);
        self.has_checkpoint.notify_one();
    }

    /// Returns once the journal is durable up to `position`.
    pub async fn synced(&self, position: u64) {
        poll_fn(|context| {
            if self.worker.borrow().synced() >= position {
                return Poll::Ready(());
            }
            self.waiting.borrow_mut().push((position, context.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    /// Returns once the request that ends at `position` may be acknowledged.
    pub async fn settled(&self, position: u64, stopwatch: &mut Stopwatch) {
        self.synced(position).await;
        let Some(ledger) = &self.shared.ledger else { return };
        let own = self.bookings.borrow_mut().extract_if(.., |it| it.0 == position).next();
        if let Some((_, booking)) = own {
            // Boxed, so that other requests do not carry its size.
            Box::pin(stopwatch.during(Wait::Ledger, ledger.await_booking(booking))).await;
        }
    }
}

/// Installs a worker, and gives its sync thread, which ends once the worker is uninstalled.
pub(super) fn start(
    cores: &Cores,
    index: usize,
    (worker, mut writer): (Worker, Writer),
    budget: Budget,
    shared: Arc<Shared>,
) -> Result<(WorkerHandle, JoinHandle<()>), Error> {
    let (to_sync, batches) = mpsc::channel::<Batch>();
    let (to_worker, synced) = unbounded_channel();
    let sync_thread = spawn("sync", move || {
        for batch in batches {
            let start = Instant::now();
            let done = writer.write(batch).unwrap_or_else(|e| halt(&Error::not_durable(e)));
            let _ = to_worker.send((done, start.elapsed()));
        }
    })?;

    let generation = shared.window_store.generation();
    let install = move || {
        let local = Rc::new(Local {
            index,
            large_bodies: LargeBodies::new(
                shared.large_body_room.clone(),
                shared.window_store.plan().limits.max_inflated,
            ),
            shared,
            worker: RefCell::new(worker),
            pressure: RefCell::default(),
            keyed_queue_bytes_max: budget.keyed_queue_bytes(),
            has_batch: Notify::new(),
            has_checkpoint: Notify::new(),
            has_moved: Notify::new(),
            commit_is_failing: Cell::new(false),
            round_wants_checkpoint: Cell::new(false),
            waiting: RefCell::default(),
            bookings: RefCell::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn_local(sync_batches(local.clone(), to_sync, synced));
        tasks.spawn_local(commit_checkpoints(local.clone()));
        tasks.spawn_local(time_the_queue(local.clone()));
        (local, tasks)
    };
    Ok((cores.install(index, generation, Box::new(install)), sync_thread))
}

/// A task that a timer wakes joins the back of the queue.
async fn time_the_queue(local: Rc<Local>) {
    loop {
        let due = tokio::time::Instant::now() + PROBE_EVERY;
        tokio::time::sleep_until(due).await;
        local.pressure.borrow_mut().probe(due.elapsed());
        // A node that says it is not ready may get no request that would find the disk free again.
        if local.worker.borrow_mut().retry_room() {
            local.has_batch.notify_one();
        }
    }
}

/// One batch is out at a time. All that comes meanwhile shares the next fsync.
async fn sync_batches(
    local: Rc<Local>,
    to_sync: mpsc::Sender<Batch>,
    mut synced: UnboundedReceiver<(Synced, Duration)>,
) {
    let (mut may_need_seal, mut last_batch) = (false, Instant::now());
    loop {
        // Replies then wait for the ledger anyway, and come back too few at a time to share well.
        if local.shared.ledger.as_ref().is_some_and(|ledger| ledger.has_deferred()) {
            tokio::time::sleep(GATHER_BEHIND_LEDGER.saturating_sub(last_batch.elapsed())).await;
        }
        gather(&local, last_batch + GATHER_MAX).await;
        let Some(batch) = local.worker.borrow_mut().take_batch() else {
            if !may_need_seal {
                local.has_batch.notified().await;
            } else if tokio::time::timeout(SEAL_AFTER, local.has_batch.notified()).await.is_err() {
                local.worker.borrow_mut().seal();
                may_need_seal = false;
            }
            continue;
        };
        (may_need_seal, last_batch) = (true, Instant::now());
        let _ = to_sync.send(batch);
        note_cpu_time();
        let Some((done, time)) = synced.recv().await else { return };
        Wait::Fsync.add(time);

        let mut worker = local.worker.borrow_mut();
        if done.no_room().is_some() || worker.is_short_of_disk() {
            let problem = done.no_room().map(|cause| format!("the journal cannot grow: {cause}"));
            local.shared.metrics.set_problem(Component::Journal(local.index), problem);
        }
        worker.finish_batch(done);
        if let Some(ledger) = &local.shared.ledger {
            let mut bookings = local.bookings.borrow_mut();
            // A sender that has hung up never comes for its booking.
            bookings.retain_mut(|(_, booking)| !booking.is_done());
            while let Some(events) = worker.next_events() {
                let position = events.position;
                bookings.extend(ledger.forward(events).map(|booking| (position, booking)));
            }
        }
        let position = worker.synced();
        for (_, waker) in local.waiting.borrow_mut().extract_if(.., |waiter| waiter.0 <= position) {
            waker.wake();
        }
        local.has_moved.notify_waiters();
    }
}

/// An fsync costs as much as several requests, so those that are already waiting to be read get
/// to share it. It never waits for one that has yet to come.
async fn gather(local: &Local, deadline: Instant) {
    let mut gathered = local.worker.borrow().synced();
    while local.worker.borrow().appended() > gathered && Instant::now() < deadline {
        gathered = local.worker.borrow().appended();
        tokio::task::yield_now().await;
    }
}

/// One checkpoint is out at a time, which bounds the memory of a worker's tables.
async fn commit_checkpoints(local: Rc<Local>) {
    loop {
        let is_for_round = local.round_wants_checkpoint.take();
        if !is_for_round && !local.worker.borrow().is_full() {
            local.has_checkpoint.notified().await;
            continue;
        }
        let (mut checkpoint, position) = local.worker.borrow_mut().checkpoint();
        local.has_moved.notify_waiters();
        local.synced(position).await;
        if let Some(ledger) = &local.shared.ledger
            && !ledger.catch_up().await
        {
            return;
        }
        loop {
            let window_store = local.shared.window_store.clone();
            let commit = spawn_blocking(move || {
                (window_store.commit(&mut checkpoint).err().map(survive), checkpoint)
            });
            let failure;
            (failure, checkpoint) =
                commit.await.unwrap_or_else(|error| halt(&Error::Fatal(error.to_string())));
            local.commit_is_failing.set(failure.is_some());
            let Some(cause) = failure else { break };
            local.shared.tell(Event::CommitFailed { part: Component::Worker(local.index), cause });
            tokio::time::sleep(COMMIT_RETRY).await;
        }
        local.worker.borrow_mut().recycle(checkpoint);
        local.shared.tell(Event::Committed { part: Component::Worker(local.index), is_for_round });
    }
}
