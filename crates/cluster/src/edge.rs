//! An edge's shuffle writer thread: sends what each round has committed, and then a heartbeat.

mod requests;

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use bidtally_connector::Objects;
use bidtally_engine::driver::coordinator::Component;
use bidtally_engine::driver::{
    Role, Sending, Shared, Shuffle, halt, halt_for, spawn_in_background,
};
use bidtally_engine::ledger::Directory;
use bidtally_engine::{FlushError, Refusal};
use bidtally_expr::Nanos;
use bidtally_plan::{ClusterConfig, format_size};
use bidtally_state::Error;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::manifest::{History, Manifest};
use bidtally_state::window_store::WindowStore;
use bidtally_store::{lock, now, random_seed};
use tokio::time::Instant;

use crate::EdgeStatus;
use crate::protocol::message::Content;
use crate::protocol::{Post, SendLog, Topic};
use crate::routing::{Address, KeyRouter};
use crate::shuffle_writer::write_ahead::WriteAhead;
use crate::shuffle_writer::{ShuffleWriter, Unsent, history};
pub use requests::AtEdge;

const RETRY: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(5);

/// What an edge needs of its cluster.
pub struct EdgeSetup {
    /// This node.
    pub own: Address,
    /// The cluster's saved state, which has the roster of edges and their saved shuffle batches.
    pub objects: Arc<dyn Objects>,
    /// Knows how far this data folder has sent.
    pub send_log: Arc<dyn SendLog>,
    /// Where partials and ad events go. It may fail for as long as it likes.
    pub post: Arc<dyn Post>,
    /// Shared by the node. The events of a campaign that it lacks take a longer way.
    pub directory: Arc<Directory>,
}

/// What the shuffle writer shares with the other threads.
pub struct Edge {
    setup: EdgeSetup,
    config: ClusterConfig,
    progress: Mutex<Progress>,
    has_news: Condvar,
    is_full: AtomicBool,
    is_retired: AtomicBool,
    passed_requests: AtomicU64,
    /// Set once the data folder is open. It outlives a reload, so that its permits do.
    key_router: OnceLock<Arc<KeyRouter>>,
}

#[derive(Default)]
struct Progress {
    committed: Round,
    sent: Round,
    failures: u64,
    is_ended: bool,
    status: EdgeStatus,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Round {
    number: u64,
    began: Nanos,
}

impl Shuffle for Edge {
    fn directory(&self) -> Arc<Directory> {
        self.setup.directory.clone()
    }

    fn open(&self, store: &WindowStore, former: Option<&Arc<dyn Shuffle>>) -> Result<(), Error> {
        let EdgeSetup { own, objects, send_log, .. } = &self.setup;
        let may_hold_own_counts = || {
            let History { offline_starts, is_put_back, .. } = store.inspect(Manifest::history);
            !offline_starts.is_empty() || is_put_back && store.unsent_bytes() > 0
        };
        match history::check(&**send_log, store) {
            Err(Unsent::PutBack(cause)) if !may_hold_own_counts() => {
                return Err(Error::Unusable(cause));
            }
            Err(Unsent::PutBack(_)) => self.is_retired.store(true, Ordering::SeqCst),
            Err(_) if former.is_none() => store.mark_offline_start(random_seed())?,
            _ => {}
        }
        let router = match former.and_then(Self::of).and_then(|former| former.key_router.get()) {
            Some(router) => router.clone(),
            None => KeyRouter::open(own.clone(), objects.clone(), store.folder().clone())?.into(),
        };
        self.key_router.get_or_init(|| router);
        Ok(())
    }

    fn start(self: Arc<Self>, shared: Arc<Shared>) -> Result<JoinHandle<()>, Error> {
        let EdgeSetup { own, objects, post, send_log, .. } = &self.setup;
        let plan = shared.window_store.plan();
        let topics = Topic::ALL.into_iter().rev().filter(|topic| topic.is_in(plan)).collect();
        let mut writer = ShuffleWriter::new(own.node.clone(), self.config.partitions, post.clone());
        writer.send_log = Some(send_log.clone());
        writer.write_ahead = Some(WriteAhead::new(objects.clone(), &own.node, &own.folder));
        let (epoch, has_said_farewell) = (random_seed(), false);
        let mut sender =
            Sender { shared, writer, epoch, topics, has_said_farewell, put_back: None };
        spawn_in_background("shuffle", move || sender.run(&self))
    }

    fn round_ended(&self, shared: &Shared, began: Nanos) {
        self.weigh(shared);
        let mut progress = lock(&self.progress);
        progress.committed = Round { number: progress.committed.number + 1, began };
        self.has_news.notify_one();
    }

    fn send_all(&self, deadline: Instant) -> Sending<'_> {
        Box::pin(self.await_sent(deadline))
    }

    fn refusal(&self) -> Option<Refusal> {
        let is_full = || self.is_full.load(Ordering::Relaxed).then_some(Refusal::BacklogFull);
        self.is_retired.load(Ordering::SeqCst).then_some(Refusal::Stopping).or_else(is_full)
    }

    fn is_cut_off(&self) -> bool {
        lock(&self.progress).status.error.is_some()
    }

    fn end(&self) {
        lock(&self.progress).is_ended = true;
        self.has_news.notify_one();
    }
}

