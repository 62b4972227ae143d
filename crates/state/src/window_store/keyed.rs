//! Commits the work of de-duplication and joins, and says which windows wait for a join.

use std::sync::atomic::Ordering;

use bidtally_expr::Nanos;
use bidtally_plan::{Operator, Plan, Rollup};

use super::state::State;
use super::{WindowStore, edits_for, nanos, rollup_of};
use crate::Error;
use crate::checkpoint::{Checkpoint, Covers};
use crate::folder::Files;
use crate::inbox::Inbox;
use crate::manifest::{
    Edit, KeyedState, Manifest, OutboxFile, Queue, SHUFFLE_WRITER, Span, Spans, Urgency,
};
use crate::outbox::Outgoing;

/// Well under the shortest outage.
const RUNNING_NOTED_EVERY: u64 = 4_000_000_000;

impl WindowStore {
    pub fn keyed_files(&self) -> &Files {
        &self.keyed_files
    }

    /// Commits the rows that came of some records, with the state that they led to. The files
    /// that are `taken` leave the queue. After an error, nothing has been committed.
    pub fn commit_keyed(
        &self,
        rows: &mut Checkpoint,
        taken: &[u64],
        change: impl FnOnce(&mut KeyedState),
    ) -> Result<(), Error> {
        rows.outgoing.iter_mut().try_for_each(|rows| rows.store(&self.outbox_files))?;
        let mut state = self.state();
        let mut edits = edits_for(rows, &state.manifest);
        self.note_seen_times(&rows.seen_times(), &state.manifest, &mut edits);
        let mut taken = &state.manifest.keyed.taken | &taken.iter().copied().collect();
        let (queue, sink) = (Queue::Keyed, SHUFFLE_WRITER);
        let files = state.manifest.outboxes.get(&queue).into_iter().flat_map(|it| &it.files);
        let passed = files.take_while(|file| taken.remove(&file.file)).last();
        edits.extend(passed.map(|file| Edit::Advance { queue, sink, next: file.end() }));
        // A partition numbers its steps as a ledger shard does, to notice a state that went back.
        let sequence = state.manifest.progress.ledger + 1;
        let covers = state.manifest.role().is_partition().then_some(Covers::Ledger { sequence });
        self.write_keyed(&mut state, (edits, covers), Urgency::Usual, |keyed| {
            change(keyed);
            keyed.taken = taken;
        })?;
        let unused = rows.spills.iter().filter(|spill| !state.uses(spill.file));
        unused.for_each(|spill| self.segments.remove(spill.file));
        Ok(())
    }

    /// Makes a change that gives no rows, such as a merge of runs or their expiry.
    pub fn edit_keyed(&self, change: impl FnOnce(&mut KeyedState)) -> Result<(), Error> {
        self.write_keyed(&mut self.state(), (Vec::new(), None), Urgency::FreesSpace, change)
    }

    /// Ends the outage that a start is in, since no record could arrive during its recovery.
    pub fn note_started(&self, now: Nanos) -> Result<(), Error> {
        self.note_running(now, Some(self.inspect(|manifest| manifest.keyed.running_at)))
    }

