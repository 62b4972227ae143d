//! What the targets share: the decoder's own test helpers, and plans to read with.

#[path = "../../crates/decode/src/json/tests/oracle.rs"]
pub mod oracle;
#[path = "../../crates/decode/src/testing.rs"]
pub mod testing;

use std::sync::LazyLock;

// The two files above look for these at the root of their crate.
use bidtally_decode::{BodyError, Cause, Chunk, Chunks, Decoded, Decoder, Note, Origin, Report};
use bidtally_plan::Plan;

/// Overlapping paths of every kind. Short names are easy for the fuzzer to find.
pub static JSON: LazyLock<Plan> = LazyLock::new(|| {
    let fields = "
        n = 'uint'
        s = 'string'
        t = 'time'
        a = { type = 'int', on_error = 'null' }
        'a.n' = 'decimal'
        'a.a.s' = 'string'
        'a[].n' = 'uint'
        'a[].a[]' = { type = 'string', on_error = 'null' }
        'a[1].s' = 'bool'
        'e[].n' = 'int'
        [server]
        max_depth = 6";
    testing::plan("", fields)
});

/// One array of flat objects, which the quick readers take.
pub static ARRAYS: LazyLock<Plan> = LazyLock::new(|| {
    let fields = "
        'v[].a' = 'uint'
        'v[].b' = 'int'
        'v[].c' = { type = 'uint', on_error = 'null' }
        'v[].d' = 'uint'
        'v[].s' = 'string'";
    testing::plan("", fields)
});

/// CSV with a header, with none, and with no quoting.
pub static CSV: LazyLock<[Plan; 3]> = LazyLock::new(|| {
    ["format = 'csv'", "format = 'csv'\ncolumns = ['s', 'n']", "format = 'csv'\nquotes = false"]
        .map(|keys| testing::plan(keys, "s = 'string'\nn = 'decimal'"))
});
