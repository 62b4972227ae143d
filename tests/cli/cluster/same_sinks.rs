//! Mergers prove that they reach the same sinks.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use bidtally_testbed::{Service, System};

use super::harness::*;
use crate::connect::kafka::broker::Broker;
use crate::server::{Expect, HITS};
use crate::support::finish;

const REFUSAL: &str = "is not the same place here as on `a`";

fn post_sites(node: &Node) {
    let sites: String = (0..100).map(|site| format!(r#"{{"site": "{site}"}}"#)).collect();
    node.post("hits", sites).gives(200);
    node.flush();
}

#[test]
fn a_merger_whose_folder_is_not_shared_is_refused_or_gives_its_partitions_up() {
    let cluster = Cluster::new(HITS);
    let (mut a, mut b) = (cluster.start("a", BOTH), cluster.node("b", BOTH));
    let own_folder = HITS.replace(r#""out""#, r#""mount""#);
    b.plan.clone_from(&own_folder);
    finish(&mut b.command("serve"), b"").exits(2).says(REFUSAL);
    // An edge writes to no sink.
    let mut edge = cluster.node("edge", EDGE);
    edge.plan = own_folder;
    edge.start();

    // The same folder may have another path.
    let mount = cluster.folder.path("mount");
    fs::remove_dir_all(&mount).unwrap();
    symlink("out", &mount).unwrap();
    b.start();
    cluster.wait_until_serving(&[&a, &b, &edge]);
    post_sites(&b);
    assert_eq!(cluster.totals("sites").len(), 100);

    // Whichever node has the first partition keeps its place, and the other gives way.
    let has_first = b.partitions().contains(&"totals-000".into());
    let (keeps, yields) = if has_first { (&b, &a) } else { (&a, &b) };
    fs::remove_file(&mount).unwrap();
    cluster.status_says(keeps, 1, &format!("node {}: this node takes no partitions", yields.name));
    eventually("one merger has all", || {
        let owned = keeps.partitions();
        (owned.len() == 4).then_some(()).ok_or(format!("{owned:?}"))
    });
    fs::remove_dir_all(&mount).unwrap();
    symlink("out", &mount).unwrap();
    cluster.wait_until_serving(&[&a, &b, &edge]);
    cluster.status_says(&a, 0, "");
    [&mut a, &mut b].into_iter().for_each(Node::stop);
}

#[test]
fn a_merger_on_a_copy_of_the_folder_gives_its_partitions_up() {
    let cluster = Cluster::new(HITS);
    let (a, mut b) = (cluster.start("a", BOTH), cluster.node("b", BOTH));
    cluster.wait_until_serving(&[&a]);
    let paths = ["out", "copy"].map(|name| cluster.folder.path(name));
    b.plan = HITS.replace(r#""out""#, r#""copy""#);
    symlink("out", &paths[1]).unwrap();
    b.start();
    cluster.wait_until_serving(&[&a, &b]);
    let staged = cluster.folder.path("staged");
    eventually("the folder is copied", || {
        fs::remove_dir_all(&staged).ok();
        let copied = finish(Command::new("cp").arg("-a").args([&paths[0], &staged]), b"");
        (copied.code == Some(0)).then_some(()).ok_or(copied.stderr)
    });
    fs::remove_file(&paths[1]).unwrap();
    fs::rename(staged, &paths[1]).unwrap();

    // A node that joins has the proof renewed at once.
    let _edge = cluster.start("edge", EDGE);
    let has_first = b.partitions().contains(&"totals-000".into());
    let (keeps, yields) = if has_first { (&b, &a) } else { (&a, &b) };
    cluster.status_says(keeps, 1, &format!("node {}: this node takes no partitions", yields.name));
}

#[test]
fn a_shared_folder_that_is_emptied_stays_the_clusters() {
    let cluster = Cluster::new(HITS);
    let (mut a, mut b) = (cluster.start("a", BOTH), cluster.start("b", BOTH));
    cluster.wait_until_serving(&[&a, &b]);
    // Only the first partition's owner can tell the cluster of a new name, and it may be restarting.
    for (gone, restarts_first_owner) in [("gone1", true), ("gone2", false)] {
        let a_has_first = a.partitions().contains(&"totals-000".into());
        fs::rename(cluster.folder.path("out"), cluster.folder.path(gone)).unwrap();
        if a_has_first == restarts_first_owner { &mut a } else { &mut b }.restart();
        cluster.wait_until_serving(&[&a, &b]);
    }
    post_sites(&a);
    assert_eq!(cluster.totals("sites").len(), 100);
}

/// Two servers of one kind, as when every node's URL says `localhost`.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "redis"))]
fn another_server_is_refused(system: System, kind: &str) {
    let servers = [(); 2].map(|()| Service::start_own(system).unwrap());
    let [plan, other_plan] = servers.each_ref().map(|server| {
        format!("{}\n[sinks.db]\ntype = '{kind}'\nurl = '{}'", crate::books::LEDGER, server.url())
    });
    only_the_first_plan_is_taken(plan, other_plan);
}

fn only_the_first_plan_is_taken(plan: String, other_plan: String) {
    let cluster = Cluster::new(&plan);
    let (a, mut b) = (cluster.start("a", BOTH), cluster.node("b", BOTH));
    cluster.wait_until_serving(&[&a]);
    b.plan = other_plan;
    finish(&mut b.command("serve"), b"").exits(2).says(&format!("the sink `db` {REFUSAL}"));
    b.plan = plan;
    b.start();
    cluster.wait_until_serving(&[&a, &b]);
}

#[cfg(feature = "postgres")]
#[test]
fn another_postgres_is_refused() {
    another_server_is_refused(System::Postgres, "postgres");
}

#[cfg(feature = "mysql")]
#[test]
fn another_mysql_is_refused() {
    another_server_is_refused(System::Mysql, "mysql");
}

#[cfg(feature = "redis")]
#[test]
fn another_redis_is_refused() {
    another_server_is_refused(System::Valkey, "redis");
}

#[test]
fn another_kafka_is_refused() {
    let brokers = [(); 2].map(|()| Broker::on(Service::start_own(System::Kafka).unwrap()));
    let [plan, other_plan] = brokers.each_ref().map(|broker| {
        broker.create("totals", 1);
        format!("{HITS}\n[sinks.db]\n{}", broker.table("totals"))
    });
    only_the_first_plan_is_taken(plan, other_plan);
}
