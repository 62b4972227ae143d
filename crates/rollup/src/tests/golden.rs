//! The stored format does not change by accident: the golden segment is both written and read.
//!
//! A new format takes a new version and a new file, which `BIDTALLY_NEW_GOLDEN=1` creates.

use std::fs;

use bidtally_expr::Decimal;

use super::*;

pub const CONFIG: &str = "
[streams.s.fields]
u = 'uint'
i = 'int'
d = 'decimal'
s = 'string'
b = 'bool'
t = 'time'
device = 'uint'

[rollups.keys]
stream = 's'
keys = ['u', 'i', 'd', 's', 'b', 't']
measures.events = 'count(*)'
measures.total = 'sum(d)'
measures.first = 'min(s)'
measures.exact = 'count(DISTINCT device)'
measures.about = 'approx_count_distinct(device)'

[rollups.measures]
stream = 's'
keys = []
measures.events = 'count(*)'
measures.count_s = 'count(s)'
measures.sum_u = 'sum(u)'
measures.sum_i = 'sum(i)'
measures.sum_d = 'sum(d)'
measures.avg_i = 'avg(i)'
measures.avg_d = 'avg(d)'
measures.max_u = 'max(u)'
measures.min_i = 'min(i)'
measures.min_d = 'min(d)'
measures.max_s = 'max(s)'
measures.min_b = 'min(b)'
measures.max_t = 'max(t)'
measures.exact_s = 'count(DISTINCT s)'
measures.about_s = 'approx_count_distinct(s)'

[streams.crowd.fields]
device = 'uint'

[rollups.dense]
stream = 'crowd'
keys = []
measures.about = 'approx_count_distinct(device)'
";

const NOON: Nanos = 1_767_614_400_000_000_000;
const FIVE_PAST: Nanos = NOON + 300_000_000_000;

/// The rows of each section.
const EXPECTED: [&[&str]; 5] = [
    &[
        "0,-300,-0.5,,false,1970-01-01T00:00:00Z,1,-0.5,,1,1",
        "18446744073709551615,7,12345678901.000000001,né,true,2026-01-05T12:00:00Z,\
         2,24691357802.000000002,né,2,2",
    ],
    &[",,,,,,1,,,0,0"],
    &["3,3,36893488147419103230,-286,24691357801.500000002,-95.333333333,8230452600.500000001,\
       18446744073709551615,-300,-0.5,né,false,2026-01-05T12:00:00Z,2,2"],
    &["1,0,,,,,,,,,,,,0,0"],
    // An estimate of 10,000, from a sketch in its dense form.
    &["10038"],
];

pub fn tables(plan: &Arc<Plan>) -> Tables {
    use Value::{Bool, Int, String, Time, Uint};
    let decimal = |billionths| Value::Decimal(Decimal(billionths));
    let large = |device| {
        let price = decimal(12_345_678_901_000_000_001);
        [Uint(u64::MAX), Int(7), price, String("né"), Bool(true), Time(NOON), Uint(device)]
    };
    let small =
        [Uint(0), Int(-300), decimal(-500_000_000), String(""), Bool(false), Time(0), Uint(1)];
    let records =
        [(NOON, large(2)), (FIVE_PAST, [Value::Null; 7]), (NOON, small), (NOON, large(1))];
    let mut tables = count_records(plan, records);

    let crowd = &plan.streams[1];
    let mut batch = Batch::new(&crowd.layout);
    for device in 0..10_000 {
        let record = batch.push_row(0, 0);
        batch.set(&crowd.fields[0].column, record, Uint(device));
    }
    tables.count(1, &batch);
    tables
}

#[test]
fn the_golden_segment_is_written_and_read() {
    let plan = plan_of(CONFIG);
    let (written, sections) = segment_of(&tables(&plan));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/segment-v1.bin");
    if std::env::var_os("BIDTALLY_NEW_GOLDEN").is_some() && !path.exists() {
        fs::write(&path, &written).unwrap();
    }
    let golden = fs::read(&path).unwrap();
    assert_eq!(index_of(&golden).unwrap(), sections, "the format or a rollup's id has changed");
    assert!(written == golden, "the format has changed");

    assert_eq!(sections.len(), EXPECTED.len());
    for (section, expected) in sections.iter().zip(EXPECTED) {
        let rollup = plan.rollups.iter().find(|rollup| rollup.id == section.rollup).unwrap();
        assert_eq!(lines_of(rollup, &[bytes_of(&golden, section)]).unwrap(), expected);
    }
}
