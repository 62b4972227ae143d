//! Splits a sender's shuffle batch into numbered messages, and sends them and its heartbeats.

pub mod history;
pub mod write_ahead;

use std::ops::Range;
use std::sync::Arc;
use std::{io, mem};

use bidtally_engine::ledger::runs::{Dealer, keyed_bundles};
use bidtally_ledger::routing::partition_of;
use bidtally_rollup::Splitter;
use bidtally_state::Error;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::manifest::{Manifest, Queue, SeenTimes, Sequences, ShuffleBatch, ShuffleState};
use bidtally_state::outbox::FileRows;
use bidtally_state::segments::Opener;
use bidtally_state::window_store::WindowStore;

use crate::Setback;
use crate::protocol::message::{BODY_BYTES_MAX, Content, Message};
use crate::protocol::{Partition, Post, SendLog, Topic};
use write_ahead::{Messages, Reads, WriteAhead};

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
    pub send_log: Option<Arc<dyn SendLog>>,
    /// It is used only beside a send log.
    pub write_ahead: Option<WriteAhead>,
    /// Since this start.
    pub sent_bytes: u64,
    /// The last that the partitions were told, since this start.
    told: SeenTimes,
}

/// Why a shuffle batch was not sent.
#[derive(Debug, thiserror::Error)]
pub enum Unsent {
    #[error("cannot send to Kafka: {0}")]
    Post(#[from] Setback),
    #[error(transparent)]
    Store(#[from] Error),
    /// The data folder was put back from a copy, so trying again is no use.
    #[error("{0}")]
    PutBack(String),
}

impl From<Unsent> for Setback {
    fn from(unsent: Unsent) -> Self {
        match unsent {
            Unsent::Post(Self::Passing(_)) => Self::Passing(unsent.to_string()),
            Unsent::Store(error) => error.into(),
            _ => Self::Lasting(unsent.to_string()),
        }
    }
}

/// One attempt at a shuffle batch.
struct Dispatch<'a> {
    writer: &'a mut ShuffleWriter,
    epoch: u64,
    confirmed: Sequences,
    next: Sequences,
    batch: Messages,
    batch_bytes: usize,
    /// If it is there, messages are gathered in it and not sent.
    gathered: Option<&'a mut Vec<Messages>>,
}

impl ShuffleWriter {
    pub fn new(name: String, partitions: u32, post: Arc<dyn Post>) -> Self {
        let (send_log, write_ahead, sent_bytes, told) = Default::default();
        Self { name, partitions, post, send_log, write_ahead, sent_bytes, told }
    }

    /// Posts an edge's next shuffle batch, and sends it. Says whether nothing is left.
    pub fn send_next(&mut self, store: &WindowStore, epoch: u64) -> Result<bool, Unsent> {
        let write_ahead = self.write_ahead.as_ref().filter(|_| self.send_log.is_some());
        let (is_all, news) = store.post_and_inspect(epoch, |it| write_ahead?.news(it))?;
        match news {
            // The positions are those of the batch only if it has all that is committed.
            Some(reads) => self.save_and_send(store, is_all.then_some(reads))?,
            None => {
                self.send_seen_times(store)?;
                self.send_shuffle_batch(store)?;
                self.write_ahead.iter_mut().for_each(WriteAhead::trim);
            }
        }
        Ok(is_all)
    }

    /// Sends a shuffle batch that may have counts of pulled sources.
    fn save_and_send(&mut self, store: &WindowStore, reads: Option<Reads>) -> Result<(), Unsent> {
        // A folder that was put back from a copy must not replace what the latest one saved.
        self.send_log.as_deref().map(|it| history::check(it, store)).transpose()?;
        let number = store.inspect(|manifest| manifest.progress.shuffle_batches.unwrap_or(0));
        let Some(reads) = reads.filter(|_| store.unsent_bytes() <= write_ahead::BYTES_MAX) else {
            self.send_seen_times(store)?;
            self.record_unsaved(number)?;
            return self.send_shuffle_batch(store);
        };
        // Saving comes before anything that needs Kafka. By the time of a second try, more may have
        // been committed, and then the batch's own positions are no longer known.
        let mut sends = Vec::new();
        let confirmed = self.dispatch(store, Some(&mut sends))?;
        let is_saved = self.write_ahead.as_mut().is_some_and(|it| it.save(number, reads, &sends));
        self.send_seen_times(store)?;
        self.record_shuffle_batch(store)?;
        if !is_saved && !sends.is_empty() {
            self.record_unsaved(number)?;
        }
        sends.iter().try_for_each(|messages| self.send(messages))?;
        Ok(confirmed.map_or(Ok(()), |confirmed| store.end_shuffle_batch(confirmed))?)
    }

    fn record_unsaved(&self, number: u64) -> Result<(), Setback> {
        Ok(self.send_log.iter().try_for_each(|send_log| send_log.record_unsaved(number))?)
    }

    /// Tells the partitions of totals which events the rollups have missed here, if that is news.
    /// It goes before a shuffle batch, so that no part of a window is called complete by mistake.
    pub fn send_seen_times(&mut self, store: &WindowStore) -> Result<(), Unsent> {
        let seen_times = store.inspect(Manifest::seen_times);
        if seen_times != self.told && !seen_times.taken.is_empty() {
            let json = serde_json::to_vec(&seen_times).expect("its keys are strings and numbers");
            self.tell(Topic::Totals.partitions(self.partitions), Content::SeenTimes(&json))?;
            self.told = seen_times;
        }
        Ok(())
    }

    /// Sends the shuffle batch that has been posted, if there is one, and lets go of it.
    pub fn send_shuffle_batch(&mut self, store: &WindowStore) -> Result<(), Unsent> {
        self.record_shuffle_batch(store)?;
        let confirmed = self.dispatch(store, None)?;
        Ok(confirmed.map_or(Ok(()), |confirmed| store.end_shuffle_batch(confirmed))?)
    }

