//! Forgets a node that is gone for good, gives its sources a new reader, and keeps losses in view.

use schemars::JsonSchema;
use serde::Serialize;

use super::notes::{Assignment, Board};
use super::origin::Pulled;
use super::{EdgeDuties, Leave};
use crate::{LOSS_NOTES, Setback};

/// A source of a lost edge.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Orphan {
    name: String,
    /// Its taker, unless nobody reads it now.
    to: Option<String>,
    /// Without one, a taker starts as a new source does.
    has_position: bool,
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

    /// Forgets a lost node, and gives its sources to `to`. It blocks, and may be repeated.
    pub fn forget_lost(&self, lost: &str, to: Option<&str>) -> Result<Vec<Orphan>, Setback> {
        let mut orphans = Vec::new();
        for (origin, source) in self.pulled() {
            orphans.extend(rehome(origin.board(&self.cluster), source, lost, to)?);
        }
        self.cluster.forget(lost)?;
        self.set_leave(lost, Some(&Leave::Lost))?;
        Ok(orphans)
    }
}

pub(super) fn rehome(
    board: Board,
    source: &Pulled,
    lost: &str,
    to: Option<&str>,
) -> Result<Option<Orphan>, Setback> {
    let (is_reader, mut has_position) = (source.reader(board)? == lost, None);
    for slot in &source.slots {
        let (turn, from) = match board.assignment(slot)? {
            Some(Assignment { reader, turn, from }) if reader == lost => {
                let was_taken = board.turn_of(lost, slot)? == Some(turn);
                (turn, if was_taken { Some(reader) } else { from })
            }
            None if is_reader => (0, None),
            _ => continue,
        };
        let from = from.filter(|giver| board.positions(giver, slot).is_ok());
        *has_position.get_or_insert(true) &= from.is_some();
        if let Some(to) = to {
            let turn = turn.saturating_add(1);
            board.assign(slot, &Assignment { reader: to.into(), turn, from })?;
        }
    }
    let (name, to) = (source.name.clone(), to.map(str::to_owned));
    Ok(has_position.map(|has_position| Orphan { name, to, has_position }))
}
