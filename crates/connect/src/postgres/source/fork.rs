//! Finds where a server's history parts from what was read.
//!
//! A promoted standby or a restored server lacks the latest transactions, and gives their ids out
//! again. All ids below the fork are old, and all from it on are new. The server does not record
//! that id, so the table's transactions are compared with their marks, from the cursor downward.

use super::cursor::Origin;
use super::marks::{Mark, Marks};

/// The search ends after this many transactions that look old, since one may do so by chance.
const RUN_MIN: usize = 32;

/// What a server says of itself, and of the table.
#[derive(Clone, Debug, Default)]
pub(super) struct Status {
    pub system: String,
    pub timeline: u64,
    pub started: String,
    pub is_standby: bool,
    /// All lower transactions have ended.
    pub xmin: u64,
    /// No transaction from this one on has ended.
    pub xmax: u64,
    /// The names and types of the table's columns.
    pub columns: String,
}

/// Where reading goes on.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The rows below this transaction have been counted, and the others have not.
    ReadFrom(u64),
    /// The rows of transactions from `from` to below `to` may or may not have been counted.
    Doubt { from: u64, to: u64 },
}

/// How a transaction in the table compares with what was read under its id.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Same,
    /// An update of its first row would explain the difference.
    Updated,
    /// A deletion of its first row would explain the difference.
    Shrunk,
    New,
    /// It is older than the complete marks, and not in the sample.
    Unmarked,
}

pub(super) struct Search<'a> {
    marks: &'a Marks,
    marked_from: u64,
    end: u64,
    pub is_other_system: bool,
    has_restarted: bool,
    is_other_timeline: bool,
    /// Whether some id is known to have been given out again.
    is_reissued: bool,
    /// False once a transaction that looks new may have been counted all the same.
    trusts_new: bool,
    /// All transactions from this one on are new.
    new_from: u64,
    /// The highest transaction that is taken to be old.
    old: Option<u64>,
    /// How many transactions have been seen since the last new one.
    run: usize,
    /// Whether any transaction between `old` and `new_from` could be either.
    has_unclear: bool,
    has_unmarked: bool,
    /// The next to look at is the table's highest transaction below this. `None` ends the search.
    pub below: Option<u64>,
}

impl<'a> Search<'a> {
    /// `end` is the cursor's: the lowest transaction of which no row was read.
    pub fn new(marks: &'a Marks, origin: &Origin, end: u64, server: &Status) -> Self {
        let are_told = !origin.system.is_empty() && !server.system.is_empty();
        let is_other_system = are_told && origin.system != server.system;
        // A former primary that comes back has rows that were counted before the failover.
        let is_former = are_told && server.timeline < origin.timeline;
        Self {
            marks,
            marked_from: origin.marked_from,
            end,
            is_other_system,
            has_restarted: origin.started != server.started,
            is_other_timeline: are_told && origin.timeline != server.timeline,
            is_reissued: server.xmin < end || origin.reissued_from.is_some(),
            trusts_new: !is_other_system && !is_former,
            new_from: end.min(server.xmax).min(origin.reissued_from.unwrap_or(end)),
            old: None,
            run: 0,
            has_unclear: false,
            has_unmarked: false,
            below: (end > 0).then_some(end),
        }
    }

    /// Takes the table's highest transaction under [`below`](Self::below), if it has one.
    pub fn step(&mut self, found: Option<Mark>) {
        let Some(found) = found else {
            self.below = None;
            return;
        };
        let (id, nearest) = (found.transaction, self.marks.at_or_below(found.transaction));
        self.below = Some(id);
        match self.compare(found, nearest.filter(|mark| mark.transaction == id)) {
            Likeness::Same => self.old = self.old.or(Some(id)),
            Likeness::New => self.take_new(id),
            _ if self.old.is_some() => {}
            _ if id >= self.new_from => self.take_new(id),
            Likeness::Shrunk if self.is_reissued || self.is_other_timeline => self.take_new(id),
            Likeness::Shrunk | Likeness::Updated => self.has_unclear = true,
            Likeness::Unmarked => {
                // Nothing more can be learned above the next sample.
                self.below = nearest.map(|mark| mark.transaction + 1);
                (self.has_unclear, self.has_unmarked) = (true, true);
                return;
            }
        }
        self.run += 1;
        if self.run > RUN_MIN {
            self.below = None;
        }
    }

    pub fn verdict(&self) -> Verdict {
        let from = self.old.map_or(0, |old| old + 1);
        if self.is_other_system && self.end > 0 {
            // Only `pg_upgrade` keeps both the rows' versions and the count of transactions.
            let is_upgrade = self.old.is_some() && !self.is_reissued && !self.has_unclear;
            let doubt = Verdict::Doubt { from: 0, to: self.new_from };
            return if is_upgrade { Verdict::ReadFrom(self.end) } else { doubt };
        }
        let doubt = Verdict::Doubt { from, to: self.new_from.max(from) };
        match self.is_reissued {
            true if self.has_unclear => doubt,
            true => Verdict::ReadFrom(from),
            false if self.has_unmarked && (self.has_restarted || self.is_other_timeline) => doubt,
            false => Verdict::ReadFrom(self.end),
        }
    }

