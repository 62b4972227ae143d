//! Notices that a sink has lost windows, as by a `TRUNCATE`, a restore or a folder that vanished.
//!
//! Looking at every window would cost too much, so a few of each rollup stand *witness* for all.
//! A witness is looked at before it is written again and before another takes its place, so no
//! write can hide a loss. If one is not intact, all of the rollup's windows are put in doubt, and
//! each is looked for before it is written again.
//!
//! Operators may remove old windows. So a window of which the sink has no record is lost only if
//! the rollup's newest window has gone too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bidtally_connector::{Part, Presence, SinkError, Target};
use bidtally_expr::Nanos;
use bidtally_rollup::Totals;
use bidtally_state::Error;
use bidtally_state::manifest::WindowId;
use bidtally_state::window_store::{Doubt, WindowStore};

use super::windows::boxed;
use super::{Failure, Publisher};

#[derive(Default)]
pub(super) struct Witnesses {
    /// By the id of each of the plan's rollups that the sink gets.
    chosen: Option<BTreeMap<u64, Chosen>>,
    /// The rollups that have been written since they were last checked.
    written: BTreeSet<u64>,
    /// The rollups that the round of checks in hand has yet to reach.
    round: VecDeque<u64>,
    /// Windows that have been put in doubt, and that no pass has taken up yet.
    pub doubted: Vec<WindowId>,
    /// How often the sink was found to have lost something that can be written again.
    pub losses: u64,
}

/// The starts of one rollup's witnesses.
#[derive(Clone, Copy, Default)]
struct Chosen {
    /// This window is gone after a loss of everything, and stays when old windows are removed.
    newest: Option<Nanos>,
    /// This window shows a table that was emptied, which an empty window cannot.
    newest_with_rows: Option<Nanos>,
    /// This window shows a sink that has gone back in time.
    last_written: Option<Nanos>,
    /// This window becomes `last_written` at the next check.
    written_since: Option<Nanos>,
}

impl Chosen {
    fn starts(self) -> BTreeSet<Nanos> {
        [self.newest, self.newest_with_rows, self.last_written].into_iter().flatten().collect()
    }

    /// The witnesses to go on with, once these have been looked at.
    fn renewed(self, window_store: &WindowStore, sink: usize, rollup: u64) -> Self {
        let [newest, newest_with_rows] = window_store.newest_delivered(sink, rollup);
        Self {
            newest: newest.or(self.newest),
            newest_with_rows,
            last_written: self.written_since.or(self.last_written),
            written_since: None,
        }
    }
}

impl Witnesses {
    pub fn note_delivery(&mut self, id: WindowId, has_rows: bool) {
        if let Some(chosen) = self.chosen.as_mut().and_then(|all| all.get_mut(&id.rollup)) {
            chosen.newest.get_or_insert(id.start);
            // An empty window that closes must not take the place of one that can show more.
            chosen.written_since = Some(id.start).filter(|_| has_rows).or(chosen.written_since);
            self.written.insert(id.rollup);
        }
    }
}

impl Publisher {
    /// How often the sink was found to have lost something that is written again.
    pub fn losses(&self) -> u64 {
        self.witnesses.losses
    }

    /// Has [`check_next`](Self::check_next) reach every rollup.
    pub fn begin_checks(&mut self, window_store: &WindowStore) {
        let waiting: BTreeSet<_> = self.witnesses.round.iter().copied().collect();
        let rollups: Vec<_> = self.chosen(window_store).keys().copied().collect();
        self.witnesses.round.extend(rollups.into_iter().filter(|id| !waiting.contains(id)));
    }

    /// Checks one rollup, and leaves what the sink may have lost to a pass. Says whether there was
    /// one to check, or why it failed. The only error is [`Error::Fatal`].
    pub fn check_next(
        &mut self,
        window_store: &WindowStore,
    ) -> Result<Result<bool, String>, Error> {
        let Some(rollup) = self.witnesses.round.pop_front() else { return Ok(Ok(false)) };
        let Err(failure) = self.check_rollup(window_store, rollup) else { return Ok(Ok(true)) };
        let failure = failure.unless_fatal()?;
        self.witnesses.round.push_back(rollup);
        let name = window_store.rollup(rollup).map_or("", |rollup| &rollup.name);
        Ok(Err(format!("cannot check {name}: {failure}")))
    }

    /// Checks each rollup that has been written, if its witnesses are no longer the best. One whose
    /// check fails keeps them. The only error is [`Error::Fatal`].
    pub(super) fn check_displaced(&mut self, window_store: &WindowStore) -> Result<(), Error> {
        while let Some(rollup) = self.witnesses.written.pop_first() {
            let chosen = self.chosen(window_store)[&rollup];
            let best = chosen.renewed(window_store, self.index, rollup);
            if chosen.newest == best.newest && chosen.starts() == best.starts() {
                continue;
            }
            if let Err(failure) = self.check_rollup(window_store, rollup) {
                return failure.unless_fatal().map(drop);
            }
        }
        Ok(())
    }

