//! The records of de-duplication and joins: how they are packed, judged and turned into rows.
//!
//! An [`Outlet`] packs what later steps read of each record, under the hash of its key, into
//! [`Bundles`]. Whoever has gathered and sorted those judges each key's records with [`Copies`],
//! and hands the ones that count to an [`Emitter`]. Nothing here reads a clock or a file, so `run`,
//! a lone node and a cluster share all of it.

mod bundle;
mod cells;
mod copies;
mod emitter;
mod outlet;
mod row_ids;
mod shape;

pub use bidtally_state::keyed::Record;
pub use bundle::{Bundle, Bundles, Dealer};
pub use copies::Copies;
pub use emitter::{Emitted, Emitter, Setting};
pub use outlet::{Outlets, own_time};
pub use row_ids::RowIds;
pub use shape::{Address, shape_to_remember};

/// The error for records that no release of ours packed.
pub fn malformed() -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, "a keyed record is malformed")
}
