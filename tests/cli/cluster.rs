//! Clusters of real nodes, on real Kafka brokers.

mod backup;
mod balancer;
#[cfg(feature = "postgres")]
mod faults;
#[allow(dead_code, unused_imports, reason = "until every test is written")]
pub mod harness;
mod joining;
mod joins;
mod keys;
mod ledger;
#[cfg(feature = "postgres")]
mod lookups;
mod mishaps;
mod monitoring;
mod moving;
mod ops;
mod query;
mod reload;
mod reports;
mod same_sinks;
mod sinks;
mod state;
mod windows;
