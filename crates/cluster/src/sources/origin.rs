//! One place that is read, by one source or by several shares, and the moves of its slots.

use std::collections::BTreeMap;

use bidtally_connector::{Placement, Positions};

use super::notes::{self, Assignment, Board, Notes, WHOLE, of_slot};
use super::step::{self, Hold, Holdings, State, Step};
use crate::Setback::{self, Lasting};
use crate::shuffle_writer::write_ahead::holdings_identity;

/// The part that holds the [`Holdings`].
pub(super) const HOLDINGS: &str = "holdings";

/// The engine, as a handover sees it. Sources go by name, and every failure is passing.
pub trait Site {
    fn node(&self) -> &str;
    /// As of the last commit.
    fn positions(&self, identity: &str) -> Positions;
    /// Durable and committed when it succeeds. A failure may keep the first few changes.
    fn store(&self, beside: &str, identity: &str, changes: Changes) -> Result<(), String>;
    /// Stops a source, and commits how far it got.
    fn halt(&self, source: &str) -> Result<(), String>;
    /// Sends all that has been read.
    fn send(&self) -> Result<(), String>;
}

pub type Changes = Vec<(String, Option<String>)>;

/// A source that an edge goes and reads.
#[derive(Clone, Debug)]
pub struct Pulled {
    pub name: String,
    /// The edge that the config names.
    pub node: String,
    pub slots: Vec<String>,
    common: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub identity: String,
    pub sources: Vec<Pulled>,
}

/// An [`Origin`] on this edge.
pub struct Tending<'a> {
    pub origin: &'a Origin,
    pub site: &'a dyn Site,
    pub notes: &'a dyn Notes,
}

impl Pulled {
    /// `None` for a source that listens.
    pub fn of(name: &str, placement: &Placement) -> Option<Pulled> {
        let Placement { node, listens, share, common, .. } = placement.clone();
        let slots = if share.is_empty() { vec![WHOLE.into()] } else { share };
        Some(Pulled { name: name.into(), node: node.filter(|_| !listens)?, slots, common })
    }

    /// The edge that should read it. The config says so only until a note does.
    pub fn reader(&self, board: Board) -> Result<String, Setback> {
        for slot in &self.slots {
            if let Some(assignment) = board.assignment(slot)?.filter(|noted| noted.turn > 0) {
                return Ok(assignment.reader);
            }
        }
        Ok(self.node.clone())
    }

