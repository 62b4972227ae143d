//! Workers, the merger, publishing and recovery.
//!
//! Workers, the merger and publishers are synchronous, and are handed the time, the disk and their
//! seeds. [`Engine`] drives them on real threads, and the tests drive them on one. [`run`] counts
//! files, with no journal.

mod backup;
mod budget;
mod catalog;
pub mod cluster;
mod counter;
mod delivery;
mod driver;
mod entry;
mod error;
mod feeds;
mod folder;
mod holder;
mod keys;
pub mod ledger;
mod machine;
mod merger;
mod outbox;
mod publisher;
mod query;
mod recovery;
mod request;
pub mod run;
mod segments;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backup::{Backup, BackupError, Destination, UnpackError, Unpacked};
pub use delivery::Delivery;
pub use driver::queries::Queries;
pub use driver::{
    DiskStatus, Engine, FlushError, Ingest, KeptReject, LedgerError, LedgerHandle, LookupStatus,
    Reloads, Resend, Resent, RollupStatus, Setup, SinkStatus, SourceHandle, SourceStatus, Status,
    StreamStatus, Subject, WorkerHandle, random_seed,
};
pub use error::Error;
pub use feeds::{BookRows, CapOwner, DeviceCount, DeviceRow, EventBatch, EventColumn, EventMark};
pub use holder::{Holder, RUN_PREFIX, Weight};
pub use machine::{default_memory_limit, default_threads};
pub use merger::{Held, HeldWindows, Release};
pub use query::StoredTotals;
pub use recovery::{Loss, export, import, repair};
pub use request::{Payload, Receipt, Refusal, Request};
pub use sink::{NamedSink, Part, Presence, Revision, Sink, SinkError, Stamp, Target, Wants};
pub use source::{Inlet, Lag, NamedSource, Placement, Positions, Source, SourceError};

/// A release build aborts on a panic, so poison is seen only by a test that has already failed.
fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
