//! The sending side: generated traffic with its right counts, a load generator, and HTTP calls.

pub mod http;
pub mod load;
pub mod workload;

#[cfg(test)]
mod mock;
