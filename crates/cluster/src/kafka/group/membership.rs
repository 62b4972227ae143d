//! This merger's membership of the consumer group. It reads nothing: the group only assigns.
//!
//! It subscribes to the totals alone, and each ledger shard goes with the partition of its number.
//! Given both topics, the assignor evens out only their sum, and gives a second merger all of one.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bidtally_connect::kafka::Listener;
use bidtally_connect::kafka::rdkafka::config::RDKafkaLogLevel;
use bidtally_connect::kafka::rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext,
};
use bidtally_connect::kafka::rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use bidtally_connect::kafka::rdkafka::types::RDKafkaRespErr;
use bidtally_connect::kafka::rdkafka::{ClientContext, TopicPartitionList};
use bidtally_store::lock;
use serde::Deserialize;

use super::HANDOVER_WAIT_MAX;
use crate::kafka::{Alive, Settings, cause, spawn};
use crate::protocol::Topic;

const HEARTBEAT_MAX: Duration = Duration::from_millis(400);

/// Each must be answered, with [`Membership::accept`] or [`Membership::let_go`].
pub enum Event {
    Assigned(Vec<i32>),
    Revoked(Vec<i32>),
    /// All of them, and others may have them already.
    Lost,
}

pub struct Membership {
    consumer: Arc<BaseConsumer<Context>>,
    commits: SyncSender<TopicPartitionList>,
}

struct Context {
    listener: Listener,
    events: Mutex<VecDeque<Event>>,
    heard: Mutex<Standing>,
    is_closing: AtomicBool,
    _alive: Alive,
}

/// What the client has lately heard from the group.
#[derive(Clone)]
pub struct Standing {
    /// When the last commit that Kafka took was sent. It takes them only from members.
    pub confirmed_at: Option<Instant>,
    /// When the client last had a connection to the group's coordinator.
    pub connected_at: Instant,
    /// When it was last in the group, with no rebalance under way.
    pub steady_at: Instant,
    /// The last refusal since then.
    pub refusal: Option<String>,
}

pub fn heartbeat(session_timeout: Duration) -> Duration {
    (session_timeout / 8).min(HEARTBEAT_MAX)
}

impl Membership {
    pub fn join(settings: &Settings, node: &str, alive: Alive) -> Result<Self, String> {
        let session = settings.session_timeout;
        let millis = |time: Duration| time.as_millis().to_string();
        let client = settings.client.with_defaults(&[("client.id", &format!("bidtally-{node}"))]);
        let mut config = client.consumer_config(&settings.group());
        config
            .set("group.protocol", "classic")
            .set("partition.assignment.strategy", "cooperative-sticky")
            .set("session.timeout.ms", millis(session))
            // The others hear of a rebalance at their next heartbeat, and a handover takes two.
            .set("heartbeat.interval.ms", millis(heartbeat(session)))
            // This is also how long the group waits for a member that is still handing over.
            .set("max.poll.interval.ms", millis(session + HANDOVER_WAIT_MAX * 2))
            .set("statistics.interval.ms", millis(heartbeat(session) * 2));
        let now = Instant::now();
        let heard =
            Standing { confirmed_at: None, connected_at: now, steady_at: now, refusal: None };
        let context = Context {
            listener: Listener::default(),
            events: Mutex::default(),
            heard: heard.into(),
            is_closing: false.into(),
            _alive: alive,
        };
        let consumer: Arc<BaseConsumer<Context>> = client.create(&config, context)?;
        let (commits, wanted) = mpsc::sync_channel(0);
        let membership = Self { consumer: consumer.clone(), commits };
        let subscribed = consumer.subscribe(&[&settings.topic_name(Topic::Totals)]);
        subscribed.map_err(|error| cause(&error))?;
        spawn("commit", move || commit(&consumer, &wanted))?;
        Ok(membership)
    }

