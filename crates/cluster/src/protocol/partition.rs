//! What a merger can own.

use std::fmt;

use bidtally_plan::Plan;
use serde::{Deserialize, Serialize};

/// Each has the same number of partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// Partials, by the hash of each row's key.
    Totals,
    /// Ad events, by the hash of their account. It exists only with a ledger.
    Ledger,
    /// Records for de-duplication and joins, by the hash of their keys. It exists only with those.
    Keyed,
}

/// One partition of one topic. It moves between mergers with its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    /// Which kind it is.
    pub topic: Topic,
    /// From 0.
    pub index: u32,
}

impl Topic {
    pub const ALL: [Topic; 3] = [Topic::Totals, Topic::Ledger, Topic::Keyed];

    /// Whether a plan needs it.
    pub fn is_in(self, plan: &Plan) -> bool {
        match self {
            Self::Totals => true,
            Self::Ledger => plan.ledger.is_some(),
            Self::Keyed => !plan.operators.is_empty(),
        }
    }

    /// As topics, saved state and reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Totals => "totals",
            Self::Ledger => "ledger",
            Self::Keyed => "keyed",
        }
    }

    /// Its partitions, in order.
    pub fn partitions(self, count: u32) -> impl Iterator<Item = Partition> + Clone {
        (0..count).map(move |index| Partition { topic: self, index })
    }
}

/// Such as `totals-003`.
impl fmt::Display for Partition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{:03}", self.topic.name(), self.index)
    }
}
