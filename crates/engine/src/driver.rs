//! Runs the engine on real threads and the real clock.
//!
//! | Thread | Does |
//! |---|---|
//! | `worker`, one per core | connections, decoding and counting |
//! | `sync`, one per worker | the journal's writes and fsyncs |
//! | `checkpoint`, one per worker | sorts and commits that worker's checkpoints |
//! | `coordinator` | asks for rounds of checkpoints, and closes and expires windows |
//! | `compactor` | merges sorted runs |
//! | `keyed` | de-duplicates and joins, with a thread for each core; one more merges its state |
//! | `source`, one per source | reads, and hands what it read to one worker |
//! | `sink`, one per sink | publishes |
//! | `query`, one per query | reads and ranks rows |
//! | `shuffle` | in a cluster, sends what is committed, in place of the sinks and the ledger |
//! | `ledger` | keeps the books; three more threads sync its log, commit its checkpoints and tidy its store |

mod backup;
pub mod coordinator;
mod cores;
mod fatal;
mod ingest;
pub mod keyed;
mod large_bodies;
pub mod ledger;
mod meter;
mod pressure;
pub mod queries;
mod reload;
pub mod resend;
mod role;
mod sink_work;
pub mod sinks;
mod sources;
mod status;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bidtally_connector::{NamedSink, NamedSource};
use bidtally_plan::{Config, Plan, format_size};
use bidtally_state::Error;
use bidtally_state::window_store::{Scope, WindowStore};
use bidtally_store::machine::default_memory_limit;
use bidtally_store::{Disk, lock, random_seed};
use tokio::sync::{Semaphore, oneshot};

use crate::budget::Budget;
use crate::recovery::{Recovered, Start, recover};
use coordinator::Event;
use cores::Cores;
pub use cores::WorkerHandle;
pub use fatal::{await_fatal_error, halt, halt_for, survive};
pub use ingest::Ingest;
pub use keyed::KeyedStatus;
pub use ledger::{LedgerError, LedgerHandle, Subject};
use reload::Reload;
pub use resend::{Resend, Resent};
pub use role::{Role, Sending, Shuffle};
use sinks::SinkHandle;
pub use sources::SourceHandle;
pub use status::{
    DiskStatus, KeptReject, LookupStatus, Metrics, Reloads, RollupStatus, SinkStatus, SlowReplies,
    SourceStatus, Status, StreamStatus,
};

pub const FLUSH_WAIT_MAX: Duration = Duration::from_secs(60);
const STOP_WAIT_MAX: Duration = Duration::from_secs(30);
/// What is not sent in time waits in the data folder.
const SEND_WAIT_MAX: Duration = Duration::from_secs(5);
const SOURCES_WAIT_MAX: Duration = Duration::from_secs(3);
const SINKS_WAIT_MAX: Duration = Duration::from_secs(2);

/// What an [`Engine`] starts from.
pub struct Setup {
    /// The plan, the data folder and the limits.
    pub config: Config,
    /// Where the data folder is.
    pub disk: Arc<dyn Disk>,
    /// Where totals go.
    pub sinks: Vec<NamedSink>,
    /// Where records come from, beside the caller's own requests.
    pub sources: Vec<NamedSource>,
    /// Whether to publish over windows that someone else wrote.
    pub replace: bool,
    /// On an edge, a flush ends once all is sent.
    pub role: Role,
}

/// Why some of what was acknowledged is not yet in the sinks. It is still safe in the data folder.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FlushError {
    /// Counts could not be stored.
    #[error("cannot store counts: {0}")]
    Store(String),
    /// They have not reached Kafka, or a partition has not taken them.
    #[error("{0}")]
    Cluster(String),
    /// A sink does not have them.
    #[error("the sink `{name}` lacks some rows: {cause}")]
    Sink {
        /// The sink's name.
        name: String,
        /// Why.
        cause: String,
    },
}

/// A running engine. Clones share it.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    cores: Arc<Cores>,
    workers: Vec<WorkerHandle>,
    sinks: Vec<SinkHandle>,
    /// The sinks of earlier engines that were still stuck in a call.
    former_sinks: Vec<SinkHandle>,
    sources: Vec<SourceHandle>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    shuffle_writer: Option<JoinHandle<()>>,
    lock: Mutex<Option<Box<dyn Send + Sync>>>,
    budget: Budget,
    memory_limit: u64,
    started: Instant,
}

