//! Sources and sinks, each against a real server.

#[cfg(feature = "aerospike")]
mod aerospike;
mod backfills;
#[cfg(any(feature = "aerospike", feature = "redis"))]
mod bidders;
mod files;
mod folder;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
mod mock;
#[cfg(feature = "mysql")]
mod mysql;
#[allow(dead_code, reason = "each set of features uses its own part")]
mod parts;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "zmq")]
mod ship;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod sql;
#[cfg(any(feature = "kafka", feature = "kinesis", feature = "postgres"))]
mod streaming;
#[allow(dead_code, unused_imports, reason = "each set of features uses its own part")]
mod suite;
