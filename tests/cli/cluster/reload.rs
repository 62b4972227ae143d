//! A cluster takes up a new plan, one SIGHUP at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::harness::*;
use crate::completeness::{ADDED, DATED, HIT, NEXT_DAY, complete_from};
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
    assert!(edge.hang_up().unwrap().contains(
        "`slots` with another meaning: its `where` is defined differently, the key `site` is new;"
    ));
    edge.post("hits", r#"{"site": "c"}"#).gives(200);
    edge.flush();
    assert_eq!(cluster.totals("sites")[2], "c,1");
    [a, b, edge].iter_mut().for_each(Node::stop);
}

#[test]
fn a_window_is_not_complete_if_any_edge_took_its_records_without_the_rollup() {
    let cluster = Cluster::new(DATED);
    let (mut a, mut edge) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&a, &edge]);
    // The events of all parts of a day, and how many of its parts are complete.
    let coverage = |rollup: &str, day: &str| {
        let mut parts = cluster.manifests(rollup);
        parts.retain(|part| part["window_start"] == format!("2026-01-{day}T00:00:00Z"));
        let events: u64 = parts.iter().map(|part| part["events"].as_u64().unwrap()).sum();
        (events, parts.iter().filter(|part| part["complete"] == true).count())
    };
    edge.post("hits", HIT.repeat(301)).gives(200);
    edge.flush();
    a.plan += ADDED;
    a.command("serve");
    assert_eq!(a.hang_up(), None);
    cluster.wait_until_serving(&[&a, &edge]);
    a.post("hits", format!("{HIT}{NEXT_DAY}")).gives(200);
    a.flush();
    assert_eq!([coverage("sites", "05"), coverage("added", "05")], [(302, 4), (1, 0)]);
    assert_eq!(coverage("added", "06"), (1, 4));
    assert_eq!(complete_from(&a, "added"), "2026-01-06T00:00:00Z");

    edge.post("hits", NEXT_DAY).gives(200);
    edge.flush();
    assert_eq!([coverage("sites", "06"), coverage("added", "06")], [(2, 4), (1, 0)]);
    edge.stop();
    a.restart();
    cluster.wait_until_serving(&[&a]);
    assert_eq!(complete_from(&a, "added"), "2026-01-07T00:00:00Z");
    assert_eq!(complete_from(&a, "sites"), "1970-01-01T00:00:00Z");
}
