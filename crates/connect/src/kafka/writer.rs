//! Sends messages to one topic, and accounts for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bidtally_connector::SinkError;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::listener::{find_leaders, no_such_topic};
use super::{Listener, Settings};
use crate::streaming::rows;

const POLL: Duration = Duration::from_millis(2);
/// For brokers that make a topic when it is first asked for.
const CREATION_WAIT: Duration = Duration::from_secs(3);
const CREATION_POLL: Duration = Duration::from_millis(200);

/// After any failure it must be dropped, which discards what it has not sent.
pub struct Writer {
    pub producer: Arc<BaseProducer<Listener>>,
    pub topic: String,
    pub timeout: Duration,
}

impl Writer {
    pub fn open(
        client: &Settings,
        topic: &str,
        transactional_id: Option<&str>,
    ) -> Result<Self, SinkError> {
        let producer = client.producer(transactional_id).map_err(SinkError::Failed)?;
        let (start, timeout) = (Instant::now(), client.timeout());
        while !has_topic(&producer, topic, timeout)? {
            if start.elapsed() > CREATION_WAIT {
                return Err(SinkError::Failed(no_such_topic(topic)));
            }
            producer.poll(CREATION_POLL);
        }
        Ok(Self { producer, topic: topic.into(), timeout })
    }

    /// Queues a message, and waits while the queue is full.
    pub fn send(&self, key: &[u8], value: &[u8]) -> Result<(), SinkError> {
        let mut full_since = None;
        loop {
            let record = BaseRecord::to(&self.topic).key(key).payload(value);
            let Err((error, _)) = self.producer.send(record) else { return Ok(()) };
            let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
            if code != Code::QueueFull
                || self.is_overdue(*full_since.get_or_insert_with(Instant::now))
            {
                return Err(self.failure(code, &rows::describe(key, key.len() + value.len())));
            }
            self.poll()?;
        }
    }

    /// Waits until every message is acknowledged.
    pub fn settle(&self) -> Result<(), SinkError> {
        let start = Instant::now();
        while self.producer.in_flight_count() > 0 {
            if self.is_overdue(start) {
                return Err(self.failure(Code::MessageTimedOut, "a row"));
            }
            self.poll()?;
        }
        self.producer.context().forget();
        Ok(())
    }

    /// Says what could not be done, with the cause that the client gives.
    pub fn explain(&self, failure: String) -> SinkError {
        self.producer.poll(POLL);
        SinkError::Failed(self.producer.context().explain(failure))
    }

    /// The client gives up on a message by itself, and sooner.
    fn is_overdue(&self, start: Instant) -> bool {
        start.elapsed() > self.timeout * 2
    }

    fn poll(&self) -> Result<(), SinkError> {
        self.producer.poll(POLL);
        match self.producer.context().take_undelivered() {
            Some(message) => Err(self.failure(message.code, &message.row)),
            None => Ok(()),
        }
    }

    fn failure(&self, code: Code, row: &str) -> SinkError {
        let topic = &self.topic;
        if code == Code::MessageSizeTooLarge {
            return SinkError::Failed(format!(
                "{row}, or the batch that holds it, is too large for the topic `{topic}`; raise the topic's `max.message.bytes`, and match it with the properties `message.max.bytes` and `batch.size`"
            ));
        }
        self.explain(format!("cannot write to the topic `{topic}`: {code}"))
    }
}

pub fn has_topic(
    producer: &BaseProducer<Listener>,
    topic: &str,
    timeout: Duration,
) -> Result<bool, SinkError> {
    let poll = || producer.poll(Duration::from_millis(10));
    Ok(find_leaders(producer.client(), topic, timeout, poll).map_err(SinkError::Failed)?.is_some())
}
