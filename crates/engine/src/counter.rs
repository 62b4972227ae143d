//! Counts journal entries into tables, the same way for a live request and for a replayed one.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use bidtally_connector::delivery;
use bidtally_decode::{
    BodyError, Compression, Decoded, Decoder, Inflater, Note, Origin, Report, Topic,
};
use bidtally_expr::Nanos;
use bidtally_keyed::{Bundles, Outlets};
use bidtally_plan::{Lateness, Plan, PriceKey};
use bidtally_rollup::Tables;
use bidtally_state::checkpoint::{Checkpoint, Covers, Moves};
use bidtally_state::folder::Files;
use bidtally_state::idempotency::KeyRecord;
use bidtally_state::manifest::{Queue, Span, Spans};
use bidtally_state::outbox::Outgoing;
use bidtally_state::segments::Written;
use bidtally_state::window_store::{StoredSigns, WindowStore};
use bidtally_state::{idempotency, segments};
use bidtally_store::lock;
use bidtally_store::waits::Wait;

use crate::Payload;
use crate::entry::Entry;
use crate::keyed::enqueue;
use crate::ledger::{Directory, ad_events, decoder_for, runs};

/// Bodies that inflate past this are large. They take turns, so that memory holds few at a time.
pub const SMALL_BODY_BYTES_MAX: usize = 4 << 20;
/// A body of more batches than this may outgrow the tables all by itself.
const SMALL_BODY_BATCHES_MAX: usize = 8;
/// Bounds the work of a replay.
const TEXT_BYTES_PER_CHECKPOINT_MAX: u64 = 768 << 20;

/// What the counters of one process share.
#[derive(Debug)]
pub struct CounterContext {
    pub segments: Arc<Files>,
    /// For the large bodies that a counter inflates by itself: those of a replay or of a source.
    pub large_body_turn: Mutex<()>,
    pub table_bytes_max: usize,
    /// A counter is checkpointed once it holds this much for de-duplication and joins.
    pub keyed_bytes_max: usize,
    /// Keys the tables' hashes.
    pub seed: u64,
    /// Zero until the ledger has taken an event.
    pub ledger_began: AtomicI64,
    /// Only an edge has a directory. Its ad events leave for their shards with its checkpoints.
    pub directory: Option<Arc<Directory>>,
}

impl CounterContext {
    pub fn ledger_began(&self) -> Option<Nanos> {
        Some(self.ledger_began.load(Ordering::Relaxed)).filter(|&time| time != 0)
    }

    pub fn note_ledger_began(&self, began: Option<Nanos>) {
        // Workers read it for each request, so it is written only when it changes.
        if began != self.ledger_began() {
            self.ledger_began.store(began.unwrap_or(0), Ordering::Relaxed);
        }
    }
}

/// What to do about a body that may be large.
#[derive(Clone, Copy, Debug, Default)]
pub enum Large<'a> {
    /// Fail if it is, with [`BodyError::TooLarge`] for [`SMALL_BODY_BYTES_MAX`].
    #[default]
    Refuse,
    /// Wait for a turn, and inflate it on this thread.
    Inflate,
    /// Read this, which it has been inflated to.
    Text(&'a [u8]),
}

pub struct Counter {
    plan: Arc<Plan>,
    counter_context: Arc<CounterContext>,
    inflater: Inflater,
    decoders: Vec<Decoder>,
    /// By stream.
    lateness: Vec<Lateness>,
    /// The events of the entry being counted that a rollup has skipped.
    late_notes: Vec<Note>,
    /// The ad events of the last entry.
    events: Vec<u8>,
    /// An edge's ad events since the last checkpoint.
    forward: Outgoing,
    /// By stream.
    outlets: Vec<Outlets>,
    /// The records for keyed operators since the last checkpoint.
    keyed: Bundles,
    tables: Tables,
    spills: Vec<Written>,
    keys: Vec<KeyRecord>,
    moves: Moves,
    text_bytes: u64,
    /// The earliest event time since the last checkpoint.
    oldest: Nanos,
    /// The event times since the last checkpoint, by stream.
    times: Vec<Span>,
    /// The times of the events that were too late for a rollup since then, by its id.
    missed: BTreeMap<u64, Spans>,
}

