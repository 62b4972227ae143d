//! Splits a sender's letter into numbered messages, and sends them and its beats.

use std::io;
use std::sync::Arc;

use bidtally_engine::ledger::routing::partition_of;
use bidtally_engine::ledger::runs::Dealer;
use bidtally_rollup::Splitter;
use bidtally_state::Error;
use bidtally_state::catalog::{Catalog, Letter, Mail, Queue, Sequences, Sight};
use bidtally_state::inbox::Beat;
use bidtally_state::merger::Merger;
use bidtally_state::outbox::FileRows;
use bidtally_state::segments::Opener;

use crate::protocol::message::{BODY_BYTES_MAX, Content, Message};
use crate::protocol::{Partition, Post, Posted, Topic, Witness};

/// What the bodies that are being filled hold between them. Where a body ends is part of the
/// stored format, as are the two limits below.
const OPEN_BYTES: usize = 8 << 20;
const BODY_BYTES_LEAST: usize = 16 << 10;
const BODY_BYTES_MOST: usize = 512 << 10;
const BATCH_BYTES: usize = 8 << 20;

pub struct Courier {
    pub name: String,
    pub partitions: u32,
    pub post: Arc<dyn Post>,
    /// Only an edge has one. A shard's saved state is fenced by its claim.
    pub witness: Option<Arc<dyn Witness>>,
    /// Since this start.
    pub sent_bytes: u64,
    /// The last that the partitions were told, since this start.
    told: Sight,
}

/// Why a letter was not sent. It may be tried again.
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

/// One attempt at a letter.
struct Dispatch<'a> {
    courier: &'a mut Courier,
    epoch: u64,
    confirmed: Sequences,
    next: Sequences,
    batch: Vec<(Partition, Vec<u8>)>,
    batch_bytes: usize,
}

impl Courier {
    pub fn new(name: String, partitions: u32, post: Arc<dyn Post>) -> Self {
        Self { name, partitions, post, witness: None, sent_bytes: 0, told: Sight::default() }
    }

    /// Tells the partitions of totals which events the rollups have missed here, if that is news.
    /// It goes before a letter, so that no part of a window is called complete by mistake.
    pub fn send_sight(&mut self, merger: &Merger) -> Result<(), Unsent> {
        let sight = merger.inspect(Catalog::sight);
        if sight != self.told && !sight.taken.is_empty() {
            let json = serde_json::to_vec(&sight).expect("its keys are strings and numbers");
            self.tell(Topic::Totals.partitions(self.partitions), Content::Sight(&json))?;
            self.told = sight;
        }
        Ok(())
    }

    /// Sends the letter that has been posted, if there is one, and lets go of it.
    pub fn send_letter(&mut self, merger: &Merger) -> Result<(), Unsent> {
        let unrecorded = self.witness.as_deref().map(|it| check_history(it, merger)).transpose()?;
        if let Some((witness, posted)) = self.witness.as_ref().zip(unrecorded.flatten()) {
            witness.record(posted).map_err(Unsent::Post)?;
        }
        let (mail, first_row) = merger.inspect(|c| (c.mail.clone(), c.first_unsent_row()));
        let Some(Mail { epoch, confirmed, letter: Some(letter) }) = mail else { return Ok(()) };
        let (next, batch) = (confirmed.clone(), Vec::new());
        let mut dispatch =
            Dispatch { courier: self, epoch, confirmed, next, batch, batch_bytes: 0 };
        dispatch.send_events(merger, first_row..letter.events_end)?;
        dispatch.send_windows(merger, &letter)?;
        dispatch.send_batch()?;
        Ok(merger.end_letter(dispatch.confirmed)?)
    }

    /// Tells every partition of these topics. All that the beat covers must have been sent.
    pub fn beat(&mut self, merger: &Merger, topics: &[Topic], beat: &Beat) -> Result<(), Unsent> {
        let numbers = |mail: &Mail| (mail.epoch, mail.confirmed.clone());
        let (epoch, mut numbers) =
            merger.inspect(|catalog| catalog.mail.as_ref().map(numbers)).unwrap_or_default();
        let partitions = topics.iter().flat_map(|topic| topic.partitions(self.partitions));
        let messages = partitions.map(|partition| {
            let (confirmed, content) =
                (*number_of(&mut numbers, partition), Content::Beat(beat.clone()));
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

/// Fails if the data folder has sent letters that it does not remember, since its journal would
/// then count their records again. Gives the letter that is out, which must be recorded before any
/// of it is sent.
pub fn check_history(witness: &dyn Witness, merger: &Merger) -> Result<Option<Posted>, Unsent> {
    let (letters, out) = merger.inspect(|catalog| {
        let letters = catalog.progress.letters.unwrap_or(0);
        let mail = catalog.mail.as_ref().filter(|mail| mail.letter.is_some());
        (letters, mail.map(|mail| Posted { letters, epoch: mail.epoch }))
    });
    let is_forgotten = |last: Posted| {
        last.letters > letters || last.letters == letters && out.is_some_and(|out| out != last)
    };
    if witness.last().map_err(Unsent::Post)?.is_some_and(is_forgotten) {
        return Err(Unsent::PutBack(format!(
            "the data folder {} was put back from a copy: this edge has sent counts since that \
             copy was made, and would count them again; start it on its latest folder, or if \
             that is gone, on an empty one",
            merger.folder().root.display()
        )));
    }
    Ok(out)
}

impl Dispatch<'_> {
    fn body_bytes(&self) -> usize {
        (OPEN_BYTES / self.courier.partitions as usize).clamp(BODY_BYTES_LEAST, BODY_BYTES_MOST)
    }

    fn send_events(&mut self, merger: &Merger, rows: std::ops::Range<u64>) -> Result<(), Unsent> {
        let (files, body_bytes) = (merger.outbox_files(), self.body_bytes());
        let (mut dealer, mut next) = (Dealer::new(self.courier.partitions), rows.start);
        while let Some(file) =
            merger.outbox_file_from(Queue::Forward, next).filter(|file| file.first < rows.end)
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

    fn send_windows(&mut self, merger: &Merger, letter: &Letter) -> Result<(), Unsent> {
        let partitions = self.courier.partitions;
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
        for (id, pieces) in letter.windows.iter().filter(|(_, pieces)| !pieces.is_empty()) {
            let rollup = merger.rollup(id.rollup).ok_or_else(|| {
                Error::Unusable("the data folder holds counts of a rollup that it lacks".into())
            })?;
            let readers = Opener::new(merger.segments()).readers(pieces)?;
            let part_of = |key: &[u8]| partition_of(key, partitions) as usize;
            let added = splitter.add((rollup, id.start), readers, part_of, emit);
            added.map_err(|cause| failed(merger.describe(*id), cause))?;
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
                sender: &self.courier.name,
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
            self.courier.send(&self.batch)?;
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
