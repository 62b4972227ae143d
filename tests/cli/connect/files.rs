//! Files in folders and buckets.

mod buckets;
mod formats;
mod parts;
mod place;
mod reading;
mod suites;
