//! The load generator and API calls.
