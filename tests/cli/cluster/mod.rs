//! Clusters of real nodes, on real Kafka brokers.

#[allow(dead_code, unused_imports, reason = "until every test is written")]
mod harness;
mod ledger;
