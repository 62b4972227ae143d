//! What became of a run's records.

use bidtally_decode::{Counts, Reject, Report};

use super::Findings;

/// The counts of a run, and its first rejects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// What else was noticed.
    pub findings: Findings,
    /// How many records went each way.
    pub counts: Counts,
    /// The first ten rejects, by input and line, each with its input's number.
    pub rejects: Vec<(usize, Reject)>,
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
        self.rejects.extend(other.rejects);
        self.findings.absorb(other.findings);
        self.rejects.sort_by_key(|(input, reject)| (*input, reject.line));
        self.rejects.truncate(Self::REJECTS_MAX);
    }
}
