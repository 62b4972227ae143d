//! Queries of windows that have many sorted runs, or that change while they are read.

use std::sync::atomic::AtomicBool;

use bidtally_rollup::Csv;
use bidtally_rollup::query::{Clauses, FAN_IN_MAX, Limits, Query, QueryError, Scan};
use bidtally_state::StoredTotals;
use bidtally_state::manifest::WindowId;

use crate::*;

/// The rows of `by=site`, from whatever `fill` gives the scan.
fn rows(
    node: &Node,
    fill: impl FnOnce(&mut Scan) -> Result<(), QueryError>,
) -> Result<String, QueryError> {
    let clauses = Clauses { by: Some("site"), ..Clauses::default() };
    let query = Query::new(&node.window_store.plan().rollups[0], clauses)?;
    let (limits, stop) =
        (Limits { memory_bytes: 1 << 20, spill_bytes: 1 << 20 }, AtomicBool::new(false));
    let (mut scan, mut csv) =
        (Scan::new(&query, limits, &**node.window_store.segments(), &stop), vec![]);
    fill(&mut scan)?;
    scan.into_answer()?.write_csv(Csv::default(), &mut csv)?;
    Ok(String::from_utf8(csv).unwrap().replace("site,count\n", ""))
}

#[test]
fn a_window_is_read_whole_whatever_happens_to_its_pieces() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    let checkpoints = 2 * FAN_IN_MAX + 2;
    for checkpoint in 0..checkpoints {
        site.post(&mut node, [r#"{"site": "a"}"#, r#"{"site": "b"}"#][checkpoint % 2]);
        node.round(site.now).unwrap();
    }
    let totals = StoredTotals(node.window_store.clone());
    let id = WindowId { start: NOON, rollup: node.window_store.plan().rollups[0].id };
    let (listed, whole) = (totals.sorted_runs(id), format!("a,{0}\nb,{0}\n", checkpoints / 2));
    let from_list = |scan: &mut Scan| {
        let inputs = totals.open_window(scan, id, listed.clone())?;
        assert!(inputs.len() <= FAN_IN_MAX);
        scan.add_window(NOON, inputs)
    };
    assert_eq!(rows(&node, from_list).unwrap(), whole);
    assert_eq!(site.files_in("segments").len(), checkpoints, "a temporary file was left");

    while node.window_store.compact().unwrap() {}
    assert!(totals.sorted_runs(id).len() < FAN_IN_MAX);
    assert_eq!(rows(&node, from_list).unwrap(), whole);

    site.run_for(&mut node, 50 * HOUR, HOUR);
    assert_eq!(rows(&node, from_list).unwrap(), "");
    let after_expiry = rows(&node, |scan| {
        assert!(totals.feed(scan, Nanos::MIN..Nanos::MAX)? > NOON);
        Ok(())
    });
    assert_eq!(after_expiry.unwrap(), "");
}

#[test]
fn a_missing_piece_fails_the_query_and_is_named() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, r#"{"site": "a"}"#);
    node.round(site.now).unwrap();
    bidtally_store::Disk::remove(&site.disk, &site.files_in("segments")[0]).unwrap();
    let totals = StoredTotals(node.window_store.clone());
    let error = rows(&node, |scan| totals.feed(scan, NOON..NOON + 1).map(drop)).unwrap_err();
    assert!(error.to_string().contains(".seg is missing"), "{error}");
}