    /// Keeps a node's outages true to the clock. A disk that has no room for this is left to fail
    /// the writes that matter more.
    pub fn note_running(&self, now: Nanos, stopped_since: Option<Nanos>) -> Result<(), Error> {
        let mut state = self.state();
        let (keyed, is_partition) = (&state.manifest.keyed, state.manifest.role().is_partition());
        let mut outages = keyed.outages.clone();
        if let Some(since) = stopped_since.filter(|_| !self.plan.operators.is_empty()) {
            outages.add(Span(since, now));
        }
        outages.cut_at(now);
        let is_stale = keyed.running_at.abs_diff(now) >= RUNNING_NOTED_EVERY && keyed.has_records();
        if is_partition || (outages == keyed.outages && !is_stale) {
            return Ok(());
        }
        let note = |keyed: &mut KeyedState| (keyed.outages, keyed.running_at) = (outages, now);
        match self.write_keyed(&mut state, (Vec::new(), None), Urgency::Usual, note) {
            Err(Error::Disk { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    fn write_keyed(
        &self,
        state: &mut State,
        (mut edits, covers): (Vec<Edit>, Option<Covers>),
        urgency: Urgency,
        change: impl FnOnce(&mut KeyedState),
    ) -> Result<(), Error> {
        let mut keyed = state.manifest.keyed.clone();
        change(&mut keyed);
        let freed = &state.manifest.keyed.files() - &keyed.files();
        edits.push(Edit::Keyed(Box::new(keyed)));
        self.write(state, edits, covers, urgency)?;
        freed.into_iter().for_each(|file| self.keyed_files.remove(file));
        Ok(())
    }

    /// Queues the records that some messages brought to a partition, with the inbox that they lead to.
    pub fn take_keyed(&self, records: &mut Outgoing, inbox: &Inbox) -> Result<(), Error> {
        if !records.is_empty() {
            records.store(&self.outbox_files)?;
        }
        let mut state = self.state();
        let first = state.manifest.outboxes.get(&Queue::Keyed).map_or(0, |queue| queue.end);
        let file = records.stored.map(|file| OutboxFile { first, ..file });
        let mut edits = vec![Edit::Take(Box::new(inbox.clone()))];
        edits.extend(file.map(|file| Edit::Enqueue { queue: Queue::Keyed, file }));
        self.write(&mut state, edits, None, Urgency::Usual)
    }

    /// Makes it durable that a lone node's ledger has the ad events of joins before this row.
    pub fn pass_forwarded(&self, next: u64) -> Result<(), Error> {
        let edit = Edit::Advance { queue: Queue::Forward, sink: SHUFFLE_WRITER, next };
        self.write(&mut self.state(), vec![edit], None, Urgency::FreesSpace)
    }

    /// The size of the records that have yet to reach their operators.
    pub fn queued_bytes(&self) -> u64 {
        self.queued_bytes.load(Ordering::Relaxed)
    }

    /// Takes up the plan's operators. The windows that a join had yet to count into are not complete.
    pub(super) fn adopt_operators(&self, manifest: &mut Manifest, now: Nanos) -> Result<(), Error> {
        let earlier = manifest.keyed.clone();
        for gone in manifest.adopt_operators(&self.plan)? {
            let (name, waiting) = (&gone.name, gone.waiting_records());
            if waiting > 0 {
                tracing::warn!(
                    "the join {name} has left the config, with {waiting} records waiting"
                );
            }
            for former in self.former.iter().filter(|former| former.meaning.reads(name)) {
                let stored = manifest.rollups.entry(former.id);
                stored.and_modify(|stored| stored.missed.add_all(&gone.waiting_times()));
            }
        }
        for new in self.plan.operators.iter().filter(|it| !earlier.operators.contains_key(&it.id)) {
            let forgotten = earlier.retired.contains(&new.id).then_some(Span(Nanos::MIN, now));
            let blind = blind_times(&self.plan, new, forgotten, manifest);
            manifest.keyed.operators.entry(new.id).and_modify(|stored| stored.blind = blind);
        }
        Ok(())
    }

    /// Names each join that may still give rows for a window, as `join:NAME`.
    pub(super) fn awaited_joins(
        &self,
        state: &State,
        rollup: u64,
        span: [Nanos; 2],
    ) -> Vec<String> {
        let (plan, [start, end]) = (&self.plan, span);
        let operators = rollup_of(plan, rollup).map(|it| plan.operators_behind_rollup(it));
        let awaited = operators.into_iter().flatten().filter(|operator| {
            let Some(join) = &operator.join else { return false };
            let forgotten_at = state.manifest.outages().after(end, nanos(operator.within));
            let is_remembered = state.through < forgotten_at;
            join.takes_time && is_remembered
                || state.manifest.waiting_times(operator.id).touch(start, end)
        });
        let mut names =
            Vec::from_iter(awaited.map(|it| format!("join:{}", plan.streams[it.stream].name)));
        names.sort();
        names.dedup();
        names
    }
}

/// The times of the rows that a new operator lacks, or may judge wrongly, because it has not seen the
/// records that came before it. If it was in the config once, it has `forgotten` some.
fn blind_times(plan: &Plan, new: &Operator, forgotten: Option<Span>, manifest: &Manifest) -> Spans {
    let unseen = |stream: usize| {
        let mut times = blind_times_behind(plan.operators_behind(stream), manifest);
        let root = &plan.streams[plan.root_of(stream)].name;
        manifest.taken.iter().filter_map(|it| it.get(root)).for_each(|it| times.add_all(it));
        times.add(forgotten.unwrap_or(Span::EMPTY));
        times
    };
    let mut blind = unseen(new.source);
    let remembered = match &new.join {
        Some(join) => unseen(join.with),
        // A copy has the time of the first, unless it is dated by its arrival.
        None if plan.has_event_time(new.source) => return blind,
        None => blind.clone(),
    };
    let reach = |Span(first, last)| Span(first, last.saturating_add(nanos(new.within)));
    remembered.iter().for_each(|span| blind.add(reach(span)));
    blind
}

pub(super) fn blind_times_behind<'a>(
    operators: impl IntoIterator<Item = &'a Operator>,
    manifest: &Manifest,
) -> Spans {
    let mut all = Spans::default();
    let stored = operators.into_iter().filter_map(|it| manifest.keyed.operators.get(&it.id));
    stored.for_each(|stored| all.add_all(&stored.blind));
    all
}

/// Whether a rollup of the plan counts rows that pass through a keyed operator.
pub(super) fn is_keyed(plan: &Plan, rollup: &Rollup) -> bool {
    !plan.operators.is_empty()
        && rollup_of(plan, rollup.id).is_some_and(|it| !plan.operators_behind_rollup(it).is_empty())
}
