//! Packed chunks. `read_every_way` also sends every other test's input through them.

use super::*;
use crate::{Chunk, Chunks};

fn packed(plan: &Plan, file: &str, from: u64) -> Vec<u8> {
    let mut chunks = Chunks::open(&plan.streams[0], &plan.limits, file.as_bytes(), 4096).unwrap();
    let mut chunk = Chunk::default();
    assert!(chunks.next(&mut chunk).unwrap());
    assert_eq!(chunks.offset(), file.len() as u64);
    chunks.body(&chunk, from)
}

#[test]
fn the_stored_form_stays_as_it_is() {
    let json = packed(&plan("", "a = 'uint'"), "{\"a\":1}", 0);
    assert_eq!(json, b"\0\0chunk 1 1 0 0 0\n{\"a\":1}");
    let csv = packed(&plan("format = 'csv'", "a = 'decimal'"), "b;a\nx;1,5\n", 0);
    assert_eq!(csv, b"\0\0chunk 2 1 2 10 3 1\nsep=;\nb;a\nx;1,5\n");
}

#[test]
fn a_body_may_start_inside_its_chunk() {
    let plan = plan("format = 'csv'", "a = 'uint'\nb = 'uint'");
    let read = "a,b\n1,2\nb,a\n4,3\n";
    let body = packed(&plan, &format!("{read}6,5\nx,7\n"), read.len() as u64);
    let outcome = read_message(&plan, &body).unwrap();
    check_outcome(&outcome, &["5,6"], &["6: b: expected uint"]);
}

#[test]
fn only_a_message_is_unpacked() {
    let plan = plan("", "a = 'uint'");
    let chunk = b"\0\0chunk 70 1 0 0 0\n{\"a\":1}\n{\"a\":true}";
    check_outcome(&read_message(&plan, chunk).unwrap(), &["1"], &["71: a: expected uint"]);
    // In a body or a file, the numbers are a broken record and do not set the line.
    check(&plan, chunk, &["1"], &["1: ", "3: a: expected uint"]);
    check_outcome(&read_message(&plan, b"{\"a\":2}").unwrap(), &["2"], &[]);
}

#[test]
fn a_malformed_one_is_refused() {
    let plan = plan("format = 'csv'", "a = 'uint'");
    for numbers in ["", "1 1 0 0 0", "1 1 2 99 0 0", "1 1 2 2 9 0", "1 1 2 2 0 1", "-1 1 1 0 0"] {
        let body = format!("\0\0chunk {numbers}\na\n1\n");
        assert!(read_message(&plan, body.as_bytes()).is_err());
    }
}