impl Edge {
    /// The role that makes an engine send what it counts, in place of merging and publishing it.
    pub fn role(setup: EdgeSetup, config: ClusterConfig) -> Role {
        let (has_news, is_full, is_retired, passed_requests, key_router) = Default::default();
        let start = Round { number: 0, began: now() };
        let progress =
            Mutex::new(Progress { committed: start, sent: start, ..Progress::default() });
        Role::Edge(Arc::new(Self {
            setup,
            config,
            progress,
            has_news,
            is_full,
            is_retired,
            passed_requests,
            key_router,
        }))
    }

    fn of(shuffle: &Arc<dyn Shuffle>) -> Option<&Self> {
        (&**shuffle as &dyn Any).downcast_ref()
    }

    fn weigh(&self, shared: &Shared) {
        let bytes = shared.window_store.unsent_bytes();
        lock(&self.progress).status.unsent_bytes = bytes;
        let reached = self.config.backlog_limit.filter(|&limit| bytes > limit);
        self.is_full.store(reached.is_some(), Ordering::Relaxed);
        let problem = reached.map(|limit| {
            let limit = format_size(limit);
            format!("what is unsent has passed backlog_limit ({limit}), so records are refused")
        });
        shared.metrics.set_problem(Component::Backlog, problem);
    }

    async fn await_sent(&self, deadline: Instant) -> Result<(), FlushError> {
        let look = || {
            let progress = lock(&self.progress);
            (progress.committed.number, progress.sent.number, progress.failures)
        };
        let (wanted, _, earlier_failures) = look();
        loop {
            let (_, sent, failures) = look();
            if sent >= wanted {
                return Ok(());
            }
            // The first may be of an attempt that began while Kafka was still down.
            if failures > earlier_failures + 1 || Instant::now() >= deadline {
                let cause = lock(&self.progress).status.error.clone();
                return Err(FlushError::Cluster(cause.unwrap_or("Kafka is not keeping up".into())));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// `None` once it is to end. On a full disk no round ends, and only sending frees it.
    fn next_round(&self) -> Option<Round> {
        let is_idle =
            |p: &mut Progress| !p.is_ended && (p.sent == p.committed || p.status.error.is_some());
        let waited = self.has_news.wait_timeout_while(lock(&self.progress), RETRY, is_idle);
        let (progress, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!progress.is_ended).then_some(progress.committed)
    }
}

struct Sender {
    shared: Arc<Shared>,
    writer: ShuffleWriter,
    epoch: u64,
    topics: Vec<Topic>,
    has_said_farewell: bool,
    /// Why the edge must stop once it has sent its own counts, and when it ceased to take records.
    put_back: Option<(String, Nanos)>,
}

impl Sender {
    fn run(&mut self, edge: &Edge) {
        while let Some(round) = edge.next_round() {
            let outcome = self.send(edge, round);
            let mut progress = lock(&edge.progress);
            progress.status.sent_bytes = self.writer.sent_bytes;
            match (&outcome, &progress.status.error) {
                (Err(Unsent::Store(fatal @ Error::Fatal(_))), _) => halt(fatal),
                (Err(Unsent::PutBack(cause)), _) => halt_for(cause.clone()),
                (Err(cause), None) => tracing::error!("{cause}; counts wait in the data folder"),
                (Ok(()), Some(_)) => tracing::info!("sending works again, and has caught up"),
                _ => {}
            }
            match outcome {
                Ok(()) => (progress.sent, progress.status.error) = (round, None),
                Err(cause) => {
                    progress.failures += 1;
                    progress.status.error = Some(cause.to_string());
                }
            }
        }
    }

    fn send(&mut self, edge: &Edge, round: Round) -> Result<(), Unsent> {
        let store = &self.shared.window_store;
        if self.put_back.is_none() && !store.inspect(Manifest::history).is_checked() {
            match history::settle(&*edge.setup.send_log, store) {
                Err(Unsent::PutBack(cause)) => {
                    tracing::error!("{cause}; it first sends what it took after it was put back");
                    edge.is_retired.store(true, Ordering::SeqCst);
                    // The latest folder may still turn up, and must find its own note unchanged.
                    (self.writer.send_log, self.put_back) = (None, Some((cause, now())));
                }
                settled => settled?,
            }
        }
        loop {
            let is_all = self.writer.send_next(store, self.epoch)?;
            edge.weigh(&self.shared);
            if is_all {
                break;
            }
        }
        if let Some((cause, _)) = self.put_back.take_if(|(_, since)| *since < round.began) {
            return Err(Unsent::PutBack(cause));
        }
        // It may have been an edge, for which windows would wait for ever.
        if !edge.config.is_edge && !self.has_said_farewell {
            let count = self.writer.partitions;
            let partitions = self.topics.iter().flat_map(|topic| topic.partitions(count));
            self.writer.tell(partitions, Content::Farewell(now()))?;
            self.has_said_farewell = true;
        }
        let is_retired = edge.is_retired.load(Ordering::SeqCst);
        if !edge.config.is_edge || is_retired || lock(&edge.progress).sent == round {
            return Ok(());
        }
        let heartbeat = store.inspect(|manifest| Heartbeat::of_edge(manifest, round.began));
        self.writer.heartbeat(store, &self.topics, &heartbeat)
    }
}
