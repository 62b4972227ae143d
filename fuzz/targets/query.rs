//! A query string is exactly one record, and reads the same inside a URL.
#![no_main]

use std::sync::LazyLock;

use bidtally_fuzz::{JSON, testing};
use bidtally_plan::Plan;

static PLAIN: LazyLock<Plan> = LazyLock::new(|| testing::plan("", "p = 'string'"));
static IN_URL: LazyLock<Plan> = LazyLock::new(|| testing::plan("", "'u?p' = 'string'"));

libfuzzer_sys::fuzz_target!(|query: &[u8]| {
    let counts = testing::read_query(&JSON, query).report.counts;
    assert_eq!(counts.accepted + counts.rejected(), 1);

    let escaped: String = query.iter().map(|byte| format!("%{byte:02x}")).collect();
    let in_url = testing::read_query(&IN_URL, format!("u=/?{escaped}").as_bytes());
    if !query.contains(&b'#') && memchr::memmem::find(query, b" HTTP/").is_none() {
        assert_eq!(in_url.records, testing::read_query(&PLAIN, query).records);
    }
});
