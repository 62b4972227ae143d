//! One worker's tables: they count batches, and are written out sorted.

mod buckets;
mod cells;
mod count;
mod dictionary;
mod index;
mod measures;
mod packed;
pub(crate) mod prefetch;
mod quantiles;
mod recount;
mod relist;
mod shared;
mod sort;
mod words;
mod write;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use bidtally_expr::{Batch, Effect, Nanos};
use bidtally_plan::{Plan, Rollup};

use crate::segment::SegmentWriter;
use count::{RollupTables, Scratch};
use shared::SharedValues;
use write::Strings;

/// One worker's tables for every rollup of a plan. The crate's front page has an example.
pub struct Tables {
    plan: Arc<Plan>,
    seed: u64,
    rollups: Vec<RollupTables>,
    /// The events that were taken back, by the index of their rollup.
    retracted: BTreeMap<usize, RollupTables>,
    shared: SharedValues,
    scratch: Scratch,
    /// The indexes of the rollups that are skipping late events.
    skipping: Vec<usize>,
    /// The most memory that [`clear`](Self::clear) keeps.
    kept_bytes_max: usize,
    /// Cleared tables, which the next [`take`](Self::take) leaves in place of new ones.
    spare: Option<Box<Tables>>,
}

impl Tables {
    /// Empty tables. `seed` keys their hashes, and changes no result.
    pub fn new(plan: Arc<Plan>, seed: u64) -> Self {
        let rollups = plan.rollups.iter().map(|rollup| RollupTables::new(rollup, seed)).collect();
        let (retracted, scratch) = (BTreeMap::new(), Scratch::default());
        Self {
            plan,
            seed,
            rollups,
            retracted,
            shared: SharedValues::new(seed),
            scratch,
            skipping: Vec::new(),
            kept_bytes_max: 0,
            spare: None,
        }
    }

    /// Lets tables of up to this size keep their memory when they are cleared. The first touch of
    /// a new page can stall a thread for milliseconds, most of all in a virtual machine.
    pub fn keeping(self, kept_bytes_max: usize) -> Self {
        Self { kept_bytes_max, ..self }
    }

    /// Forgets what has been counted.
    pub fn clear(&mut self) {
        if self.memory_bytes() > self.kept_bytes_max {
            *self = self.new_alike();
        }
        self.rollups.iter_mut().for_each(RollupTables::clear);
        self.retracted.clear();
        self.shared.dictionary.clear();
    }

    /// Takes back what [`take`](Self::take) gave, to count into its memory again. Tables that
    /// have not been cleared are dropped.
    pub fn recycle(&mut self, cleared: Tables) {
        let fits = cleared.is_empty() && Arc::ptr_eq(&cleared.plan, &self.plan);
        self.spare = fits.then(|| Box::new(cleared));
    }

    fn new_alike(&self) -> Self {
        Self::new(self.plan.clone(), self.seed).keeping(self.kept_bytes_max)
    }

    /// Has each of these rollups, by index, skip the events that are dated before a time.
    #[inline]
    pub fn skip_before(&mut self, cutoffs: impl Iterator<Item = (usize, Nanos)>) {
        for (rollup, time_min) in cutoffs {
            self.rollups[rollup].time_min = time_min;
            self.skipping.push(rollup);
        }
    }

    /// Undoes [`skip_before`](Self::skip_before), and tells of each rollup that skipped any: how
    /// many, and their earliest and latest time.
    #[inline]
    pub fn end_skipping(&mut self, mut tell: impl FnMut(&Rollup, u64, [Nanos; 2])) {
        while let Some(rollup) = self.skipping.pop() {
            let tables = &mut self.rollups[rollup];
            tables.time_min = Nanos::MIN;
            if tables.skipped > 0 {
                let count = std::mem::take(&mut tables.skipped);
                tell(&self.plan.rollups[rollup], count, tables.skipped_times);
            }
        }
    }

