//! Commits checkpoints, and keeps each window's sorted runs until every sink has them and they
//! expire.
//!
//! Any thread may call it. Files are written outside its lock, and only the manifest inside.

mod adopt;
mod again;
mod backup;
mod compact;
mod completeness;
mod freshness;
mod held;
mod keyed;
mod lineage;
mod news;
mod outbox;
mod partition;
mod publish;
mod shuffle;
mod signs;
mod state;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use bidtally_connector::{NamedSink, Wants};
use bidtally_expr::Nanos;
use bidtally_plan::{Plan, Rollup};
use bidtally_store::lock;
use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::{Checkpoint, Covers};
use crate::folder::{Files, Folder};
use crate::idempotency::Keys;
use crate::manifest::{Edit, Log, Manifest, OutboxFile, Queue, SortedRun, Urgency, WindowId};
use crate::segments::Written;
use crate::{Error, segments};
pub use adopt::meaning_changed;
pub use again::Doubt;
pub use backup::{BackupTurn, FileKind};
pub use held::{Held, HeldWindows, Release};
pub use partition::{Lease, Partials, PartitionLease, Saved};
pub use publish::{PreparedRevision, Scope};
pub use signs::StoredSigns;
use state::State;

pub struct WindowStore {
    folder: Folder,
    plan: Arc<Plan>,
    former: Vec<Rollup>,
    writer: String,
    generation: u64,
    segments: Arc<Files>,
    outbox_files: Files,
    keyed_files: Files,
    keys: Keys,
    state: Mutex<State>,
    /// Held for a whole compaction, so that no two take the same sorted runs.
    compaction_turn: Mutex<()>,
    /// The times of events that are yet to be committed, by lane and position.
    awaited: Mutex<BTreeMap<(u64, u64), Nanos>>,
    /// The end of the latest window that has expired.
    expired_through: AtomicI64,
    /// A copy of the steady clock's time, which needs no lock.
    trusted: AtomicI64,
    /// The size of the keyed records that have yet to be decided, for readers that take no lock.
    queued_bytes: AtomicU64,
    partition_lease: OnceLock<PartitionLease>,
    gate: backup::Gate,
}

/// What the window store knows of a sink.
#[derive(Clone, Debug)]
pub struct Subscriber {
    /// Its name in the manifest.
    pub id: u64,
    /// The ids of its rollups.
    pub rollups: Vec<u64>,
    pub wants: Wants,
    /// The outbox of the rows that it gets one by one, if it wants any.
    pub events_queue: Queue,
}

impl Subscriber {
    pub fn new(plan: &Plan, sink: &NamedSink) -> Self {
        let rollups = sink.rollups.iter().map(|&index| plan.rollups[index].id).collect();
        let mut wants = sink.wants;
        if plan.ledger.is_none() {
            (wants.events, wants.books, wants.devices) = (wants.stream.is_some(), false, false);
        }
        let rows = wants.stream.map(|stream| Queue::rows_of(&plan.streams[stream].name));
        let events_queue = rows.unwrap_or(Queue::Events);
        Self { id: xxh3_64(sink.place.as_bytes()), rollups, wants, events_queue }
    }
}

