//! The HTTP client of commands, the load generator and tests.

pub mod http;
