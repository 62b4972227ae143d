//! What the books remember, each part with its stored form.

pub mod account;
pub mod asks;
pub mod auction;
pub mod calendar;
pub mod campaign;
pub mod claim;
pub mod device;
pub mod forecast;
pub mod head;
pub mod holds;
pub mod prospects;
pub mod released;
pub mod roster;
pub mod sale;
pub mod tally;
pub mod touch_history;
pub mod uniques;
pub mod usage;
pub mod waiting;
