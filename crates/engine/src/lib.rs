//! Takes records in, counts and books them, and publishes the totals.
//!
//! Workers, the ledger's shard and publishers are synchronous, and are handed the time, the disk and
//! their seeds. [`Engine`] drives them on real threads. The modules are public so that a cluster's
//! partitions, `run` and the simulation can drive the same parts.
#![allow(
    missing_docs,
    reason = "the parts are public only for those three, and many names say all"
)]

pub mod budget;
pub mod counter;
pub mod driver;
mod entry;
pub mod keyed;
pub mod ledger;
pub mod publisher;
pub mod recovery;
mod request;
pub mod rounds;
pub mod shard;
pub mod worker;

pub use driver::queries::Queries;
pub use driver::{
    DiskStatus, Engine, FlushError, Ingest, KeptReject, KeyedStatus, LedgerError, LedgerHandle,
    LookupStatus, Reloads, Resend, Resent, Role, RollupStatus, Setup, SinkStatus, SourceHandle,
    SourceStatus, Status, StreamStatus, Subject, WorkerHandle, await_fatal_error,
};
pub use recovery::{Loss, export, import, repair};
pub use request::{Payload, Receipt, Refusal, Request};