    /// Takes the looks that must come before a window is written. A window that was only in doubt
    /// may then turn out to need no write.
    pub(super) fn needs_writing(
        &mut self,
        window_store: &WindowStore,
        id: WindowId,
    ) -> Result<bool, Failure> {
        let chosen = self.chosen(window_store).get(&id.rollup).copied().unwrap_or_default();
        if chosen.starts().contains(&id.start) {
            self.check_rollup(window_store, id.rollup)?;
        }
        let Some(Doubt { had, spares_removed }) = window_store.doubt_about(self.index, id) else {
            return Ok(true);
        };
        let presence = self.presence(window_store, id, had.revision)?;
        if presence == Presence::Intact || (presence == Presence::Removed && spares_removed) {
            window_store.clear_doubt(self.index, id);
            if window_store.part().is_some() {
                self.audit.note_delivery(id);
            }
            return Ok(false);
        }
        // A former owner of the partition may have put a wrong file there under the old number.
        if presence == Presence::Damaged
            && !self.sink.wants.changes
            && let Some(part) = window_store.part()
        {
            self.repair(window_store, id, part.index)?;
        }
        Ok(true)
    }

    /// What is left in the sink of a revision that it has had.
    pub(super) fn presence(
        &mut self,
        window_store: &WindowStore,
        id: WindowId,
        number: u64,
    ) -> Result<Presence, SinkError> {
        let Some(rollup) = window_store.rollup(id.rollup) else { return Ok(Presence::Intact) };
        window_store.check_lease().map_err(SinkError::Failed)?;
        let part = window_store.part().unwrap_or(Part::WHOLE);
        let target = Target { rollup, window: id.start, writer: window_store.writer(), part };
        let rows = self.sink.wants.changes.then(|| window_store.rows_of(id, number)).flatten();
        let mut totals = rows.map(|rows| Totals::new(rollup, boxed(rows)));
        self.sink.sink.presence(&target, number, totals.as_mut())
    }

    fn check_rollup(&mut self, window_store: &WindowStore, rollup: u64) -> Result<(), Failure> {
        let mut chosen = self.chosen(window_store)[&rollup];
        let (mut lost, mut spares_removed) = (None, true);
        // A partition's files are out of step after most handovers, and its audit sees to each.
        let is_audited = window_store.part().is_some() && !self.sink.wants.changes;
        for start in chosen.starts() {
            let id = WindowId { start, rollup };
            self.look_for_lost_history(window_store, id)?;
            let Some((_, number)) = window_store.last_delivered(self.index, id) else { continue };
            match self.presence(window_store, id, number)? {
                Presence::Removed | Presence::Missing if chosen.newest == Some(start) => {
                    (lost, spares_removed) = (Some(id), false);
                }
                Presence::Damaged if is_audited => {}
                Presence::Damaged | Presence::Missing => lost = Some(id),
                Presence::Intact | Presence::Removed => {}
            }
        }
        if let Some(id) = lost {
            self.put_in_doubt(window_store, id, spares_removed)?;
            chosen = Chosen::default();
        }
        let renewed = chosen.renewed(window_store, self.index, rollup);
        self.chosen(window_store).insert(rollup, renewed);
        self.witnesses.written.remove(&rollup);
        // A partition's next owner must know of the loss, since the writes that follow hide it.
        if lost.is_some() {
            window_store.await_saved().map_err(SinkError::Failed)?;
        }
        Ok(())
    }

    fn put_in_doubt(
        &mut self,
        window_store: &WindowStore,
        lost: WindowId,
        spares_removed: bool,
    ) -> Result<(), Error> {
        let windows = window_store.put_in_doubt(self.index, lost.rollup, spares_removed)?;
        let (sink, window, count) = (&self.sink.name, window_store.describe(lost), windows.len());
        let part =
            window_store.part().map(|part| format!("part {} of ", part.index)).unwrap_or_default();
        let expired = match window_store.has_expired_any(lost.rollup) {
            true => ". Windows that have expired here cannot be written again",
            false => "",
        };
        tracing::error!(
            "sink {sink} has lost {part}{window}. The rollup's stored windows ({count}) are looked \
             for, and those that it lacks are written again{expired}"
        );
        self.witnesses.doubted.extend(windows);
        self.witnesses.losses += 1;
        Ok(())
    }

    fn chosen(&mut self, window_store: &WindowStore) -> &mut BTreeMap<u64, Chosen> {
        let sink = self.index;
        self.witnesses.chosen.get_or_insert_with(|| {
            let choose = |rollup| {
                let last_written = window_store.last_sent(sink, rollup);
                let chosen = Chosen { last_written, ..Chosen::default() };
                (rollup, chosen.renewed(window_store, sink, rollup))
            };
            window_store.rollups_fed(sink).into_iter().map(choose).collect()
        })
    }
}
