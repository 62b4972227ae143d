//! What the engine asks of a place that records come from, and what it offers in return.
//!
//! A source's positions go into the journal entry of the records that they cover, and into the
//! manifest with the checkpoint that covers that entry. A crash therefore neither skips nor repeats.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Delivery;

/// A place that gives records. It has a thread to itself, so it may block.
pub trait Source: Send {
    /// Says whether it can be reached and read. It takes nothing and changes nothing.
    fn connect(&mut self) -> Result<(), SourceError>;

    /// Reads on from [`Inlet::positions`] until the engine stops, which it should notice within a
    /// second. After a failure it is called again, with backoff.
    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError>;
}

/// A source, with its place in the config.
pub struct NamedSource {
    /// The name in `[sources.NAME]`.
    pub name: String,
    /// Where it reads, in words. It holds no secret.
    pub place: String,
    /// What its positions are stored under. When this changes, it starts afresh, so it leaves out
    /// whatever may change while the records stay the same, such as the source's name.
    pub identity: String,
    /// Who reads it, and how much of it.
    pub placement: Placement,
    /// The source itself.
    pub source: Box<dyn Source>,
}

/// Where a source runs in a cluster, and which of its identity's positions are its own.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// The edge that the config names. `None` on a lone node, and for a listener on every edge.
    pub node: Option<String>,
    /// Whether senders come to it. It then stays at its address, and is never handed over.
    pub listens: bool,
    /// Whether a message is gone once it is sent, so that none can be read twice.
    pub is_fleeting: bool,
    /// The parts that it reads, where other sources may read the rest. Empty means all.
    pub share: Vec<String>,
    /// The positions that every share needs beside its own.
    pub common: Vec<String>,
}

/// How far each part of a source has been read: a partition, a shard or a file. Both sides are
/// the source's own text, and part of the stored format.
pub type Positions = BTreeMap<String, String>;

/// The engine, as a source sees it.
pub trait Inlet {
    /// As of the last delivery that is durable, in this start or an earlier one.
    fn positions(&self) -> &Positions;

    /// Counts deliveries in order, and returns once all are durable. It waits out overload and a
    /// full disk. A message that cannot be read becomes a reject, so nothing blocks a source.
    fn deliver(&mut self, deliveries: Vec<Delivery>) -> Result<(), SourceError>;

    /// Sleeps, but fails with [`SourceError::Stopped`] as soon as the engine stops.
    fn pause(&self, time: Duration) -> Result<(), SourceError>;

    /// Says that the source works, or what is wrong while it carries on by itself.
    fn report(&mut self, problem: Option<String>);

    /// Says how far behind the source is.
    fn report_lag(&mut self, lag: Lag);
}

/// How far behind a source is, in whichever unit it can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
pub struct Lag {
    /// Messages, rows or objects that are still to be read.
    pub items: Option<u64>,
    /// The age of the oldest of them.
    pub seconds: Option<f64>,
}

/// Why a source has stopped reading.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// The engine is stopping.
    #[error("the server is stopping")]
    Stopped,
    /// Anything else, in words that name the cause and hold no secret.
    #[error("{0}")]
    Failed(String),
}
