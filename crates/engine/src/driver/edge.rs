//! An edge's courier thread: sends what each round has committed, and then a beat.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::{ClusterConfig, format_size};
use tokio::time::Instant;

use super::keeper::Part;
use super::{Engine, FlushError, Shared, die, now, random_seed, spawn_in_background};
use crate::cluster::courier::{Courier, Unsent};
use crate::cluster::keys::KeyRouter;
use crate::cluster::message::{Beat, Content};
use crate::cluster::{EdgeSetup, EdgeStatus, Topic};
use crate::{Error, hold};

const RETRY: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(5);

/// What the courier shares with the other threads.
pub(super) struct Edge {
    progress: Mutex<Progress>,
    has_news: Condvar,
    backlog_limit: Option<u64>,
    is_full: AtomicBool,
    is_retired: AtomicBool,
    pub passed_requests: AtomicU64,
    pub key_router: Arc<KeyRouter>,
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

impl Edge {
    pub fn new(config: &ClusterConfig, key_router: Arc<KeyRouter>) -> Self {
        let start = Round { number: 0, began: now() };
        Self {
            progress: Mutex::new(Progress { committed: start, sent: start, ..Progress::default() }),
            has_news: Condvar::new(),
            backlog_limit: config.backlog_limit,
            is_full: false.into(),
            is_retired: false.into(),
            passed_requests: 0.into(),
            key_router,
        }
    }

    /// Whether its backlog has reached its limit.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    /// Whether its last attempt to send failed.
    pub fn is_cut_off(&self) -> bool {
        hold(&self.progress).status.error.is_some()
    }

    /// Says that all that arrived before `began` is committed.
    pub fn round_ended(&self, shared: &Shared, began: Nanos) {
        self.weigh(shared);
        let mut progress = hold(&self.progress);
        progress.committed = Round { number: progress.committed.number + 1, began };
        self.has_news.notify_one();
    }

    pub fn end(&self) {
        hold(&self.progress).is_ended = true;
        self.has_news.notify_one();
    }

    fn weigh(&self, shared: &Shared) {
        let bytes = shared.merger.unsent_bytes();
        hold(&self.progress).status.unsent_bytes = bytes;
        let reached = self.backlog_limit.filter(|&limit| bytes > limit);
        self.is_full.store(reached.is_some(), Ordering::Relaxed);
        let trouble = reached.map(|limit| {
            let limit = format_size(limit);
            format!("what is unsent has passed backlog_limit ({limit}), so records are refused")
        });
        shared.tallies.set_trouble(Part::Backlog, trouble);
    }

    /// Returns once all that was committed before the call has been sent.
    pub async fn send_all(&self, deadline: Instant) -> Result<(), FlushError> {
        let look = || {
            let progress = hold(&self.progress);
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
                let cause = hold(&self.progress).status.error.clone();
                return Err(FlushError::Cluster(cause.unwrap_or("Kafka is not keeping up".into())));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// `None` once it is to end. On a full disk no round ends, and only sending frees it.
    fn next_round(&self) -> Option<Round> {
        let is_idle =
            |p: &mut Progress| !p.is_ended && (p.sent == p.committed || p.status.error.is_some());
        let waited = self.has_news.wait_timeout_while(hold(&self.progress), RETRY, is_idle);
        let (progress, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!progress.is_ended).then_some(progress.committed)
    }
}

struct Sender {
    shared: Arc<Shared>,
    courier: Courier,
    epoch: u64,
    topics: Vec<Topic>,
    is_edge: bool,
    has_said_farewell: bool,
}

pub(super) fn start(
    EdgeSetup { own, post, witness, .. }: EdgeSetup,
    config: &ClusterConfig,
    shared: Arc<Shared>,
) -> Result<JoinHandle<()>, Error> {
    let ledger = shared.merger.plan().ledger.as_ref().map(|_| Topic::Ledger);
    let topics = ledger.into_iter().chain([Topic::Totals]).collect();
    let mut courier = Courier::new(own.node, config.partitions, post);
    courier.witness = Some(witness);
    let mut sender = Sender {
        shared,
        courier,
        epoch: random_seed(),
        topics,
        is_edge: config.is_edge,
        has_said_farewell: false,
    };
    spawn_in_background("courier", move || sender.run())
}

impl Sender {
    fn run(&mut self) {
        let shared = self.shared.clone();
        let Some(edge) = &shared.edge else { return };
        while let Some(round) = edge.next_round() {
            let outcome = self.send(edge, round);
            let mut progress = hold(&edge.progress);
            progress.status.sent_bytes = self.courier.sent_bytes;
            match (&outcome, &progress.status.error) {
                (Err(Unsent::Store(fatal @ Error::Fatal(_))), _) => die(fatal),
                (Err(Unsent::PutBack(cause)), _) => {
                    tracing::error!(exit_code = 1, "{cause}");
                    std::process::exit(1)
                }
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
        let merger = &self.shared.merger;
        loop {
            let is_all = merger.post(self.epoch)?;
            self.courier.send_sight(merger)?;
            self.courier.send_letter(merger)?;
            edge.weigh(&self.shared);
            if is_all {
                break;
            }
        }
        // It may have been an edge, for which windows would wait for ever.
        if !self.is_edge && !self.has_said_farewell {
            let count = self.courier.partitions;
            let partitions = self.topics.iter().flat_map(|topic| topic.partitions(count));
            self.courier.tell(partitions, Content::Farewell(now()))?;
            self.has_said_farewell = true;
        }
        if !self.is_edge || edge.is_retired() || hold(&edge.progress).sent == round {
            return Ok(());
        }
        self.courier.beat(merger, &self.topics, &Beat { through: round.began, ..Beat::default() })
    }
}

impl Engine {
    /// Refuses new requests for good, and returns once all that was acknowledged has been sent. An
    /// edge then tells no partition that it is still there. It may be called again after a failure.
    pub async fn retire(&self) -> Result<(), FlushError> {
        self.0.shared.edge.iter().for_each(|edge| edge.is_retired.store(true, Ordering::SeqCst));
        self.flush().await
    }

    /// Whether an edge refuses records because of `backlog_limit`.
    pub fn is_backlog_full(&self) -> bool {
        self.0.shared.edge.as_ref().is_some_and(Edge::is_full)
    }

    /// What it has yet to send, in a cluster. It never waits for I/O.
    pub fn edge_status(&self) -> Option<EdgeStatus> {
        let edge = self.0.shared.edge.as_ref()?;
        let (progress, passed_requests) =
            (hold(&edge.progress), edge.passed_requests.load(Ordering::Relaxed));
        let age = now().saturating_sub(progress.sent.began).max(0) / 1_000_000_000;
        let unsent_seconds = if progress.status.unsent_bytes > 0 { age as u64 } else { 0 };
        Some(EdgeStatus { unsent_seconds, passed_requests, ..progress.status.clone() })
    }
}
