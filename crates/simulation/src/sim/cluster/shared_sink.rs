//! A sink that all owners share. It refuses a lower revision, as a database does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use bidtally_connector::{EventBatch, NamedSink, Revision, Sink, SinkError, Target, Wants};
use bidtally_expr::Nanos;
use bidtally_plan::{Batching, Plan};
use bidtally_rollup::Totals;
use bidtally_store::lock;

use crate::recorder::{Got, Recorded};

type Rows = BTreeMap<String, Vec<String>>;
/// A rollup's name, a window and a part.
type Place = (String, Nanos, u32);

#[derive(Clone, Default)]
pub struct SharedSink(Arc<Mutex<Shelved>>);

#[derive(Default)]
pub struct Shelved {
    pub parts: BTreeMap<Place, (Got, Vec<String>)>,
    /// The keys of the first closed revision that waited for nobody.
    pub first_complete: BTreeMap<Place, BTreeSet<String>>,
    /// The row ids of each batch, by writer and number.
    pub batches: BTreeMap<(String, u64), Vec<String>>,
    /// Whether the owner that now writes has read further than a real lease would let it.
    pub is_writer_past_lease: bool,
    pub refusals: u64,
    pub waits: u64,
    pub breaches: Vec<String>,
}

impl SharedSink {
    pub fn get(&self) -> MutexGuard<'_, Shelved> {
        lock(&self.0)
    }

    pub fn named(&self, plan: &Plan) -> NamedSink {
        let batching = Batching { rows: 20, ..Batching::default() };
        NamedSink {
            name: "shelf".into(),
            place: "shelf".into(),
            rollups: (0..plan.rollups.len()).collect(),
            wants: Wants { events: true, batching, ..Wants::default() },
            sink: Box::new(self.clone()),
        }
    }
}

impl Shelved {
    /// Each window's parts, joined.
    pub fn joined(&self, parts: u32) -> Recorded {
        let mut recorded = Recorded { breaches: self.breaches.clone(), ..Recorded::default() };
        for ((rollup, window, _), (got, _)) in &self.parts {
            if (0..parts).any(|part| !self.parts.contains_key(&(rollup.clone(), *window, part)))
                && !got.rows.is_empty()
            {
                recorded.breaches.push(format!("{rollup} at {window} lacks a part"));
            }
            let whole = recorded.windows.entry((rollup.clone(), *window)).or_default();
            for (key, measures) in &got.rows {
                if whole.rows.insert(key.clone(), measures.clone()).is_some() {
                    recorded.breaches.push(format!("{key} of {rollup} is in two parts"));
                }
            }
        }
        recorded
    }
}

impl Sink for SharedSink {
    fn connect(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    fn check(&mut self, _: &Target) -> Result<(), SinkError> {
        Ok(())
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let &Revision { target, number, closed, waiting_for, .. } = revision;
        let mut rows = Rows::new();
        while let Some(row) = totals.next_row().unwrap() {
            let text = |total: bidtally_rollup::Total| {
                let mut text = Vec::new();
                total.write_to(&mut text);
                String::from_utf8(text).unwrap()
            };
            let key: Vec<_> = row.keys().map(|key| key.to_string()).collect();
            rows.insert(key.join(","), row.measures().map(text).collect());
        }
        let (shelved, place) =
            (&mut *self.get(), (target.rollup.name.clone(), target.window, target.part.index));
        if let Some((old, _)) = shelved.parts.get(&place) {
            let count = |rows: &Rows, key| rows.get(key).map_or(0, |row| row[0].parse().unwrap());
            if number < old.number {
                shelved.refusals += 1;
                return Err(SinkError::Superseded { revision: old.number, place: "it".into() });
            } else if number == old.number && rows != old.rows {
                shelved.breaches.push(format!("revision {number} of {place:?} had two contents"));
            } else if old.rows.keys().any(|key| count(&rows, key) < count(&old.rows, key)) {
                shelved.breaches.push(format!("revision {number} of {place:?} took counts back"));
            }
        }
        if closed && waiting_for.is_empty() {
            let keys = || rows.keys().cloned().collect();
            shelved.first_complete.entry(place.clone()).or_insert_with(keys);
        }
        shelved.waits += u64::from(!waiting_for.is_empty());
        let got = Got { writer: target.writer.into(), number, closed, rows };
        // Counts must be right with no lease, but only the lease keeps `waiting_for` from going
        // stale: such a writer may have heard of an edge that its successor never had to wait for.
        let waiting_for = if shelved.is_writer_past_lease { &[] } else { waiting_for };
        shelved.parts.insert(place, (got, waiting_for.to_vec()));
        Ok(())
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let ids: Vec<_> = batch.rows().map(|row| row[0].to_string()).collect();
        let shelved = &mut *self.get();
        let earlier = shelved.batches.insert((batch.writer.into(), batch.number), ids.clone());
        if earlier.is_some_and(|earlier| earlier != ids) {
            shelved.breaches.push(format!("batch {} had two contents", batch.number));
        }
        Ok(())
    }
}