    /// Waits up to `wait` for the group. After an error, the client is of no more use.
    pub fn poll(&self, wait: Duration) -> Result<Option<Event>, String> {
        let context = self.consumer.context();
        if let Some(Err(error)) = self.consumer.poll(wait) {
            if let Some((_, reason)) = self.consumer.client().fatal_error() {
                return Err(reason);
            }
            if error.rdkafka_error_code() == Some(Code::InvalidSessionTimeout) {
                let words = "`session_timeout` is outside the brokers' \
                             `group.min.session.timeout.ms` and `group.max.session.timeout.ms`";
                lock(&context.heard).refusal = Some(words.into());
            }
        }
        Ok(lock(&context.events).pop_front())
    }

    pub fn accept(&self) {
        let _ = self.consumer.incremental_assign(&TopicPartitionList::new());
    }

    pub fn let_go(&self) {
        let _ = self.consumer.incremental_unassign(&TopicPartitionList::new());
    }

    pub fn is_lost(&self) -> bool {
        self.consumer.assignment_lost()
    }

    pub fn heard(&self) -> Standing {
        lock(&self.consumer.context().heard).clone()
    }

    pub fn explain(&self, failure: String) -> String {
        match self.heard().refusal {
            Some(refusal) => format!("{failure}: {refusal}"),
            None => self.consumer.context().listener.explain_again(failure),
        }
    }

    /// Says `false` if the last commit is still under way.
    pub fn commit(&self, offsets: TopicPartitionList) -> bool {
        self.commits.try_send(offsets).is_ok()
    }

    /// Leaves the group, so that the others need not wait for the session to end.
    pub fn leave(&self, wait: Duration) {
        let (context, start) = (self.consumer.context(), Instant::now());
        context.is_closing.store(true, Ordering::SeqCst);
        let unanswered = lock(&context.events).pop_front();
        match unanswered {
            Some(Event::Assigned(_)) => self.accept(),
            Some(_) => self.let_go(),
            None => {}
        }
        let _ = self.consumer.close_queue();
        while !self.consumer.closed() && start.elapsed() < wait {
            self.consumer.poll(Duration::from_millis(10));
        }
    }
}

/// The client's own drop waits until every event is answered.
impl Drop for Membership {
    fn drop(&mut self) {
        self.consumer.context().is_closing.store(true, Ordering::SeqCst);
    }
}

fn commit(consumer: &BaseConsumer<Context>, wanted: &Receiver<TopicPartitionList>) {
    for offsets in wanted {
        let sent_at = Instant::now();
        let outcome = consumer.commit(&offsets, CommitMode::Sync);
        let mut heard = lock(&consumer.context().heard);
        match outcome {
            Ok(()) => heard.confirmed_at = Some(sent_at),
            Err(error) => tracing::debug!("kafka: cannot commit offsets: {}", cause(&error)),
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.listener.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }

    fn stats_raw(&self, json: &[u8]) {
        #[derive(Deserialize)]
        struct Statistics {
            cgrp: Group,
        }
        #[derive(Deserialize)]
        struct Group {
            state: String,
            join_state: String,
        }
        let Ok(Statistics { cgrp }) = serde_json::from_slice(json) else { return };
        let mut heard = lock(&self.heard);
        if cgrp.state == "up" {
            heard.connected_at = Instant::now();
            if cgrp.join_state == "steady" {
                (heard.steady_at, heard.refusal) = (heard.connected_at, None);
                self.listener.forget();
            }
        }
    }
}

impl ConsumerContext for Context {
    /// Only takes note, so that leases are still renewed while a handover takes its time.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_assigned = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.is_closing.load(Ordering::SeqCst) {
            let none = TopicPartitionList::new();
            let _ = match is_assigned {
                true => consumer.incremental_assign(&none),
                false => consumer.incremental_unassign(&none),
            };
            return;
        }
        let partitions = list.elements().iter().map(|element| element.partition()).collect();
        lock(&self.events).push_back(match is_assigned {
            true => Event::Assigned(partitions),
            false if consumer.assignment_lost() => Event::Lost,
            false => Event::Revoked(partitions),
        });
    }
}
