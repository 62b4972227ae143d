//! The HTTP client of commands, nodes, the load generator and tests.

pub mod http;
