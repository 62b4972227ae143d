//! What the engine asks of sources and sinks, and what passes between them.
//!
//! A connector implements [`Source`] or [`Sink`], and needs nothing else of the engine.

pub mod delivery;
mod feeds;
mod holder;
mod objects;
mod sink;
mod source;

pub use delivery::Delivery;
pub use feeds::{BookRows, CapOwner, DeviceCount, DeviceRow, EventBatch, EventColumn, EventMark};
pub use holder::{Holder, RUN_PREFIX, Weight};
pub use objects::Objects;
pub use sink::{
    GROUP_BYTES_MAX, GROUP_MIN, NamedSink, Part, Presence, Revision, Sink, SinkError, Stamp,
    Target, Wants,
};
pub use source::{Inlet, Lag, NamedSource, Placement, Positions, Source, SourceError};
