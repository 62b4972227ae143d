//! What the books remember, each part with its stored form.

pub mod account;
pub mod auction;
pub mod calendar;
pub mod campaign;
pub mod device;
pub mod head;
pub mod holds;
pub mod roster;
pub mod tally;
pub mod trail;
pub mod uniques;
pub mod waiting;
