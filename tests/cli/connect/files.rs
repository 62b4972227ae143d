//! Files in folders and buckets.

mod buckets;
mod clouds;
mod formats;
mod parts;
mod place;
mod reading;
mod suites;