    /// Counts a batch of the plan's stream number `stream` into every rollup that reads it.
    pub fn count(&mut self, stream: usize, batch: &Batch) {
        self.shared.begin_batch();
        if batch.effect != Effect::Add {
            return self.recount(stream, batch);
        }
        let layout = &self.plan.streams[stream].layout;
        for (rollup, tables) in self.plan.rollups.iter().zip(&mut self.rollups) {
            for input in rollup.inputs.iter().filter(|input| input.stream == stream) {
                let parent_level = layout.parent(input.level);
                tables.count(
                    &rollup.windows,
                    input,
                    parent_level,
                    batch,
                    &mut self.scratch,
                    &mut self.shared,
                );
            }
        }
    }

    /// Counts a batch that changes only some measures. Its stream has no arrays.
    #[cold]
    fn recount(&mut self, stream: usize, batch: &Batch) {
        for (index, rollup) in self.plan.rollups.iter().enumerate() {
            let input = rollup.inputs.iter().find(|input| input.stream == stream);
            let Some(input) = input.and_then(|it| recount::narrowed(rollup, it, batch.effect))
            else {
                continue;
            };
            let new = || RollupTables::retractions(rollup, self.seed);
            let tables = match batch.effect {
                Effect::RetractCounts => self.retracted.entry(index).or_insert_with(new),
                _ => &mut self.rollups[index],
            };
            tables.count(&rollup.windows, &input, 0, batch, &mut self.scratch, &mut self.shared);
        }
    }

    fn all(&self) -> impl Iterator<Item = &RollupTables> {
        self.rollups.iter().chain(self.retracted.values())
    }

    /// Whether no event has been counted.
    pub fn is_empty(&self) -> bool {
        self.all().all(|tables| tables.groups.len() == 0)
    }

    /// The heap held now, plus what the next growth or [`write`](Self::write) would need on top.
    ///
    /// Once a table has 2^30 rows this is above any limit, and the tables must be cut.
    pub fn memory_bytes(&self) -> usize {
        let dictionary = &self.shared.dictionary;
        let memory: Memory =
            self.all().map(RollupTables::memory).chain([dictionary.memory()]).sum();
        let sorting = self.all().map(RollupTables::sorting_bytes).max().unwrap_or(0)
            + dictionary.ranking_bytes();
        // A rollup with retractions is first written to memory, in about the room of its tables.
        let held = |(index, retracted): (&usize, &RollupTables)| {
            self.rollups[*index].memory().held + retracted.memory().held + dictionary.memory().held
        };
        let staging = self.retracted.iter().map(held).max().unwrap_or(0);
        memory.held + memory.growth.max(sorting + staging)
    }

    /// Takes what has been counted, and leaves empty tables.
    pub fn take(&mut self) -> Tables {
        let mut taken = self.spare.take().map_or_else(|| self.new_alike(), |spare| *spare);
        std::mem::swap(&mut self.rollups, &mut taken.rollups);
        std::mem::swap(&mut self.retracted, &mut taken.retracted);
        std::mem::swap(&mut self.shared.dictionary, &mut taken.shared.dictionary);
        taken
    }

    /// Writes a section for each rollup and window that has events, by rollup and then by time.
    ///
    /// The tables do not change, so a write that fails can be tried again on a new segment.
    pub fn write<W: Write>(&self, out: &mut SegmentWriter<W>) -> io::Result<()> {
        let dictionary = &self.shared.dictionary;
        let strings = Strings { dictionary, ranks: dictionary.ranks() };
        let mut rollups = self.plan.rollups.iter().zip(&self.rollups).enumerate();
        rollups.try_for_each(|(index, (rollup, tables))| match self.retracted.get(&index) {
            None => tables.write(rollup, &strings, out),
            Some(retracted) => {
                recount::write_difference(rollup, [tables, retracted], &strings, out)
            }
        })
    }
}

/// Bytes of heap. Tables grow one at a time, so a sum keeps the largest growth.
#[derive(Clone, Copy, Default)]
struct Memory {
    held: usize,
    growth: usize,
}

impl Memory {
    /// The growth of a table that must not grow: above any limit, yet safe to add up.
    const FULL: usize = usize::MAX >> (usize::BITS / 4 - 2);
}

impl std::iter::Sum for Memory {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            held: sum.held + part.held,
            growth: sum.growth.max(part.growth),
        })
    }
}
