//! De-duplication and joins on a node or a partition: decides the queued records, pass by pass.
//!
//! Workers commit their keyed records to a queue in the manifest, so that queue is the operators'
//! log. A **pass** follows the workers' checkpoints in each round. It takes the queue in **slices**
//! that fit in memory, and each thread takes a range of a slice's hashes.
//!
//! # Invariants
//!
//! 1. A slice changes nothing until one write to the manifest takes its records off the queue, and
//!    adds their rows and the state that they led to. After a failure or a crash it is done again.
//! 2. Copies of a key are decided in the order of their arrival. A record is held for a later slice
//!    while an earlier one may still be on its way.
//! 3. A record is unmatched only once every row that could match it has been remembered, and a key
//!    is forgotten only once every record that could need it has been decided. How far that is true
//!    of a stream is its **frontier**.

mod merge;
mod moving;
mod open_runs;
mod slice;
mod stage;
mod waiting;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_keyed::Bundle;
use bidtally_plan::Plan;
use bidtally_state::Error;
use bidtally_state::folder::Files;
use bidtally_state::inbox::Inbox;
use bidtally_state::manifest::{Manifest, Outages, OutboxFile, Pending, Queue};
use bidtally_state::outbox::{FileRows, Outgoing};
use bidtally_state::window_store::WindowStore;
use bidtally_store::lock;
use fastrand::Rng;

use crate::budget::Budget;
use crate::counter::CounterContext;
use crate::ledger::{Directory, runs};
use crate::recovery::Start;
use crate::shard::Events;
pub use moving::send_to_cluster;
use open_runs::OpenRuns;
use slice::Slice;

/// How long a partition holds records for those of a silent edge, which may be earlier.
const PATIENCE: Nanos = 3_000_000_000;
/// How long it waits for a silent edge before it gives up on a match or forgets a key.
const SILENCE_MAX: Nanos = 24 * 3600 * 1_000_000_000;
/// Stands for the queue of joined ad events where the ledger notes a lane of the journal.
pub const JOINED_LANE: u64 = u64::MAX;

/// The keyed operators of one data folder. One thread at a time makes passes, and another may merge.
pub struct Shards {
    plan: Arc<Plan>,
    price_keys: Arc<[bidtally_plan::PriceKey]>,
    window_store: Arc<WindowStore>,
    counter_context: Arc<CounterContext>,
    /// Only a partition has one. It sends on what a lone node hands to its own next step.
    directory: Option<Arc<Directory>>,
    budget: Budget,
    threads: usize,
    runs: Mutex<OpenRuns>,
    rng: Mutex<Rng>,
}

/// When a pass is made, and why.
#[derive(Clone, Copy)]
pub struct Pass {
    /// On a lone node, all that arrived up to this time has been committed to the queue.
    pub began: Nanos,
    pub now: Nanos,
    /// Whether every waiting record is to look for its match, however many there are.
    pub is_flush: bool,
}

/// What is known of the queue when a pass begins.
struct Bounds {
    pass: Pass,
    /// The pass takes the rows before this one.
    queue_end: u64,
    /// All that arrived up to this time is in those rows, unless its edge is silent.
    heard: Nanos,
    /// The same, whichever edges are silent.
    complete: Nanos,
    inbox: Option<Inbox>,
    outages: Outages,
}

impl Shards {
    /// `plan` is the one that the queued records are counted by.
    pub fn new(
        start: &Start,
        plan: Arc<Plan>,
        (window_store, counter_context): (Arc<WindowStore>, Arc<CounterContext>),
        directory: Option<Arc<Directory>>,
    ) -> Self {
        Self {
            plan,
            price_keys: start.price_keys.as_slice().into(),
            window_store,
            counter_context,
            directory,
            budget: start.budget,
            threads: start.replay_threads,
            runs: Mutex::default(),
            rng: Mutex::new(Rng::with_seed(!start.seed.rotate_left(17))),
        }
    }

    /// Decides all that is queued or due, and says how far each operator has then got, by its id.
    /// After [`Error::Disk`] it may be called again.
    pub fn pass(&self, pass: Pass) -> Result<BTreeMap<u64, Pending>, Error> {
        self.window_store.note_running(pass.now, None)?;
        let bounds = self.window_store.inspect(|manifest| {
            let edges = manifest.inbox.as_ref().map_or(Nanos::MAX, Inbox::edges_through);
            let within = |silence| edges.max(pass.now.saturating_sub(silence)).min(pass.began);
            let queue_end = manifest.outboxes.get(&Queue::Keyed).map_or(0, |queue| queue.end);
            let (heard, complete) = (within(PATIENCE), within(SILENCE_MAX));
            let (inbox, outages) = (manifest.inbox.clone(), manifest.outages().clone());
            Bounds { pass, queue_end, heard, complete, inbox, outages }
        });
        loop {
            if let Some(pending) = Slice::run(self, &bounds)? {
                return Ok(pending);
            }
        }
    }

    /// On a lone node, the ad events of the first file of joined rows from the row `next` on, and
    /// the row after them. Once the ledger's log has them, tell the window store.
    pub fn joined_events(&self, next: u64) -> Result<Option<(Vec<Events>, u64)>, Error> {
        let (store, mut all) = (&self.window_store, Vec::new());
        let Some(file) = store.outbox_file_from(Queue::Forward, next) else { return Ok(None) };
        let mut rows = FileRows::open(store.outbox_files(), Queue::Forward, file, next)?;
        while rows.next < file.end() {
            let malformed = || Error::Unusable("a stored ad event is malformed".into());
            let run = runs::read_row(rows.next_row(store.outbox_files())?).ok_or_else(malformed)?;
            let (lane, position, arrival, bytes) =
                (JOINED_LANE, rows.next, run.arrival, run.events);
            all.push(Events { lane, position, arrival, bytes, keeps_order: true, booked_bytes: 0 });
        }
        Ok(Some((all, file.end())))
    }

    /// Whether so much is queued that a pass should not wait for its time.
    pub fn has_a_slice_queued(&self) -> bool {
        let fresh = |manifest: &Manifest| manifest.queued_files().map(|file| file.len).sum::<u64>();
        self.window_store.inspect(fresh) >= self.budget.keyed_slice_bytes as u64
    }

    /// On a lone node, records that arrived together are in one slice, so their ids need no salt
    /// and come out the same from a backup. A partition may get them in several.
    fn salt(&self) -> u64 {
        self.directory.as_ref().map_or(0, |_| lock(&self.rng).u64(..))
    }
}

/// Adds bundles to the rows of a queue. They are marked as such among a sender's ad events.
pub fn enqueue(bundles: impl IntoIterator<Item = Bundle>, rows: &mut Outgoing) {
    let is_sent = rows.queue == Queue::Forward;
    for bundle in bundles {
        rows.push(bundle.first, |out| {
            if is_sent {
                runs::put_keyed_head(out);
            }
            bundle.put(out);
        });
    }
}

/// Reads a whole file of the queue, or of held or waiting records.
fn read_bundles(files: &Files, file: OutboxFile) -> Result<Vec<Bundle>, Error> {
    let (mut rows, mut bundles) =
        (FileRows::open(files, Queue::Keyed, file, file.first)?, Vec::new());
    while rows.next < file.end() {
        let malformed = || files.unreadable(file.file, bidtally_keyed::malformed());
        bundles.extend(Bundle::take_all(rows.next_row(files)?).ok_or_else(malformed)?);
    }
    Ok(bundles)
}

pub fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}
