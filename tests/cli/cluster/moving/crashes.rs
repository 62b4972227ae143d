//! A move of imported books and a source's position, killed at each stage.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use super::{alone, books, fill_books, write_lone_config};
use crate::books::{LEDGER, assert_has, impression, lines};
use crate::cluster::harness::*;
use crate::server::Server;
use crate::support::finish;

const SOURCE: &str = "[sources.logs]\ntype = 'files'\nurl = 'logs'\nstream = 'events'\n\
    settle = '0s'\npoll_every = '100ms'\n";
const AUCTIONS: u64 = 5000;

fn wait_for_total(server: &Server, name: &str, count: u64) {
    eventually("a file is booked", || {
        let totals = &server.get("campaigns/c1")["totals"];
        (totals[name] == count).then_some(()).ok_or(totals.to_string())
    });
}

/// Starts a node, and kills it as soon as it has logged some words. On a busy machine, an earlier
/// kill may have come too late to leave it any moving to do.
fn kill_after(node: &Node, words: &str) {
    let mut command = node.command("serve");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let last = log.find(|line| line.contains(words) || line.contains("joined the cluster"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(last.is_some(), "it ended before it said {words:?}");
}

#[test]
fn a_move_that_is_killed_ends_with_the_same_books() {
    let ledger = LEDGER.replace("[ledger]\n", "[ledger]\nhold_for = '20m'\n");
    let cluster = Cluster::new(&format!("{ledger}{SOURCE}"));
    fs::create_dir(cluster.folder.path("logs")).unwrap();
    let (old, mut a) = (cluster.node("old", BOTH), cluster.node("a", BOTH));
    let lone = alone(&cluster, &old);
    fill_books(&lone);
    lone.terminate();
    finish(&mut cluster.command("export -c alone.toml books"), b"").exits(0);
    write_lone_config(&cluster, &a.data_dir);
    finish(&mut cluster.command("import -c alone.toml books"), b"").exits(0);

    let add_log = |name: &str, text: &str| {
        cluster.folder.write("draft", text);
        fs::rename(cluster.folder.path("draft"), cluster.folder.path(name)).unwrap();
    };
    let impressions = lines((0..AUCTIONS).map(|auction| impression(auction, "1")));
    add_log("logs/1.json", &impressions);
    let lone = alone(&cluster, &a);
    wait_for_total(&lone, "impressions", 4 + AUCTIONS);
    let before = books(&lone);
    lone.kill();

    a.plan += "node = 'a'\n";
    for words in ["listening", "moving ", "ledger-000: its accounts"] {
        kill_after(&a, words);
    }
    a.start();
    a.kill();
    // As if it had died when the folder was an edge's, and others could not yet join.
    fs::remove_file(cluster.folder.path(&format!("state/{}/moved", cluster.name))).unwrap();
    fs::create_dir(cluster.folder.path("data-a/moving")).unwrap();
    a.start();
    cluster.wait_until_serving(&[&a]);
    assert_has(&books(&a), before);

    // Had the first file been read again, the count would pass this.
    add_log("logs/2.json", &(impressions + &lines([impression("last", "1")])));
    wait_for_total(&a, "impressions", 5 + AUCTIONS);
    a.has_totals(json!({ "duplicates": AUCTIONS }));
    write_lone_config(&cluster, &a.data_dir);
    a.stop();
    finish(&mut cluster.command("serve -c alone.toml"), b"").exits(1).says("a cluster's node");
}
