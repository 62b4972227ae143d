//! Chores: tests and benchmarks.
fn main() {}
