//! What a partition starts from, and what it says of itself.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bidtally_connector::{NamedSink, Objects};
use bidtally_engine::KeyedStatus;
use bidtally_engine::ledger::Directory;
use bidtally_ledger::Health;
use bidtally_plan::Config;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::{Feed, Partition, Post};

/// What an [`Owned`](super::Owned) starts from.
pub struct PartitionSetup {
    /// It has a `[cluster]`.
    pub config: Arc<Config>,
    /// Which one.
    pub partition: Partition,
    /// Names the cluster to sinks.
    pub cluster_id: String,
    /// This node's name.
    pub node: String,
    /// A folder for this ownership alone. It is only a cache, and is removed at the end.
    pub folder: PathBuf,
    /// Its messages.
    pub feed: Box<dyn Feed>,
    /// Where a ledger shard's partials go.
    pub post: Arc<dyn Post>,
    /// Where its state is saved.
    pub objects: Arc<dyn Objects>,
    /// Shared by the node.
    pub directory: Arc<Directory>,
    /// All of the config's, opened for this partition alone. It keeps those that it feeds.
    pub sinks: Vec<NamedSink>,
    /// Whether to publish over windows that someone else wrote.
    pub replace: bool,
}

/// How far a partition has got with its owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It is fetching its saved state.
    #[default]
    Loading,
    /// It is reading what came since that was saved.
    CatchingUp,
    /// It publishes and answers.
    Serving,
    /// It reads no further until the cause in `errors` is mended. It answers only for totals.
    Stopped,
    /// It has been handed over, or another merger has taken it.
    Ended,
}

/// How a partition is doing. A member that is absent reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PartitionStatus {
    /// How far it has got.
    pub phase: Phase,
    /// Higher than that of every earlier owner, or 0 while it loads.
    pub claim: u64,
    /// The next message that it will take.
    pub offset: u64,
    /// The same, in its saved state.
    pub saved_offset: u64,
    /// Messages that it has yet to take.
    pub lag: u64,
    /// Senders that it has not heard from for some seconds.
    pub waiting_for: Vec<String>,
    /// Windows that a sink should have by now, and does not.
    pub windows_due: u64,
    /// Booked events that wait for a sink.
    pub events_due: u64,
    /// Stored windows that are past a shortened retention, and are kept until `bidtally expire`.
    pub held_windows: u64,
    /// Booked events that are kept for a sink which has left the config, until the same.
    pub held_events: u64,
    /// Events that came for windows which had expired, over all its owners.
    pub expired_events: u64,
    /// What is failing now, in words, its sinks included.
    pub errors: Vec<String>,
    /// The sinks that it feeds, by name.
    pub sinks: BTreeMap<String, SinkHealth>,
    /// The books of a ledger's shard, as they were about a second ago. Other nodes hear only the
    /// sum of a node's shards, since a thousand of these would not fit a message.
    #[serde(skip)]
    pub ledger: Option<Health>,
    /// The same for a shard of keyed state, by the name of each join and each `dedup`.
    #[serde(skip)]
    pub keyed: BTreeMap<String, KeyedStatus>,
    /// The size of the records that such a shard has taken from Kafka, and has yet to look at.
    pub keyed_queue_bytes: u64,
}

/// How one sink is doing, for one partition or for several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SinkHealth {
    /// Since the oldest thing that it lacks fell due, or 0.
    pub behind_seconds: u64,
    /// Whether its last attempt failed.
    pub is_failing: bool,
    /// The most booked events that it can have lost, until an operator accepts that.
    pub lost_events: u64,
}
