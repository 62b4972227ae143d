//! The engine's channels over Kafka, and its saved state in an object store.

pub mod state;
