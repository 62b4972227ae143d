//! One body takes a small multiple of `max_inflated`, and gives it back.
#![allow(unsafe_code, reason = "an allocator that counts")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;
use crate::{BodyError, Chunk, Chunks, Compression, Decoder, Inflater};

const MIB: usize = 1 << 20;
const LIMIT: usize = 8 * MIB;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn note(change: isize) {
    let (now, peak) = HELD.get();
    HELD.set((now + change, peak.max(now + change)));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

/// Checks the most that `work` allocates at once, in multiples of the limit, and what it keeps.
#[track_caller]
fn bounded<T>(multiple: usize, work: impl FnOnce() -> T) -> T {
    HELD.set((0, 0));
    let result = work();
    let (kept, peak) = HELD.get();
    assert!(peak <= (multiple * LIMIT + MIB) as isize, "{peak} bytes at the peak");
    assert!(kept <= 3 * MIB as isize, "{kept} bytes kept");
    result
}

fn limited(keys: &str, fields: &str) -> Plan {
    plan(keys, &format!("{fields}\n[server]\nmax_inflated = {LIMIT}"))
}

/// A body just under the limit.
fn filled(start: &str, piece: &str, end: &str) -> String {
    format!("{start}{}{end}", piece.repeat((LIMIT - 20_000) / piece.len()))
}

#[track_caller]
fn check_body(plan: &Plan, body: &str, multiple: usize, reason: &str) {
    let mut decoder = Decoder::new(plan, 0);
    let report = bounded(multiple, || decoder.body(body.as_bytes(), ORIGIN, &mut |_| {}).unwrap());
    assert!(report.rejects[0].reason.contains(reason), "{}", report.rejects[0].reason);
}

#[test]
fn a_body_that_inflates_to_gigabytes_is_refused() {
    let spaces = vec![b' '; 4 * MIB];
    let zstd = zstd::encode_all(&spaces[..], 1).unwrap();
    for (compression, member) in [(Compression::Gzip, gzip(&spaces)), (Compression::Zstd, zstd)] {
        let (bomb, mut inflater) = (member.repeat(1024), Inflater::default());
        let error = bounded(2, || {
            let error = inflater.inflate(compression, &bomb, LIMIT).unwrap_err();
            inflater.shrink();
            error
        });
        assert!(matches!(error, BodyError::TooLarge { bytes_max: LIMIT }));
    }
}

#[test]
fn long_values_deep_nesting_and_broken_lines() {
    let plan = limited("", "a = 'string'\n'u?p' = 'string'");
    check_body(&plan, &filled("{\"a\":\"", "xxxxxxx\\n", "\"}"), 2, "max_string");
    check_body(&plan, &filled("{\"u\":\"?p=", "x", "\\n\"}"), 4, "max_string");
    check_body(&plan, &filled("{\"x\":", "[", ""), 1, "broken JSON");
    check_body(&plan, &filled("", "{\"\":\n", ""), 4, "broken JSON");
    check_body(&limited("format = 'csv'", "a = 'uint'"), &filled("a,b\n", "x,", ""), 1, "columns");

    let (mut decoder, query) = (Decoder::new(&plan, 0), filled("a=", "x", ""));
    let report = bounded(2, || decoder.query(query.as_bytes(), ORIGIN, &mut |_| {}));
    assert_eq!(report.counts.rejected(), 1);
}

#[test]
fn short_elements_of_wide_rows() {
    let fields: String = (0..30).map(|index| format!("'a[].m{index}' = 'decimal'\n")).collect();
    check_body(&limited("", &fields), &filled("{\"a\":[", "0,", "0]}"), 4, "33825 elements");
}

#[test]
fn a_record_has_at_most_a_million_elements() {
    let plan = plan("", "'a[]' = 'uint'");
    let record = |elements: usize| format!("{{\"a\":[{}0]}}", "0,".repeat(elements - 1));
    let (body, mut rows) = (record(1_000_000) + &record(1_000_001), 0);
    let mut decoder = Decoder::new(&plan, 0);
    let report = decoder.body(body.as_bytes(), ORIGIN, &mut |batch| rows += batch.rows(1).len());
    assert_eq!(rows, 1_000_000);
    assert!(report.unwrap().rejects[0].reason.contains("more than 1000000 elements"));
}

#[test]
fn text_that_every_element_computes() {
    let fields = "s = 'string'\nn = { type = 'string', path = 'a[]' }
        both = { type = 'string', expr = 's || n', on_error = 'null' }";
    let body = format!("{{\"s\":\"{}\",\"a\":[{}0]}}", "x".repeat(8000), "0,".repeat(100_000));
    check_body(&limited("", fields), &body, 5, "bytes of text");
}

#[test]
fn a_file_with_an_endless_record() {
    let plan = limited("", "a = 'uint'");
    let (long, endless) = ("x".repeat(LIMIT * 9 / 16), "x".repeat(4 * LIMIT));
    let file = format!("{{\"x\":\"{endless}\n{{\"x\":\"{long}\"}}\n{{\"x\":\"{long}\"}}\n");
    let file = file + &"{}\n".repeat(LIMIT / 2);
    let stream = &plan.streams[0];
    let mut chunks = Chunks::open(stream, &plan.limits, file.as_bytes(), Chunks::BYTES).unwrap();
    let mut chunk = Chunk::default();
    let count = bounded(3, || {
        std::iter::from_fn(|| chunks.next(&mut chunk).unwrap().then_some(())).count()
    });
    assert!(count > 4);
}
