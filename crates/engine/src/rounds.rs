//! Decides when a round of checkpoints begins, and in which order its parts come.
//!
//! A round is one checkpoint by each worker, then a pass of the keyed operators, and then a
//! checkpoint by the ledger, which by then has all the events of both. Once a round is over, all
//! that arrived before it began is stored.
//!
//! This is a state machine: it is handed the time, and says what to do next.

use std::mem;
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_state::window_store::WindowStore;
use bidtally_store::Moment;

/// Bounds what a restart replays.
const EVERY_MAX: Duration = Duration::from_secs(3);
pub const EVERY_MIN: Duration = Duration::from_millis(100);
/// The ad events of an edge or of a join reach the books only with a round.
const EVERY_FOR_BOOKS: Duration = Duration::from_secs(1);
/// Rounds that are wanted soon take up at most one part in this many of the time.
const LENGTHS_PER_WANTED_ROUND: u32 = 4;
/// Each round leaves files, which pile up while an edge cannot send.
const EVERY_WHEN_CUT_OFF: Duration = Duration::from_secs(5);

/// `Reply` is how someone who has asked for a round is answered.
pub struct Rounds<Reply> {
    workers: usize,
    has_keyed: bool,
    has_ledger: bool,
    every: Duration,
    last_began: Option<Moment>,
    /// Of the round that is under way. It is 0 between rounds.
    checkpoints_left: usize,
    replies: Vec<Reply>,
    /// Those who asked too late for the round that is under way.
    next_replies: Vec<Reply>,
    /// Whether any of those needs it at once.
    is_urgent: bool,
    /// How long the last round took, once it is over.
    last_length: Option<Duration>,
}

/// What follows from a checkpoint of a round.
pub enum Next<Reply> {
    /// Other workers have yet to commit theirs.
    Wait,
    PassKeyed {
        began: Nanos,
    },
    CheckpointLedger,
    /// The round is over. Tell the window store, and then these who asked for it.
    End {
        began: Nanos,
        replies: Vec<Reply>,
    },
}

impl<Reply> Rounds<Reply> {
    /// For a lone node, which has the ledger if its plan has one, or for an edge, which never has.
    pub fn new(store: &WindowStore, workers: usize, sinks: usize, has_ledger: bool) -> Self {
        let plan = store.plan();
        let is_sender = store.inspect(|manifest| manifest.role().is_sender());
        let has_keyed = !plan.operators.is_empty() && !is_sender;
        let sends_events = plan.operators.iter().any(|operator| operator.is_booked || is_sender)
            || plan.ledger.is_some() && !has_ledger;
        let revise_every = store.plan().rollups.iter().map(|rollup| rollup.revise_every);
        let wants = (0..sinks).map(|sink| store.wants(sink));
        let waits = wants.filter(|wants| wants.open_windows).map(|wants| wants.batching.wait);
        let bounds = revise_every.chain(waits).chain(sends_events.then_some(EVERY_FOR_BOOKS));
        let every = bounds.fold(EVERY_MAX, Duration::min).max(EVERY_MIN);
        let (last_began, checkpoints_left, replies, next_replies) = Default::default();
        Self {
            workers,
            has_keyed,
            has_ledger,
            every,
            last_began,
            checkpoints_left,
            replies,
            next_replies,
            is_urgent: false,
            last_length: None,
        }
    }

    /// Asks for a round that begins after this call.
    pub fn want(&mut self, reply: Reply) {
        self.is_urgent = true;
        self.want_soon(reply);
    }

    /// The same for callers that ask all the time, which must not keep rounds going without a rest.
    pub fn want_soon(&mut self, reply: Reply) {
        self.next_replies.push(reply);
    }

    /// How long it is until the next round is due, or `None` while one is under way.
    pub fn until_next(
        &self,
        store: &WindowStore,
        now: Moment,
        is_cut_off: bool,
    ) -> Option<Duration> {
        if self.checkpoints_left > 0 {
            return None;
        }
        let Some(last) = self.last_began.filter(|_| !self.is_urgent) else {
            return Some(Duration::ZERO);
        };
        let left_of = |period: Duration| period.saturating_sub(now.since(last.steady));
        if is_cut_off {
            return Some(left_of(EVERY_WHEN_CUT_OFF));
        }
        let soon = self.last_length.filter(|_| !self.next_replies.is_empty());
        let soon = soon.map_or(Duration::MAX, |length| left_of(length * LENGTHS_PER_WANTED_ROUND));
        let until_close = store.next_close(last.wall).saturating_sub(now.wall).max(0);
        let until_close = Duration::from_nanos(until_close.unsigned_abs());
        Some(until_close.clamp(left_of(EVERY_MIN), left_of(self.every)).min(soon))
    }

    /// Begins a round if one is due. If so, every worker must now be asked for a checkpoint.
    pub fn begin_if_due(&mut self, store: &WindowStore, now: Moment, is_cut_off: bool) -> bool {
        if let Some(last) = self.last_began.filter(|_| self.checkpoints_left == 0) {
            self.last_length.get_or_insert(now.since(last.steady));
        }
        let is_due = self.until_next(store, now, is_cut_off) == Some(Duration::ZERO);
        if is_due {
            (self.last_began, self.replies) = (Some(now), mem::take(&mut self.next_replies));
            (self.is_urgent, self.last_length) = (false, None);
            self.checkpoints_left =
                self.workers + usize::from(self.has_keyed) + usize::from(self.has_ledger);
        }
        is_due
    }

    /// Notes that a checkpoint which the round asked for has been committed.
    pub fn committed(&mut self) -> Next<Reply> {
        self.checkpoints_left -= 1;
        match (self.checkpoints_left, self.last_began) {
            (0, Some(began)) => {
                Next::End { began: began.wall, replies: mem::take(&mut self.replies) }
            }
            (1, _) if self.has_ledger => Next::CheckpointLedger,
            (left, Some(began)) if self.has_keyed && left == 1 + usize::from(self.has_ledger) => {
                Next::PassKeyed { began: began.wall }
            }
            _ => Next::Wait,
        }
    }

    /// Gives everyone who waits, to be told that a commit has failed. The round itself goes on.
    pub fn fail(&mut self) -> impl Iterator<Item = Reply> {
        self.is_urgent = false;
        self.replies.drain(..).chain(self.next_replies.drain(..))
    }
}
