//! Money, campaigns, holds, caps, pacing and attribution. It does no I/O and reads no clock.

mod pacing;
mod store;

pub use pacing::{Day, Pacer};
pub use store::{Store, Visit, expiry_of};