    fn record_shuffle_batch(&self, store: &WindowStore) -> Result<(), Unsent> {
        let unrecorded =
            self.send_log.as_deref().map(|it| history::check(it, store)).transpose()?;
        if let Some((send_log, posted)) = self.send_log.as_ref().zip(unrecorded.flatten()) {
            send_log.record(posted).map_err(Setback::Passing)?;
        }
        Ok(())
    }

    /// Gives the numbers that follow the shuffle batch's, if one is out.
    fn dispatch(
        &mut self,
        store: &WindowStore,
        gathered: Option<&mut Vec<Messages>>,
    ) -> Result<Option<Sequences>, Unsent> {
        let (shuffle, first_row) = store.inspect(|c| (c.shuffle.clone(), c.first_unsent_row()));
        let Some(ShuffleState { epoch, confirmed, shuffle_batch: Some(posted), .. }) = shuffle
        else {
            return Ok(None);
        };
        let (next, batch) = (confirmed.clone(), Vec::new());
        let mut dispatch =
            Dispatch { writer: self, epoch, confirmed, next, batch, batch_bytes: 0, gathered };
        dispatch.send_events(store, first_row..posted.events_end)?;
        dispatch.send_windows(store, &posted)?;
        dispatch.send_batch()?;
        Ok(Some(dispatch.confirmed))
    }

    /// Tells every partition of these topics. All that the heartbeat covers must have been sent.
    pub fn heartbeat(
        &mut self,
        store: &WindowStore,
        topics: &[Topic],
        heartbeat: &Heartbeat,
    ) -> Result<(), Unsent> {
        let numbers = |shuffle: &ShuffleState| (shuffle.epoch, shuffle.confirmed.clone());
        let (epoch, mut numbers) =
            store.inspect(|manifest| manifest.shuffle.as_ref().map(numbers)).unwrap_or_default();
        let partitions = topics.iter().flat_map(|topic| topic.partitions(self.partitions));
        let messages = partitions.map(|partition| {
            let mut heartbeat = heartbeat.clone();
            if partition.topic != Topic::Keyed {
                heartbeat.outages = Default::default();
            }
            let (confirmed, content) =
                (*number_of(&mut numbers, partition), Content::Heartbeat(heartbeat));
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
        self.post.send(messages).map_err(Setback::Passing)?;
        self.sent_bytes += messages.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
        Ok(())
    }
}

impl Dispatch<'_> {
    fn body_bytes(&self) -> usize {
        (OPEN_BYTES / self.writer.partitions as usize).clamp(BODY_BYTES_LEAST, BODY_BYTES_MOST)
    }

    fn send_events(&mut self, store: &WindowStore, rows: Range<u64>) -> Result<(), Unsent> {
        let (files, body_bytes) = (store.outbox_files(), self.body_bytes());
        let (mut dealer, mut next) = (Dealer::new(self.writer.partitions), rows.start);
        let mut keyed = bidtally_keyed::Dealer::new(self.writer.partitions);
        while let Some(file) =
            store.outbox_file_from(Queue::Forward, next).filter(|file| file.first < rows.end)
        {
            let mut stored = FileRows::open(files, Queue::Forward, file, next)?;
            while stored.next < file.end() {
                let row = stored.next_row(files)?;
                let bundles = keyed_bundles(row);
                let topic = if bundles.is_some() { Topic::Keyed } else { Topic::Ledger };
                let emit = |shard, body: Vec<u8>| self.push(topic, shard, &body);
                let dealt = match bundles {
                    Some(bundles) => keyed.deal(bundles, body_bytes, emit),
                    None => dealer.deal(row, body_bytes, emit),
                };
                dealt?.ok_or_else(|| {
                    Error::Damaged(format!("{} is damaged", files.path(file.file).display()))
                })?;
            }
            next = file.end();
        }
        keyed.finish().try_for_each(|(shard, body)| self.push(Topic::Keyed, shard, &body))?;
        dealer.finish().try_for_each(|(shard, body)| self.push(Topic::Ledger, shard, &body))
    }

    fn send_windows(&mut self, store: &WindowStore, posted: &ShuffleBatch) -> Result<(), Unsent> {
        let partitions = self.writer.partitions;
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
        for (id, runs) in posted.windows.iter().filter(|(_, runs)| !runs.is_empty()) {
            let rollup = store.rollup(id.rollup).ok_or_else(|| {
                Error::Unusable("the data folder holds counts of a rollup that it lacks".into())
            })?;
            let readers = Opener::new(store.segments()).readers(runs)?;
            let part_of = |key: &[u8]| partition_of(key, partitions) as usize;
            let added = splitter.add((rollup, id.start), readers, part_of, emit);
            added.map_err(|cause| failed(store.describe(*id), cause))?;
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
                sender: &self.writer.name,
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
        match (mem::take(&mut self.batch), &mut self.gathered) {
            (batch, _) if batch.is_empty() => {}
            (batch, Some(gathered)) => gathered.push(batch),
            (batch, None) => self.writer.send(&batch)?,
        }
        (self.confirmed, self.batch_bytes) = (self.next.clone(), 0);
        Ok(())
    }
}

/// A sender's number for one partition.
fn number_of(sequences: &mut Sequences, Partition { topic, index }: Partition) -> &mut u64 {
    let numbers = match topic {
        Topic::Totals => &mut sequences.totals,
        Topic::Ledger => &mut sequences.ledger,
        Topic::Keyed => &mut sequences.keyed,
    };
    numbers.resize(numbers.len().max(index as usize + 1), 0);
    &mut numbers[index as usize]
}