impl Counter {
    pub fn new(
        plan: Arc<Plan>,
        price_keys: &[PriceKey],
        counter_context: Arc<CounterContext>,
        window_store: &Arc<WindowStore>,
    ) -> Self {
        let streams = 0..plan.input_streams().len();
        let decoder = |stream| {
            decoder_for(&plan, stream, price_keys)
                .with_signs(Arc::new(StoredSigns(window_store.clone())))
                .not_before(window_store.inspect(|manifest| manifest.time_min(&plan, stream)))
        };
        Self {
            inflater: Inflater::default(),
            decoders: streams.clone().map(decoder).collect(),
            outlets: streams.clone().map(|stream| Outlets::of_input(&plan, stream)).collect(),
            keyed: Bundles::default(),
            lateness: streams.map(|stream| plan.lateness(stream)).collect(),
            late_notes: Vec::new(),
            events: Vec::new(),
            forward: Outgoing::new(Queue::Forward),
            tables: Tables::new(plan.clone(), counter_context.seed)
                .keeping(counter_context.table_bytes_max / 2),
            spills: Vec::new(),
            keys: Vec::new(),
            moves: Moves::new(),
            text_bytes: 0,
            oldest: Nanos::MAX,
            times: vec![Span::EMPTY; plan.streams.len()],
            missed: BTreeMap::new(),
            plan,
            counter_context,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn counter_context(&self) -> &CounterContext {
        &self.counter_context
    }

    /// The ad events of the entry that was just counted, if it had any.
    pub fn take_events(&mut self) -> Option<Vec<u8>> {
        Some(mem::take(&mut self.events)).filter(|events| !events.is_empty())
    }

    pub fn oldest(&self) -> Nanos {
        self.oldest
    }

    /// Whether it must be checkpointed before it counts more.
    pub fn is_full(&self) -> bool {
        let bytes = self.tables.memory_bytes()
            + self.forward.memory_bytes()
            + self.keys.len() * idempotency::RECENT_KEY_BYTES;
        bytes > self.counter_context.table_bytes_max
            || self.keyed.bytes() > self.counter_context.keyed_bytes_max
            || self.text_bytes > TEXT_BYTES_PER_CHECKPOINT_MAX
            || !self.spills.is_empty()
    }

    /// Counts the entry's good records. After an error, nothing has been counted.
    pub fn count(&mut self, entry: &Entry, large: Large) -> Result<Report, BodyError> {
        let mut report = self.count_payload(entry, entry.payload, None, large)?;
        report.notes.append(&mut self.late_notes);
        if let Some(directory) =
            self.counter_context.directory.as_ref().filter(|_| !self.events.is_empty())
        {
            let row = |out: &mut _| runs::put_row(directory, entry.arrival, &self.events, out);
            self.forward.push(entry.arrival, row);
            self.events = Vec::new();
        }
        Ok(report)
    }

    /// No sender could be told of a message that cannot be read, so it becomes one reject.
    fn count_delivery(&mut self, entry: &Entry, stored: &[u8]) -> Result<Report, BodyError> {
        let (label, messages) =
            delivery::decode(stored).ok_or(BodyError::Unreadable("a malformed delivery"))?;
        let mut whole = Report::default();
        for bytes in messages {
            let payload = Payload::Body { bytes, compression: Compression::detect(bytes) };
            let report = self.count_payload(entry, payload, label.file.as_deref(), Large::Inflate);
            whole.absorb(report.unwrap_or_else(|error| Report::of_unreadable(bytes, &error)));
        }
        // No sender reads a reply here, so the log has to say which file needs a look.
        let is_doubt =
            |it: &&Note| matches!(it.topic, Topic::DoubtfulTotal | Topic::UnlabelledTotal);
        for note in whole.notes.iter().filter(is_doubt) {
            if let Some(file) = &label.file {
                tracing::warn!("{}:{}: {note}", file.escape_debug(), note.line);
            }
        }
        for (part, position) in label.positions {
            self.moves.insert((label.source.clone(), part), position);
        }
        Ok(whole)
    }

    #[inline]
    fn count_payload(
        &mut self,
        entry: &Entry,
        payload: Payload,
        file: Option<&str>,
        large: Large,
    ) -> Result<Report, BodyError> {
        let Self { counter_context, inflater, tables, spills, oldest, times, events, .. } = self;
        let (times, missed) = (&mut times[entry.stream], &mut self.missed);
        let (lateness, late_notes) = (&self.lateness[entry.stream], &mut self.late_notes);
        let decoder = &mut self.decoders[entry.stream];
        let (outlets, keyed) = (&mut self.outlets[entry.stream], &mut self.keyed);
        let origin = Origin {
            arrival: entry.arrival,
            ledger_began: entry.ledger_began,
            file,
            any_age: false,
        };
        let (mut batches, mut may_spill) = (0, true);
        // A delivery's many small messages may add up to as much as a large body.
        let is_delivery = matches!(entry.payload, Payload::Delivery(_));
        // A spill holds up the thread, so tables that are just full are left to a checkpoint.
        let spill_bytes = counter_context.table_bytes_max + counter_context.table_bytes_max / 4;
        let mut count = |batch: &Decoded| {
            batches += 1;
            let is_large = batches > SMALL_BODY_BATCHES_MAX || is_delivery;
            if is_large && may_spill && tables.memory_bytes() > spill_bytes {
                // If the disk refuses, memory is the only place left for a body that is half
                // counted.
                let spill = || segments::write(&counter_context.segments, |out| tables.write(out));
                match Wait::Table.during(spill) {
                    Ok(written) => {
                        spills.push(written);
                        tables.take();
                    }
                    Err(_) => may_spill = false,
                }
            }
            times.cover(batch);
            *oldest = times.0.min(*oldest);
            if !outlets.is_empty() {
                outlets.pack(batch, |_| Some(entry.arrival), keyed);
                if outlets.is_dedup {
                    return;
                }
            }
            tables.skip_before(lateness.cutoffs(entry.arrival));
            tables.count(entry.stream, batch);
            tables.end_skipping(|rollup, count, [first, last]| {
                missed.entry(rollup.id).or_default().add(Span(first, last));
                let (name, example) = (rollup.name.clone(), String::new());
                Note { topic: Topic::LateEvent, name, count, line: 0, example }.add_to(late_notes);
            });
            events.extend_from_slice(ad_events(batch));
        };

        let (bytes, compression) = match payload {
            Payload::Delivery(stored) => return self.count_delivery(entry, stored),
            Payload::Query(query) => return Ok(decoder.query(query, origin, &mut count)),
            Payload::Body { bytes, compression } => (bytes, compression),
        };
        let mut read = |inflater: &mut Inflater, bytes_max| {
            let text = match large {
                Large::Text(text) => text,
                _ => inflater.inflate(compression, bytes, bytes_max)?,
            };
            let decode = if is_delivery { Decoder::message } else { Decoder::body };
            let report = match decode(decoder, text, origin, &mut count) {
                // Here the reject can still quote text, and not compressed bytes.
                Err(error @ BodyError::Header(_)) if is_delivery => {
                    Report::of_unreadable(text, &error)
                }
                report => report?,
            };
            self.text_bytes += text.len() as u64;
            Ok(report)
        };
        let bytes_max = self.plan.limits.max_inflated;
        match read(inflater, bytes_max.min(SMALL_BODY_BYTES_MAX)) {
            Err(BodyError::TooLarge { .. })
                if bytes_max > SMALL_BODY_BYTES_MAX && matches!(large, Large::Inflate) =>
            {
                let _turn = lock(&counter_context.large_body_turn);
                let report = read(inflater, bytes_max);
                inflater.shrink();
                report
            }
            report => report,
        }
    }

    /// Takes back the tables of a checkpoint that has been committed.
    pub fn recycle(&mut self, committed: Checkpoint) {
        self.tables.recycle(committed.tables);
    }

    /// Has the next checkpoint store a key.
    pub fn remember(&mut self, record: KeyRecord) {
        self.keys.push(record);
    }

    /// Takes all that has been counted, which reaches up to `position` in `lane`.
    pub fn checkpoint(&mut self, lane: u64, position: u64) -> Checkpoint {
        (self.text_bytes, self.oldest) = (0, Nanos::MAX);
        let (spills, keys) = (mem::take(&mut self.spills), mem::take(&mut self.keys));
        let covers = Covers::Journal { lane, position };
        let moves = mem::take(&mut self.moves);
        let (plan, tables) = (self.plan.clone(), self.tables.take());
        let mut queued = Outgoing::new(Queue::Keyed);
        let is_edge = self.counter_context.directory.is_some();
        enqueue(self.keyed.take(), if is_edge { &mut self.forward } else { &mut queued });
        let outgoing = self.forward.checkpoint().into_iter().chain(queued.checkpoint()).collect();
        let times = mem::replace(&mut self.times, vec![Span::EMPTY; plan.streams.len()]);
        let (missed, inbox) = (mem::take(&mut self.missed), None);
        Checkpoint { plan, covers, tables, times, missed, spills, keys, moves, outgoing, inbox }
    }
}
