//! Splits a sender's shuffle batch into numbered messages, and sends them and its heartbeats.

pub mod history;

use std::io;
use std::sync::Arc;

use bidtally_engine::ledger::routing::partition_of;
use bidtally_engine::ledger::runs::Dealer;
use bidtally_rollup::Splitter;
use bidtally_state::Error;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::manifest::{Manifest, Queue, SeenTimes, Sequences, ShuffleBatch, ShuffleState};
use bidtally_state::outbox::FileRows;
use bidtally_state::segments::Opener;
use bidtally_state::window_store::WindowStore;

use crate::protocol::message::{BODY_BYTES_MAX, Content, Message};
use crate::protocol::{Partition, Post, Topic, Witness};

/// What the bodies that are being filled hold between them. Where a body ends is part of the
/// stored format, as are the two limits below.
const OPEN_BYTES: usize = 8 << 20;
const BODY_BYTES_LEAST: usize = 16 << 10;
const BODY_BYTES_MOST: usize = 512 << 10;
const BATCH_BYTES: usize = 8 << 20;

pub struct ShuffleWriter {
    pub name: String,
    pub partitions: u32,
    pub post: Arc<dyn Post>,
    /// Only an edge has one. A shard's saved state is fenced by its claim.
    pub witness: Option<Arc<dyn Witness>>,
    /// Since this start.
    pub sent_bytes: u64,
    /// The last that the partitions were told, since this start.
    told: SeenTimes,
}

/// Why a shuffle batch was not sent. It may be tried again.
#[derive(Debug, thiserror::Error)]
pub enum Unsent {
    #[error("cannot send to Kafka: {0}")]
    Post(String),
    #[error(transparent)]
    Store(#[from] Error),
    /// Trying again is no use.
    #[error("{0}")]
    PutBack(String),
}

/// One attempt at a shuffle batch.
struct Dispatch<'a> {
    shuffle_writer: &'a mut ShuffleWriter,
    epoch: u64,
    confirmed: Sequences,
    next: Sequences,
    batch: Vec<(Partition, Vec<u8>)>,
    batch_bytes: usize,
}

impl ShuffleWriter {
    pub fn new(name: String, partitions: u32, post: Arc<dyn Post>) -> Self {
        Self { name, partitions, post, witness: None, sent_bytes: 0, told: SeenTimes::default() }
    }

    /// Tells the partitions of totals which events the rollups have missed here, if that is news.
    /// It goes before a shuffle batch, so that no part of a window is called complete by mistake.
    pub fn send_seen_times(&mut self, window_store: &WindowStore) -> Result<(), Unsent> {
        let seen_times = window_store.inspect(Manifest::seen_times);
        if seen_times != self.told && !seen_times.taken.is_empty() {
            let json = serde_json::to_vec(&seen_times).expect("its keys are strings and numbers");
            self.tell(Topic::Totals.partitions(self.partitions), Content::SeenTimes(&json))?;
            self.told = seen_times;
        }
        Ok(())
    }

    /// Sends the shuffle batch that has been posted, if there is one, and lets go of it.
    pub fn send_shuffle_batch(&mut self, window_store: &WindowStore) -> Result<(), Unsent> {
        let unrecorded =
            self.witness.as_deref().map(|it| history::check(it, window_store)).transpose()?;
        if let Some((witness, posted)) = self.witness.as_ref().zip(unrecorded.flatten()) {
            witness.record(posted).map_err(Unsent::Post)?;
        }
        let (shuffle, first_row) =
            window_store.inspect(|c| (c.shuffle.clone(), c.first_unsent_row()));
        let Some(ShuffleState { epoch, confirmed, shuffle_batch: Some(shuffle_batch), .. }) =
            shuffle
        else {
            return Ok(());
        };
        let (next, batch) = (confirmed.clone(), Vec::new());
        let mut dispatch =
            Dispatch { shuffle_writer: self, epoch, confirmed, next, batch, batch_bytes: 0 };
        dispatch.send_events(window_store, first_row..shuffle_batch.events_end)?;
        dispatch.send_windows(window_store, &shuffle_batch)?;
        dispatch.send_batch()?;
        Ok(window_store.end_shuffle_batch(dispatch.confirmed)?)
    }

    /// Tells every partition of these topics. All that the heartbeat covers must have been sent.
    pub fn heartbeat(
        &mut self,
        window_store: &WindowStore,
        topics: &[Topic],
        heartbeat: &Heartbeat,
    ) -> Result<(), Unsent> {
        let numbers = |shuffle: &ShuffleState| (shuffle.epoch, shuffle.confirmed.clone());
        let (epoch, mut numbers) = window_store
            .inspect(|manifest| manifest.shuffle.as_ref().map(numbers))
            .unwrap_or_default();
        let partitions = topics.iter().flat_map(|topic| topic.partitions(self.partitions));
        let messages = partitions.map(|partition| {
            let (confirmed, content) =
                (*number_of(&mut numbers, partition), Content::Heartbeat(heartbeat.clone()));
            (partition, Message { sender: &self.name, epoch, confirmed, content }.encode())
        });
        self.send(&messages.collect::<Vec<_>>())
    }

