//! Queries at their limits, and the bytes of their parts.

use std::sync::atomic::AtomicBool;

use super::queries::{InMemory, NEVER, ROOMY, Stored, csv_of, feed, input, store};
use super::*;
use crate::query::{Clauses, Limits, Query, QueryError, ROWS_WITHOUT_LIMIT_MAX, Scan};

const MINUTE: Nanos = 60_000_000_000;
const VISITS: &str = r#"
    streams.visits.fields = { site = "uint", user = "uint" }
    [rollups.sites]
    stream = "visits"
    keys = ["site"]
    window = "1m"
    measures = { n = "count(*)", users = "count(DISTINCT user)", about = "approx_count_distinct(user)" }
"#;

/// From each visit's minute, site and user.
fn visits(visits: impl IntoIterator<Item = (u64, u64, u64)>) -> (Rollup, Stored) {
    let (plan, mut stored) = (plan_of(VISITS), Stored::new());
    let record = |(minute, site, user)| (minute as i64 * MINUTE, [site, user].map(Value::Uint));
    store(&count_records(&plan, visits.into_iter().map(record)), &plan.rollups[0], &mut stored);
    (plan.rollups[0].clone(), stored)
}

fn query(rollup: &Rollup, by: Option<&str>, order: &str, limit: Option<usize>) -> Query {
    Query::new(rollup, Clauses { by, order: Some(order), limit, ..Clauses::default() }).unwrap()
}

fn run(query: &Query, limits: Limits, stored: &Stored) -> Result<String, QueryError> {
    let spill = InMemory::default();
    let mut scan = Scan::new(query, limits, &spill, &NEVER);
    feed(&mut scan, stored)?;
    Ok(csv_of(scan)?.0)
}

#[track_caller]
fn assert_too_large<T: std::fmt::Debug>(outcome: Result<T, QueryError>, words: &str) {
    assert!(matches!(&outcome, Err(QueryError::TooLarge(it)) if it.contains(words)), "{outcome:?}");
}

#[test]
fn thousands_of_windows_merge_through_files_and_only_the_needed_ones_are_read() {
    let (rollup, stored) = visits((0..2500).flat_map(|at| [(at, 1, at % 7), (at, 2, at)]));
    let by_site = query(&rollup, Some("site"), "-users", None);
    let expected = "site,n,users,about\n2,2500,2500,2500\n1,2500,7,7\n";
    assert_eq!(run(&by_site, ROOMY, &stored).unwrap(), expected);
    assert_too_large(run(&by_site, Limits { spill_bytes: 4096, ..ROOMY }, &stored), "4KiB of temp");

    let (latest, spill) = (query(&rollup, None, "window_start desc", Some(3)), InMemory::default());
    let mut scan = Scan::new(&latest, ROOMY, &spill, &NEVER);
    assert_eq!(feed(&mut scan, &stored), Ok(2));
    assert!(csv_of(scan).unwrap().0.ends_with("\n1970-01-02T17:38:00Z,1,1,1,1\n"));
}

#[test]
fn large_sets_merge_to_what_one_count_of_them_gives() {
    let users = || (0..60_000).map(|visit| (visit, visit * 7 % 30_000));
    let (rollup, spread) = visits(users().map(|(visit, user)| (visit % 3, visit % 1001, user)));
    let (_, together) = visits(users().map(|(_, user)| (0, 0, user)));
    let total = query(&rollup, Some(""), "", None);
    let expected = run(&total, ROOMY, &together).unwrap();
    assert!(expected.starts_with("n,users,about\n60000,30000,"), "{expected}");
    assert_eq!(
        run(&total, Limits { memory_bytes: 256 << 10, ..ROOMY }, &spread).unwrap(),
        expected
    );
}

#[test]
fn each_limit_says_what_to_narrow() {
    let (rollup, stored) = visits((0..=ROWS_WITHOUT_LIMIT_MAX as u64).map(|site| (0, site, 0)));
    let small = Limits { memory_bytes: 64 << 10, ..ROOMY };
    assert_too_large(run(&query(&rollup, None, "", None), ROOMY, &stored), "set `limit`");
    assert_too_large(run(&query(&rollup, None, "", Some(5000)), small, &stored), "64KiB of memory");

    let (top, spill) = (query(&rollup, None, "n", Some(100)), InMemory::default());
    let mut scan = Scan::new(&top, small, &spill, &NEVER);
    feed(&mut scan, &stored).unwrap();
    assert_too_large(scan.into_part(1024), "over 1KiB; set a lower `limit`");

    let stop = AtomicBool::new(true);
    assert_eq!(feed(&mut Scan::new(&top, ROOMY, &spill, &stop), &stored), Err(QueryError::Stopped));
}

#[test]
fn parts_keep_their_bytes_and_a_damaged_one_is_refused() {
    let (rollup, stored) = visits([(0, 1, 5), (1, 1, 6), (1, 2, 5)]);
    let spill = InMemory::default();
    let best_rows = "01000000ed8ce73a4958546f00000000000000002d000080401f87eb000408ecfd130113011302\
                     13021302010308fe1302130213011301130102000000000000000000000000000000";
    let states = "01000000ed8ce73a4958546f00000000000000004200008034dd089900020712000101c2befc\
                  af0f02030001130500070c170df847580000020284fea1f409bec0dabb050703000113050901\
                  000605000000000000000000000000000000";
    for (by, pinned) in [("site", best_rows), ("window_start", states)] {
        let query = query(&rollup, Some(by), "-n", Some(1));
        let scan = || Scan::new(&query, ROOMY, &spill, &NEVER);
        let mut node = scan();
        feed(&mut node, &stored).unwrap();
        let part = node.into_part(usize::MAX).unwrap();
        assert_eq!(part.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), pinned);
        for place in 0..part.len() {
            let (mut damaged, mut joined) = (part.clone(), scan());
            damaged[place] ^= 1;
            let outcome = joined.add_part(input(&damaged)).and_then(|()| csv_of(joined));
            assert!(matches!(outcome, Err(QueryError::Failed(_))), "byte {place}: {outcome:?}");
        }
    }
}
