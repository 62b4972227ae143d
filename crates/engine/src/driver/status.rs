//! What a running engine can say of itself.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use bidtally_connector::Lag;
use bidtally_decode::{Cause, Counts, Note, Report, Topic};
use bidtally_expr::{Lookup, MissCounts, Nanos, format_time};
use bidtally_plan::Plan;
use bidtally_state::window_store::Scope;
use bidtally_store::waits::Wait;
use bidtally_store::{lock, now};
use schemars::JsonSchema;
use serde::Serialize;

use super::coordinator::{Component, Problems};
use super::{Engine, KeyedStatus, Shared};

/// Each holds at most a few KiB of its record.
const REJECTS_KEPT_MAX: usize = 100;
const TAKEN_SHOWN_MAX: usize = 20;

/// The state of the whole engine.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Status {
    /// Since this start.
    pub uptime_seconds: u64,
    /// Workers.
    pub threads: usize,
    /// In bytes.
    pub memory_limit: u64,
    /// The file system that holds the data folder, unless it does not say.
    pub disk: Option<DiskStatus>,
    /// What is failing in the data folder now, in words.
    pub errors: Vec<String>,
    /// Stored windows that are past a shortened retention, and are kept until `bidtally expire`.
    pub held_windows: u64,
    /// Booked events that are kept for a sink which has left the config, until the same.
    pub held_events: u64,
    /// What has come of SIGHUP.
    pub reloads: Reloads,
    /// Ingest replies that took over 10 ms since this start, by what they waited for.
    pub slow_replies: BTreeMap<&'static str, SlowReplies>,
    /// By name.
    pub streams: BTreeMap<String, StreamStatus>,
    /// Each join, and each stream that has `dedup`, by name.
    pub keyed: BTreeMap<String, KeyedStatus>,
    /// The size of the records that those have yet to look at.
    pub keyed_queue_bytes: u64,
    /// By name.
    pub lookups: BTreeMap<String, LookupStatus>,
    /// By name.
    pub rollups: BTreeMap<String, RollupStatus>,
    /// By name.
    pub sinks: BTreeMap<String, SinkStatus>,
    /// By name.
    pub sources: BTreeMap<String, SourceStatus>,
}

/// The reloads of the config since this start.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Reloads {
    /// Those that took effect.
    pub done: u64,
    /// Those that left the config as it was.
    pub refused: u64,
    /// Why the last one was refused, if it was.
    pub error: Option<String>,
}

/// The slow replies of one cause.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct SlowReplies {
    /// Replies.
    pub count: u64,
    /// The time of the slowest.
    pub longest_seconds: f64,
}

/// The room on a file system.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct DiskStatus {
    /// Without what is kept for root.
    pub free_bytes: u64,
    /// Used or not.
    pub total_bytes: u64,
}

impl DiskStatus {
    fn of(folder: &Path) -> Option<Self> {
        let room = rustix::fs::statvfs(folder).ok()?;
        Some(Self {
            free_bytes: room.f_bavail.saturating_mul(room.f_frsize),
            total_bytes: room.f_blocks.saturating_mul(room.f_frsize),
        })
    }
}

/// How a source is doing.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct SourceStatus {
    /// Since this start, whether accepted or not.
    pub records: u64,
    /// Since this start.
    pub failures: u64,
    /// What is wrong now, if anything is.
    pub error: Option<String>,
    /// As it last said.
    pub lag: Lag,
}

/// What has come to a stream since this start.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StreamStatus {
    /// Records.
    pub accepted: u64,
    /// Records.
    pub filtered: u64,
    /// Records.
    pub rejected: u64,
    /// The same, by broad cause.
    pub rejected_by_cause: BTreeMap<&'static str, u64>,
    /// By field, values that did not fit it and became NULL.
    pub bad_values: BTreeMap<String, u64>,
    /// By field, elements of arrays that were dropped for a bad value of it.
    pub skipped_elements: BTreeMap<String, u64>,
    /// By rollup, events that it skipped because they came after its `keep`.
    pub late_events: BTreeMap<String, u64>,
    /// Rows of totals that were left out of CSV.
    pub totals_rows: u64,
    /// Rows that were labelled as totals and counted, since their sums disagreed.
    pub doubtful_totals: u64,
    /// Requests whose idempotency key had been seen.
    pub repeated_requests: u64,
    /// Requests that were refused whole. The HTTP server fills this in, as most end there.
    pub refused_requests: u64,
}