impl WindowStore {
    /// `log` must hold `manifest`.
    pub fn new(
        folder: Folder,
        plan: Arc<Plan>,
        manifest: Manifest,
        log: Option<Log>,
        keys: Keys,
    ) -> Self {
        let expired_through = manifest.rollups.values().map(|rollup| rollup.expired_through).max();
        Self {
            trusted: AtomicI64::new(manifest.progress.clock.trusted),
            former: adopt::former_rollups(&manifest, &plan),
            queued_bytes: AtomicU64::new(manifest.queued_bytes()),
            plan,
            writer: manifest.writer.clone(),
            generation: manifest.generation,
            segments: Arc::new(folder.segments(manifest.generation)),
            outbox_files: folder.outbox(manifest.generation),
            keyed_files: folder.keyed(manifest.generation),
            keys,
            state: Mutex::new(State::new(manifest, log)),
            compaction_turn: Mutex::new(()),
            awaited: Mutex::default(),
            expired_through: AtomicI64::new(expired_through.unwrap_or(Nanos::MIN)),
            partition_lease: OnceLock::new(),
            gate: backup::Gate::default(),
            folder,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn writer(&self) -> &str {
        &self.writer
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn segments(&self) -> &Arc<Files> {
        &self.segments
    }

    /// What the sink with this index wants, of what the plan has.
    pub fn wants(&self, sink: usize) -> Wants {
        self.state().feeds[sink].subscriber.wants
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The time by which things may be forgotten.
    pub fn trusted(&self) -> Nanos {
        self.trusted.load(Ordering::Relaxed)
    }

    pub fn expired_through(&self) -> Nanos {
        self.expired_through.load(Ordering::Relaxed)
    }

    /// Keeps windows that end after `oldest` from expiring until a lane is covered to `position`.
    pub fn await_events(&self, lane: u64, position: u64, oldest: Nanos) {
        lock(&self.awaited).insert((lane, position), oldest);
    }

    /// Names a window in a message.
    pub fn describe(&self, id: WindowId) -> String {
        let name = self.rollup(id.rollup).map_or("a former rollup", |rollup| &rollup.name);
        format!("{name} at {}", bidtally_expr::format_time(id.start))
    }

    /// Reads a window's sorted runs, to name the one that is damaged.
    pub fn find_damage(&self, id: WindowId) -> Option<Error> {
        let sorted_runs: Vec<_> = self.inspect(|it| it.sorted_runs_in(id).copied().collect());
        let damaged = sorted_runs.iter().find(|sorted_run| {
            matches!(segments::is_whole(&self.segments, sorted_run), Ok(false))
        })?;
        Some(Error::Damaged(format!("{} is damaged", self.segments.path(damaged.file).display())))
    }

    /// One of the plan's rollups, or one that has left it and still has windows.
    pub fn rollup(&self, id: u64) -> Option<&Rollup> {
        self.plan.rollups.iter().chain(&self.former).find(|rollup| rollup.id == id)
    }

    pub fn wait_for_compaction(&self) {
        drop(lock(&self.compaction_turn));
    }

    /// Looks at the manifest.
    pub fn inspect<T>(&self, look: impl FnOnce(&Manifest) -> T) -> T {
        look(&self.state().manifest)
    }

    /// Makes a checkpoint durable, and trims the journal that it covers. After [`Error::Disk`] it
    /// may be called again, and it keeps what it has done.
    pub fn commit(&self, checkpoint: &mut Checkpoint) -> Result<(), Error> {
        if !checkpoint.tables.is_empty() {
            checkpoint
                .spills
                .push(segments::write(&self.segments, |out| checkpoint.tables.write(out))?);
        }
        checkpoint.tables.clear();
        checkpoint.outgoing.iter_mut().try_for_each(|rows| rows.store(&self.outbox_files))?;
        let running_ms = self.state().clock.running_ms;
        self.keys.store(&mut checkpoint.keys, running_ms)?;

        let mut state = self.state();
        if !state.manifest.progress.clone().cover(checkpoint.covers) && checkpoint.inbox.is_none() {
            return Ok(());
        }
        let mut edits = edits_for(checkpoint, &state.manifest);
        self.note_seen_times(&checkpoint.seen_times(), &state.manifest, &mut edits);
        self.write(&mut state, edits, Some(checkpoint.covers), Urgency::Usual)?;
        let unused: Vec<_> =
            checkpoint.spills.drain(..).filter(|spill| !state.uses(spill.file)).collect();
        (checkpoint.outgoing, checkpoint.inbox) = (Vec::new(), None);
        drop(state);
        unused.iter().for_each(|spill| self.segments.remove(spill.file));
        if let Covers::Journal { lane, position } = checkpoint.covers {
            lock(&self.awaited).retain(|&(other, at), _| other != lane || at > position);
            self.trim(&self.folder.journal(), lane, position);
        }
        Ok(())
    }

    /// Writes edits to the manifest, applies them, and removes the files that they free.
    fn write(
        &self,
        state: &mut State,
        edits: Vec<Edit>,
        covered: Option<Covers>,
        urgency: Urgency,
    ) -> Result<(), Error> {
        let freed = state.write(edits, covered, self.keys.stored(), urgency)?;
        self.queued_bytes.store(state.manifest.queued_bytes(), Ordering::Relaxed);
        freed.segments.into_iter().for_each(|file| self.segments.remove(file));
        freed.key_files.into_iter().for_each(|file| self.keys.files().remove(file));
        freed.outbox_files.into_iter().for_each(|file| self.outbox_files.remove(file));
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn rollup_of(plan: &Plan, id: u64) -> Option<&Rollup> {
    plan.rollups.iter().find(|rollup| rollup.id == id)
}

fn nanos(duration: std::time::Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

fn edits_for(checkpoint: &Checkpoint, manifest: &Manifest) -> Vec<Edit> {
    let mut edits = Vec::new();
    for ((source, part), position) in checkpoint.moves.clone() {
        edits.push(Edit::Move { source, part, position });
    }
    for outgoing in &checkpoint.outgoing {
        let first = manifest.outboxes.get(&outgoing.queue).map_or(0, |outbox| outbox.end);
        let file = outgoing.stored.map(|file| OutboxFile { first, ..file });
        edits.extend(file.map(|file| Edit::Enqueue { queue: outgoing.queue, file }));
    }
    edits.extend(checkpoint.inbox.clone().map(|inbox| Edit::Take(Box::new(inbox))));
    let rollup = |id| rollup_of(&checkpoint.plan, id).expect("the cut's tables are its plan's");
    checkpoint
        .spills
        .iter()
        .for_each(|written| add_sections(written, rollup, manifest, &mut edits));
    edits
}

/// Adds each section to its window. One with no rows only makes the window, and any others that
/// hold its step.
fn add_sections<'a>(
    written: &Written,
    rollup_by_id: impl Fn(u64) -> &'a Rollup,
    manifest: &Manifest,
    edits: &mut Vec<Edit>,
) {
    // A sender publishes no window, so it needs only the steps.
    let (publishes, mut made) = (!manifest.role().is_sender(), BTreeSet::new());
    for section in &written.sections {
        let rollup = rollup_by_id(section.rollup);
        let id = WindowId { start: section.window, rollup: rollup.id };
        let end = rollup.windows.end_of(id.start);
        let stored = manifest.rollups.get(&rollup.id);
        let has_expired = |start, end| stored.is_some_and(|it| it.has_expired(start, end));
        if publishes && rollup.windows.slides() {
            for window in rollup.windows.holding(id.start).filter(|it| it.start < id.start) {
                let (id, end) = (WindowId { start: window.start, ..id }, window.end);
                if manifest.window(id).is_none() && !has_expired(id.start, end) && made.insert(id) {
                    edits.push(Edit::Add { id, end, sorted_run: None, rows: 0 });
                }
            }
        }
        let (file, events, rows) = (written.file, section.events, section.rows);
        if has_expired(id.start, end) {
            if events > 0 {
                let (name, window) = (&rollup.name, bidtally_expr::format_time(id.start));
                tracing::warn!("{events} events came for {name} at {window}, which has expired");
                edits.push(Edit::SetAside { rollup: rollup.id, events });
            }
        } else if rows > 0 || manifest.window(id).is_none() {
            let sorted_run =
                SortedRun { file, offset: section.offset, len: section.len, events, merged: false };
            edits.push(Edit::Add { id, end, sorted_run: (rows > 0).then_some(sorted_run), rows });
        }
    }
}
