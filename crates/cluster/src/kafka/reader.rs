//! One consumer reads every partition, each through a queue of its own.
//!
//! It is in no group, since the client pauses all of a member's partitions while any is handed
//! over.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use bidtally_connect::kafka::Listener;
use bidtally_connect::kafka::rdkafka::consumer::base_consumer::PartitionQueue;
use bidtally_connect::kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use bidtally_connect::kafka::rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use bidtally_connect::kafka::rdkafka::message::BorrowedMessage;
use bidtally_connect::kafka::rdkafka::{Message, Offset, TopicPartitionList};
use bidtally_store::lock;

use super::producer::Producer;
use super::{Alive, Settings, cause};
use crate::StartError::{self, Mismatch};
use crate::protocol::{Feed, FeedError};

const BATCH_BYTES: usize = 2 << 20;
const BATCH_MESSAGES: usize = 4096;
const STEP: Duration = Duration::from_millis(100);
const SURVEY_WAIT: Duration = Duration::from_secs(2);

const DEFAULTS: [(&str, &str); 4] = [
    // For each partition. A full one is left out of fetches, and holds up no other.
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.max.bytes", "8388608"),
    ("fetch.queue.backoff.ms", "50"),
    ("fetch.wait.max.ms", "200"),
];

#[derive(Clone)]
pub struct Reader {
    consumer: Arc<BaseConsumer<Listener>>,
    producer: Arc<Producer>,
    pub alive: Alive,
}

/// Reads one partition. There must be only one open for each.
pub struct Tap {
    reader: Reader,
    topic: String,
    index: u32,
    cursor: Mutex<Option<Cursor>>,
    is_closed: AtomicBool,
    end: Mutex<Option<u64>>,
    saved: Mutex<Option<u64>>,
}

struct Cursor {
    queue: PartitionQueue<Listener>,
    next: u64,
    has_read: bool,
}

impl Reader {
    pub fn new(
        settings: &Settings,
        producer: Arc<Producer>,
        alive: Alive,
    ) -> Result<Self, StartError> {
        let consumer = settings.client.with_defaults(&DEFAULTS).consumer(&settings.group());
        Ok(Self { consumer: consumer.map_err(Mismatch)?, producer, alive })
    }

    pub fn tap(&self, topic: String, index: u32) -> Arc<Tap> {
        let (cursor, is_closed, end, saved) = Default::default();
        Arc::new(Tap { reader: self.clone(), topic, index, cursor, is_closed, end, saved })
    }

    /// Takes the client's logs and errors, which would otherwise pile up.
    pub fn serve(&self) {
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
    }

    pub fn topic_id(&self, topic: &str) -> Option<String> {
        self.consumer.context().topic_id(topic)
    }

    /// Learns where partitions end, so that lag is known of one that is not being read.
    pub fn survey(&self, taps: &[Arc<Tap>]) {
        if taps.is_empty() {
            return;
        }
        let mut asked = TopicPartitionList::new();
        taps.iter().for_each(|tap| tap.add_to(&mut asked, Offset::End));
        let Ok(found) = self.consumer.offsets_for_times(asked, SURVEY_WAIT) else { return };
        for tap in taps {
            let element = found.find_partition(&tap.topic, tap.index.cast_signed());
            if let Some(Offset::Offset(end)) = element.map(|element| element.offset()) {
                tap.note_end(end.cast_unsigned());
            }
        }
    }
}

impl Tap {
    /// As [`Feed::read`], with `take` making what is kept of each message.
    pub fn read_with<T>(
        &self,
        from: u64,
        wait: Duration,
        take: impl Fn(&BorrowedMessage) -> T,
    ) -> Result<Vec<(u64, T)>, FeedError> {
        let deadline = Instant::now() + wait;
        loop {
            let step = deadline.saturating_duration_since(Instant::now()).min(STEP);
            match self.read_once(from, step, &take) {
                Ok(batch) if batch.is_empty() && step == STEP => {}
                Ok(batch) => return Ok(batch),
                Err(error) => {
                    // A caller that tries again at once must not spin.
                    thread::sleep(step);
                    return Err(self.judge(from, &error));
                }
            }
        }
    }

    pub fn bounds(&self) -> Result<Range<u64>, String> {
        let bounds = self.reader.producer.bounds(&self.topic, self.index)?;
        *lock(&self.end) = Some(bounds.end);
        Ok(bounds)
    }

    /// The offset that the owner has said its saved state covers.
    pub fn saved(&self) -> Option<u64> {
        *lock(&self.saved)
    }

