//! Starts the ledger's thread, and the three that do its waiting: for fsyncs, jobs and tidying.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bidtally_ledger::Store;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_store::journal::Batch;
use bidtally_store::{Moment, lock, random_seed};

use super::LedgerHandle;
use super::bookkeeper::{Bookkeeper, Effect};
use super::work::Message;
use crate::driver::coordinator::{Component, Event};
use crate::driver::{Shared, halt, spawn, spawn_in_background, survive};
use crate::ledger::Inline;
use crate::shard::Job;

const JOB_RETRY: Duration = Duration::from_millis(250);
const TIDY_EVERY: Duration = Duration::from_secs(60);

pub fn start(
    Inline { shard, mut writer, folder }: Inline,
    handle: &LedgerHandle,
    messages: Receiver<Message>,
    shared: &Arc<Shared>,
) -> Result<[JoinHandle<()>; 4], Error> {
    let (to_sync, batches) = mpsc::channel::<Batch>();
    let (queue, signs) = (handle.queue.clone(), handle.signs.clone());
    let sync = spawn("ledger-sync", move || {
        for batch in batches {
            let done = writer.write(batch).unwrap_or_else(|e| halt(&Error::not_durable(e)));
            signs.is_short_of_disk.store(done.no_room().is_some(), Ordering::Relaxed);
            let _ = queue.send(Message::Synced(done));
        }
    })?;

    let (to_tidy, wakes) = mpsc::sync_channel(1);
    let (store, its_shared) = (shard.store().clone(), shared.clone());
    let tidy = spawn_in_background("ledger-tidy", move || {
        while wakes.recv_timeout(TIDY_EVERY) != Err(RecvTimeoutError::Disconnected) {
            tidy(&*store, &its_shared);
        }
    })?;

    let (to_job, jobs) = mpsc::channel::<(Box<Job>, bool)>();
    let (queue, its_shared) = (handle.queue.clone(), shared.clone());
    let job = spawn_in_background("ledger-commit", move || {
        for (mut job, is_done) in jobs {
            // A job comes back when it is done, since freeing a checkpoint takes a while.
            if !is_done {
                run_job(&mut job, &folder, &its_shared);
                let _ = queue.send(Message::JobDone(job));
                let _ = to_tidy.try_send(());
            }
        }
    })?;

    let (window_store, start) = (shared.window_store.clone(), (Moment::now(), random_seed()));
    let mut bookkeeper = Bookkeeper::new(shard, window_store, handle, shared.outbox_wait, start);
    let shared = shared.clone();
    let take_turns = move || {
        loop {
            bookkeeper.is_stopping = shared.is_stopping.load(Ordering::Relaxed);
            let has_more = bookkeeper.take_turn(Moment::now()).unwrap_or_else(|error| halt(&error));
            for effect in bookkeeper.effects.drain(..) {
                match effect {
                    Effect::Sync(batch) => _ = to_sync.send(batch),
                    Effect::Run(job) => _ = to_job.send((job, false)),
                    Effect::Free(job) => _ = to_job.send((job, true)),
                    Effect::Tell(event) => shared.tell(event),
                    Effect::Report(part, problem) => shared.metrics.set_problem(part, problem),
                }
            }
            let first =
                if has_more { None } else { messages.recv_timeout(bookkeeper.patience()).ok() };
            if !first.into_iter().chain(messages.try_iter()).all(|it| bookkeeper.receive(it)) {
                return;
            }
        }
    };
    Ok([spawn("ledger", take_turns)?, sync, job, tidy])
}

fn run_job(job: &mut Job, folder: &Folder, shared: &Shared) {
    let _turn = lock(&shared.job_turn);
    while let Err(error) = job.run(&shared.window_store, folder) {
        // Nobody needs an abandoned shard's checkpoint, and its disk may never mend.
        if shared.window_store.part().is_some() && shared.is_stopping.load(Ordering::SeqCst) {
            return;
        }
        let cause = survive(error);
        shared.tell(Event::CommitFailed { part: Component::LedgerCheckpoint, cause });
        thread::sleep(JOB_RETRY);
    }
    shared.metrics.set_problem(Component::LedgerCheckpoint, None);
}

fn tidy(store: &dyn Store, shared: &Shared) {
    let _turn = lock(&shared.reload.tidy_turn);
    while !shared.is_winding_down() {
        let outcome = store.tidy();
        let problem =
            outcome.as_ref().err().map(|error| format!("cannot compact the books: {error}"));
        shared.metrics.set_problem(Component::LedgerTidy, problem);
        if !matches!(outcome, Ok(true)) {
            return;
        }
    }
}