    fn compare(&self, found: Mark, mark: Option<Mark>) -> Likeness {
        let Some(mark) = mark else {
            let is_covered = found.transaction >= self.marked_from;
            return if is_covered { Likeness::New } else { Likeness::Unmarked };
        };
        let is_rewritten = found.version != mark.version;
        // A dump has the same records too, but its ids mean nothing on the server that loaded it.
        if found.record == mark.record && !(self.is_other_system && is_rewritten) {
            Likeness::Same
        } else if found.key == mark.key && (is_rewritten || !self.has_restarted) {
            Likeness::Updated
        } else if found.key != mark.key && found.rows < mark.rows {
            Likeness::Shrunk
        } else {
            Likeness::New
        }
    }

    fn take_new(&mut self, id: u64) {
        // A new transaction below an old one contradicts it, and either may be the wrong one.
        self.trusts_new &= self.old.take().is_none();
        (self.is_reissued, self.run) = (true, 0);
        self.has_unclear = !self.trusts_new;
        if self.trusts_new {
            self.new_from = self.new_from.min(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::cursor::Cursor;
    use super::Verdict::{Doubt, ReadFrom};
    use super::*;

    /// What was read under the ids 10 to 14, each with two rows.
    fn old(id: u64) -> Mark {
        Mark { transaction: id, rows: 2, key: 1, version: 1, record: 1 }
    }

    fn new(id: u64) -> Mark {
        Mark { record: 2, ..old(id) }
    }

    fn updated(id: u64) -> Mark {
        Mark { version: 2, ..new(id) }
    }

    fn shrunk(id: u64) -> Mark {
        Mark { rows: 1, key: 2, ..new(id) }
    }

    fn judge(system: &str, timeline: u64, xmin: u64, table: &[Mark]) -> Verdict {
        let mut marks = Marks::default();
        (10..15).for_each(|id| marks.push(old(id), &mut Cursor::default()));
        let origin =
            Origin { system: "a".into(), timeline: 2, marked_from: 10, ..Origin::default() };
        let (system, started) = (system.into(), "later".into());
        let server = Status { system, timeline, started, xmin, xmax: xmin, ..Status::default() };
        let mut search = Search::new(&marks, &origin, 15, &server);
        while let Some(below) = search.below {
            search.step(table.iter().rev().find(|mark| mark.transaction < below).copied());
        }
        search.verdict()
    }

    #[test]
    fn updates_and_deletions_are_no_fork() {
        for table in [&[][..], &[old(5), old(11)], &[old(12), updated(13), shrunk(14)]] {
            assert_eq!(judge("a", 2, 99, table), ReadFrom(15));
        }
        assert_eq!(judge("a", 3, 99, &[updated(13), updated(14)]), ReadFrom(15));
    }

    #[test]
    fn reading_goes_on_after_the_last_shared_transaction() {
        assert_eq!(judge("a", 2, 13, &[old(10), old(11)]), ReadFrom(12));
        assert_eq!(judge("a", 2, 99, &[old(11), new(12), updated(14)]), ReadFrom(12));
        assert_eq!(judge("a", 3, 99, &[old(11), shrunk(13)]), ReadFrom(12));
        assert_eq!(judge("a", 3, 99, &[new(11)]), ReadFrom(0));
    }

    #[test]
    fn what_could_be_old_or_new_is_left_to_the_operator() {
        assert_eq!(judge("a", 3, 99, &[old(10), updated(12), new(13)]), Doubt { from: 11, to: 13 });
        assert_eq!(judge("a", 2, 8, &[old(5)]), Doubt { from: 0, to: 8 });
        assert_eq!(judge("a", 2, 99, &[old(5)]), Doubt { from: 0, to: 15 });
        assert_eq!(judge("a", 2, 99, &[old(10), new(12), old(13)]), Doubt { from: 11, to: 15 });
        assert_eq!(judge("a", 1, 99, &[old(10), new(12)]), Doubt { from: 11, to: 15 });
    }

    #[test]
    fn another_system_is_taken_only_after_an_upgrade_in_place() {
        assert_eq!(judge("b", 1, 99, &[old(13), old(14)]), ReadFrom(15));
        let loaded = Mark { version: 2, ..old(14) };
        assert_eq!(judge("b", 1, 99, &[loaded]), Doubt { from: 0, to: 15 });
        assert_eq!(judge("b", 1, 7, &[]), Doubt { from: 0, to: 7 });
    }
}
