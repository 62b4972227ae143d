//! Money, campaigns, holds, caps, pacing and attribution. It does no I/O and reads no clock.

mod pacing;
mod event;
mod intake;
mod price;
mod rows;
mod store;

pub use pacing::{Day, Pacer};
pub use event::{Event, Kind, Price, device_id};
pub use intake::{Intake, Unfit};
pub use rows::{Row, RowBatch};
pub use store::{Store, Visit, expiry_of};
