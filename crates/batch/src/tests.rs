//! Runs under budgets far smaller than a config allows, so that every level of merging is used.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::*;

const CONFIG: &str = r#"
    [streams.views]
    time = "at"
    fields = { at = "time", site = "uint", person = "uint" }

    [rollups.sites]
    stream = "views"
    keys = ["site"]
    window = "1s"
    measures = { views = "count(*)", people = "count(DISTINCT person)" }

    [rollups.all]
    stream = "views"
    keys = []
    window = "1s"
"#;
const START_SECONDS: i64 = 1_767_614_400;
const SECOND: i64 = 1_000_000_000;

/// By rollup, window and key, the measures.
type Rows = Vec<((usize, Nanos, Vec<String>), Vec<u64>)>;

/// Writes files of records in no order over 2,000 windows, and returns their totals.
fn generate(folder: &std::path::Path, files: usize) -> (Vec<Input>, Rows) {
    let mut random = fastrand::Rng::with_seed(5);
    let mut people: BTreeMap<(Nanos, u8), Vec<u8>> = BTreeMap::new();
    let mut inputs = Vec::new();
    for file in 0..files {
        let mut text = String::new();
        for _ in 0..40_000 / files {
            let at = START_SECONDS + random.i64(0..2_000);
            let (site, person) = (random.u8(0..4), random.u8(0..9));
            writeln!(text, r#"{{"at": {at}, "site": {site}, "person": {person}}}"#).unwrap();
            people.entry((at * SECOND, site)).or_default().push(person);
        }
        let path = folder.join(format!("{file}.json"));
        std::fs::write(&path, text).unwrap();
        inputs.push(Input { stream: 0, path: Some(path) });
    }

    let mut rows: BTreeMap<_, Vec<u64>> = BTreeMap::new();
    for ((window, site), mut seen) in people {
        let views = seen.len() as u64;
        seen.sort_unstable();
        seen.dedup();
        rows.insert((0, window, vec![site.to_string()]), vec![views, seen.len() as u64]);
        rows.entry((1, window, vec![])).or_insert(vec![0])[0] += views;
    }
    (inputs, rows.into_iter().collect())
}

fn rows_of(counted: &Counted) -> Rows {
    let mut rows = Vec::new();
    for window in counted.windows().map(Result::unwrap) {
        let mut totals = window.totals();
        while let Some(row) = totals.next_row().unwrap() {
            let keys = row.keys().map(|key| key.to_string()).collect();
            let measures = row.measures().map(|total| match total {
                bidtally_rollup::Total::Count(count) => count,
                other => panic!("{other:?} is no count"),
            });
            rows.push(((window.rollup_index, window.start, keys), measures.collect()));
        }
    }
    rows
}

#[test]
fn totals_are_exact_under_any_budget() {
    let plan = Arc::new(Plan::from_stored(CONFIG).unwrap());
    for (files, threads, share_bytes, fan_in) in
        [(1, 1, 0, 2), (1, 3, 300_000, 3), (7, 4, 0, 4), (5, 9, 1 << 30, 2), (2, 2, 1 << 30, 256)]
    {
        let folder = tempfile::tempdir().unwrap();
        let (inputs, expected) = generate(folder.path(), files);
        let (arrival, temp_folder) = ((START_SECONDS + 2_000) * SECOND, folder.path().to_owned());
        let options = Options {
            threads,
            memory_limit: 0,
            arrival,
            temp_folder,
            backfill: Backfill::default(),
        };
        let budget = Budget { threads, share_bytes, fan_in, books_bytes: 0, keyed_bytes: 0 };
        let bytes_read = AtomicU64::new(0);
        let counted = count_within(budget, plan.clone(), &inputs, &options, &bytes_read).unwrap();

        assert!(rows_of(&counted) == expected, "{budget:?}");
        assert!(counted.spills.len() <= fan_in);
        let sizes = inputs.iter().map(|input| input.size().unwrap().unwrap());
        assert_eq!(bytes_read.into_inner(), sizes.sum::<u64>());
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), files, "a spill has a name");
    }
}

#[test]
fn a_budget_stays_within_the_limit() {
    for limit in [16 << 20, 100 << 20, 512 << 20, 1 << 40] {
        for threads in [1, 2, 64, 1024] {
            let budget = Budget::new(threads, limit, false, false);
            assert!((1..=threads).contains(&budget.threads), "{budget:?}");
            assert!(budget.share_bytes >= 2 << 20 && budget.fan_in >= 16, "{budget:?}");
            assert!(((budget.threads * budget.share_bytes) as u64) < limit, "{budget:?}");
        }
    }
}
