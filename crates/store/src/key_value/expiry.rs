//! Drops expired values as runs are merged, and says when to merge for that alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bidtally_expr::Nanos;
use bidtally_ledger::expiry_of;
use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Verdict};

/// An expired value stays on disk for about this long at most.
const SWEEP_EVERY: Nanos = 24 * 3600 * 1_000_000_000;

const UNKNOWN: Nanos = Nanos::MIN;

/// Neither time is stored: nothing expires between opening and the first commit.
#[derive(Clone)]
pub struct Expiry {
    forgotten: Arc<AtomicI64>,
    swept: Arc<AtomicI64>,
}

impl Default for Expiry {
    fn default() -> Expiry {
        Expiry { forgotten: Arc::new(UNKNOWN.into()), swept: Arc::new(UNKNOWN.into()) }
    }
}

impl Expiry {
    /// Call once the commit that says so is durable.
    pub fn forget(&self, forgotten: Nanos) {
        // The largest time is that of a value which never expires.
        self.forgotten.store(forgotten.min(Nanos::MAX - 1), Ordering::SeqCst);
    }

    pub fn forgotten(&self) -> Nanos {
        self.forgotten.load(Ordering::SeqCst)
    }

    pub fn swept(&self, forgotten: Nanos) {
        self.swept.store(forgotten, Ordering::SeqCst);
    }

    /// After a start, the oldest table dates the last sweep, so that restarts do not put it off.
    pub fn is_sweep_due(&self, oldest_written_at: Nanos) -> bool {
        let forgotten = self.forgotten();
        if self.swept.load(Ordering::SeqCst) == UNKNOWN {
            self.swept(forgotten.min(oldest_written_at));
        }
        forgotten.saturating_sub(self.swept.load(Ordering::SeqCst)) >= SWEEP_EVERY
    }
}

impl Factory for Expiry {
    fn name(&self) -> &str {
        "expiry"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(Filter { forgotten: self.forgotten() })
    }
}

struct Filter {
    forgotten: Nanos,
}

impl CompactionFilter for Filter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        let is_expired = expiry_of(&item.value()?) <= self.forgotten;
        Ok(if is_expired { Verdict::Remove } else { Verdict::Keep })
    }
}
