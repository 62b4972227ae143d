//! The JSON reader agrees with `serde_json`, on every kernel.
#![no_main]

use bidtally_fuzz::{JSON, oracle, testing};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The spaces keep it from passing for another encoding, and let the quick readers reach its end.
    let body = [b"  ", data, &[b' '; 128][..data.len() % 2 * 128]].concat();
    let outcome = testing::read_every_way(&JSON, &body, &[]).expect("it is UTF-8 or broken");
    oracle::check(&JSON, &body, &outcome);
});
