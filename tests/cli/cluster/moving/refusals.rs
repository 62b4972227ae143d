//! Moves that are refused, after each of which the node still serves alone.

use bidtally_testbed::Port;
use serde_json::json;

use super::{alone, documented};
use crate::books::{LEDGER, impression};
use crate::cluster::harness::*;
use crate::support::finish;

#[test]
fn a_move_that_cannot_be_whole_is_refused_and_loses_nothing() {
    let cluster = Cluster::new(&format!("{LEDGER}events = true\nbatch_wait = '1h'\n"));
    let (mut a, mut late) = (cluster.node("a", BOTH), cluster.node("late", EDGE));
    let attempt = |node: &Node, arguments| finish(&mut node.command(arguments), b"");
    let lone = alone(&cluster, &a);
    lone.put("accounts/acme", json!({}));
    lone.put_campaign("c1", json!({}));
    lone.book([impression("a1", "1000")]);
    lone.kill();
    attempt(&a, "serve").exits(1).says(documented("a sink lacks"));
    alone(&cluster, &a).terminate();

    a.roles = MERGER;
    attempt(&a, "serve").exits(2).says(documented("only an edge can send its stored windows"));
    a.roles = BOTH;
    let closed = Port::reserve().unwrap();
    let mut command = a.command("serve");
    let config = cluster.folder.read("a.toml") + "timeout = '1s'\n";
    let nowhere = format!("'127.0.0.1:{}'", closed.number);
    cluster.folder.write("a.toml", config.replace(&format!("'{}'", cluster.brokers), &nowhere));
    finish(&mut command, b"").exits(1).says(documented("needs Kafka and the state store to be up"));
    assert!(!cluster.folder.path("state").exists());
    attempt(&a, "export books").exits(2).says("under `state_url`");
    attempt(&a, "import books").exits(2).says("with its first node");

    // The store fails half way, the node takes more on its own, and the move starts over.
    let obstacle = format!("state/{}/ledger-003", cluster.name);
    std::fs::create_dir_all(cluster.folder.path(&format!("{obstacle}/0000000000000002"))).unwrap();
    attempt(&a, "serve").exits(1).says("cannot save ledger-003");
    std::fs::remove_dir(cluster.folder.path(&format!("{obstacle}/0000000000000002"))).unwrap();
    let early = cluster.start("early", MERGER);
    assert!(early.log().contains("has not finished"), "{}", early.log());
    let lone = alone(&cluster, &a);
    lone.book([impression("a2", "1000")]);
    lone.terminate();
    a.start();
    cluster.wait_until_serving(&[&a, &early]);
    early.has_totals(json!({ "impressions": 2, "spend": "2" }));

    let lone = alone(&cluster, &late);
    lone.put("accounts/other", json!({}));
    lone.terminate();
    attempt(&late, "serve").exits(2).says(documented("has been started before"));
    alone(&cluster, &late).get("accounts/other");
    late.data_dir = "data-empty".into();
    alone(&cluster, &late).terminate();
    late.start();
    cluster.wait_until_serving(&[&a, &early, &late]);
    assert_eq!(late.get("accounts/acme")["spend"], "2");
}
