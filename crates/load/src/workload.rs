//! Seeded bid traffic, and an outside tally of the counts that it must produce.
//!
//! ```
//! use bidtally_load::workload::{Generator, Shape, Tally};
//!
//! let mut tally = Tally::default();
//! for request in Generator::new(Shape::Lean, 1).take(3) {
//!     assert!(request.zlib().len() < request.text.len());
//!     tally.add(&request.impressions);
//! }
//! assert_eq!(tally, Tally::of(Shape::Lean, 1, 3));
//! ```

mod ads;
mod auctions;
mod bodies;
mod generator;
mod render;
mod shape;
mod tally;
#[cfg(test)]
mod tests;
mod traffic;
mod yahoo;
mod zipf;

pub use ads::{AdTotals, AdTraffic};
pub use auctions::AuctionTraffic;
pub use bodies::{read_bodies, write_body, zlib};
pub use generator::{Generator, Request};
pub use shape::Shape;
pub use tally::{Rollup, Tally, csv_files};
pub use traffic::{Bid, IMPRESSIONS_PER_REQUEST, Impression};
pub use yahoo::{YahooTally, YahooTraffic};
