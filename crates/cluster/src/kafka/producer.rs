//! The node's one producer. Each caller waits for its own messages alone.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bidtally_connect::kafka::rdkafka::config::RDKafkaLogLevel;
use bidtally_connect::kafka::rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use bidtally_connect::kafka::rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use bidtally_connect::kafka::rdkafka::{ClientConfig, ClientContext, Message};
use bidtally_connect::kafka::{self, Listener};
use bidtally_store::lock;

use super::cause;
use crate::StartError::{self, Mismatch};

/// What one caller may have unacknowledged, so that another's messages never queue behind much.
const WINDOW_BYTES: usize = 4 << 20;
const PATIENCE_WHEN_STOPPING: Duration = Duration::from_secs(4);
const BOUNDS_WAIT: Duration = Duration::from_secs(5);
const STEP: Duration = Duration::from_millis(100);

const DEFAULTS: [(&str, &str); 4] = [
    ("compression.codec", "zstd"),
    ("compression.level", "1"),
    // Callers' windows bound the queue. This only has to hold them all.
    ("queue.buffering.max.kbytes", "1048576"),
    ("message.max.bytes", "1114112"),
];

/// One message, and where it goes.
pub struct KafkaRecord<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub key: Option<&'a str>,
    /// `None` removes the key from a compacted topic.
    pub value: Option<&'a [u8]>,
}

pub struct Producer {
    settings: kafka::Settings,
    config: ClientConfig,
    timeout: Duration,
    /// `None` once it is closed.
    client: Mutex<Option<Arc<Client>>>,
    is_stopping: AtomicBool,
    has_failed: AtomicBool,
}

type Client = ThreadedProducer<Context>;

#[derive(Default)]
struct Context(Listener);

/// A message's size and offset, or why it was not stored.
type Report = Result<(usize, u64), (String, KafkaError)>;

impl Producer {
    pub fn new(settings: &kafka::Settings) -> Result<Self, StartError> {
        let mut config = settings.with_defaults(&DEFAULTS).producer_config();
        config.set("allow.auto.create.topics", "false");
        let client = settings.create(&config, Context::default()).map_err(Mismatch)?;
        let (is_stopping, has_failed) = Default::default();
        let (settings, timeout) = (settings.clone(), settings.timeout());
        Ok(Self { settings, config, timeout, client: Some(client).into(), is_stopping, has_failed })
    }

    /// Gives the highest offset that was stored. It gives up once `timeout` passes with no
    /// progress.
    pub fn send<'a>(
        &self,
        records: impl IntoIterator<Item = KafkaRecord<'a>>,
    ) -> Result<u64, String> {
        self.deliver(records).inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))
    }

    /// Whether anything could not be sent since the last call.
    pub fn take_failure(&self) -> bool {
        self.has_failed.swap(false, Ordering::Relaxed)
    }

    fn deliver<'a>(
        &self,
        records: impl IntoIterator<Item = KafkaRecord<'a>>,
    ) -> Result<u64, String> {
        let client = self.client()?;
        let (reporter, reports) = mpsc::channel();
        let mut records = records.into_iter().peekable();
        let (mut count_out, mut bytes_out, mut highest) = (0, 0, 0);
        while records.peek().is_some() || count_out > 0 {
            if let Some(next) = records.next_if(|_| bytes_out < WINDOW_BYTES) {
                let KafkaRecord { topic, partition, key, value } = next;
                let record = BaseRecord::with_opaque_to(topic, Box::new(reporter.clone()));
                let mut record = record.partition(partition.cast_signed());
                (record.key, record.payload) = (key, value);
                client.send(record).map_err(|(error, _)| self.fail(&client, topic, &error))?;
                count_out += 1;
                bytes_out += value.map_or(0, <[u8]>::len);
                continue;
            }
            let report = self.next_report(&client, &reports)?;
            let (bytes, offset) =
                report.map_err(|(topic, error)| self.fail(&client, &topic, &error))?;
            count_out -= 1;
            bytes_out -= bytes;
            highest = offset.max(highest);
        }
        client.context().0.forget();
        Ok(highest)
    }

    /// The oldest offset and the next. On a consumer, this would wait behind a fetch.
    pub fn bounds(&self, topic: &str, partition: u32) -> Result<Range<u64>, String> {
        let client = self.client()?;
        let ask = || client.client().fetch_watermarks(topic, partition.cast_signed(), BOUNDS_WAIT);
        // Of a topic that it does not write, the client keeps a dead leader in mind for minutes.
        let found = ask().or_else(|error| match error.rdkafka_error_code() {
            Some(Code::OperationTimedOut) => {
                _ = client.client().fetch_metadata(Some(topic), STEP);
                Err(error)
            }
            _ => client.client().fetch_metadata(Some(topic), BOUNDS_WAIT).and_then(|_| ask()),
        });
        let failure = match found {
            Ok((start, end)) if 0 <= start && start <= end => {
                return Ok(start.cast_unsigned()..end.cast_unsigned());
            }
            Ok(_) => "the broker gave none".into(),
            Err(error) => cause(&error),
        };
        let failure = format!("cannot find the offsets of the topic `{topic}`: {failure}");
        Err(client.context().0.explain_again(failure))
    }

    /// From now on callers give up sooner, so that Kafka cannot hold a stop up.
    pub fn hurry(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn close(&self) {
        let client = lock(&self.client).take();
        drop(client);
    }

    fn client(&self) -> Result<Arc<Client>, String> {
        lock(&self.client).clone().ok_or_else(|| "the node is stopping".into())
    }

    fn next_report(&self, client: &Client, reports: &Receiver<Report>) -> Result<Report, String> {
        let start = Instant::now();
        loop {
            if let Ok(report) = reports.recv_timeout(STEP) {
                return Ok(report);
            }
            let is_stopping = self.is_stopping.load(Ordering::Relaxed);
            if start.elapsed() > if is_stopping { PATIENCE_WHEN_STOPPING } else { self.timeout } {
                return Err(unanswered(client));
            }
        }
    }

    /// Replaces a client that would go on failing. Other callers finish on the old one.
    fn fail(&self, client: &Arc<Client>, topic: &str, error: &KafkaError) -> String {
        let code = error.rdkafka_error_code();
        let is_spent = client.client().fatal_error().is_some()
            || matches!(code, Some(Code::UnknownTopic | Code::UnknownPartition));
        if is_spent {
            let mut current = lock(&self.client);
            if current.as_ref().is_some_and(|current| Arc::ptr_eq(current, client)) {
                match self.settings.create(&self.config, Context::default()) {
                    Ok(fresh) => *current = Some(fresh),
                    Err(error) => return error,
                }
            }
        }
        match code {
            Some(Code::MessageTimedOut) => unanswered(client),
            _ => format!("cannot write to the topic `{topic}`: {}", cause(error)),
        }
    }
}

fn unanswered(client: &Client) -> String {
    client.context().0.explain_again("cannot write to Kafka in time")
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.0.log(level, facility, line);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Sender<Report>>;

    fn delivery(&self, result: &DeliveryResult, caller: Self::DeliveryOpaque) {
        // A caller that has given up is no longer there.
        let _ = caller.send(match result {
            // A repeat that the broker recognised may come back with no offset.
            Ok(message) => Ok((message.payload_len(), message.offset().try_into().unwrap_or(0))),
            Err((error, message)) => Err((message.topic().into(), error.clone())),
        });
    }
}
