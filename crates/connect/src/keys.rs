//! The keys of each type of sink and source.
//!
//! They are outside the connectors' Cargo features, so that every build prints the same schema.

pub(crate) mod databases;
pub(crate) mod files;
pub(crate) mod streaming;

use bidtally_plan::Takes::{Duration, Integer};
use bidtally_plan::{Setting, settings};

use crate::kinds;
pub use files::STATE;
pub use streaming::KAFKA_CLIENT;

/// A table's keys, in groups that several types may share.
pub type Groups = &'static [&'static [Setting]];

const BATCH_ROWS: &[Setting] = settings! {
    /// Rows or events that have gathered are written once there are this many.
    batch_rows: Integer(1, 1_000_000), or "50000";
};

const BATCH_WAIT: &[Setting] = settings! {
    /// Rows or events that have gathered are written after this long.
    batch_wait: Duration, or "10s";
};

/// Each `type` of sink, with the keys that it adds.
pub fn of_sinks() -> Vec<(&'static str, Groups)> {
    kinds::SINKS.iter().map(|kind| (kind.name, kind.keys)).collect()
}

/// Each `type` of source, with the keys that it adds.
pub fn of_sources() -> Vec<(&'static str, Groups)> {
    kinds::SOURCES.iter().map(|kind| (kind.name, kind.keys)).collect()
}
