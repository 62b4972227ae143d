//! The ledger's place in the engine.

mod directory;
mod events;
mod inline;
mod intake;
mod record;
pub mod routing;
pub mod runs;
mod shard;

pub use directory::Directory;
pub use events::{Events, SLICE_BYTES};
pub use inline::Inline;
pub use intake::decoder_for;
pub use record::{Kind, Mark, Record};
pub use shard::{Job, MisroutedCampaign, Priority, Shard, all_misrouted_campaigns};

/// The books may be half changed, and only a restart can put them right.
pub fn unreadable(cause: std::io::Error) -> bidtally_state::Error {
    bidtally_state::Error::Fatal(format!("cannot read the ledger's books: {cause}"))
}
