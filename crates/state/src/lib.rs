//! What a data folder holds: the catalog, stored windows, the outbox and idempotency keys.
//!
//! [`merger::Merger`] is the way in, and one write to the [`catalog`] commits any change. Nothing
//! here starts a thread or reads a clock.
#![allow(missing_docs, reason = "items are public only for the engine, and many names say all")]

mod backup;
pub mod catalog;
pub mod cut;
mod error;
pub mod folder;
pub mod inbox;
pub mod keys;
pub mod merger;
pub mod outbox;
mod query;
pub mod segments;

pub use backup::{Backup, BackupError, Destination, UnpackError, Unpacked};
pub use error::Error;
pub use merger::{Held, HeldWindows, Release};
pub use query::StoredTotals;