    /// Sends these partitions a message that has no number.
    pub fn tell(
        &mut self,
        partitions: impl Iterator<Item = Partition>,
        content: Content,
    ) -> Result<(), Unsent> {
        let message = Message { sender: &self.name, epoch: 0, confirmed: 0, content }.encode();
        self.send(&partitions.map(|partition| (partition, message.clone())).collect::<Vec<_>>())
    }

    fn send(&mut self, messages: &[(Partition, Vec<u8>)]) -> Result<(), Unsent> {
        self.post.send(messages).map_err(Unsent::Post)?;
        self.sent_bytes += messages.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
        Ok(())
    }
}

impl Dispatch<'_> {
    fn body_bytes(&self) -> usize {
        (OPEN_BYTES / self.shuffle_writer.partitions as usize)
            .clamp(BODY_BYTES_LEAST, BODY_BYTES_MOST)
    }

    fn send_events(
        &mut self,
        window_store: &WindowStore,
        rows: std::ops::Range<u64>,
    ) -> Result<(), Unsent> {
        let (files, body_bytes) = (window_store.outbox_files(), self.body_bytes());
        let (mut dealer, mut next) = (Dealer::new(self.shuffle_writer.partitions), rows.start);
        while let Some(file) =
            window_store.outbox_file_from(Queue::Forward, next).filter(|file| file.first < rows.end)
        {
            let mut stored = FileRows::open(files, Queue::Forward, file, next)?;
            while stored.next < file.end() {
                let emit = |shard, body: Vec<u8>| self.push(Topic::Ledger, shard, &body);
                dealer.deal(stored.next_row(files)?, body_bytes, emit)?.ok_or_else(|| {
                    Error::Damaged(format!("{} is damaged", files.path(file.file).display()))
                })?;
            }
            next = file.end();
        }
        dealer.finish().try_for_each(|(shard, body)| self.push(Topic::Ledger, shard, &body))
    }

    fn send_windows(
        &mut self,
        window_store: &WindowStore,
        shuffle_batch: &ShuffleBatch,
    ) -> Result<(), Unsent> {
        let partitions = self.shuffle_writer.partitions;
        let mut splitter = Splitter::new(partitions as usize, self.body_bytes());
        let emit = &mut |part, body: Vec<u8>| {
            self.push(Topic::Totals, part, &body).map_err(io::Error::other)
        };
        let failed = |what: String, cause: io::Error| match cause.downcast::<Unsent>() {
            Ok(unsent) => unsent,
            Err(cause) => {
                Error::Damaged(format!("cannot read the counts of {what}: {cause}")).into()
            }
        };
        for (id, sorted_runs) in
            shuffle_batch.windows.iter().filter(|(_, sorted_runs)| !sorted_runs.is_empty())
        {
            let rollup = window_store.rollup(id.rollup).ok_or_else(|| {
                Error::Unusable("the data folder holds counts of a rollup that it lacks".into())
            })?;
            let readers = Opener::new(window_store.segments()).readers(sorted_runs)?;
            let part_of = |key: &[u8]| partition_of(key, partitions) as usize;
            let added = splitter.add((rollup, id.start), readers, part_of, emit);
            added.map_err(|cause| failed(window_store.describe(*id), cause))?;
        }
        splitter.finish(emit).map_err(|cause| failed("a window".into(), cause))
    }

    fn push(&mut self, topic: Topic, index: usize, body: &[u8]) -> Result<(), Unsent> {
        let partition = Partition { topic, index: index as u32 };
        let mut parts = body.chunks(BODY_BYTES_MAX).peekable();
        while let Some(bytes) = parts.next() {
            let (sequence, goes_on) =
                (*number_of(&mut self.next, partition), parts.peek().is_some());
            let message = Message {
                sender: &self.shuffle_writer.name,
                epoch: self.epoch,
                confirmed: *number_of(&mut self.confirmed, partition),
                content: Content::Body { sequence, bytes, goes_on },
            };
            *number_of(&mut self.next, partition) += 1;
            self.batch.push((partition, message.encode()));
            self.batch_bytes += bytes.len();
            if self.batch_bytes >= BATCH_BYTES {
                self.send_batch()?;
            }
        }
        Ok(())
    }

    fn send_batch(&mut self) -> Result<(), Unsent> {
        if !self.batch.is_empty() {
            self.shuffle_writer.send(&self.batch)?;
        }
        self.batch.clear();
        (self.confirmed, self.batch_bytes) = (self.next.clone(), 0);
        Ok(())
    }
}

/// A sender's number for one partition.
fn number_of(sequences: &mut Sequences, Partition { topic, index }: Partition) -> &mut u64 {
    let numbers = match topic {
        Topic::Totals => &mut sequences.totals,
        Topic::Ledger => &mut sequences.ledger,
    };
    numbers.resize(numbers.len().max(index as usize + 1), 0);
    &mut numbers[index as usize]
}
