//! Backups are a lone node's.

use super::harness::*;
use crate::server::HITS;

#[test]
fn a_node_of_a_cluster_refuses_a_backup() {
    let cluster = Cluster::new(HITS);
    let node = cluster.start("a", BOTH);
    let refused =
        cluster.folder.bidtally(&format!("backup --api http://{} copy", node.api_address()));
    refused.exits(1).says("part of a cluster").says("`state_url`");
    assert!(!cluster.folder.path("copy").exists());
}
