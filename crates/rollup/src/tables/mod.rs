//! One worker's tables: they count batches, and are written out sorted.

mod buckets;
mod cells;
mod count;
mod dictionary;
mod measures;
mod packed;
mod prefetch;
mod sort;
mod words;
mod write;

use std::io::{self, Write};
use std::sync::Arc;

use bidtally_expr::Batch;
use bidtally_plan::Plan;

use crate::segment::SegmentWriter;
use count::{RollupTables, Scratch};

/// One worker's tables for every rollup of a plan. The crate's front page has an example.
pub struct Tables {
    plan: Arc<Plan>,
    seed: u64,
    rollups: Vec<RollupTables>,
    scratch: Scratch,
}

impl Tables {
    /// Empty tables. `seed` keys their hashes, and changes no result.
    pub fn new(plan: Arc<Plan>, seed: u64) -> Self {
        let rollups = plan.rollups.iter().map(|rollup| RollupTables::new(rollup, seed)).collect();
        Self { plan, seed, rollups, scratch: Scratch::default() }
    }

    /// Counts a batch of the plan's stream number `stream` into every rollup that reads it.
    pub fn count(&mut self, stream: usize, batch: &Batch) {
        let layout = &self.plan.streams[stream].layout;
        for (rollup, tables) in self.plan.rollups.iter().zip(&mut self.rollups) {
            for input in rollup.inputs.iter().filter(|input| input.stream == stream) {
                let parent_level = layout.parent(input.level);
                tables.count(&rollup.windows, input, parent_level, batch, &mut self.scratch);
            }
        }
    }

    /// Whether no event has been counted.
    pub fn is_empty(&self) -> bool {
        self.rollups.iter().all(|tables| tables.groups.len() == 0)
    }

    /// The heap held now, plus what the next growth or [`write`](Self::write) would need on top.
    ///
    /// Once a table has 2^30 rows this is above any limit, and the tables must be cut.
    pub fn memory_bytes(&self) -> usize {
        let memory: Memory = self.rollups.iter().map(RollupTables::memory).sum();
        let sorting = self.rollups.iter().map(RollupTables::sorting_bytes).max().unwrap_or(0);
        memory.held + memory.growth.max(sorting)
    }

    /// Takes what has been counted, and leaves empty tables.
    pub fn cut(&mut self) -> Tables {
        let mut taken = Self::new(self.plan.clone(), self.seed);
        std::mem::swap(&mut self.rollups, &mut taken.rollups);
        taken
    }

    /// Writes a section for each rollup and window that has events, by rollup and then by time.
    ///
    /// The tables do not change, so a write that fails can be tried again on a new segment.
    pub fn write<W: Write>(&self, out: &mut SegmentWriter<W>) -> io::Result<()> {
        let mut rollups = self.plan.rollups.iter().zip(&self.rollups);
        rollups.try_for_each(|(rollup, tables)| tables.write(rollup, out))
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
