//! The ledger's place in the engine.

mod directory;
mod intake;
mod operator;
mod partition;
pub mod runs;
mod staged;
mod team;

use crate::shard;
pub use directory::Directory;
pub use intake::{ad_events, decoder_for, refusal};
pub use operator::LedgerOperator;
pub use partition::{MisroutedCampaign, all_misrouted_campaigns};

pub type Shard = shard::Shard<LedgerOperator>;
pub type Inline = shard::Inline<LedgerOperator>;

/// The books may be half changed, and only a restart can put them right.
pub fn unreadable(cause: std::io::Error) -> bidtally_state::Error {
    bidtally_state::Error::Fatal(format!("cannot read the ledger's books: {cause}"))
}
