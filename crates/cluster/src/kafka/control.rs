//! The control topic: every node reads all of it, and writes to it what the others must know.

mod records;
mod view;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use bidtally_connect::kafka::rdkafka::Message;
use bidtally_connect::kafka::rdkafka::message::BorrowedMessage;
use bidtally_engine::ledger::Directory;
use bidtally_store::lock;
pub use records::{Announcement, Record};
pub use view::View;

use super::Settings;
use super::identity::unique_id;
use super::problems::Problems;
use super::producer::{KafkaRecord, Producer};
use super::reader::{Reader, Tap};
use crate::protocol::FeedError;

const READ_WAIT: Duration = Duration::from_millis(200);
/// The least silence after which a peer counts as down: the time of three announcements.
const SILENCE_MIN: Duration = Duration::from_secs(6);
/// Even if JSON has to escape every byte, a record then stays under 1 MB.
const CAMPAIGNS_BYTES_MAX: usize = 100_000;

pub struct Control {
    pub directory: Arc<Directory>,
    topic: String,
    producer: Arc<Producer>,
    timeout: Duration,
    view: Mutex<View>,
    changed: Condvar,
    /// This process's id. Together with `written`, it makes keys that are used only once.
    writer: String,
    written: AtomicU64,
}

/// Where the thread that reads the topic has got to.
pub struct Listening {
    tap: Arc<Tap>,
    topic_id: Option<String>,
    /// Whether the position is one in the topic as it now is.
    is_placed: bool,
    has_started: bool,
}

impl Control {
    pub fn new(settings: &Settings, producer: Arc<Producer>) -> Self {
        Self {
            directory: Arc::default(),
            topic: settings.control_topic(),
            producer,
            timeout: settings.client.timeout(),
            view: View::new(settings.session_timeout.max(SILENCE_MIN), Instant::now()).into(),
            changed: Condvar::new(),
            writer: unique_id(),
            written: 0.into(),
        }
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }

    /// Gives the offset of the last record that it wrote.
    pub fn write(&self, records: &[Record]) -> Result<u64, String> {
        let unique = || format!("{}-{}", self.writer, self.written.fetch_add(1, Ordering::Relaxed));
        let encoded: Vec<_> = records.iter().map(|record| record.encode(&unique())).collect();
        self.producer.send(encoded.iter().map(|(key, value)| KafkaRecord {
            topic: &self.topic,
            partition: 0,
            key: Some(key),
            value: value.as_deref(),
        }))
    }

    /// Returns once this node has read them too.
    pub fn write_and_hear(&self, records: &[Record]) -> Result<(), String> {
        match self.write(records)? {
            0 => self.catch_up(),
            last => self.wait_for(|view| view.position > last),
        }
    }

    /// Writes those that the topic lacks, and returns once they have been read.
    pub fn register(&self, mut campaigns: Vec<(String, String)>) -> Result<(), String> {
        {
            let view = self.view();
            campaigns.retain(|(campaign, _)| !view.campaigns.contains(campaign.as_str()));
        }
        self.write_campaigns(&campaigns)?;
        self.wait_for(|view| campaigns.iter().all(|(id, _)| view.campaigns.contains(id.as_str())))
    }

    pub fn write_campaigns(&self, campaigns: &[(String, String)]) -> Result<(), String> {
        let mut bytes = 0;
        let batches = campaigns.split_inclusive(|(campaign, account)| {
            bytes += campaign.len() + account.len() + 8;
            let is_full = bytes >= CAMPAIGNS_BYTES_MAX;
            if is_full {
                bytes = 0;
            }
            is_full
        });
        let records: Vec<_> = batches.map(|batch| Record::Campaigns(batch.to_vec())).collect();
        self.write(&records).map(drop)
    }

    pub fn catch_up(&self) -> Result<(), String> {
        let end = self.producer.bounds(&self.topic, 0)?.end;
        self.wait_for(|view| view.position >= end)
    }

    /// Gives up once `timeout` passes with nothing read, or a few times that in all.
    fn wait_for(&self, is_done: impl Fn(&View) -> bool) -> Result<(), String> {
        let mut view = self.view();
        // Only the first reading can be long.
        let rounds = if view.has_caught_up { 1 } else { 20 };
        for _ in 0..rounds {
            let before = view.position;
            let waited = self.changed.wait_timeout_while(view, self.timeout, |view| !is_done(view));
            view = waited.unwrap_or_else(PoisonError::into_inner).0;
            if is_done(&view) {
                return Ok(());
            }
            if view.position == before {
                break;
            }
        }
        Err(format!("cannot read the topic `{}` in time", self.topic))
    }

    pub fn listen(&self, reader: &Reader) -> Listening {
        let tap = reader.tap(self.topic.clone(), 0);
        Listening { tap, topic_id: None, is_placed: false, has_started: false }
    }

    /// Reads what has come, and shows each record to `notice` first. It waits a little for one.
    pub fn read(
        &self,
        (reader, listening): (&Reader, &mut Listening),
        problems: &Problems,
        mut notice: impl FnMut(&Record),
    ) -> Result<(), String> {
        reader.serve();
        if let Some(id) = reader.topic_id(&self.topic) {
            listening.is_placed &= listening.topic_id.replace(id.clone()).is_none_or(|it| it == id);
        }
        if !listening.is_placed {
            self.start_over(listening)?;
        }
        let from = self.view().position;
        let batch = match listening.tap.read_with(from, READ_WAIT, decode) {
            Ok(batch) => batch,
            Err(FeedError::Failed(failure)) => return Err(failure),
            Err(FeedError::OutOfRange(_)) => return self.start_over(listening),
        };
        for (offset, (record, age)) in batch {
            let record = record.unwrap_or_else(|fault| {
                let words = format!("the record at offset {offset} of `{}` is ignored", self.topic);
                problems.set("strange record", Some(format!("{words}: {fault}")));
                None
            });
            record.iter().for_each(&mut notice);
            let mut view = self.view();
            view.position = offset + 1;
            if let Some(record) = record {
                view.apply(record, age, Instant::now(), &self.directory);
            }
        }
        self.changed.notify_all();
        Ok(())
    }

    fn start_over(&self, listening: &mut Listening) -> Result<(), String> {
        listening.is_placed = false;
        let start = listening.tap.bounds()?.start;
        if listening.has_started {
            tracing::error!(
                "the topic `{}` was made again, or has lost records; this node writes the \
                 campaigns and notes that it knows to it again",
                self.topic
            );
        }
        listening.tap.rewind();
        self.view().start_over(start);
        (listening.is_placed, listening.has_started) = (true, true);
        Ok(())
    }
}

fn decode(message: &BorrowedMessage) -> (Result<Option<Record>, String>, Duration) {
    let millis = message.timestamp().to_millis().and_then(|millis| millis.try_into().ok());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = now.saturating_sub(millis.map_or(now, Duration::from_millis));
    (Record::decode(message.key().unwrap_or_default(), message.payload()), age)
}