/// What every thread can see.
pub struct Shared {
    pub window_store: Arc<WindowStore>,
    pub coordinator: Sender<Event>,
    pub ledger: Option<LedgerHandle>,
    pub role: Role,
    pub metrics: Metrics,
    /// Held while a job of the ledger commits its rows and then its books.
    pub job_turn: Mutex<()>,
    /// Held while joined ad events go to the ledger's log, which must not get ahead of a backup.
    joined_turn: Mutex<()>,
    /// The ledger checkpoints by itself once rows for an outbox have waited this long.
    outbox_wait: Duration,
    /// A permit for each byte that the text of large bodies may take, over all workers.
    large_body_room: Arc<Semaphore>,
    pub is_stopping: AtomicBool,
    reload: Reload,
}

impl Shared {
    /// The receiver gets what threads tell whoever coordinates their commits.
    pub fn new(
        window_store: Arc<WindowStore>,
        role: Role,
        ledger: Option<LedgerHandle>,
        metrics: Metrics,
        outbox_wait: Duration,
    ) -> (Arc<Self>, Receiver<Event>) {
        let ((coordinator, events), (job_turn, is_stopping, reload)) =
            (mpsc::channel(), Default::default());
        let shared = Self {
            large_body_room: Arc::new(Semaphore::new(window_store.plan().limits.max_inflated)),
            window_store,
            coordinator,
            ledger,
            role,
            metrics,
            job_turn,
            joined_turn: Mutex::default(),
            outbox_wait,
            is_stopping,
            reload,
        };
        (Arc::new(shared), events)
    }

    /// Sends an event to the coordinator, unless the coordinator has ended.
    fn tell(&self, event: Event) {
        let _ = self.coordinator.send(event);
    }

    /// Whether sources and merging are to end.
    pub fn is_winding_down(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst) || self.reload.has_begun()
    }
}

impl Engine {
    /// Locks the data folder, recovers what it holds, and starts the threads. It blocks.
    pub fn start(setup: Setup) -> Result<Self, Error> {
        Self::start_after(None, setup)
    }

    fn start_after(former: Option<&Running>, mut setup: Setup) -> Result<Self, Error> {
        // A reload keeps the threads and the memory limit, even if the machine's have changed.
        let server = &mut setup.config.server;
        server.threads = former.map(|former| former.workers.len()).or(server.threads);
        server.memory_limit = former.map(|former| former.memory_limit).or(server.memory_limit);
        let memory_limit = server.memory_limit.unwrap_or_else(default_memory_limit);
        let mut start = Start::new(&setup.config, setup.disk.clone(), random_seed());
        start.directory = setup.role.shuffle().map(|shuffle| shuffle.directory());
        if start.plan.limits.max_inflated as u64 > memory_limit / 4 {
            tracing::warn!(
                "max_inflated is over a quarter of memory_limit ({}), so one large body can take \
                 the process past that limit",
                format_size(memory_limit)
            );
        }
        let recovered = recover(&start, &setup.sinks)?;
        recovered.window_store.note_started(bidtally_store::now())?;
        if let Some(shuffle) = setup.role.shuffle() {
            shuffle
                .open(&recovered.window_store, former.and_then(|it| it.shared.role.shuffle()))?;
        }
        match Self::start_threads(former, setup, &start, recovered, memory_limit) {
            // Some threads may be at work, so the caller must not try again.
            Err(error) if former.is_some() => halt(&error),
            started => started,
        }
    }

