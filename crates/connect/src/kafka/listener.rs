//! Hears what librdkafka has to say. Its calls fail with a bare "timed out", and the cause, such
//! as a wrong password, comes only this way, while the client is polled.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bidtally_store::lock;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use crate::streaming::rows;

const FIRST_WAIT: Duration = Duration::from_millis(500);

/// The context of every client.
#[derive(Default)]
pub struct Listener(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    cause: Option<String>,
    /// Whether the cause is one that waiting will not mend.
    is_refused: bool,
    undelivered: Option<Undelivered>,
    topic_ids: BTreeMap<String, String>,
}

/// A message that was not delivered.
pub(super) struct Undelivered {
    pub code: Code,
    pub row: String,
    bytes: usize,
}

impl Listener {
    /// Adds to a failure the last cause that was heard, and forgets that cause.
    pub fn explain(&self, failure: impl std::fmt::Display) -> String {
        let mut heard = lock(&self.0);
        heard.is_refused = false;
        match heard.cause.take() {
            Some(cause) => format!("{failure}: {cause}"),
            None => failure.to_string(),
        }
    }

    /// Adds to a failure the last cause that was heard, and keeps that cause for the next one.
    pub fn explain_again(&self, failure: impl std::fmt::Display) -> String {
        match &lock(&self.0).cause {
            Some(cause) => format!("{failure}: {cause}"),
            None => failure.to_string(),
        }
    }

    /// Forgets the last cause, once it has passed.
    pub fn forget(&self) {
        let mut heard = lock(&self.0);
        (heard.cause, heard.is_refused) = (None, false);
    }

    /// The id that Kafka gave a topic when it was made, once a consumer has heard it. It is heard
    /// before any of that topic's messages. Brokers before 2.8 have none.
    pub fn topic_id(&self, topic: &str) -> Option<String> {
        lock(&self.0).topic_ids.get(topic).cloned()
    }

    pub(super) fn take_undelivered(&self) -> Option<Undelivered> {
        lock(&self.0).undelivered.take()
    }
}

/// The id of the broker that leads each partition of a topic, for those that have a leader.
pub(super) type Leaders = BTreeMap<i32, Option<i32>>;

/// Gives `None` if there is no such topic. `poll` polls the client.
pub(super) fn find_leaders(
    client: &Client<Listener>,
    topic: &str,
    timeout: Duration,
    poll: impl Fn(),
) -> Result<Option<Leaders>, String> {
    let (start, mut wait) = (Instant::now(), FIRST_WAIT);
    let metadata = loop {
        let answer = client.fetch_metadata(Some(topic), wait);
        poll();
        let left = timeout.saturating_sub(start.elapsed());
        match answer {
            Ok(metadata) => break metadata,
            Err(_) if left.is_zero() || lock(&client.context().0).is_refused => {
                return Err(client.context().explain("cannot reach Kafka"));
            }
            // It can fail at once, as when a connection is cut.
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
        wait = (wait * 2).min(left);
    };
    client.context().forget();
    let Some(found) = metadata.topics().first() else { return Ok(None) };
    match found.error().map(Code::from) {
        None => {
            let partitions = found.partitions().iter();
            let leaders = partitions.map(|it| (it.id(), Some(it.leader()).filter(|id| *id >= 0)));
            Ok(Some(leaders.collect()))
        }
        Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => Ok(None),
        Some(code) => Err(format!("cannot use the topic `{topic}`: {code}")),
    }
}

pub(super) fn no_such_topic(topic: &str) -> String {
    format!("the topic `{topic}` does not exist")
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        if let Some((topic, id)) = topic_id_in(line) {
            lock(&self.0).topic_ids.insert(topic.into(), id.into());
        }
        // A failed connection is an error too, and is reported once, by whoever it holds up.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && facility != "FAIL" {
            tracing::warn!("kafka: {line}");
        } else {
            tracing::debug!("kafka: {line}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("kafka: {reason}");
        let code = error.rdkafka_error_code();
        let is_refusal = matches!(code, Some(Code::Authentication | Code::SSL));
        let mut heard = lock(&self.0);
        // That all brokers are down follows from the cause, and must not take its place.
        if code != Some(Code::AllBrokersDown) && (is_refusal || !heard.is_refused) {
            // Timings would make each repeat look like news.
            let cause = reason.split_once(" (after ").map_or(reason, |(cause, _)| cause);
            (heard.cause, heard.is_refused) = (Some(cause.into()), is_refusal);
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        let Err((error, message)) = result else { return };
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let bytes = message.key_len() + message.payload_len();
        let mut heard = lock(&self.0);
        // Messages fail by the batch, and the largest is the one most likely at fault.
        if heard.undelivered.as_ref().is_none_or(|first| first.code == code && first.bytes < bytes)
        {
            let row = rows::describe(message.key().unwrap_or_default(), bytes);
            heard.undelivered = Some(Undelivered { code, row, bytes });
        }
    }
}

/// The client has no safe call for a topic's id, but logs each that it learns. A test against a
/// real broker fails if this line changes.
fn topic_id_in(line: &str) -> Option<(&str, &str)> {
    let (topic, ids) = line.strip_prefix("Topic ")?.split_once(" changed id from ")?;
    let (_, id) = ids.split_once(" to ")?;
    id.bytes().any(|digit| digit != b'A').then_some((topic, id))
}