/// What a lookup has been asked for in vain, since the start or reload that read its file.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LookupStatus {
    /// The rows or rules in its table. A MaxMind DB has no such number.
    pub rows: Option<usize>,
    /// For a MaxMind DB, its type and the day when it was built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edition: Option<String>,
    /// Records and booked rows with a key that it lacks.
    pub misses: u64,
    /// Those that asked it for NULL.
    pub null_keys: u64,
    /// The start of a key that it lacked lately.
    pub recent_miss: Option<String>,
}

impl LookupStatus {
    fn of(lookup: &Lookup) -> (String, Self) {
        let MissCounts { misses, null_keys, recent_key } = lookup.tally.counts();
        let (rows, edition) =
            (lookup.table.row_count(), lookup.table.database().map(|it| it.edition()));
        (lookup.name.clone(), Self { rows, edition, misses, null_keys, recent_miss: recent_key })
    }
}

/// What is stored of a rollup.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct RollupStatus {
    /// Those with no rows too.
    pub windows: usize,
    /// Counted into those windows.
    pub events: u64,
    /// The size of their rows on disk.
    pub stored_bytes: u64,
    /// Events that were accepted for a window that had already expired, over all starts.
    pub expired_events: u64,
}

/// How a sink is doing.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct SinkStatus {
    /// Windows that it should have by now, and does not.
    pub windows_due: usize,
    /// Booked events that wait for it in the outbox.
    pub events_due: u64,
    /// Since the oldest thing that it lacks fell due, or 0.
    pub behind_seconds: u64,
    /// Revisions and batches that it has taken since this start.
    pub writes: u64,
    /// Writes and attempts to connect that have failed since this start.
    pub failures: u64,
    /// When it last took a write, in Unix seconds.
    pub last_success: Option<u64>,
    /// Why it is failing, if it is.
    pub error: Option<String>,
    /// How often since this start it was found to have lost windows, accounts or campaigns, which
    /// were then written again.
    pub losses: u64,
    /// The most booked events that it can have lost, until an operator accepts that.
    pub lost_events: u64,
    /// The same in words, if it has lost any.
    pub loss: Option<String>,
    /// The first windows that were left alone because someone else wrote them.
    pub taken: Vec<String>,
}

/// A recent reject.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KeptReject {
    /// When it arrived.
    pub time: String,
    /// The line of the body that it starts on.
    pub line: u64,
    /// The broad cause, in one word.
    pub cause: &'static str,
    /// The cause in full.
    pub reason: String,
    /// The start of the record.
    pub record: String,
}

#[derive(Clone, Default)]
struct Tally {
    counts: Counts,
    notes: Vec<Note>,
    repeated: u64,
}

/// Keeps one worker's lock off its neighbours' cache lines.
#[repr(align(128))]
struct WorkerMetrics(Mutex<Vec<Tally>>);

pub struct Metrics {
    workers: Vec<WorkerMetrics>,
    /// By stream, newest first.
    rejects: Vec<Mutex<VecDeque<KeptReject>>>,
    problems: Mutex<Problems>,
    reloads: Mutex<Reloads>,
    slow_replies: Mutex<[SlowReplies; Wait::ALL.len()]>,
    /// Starts each line that it logs.
    label: String,
}

