//! Against Kinesis.
