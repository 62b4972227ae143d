//! Against Kafka.
