//! What tells a data folder that was put back from a snapshot, and so has lost part of its history.
//!
//! No start can know that it is not such a folder. So it notes a *ceiling* for each window and
//! sink: the highest revision that this folder can have put there. Before the window is next
//! written, the sink is asked. A higher revision under this folder's own name comes from a lost
//! history.
//!
//! A ceiling is lifted only by the sink's answer, and durably before anything is written. New
//! revision numbers never raise it, so it holds however long the folder runs and often it restarts.
//!
//! A topic cannot be asked about one window. It is read back once after each start instead, from
//! the last time that the manifest knows of, and the manifest keeps what that finds.

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use super::{Manifest, Window};

/// How far a broker's clock may be behind this machine's.
const CLOCK_SKEW_MAX: Nanos = 60_000_000_000;

/// The part of a topic that a lost history may have written to, and that has not been read back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unread {
    pub since: Nanos,
    /// The writers that this folder is a backup of.
    pub originals: Vec<String>,
}

/// What is known of one sink's copy of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionCheck {
    pub sink: u64,
    /// `None` once the sink has shown, since this start, that it holds nothing higher.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<u64>,
    /// Whether the window may have rows that a lost history never had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_grown: bool,
    /// Whether the sink has been seen to hold a revision above the ceiling.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_overtaken: bool,
    /// That revision, if it was read back from a topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_revision: Option<u64>,
}

impl Manifest {
    /// Has a sink that is a topic read back before it is next written. The clock must still show
    /// the time of the manifest's last write before this start.
    pub fn mark_unread(&mut self, sink: u64) {
        let since = self.progress.clock.trusted.saturating_sub(CLOCK_SKEW_MAX);
        let unread = self.unread.entry(sink).or_insert(Unread { since, originals: Vec::new() });
        unread.originals.extend(self.copy_of.iter().map(|original| original.writer.clone()));
    }

    /// Gives each window its ceilings at a start. `sinks_of` lists the sinks that a rollup is about
    /// to have, and the rollups must still name those that they had.
    pub fn set_ceilings(&mut self, sinks_of: impl Fn(u64) -> Vec<u64>, now: Nanos) {
        let last_start = self.started.replace(now);
        for (&id, rollup) in &mut self.rollups {
            // A sink that leaves gets its ceilings too, in case it comes back.
            let sinks = [sinks_of(id), rollup.sinks.clone()].concat();
            for (&start, window) in &mut rollup.windows {
                for revision_check in &mut window.revision_checks {
                    revision_check.ceiling.get_or_insert(window.revision);
                }
                for &sink in &sinks {
                    if window
                        .revision_checks
                        .iter()
                        .any(|revision_check| revision_check.sink == sink)
                    {
                        continue;
                    }
                    let mut revision_check = window.revision_check(sink);
                    match last_start.filter(|_| rollup.sinks.contains(&sink)) {
                        // If the last start was the one after a restore, the lost history ended
                        // before any window that began since.
                        Some(last_start) => revision_check.has_grown &= start < last_start,
                        // A new sink may be an old one in another format or under another address.
                        None => {
                            let overtaken =
                                window.revision_checks.iter().find(|it| it.is_overtaken);
                            revision_check.ceiling =
                                overtaken.map_or(Some(window.revision), |it| it.ceiling);
                            revision_check.has_grown = overtaken.is_some_and(|it| it.has_grown);
                        }
                    }
                    window.set_revision_check(revision_check);
                }
            }
        }
    }
}

impl Window {
    /// A window that is newer than this start has never been written by this folder.
    pub fn revision_check(&self, sink: u64) -> RevisionCheck {
        let known =
            self.revision_checks.iter().find(|revision_check| revision_check.sink == sink).copied();
        let has_grown = self.has_rows();
        known.unwrap_or(RevisionCheck {
            sink,
            ceiling: Some(0),
            has_grown,
            ..RevisionCheck::default()
        })
    }

    pub(super) fn set_revision_check(&mut self, revision_check: RevisionCheck) {
        self.revision_checks.retain(|earlier| earlier.sink != revision_check.sink);
        self.revision_checks.reserve_exact(1);
        self.revision_checks.push(revision_check);
    }
}
