//! What a cluster does when its operator deletes or restores saved state, or changes a node.

use std::fs;
use std::process::Command;

use bidtally_testbed::Brokers;
use serde_json::json;

use super::harness::*;
use crate::books::{LEDGER, assert_has, impression};
use crate::server::{Expect, HITS};
use crate::support::finish;

#[test]
fn deleted_files_are_saved_again_and_a_shard_whose_state_was_put_back_stops() {
    let mut cluster = Cluster::new(LEDGER);
    cluster.partitions = 1;
    let mut a = cluster.start("a", BOTH);
    let shard = cluster.folder.path(&format!("state/{}/ledger-000", cluster.name));
    let copy = cluster.folder.path("copy");
    let book = |node: &Node, auction| {
        node.post("events", impression(auction, "1000").to_string()).gives(200);
        node.flush();
    };
    let assert_spend = |node: &Node, spend| {
        let account = json_of(&node.api("GET", "/v1/accounts/acme")).unwrap();
        assert_has(&account, json!({ "spend": spend }));
    };
    cluster.wait_until_serving(&[&a]);
    a.put("accounts/acme", json!({}));
    a.put("campaigns/c1", json!({"account": "acme"}));
    book(&a, 1);
    fs::remove_dir_all(shard.join("files")).unwrap();
    a.stop();
    assert!(Command::new("cp").arg("-a").args([&shard, &copy]).status().unwrap().success());
    a.start();
    cluster.wait_until_serving(&[&a]);
    book(&a, 2);
    assert_spend(&a, "2");
    a.flush();
    let published = cluster.rows("spend");

    // First with no state at all, and then with the older copy.
    for has_copy in [false, true] {
        a.stop();
        fs::remove_dir_all(&shard).unwrap();
        if has_copy {
            fs::rename(&copy, &shard).unwrap();
        }
        // Stopping must save nothing that would let the next start pass.
        for start in 0..2 {
            if start > 0 {
                a.stop();
            }
            a.start();
            eventually("the shard stops", || {
                let errors =
                    a.member().partitions.remove("ledger-000").map(|it| it.errors.concat());
                let has_said =
                    errors.as_ref().is_some_and(|it| it.contains("saved state is older"));
                has_said.then_some(()).ok_or(format!("{errors:?}"))
            });
        }
        assert_eq!(cluster.rows("spend"), published);
    }
    a.keys = "on_loss = 'skip'".into();
    a.restart();
    cluster.wait_until_serving(&[&a]);
    assert_spend(&a, "2");
}

#[test]
fn an_edge_refuses_records_at_its_backlog_limit_and_takes_them_again_after() {
    let brokers = Brokers::start(1).unwrap();
    let mut cluster = Cluster::on(&brokers.addresses(), HITS);
    cluster.keys = "backlog_limit = '1B'".into();
    let a = cluster.start("a", BOTH);
    cluster.wait_until_serving(&[&a]);
    let mut accepted = 0;
    let mut post_until = |status| {
        eventually("the reply changes", || {
            let reply = a.post("hits", r#"{"site": "x"}"#).send().unwrap();
            accepted += u64::from(reply.status == 200);
            (reply.status == status).then(|| reply.describe()).ok_or(reply.describe())
        })
    };
    brokers.cut_off();
    assert!(post_until(503).contains("backlog_limit"));
    brokers.restore();
    post_until(200);
    a.flush();
    assert_eq!(cluster.totals("sites"), [format!("x,{accepted}")]);
}

#[test]
fn no_window_waits_for_a_former_edge_and_a_lost_data_folder_is_a_problem_until_acknowledged() {
    let cluster = Cluster::new(HITS);
    let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&a, &b]);
    b.flush();
    b.stop();
    let waits_for = |wanted: &[&str]| {
        eventually("partitions wait for these", || {
            let partitions = a.member().partitions;
            let is_so =
                !partitions.is_empty() && partitions.values().all(|it| it.waiting_for == wanted);
            is_so.then_some(()).ok_or(format!("{partitions:?}"))
        });
    };
    waits_for(&["b"]);
    b.roles = MERGER;
    b.start();
    cluster.wait_until_serving(&[&a, &b]);
    waits_for(&[]);

    let mut c = cluster.start("c", EDGE);
    cluster.wait_until_serving(&[&a, &b, &c]);
    c.stop();
    assert!(!c.log().contains("was not drained"));
    c.data_dir = "empty".into();
    c.start();
    cluster.wait_until_serving(&[&a, &b, &c]);
    assert!(c.log().contains("its last one was not drained"));

    // It outlasts restarts, of that edge and of the node that is asked.
    let losses = |node: &Node| {
        let metrics = node.api("GET", "/metrics").gives(200).text().into_owned();
        metrics.lines().find_map(|it| it.strip_prefix("bidtally_cluster_losses ")).map(String::from)
    };
    c.restart();
    b.restart();
    for node in [&a, &b, &c] {
        cluster.status_says(node, 1, "`bidtally drain --acknowledge c` clears this");
        assert_eq!(losses(node).as_deref(), Some("1"));
    }
    cluster.bidtally(&a, "drain --acknowledge d").exits(1).says("no node `d`");
    cluster.bidtally(&a, "drain --acknowledge c").exits(0);
    for node in [&a, &b, &c] {
        cluster.status_says(node, 0, "");
        assert_eq!(losses(node).as_deref(), Some("0"));
    }
    c.post("hits", r#"{"site": "x"}"#).header("Idempotency-Key", "k").gives(200);
}

#[test]
fn an_edge_that_is_put_back_from_a_copy_stops_and_counts_nothing_again() {
    let brokers = Brokers::start(1).unwrap();
    let cluster = Cluster::on(&brokers.addresses(), HITS);
    let (a, mut b) = (cluster.start("a", MERGER), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&a, &b]);
    let post = |node: &Node, count| node.post("hits", r#"{"site": "x"}"#.repeat(count)).gives(200);
    post(&b, 100);
    b.flush();

    // The copies hold 100 records that have not been sent, as a snapshot of a busy disk does.
    brokers.cut_off();
    post(&b, 100);
    b.kill();
    let copy = |from, to| {
        let paths = [from, to].map(|name| cluster.folder.path(name));
        assert!(Command::new("cp").arg("-a").args(paths).status().unwrap().success());
    };
    copy("data-b", "copy-1");
    copy("data-b", "copy-2");
    brokers.restore();
    b.start();
    post(&b, 7);
    b.flush();
    b.stop();

    b.data_dir = "copy-1".into();
    finish(&mut b.command("serve"), b"").exits(1).says("copy-1 was put back from a copy");
    // With Kafka down it cannot know at its start. It sends what it took itself, and then stops.
    brokers.cut_off();
    b.data_dir = "copy-2".into();
    b.start();
    post(&b, 1000);
    b.kill();
    copy("copy-2", "copy-3");
    b.start();
    post(&b, 2000);
    brokers.restore();
    b.exits(1);
    assert!(b.log().contains("copy-2 was put back from a copy"));
    finish(&mut b.command("serve"), b"").exits(1).says("copy-2 was put back from a copy");
    // This copy was made in an outage, and its first 1,100 records have been sent since.
    brokers.cut_off();
    b.data_dir = "copy-3".into();
    b.start();
    post(&b, 10_000);
    b.kill();
    brokers.restore();
    finish(&mut b.command("serve"), b"").exits(1).says("copy-3 was put back from a copy");

    b.data_dir = "data-b".into();
    b.start();
    b.flush();
    assert_eq!(cluster.totals("sites"), ["x,13207"]);
}