impl Metrics {
    pub fn new(workers: usize, streams: usize) -> Self {
        let metrics = |_| WorkerMetrics(Mutex::new(vec![Tally::default(); streams]));
        Self {
            workers: (0..workers).map(metrics).collect(),
            rejects: (0..streams).map(|_| Mutex::default()).collect(),
            problems: Mutex::default(),
            reloads: Mutex::default(),
            slow_replies: Mutex::default(),
            label: String::new(),
        }
    }

    /// For a partition, which its log lines name.
    pub fn of(self, partition: impl std::fmt::Display) -> Self {
        Self { label: format!("{partition}: "), ..self }
    }

    /// Takes over the figures of the streams that are still in `plan`.
    pub fn continue_from(&self, former: &Shared, plan: &Plan) {
        for (old, stream) in former.window_store.plan().streams.iter().enumerate() {
            let Some(new) = plan.stream_index(&stream.name) else { continue };
            *lock(&self.rejects[new]) = lock(&former.metrics.rejects[old]).clone();
            for (to, from) in self.workers.iter().zip(&former.metrics.workers) {
                lock(&to.0)[new] = lock(&from.0)[old].clone();
            }
        }
        *lock(&self.reloads) = lock(&former.metrics.reloads).clone();
        *lock(&self.slow_replies) = *lock(&former.metrics.slow_replies);
    }

    pub fn slow_reply(&self, cause: Wait, time: Duration) {
        let slow = &mut lock(&self.slow_replies)[cause as usize];
        slow.count += 1;
        slow.longest_seconds = slow.longest_seconds.max(time.as_secs_f64());
    }

    pub fn note_reload(&self, refusal: Option<String>) {
        let mut reloads = lock(&self.reloads);
        reloads.done += u64::from(refusal.is_none());
        reloads.refused += u64::from(refusal.is_some());
        reloads.error = refusal;
    }

    pub fn problems(&self) -> Vec<String> {
        lock(&self.problems).values().cloned().collect()
    }

    pub fn read(&self, worker: usize, stream: usize, report: &Report, arrival: Nanos) {
        {
            let tally = &mut lock(&self.workers[worker].0)[stream];
            tally.counts += report.counts;
            report.notes.iter().for_each(|note| note.add_to(&mut tally.notes));
        }
        if report.rejects.is_empty() {
            return;
        }
        let time = format_time(arrival);
        let mut kept = lock(&self.rejects[stream]);
        for reject in &report.rejects {
            kept.truncate(REJECTS_KEPT_MAX - 1);
            let (reason, record) = (reject.reason.clone(), reject.record.clone());
            let (line, cause) = (reject.line, reject.cause.name());
            kept.push_front(KeptReject { time: time.clone(), line, cause, reason, record });
        }
    }

    pub fn repeated(&self, worker: usize, stream: usize) {
        lock(&self.workers[worker].0)[stream].repeated += 1;
    }

    /// Logs when a part starts to fail, and not at each retry.
    pub fn set_problem(&self, part: Component, problem: Option<String>) {
        let mut problems = lock(&self.problems);
        let Some(problem) = problem else { return drop(problems.remove(&part)) };
        if !problems.contains_key(&part) {
            tracing::error!("{}{problem}", self.label);
        }
        problems.insert(part, problem);
    }

    fn stream(&self, stream: usize) -> StreamStatus {
        let mut sum = Tally::default();
        for tally in self.workers.iter().map(|worker| lock(&worker.0)[stream].clone()) {
            sum.counts += tally.counts;
            tally.notes.iter().for_each(|note| note.add_to(&mut sum.notes));
            sum.repeated += tally.repeated;
        }
        let by_cause = Cause::ALL.map(Cause::name).into_iter().zip(sum.counts.rejected_by_cause);
        let notes = |topic| sum.notes.iter().filter(move |note| note.topic == topic);
        let by_name = |topic| notes(topic).map(|note| (note.name.clone(), note.count)).collect();
        let count = |topic| notes(topic).map(|note| note.count).sum();
        StreamStatus {
            accepted: sum.counts.accepted,
            filtered: sum.counts.filtered,
            rejected: sum.counts.rejected(),
            rejected_by_cause: by_cause.collect(),
            bad_values: by_name(Topic::BadValue),
            skipped_elements: by_name(Topic::SkippedElement),
            late_events: by_name(Topic::LateEvent),
            totals_rows: count(Topic::TotalsRow),
            doubtful_totals: count(Topic::DoubtfulTotal) + count(Topic::UnlabelledTotal),
            repeated_requests: sum.repeated,
            refused_requests: 0,
        }
    }
}

