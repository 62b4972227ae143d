//! De-duplication and joins in a run: each operator's records are sorted, and decided key by key.
//!
//! A record is stamped with its own time, and ties are settled by its content. So the rows depend
//! neither on the order of the files nor on the number of threads.

pub(super) mod sort;

use std::io;
use std::sync::Arc;

use bidtally_engine::keyed::nanos;
use bidtally_engine::ledger::refusal;
use bidtally_expr::Nanos;
use bidtally_keyed::{Copies, Emitted, Emitter, Record, RowIds, Setting};
use bidtally_plan::Plan;
use bidtally_state::manifest::KeyedCounts;

use crate::events::EventSpool;
use crate::worker::Worker;
use sort::Sorted;

/// What became of one operator's records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decided {
    /// How many went each way.
    pub counts: KeyedCounts,
    /// Why the ledger refused one of the rows that it did.
    pub why_unbooked: Option<String>,
}

impl Decided {
    pub(super) fn absorb(&mut self, other: Self) {
        self.counts += other.counts;
        self.why_unbooked = self.why_unbooked.take().or(other.why_unbooked);
    }
}

impl Worker<'_> {
    /// Decides this worker's range of the hashes for the operator with this index.
    pub fn decide(&mut self, index: usize, sorted: &[Sorted]) -> io::Result<Decided> {
        let (plan, mut decided) = (self.plan, Decided::default());
        let (operator, backfill) = (&plan.operators[index], &self.options.backfill);
        let Some(own) = sorted.iter().find(|sorted| !sorted.address.is_with) else {
            return Ok(decided);
        };
        let has_row_sinks = backfill.row_streams.contains_key(&operator.stream);
        let mut emitter = Emitter::new(Setting {
            plan: Arc::clone(plan),
            price_keys: backfill.price_keys.as_slice().into(),
            now: self.options.arrival,
            is_run: true,
            ledger_began: None,
            row_streams: backfill.row_streams.clone(),
        });
        let route = emitter.route(index, &own.shape)?;
        let (within, reach) = (nanos(operator.within), reach(plan, index));
        let mut ids = RowIds::new(plan, operator, None);
        let (mut copies, mut key) = (Copies::default(), None);
        let share = (self.number, self.budget.fan_in, &*self.options.temp_folder);
        sort::merge(sorted, share, &mut |is_with, record| {
            if key.replace(record.hash) != Some(record.hash) {
                copies.clear();
            }
            let (counts, mut found) = (&mut decided.counts, None);
            if is_with || operator.join.is_none() {
                let kept = Record { body: if is_with { record.body } else { &[] }, ..record };
                let near = || record.at.saturating_sub(within)..=record.at.saturating_add(within);
                let is_repeat = record.has_key() && !copies.keep(kept, near);
                counts.repeats += u64::from(is_repeat);
                if is_with || is_repeat {
                    return Ok(());
                }
                counts.passed += 1;
            } else {
                found = copies.find(record.at.saturating_sub(reach)..=Nanos::MAX);
                *if found.is_some() { &mut counts.passed } else { &mut counts.unmatched } += 1;
            }
            let id = if has_row_sinks { ids.of(record) } else { 0 };
            if emitter.push((route, record), (found, id), &mut self.tables)? {
                self.take_emitted(&mut emitter.emitted)?;
            }
            Ok(())
        })?;
        emitter.flush(&mut self.tables);
        self.take_emitted(&mut emitter.emitted)?;
        let Emitted { mut counts, mut unbooked, .. } = emitter.emitted;
        decided.counts += counts.remove(&index).unwrap_or_default();
        decided.why_unbooked = unbooked.remove(&index).map(|unfit| refusal(unfit).1);
        Ok(decided)
    }

    fn take_emitted(&mut self, emitted: &mut Emitted) -> io::Result<()> {
        let folder = &self.options.temp_folder;
        emitted.bundles.take().into_iter().for_each(|bundle| self.keyed.add(bundle));
        for events in std::mem::take(&mut emitted.ad_events).iter() {
            EventSpool::last_of(&mut self.ad_events, folder)?.push_stored(events)?;
        }
        for (stream, rows) in std::mem::take(&mut emitted.rows) {
            let spool = EventSpool::last_of(self.rows.entry(stream).or_default(), folder)?;
            rows.iter().try_for_each(|row| spool.push_stored(row))?;
        }
        self.make_room()
    }
}

/// How long before a record its match may be dated. Unless both sides have times, any match will do.
fn reach(plan: &Plan, index: usize) -> Nanos {
    let operator = &plan.operators[index];
    let mut sides = operator.join.iter().flat_map(|join| [operator.source, join.with]);
    if sides.all(|side| plan.has_event_time(side)) { nanos(operator.within) } else { Nanos::MAX }
}
