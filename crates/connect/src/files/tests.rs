//! Tests of the `files` sink, on a simulated disk.