    fn start_threads(
        former: Option<&Running>,
        Setup { sinks, sources, replace, role, .. }: Setup,
        start: &Start,
        Recovered { window_store, workers, keyed, ledger, lock }: Recovered,
        memory_limit: u64,
    ) -> Result<Self, Error> {
        let metrics = Metrics::new(start.workers, start.plan.streams.len());
        let (cores, mut former_sinks) = match former {
            None => (Arc::new(Cores::start(start.workers)?), Vec::new()),
            Some(former) => {
                metrics.continue_from(&former.shared, &start.plan);
                (former.cores.clone(), [&former.sinks[..], &former.former_sinks].concat())
            }
        };
        former_sinks.retain(|sink| !sink.has_ended());
        let queue = ledger.as_ref().map(|_| LedgerHandle::new(start.budget));
        let handle = queue.as_ref().map(|(handle, _)| handle.clone());
        let outbox_wait = outbox_wait(&sinks).max(crate::rounds::EVERY_MIN);
        let (shared, events) = Shared::new(window_store, role, handle, metrics, outbox_wait);
        let (mut handles, mut threads) = (Vec::new(), Vec::new());
        if let Some((ledger, (handle, messages))) = ledger.zip(queue) {
            threads.extend(ledger::start(ledger, &handle, messages, &shared)?);
        }
        for (index, (worker, writer)) in workers.into_iter().enumerate() {
            let (handle, thread) =
                worker::start(&cores, index, (worker, writer), start.budget, shared.clone())?;
            handles.push(handle);
            threads.push(thread);
        }
        let sinks = sinks.into_iter().enumerate();
        let batch_bytes = start.budget.batch_bytes;
        let sinks = sinks.map(|(index, sink)| {
            sinks::start(index, sink, replace, batch_bytes, &shared, &former_sinks)
        });
        let sinks = sinks.collect::<Result<Vec<_>, _>>()?;
        let keyed = keyed.map(|shards| keyed::start(shards, shared.clone())).transpose()?;
        let (passes, keyed_threads) = keyed.unzip();
        threads.extend(keyed_threads.into_iter().flatten());
        let passes = passes.map(|passes| (passes, start.budget.keyed_slice_bytes as u64));
        let parts = (handles.clone(), passes, sinks.clone());
        threads.extend(coordinator::start(events, shared.clone(), parts)?);
        let shuffle_writer =
            shared.role.shuffle().map(|it| it.clone().start(shared.clone())).transpose()?;
        let sources = sources::start(sources, &handles, shuffle_writer.is_some(), &shared)?;
        Ok(Self(Arc::new(Running {
            shared,
            cores,
            workers: handles,
            sinks,
            former_sinks,
            sources,
            threads: Mutex::new(threads),
            shuffle_writer,
            lock: Mutex::new(Some(lock)),
            budget: start.budget,
            memory_limit,
            started: former.map_or_else(Instant::now, |former| former.started),
        })))
    }

    /// What it counts.
    pub fn plan(&self) -> &Arc<Plan> {
        self.0.shared.window_store.plan()
    }

    /// The books, if the config keeps any.
    pub fn ledger(&self) -> Option<&LedgerHandle> {
        self.0.shared.ledger.as_ref()
    }

    /// What its threads share.
    pub fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// One per core.
    pub fn workers(&self) -> &[WorkerHandle] {
        &self.0.workers
    }

    /// The share of `memory_limit` for connections and request bodies, which the caller keeps to.
    pub fn in_flight_bytes_max(&self) -> usize {
        self.0.budget.in_flight_bytes
    }

    /// Publishes all that has been acknowledged, open windows too.
    pub async fn flush(&self) -> Result<(), FlushError> {
        let deadline = tokio::time::Instant::now() + FLUSH_WAIT_MAX;
        if let Some(ledger) = self.ledger() {
            ledger.await_old_backlog(deadline).await;
        }
        self.ask_for_round(Event::WantFlush, deadline).await?;
        if let Some(shuffle) = self.0.shared.role.shuffle() {
            shuffle.send_all(deadline).await?;
        }
        self.publish(Scope::Everything, deadline).await
    }

    /// Refuses new requests, commits, publishes the windows that have ended, and ends the threads.
    /// It blocks. Whatever it returns, nothing that was acknowledged is lost.
    pub fn stop(&self) -> Result<(), FlushError> {
        if self.0.shared.is_stopping.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        let deadline = Instant::now() + SOURCES_WAIT_MAX;
        self.0.sources.iter().for_each(|source| source.wait_for_end(deadline));
        // After a failure a thread may still be at work, so the folder stays locked.
        block_on(async {
            let deadline = tokio::time::Instant::now() + STOP_WAIT_MAX;
            self.commit_all(deadline).await?;
            self.send_the_rest().await;
            self.publish(Scope::Ended, deadline).await
        })?;
        let have_sinks_ended = self.end_sinks() && self.end_shuffle_writer();
        self.end_threads();
        self.0.cores.end();
        let window_store = &self.0.shared.window_store;
        let retired =
            window_store.retire_lanes().and_then(|()| window_store.remove_retired_lanes());
        if have_sinks_ended {
            lock(&self.0.lock).take();
        }
        retired.map_err(|error| FlushError::Store(error.to_string()))
    }

    async fn commit_all(&self, deadline: tokio::time::Instant) -> Result<(), FlushError> {
        self.ask_for_round(Event::WantRound, deadline).await
    }

