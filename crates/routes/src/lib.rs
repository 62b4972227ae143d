//! What the API's routes read, do and answer, apart from the listener that serves them.
//!
//! They are written once, against [`ledger::Ledger`] and [`totals::Totals`]. The local forms of
//! those are here, and `cluster` has the sharded ones.

pub mod input;
pub mod ledger;
pub mod receipt;
pub mod reply;
pub mod totals;
