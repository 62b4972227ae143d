//! Queries: filters, regroups and orders the stored rows of a rollup.
//!
//! A [`Scan`] is given the sections of each window in turn. It ends in an [`Answer`], or in a
//! *part*, which another scan of the same [`Query`] joins with those of other nodes.
//!
//! Columns are numbered: 0 is `window_start`, then the keys, then the measures. A *full key* is
//! the window's start and each key, encoded in that order, with NULL for those that `by` drops.
//!
//! | `by` keeps | Rows are | A part is a section of |
//! |---|---|---|
//! | every key and the window | streamed, a window at a time | the best rows |
//! | every key | streamed from all windows at once | the best rows |
//! | fewer keys, or with `fill` | hashed into groups, which spill as sorted runs | every group's state |
//!
//! A query with `per` takes two scans. The first, of [`Clauses::choosing`], finds the groups whose
//! totals pass `where`. The second reads only the rows of those [`Chosen`] groups.

mod answer;
mod check;
mod chosen;
mod filter;
mod groups;
pub mod prometheus;
mod ranking;
mod rows;
mod runs;
mod scan;
mod timeline;
mod zeros;

use std::io::{self, Read};

use bidtally_expr::{Expr, Layout};
use bidtally_plan::Rollup;

pub use answer::Answer;
pub use chosen::Chosen;
pub use runs::{Fill, Spill};
pub use scan::{Limits, Scan};
pub use timeline::Timeline;
pub use zeros::Known;

/// The most rows that a query with no `limit` may give.
pub const ROWS_WITHOUT_LIMIT_MAX: usize = 100_000;
/// The highest `limit`.
pub const LIMIT_MAX: usize = 1_000_000;
/// The most sections that a scan takes at once. Each holds a block of memory, and maybe a file.
pub const FAN_IN_MAX: usize = 64;

/// Yields exactly one section's bytes.
pub type Input = Box<dyn Read + Send>;

/// A query as the user wrote it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clauses<'a> {
    /// `where`.
    pub filter: Option<&'a str>,
    /// Names, between commas. `None` keeps the window and every key.
    pub by: Option<&'a str>,
    /// Keys, between commas. Conditions on measures then test the totals of each such group over
    /// all windows, and not the rows of the answer.
    pub per: Option<&'a str>,
    /// Names, between commas, each as `name`, `-name`, `name asc` or `name desc`.
    pub order: Option<&'a str>,
    /// How many rows to give.
    pub limit: Option<usize>,
    /// The length of the windows to regroup into, such as `1d`.
    pub step: Option<&'a str>,
    /// The zone of `step` and of dates. `None` means the rollup's.
    pub timezone: Option<&'a str>,
    /// Whether a group gets a row of zeros where it has none.
    pub fill: bool,
}

impl Clauses<'_> {
    /// The query whose [answer](Answer::into_chosen) is the groups that `per` keeps.
    pub fn choosing(self) -> Self {
        Self { by: self.per, per: None, order: None, limit: Some(LIMIT_MAX), ..self }
    }
}

/// A checked query of one rollup.
#[derive(Debug)]
pub struct Query {
    rollup: Rollup,
    /// Every column's name, and its place in the row that conditions read.
    columns: Vec<(String, bidtally_expr::Column)>,
    layout: Layout,
    by: Vec<usize>,
    /// The sort order. It ends with the rest of `by`, so no two rows tie.
    order: Vec<Sort>,
    limit: Option<usize>,
    /// The terms of `where`, split by what they read: only the window, a key, or a measure.
    window_filter: Vec<Expr>,
    key_filter: Vec<Expr>,
    total_filter: Vec<Expr>,
    /// The keys of `per`, if `where` reads a measure. `chosen` then stands for `total_filter`.
    per: Option<Vec<usize>>,
    chosen: Chosen,
    timeline: Timeline,
    fills: bool,
}

#[derive(Clone, Copy, Debug)]
struct Sort {
    column: usize,
    is_descending: bool,
}

/// Why a query has no answer, classed by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueryError {
    /// The query is wrong, and must be corrected.
    #[error("{0}")]
    Invalid(String),
    /// The query passes a limit, and must be narrowed.
    #[error("{0}")]
    TooLarge(String),
    /// The caller asked it to stop.
    #[error("the query was stopped")]
    Stopped,
    /// Something could not be read or written.
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for QueryError {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Failed(error.to_string()))
    }
}

impl Query {
    /// The rollup that is queried.
    pub fn rollup(&self) -> &Rollup {
        &self.rollup
    }

    /// How it divides time.
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Whether it has no rows until it is told which groups to read, by [`among`](Self::among).
    pub fn needs_groups(&self) -> bool {
        self.per.is_some()
    }

    /// Gives it the groups that the query of [`Clauses::choosing`] found.
    pub fn among(self, chosen: Chosen) -> Self {
        Self { chosen, ..self }
    }

    /// Whether a scan can skip the most windows when it is given the latest first.
    pub fn is_newest_first(&self) -> bool {
        matches!(self.order[..], [Sort { column: 0, is_descending: true }, ..])
    }

    fn first_measure(&self) -> usize {
        1 + self.rollup.keys.len()
    }

    fn output(&self) -> impl Iterator<Item = usize> + Clone {
        self.by.iter().copied().chain(self.first_measure()..self.columns.len())
    }

    /// Whether `by` keeps every key, so that no two partitions have rows of one group. It is false
    /// for the grand total, which has a row even when no partition does, and with `fill`, which
    /// has to see the rows that `where` or `limit` would drop.
    fn keeps_every_key(&self) -> bool {
        !self.fills
            && !self.by.is_empty()
            && (1..self.first_measure()).all(|key| self.by.contains(&key))
    }

    /// The numbers of the columns that some conditions read, in order.
    fn columns_read(&self, terms: &[Expr]) -> Vec<usize> {
        let read: Vec<_> = terms.iter().flat_map(Expr::columns).collect();
        (0..self.columns.len()).filter(|&column| read.contains(&self.columns[column].1)).collect()
    }
}
