//! Forgets a node that is gone for good, gives its sources a new reader, and keeps losses in view.

use schemars::JsonSchema;
use serde::Serialize;

use super::notes::{self, Assignment, Board, of_slot};
use super::origin::{HOLDINGS, Pulled, turns};
use super::{EdgeDuties, Leave};
use crate::shuffle_writer::write_ahead::{Reads, holdings_identity};
use crate::{LOSS_NOTES, Setback};

/// A source of a lost edge.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Orphan {
    pub name: String,
    /// Its taker, unless nobody reads it now.
    pub to: Option<String>,
    /// Without one, a taker starts as a new source does.
    has_position: bool,
    /// Whether a taker is known to start where the lost edge's counts end.
    pub(super) is_exact: bool,
}

/// The edge that is to read a lost edge's sources.
#[derive(Clone, Copy)]
pub struct Taker<'a> {
    pub node: &'a str,
    /// Whether it also takes a source of which it may count some records a second time.
    pub allows_repeats: bool,
}

/// An edge started on a new data folder, though its last one was not drained.
#[derive(Serialize, JsonSchema)]
pub struct Loss {
    pub node: String,
    /// When that was, and what is gone, in words.
    cause: String,
}

impl EdgeDuties {
    /// The losses that no operator has acknowledged.
    pub fn losses(&self) -> Vec<Loss> {
        let notes = self.cluster.notes_under(LOSS_NOTES).into_iter();
        notes.map(|(node, cause)| Loss { node, cause }).collect()
    }

    /// Takes a node's loss out of the status. It blocks, and may be repeated.
    pub fn acknowledge_loss(&self, node: &str) -> Result<(), String> {
        self.cluster.set_note(&format!("{LOSS_NOTES}{node}"), "")
    }

    /// Leaves the bookmarks that a lost node would have left, had it stopped at these positions.
    pub fn note_end(&self, lost: &str, reads: &Reads) -> Result<(), Setback> {
        note_end(&self.cluster, lost, reads)
    }

    /// Forgets a lost node, and gives its sources to `to`. It blocks, and may be repeated.
    pub fn forget_lost(&self, lost: &str, to: Option<Taker>) -> Result<Vec<Orphan>, Setback> {
        let mut orphans = Vec::new();
        for (origin, source) in self.pulled() {
            orphans.extend(rehome(origin.board(&self.cluster), source, lost, to)?);
        }
        self.cluster.forget(lost)?;
        self.set_leave(lost, Some(&Leave::Lost))?;
        Ok(orphans)
    }
}

pub(super) fn note_end(notes: &dyn notes::Notes, lost: &str, reads: &Reads) -> Result<(), Setback> {
    for (key, held) in reads {
        let identity = key.strip_prefix(&holdings_identity(""));
        let Some((identity, held)) = identity.zip(held.get(HOLDINGS)) else { continue };
        let (board, turns) = (Board { notes, identity }, turns(&notes::decode(held)?));
        // The node may have had an earlier data folder, whose turn is long over.
        let is_later = |(slot, turn): (&String, &u64)| Some(turn) > of_slot(&turns, slot);
        if !board.bookmark(lost)?.is_some_and(|old| old.turns.iter().any(is_later)) {
            let positions = reads.get(identity).cloned().unwrap_or_default();
            let text = serde_json::to_string(&positions).expect("positions are plain data");
            board.leave_bookmark(lost, turns, &text, true)?;
        }
    }
    Ok(())
}

pub(super) fn rehome(
    board: Board,
    source: &Pulled,
    lost: &str,
    to: Option<Taker>,
) -> Result<Option<Orphan>, Setback> {
    let is_reader = source.reader(board)? == lost;
    let has_end = board.bookmark(lost)?.is_some_and(|bookmark| bookmark.is_end);
    let (mut moves, mut is_exact) = (Vec::new(), true);
    for slot in &source.slots {
        let (turn, from) = match board.assignment(slot)? {
            Some(Assignment { reader, turn, from }) if reader == lost => {
                let was_taken = board.turn_of(lost, slot)? == Some(turn);
                let from = if was_taken { Some(reader) } else { from };
                let from = from.filter(|giver| board.positions(giver, slot).is_ok());
                is_exact &= has_end && from.as_deref() == Some(lost);
                (turn, from)
            }
            // An edge claims a slot before it reads any of it.
            None if is_reader => (0, None),
            _ => continue,
        };
        moves.push((slot, turn.saturating_add(1), from));
    }
    if moves.is_empty() {
        return Ok(None);
    }
    let has_position = moves.iter().all(|(_, _, from)| from.is_some());
    let to = to.filter(|to| is_exact || to.allows_repeats).map(|to| to.node.to_owned());
    if let Some(reader) = &to {
        for (slot, turn, from) in moves {
            board.assign(slot, &Assignment { reader: reader.clone(), turn, from })?;
        }
    }
    Ok(Some(Orphan { name: source.name.clone(), to, has_position, is_exact }))
}