    /// Whether that edge has stored its whole position.
    pub fn is_taken(&self, board: Board) -> Result<bool, Setback> {
        let reader = self.reader(board)?;
        for slot in &self.slots {
            let noted = board.assignment(slot)?.filter(|noted| noted.reader == reader);
            let taken = board.turn_of(&reader, slot)?;
            if noted.is_none_or(|noted| noted.turn == 0 || taken != Some(noted.turn)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Origin {
    pub fn board<'a>(&'a self, notes: &'a dyn Notes) -> Board<'a> {
        Board { notes, identity: &self.identity }
    }
}

impl Tending<'_> {
    /// A step for each slot. `heir` is where the source goes if it is this edge's.
    pub fn steps(&self, source: &Pulled, heir: Option<&str>) -> Result<Vec<Step>, Setback> {
        let (board, node, holdings) = (self.board(), self.site.node(), self.holdings()?);
        let has_shares = board.is_shared() || holdings.slots.keys().any(|slot| slot != WHOLE);
        let reader = source.reader(board)?;
        if has_shares && source.slots == [WHOLE] {
            let is_concerned = reader == node || !holdings.slots.is_empty();
            let cause = "its topic has been read in shares, so it must list its `partitions`";
            return if is_concerned { Err(Lasting(cause.into())) } else { Ok(vec![Step::Leave]) };
        }
        let step = |slot: &String| {
            let hold = of_slot(&holdings.slots, slot);
            let target = heir.filter(|_| reader == node && hold.is_some()).unwrap_or(&reader);
            let step = step::next(node, target, hold, board.assignment(slot)?.as_ref());
            match &step {
                Step::Take { assignment, .. }
                    if board.turn_of(node, slot)? == Some(assignment.turn) =>
                {
                    Err(Lasting(format!(
                        "`{node}` read it into a data folder that it no longer has; stop this \
                         node, and run `bidtally drain --lost {node} --to EDGE`"
                    )))
                }
                _ => Ok(step),
            }
        };
        source.slots.iter().map(step).collect()
    }

    /// Takes each slot's step. The caller has just caught up with the cluster.
    pub fn act(&self, source: &Pulled, steps: &[Step]) -> Result<(), Setback> {
        let (board, node) = (self.board(), self.site.node());
        let mut holdings = self.holdings()?;
        if !steps.iter().all(|step| step.allows_reading() || *step == Step::Leave) {
            self.site.halt(&source.name)?;
        }
        if steps.iter().any(|step| matches!(step, Step::Announce { .. })) {
            self.leave_bookmark()?;
        }
        let mut holds = BTreeMap::new();
        for (slot, step) in source.slots.iter().zip(steps) {
            let mut hold = |turn, state| holds.insert(slot.clone(), Hold { turn, state });
            let assignment =
                |reader: &str, turn, from| Assignment { reader: reader.into(), turn, from };
            match step {
                Step::Leave | Step::Read => {}
                Step::Claim => board.assign(slot, &assignment(node, 1, None))?,
                &Step::Assert(turn) => {
                    let slot = if holdings.slots.contains_key(slot) { slot } else { WHOLE };
                    board.assign(slot, &assignment(node, turn, None))?;
                }
                Step::Take { assignment, is_own } => {
                    if let Some(giver) = assignment.from.as_ref().filter(|_| !is_own) {
                        self.copy_position(source, slot, giver)?;
                    }
                    hold(assignment.turn, State::Held);
                }
                Step::Give { turn, to } => drop(hold(*turn, State::GivenTo(to.clone()))),
                Step::Announce { turn, to } => {
                    let next = assignment(to, turn.saturating_add(1), Some(node.into()));
                    board.assign(slot, &next)?;
                }
                Step::Yield { turn, to } => {
                    tracing::error!(
                        "source {}: `{to}` reads it without this edge's position, so some of its \
                         records may have been counted twice",
                        source.name
                    );
                    hold(*turn, State::Lost);
                }
            }
        }
        if holds.is_empty() {
            return Ok(());
        }
        holdings.slots.extend(holds);
        self.store(source, &holdings)
    }

    /// For an edge that has retired, and can store nothing: sends on what was given to it.
    pub fn pass_on(&self, source: &Pulled, steps: &[Step], to: &str) -> Result<(), Setback> {
        for (slot, step) in source.slots.iter().zip(steps) {
            if let Step::Take { assignment, .. } = step {
                let (turn, from) = (assignment.turn.saturating_add(1), assignment.from.clone());
                self.board().assign(slot, &Assignment { reader: to.into(), turn, from })?;
            }
        }
        Ok(())
    }

    /// Whether this edge holds a turn that its bookmark does not show.
    pub fn has_new_turn(&self) -> Result<bool, Setback> {
        let (holdings, bookmark) = (self.holdings()?, self.board().bookmark(self.site.node())?);
        Ok(holds_any(&holdings) && bookmark.is_none_or(|it| it.turns != turns(&holdings)))
    }

    /// Brings its bookmark up to date. It serves if this edge is lost after sending a batch unsaved.
    pub fn refresh_bookmark(&self) -> Result<(), Setback> {
        let holdings = self.holdings()?;
        if !holds_any(&holdings) {
            return Ok(());
        }
        self.leave_bookmark()?;
        // Every node keeps all notes in memory, and a position may be large.
        let (board, node) = (self.board(), self.site.node());
        let held = holdings.slots.get(WHOLE).filter(|hold| hold.state == State::Held);
        match board.assignment(WHOLE)?.filter(|it| held.is_some_and(|hold| hold.turn == it.turn)) {
            Some(Assignment { from: Some(giver), .. }) if giver != node && !board.is_shared() => {
                board.erase_bookmark(&giver)
            }
            _ => Ok(()),
        }
    }

    /// Positions are taken before the sending, so a bookmark never passes an unsent record.
    fn leave_bookmark(&self) -> Result<(), Setback> {
        let (board, node, turns) = (self.board(), self.site.node(), turns(&self.holdings()?));
        let positions = self.site.positions(&self.origin.identity);
        let text = serde_json::to_string(&positions).expect("positions are plain data");
        if !board.bookmark(node)?.is_some_and(|old| old.is_of(&text)) {
            self.site.send()?;
        }
        board.leave_bookmark(node, turns, &text, false)
    }

    fn copy_position(&self, source: &Pulled, slot: &str, giver: &str) -> Result<(), Setback> {
        let identity = &self.origin.identity;
        let (mut new, mut old) =
            (self.board().positions(giver, slot)?, self.site.positions(identity));
        new.retain(|part, _| slot == WHOLE || part == slot || source.common.contains(part));
        old.retain(|part, _| (slot == WHOLE || part == slot) && !new.contains_key(part));
        let forgotten = old.into_keys().map(|part| (part, None));
        let changes = forgotten.chain(new.into_iter().map(|(part, at)| (part, Some(at))));
        // First, so that half a copy is not taken for a lone node's position.
        self.store(source, &self.holdings()?)?;
        Ok(self.site.store(&source.name, identity, changes.collect())?)
    }

    /// A folder that has positions and no holdings was a lone node's.
    fn holdings(&self) -> Result<Holdings, Setback> {
        if let Some(text) = self.site.positions(&self.holdings_identity()).get(HOLDINGS) {
            return notes::decode(text);
        }
        let was_read = !self.site.positions(&self.origin.identity).is_empty();
        let hold = was_read.then(|| (WHOLE.into(), Hold { turn: 0, state: State::Held }));
        Ok(Holdings { slots: hold.into_iter().collect() })
    }

    fn store(&self, source: &Pulled, holdings: &Holdings) -> Result<(), Setback> {
        let change = (HOLDINGS.into(), Some(notes::encode(holdings)));
        Ok(self.site.store(&source.name, &self.holdings_identity(), vec![change])?)
    }

    fn holdings_identity(&self) -> String {
        holdings_identity(&self.origin.identity)
    }

    pub fn board(&self) -> Board<'_> {
        self.origin.board(self.notes)
    }
}

fn holds_any(holdings: &Holdings) -> bool {
    holdings.slots.values().any(|hold| hold.state == State::Held)
}

pub(super) fn turns(holdings: &Holdings) -> BTreeMap<String, u64> {
    holdings.slots.iter().map(|(slot, hold)| (slot.clone(), hold.turn)).collect()
}
