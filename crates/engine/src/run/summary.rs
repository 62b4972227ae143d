//! What became of a run's records.

use bidtally_decode::{Counts, Reject, Report};

/// The counts of a run, and its first rejects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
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
        self.absorb(Self { counts: report.counts, rejects });
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.counts += other.counts;
        self.rejects.extend(other.rejects);
        self.rejects.sort_by_key(|(input, reject)| (*input, reject.line));
        self.rejects.truncate(Self::REJECTS_MAX);
    }
}
