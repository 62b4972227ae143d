//! Counts that a shard takes back reach the mergers.

use super::harness::*;
use crate::ledger_reports::{REPORTS, take_back_and_move};

#[test]
fn a_published_day_loses_a_reversed_install_and_follows_one_that_moves() {
    let cluster = Cluster::new(REPORTS);
    let nodes = ["a", "b"].map(|name| cluster.start(name, BOTH));
    cluster.wait_until_serving(&nodes.each_ref());
    take_back_and_move(&nodes[0], &|expected| {
        eventually("the day is published", || {
            nodes[0].flush();
            let rows = cluster.try_rows("days")?;
            if rows == expected { Ok(()) } else { Err(rows.join(" ")) }
        })
    });
}
