//! Sliding windows, steps and zeros across a cluster's partitions.

use super::harness::*;
use crate::query::path_of;
use crate::server::{Expect, Server, folder_for};
use crate::windows::{hits, lines, rows, sliding_plan, tally};

#[test]
fn sliding_windows_and_steps_come_out_as_on_a_lone_node() {
    let plan = sliding_plan(4);
    let folder = folder_for(&plan, "");
    let (lone, cluster) = (Server::start(&folder), Cluster::new(&plan));
    let (a, b) = (cluster.start("a", BOTH), cluster.start("b", BOTH));
    cluster.wait_until_serving(&[&a, &b]);
    let mut all = Vec::new();
    for (node, late) in [(&a, hits(1, 8)), (&b, hits(2, 1))] {
        lone.post("hits", lines(&late)).gives(200);
        node.post("hits", lines(&late)).gives(200);
        node.flush();
        all.extend(late);
        let mut published = cluster.rows("sites");
        published.sort();
        assert_eq!(published, tally(&all, 4));
    }
    for parameters in [
        "order=-hits&limit=9",
        "by=site",
        "by=window_start&step=1mo&timezone=Asia/Kolkata",
        "step=5m&per=site&where=hits > 8",
        "fill=true&from=2026-01-05 12:05&to=2026-01-05 12:15&order=hits&limit=20",
        "fill=true&by=site&from=2026-01-06&to=2026-01-07&where=hits = 0",
    ] {
        let expected = rows(&lone, "sites", parameters);
        assert!(!expected.is_empty(), "{parameters}");
        for node in [&a, &b] {
            // An answer has no zeros while an edge is waited for, as any may be on a busy machine.
            eventually(parameters, || {
                let path = path_of("sites", &format!("{parameters}&format=csv"));
                let text = node.api("GET", &path).gives(200).text().to_string();
                if text.lines().skip(1).eq(&expected) { Ok(()) } else { Err(text) }
            });
        }
    }
}
