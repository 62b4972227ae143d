//! Writes each batch of booked events once.
//!
//! A batch is one transaction, which also commits the batch's number as the offset of a consumer
//! group that nobody joins. A new writer first fences the one before, which ends any transaction
//! left open, and only then reads that number. So it knows whether a repeat is already there.
//!
//! Only the last batch is ever repeated. A data folder that is restored from a backup uses old
//! numbers for new rows, so a batch is skipped only if its rows are the same too.
//!
//! Each shard of a cluster is a writer of its own. Its former owner may wake up and send a batch
//! from long ago, so there any batch before the last is skipped.

use std::thread;
use std::time::{Duration, Instant};

use bidtally_connector::{EventBatch, SinkError};
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, PurgeConfig};
use rdkafka::{Offset, TopicPartitionList};

use super::Settings;
use super::survey::{list, offsets_in};
use super::writer::Writer;
use crate::streaming::rows;

const ABORT_WAIT: Duration = Duration::from_secs(2);
const COORDINATOR_POLL: Duration = Duration::from_millis(200);
const ERRORS_POLLED_MAX: usize = 16;

/// After any failure it must be dropped, since a commit may have gone through unheard.
pub struct EventWriter {
    /// The transactional id, which is also the name of the group.
    pub id: String,
    writer: Writer,
    group: ConsumerGroupMetadata,
    /// The mark of the last batch that is in the topic.
    committed: Option<Mark>,
}

/// Tells a batch from any other.
#[derive(PartialEq, Eq)]
struct Mark {
    number: i64,
    /// The first `row_id` and the number of rows, kept as the offset's metadata.
    rows: String,
}

impl Mark {
    fn of(batch: &EventBatch) -> Self {
        let first = batch.values.first().map(ToString::to_string).unwrap_or_default();
        let number = i64::try_from(batch.number).unwrap_or(i64::MAX);
        Self { number, rows: format!("{first} {}", batch.rows().len()) }
    }

    fn find(list: &TopicPartitionList) -> KafkaResult<Option<Self>> {
        let Some(&number) = offsets_in(list)?.get(&0) else { return Ok(None) };
        Ok(list.elements().first().map(|found| Self { number, rows: found.metadata().into() }))
    }

    fn to_list(&self, topic: &str) -> TopicPartitionList {
        let marked = list(topic, [(0, Offset::Offset(self.number))]);
        marked.elements().iter_mut().for_each(|element| element.set_metadata(&self.rows));
        marked
    }
}

impl EventWriter {
    pub fn open(client: &Settings, topic: &str, id: String) -> Result<Self, SinkError> {
        let timeout = client.timeout();
        let writer = Writer::open(client, topic, Some(&id))?;
        let failed = |error| {
            writer.explain(format!("cannot start transactions as `{id}`: {}", cause(&error)))
        };
        writer.producer.init_transactions(timeout).map_err(failed)?;

        let consumer = client.consumer(&id).map_err(SinkError::Failed)?;
        let start = Instant::now();
        let found = loop {
            let found = consumer.committed_offsets(list(topic, [(0, Offset::Invalid)]), timeout);
            // A group has no coordinator for a moment when that is new or has moved.
            match found.as_ref().err().and_then(KafkaError::rdkafka_error_code) {
                Some(
                    Code::NotCoordinator
                    | Code::CoordinatorNotAvailable
                    | Code::CoordinatorLoadInProgress,
                ) if start.elapsed() < timeout => thread::sleep(COORDINATOR_POLL),
                _ => break found,
            }
        };
        let committed = found.and_then(|found| Mark::find(&found)).map_err(|error| {
            // A group that is refused has no coordinator, so the call only times out.
            let polled = std::iter::from_fn(|| consumer.poll(COORDINATOR_POLL)?.err());
            let refusal = polled
                .take(ERRORS_POLLED_MAX)
                .find(|error| error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed));
            let cause = cause(&refusal.unwrap_or(error));
            SinkError::Failed(format!("cannot read the offset of the group `{id}`: {cause}"))
        })?;
        let group = consumer.group_metadata().expect("the consumer has a group");
        Ok(Self { id, writer, group, committed })
    }

    /// Goes through a transaction that holds no message, and aborts it. That takes every right
    /// that a batch does, but Write on the topic.
    pub fn rehearse(&self) -> Result<(), SinkError> {
        self.writer.producer.begin_transaction().map_err(|error| self.failure(&error))?;
        let outcome = self.send_mark(&Mark { number: 0, rows: String::new() });
        self.abort();
        outcome
    }

    /// Whether a later batch is in the topic.
    pub fn is_past(&self, batch: &EventBatch) -> bool {
        self.committed.as_ref().is_some_and(|last| last.number > Mark::of(batch).number)
    }

    pub fn write(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let mark = Mark::of(batch);
        if self.committed.as_ref() == Some(&mark) {
            return Ok(());
        }
        self.transact(batch, &mark).inspect_err(|_| self.abort())?;
        self.committed = Some(mark);
        Ok(())
    }

    fn transact(&self, batch: &EventBatch, mark: &Mark) -> Result<(), SinkError> {
        let writer = &self.writer;
        writer.producer.begin_transaction().map_err(|error| self.failure(&error))?;
        rows::for_each_event(batch, &mut |key, value| writer.send(key, value))?;
        writer.settle()?;
        self.send_mark(mark)?;
        writer.producer.commit_transaction(writer.timeout).map_err(|error| self.failure(&error))
    }

    fn send_mark(&self, mark: &Mark) -> Result<(), SinkError> {
        let Writer { producer, topic, timeout } = &self.writer;
        let sent =
            producer.send_offsets_to_transaction(&mark.to_list(topic), &self.group, *timeout);
        sent.map_err(|error| match error.rdkafka_error_code() {
            Some(Code::TopicAuthorizationFailed) => SinkError::Failed(format!(
                "cannot commit events to `{topic}`: the user needs the right Read on that topic, \
                 because each batch's number is stored as a group's offset in it"
            )),
            _ => self.failure(&error),
        })
    }

    fn failure(&self, error: &KafkaError) -> SinkError {
        let topic = &self.writer.topic;
        self.writer.explain(format!("cannot commit events to `{topic}`: {}", cause(error)))
    }

    /// Only to free readers sooner. If it fails, the next writer or the broker ends the transaction.
    fn abort(&self) {
        let producer = &self.writer.producer;
        producer.purge(PurgeConfig::default().queue());
        let _ = producer.flush(ABORT_WAIT).and_then(|()| producer.abort_transaction(ABORT_WAIT));
    }
}

/// Kafka's refusals do not say which right is missing.
fn cause(error: &KafkaError) -> String {
    let right = match error.rdkafka_error_code() {
        Some(Code::TransactionalIdAuthorizationFailed) => "Write on transactional ids",
        Some(Code::GroupAuthorizationFailed) => "Read on groups",
        _ => return error.to_string(),
    };
    format!("the user needs the right {right} that start with `transaction_prefix`")
}
