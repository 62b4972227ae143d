//! A node's view of its cluster, and an edge's place in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bidtally_engine::KeyedStatus;
use bidtally_engine::ledger::Directory;
use bidtally_ledger::Health;
use bidtally_plan::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::Partition;
use crate::{Owned, PartitionStatus, Phase};

/// What the API asks of the cluster. Calls that are not said to block answer from memory.
///
/// Every failure is a passing one: Kafka is out of reach, or this node has yet to join.
pub trait Cluster: Send + Sync {
    /// This node's name.
    fn node(&self) -> &str;

    /// What nodes show each other. `None` until this one has reached the saved state once.
    fn token(&self) -> Option<Secret>;

    /// The account of each campaign.
    fn directory(&self) -> &Arc<Directory>;

    /// Who owns a partition, as last heard.
    fn find(&self, partition: Partition) -> Whereabouts;

    /// Every node that has not left for good, this one included, by name.
    fn members(&self) -> Vec<Member>;

    /// What is wrong between this node and Kafka, the saved state or its peers, in words.
    fn errors(&self) -> Vec<String>;

    /// Blocks until this node has heard all that any node had announced before the call.
    fn catch_up(&self) -> Result<(), String>;

    /// Whether this node has, since its start, once read all that had been announced.
    fn has_caught_up(&self) -> bool;

    /// Announces campaigns, each with its account, and blocks until the directory has them. Another
    /// node may have been first with another account, so ask the directory afterwards.
    fn register(&self, campaigns: &[(String, String)]) -> Result<(), String>;

    /// Sets a note for all nodes to read, and blocks until this one has heard it back.
    fn set_note(&self, key: &str, value: &str) -> Result<(), String>;

    /// The latest value of a note, as last heard.
    fn note(&self, key: &str) -> Option<String>;

    /// The notes whose keys start with `prefix`, each with the rest of its key, as last heard.
    fn notes_under(&self, prefix: &str) -> Vec<(String, String)>;

    /// Says that a node is gone for good, so that no window waits for it. It blocks.
    fn forget(&self, node: &str) -> Result<(), String>;
}

/// Where a partition is.
pub enum Whereabouts {
    /// On this node.
    Here(Owned),
    /// On another.
    At {
        /// Its name.
        node: String,
        /// Its API listener, such as `http://10.0.0.7:8081`.
        url: String,
    },
    /// It is between owners.
    Nowhere,
}

/// What a node last said of itself. A member that is absent reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Member {
    /// Its name.
    pub node: String,
    /// Its API listener.
    pub url: String,
    /// `edge`, `merger` or both.
    pub roles: Vec<String>,
    /// Its release.
    pub version: String,
    /// A fingerprint of what it counts.
    pub plan: String,
    /// A fingerprint of each lookup's rows, by the lookup's name.
    pub lookups: BTreeMap<String, String>,
    /// Whether it has spoken lately, and has not said that it stops.
    pub is_up: bool,
    /// How long ago it spoke.
    pub silent_seconds: u64,
    /// If it is an edge.
    pub edge: Option<EdgeStatus>,
    /// Those that it owns, by their names.
    pub partitions: BTreeMap<String, PartitionStatus>,
    /// The sum of the ledger's shards among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger: Option<Health>,
    /// The same for each join and each `dedup`, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keyed: BTreeMap<String, KeyedStatus>,
    /// What is failing on it, beside its partitions.
    pub errors: Vec<String>,
}

/// What an edge has yet to send. A member that is absent reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EdgeStatus {
    /// On its disk.
    pub unsent_bytes: u64,
    /// The age of the oldest of it.
    pub unsent_seconds: u64,
    /// Since this start, before any compression by Kafka.
    pub sent_bytes: u64,
    /// Keyed requests that it has passed to their keys' owners, since this start.
    pub passed_requests: u64,
    /// Why it cannot send, if it cannot.
    pub error: Option<String>,
}

impl Member {
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }

    /// The lookups that both nodes have, with different rows.
    pub fn lookups_unlike(&self, other: &Member) -> Vec<String> {
        let differs = |(name, rows): &(&String, &String)| {
            other.lookups.get(*name).is_some_and(|theirs| theirs != *rows)
        };
        self.lookups.iter().filter(differs).map(|(name, _)| name.clone()).collect()
    }

    /// Sets `ledger` and `keyed` from the shards that it has not given up.
    pub fn sum_shards(&mut self) {
        let kept = self.partitions.values().filter(|status| status.phase != Phase::Ended);
        self.keyed = KeyedStatus::sum(kept.clone().map(|status| &status.keyed));
        self.ledger = Health::sum(kept.filter_map(|status| status.ledger.as_ref()));
    }
}

/// The note under this and an edge's name says that the edge lost a data folder, in words. It stays
/// until an operator acknowledges it.
pub const LOSS_NOTES: &str = "loss/";
