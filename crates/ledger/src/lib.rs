//! Money, campaigns, holds, caps, pacing and attribution. It does no I/O and reads no clock.

mod pacing;
mod event;
mod intake;
mod price;
mod rows;
mod api;
mod books;
mod memory_store;
mod records;
mod state;
mod store;

pub use pacing::{Day, Pacer};
pub use event::{Event, Kind, Price, device_id};
pub use intake::{Intake, Unfit};
pub use rows::{Row, RowBatch};
pub use store::{Store, Visit, expiry_of};
pub use api::*;
pub use books::{Books, Rows, Time};
pub use memory_store::MemoryStore;
pub use records::Checkpoint;
pub use records::key::MARK_KEY;
