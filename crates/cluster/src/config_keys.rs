//! The keys that this crate adds to `[cluster]`. Every build has them, for the schema.

use bidtally_connect::keys::{Groups, KAFKA_CLIENT, STATE};
use bidtally_plan::Takes::{Duration, Integer, Text};
use bidtally_plan::keys::TEXT_OR_TEXTS;
use bidtally_plan::{Setting, settings};

/// The keys of `[cluster]` that the plan leaves unread.
pub const KEYS: Groups = &[OWN, KAFKA_CLIENT, STATE];

const OWN: &[Setting] = settings! {
    /// Kafka's `HOST:PORT`, with commas between several, or a list.
    brokers: TEXT_OR_TEXTS, required;
    /// Of topics that are created. It bounds how long the cluster can be without a merger.
    retention: Duration, or "7d";
    // Leaves time to load a dead node's partitions within 10 s, so that its parts are not late.
    /// How long a merger may be silent before its partitions move. From 1s to 5m.
    session_timeout: Duration, or "8s";
    /// How long two nodes' lookups may have different rows before that is a problem in the status.
    lookup_rollout: Duration, or "5m";
    /// Where other nodes call this one. By default, the API listener's URL.
    advertise: Text;
    /// Of topics that are created. By default the number of brokers that are up, at most 3.
    replication: Integer(1, 15);
    /// What nodes show each other: 16 or more printable ASCII characters. By default one is made.
    token: Text;
};
