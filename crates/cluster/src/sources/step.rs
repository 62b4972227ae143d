//! What an edge does next about one slot, given its own record and the cluster's.
//!
//! The giver stops, stores that it has given the slot, sends what it read, leaves a bookmark, and
//! only then assigns the next turn. The taker stores the position, then that it holds the turn, and
//! only then reads. Each step can be told from what is stored, so a crash just repeats one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::notes::Assignment;

/// Kept in the data folder, beside the positions. This is a stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    pub slots: BTreeMap<String, Hold>,
}

/// This data folder's last turn at a slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub turn: u64,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Held,
    GivenTo(String),
    /// Another edge got it without this one's word.
    Lost,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// It is another edge's.
    Leave,
    Read,
    /// Nobody has ever read it.
    Claim,
    /// It is held here, and the cluster has no note of that.
    Assert(u64),
    /// `is_own` says that nobody has read it since this folder did.
    Take {
        assignment: Assignment,
        is_own: bool,
    },
    Give {
        turn: u64,
        to: String,
    },
    /// It has been given, and the taker has yet to be told.
    Announce {
        turn: u64,
        to: String,
    },
    Yield {
        turn: u64,
        to: String,
    },
}

/// `target` is the edge that should read the source.
pub fn next(node: &str, target: &str, hold: Option<&Hold>, noted: Option<&Assignment>) -> Step {
    let take =
        |assignment: &Assignment, is_own| Step::Take { assignment: assignment.clone(), is_own };
    let Some(&Hold { turn, ref state }) = hold else {
        return match noted {
            Some(noted) if noted.reader == node => take(noted, false),
            None if target == node => Step::Claim,
            _ => Step::Leave,
        };
    };
    match (state, noted) {
        (_, Some(noted)) if noted.turn > turn && noted.reader == node => {
            take(noted, noted.turn - 1 == turn && *state != State::Lost)
        }
        (State::Held, Some(noted)) if noted.turn >= turn && noted.reader != node => {
            Step::Yield { turn, to: noted.reader.clone() }
        }
        (State::Held, Some(noted)) if noted.turn == turn && (target != node || turn == 0) => {
            Step::Give { turn, to: target.into() }
        }
        (State::Held, Some(noted)) if noted.turn == turn => Step::Read,
        (State::Held, _) => Step::Assert(turn),
        (State::GivenTo(to), _) if noted.is_none_or(|noted| noted.turn <= turn) => {
            Step::Announce { turn, to: to.clone() }
        }
        _ => Step::Leave,
    }
}

impl Step {
    /// An edge reads what it holds even while it cannot hear the cluster.
    pub fn allows_reading(&self) -> bool {
        matches!(self, Step::Read | Step::Assert(1..))
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Step::Read | Step::Leave)
    }
}
