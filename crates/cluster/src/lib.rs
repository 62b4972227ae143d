//! Runs the engine on several machines: edges send what they count, and partitions take it.
//!
//! ```text
//! edge --partials, by key hash------------------------> partition of totals --> sinks
//! edge --ad events, by account--> ledger shard --partials--^       |
//!                                      `--> sinks                  `--> saved state
//! ```
//!
//! [`Settings`] is a checked `[cluster]`, and a [`Node`] is this process's place in that cluster.
//! Only `kafka` knows Kafka, and only `state_url` a bucket. The rest uses the traits of
//! [`protocol`].
#![allow(
    missing_docs,
    reason = "the parts are public only for the simulation, and many names say all"
)]

#[cfg(not(feature = "kafka"))]
mod absent;
pub mod api;
mod config_keys;
mod edge;
mod error;
#[cfg(feature = "kafka")]
mod kafka;
pub mod keyed;
mod moving;
pub mod partition;
pub mod peers;
pub mod protocol;
pub mod routing;
mod sharded;
pub mod shuffle_writer;
pub mod snapshot_store;
pub mod sources;
pub mod state_url;
mod view;

#[cfg(not(feature = "kafka"))]
pub use absent::{Node, Settings};
pub use config_keys::KEYS;
pub use edge::{AtEdge, Edge, EdgeSetup};
pub use error::{Setback, StartError};
#[cfg(feature = "kafka")]
pub use kafka::{Node, Settings};
pub use moving::Moving;
pub use partition::{Owned, PartitionSetup, PartitionStatus, Phase, SinkHealth};
pub use view::{Cluster, EdgeStatus, LOSS_NOTES, Member, Whereabouts};
