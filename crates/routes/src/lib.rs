//! What the API's routes read, do and answer, apart from the listener that serves them.
//!
//! The ledger's routes are written once, against [`ledger::Ledger`]. Its local form is here, and
//! `cluster` has the sharded one.

pub mod input;
pub mod ledger;
pub mod receipt;
pub mod reply;
