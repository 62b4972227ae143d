//! End-to-end tests of the real binary.
#![allow(clippy::unwrap_used, reason = "helpers of tests may panic, as tests do")]

mod check;
mod run;
mod run_publish;
mod run_totals;
mod support;
