//! The ledger's place in the engine.

mod disk_store;
mod inline;
mod intake;
mod record;
mod shard;

pub use disk_store::DiskStore;
pub(crate) use inline::Inline;
pub use intake::decoder_for;
pub(crate) use record::{Kind, Mark, Record};
pub(crate) use shard::{Events, Job, Shard, Stray};

/// The books may be half changed, and only a restart can put them right.
pub(crate) fn unreadable(cause: std::io::Error) -> crate::Error {
    crate::Error::Fatal(format!("cannot read the ledger's books: {cause}"))
}
