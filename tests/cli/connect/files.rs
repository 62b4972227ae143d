//! Files in folders and buckets.

mod buckets;
mod formats;
mod place;
mod reading;
mod suites;
