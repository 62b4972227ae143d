//! What the engine asks of a place that totals go to.

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use bidtally_rollup::Totals;

/// A place that takes whole windows. It has a thread to itself, so it may block.
pub trait Sink: Send {
    /// Says whether someone else has written the window. It changes nothing.
    fn check(&mut self, target: &Target) -> Result<(), SinkError>;

    /// Makes a revision durable. One that is written again has the same rows.
    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError>;
}

/// A sink, with its place in the config.
pub struct NamedSink {
    /// The name in `[sinks.NAME]`.
    pub name: String,
    /// Stands for where and how it writes, and holds no secret. When this changes, the sink is
    /// sent every stored window again.
    pub place: String,
    /// The rollups that it gets, as indexes into the plan's.
    pub rollups: Vec<usize>,
    /// The sink itself.
    pub sink: Box<dyn Sink>,
}

/// One window of one rollup, and who is writing it.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The rollup.
    pub rollup: &'a Rollup,
    /// The window's start.
    pub window: Nanos,
    /// Names the data folder or the run, and no other.
    pub writer: &'a str,
}

/// The totals of a window at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Revision<'a> {
    /// The window.
    pub target: Target<'a>,
    /// From 1, and higher than that of any earlier totals.
    pub number: u64,
    /// Whether the window had ended.
    pub closed: bool,
    /// Whether to write over someone else's window, if its revision is lower.
    pub replace: bool,
}

/// Why a sink did not take a revision.
#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    /// Someone else wrote the window, or it already has a higher revision. Trying again is no use.
    #[error(
        "{place} was written by another run or data folder, or by a newer copy of this one; pass --replace to publish over it"
    )]
    Taken {
        /// The revision that is there, or 0 if it has none.
        revision: u64,
        /// What is in the way, such as a file's name.
        place: String,
    },
    /// Anything else, in words that name the cause. It is tried again later.
    #[error("{0}")]
    Failed(String),
}
