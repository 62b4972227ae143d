//! Rows that the CSV reader finds no fault with are the rows that the `csv` crate reads.
#![no_main]

use std::sync::LazyLock;

use bidtally_fuzz::{CSV, testing};
use bidtally_plan::Plan;

static STRINGS: LazyLock<Plan> = LazyLock::new(|| {
    testing::plan(
        "format = 'csv'\ndelimiter = ','\nnulls = []",
        "left = 'string'\nright = 'string'",
    )
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for plan in &*CSV {
        let _ = testing::read_every_way(plan, data, &[]);
    }

    // The two differ on purpose over lone carriage returns, padded quotes and byte-order marks.
    let Ok(text) = str::from_utf8(data) else { return };
    if text.replace("\r\n", "").contains(['\r', '\u{feff}'])
        || text.contains(" \"")
        || text.contains("\" ")
    {
        return;
    }
    let file = format!("left,right\n{text}");
    let outcome = testing::read_every_way(&STRINGS, file.as_bytes(), &[]).expect("it has a header");
    if outcome.report.counts.rejected() > 0 || text.to_lowercase().contains("right") {
        return;
    }
    let reader = csv::ReaderBuilder::new().flexible(true).from_reader(file.as_bytes());
    let rows = reader.into_records().map(|row| row.expect("it is UTF-8"));
    let rows = rows.filter(|row| !row.as_slice().trim_ascii().is_empty());
    let expected: Vec<_> = rows.map(|row| Vec::from_iter(&row).join(",")).collect();
    assert_eq!(outcome.records, expected);
});
