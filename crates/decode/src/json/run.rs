//! What the two quick readers of array elements share. Each reads a run of them straight into rows.

use bidtally_expr::Rows;

use super::tree::NodeId;

/// Words in the widest row that they fill.
pub(crate) const ROW_WORDS_MAX: usize = 16;
const RUN_MAX: usize = 64;
/// Elements between attempts, where they keep failing.
const REST_MAX: u32 = if cfg!(test) { 3 } else { 1023 };
/// A run may stop this close to the input's end only because it reads ahead.
const READ_AHEAD_BYTES: usize = 256;

/// Where a run may go.
pub(crate) struct Target<'a> {
    pub rows: &'a mut Rows,
    pub parent_row: usize,
    pub elements_max: usize,
    pub deferred: &'a mut Vec<Deferred>,
}

impl Target<'_> {
    /// How many rows it may add, the number of the first, and the words in each.
    #[inline(always)]
    pub fn bounds(&self) -> (usize, usize, usize) {
        (self.elements_max.min(RUN_MAX), self.rows.len(), self.rows.stride())
    }
}

/// A value that a run has checked, and left for its fields to read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deferred {
    pub node: NodeId,
    pub row: usize,
    pub at: usize,
}

/// The elements that were read whole.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub count: usize,
    /// Of the last.
    pub end: usize,
}

impl Run {
    /// Keeps their rows, and drops what an element after them had deferred.
    #[inline(always)]
    pub fn keep(self, rows: &mut Rows, deferred: &mut Vec<Deferred>) {
        rows.keep(self.count);
        while deferred.pop_if(|value| value.row >= rows.len()).is_some() {}
    }
}

/// Keeps a reader that does not suit the data from being tried on much of it.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// Turns to sit out, now and after the next failure.
    rest: u32,
    next_rest: u32,
}

impl Backoff {
    #[inline(always)]
    pub fn takes_turn(&mut self) -> bool {
        let rest = self.rest;
        self.rest = rest.saturating_sub(1);
        rest == 0
    }

    /// Says whether the run failed for a fault of the reader's.
    #[inline(always)]
    pub fn note(&mut self, run: Run, has_failed: bool, input: &[u8]) -> bool {
        let is_at_fault = has_failed && run.end + READ_AHEAD_BYTES < input.len();
        if is_at_fault {
            self.fail();
        } else if !has_failed {
            self.succeed();
        }
        is_at_fault
    }

    #[inline(always)]
    pub fn succeed(&mut self) {
        self.next_rest /= 2;
    }

    #[cfg(test)]
    pub fn forever() -> Self {
        Self { rest: u32::MAX, next_rest: 0 }
    }

    pub fn fail(&mut self) {
        self.next_rest = (2 * self.next_rest + 1).min(REST_MAX);
        self.rest = self.next_rest;
    }
}
