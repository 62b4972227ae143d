//! How a node joins its cluster, and what it says when it cannot or should not.

mod admin;

use std::fs::{self, File};
use std::process::Stdio;

use bidtally_cluster::Phase;
use bidtally_testbed::{PASSWORD, Proxy, USER};
use serde_json::json;

use super::harness::*;
use crate::books::{LEDGER, impression};
use crate::server::{Expect, HITS};
use crate::support::finish;

const SLOTS: &str = "\n[rollups.slots]\nstream = 'hits'\nkeys = ['slot']\n";

/// Starts a node from its config with some text replaced, and gives the error that it exits with.
#[track_caller]
fn refusal(cluster: &Cluster, node: &Node, changes: &[(&str, &str)]) -> String {
    let (mut command, file) = (node.command("serve"), format!("{}.toml", node.name));
    let change = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
    cluster.folder.write(&file, changes.iter().fold(cluster.folder.read(&file), change));
    let log = File::create(cluster.folder.path("refused.log")).unwrap();
    let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    // Its only line says that it is ready.
    let is_ready = std::io::Read::read(child.stdout.as_mut().unwrap(), &mut [0]).unwrap() > 0;
    if is_ready {
        child.kill().unwrap();
    }
    let (status, log) = (child.wait().unwrap(), cluster.folder.read("refused.log"));
    assert_eq!(status.code(), Some(2), "{log}");
    log
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
fn wait_for_error(node: &Node, part: &str) {
    eventually("the node says what is wrong", || {
        let errors = node.member().errors.join("\n");
        if errors.contains(part) { Ok(()) } else { Err(errors) }
    });
}

#[track_caller]
fn wait_for_no_error(node: &Node) {
    eventually("all is well", || {
        let errors = node.member().errors;
        if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
    });
}

/// Waits until every partition of a merger has stopped for this cause.
#[track_caller]
fn wait_until_stopped(merger: &Node, cause: &str) {
    eventually("its partitions stop", || {
        let partitions = merger.member().partitions;
        let stopped = partitions.values().filter(|status| {
            status.phase == Phase::Stopped && status.errors.iter().any(|it| it.contains(cause))
        });
        if stopped.count() == 4 { Ok(()) } else { Err(format!("{partitions:#?}")) }
    });
}

/// With enough keys to reach every partition.
fn post_hits(node: &Node, site: &str) {
    let hits = (0..40).map(|slot| format!("{}\n", json!({ "site": site, "slot": slot })));
    node.post("hits", hits.collect::<String>()).gives(200);
}

#[test]
fn topics_are_made_and_a_config_that_does_not_suit_the_cluster_is_refused() {
    let mut cluster = Cluster::new(HITS);
    cluster.keys = "retention = '2d'".into();
    let (name, mut a) = (&cluster.name, cluster.node("a", BOTH));
    let checked = finish(&mut a.command("check --connect"), b"").exits(0).stdout;
    assert_says(&checked, "cluster's Kafka: connected\ncluster's state: connected");
    finish(&mut a.command("run --print sites -"), br#"{"site": "x"}"#).exits(0);
    assert!(admin::topics(name).is_empty() && cluster.list("state").is_empty());

    a.start();
    assert_eq!(admin::topics(name), [(".control".into(), 1), (".totals".into(), 4)].into());
    let [totals, control] =
        ["totals", "control"].map(|it| admin::settings(&format!("{name}.{it}")));
    assert_eq!([&totals["cleanup.policy"], &totals["retention.ms"]], ["delete", "172800000"]);
    assert_eq!([&control["cleanup.policy"], &control["segment.ms"]], ["compact", "600000"]);
    cluster.wait_until_serving(&[&a]);

    let b = cluster.node("b", BOTH);
    let refused = |changes: &[(&str, &str)]| refusal(&cluster, &b, changes);
    let (eight, elsewhere) = (("partitions = 4", "partitions = 8"), ("'state'", "'elsewhere'"));
    assert_says(&refused(&[eight]), "has 4 partitions, and `partitions` is 8");
    assert_says(&refused(&[elsewhere]), "give every node the same `state_url`");
    assert_says(&refused(&[("node = 'b'", "node = 'a'")]), "is also named `a`");
    let other_keys = ("keys = [\"site\"]", "keys = [\"slot\"]");
    assert_says(&refused(&[other_keys]), "the rollup `sites` with another meaning");
    assert_says(&refused(&[("'state'", "'data-b/state'")]), "is inside `data_dir`");
    let unsafe_name = format!("{name}x");
    admin::create(&format!("{unsafe_name}.totals"), 4, ("cleanup.policy", "compact"));
    assert_says(&refused(&[(name, &unsafe_name)]), "`cleanup.policy=compact`; set it to `delete`");
    finish(&mut cluster.command("check --connect -c b.toml"), b"").exits(1).says("cleanup.policy");

    // None of that has disturbed the cluster.
    post_hits(&a, "x");
    a.flush();
    assert_eq!(cluster.totals("sites"), ["x,40"]);
    assert_eq!(a.members().unwrap().len(), 1);
    a.stop();
    assert_says(&refusal(&cluster, &a, &[elsewhere]), "belongs to a cluster whose state is not in");
    assert_says(&refusal(&cluster, &a, &[(name, "other")]), "belongs to the cluster `test");
    admin::delete(&format!("{name}.totals"));
    assert_says(&refused(&[]), "has used the topic");
}

#[test]
fn a_node_starts_and_stops_with_kafka_and_its_state_out_of_reach_and_then_catches_up() {
    // A node that has never reached a broker knows only this address.
    let port = KAFKA.address().rsplit_once(':').unwrap().1.parse().unwrap();
    let proxy = Proxy::start(port).unwrap();
    let mut cluster = Cluster::on(&format!("127.0.0.1:{}", proxy.port()), HITS);
    cluster.keys = "timeout = '5s'".into();
    proxy.set_cut(true);
    let mut a = cluster.start("a", BOTH);
    post_hits(&a, "early");
    wait_for_error(&a, "cannot reach Kafka");
    a.stop();

    fs::rename(cluster.folder.path("state"), cluster.folder.path("away")).unwrap();
    cluster.folder.write("state", "not a folder");
    proxy.set_cut(false);
    a.start();
    post_hits(&a, "late");
    wait_for_error(&a, "state");
    assert!(admin::topics(&cluster.name).is_empty());

    fs::remove_file(cluster.folder.path("state")).unwrap();
    cluster.wait_until_serving(&[&a]);
    a.flush();
    assert_eq!(cluster.totals("sites"), ["early,40", "late,40"]);
    wait_for_no_error(&a);
}

#[test]
fn a_merger_that_lacks_a_rollup_says_so_and_waits_until_it_has_it() {
    let mut cluster = Cluster::new(HITS);
    // The broker's other listener, if it is the testbed's own.
    if let Some((port, ca)) = KAFKA.tls_port().zip(KAFKA.ca_file()) {
        cluster.brokers = format!("127.0.0.1:{port}");
        cluster.keys = format!(
            "tls_ca = '{}'\nsasl = 'plain'\nusername = '{USER}'\npassword = '{PASSWORD}'",
            ca.display()
        );
    }
    let (mut merger, mut edge) = (cluster.start("merger", MERGER), cluster.node("edge", EDGE));
    edge.plan += SLOTS;
    edge.start();
    wait_for_error(&merger, "plan disagrees with that of `edge` in [rollups.slots]");
    wait_for_error(&edge, "plan disagrees with that of `merger`");
    assert_says(&merger.log(), "plan disagrees");

    post_hits(&edge, "x");
    wait_until_stopped(&merger, "that this node's config lacks");
    merger.plan += SLOTS;
    merger.restart();
    cluster.wait_until_serving(&[&merger, &edge]);
    edge.flush();
    assert_eq!(cluster.totals("sites"), ["x,40"]);
    assert_eq!(cluster.totals("slots").iter().filter(|row| row.ends_with(",1")).count(), 40);
    wait_for_no_error(&edge);
}

#[test]
fn a_merger_stops_where_kafka_has_dropped_offsets_unless_told_to_skip_them() {
    let mut cluster = Cluster::new(HITS);
    cluster.keys = "save_every = '1s'".into();
    let (mut merger, mut edge) = (cluster.start("merger", MERGER), cluster.start("edge", EDGE));
    let (group, topic) = (format!("{}.mergers", cluster.name), format!("{}.totals", cluster.name));
    post_hits(&edge, "kept");
    edge.flush();
    eventually("Kafka's tools can show the saved offset", || {
        let offset = admin::committed(&group, &topic);
        if offset > Some(0) { Ok(()) } else { Err(format!("{offset:?}")) }
    });
    merger.stop();

    // An edge that stops sends what it has.
    post_hits(&edge, "lost");
    edge.restart();
    admin::empty(&topic, cluster.partitions);
    post_hits(&edge, "after");
    merger.start();
    wait_until_stopped(&merger, "Kafka has dropped offsets");
    assert_eq!(cluster.totals("sites"), ["kept,40"]);

    merger.keys += "\non_loss = 'skip'";
    merger.restart();
    cluster.wait_until_serving(&[&merger, &edge]);
    edge.flush();
    assert_eq!(cluster.totals("sites"), ["after,40", "kept,40"]);
    assert_says(&merger.log(), "going on, as `on_loss` says");
}

#[test]
fn a_deleted_control_topic_is_made_again_and_refilled() {
    let mut cluster = Cluster::new(LEDGER);
    cluster.keys = "timeout = '5s'".into();
    let merger = cluster.start("merger", MERGER);
    cluster.wait_until_serving(&[&merger]);
    merger.put("accounts/acme", json!({}));
    merger.put("campaigns/c1", json!({ "account": "acme" }));

    admin::delete(&format!("{}.control", cluster.name));
    eventually("the loss is noticed", || {
        let log = merger.log();
        if log.contains("was made again") { Ok(()) } else { Err(log) }
    });
    // It can learn of the merger and the campaign only from the new topic.
    let edge = cluster.start("edge", EDGE);
    cluster.wait_until_serving(&[&merger, &edge]);
    edge.post("events", impression("a1", "2").to_string()).gives(200);
    eventually("the event is booked", || {
        let campaign = json_of(&edge.api("GET", "/v1/campaigns/c1"))?;
        if campaign["totals"]["impressions"] == 1 { Ok(()) } else { Err(campaign.to_string()) }
    });
    wait_for_no_error(&merger);
}

#[test]
fn a_second_merger_takes_half_of_the_totals_and_half_of_the_ledger() {
    let cluster = Cluster::new(LEDGER);
    let a = cluster.start("a", MERGER);
    cluster.wait_until_serving(&[&a]);
    let mut b = cluster.start("b", MERGER);
    cluster.wait_until_serving(&[&a, &b]);
    let kinds = Vec::from_iter(b.partitions().iter().map(|name| name[..6].to_owned()));
    assert_eq!(kinds, ["ledger", "ledger", "totals", "totals"]);

    b.stop();
    cluster.wait_until_serving(&[&a]);
    assert!(!b.log().contains("not saved in time") && !a.log().contains("lost its place"));
    eventually("it is listed as down", || {
        let members = a.members()?;
        let is_down = !members[1].is_up && members[1].partitions.is_empty();
        if is_down { Ok(()) } else { Err(format!("{members:?}")) }
    });

    let pounds = ("currency = \"USD\"", "currency = \"GBP\"");
    assert_says(&refusal(&cluster, &b, &[pounds]), "books are in another `currency`");
    b.plan = HITS.into();
    assert_says(&refusal(&cluster, &b, &[]), "this config has no `[ledger]`");
}
