//! What a data folder holds: the manifest, stored windows, the outbox, idempotency keys, and the
//! state of de-duplication and joins.
//!
//! [`window_store::WindowStore`] is the way in, and one write to the [`manifest`] commits any
//! change. Nothing here starts a thread or reads a clock.
#![allow(missing_docs, reason = "items are public only for the engine, and many names say all")]

mod backup;
pub mod checkpoint;
mod error;
pub mod folder;
pub mod idempotency;
pub mod inbox;
pub mod keyed;
pub mod loss;
pub mod manifest;
pub mod outbox;
mod query;
pub mod repair;
pub mod segments;
pub mod window_store;

pub use backup::{Backup, BackupError, Destination, UnpackError, Unpacked};
pub use error::Error;
pub use query::StoredTotals;
pub use window_store::{Held, HeldWindows, Release};
