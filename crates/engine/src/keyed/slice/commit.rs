//! Ends a slice: stores its rows, and commits them with the state that they led to.

use std::collections::BTreeMap;
use std::mem;

use bidtally_expr::Nanos;
use bidtally_state::checkpoint::{Checkpoint, Covers};
use bidtally_state::manifest::{KeyedState, Queue, Span};
use bidtally_state::outbox::Outgoing;
use bidtally_state::{Error, segments};
use bidtally_store::lock;

use super::{Slice, on_threads};
use crate::keyed::{enqueue, nanos};
use crate::ledger::{refusal, runs};

impl Slice<'_> {
    pub(super) fn commit(&mut self) -> Result<(), Error> {
        let store = &self.shards.window_store;
        let mut rows = self.gather();
        let spills = on_threads(&mut self.lanes, |_, lane| {
            let write = || segments::write(store.segments(), |out| lane.tables.write(out));
            (!lane.tables.is_empty()).then(write)
        });
        let mut outcome = Ok(());
        for spill in spills.into_iter().flatten() {
            outcome = spill.map(|spill| rows.spills.push(spill)).and(outcome);
        }
        let outcome = outcome.and_then(|()| {
            store.commit_keyed(&mut rows, &self.taken, |current| {
                let mut next = mem::take(&mut self.state);
                for (id, operator) in &mut next.operators {
                    let runs = current.operators.remove(id).map(|it| it.runs).unwrap_or_default();
                    let new = self.new_runs.iter().filter(|(owner, _)| owner == id);
                    operator.runs = runs.into_iter().chain(new.map(|(_, run)| *run)).collect();
                }
                // A tick may have noted an outage meanwhile.
                (next.outages, next.running_at) =
                    (mem::take(&mut current.outages), current.running_at);
                *current = next;
            })
        });
        if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Fatal(_))) {
            rows.spills.iter().for_each(|spill| store.segments().remove(spill.file));
            let stored = rows.outgoing.iter().filter_map(|rows| rows.stored);
            stored.for_each(|stored| store.outbox_files().remove(stored.file));
        }
        outcome
    }

    /// All that the lanes have emitted, but for their tables.
    fn gather(&mut self) -> Checkpoint {
        let (plan, now) = (&self.shards.plan, self.bounds.pass.now);
        let mut rows = Checkpoint::new(plan.clone(), Covers::Keyed);
        let (mut forward, mut for_sinks) = (Outgoing::new(Queue::Forward), BTreeMap::new());
        let directory = self.shards.directory.clone().unwrap_or_default();
        for lane in &mut self.lanes {
            let mut emitted = mem::take(&mut lane.emitter.emitted);
            for (stream, Span(first, last)) in emitted.times {
                rows.times[stream] = rows.times[stream].with(first).with(last);
            }
            for (rollup, times) in emitted.missed {
                rows.missed.entry(rollup).or_default().add_all(&times);
            }
            enqueue(emitted.bundles.take(), &mut forward);
            for events in emitted.ad_events.iter().filter(|events| !events.is_empty()) {
                forward.push(now, |out| runs::put_row(&directory, now, events, out));
            }
            for (stream, stored) in emitted.rows {
                let queue = Queue::rows_of(&plan.streams[stream].name);
                let outgoing = for_sinks.entry(queue).or_insert_with(|| Outgoing::new(queue));
                stored.iter().for_each(|row| outgoing.push(now, |out| out.extend_from_slice(row)));
            }
            for (index, counts) in emitted.counts {
                let Some(stored) = self.state.operators.get_mut(&plan.operators[index].id) else {
                    continue;
                };
                stored.counts += counts;
                let reason = emitted.unbooked.remove(&index).map(|unfit| refusal(unfit).1);
                stored.why_unbooked = reason.or(stored.why_unbooked.take());
            }
        }
        rows.outgoing = for_sinks.into_values().chain(forward.checkpoint()).collect();
        rows
    }

    /// Drops each run that no record can need any more. The slice must have changed nothing.
    pub(super) fn forget_old_runs(&self) -> Result<(), Error> {
        let store = &self.shards.window_store;
        let first_held = self.state.held.iter().map(|file| file.booked_at).min();
        let mut kept_from = BTreeMap::new();
        for operator in &self.shards.plan.operators {
            let own = self.pending.get(&operator.stream).map_or(Nanos::MIN, |it| it.frontier);
            let decided = own.min(self.upstream(operator)[1].frontier).min(store.trusted());
            let decided = decided.min(first_held.unwrap_or(Nanos::MAX));
            kept_from
                .insert(operator.id, self.bounds.outages.before(decided, nanos(operator.within)));
        }
        let forget = |state: &mut KeyedState| {
            for (id, operator) in &mut state.operators {
                operator
                    .runs
                    .retain(|run| kept_from.get(id).is_none_or(|from| *from <= run.arrivals.1));
            }
        };
        let mut next = self.state.clone();
        forget(&mut next);
        if next == self.state {
            return Ok(());
        }
        let _turn = lock(&self.shards.runs);
        store.edit_keyed(forget)
    }
}
