//! Joins across a cluster's nodes.

use serde_json::json;

use super::harness::*;
use crate::books::assert_has;
use crate::joins::day::{Day, EXAMPLE, STREAMS, report, without_wait};
use crate::joins::{WON, auction, ledger, win};
use crate::server::{Expect, Server, folder_for};

#[test]
fn a_day_equals_duckdbs_join_on_three_nodes_with_one_killed() {
    let (day, cluster) = (Day::new(6000), Cluster::new(EXAMPLE));
    let expected = day.by_duckdb(&cluster.folder);
    let mut nodes = ["a", "b", "c"].map(|name| cluster.start(name, BOTH));
    cluster.wait_until_serving(&nodes.each_ref());
    for (turn, bodies) in day.turns.iter().enumerate() {
        let up = if (5..9).contains(&turn) { 2 } else { 3 };
        match turn {
            3 => nodes[0].flush(),
            5 => nodes[2].kill(),
            7 => cluster.wait_until_serving(&[&nodes[0], &nodes[1]]),
            9 => nodes[2].start(),
            _ => {}
        }
        for (place, (stream, body)) in STREAMS.iter().zip(bodies).enumerate() {
            nodes[(turn + place) % up].post(stream, body.clone()).gives(200);
        }
    }
    let status_has = |node: &Node, join: &str, figure: &str, value: u64| {
        eventually(figure, || {
            let keyed = node.keyed(join);
            (keyed[figure] == value).then_some(()).ok_or(keyed.to_string())
        })
    };
    nodes.iter().for_each(Node::flush);
    status_has(&nodes[0], "won", "matched", day.wins - day.unmatched_wins);
    status_has(&nodes[1], "won", "waiting", day.unmatched_wins);
    status_has(&nodes[2], "wins", "repeats", day.repeated_wins);

    for join in ["won", "clicked"] {
        for node in &mut nodes {
            node.plan = without_wait(&node.plan, join);
            node.command("serve");
            assert_eq!(node.hang_up(), None);
        }
        cluster.wait_until_serving(&nodes.each_ref());
        status_has(&nodes[0], join, "waiting", 0);
        nodes.iter().for_each(Node::flush);
    }
    assert_eq!(report(|rollup| cluster.rows(rollup)), expected);
    day.check_rows(&cluster.folder).unwrap();
    eventually("no window of wins waits", || {
        nodes[0].flush();
        let mut manifests = cluster.manifests("revenue").into_iter();
        manifests.find(|it| it["waiting_for"] != json!([])).map_or(Ok(()), |it| Err(it.to_string()))
    });
}

#[test]
fn a_notice_books_the_campaign_of_a_bid_that_another_edge_took() {
    let cluster = Cluster::new(ledger::PLAN);
    let (a, b) = (cluster.start("a", BOTH), cluster.start("b", BOTH));
    cluster.wait_until_serving(&[&a, &b]);
    a.put("accounts/acme", json!({}));
    a.put_campaign("c1", json!({}));
    a.post("notices", ledger::notices()).gives(200);
    a.flush();
    b.post("bids", ledger::bids()).gives(200);
    b.flush();
    assert_eq!(cluster.totals("spend"), ["games,300", "news,21"]);
    b.has_totals(json!({ "impressions": 3, "duplicates": 1, "spend": "0.321" }));
}

#[test]
fn a_lone_node_takes_its_keys_and_waiting_records_into_a_cluster() {
    let cluster = Cluster::new(WON);
    let lone_config = folder_for(WON, "data_dir = 'data-a'").read("config.toml");
    cluster.folder.write("config.toml", lone_config);
    let lone = Server::start(&cluster.folder);
    lone.post("auctions", auction("12:00", "a", "fr") + &auction("12:00", "b", "us")).gives(200);
    lone.post("wins", win("12:01", "a", 1) + &win("12:01", "c", 300)).gives(200);
    lone.terminate();

    let mut node = cluster.node("a", BOTH);
    node.start();
    cluster.wait_until_serving(&[&node]);
    node.post("wins", win("12:02", "a", 5000) + &win("12:02", "b", 20)).gives(200);
    node.post("auctions", auction("12:00", "c", "jp")).gives(200);
    node.flush();
    assert_eq!(cluster.totals("won"), ["fr,1", "jp,300", "us,20"]);
    eventually("the repeat is shown", || {
        let keyed = node.keyed("wins");
        (keyed["repeats"] == 1).then_some(()).ok_or(keyed.to_string())
    });
    assert_has(&node.keyed("won"), json!({ "unmatched": 0 }));
}
