//! What became of a run's records.

use std::collections::BTreeMap;

use bidtally_decode::{Counts, Reject, Report};

use crate::Findings;

/// The counts of a run, and its first rejects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// What else was noticed.
    pub findings: Findings,
    /// How many records went each way.
    pub counts: Counts,
    /// The first ten rejects, by input and line, each with its input's number.
    pub rejects: Vec<(usize, Reject)>,
    /// By the index of each stream that had input. Only a run fills it.
    pub streams: BTreeMap<usize, Tally>,
}

/// What became of one stream's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// All that were read, whatever became of them.
    pub records: u64,
    /// How many of them were rejected.
    pub rejected: u64,
    /// The rejects that may hide other records, as when broken JSON leaves no way to go on.
    wrecks: u64,
    wreck_bytes: u64,
    /// The text of all the other records.
    other_bytes: u64,
}

impl Tally {
    pub(super) fn of_chunk(report: &Report, text_bytes: usize) -> Self {
        let skipped = || report.rejects.iter().map(|it| it.skipped_bytes).filter(|&it| it > 0);
        let Counts { accepted, filtered, .. } = report.counts;
        Self {
            records: accepted + filtered + report.counts.rejected(),
            rejected: report.counts.rejected(),
            wrecks: skipped().count() as u64,
            wreck_bytes: skipped().sum(),
            other_bytes: (text_bytes as u64).saturating_sub(skipped().sum()),
        }
    }

    /// About how many records were skipped unread, beyond the rejects, going by the size of the rest.
    pub fn hidden(&self) -> u64 {
        let others = u128::from(self.records - self.wrecks);
        let skipped = (u128::from(self.wreck_bytes) * others).checked_div(self.other_bytes.into());
        u64::try_from(skipped.unwrap_or(0)).unwrap_or(u64::MAX).saturating_sub(self.wrecks)
    }

    pub(super) fn add(&mut self, other: Self) {
        self.records += other.records;
        self.rejected += other.rejected;
        self.wrecks += other.wrecks;
        self.wreck_bytes += other.wreck_bytes;
        self.other_bytes += other.other_bytes;
    }
}

impl Summary {
    const REJECTS_MAX: usize = 10;

    /// Adds a chunk of the input with this number.
    pub fn add(&mut self, input: usize, report: Report) {
        let rejects = report.rejects.into_iter().take(Self::REJECTS_MAX);
        let rejects = rejects.map(|reject| (input, reject)).collect();
        self.absorb(Self { counts: report.counts, rejects, ..Self::default() });
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.counts += other.counts;
        for (stream, tally) in other.streams {
            self.streams.entry(stream).or_default().add(tally);
        }
        self.rejects.extend(other.rejects);
        self.findings.absorb(other.findings);
        self.rejects.sort_by_key(|(input, reject)| (*input, reject.line));
        self.rejects.truncate(Self::REJECTS_MAX);
    }
}
