//! The manifest's part of de-duplication and joins: what each remembers, and what waits.
//!
//! Records reach the operators through [`Queue::Keyed`]. One write moves that queue's cursor,
//! replaces this state, and adds the rows that came of it. So each record is either still queued,
//! or held, or waiting, or has been decided, and never two of these.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::Nanos;
use bidtally_plan::{Facet, Meaning, Plan};
use serde::{Deserialize, Serialize};

use super::{Manifest, Outages, OutboxFile, Queue, SHUFFLE_WRITER, Span, Spans};
use crate::Error;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyedState {
    /// By id.
    pub operators: BTreeMap<u64, StoredOperator>,
    /// Records that have left the queue, and were put off until earlier ones have been decided.
    pub held: Vec<OutboxFile>,
    /// The queue's files that were taken ahead of its cursor, since their records came earlier.
    pub taken: BTreeSet<u64>,
    /// The operators that have left the config. Other nodes may still send records for them.
    pub retired: BTreeSet<u64>,
    /// When this node was stopped. A partition has those of the edges in its inbox.
    #[serde(default, skip_serializing_if = "Outages::is_empty")]
    pub outages: Outages,
    /// A recent time at which it was running, so that a crash shows when it stopped.
    #[serde(default)]
    pub running_at: Nanos,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredOperator {
    /// Of the stream whose rows it gives.
    pub name: String,
    /// The digest of each setting of a join's meaning, by its label. A `dedup` has none.
    pub settings: BTreeMap<String, u64>,
    /// What it remembers, oldest first.
    pub runs: Vec<HashRunFile>,
    pub waiting: Vec<WaitingFile>,
    /// The times of rows that may be wrong, for want of records that came before it was in the config.
    pub blind: Spans,
    pub counts: KeyedCounts,
    /// Why the ledger refused the last row that it did.
    pub why_unbooked: Option<String>,
}

/// What has become of an operator's records, over all starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyedCounts {
    /// Records that a `dedup` let through, or that a join found a match for.
    pub passed: u64,
    /// Records of a `dedup`, or of a join's `with`, whose key was already remembered.
    pub repeats: u64,
    /// Records that a join gave up on.
    pub unmatched: u64,
    /// Keys that have ever been remembered.
    pub remembered: u64,
    /// Rows that a rollup skipped, once for each such rollup.
    pub skipped: u64,
    /// Rows of a join that the ledger would not take.
    pub unbooked: u64,
    /// Values in rollups of a join that could not be computed, and are NULL.
    pub failed_values: u64,
}

/// A [hash run](crate::keyed::hash_run).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HashRunFile {
    pub file: u64,
    pub records: u64,
    pub len: u64,
    pub arrivals: Span,
}

/// Records of a join that have yet to find their match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitingFile {
    pub stored: OutboxFile,
    pub records: u64,
    pub arrivals: Span,
    /// The records' own times.
    pub times: Span,
    /// When they last looked for their matches.
    pub tried_at: Nanos,
    /// The join's [`KeyedCounts::remembered`] at that time.
    pub remembered: u64,
}

/// How far an operator has got on one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// It has looked at every record that arrived before this.
    pub through: Nanos,
    /// Every record that arrived before this has become a row, or never will.
    pub frontier: Nanos,
    /// The own times of the records that wait.
    pub times: Spans,
}

impl KeyedState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The files that it names.
    pub fn files(&self) -> BTreeSet<u64> {
        let runs = self.operators.values().flat_map(|it| &it.runs).map(|run| run.file);
        let waiting = self.operators.values().flat_map(|it| &it.waiting).map(|it| &it.stored);
        runs.chain(waiting.chain(&self.held).map(|stored| stored.file)).collect()
    }

    /// Stops naming a file.
    pub fn drop_file(&mut self, file: u64) {
        self.held.retain(|stored| stored.file != file);
        for operator in self.operators.values_mut() {
            operator.runs.retain(|run| run.file != file);
            operator.waiting.retain(|waiting| waiting.stored.file != file);
        }
    }

    /// Whether it remembers any record, or has one that is undecided.
    pub fn has_records(&self) -> bool {
        !self.files().is_empty()
    }
}

impl StoredOperator {
    pub fn waiting_records(&self) -> u64 {
        self.waiting.iter().map(|file| file.records).sum()
    }

    pub fn waiting_times(&self) -> Spans {
        let mut times = Spans::default();
        self.waiting.iter().for_each(|file| times.add(file.times));
        times
    }