    async fn ask_for_round(
        &self,
        request: fn(coordinator::Reply) -> Event,
        deadline: tokio::time::Instant,
    ) -> Result<(), FlushError> {
        if let Some(Err(error)) = self.ledger().map(LedgerHandle::check_disk) {
            return Err(FlushError::Store(error.to_string()));
        }
        let (reply, answer) = oneshot::channel();
        self.0.shared.tell(request(reply));
        match tokio::time::timeout_at(deadline, answer).await {
            Ok(Ok(outcome)) => outcome.map_err(FlushError::Store),
            Ok(Err(_)) => Err(FlushError::Store("the engine has stopped".into())),
            Err(_) => Err(FlushError::Store("the disk is not keeping up".into())),
        }
    }

    async fn publish(
        &self,
        scope: Scope,
        deadline: tokio::time::Instant,
    ) -> Result<(), FlushError> {
        // A stop does not wait for a sink that lacks nothing, which may be stuck in connecting.
        let is_asked = |&(index, _): &(usize, &SinkHandle)| {
            scope == Scope::Everything || self.0.shared.window_store.may_lack(index, scope)
        };
        let asked = self.0.sinks.iter().enumerate().filter(is_asked).map(|(_, sink)| sink);
        sinks::publish(asked.collect(), scope, deadline).await
    }

    async fn send_the_rest(&self) {
        let Some(shuffle) = self.0.shared.role.shuffle() else { return };
        let sent = shuffle.send_all(tokio::time::Instant::now() + SEND_WAIT_MAX).await;
        if let Some(cause) = sent.err().filter(|_| self.0.shared.window_store.unsent_bytes() > 0) {
            tracing::warn!("{cause}; the data folder keeps the rest until the next start");
        }
    }

    /// Ends the shuffle writer, and says whether it has ended. If Kafka holds it up,
    /// it is left behind.
    fn end_shuffle_writer(&self) -> bool {
        self.0.shared.role.shuffle().inspect(|shuffle| shuffle.end());
        let deadline = Instant::now() + SINKS_WAIT_MAX / 4;
        wait_until(deadline, || self.0.shuffle_writer.as_ref().is_none_or(JoinHandle::is_finished))
    }

    /// Ends the sinks, and says whether all have ended. One that is stuck is left behind.
    fn end_sinks(&self) -> bool {
        let deadline = Instant::now() + SINKS_WAIT_MAX;
        self.0.sinks.iter().for_each(SinkHandle::end);
        self.0.sinks.iter().all(|sink| sink.wait_for_end(deadline))
    }

    fn end_threads(&self) {
        self.0.shared.tell(Event::End);
        self.0.cores.uninstall();
        self.0.shared.ledger.iter().for_each(LedgerHandle::end);
        for thread in lock(&self.0.threads).drain(..) {
            thread.join().expect("the engine's threads do not panic");
        }
    }
}

/// Blocks until a thread has ended or the deadline has come, and says whether it has ended.
fn wait_until(deadline: Instant, has_ended: impl Fn() -> bool) -> bool {
    while !has_ended() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
    has_ended()
}

/// Runs `work` on a thread of its own, since the caller's may already belong to a runtime.
fn block_on(work: impl Future<Output = Result<(), FlushError>> + Send) -> Result<(), FlushError> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.map_err(|error| FlushError::Store(error.to_string()))?.block_on(work)
    };
    thread::scope(|scope| scope.spawn(run).join().expect("stopping does not panic"))
}

/// The shortest time for which any sink lets the ledger's rows gather.
pub fn outbox_wait(sinks: &[NamedSink]) -> Duration {
    let readers = sinks
        .iter()
        .filter(|NamedSink { wants, .. }| wants.events && wants.stream.is_none() || wants.devices);
    readers.map(|sink| sink.wants.batching.wait).fold(Duration::MAX, Duration::min)
}

/// Nice value of a background thread: about a tenth of a core that it shares with a worker.
const NICE_IN_BACKGROUND: i32 = 10;
/// Nice value of checkpoint and sink threads: about a quarter of a busy core. Totals wait for
/// them, and so do requests once tables are full.
const NICE_FOR_TOTALS: i32 = 5;

pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    thread::Builder::new().name(name.into()).spawn(run).map_err(no_thread)
}

/// Starts a thread whose work can wait for that of requests.
pub fn spawn_in_background(
    name: &str,
    run: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    spawn(name, || {
        give_way(NICE_IN_BACKGROUND);
        run();
    })
}

/// Makes this thread, and those that it starts, leave a busy core to requests.
fn give_way(nice: i32) {
    // Elsewhere this would slow the whole process.
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(nice);
    }
}

fn no_thread(error: std::io::Error) -> Error {
    Error::Unusable(format!("cannot start a thread: {error}"))
}
