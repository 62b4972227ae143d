//! Money, campaigns, holds, caps, pacing and attribution. It does no I/O and reads no clock.

mod store;

pub use store::{Store, Visit, expiry_of};