    pub fn add_to(&self, list: &mut TopicPartitionList, offset: Offset) {
        // Only an offset past 2^63 is refused, and Kafka has none.
        let _ = list.add_partition_offset(&self.topic, self.index.cast_signed(), offset);
    }

    /// Drops what has been fetched and not yet read.
    pub fn rewind(&self) {
        self.release(&mut lock(&self.cursor));
    }

    /// Frees the partition for another tap, even if a former owner still holds this one.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.rewind();
    }

    fn read_once<T>(
        &self,
        from: u64,
        wait: Duration,
        take: &impl Fn(&BorrowedMessage) -> T,
    ) -> Result<Vec<(u64, T)>, KafkaError> {
        // Checked before the lock too, so that a busy reader cannot keep `close` from it.
        self.check_open()?;
        let mut slot = lock(&self.cursor);
        self.check_open()?;
        if slot.as_ref().is_some_and(|cursor| cursor.next != from) {
            self.release(&mut slot);
        }
        let cursor = match &mut *slot {
            Some(cursor) => cursor,
            empty => empty.insert(self.start_at(from)?),
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let outcome = loop {
            let wait = if batch.is_empty() { wait } else { Duration::ZERO };
            let message = match cursor.queue.poll(wait) {
                None => break Ok(()),
                Some(Ok(message)) => message,
                Some(Err(error)) => break Err(Some(error)),
            };
            let offset = message.offset().cast_unsigned();
            if offset < cursor.next {
                continue;
            }
            // The client can pass over messages, as after a bad checksum. A gap in a topic that is
            // not compacted is believed only when a fresh fetch shows it too.
            if offset > cursor.next && cursor.has_read && message.key().is_none() {
                break Err(None);
            }
            (cursor.next, cursor.has_read) = (offset + 1, true);
            bytes += message.payload_len();
            batch.push((offset, take(&message)));
            if bytes >= BATCH_BYTES || batch.len() >= BATCH_MESSAGES {
                break Ok(());
            }
        };
        if let Some((last, _)) = batch.last() {
            self.note_end(last + 1);
        }
        if outcome.is_err() {
            self.release(&mut slot);
        }
        match outcome {
            Err(Some(error)) if batch.is_empty() => Err(error),
            _ => Ok(batch),
        }
    }

    fn check_open(&self) -> Result<(), KafkaError> {
        if self.is_closed.load(Ordering::SeqCst) { Err(KafkaError::Canceled) } else { Ok(()) }
    }

    /// The queue is split off first, or the first messages would go to the consumer's own.
    fn start_at(&self, from: u64) -> Result<Cursor, KafkaError> {
        let consumer = &self.reader.consumer;
        let queue = consumer.split_partition_queue(&self.topic, self.index.cast_signed());
        let queue = queue.ok_or(KafkaError::MessageConsumption(Code::UnknownPartition))?;
        let mut list = TopicPartitionList::new();
        self.add_to(&mut list, Offset::Offset(from.cast_signed()));
        consumer.incremental_assign(&list)?;
        Ok(Cursor { queue, next: from, has_read: false })
    }

    fn release(&self, slot: &mut Option<Cursor>) {
        if slot.take().is_some() {
            let mut list = TopicPartitionList::new();
            self.add_to(&mut list, Offset::Invalid);
            let _ = self.reader.consumer.incremental_unassign(&list);
        }
    }

    fn note_end(&self, end: u64) {
        let mut known = lock(&self.end);
        *known = Some(end).max(*known);
    }

    fn judge(&self, from: u64, error: &KafkaError) -> FeedError {
        if self.check_open().is_err() {
            return FeedError::Failed("the partition has left this node".into());
        }
        if let Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) = error.rdkafka_error_code() {
            match self.bounds() {
                Ok(kept) if from < kept.start || from > kept.end => {
                    return FeedError::OutOfRange(kept);
                }
                Ok(_) => {}
                Err(failure) => return FeedError::Failed(failure),
            }
        }
        FeedError::Failed(format!("cannot read the topic `{}`: {}", self.topic, cause(error)))
    }
}

/// A tap in the hands of its partition's owner.
pub struct TapFeed(pub Arc<Tap>);

impl Feed for TapFeed {
    fn read(&mut self, from: u64, wait: Duration) -> Result<Vec<(u64, Vec<u8>)>, FeedError> {
        self.0.read_with(from, wait, |message| message.payload().unwrap_or_default().to_vec())
    }

    fn bounds(&mut self) -> Result<Range<u64>, String> {
        self.0.bounds()
    }

    fn end(&self) -> Option<u64> {
        *lock(&self.0.end)
    }

    fn note_saved(&mut self, next: u64) {
        *lock(&self.0.saved) = Some(next);
    }
}