    /// When the oldest record that waits arrived.
    pub fn oldest_waiting(&self) -> Nanos {
        self.waiting.iter().map(|file| file.arrivals.0).min().unwrap_or(Nanos::MAX)
    }
}

impl std::ops::AddAssign for KeyedCounts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.repeats += other.repeats;
        self.unmatched += other.unmatched;
        self.remembered += other.remembered;
        self.skipped += other.skipped;
        self.unbooked += other.unbooked;
        self.failed_values += other.failed_values;
    }
}

impl Manifest {
    /// Notes a node's start, so that the time since its stop counts towards no wait.
    pub fn note_keyed_restart(&mut self, plan: &Plan, now: Nanos) {
        if !plan.operators.is_empty() {
            let KeyedState { outages, running_at, .. } = &mut self.keyed;
            *running_at = self.progress.clock.last_wall().max(*running_at).min(now);
            outages.add(Span(*running_at, now));
        }
    }

    /// When records for the operators could not arrive.
    pub fn outages(&self) -> &Outages {
        self.inbox.as_ref().map_or(&self.keyed.outages, |inbox| &inbox.outages)
    }

    /// The files of records that have yet to reach their operators, in the order of their commits.
    pub fn queued_files(&self) -> impl Iterator<Item = &OutboxFile> {
        let files = self.outboxes.get(&Queue::Keyed).into_iter().flat_map(|queue| &queue.files);
        files.filter(|file| !self.keyed.taken.contains(&file.file))
    }

    pub fn queued_bytes(&self) -> u64 {
        self.queued_files().chain(&self.keyed.held).map(|file| file.len).sum()
    }

    /// When the oldest record arrived that may still become a row, here or on any shard.
    pub fn oldest_undecided(&self) -> Nanos {
        let files = self.queued_files().chain(&self.keyed.held).map(|file| file.booked_at);
        let waiting = self.keyed.operators.values().map(StoredOperator::oldest_waiting);
        let shards = self.inbox.iter().flat_map(|inbox| inbox.all_pending()).map(|it| it.frontier);
        files.chain(waiting).chain(shards).min().unwrap_or(Nanos::MAX)
    }

    /// The own times of the records that wait in a join, here or on any shard.
    pub fn waiting_times(&self, id: u64) -> Spans {
        let own = self.keyed.operators.get(&id).map(StoredOperator::waiting_times);
        let mut times = own.unwrap_or_default();
        let shards = self.inbox.iter().flat_map(|inbox| inbox.pending(id));
        shards.for_each(|pending| times.add_all(&pending.times));
        times
    }

    /// Takes up a plan's operators, and gives those that have left it.
    pub fn adopt_operators(&mut self, plan: &Plan) -> Result<Vec<StoredOperator>, Error> {
        let is_gone = |id: &u64, _: &mut _| plan.operators.iter().all(|it| it.id != *id);
        let gone: BTreeMap<_, _> = self.keyed.operators.extract_if(.., is_gone).collect();
        for operator in &plan.operators {
            let name = &plan.streams[operator.stream].name;
            let facets = operator.meaning.0.iter().filter(|_| operator.join.is_some());
            let settings = BTreeMap::from_iter(facets.map(|it| (it.label.clone(), it.digest)));
            let is_in_use = |old: &&StoredOperator| {
                let holds_records = !old.runs.is_empty() || !old.waiting.is_empty();
                old.name == *name && !old.settings.is_empty() && holds_records
            };
            if let Some(old) = gone.values().find(is_in_use).filter(|_| !settings.is_empty()) {
                let facet = |(label, &digest): (&String, &u64)| Facet {
                    stream: name.clone(),
                    label: label.clone(),
                    digest,
                };
                let earlier = Meaning(old.settings.iter().map(facet).collect());
                let change = operator.meaning.describe_change_from(&earlier);
                return Err(Error::JoinChanged { join: name.clone(), change });
            }
            let new = || StoredOperator { name: name.clone(), settings, ..Default::default() };
            self.keyed.operators.entry(operator.id).or_insert_with(new);
            self.keyed.retired.remove(&operator.id);
        }
        self.keyed.retired.extend(gone.keys());
        if !plan.operators.is_empty() {
            for queue in [Queue::Keyed, Queue::Forward] {
                self.outboxes.entry(queue).or_default().adopt(&[SHUFFLE_WRITER]);
            }
        }
        Ok(gone.into_values().collect())
    }
}
