//! The engine's part in a cluster: edges that send what they count, and partitions that take it.
//!
//! ```text
//! edge --partials, by key hash------------------------> partition of totals --> sinks
//! edge --ad events, by account--> ledger shard --partials--^       |
//!                                      `--> sinks                  `--> saved state
//! ```
//!
//! Nothing here knows Kafka or a bucket. It is handed a [`Post`], a [`Feed`] and [`Objects`].

pub(crate) mod courier;
mod directory;
pub(crate) mod inbox;
pub(crate) mod intake;
pub mod keys;
mod links;
pub(crate) mod message;
mod node;
mod owned;
mod partition;
mod query;
pub(crate) mod runs;
pub(crate) mod vault;

pub use crate::driver::Owned;
pub use crate::recovery::Moving;
pub use directory::Directory;
pub use links::{Feed, FeedError, Objects, Post, Posted, Witness};
pub use message::farewell;
pub use node::{Cluster, EdgeSetup, EdgeStatus, LOSS_NOTES, Member, Whereabouts};
pub use owned::{PartitionSetup, PartitionStatus, Phase, SinkHealth};
pub use partition::{Partition, Topic, partition_of};
