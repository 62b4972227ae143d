//! The sending side: the log shipper, generated traffic, a load generator, and HTTP calls.

pub mod http;
pub mod load;
#[cfg(feature = "zmq")]
pub mod ship;
pub mod workload;

#[cfg(test)]
mod mock;
