//! Workers, the merger, publishing and recovery.

mod sink;

pub use sink::{NamedSink, Revision, Sink, SinkError, Target};
