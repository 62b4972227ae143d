//! The ledger's place in the engine.

mod disk_store;
mod events;
mod inline;
mod intake;
mod record;
mod shard;

pub use disk_store::DiskStore;
pub(crate) use events::{Events, SLICE_BYTES};
pub(crate) use inline::Inline;
pub use intake::decoder_for;
pub(crate) use record::{Kind, Mark, Record};
pub(crate) use shard::{Job, Priority, Shard, Stray, all_strays};

/// The books may be half changed, and only a restart can put them right.
pub(crate) fn unreadable(cause: std::io::Error) -> crate::Error {
    crate::Error::Fatal(format!("cannot read the ledger's books: {cause}"))
}
