//! What a worker or the ledger hands over to be committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use bidtally_plan::Plan;
use bidtally_rollup::Tables;

use crate::idempotency::KeyRecord;
use crate::inbox::Inbox;
use crate::manifest::{Span, Spans};
use crate::outbox::Outgoing;
use crate::segments::Written;

/// All that was counted from a range of one log. It is committed whole or not at all.
pub struct Checkpoint {
    pub plan: Arc<Plan>,
    pub covers: Covers,
    pub tables: Tables,
    /// The times of its events, by the plan's streams.
    pub times: Vec<Span>,
    /// The times of those that were too late for a rollup, by its id.
    pub missed: BTreeMap<u64, Spans>,
    /// The part that is already on disk.
    pub spills: Vec<Written>,
    pub keys: Vec<KeyRecord>,
    pub moves: Moves,
    /// Rows for the outboxes.
    pub outgoing: Vec<Outgoing>,
    /// What a cluster's shard has taken.
    pub inbox: Option<Inbox>,
}

impl Checkpoint {
    /// It holds nothing.
    pub fn new(plan: Arc<Plan>, covers: Covers) -> Self {
        let (tables, times) = (Tables::new(plan.clone(), 0), vec![Span::EMPTY; plan.streams.len()]);
        let (missed, spills, keys, moves, outgoing, inbox) = Default::default();
        Self { plan, covers, tables, times, missed, spills, keys, moves, outgoing, inbox }
    }
}

/// The last position of each part that sources have moved, by source and part.
pub type Moves = BTreeMap<(String, String), Option<String>>;

/// The end of a checkpoint's range, which must be synced before the checkpoint is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Covers {
    Journal {
        lane: u64,
        position: u64,
    },
    Ledger {
        sequence: u64,
    },
    /// Keyed operators have no log. They commit their state together with their rows.
    Keyed,
}
