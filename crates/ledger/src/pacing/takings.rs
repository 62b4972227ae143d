//! What comes of admitted candidates: most lose or are never bid, and the rest are billed late.

use super::{faded, put_floats, take_floats};

/// About how long an admitted candidate takes to show as spend.
const DELAY_SECONDS: f64 = 20.0;

const MEMORY_SECONDS: f64 = 300.0;

/// Nothing is forgotten until this many candidates are remembered, however long that takes.
const SAMPLE_MIN: f64 = 1000.0;

/// The share can pass 1 when a bidder also bids without asking.
const SHARE_MAX: f64 = 2.0;
const SHARE_MIN: f64 = 1e-4;

/// Learns the share of admitted spend that is billed. It needs no holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Takings {
    /// Admitted spend that is too recent to have been billed.
    open: f64,
    /// Admitted spend that has had its time, and what was billed meanwhile.
    closed: f64,
    billed: f64,
    candidates: f64,
    /// The day's spend at the last tick.
    spent: f64,
}

impl Takings {
    pub fn admit(&mut self, spend: f64) {
        self.open += spend;
        self.candidates += 1.0;
    }

    /// Starts at 1, the cautious guess, as if one candidate had been billed in full.
    pub fn share(&self) -> f64 {
        let one = ((self.open + self.closed) / self.candidates.max(1.0)).max(1.0);
        ((self.billed + one) / (self.closed + one)).clamp(SHARE_MIN, SHARE_MAX)
    }

    /// The spend that is still to come from the candidates admitted so far.
    pub fn expected(&self) -> f64 {
        // Whole billionths, so that it does reach zero.
        (self.open * self.share()) as u64 as f64
    }

    /// Takes `spent` as the day's spend without learning from the change.
    pub fn count_from(&mut self, spent: f64) {
        self.spent = spent;
    }

    pub fn tick(&mut self, elapsed: f64, spent: f64) {
        let closing = self.open * faded(elapsed, DELAY_SECONDS);
        self.open -= closing;
        self.closed += closing;
        // A correction by hand can be of any size, and says nothing about auctions.
        let billed = self.billed + (spent - self.spent).max(0.0);
        self.billed = billed.min(SHARE_MAX * (self.open + self.closed));
        self.spent = spent;
        if self.candidates > SAMPLE_MIN {
            let kept = 1.0 - faded(elapsed, MEMORY_SECONDS);
            self.closed *= kept;
            self.billed *= kept;
            self.candidates *= kept;
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        put_floats(out, [self.open, self.closed, self.billed, self.candidates, self.spent]);
    }

    pub fn take(bytes: &mut &[u8]) -> Option<Takings> {
        let [open, closed, billed, candidates, spent] = take_floats(bytes)?;
        Some(Takings { open, closed, billed, candidates, spent })
    }
}
