//! A cluster takes up a new plan, one SIGHUP at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::harness::*;
use crate::reload::SetOnDrop;
use crate::serve_wire::{Wire, post_head};
use crate::server::{Expect, HITS};

#[test]
fn nodes_gain_a_rollup_while_a_sender_keeps_its_connection() {
    const HIT: &str = r#"{"site": "a", "slot": 7}"#;
    let cluster = Cluster::new(HITS);
    let (mut a, mut b) = (cluster.start("a", BOTH), cluster.start("b", BOTH));
    cluster.wait_until_serving(&[&a, &b]);
    let (is_done, mut wire) = (AtomicBool::new(false), Wire::open(&a.ingest));
    let sent = thread::scope(|scope| {
        let end = SetOnDrop(&is_done);
        let sender = scope.spawn(|| {
            let turns = (0..1_000_000).take_while(|_| !is_done.load(Relaxed));
            let send = |_: &u32| wire.send(post_head(HIT.len(), "") + HIT).expect(200, "accepted");
            turns.inspect(send).count()
        });
        for node in [&mut b, &mut a] {
            node.plan += "[rollups.slots]\nstream = 'hits'\nkeys = ['slot']\nwhere = 'slot = 8'\n";
            node.command("serve");
            assert_eq!(node.hang_up(), None);
        }
        cluster.wait_until_serving(&[&a, &b]);
        drop(end);
        sender.join().unwrap()
    });

    b.post("hits", r#"{"site": "b", "slot": 8}"#).gives(200);
    a.flush();
    b.flush();
    assert_eq!(cluster.totals("sites"), [format!("a,{sent}"), "b,1".into()]);
    assert_eq!(cluster.totals("slots"), ["8,1"]);

    // Only the cluster knows that this is wrong, so the node has left before it finds out.
    let mut edge = cluster.node("c", EDGE);
    edge.start();
    edge.plan += "[rollups.slots]\nstream = 'hits'\nkeys = ['site', 'slot']\n";
    edge.command("serve");
    assert!(edge.hang_up().unwrap().contains("slots"));
    edge.post("hits", r#"{"site": "c"}"#).gives(200);
    edge.flush();
    assert_eq!(cluster.totals("sites")[2], "c,1");
    [a, b, edge].iter_mut().for_each(Node::stop);
}
