//! The engine's channels over Kafka, and its saved state in an object store.
//!
//! [`Settings`] is a checked `[cluster]`, and a [`Node`] is this process's place in that cluster.

#[cfg(not(feature = "kafka"))]
mod absent;
#[cfg(feature = "kafka")]
mod kafka;
mod keys;
pub mod state;

#[cfg(not(feature = "kafka"))]
pub use absent::{Node, Settings};
#[cfg(feature = "kafka")]
pub use kafka::{Node, Settings};
pub use keys::KEYS;

/// Why a node cannot take its place.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The config does not suit the cluster or the data folder, and someone must change one.
    #[error("{0}")]
    Mismatch(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}
