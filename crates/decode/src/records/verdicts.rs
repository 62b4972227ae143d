//! What has been decided of the records that are being judged.

use std::ops::Range;

use bidtally_expr::{Batch, Selection};

use crate::reject::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It has passed everything so far.
    Passing,
    Filtered,
    Rejected,
}

#[derive(Debug, Default)]
pub(super) struct Verdicts {
    /// One for each record of the batch.
    pub each: Vec<Verdict>,
    /// Each rejected record, with its first fault.
    pub faults: Vec<(usize, Fault<'static>)>,
    /// Whether the selection may still have records that are not passing.
    is_stale: bool,
    /// The elements that the current task skips, in rising order, and their level.
    skipped: Vec<u32>,
    skipped_level: usize,
}

impl Verdicts {
    /// Selects the batch's last `records`, which all pass at first.
    pub fn start(&mut self, records: Range<usize>, batch: &Batch, selection: &mut Selection) {
        self.each.clear();
        self.each.resize(records.start, Verdict::Filtered);
        self.each.resize(records.end, Verdict::Passing);
        self.faults.clear();
        self.skipped.clear();
        self.is_stale = records.start > 0;
        selection.select_all(batch);
        self.narrow(batch, selection);
    }

    #[cold]
    pub fn reject(&mut self, record: usize, fault: Fault<'static>) {
        if self.each[record] == Verdict::Passing {
            (self.each[record], self.is_stale) = (Verdict::Rejected, true);
            self.faults.push((record, fault));
        }
    }

    /// Filters out those of `records` whose bit in `passing` is not set.
    pub fn filter(&mut self, records: &[u32], passing: u64) {
        for (at, &record) in records.iter().enumerate() {
            let verdict = &mut self.each[record as usize];
            let is_dropped = (passing >> at & 1 == 0) & (*verdict == Verdict::Passing);
            *verdict = if is_dropped { Verdict::Filtered } else { *verdict };
            self.is_stale |= is_dropped;
        }
    }

    pub fn skip(&mut self, level: usize, row: u32) {
        self.skipped_level = level;
        self.skipped.push(row);
    }

    /// Takes what has been dropped out of the selection. Returns whether elements were skipped.
    #[inline]
    pub fn narrow(&mut self, batch: &Batch, selection: &mut Selection) -> bool {
        if std::mem::take(&mut self.is_stale) {
            selection.retain(batch, 0, |record| self.each[record as usize] == Verdict::Passing);
        }
        if self.skipped.is_empty() {
            return false;
        }
        let skipped = std::mem::take(&mut self.skipped);
        selection.retain(batch, self.skipped_level, |row| skipped.binary_search(&row).is_err());
        true
    }
}
