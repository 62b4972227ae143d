//! Reaches a shard, here or on another node, and the directory of campaigns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bidtally_ledger::{Change, Question};
use bidtally_routes::reply::{Answer, Failure, aside};
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::Shards;
use super::asks::{Ask, Decided, decide_call, partition};
use super::decide::Heard;
use crate::{Whereabouts, peers};

/// How long a call waits for a shard, unless it is for a decision. It outlasts a handover.
const PATIENCE: Duration = Duration::from_secs(15);
/// Bounds the replies that are in memory before they are merged.
const SHARDS_AT_ONCE_MAX: usize = 32;

/// Keeps a shard that hangs from delaying every question that names it.
#[derive(Default)]
pub(super) struct Breaker {
    /// Whether its last decision ran out of time.
    is_silent: AtomicBool,
    /// While it is silent, only the question that holds this waits for it.
    trial: Mutex<()>,
}

/// When the last catch-up began, and how it ended.
pub(super) type CaughtUp = Option<(Instant, Result<(), String>)>;

impl Shards {
    /// The shard's reply, of any status. It follows the shard through a handover.
    pub(super) async fn ask(&self, shard: u32, ask: Ask) -> Answer {
        let deadline = Instant::now() + PATIENCE;
        let (call, ask) = aside(move || Ok((ask.call(shard), ask))).await?;
        let here = |owned| ask.clone().put_to(owned);
        self.peers.at_owner(partition(shard), &call, deadline, here).await
    }

    pub(super) async fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        shard: u32,
        ask: Ask,
    ) -> Result<T, Failure> {
        let answer = self.ask(shard, ask).await;
        aside(move || peers::read(answer)).await
    }

    /// Returns once the changes are in the shard's saved state.
    pub(super) async fn apply(&self, shard: u32, changes: Vec<Change>) -> Result<(), Failure> {
        self.read(shard, Ask::Apply(changes)).await
    }

    /// Adds up every shard's reply, and fails if one is missing.
    pub(super) async fn gather<T: Default + DeserializeOwned + Send + 'static>(
        &self,
        ask: Ask,
        add: impl Fn(&mut T, T),
    ) -> Result<T, Failure> {
        let calls = stream::iter(0..self.count()).map(|shard| self.read(shard, ask.clone()));
        let (mut replies, mut sum) = (calls.buffer_unordered(SHARDS_AT_ONCE_MAX), T::default());
        while let Some(reply) = replies.next().await {
            add(&mut sum, reply?);
        }
        Ok(sum)
    }

    /// Asks once, for `decide_timeout` at most. `last_call` ends the whole question.
    pub(super) async fn consult(
        &self,
        shard: u32,
        question: Question,
        last_call: Instant,
    ) -> Heard {
        let (now, breaker) = (Instant::now(), &self.breakers[shard as usize]);
        let trial = breaker.is_silent.load(Ordering::Relaxed).then(|| breaker.trial.try_lock());
        if now > last_call || matches!(trial, Some(Err(_))) {
            return Ok(None);
        }
        let deadline = now + self.peers.config.decide_timeout;
        let outcome = match self.peers.cluster.find(partition(shard)) {
            Whereabouts::Nowhere => None,
            Whereabouts::Here(owned) => match owned.ledger() {
                Some(books) => {
                    let decided = timeout_at(deadline, books.decide(question)).await;
                    decided.ok().map(|decided| decided.map_err(Failure::from))
                }
                None => None,
            },
            Whereabouts::At { node, url } => {
                let call = decide_call(shard, question);
                let decided = peers::read(self.peers.call(&node, &url, &call, deadline).await);
                Some(decided.map(|Decided { decisions, has_hold }| bidtally_ledger::Answer {
                    decisions,
                    has_hold,
                }))
            }
        };
        let has_answer = matches!(outcome, Some(Ok(_)));
        breaker.is_silent.store(!has_answer && Instant::now() >= deadline, Ordering::Relaxed);
        match outcome {
            Some(Err(failure)) if failure.status() != StatusCode::CONFLICT => Ok(None),
            outcome => outcome.transpose(),
        }
    }

    /// `None` only if no node had announced the campaign before the call.
    pub(super) async fn account_of(&self, campaign: &str) -> Result<Option<Arc<str>>, Failure> {
        let directory = self.peers.cluster.directory();
        if directory.account_of(campaign).is_none() {
            self.catch_up().await?;
        }
        Ok(directory.account_of(campaign))
    }

    /// It takes a thread, so requests that wait together share one.
    pub(super) async fn catch_up(&self) -> Result<(), Failure> {
        let asked = Instant::now();
        let mut last = self.caught_up.lock().await;
        let outcome = match &*last {
            Some((began, outcome)) if *began > asked => outcome.clone(),
            _ => {
                let (began, cluster) = (Instant::now(), self.peers.cluster.clone());
                let outcome = aside(move || Ok(cluster.catch_up())).await?;
                *last = Some((began, outcome.clone()));
                outcome
            }
        };
        outcome.map_err(|cause| {
            Failure::unavailable(format!("cannot learn which campaigns there are: {cause}"))
        })
    }
}
