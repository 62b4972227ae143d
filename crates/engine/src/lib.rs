//! Workers, the merger, publishing and recovery.
//!
//! Workers, the merger and publishers are synchronous, and are handed the time, the disk and their
//! seeds. [`Engine`] drives them on real threads, and the tests drive them on one. [`run`] counts
//! files, with no journal.

mod budget;
mod catalog;
mod counter;
mod driver;
mod entry;
mod error;
mod folder;
mod keys;
pub mod ledger;
mod machine;
mod merger;
mod publisher;
mod recovery;
mod request;
pub mod run;
mod segments;
mod sink;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use driver::{
    Engine, FlushError, Ingest, KeptReject, LedgerError, LedgerHandle, RollupStatus, Setup,
    SinkStatus, Status, StreamStatus, WorkerHandle, random_seed,
};
pub use error::Error;
pub use machine::{default_memory_limit, default_threads};
pub use recovery::{Loss, export, import, repair};
pub use request::{Payload, Receipt, Refusal, Request};
pub use sink::{NamedSink, Revision, Sink, SinkError, Target};

/// A release build aborts on a panic, so poison is seen only by a test that has already failed.
fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
