//! What a shard does only in a cluster: takes events from its partition.
//!
//! Its log is never replayed there. Each job stores the state, with the inbox that it matches.

use bidtally_expr::Nanos;
use bidtally_ledger::Time;
use bidtally_state::Error;
use bidtally_state::inbox::Inbox;

use super::{Kind, Operator, Shard};

/// The operator forgets nothing that a silent edge may still send a copy of, for up to this long.
const SILENCE_MAX: Nanos = 24 * 3600 * 1_000_000_000;

impl<O: Operator> Shard<O> {
    /// Applies one run of events. No job begins until [`hear`](Self::hear) follows the last of a batch.
    pub fn take_events(
        &mut self,
        (arrival, has_waited): (Nanos, bool),
        events: &[u8],
        trusted: Nanos,
    ) -> Result<(), Error> {
        self.is_taking = true;
        let time = Time { now: arrival, trusted: self.hold_back(trusted).min(arrival) };
        let kind = if has_waited { Kind::Passed } else { Kind::Events { lane: 0, position: 0 } };
        self.record(time, kind, events)?;
        self.settle()
    }

    /// Says that the state has all that this inbox has taken.
    pub fn hear(&mut self, inbox: Inbox) {
        (self.is_taking, self.heard_through) = (false, inbox.complete_through());
        self.inbox = Some(inbox);
    }

    /// Whether it has booked some runs of a batch, and not all.
    pub fn is_taking(&self) -> bool {
        self.is_taking
    }

    /// Whether it is in a cluster.
    pub fn has_inbox(&self) -> bool {
        self.inbox.is_some()
    }

    /// The time by which the state may forget.
    pub fn hold_back(&self, trusted: Nanos) -> Nanos {
        self.heard_through.clamp(trusted.saturating_sub(SILENCE_MAX), trusted)
    }
}
