//! The engine's part in a cluster: edges that send what they count, and partitions that take it.
//!
//! ```text
//! edge --partials, by key hash------------------------> partition of totals --> sinks
//! edge --ad events, by account--> ledger shard --partials--^       |
//!                                      `--> sinks                  `--> saved state
//! ```
//!
//! Nothing here knows Kafka or a bucket. It is handed a [`Post`], a [`Feed`] and [`Objects`].

mod directory;
mod links;
mod node;
mod owned;
mod partition;
#[allow(dead_code)]
pub(crate) mod vault;

pub use directory::Directory;
pub use links::{Feed, FeedError, Objects, Post};
pub use node::{Cluster, EdgeSetup, EdgeStatus, Member, Whereabouts, farewell};
pub use owned::{Owned, PartitionSetup, PartitionStatus, Phase};
pub use partition::{Partition, Topic, partition_of};