impl Engine {
    /// A stream's most recent rejects since this start, newest first.
    pub fn rejects(&self, stream: usize) -> Vec<KeptReject> {
        lock(&self.0.shared.metrics.rejects[stream]).iter().cloned().collect()
    }

    /// Whether the disk is refusing what requests need.
    pub fn is_short_of_disk(&self) -> bool {
        let problems = lock(&self.0.shared.metrics.problems);
        problems.keys().any(|part| {
            matches!(
                part,
                Component::Worker(_)
                    | Component::Journal(_)
                    | Component::LedgerLog
                    | Component::LedgerCheckpoint
            )
        })
    }

    /// How it is doing. This may wait for an fsync of the manifest.
    pub fn status(&self) -> Status {
        let (window_store, metrics) = (&self.0.shared.window_store, &self.0.shared.metrics);
        let streams = self.plan().input_streams().iter().enumerate();
        let sinks = self.0.sinks.iter().enumerate().map(|(index, sink)| {
            let mut status = sink.status();
            status.taken.truncate(TAKEN_SHOWN_MAX);
            status.windows_due = window_store.due(index, Scope::Timely).len();
            status.events_due = window_store.rows_due(index, window_store.events_queue(index));
            status.lost_events = window_store.holding(index).lost_rows;
            status.loss = (status.lost_events > 0)
                .then(|| crate::publisher::describe_loss(sink.name(), status.lost_events));
            status.behind_seconds = window_store.behind_seconds(index, now());
            (sink.name().to_owned(), status)
        });
        let (errors, held) = (metrics.problems(), self.0.shared.window_store.held(now()));
        let slow_replies = *lock(&metrics.slow_replies);
        let slow_replies = Wait::ALL.map(Wait::name).into_iter().zip(slow_replies).collect();
        Status {
            uptime_seconds: self.0.started.elapsed().as_secs(),
            threads: self.0.workers.len(),
            memory_limit: self.0.memory_limit,
            disk: DiskStatus::of(&window_store.folder().root),
            errors,
            held_windows: held.windows(),
            held_events: held.event_rows,
            reloads: lock(&metrics.reloads).clone(),
            slow_replies,
            streams: streams
                .map(|(index, stream)| (stream.name.clone(), metrics.stream(index)))
                .collect(),
            keyed: window_store.inspect(|manifest| KeyedStatus::all(&manifest.keyed)),
            keyed_queue_bytes: window_store.queued_bytes(),
            lookups: self.plan().lookups.iter().map(LookupStatus::of).collect(),
            rollups: self.rollup_statuses(),
            sinks: sinks.collect(),
            sources: self
                .0
                .sources
                .iter()
                .filter_map(|one| Some((one.name.clone(), one.status()?)))
                .collect(),
        }
    }

    fn rollup_statuses(&self) -> BTreeMap<String, RollupStatus> {
        self.0.shared.window_store.inspect(|manifest| {
            let stored =
                self.plan().rollups.iter().filter_map(|rollup| manifest.rollups.get(&rollup.id));
            let statuses = stored.map(|stored| {
                let sorted_runs = || stored.windows.values().flat_map(|window| &window.sorted_runs);
                let status = RollupStatus {
                    windows: stored.windows.len(),
                    events: sorted_runs().map(|sorted_run| sorted_run.events).sum(),
                    stored_bytes: sorted_runs().map(|sorted_run| sorted_run.len).sum(),
                    expired_events: stored.expired_events,
                };
                (stored.name.clone(), status)
            });
            statuses.collect()
        })
    }
}
