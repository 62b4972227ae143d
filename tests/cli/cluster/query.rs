//! Queries through any node of a cluster.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::*;
use crate::query::{SALES, path_of};
use crate::server::{Expect, Server, folder_for};
use crate::support::finish;

const QUERIES: [&str; 15] = [
    "",
    "order=-spend&limit=7",
    "order=-window_start&limit=30&where=slot < 2 AND count > 1",
    "by=slot,site&order=-users,mean&limit=5",
    "by=site,slot&where=slot = 1 OR window_start = '2026-01-05T13:00:00Z'",
    "by=slot&where=users > 100",
    "by=window_start&from=2026-01-05T13:00:00Z&where=site LIKE '%1'",
    "by=window_start&per=site&where=spend > 34000",
    "per=slot,site&where=count > 20 AND slot < 3&order=-spend&limit=40",
    "by=site&from=2026-01-05 18:00&to=2026-01-05 19:00",
    "by=&where=window_start >= '2026-01-05 18:30'",
    "by=site&order=-spread&limit=5&where=p90 > 780",
    "by=slot&per=site&where=each > 480",
    "by=",
    "by=&where=site = 'none'",
];

fn records(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let record = |_| {
        let (at, site) = (1767614400 + rng.u64(..3 * 3600), format!("={}", rng.u8(..40)));
        let (slot, user, price) = (rng.u8(..4), rng.u16(..500), rng.u16(..900));
        json!({ "at": at, "site": site, "slot": slot, "user": user, "price": price }).to_string()
    };
    (0..1000).map(record).collect()
}

fn ask(node: &Node, parameters: &str) -> Result<Value, String> {
    json_of(&node.api("GET", &path_of("sales", parameters)))
}

#[track_caller]
fn assert_same(lone: &Server, node: &Node) {
    for parameters in QUERIES {
        // With no `to`, the period ends with the open window, which may change between two answers.
        let end = if parameters.contains("&to=") { "" } else { "&to=2026-01-06" };
        let parameters = &format!("{parameters}{end}");
        let mut answer = eventually("no part is missing", || {
            let answer = ask(node, parameters)?;
            if answer["missing_parts"] == json!([]) { Ok(answer) } else { Err(answer.to_string()) }
        });
        // On a busy machine, any edge may be late.
        answer["waiting_for"] = json!([]);
        let expected = lone.api("GET", &path_of("sales", parameters)).gives(200).json().unwrap();
        assert_eq!(answer, expected, "{parameters} through {}", node.name);
    }
}

#[test]
fn every_node_answers_as_a_lone_one_and_says_what_is_missing() {
    // The zone has windows that start with UTC's, and dates that do not.
    let plan = SALES.replace("window = \"1h\"", "window = '1h'\ntimezone = 'Asia/Karachi'")
        + "p90 = 'approx_quantile(price / 0.99, 0.9)'
           spread = 'p90 - approx_quantile(price / 0.99, 0.1)'
           each = 'spend / count(DISTINCT user)'";
    let folder = folder_for(&plan, "");
    let lone = Server::start(&folder);
    let mut cluster = Cluster::new(&plan);
    // Long enough for a query to give a killed merger's parts up before they have a new owner.
    cluster.session_timeout *= 2;
    let (mut a, mut b, edge) =
        (cluster.start("a", BOTH), cluster.start("b", BOTH), cluster.start("edge", EDGE));
    cluster.wait_until_serving(&[&a, &b, &edge]);
    for (seed, node) in (0..).zip([&a, &b, &edge]) {
        lone.post("sales", records(seed)).gives(200);
        node.post("sales", records(seed)).gives(200);
        node.flush();
    }
    for node in [&a, &b, &edge] {
        assert_same(&lone, node);
    }
    let hour = ask(&edge, "by=&from=2026-01-05 17:30&to=2026-01-05 18:30").unwrap();
    assert_eq!([&hour["from"], &hour["to"]], ["2026-01-05T13:00:00Z", "2026-01-05T14:00:00Z"]);
    assert_eq!(ask(&edge, "by=").unwrap()["from"], "2026-01-05T12:00:00Z");
    edge.api("GET", &path_of("sales", "where=CAST(site AS uint) = 1")).fails(400, "in `where`");
    edge.api("POST", "/v1/cluster/rollups/v2").fails(401, "cluster's own nodes");

    let index_of = |name: &String| name.strip_prefix("totals-").unwrap().parse().unwrap();
    let lost: Vec<u32> = b.partitions().iter().map(index_of).collect();
    b.pause();
    let answer = ask(&a, "order=-count&limit=1&timeout=3s&partial=true");
    assert_eq!(answer.unwrap()["missing_parts"], json!(lost));
    let answer = ask(&a, "by=&per=site&where=count > 1&timeout=3s&partial=true");
    assert_eq!(answer.unwrap()["missing_parts"], json!(lost));
    b.kill();
    edge.api("GET", &path_of("sales", "by=&timeout=1s")).fails(503, "`partial=true`");
    edge.api("GET", &path_of("sales", "partial=yes")).fails(400, "`partial` is");
    let reply = edge.api("GET", &path_of("sales", "by=&partial=true&timeout=1s")).gives(200);
    let answer = reply.json().unwrap();
    assert_eq!(answer["missing_parts"], json!(lost), "{answer}");
    assert!(answer["warnings"][0].as_str().unwrap().starts_with("part "), "{answer}");
    assert!((1..3000).contains(&answer["rows"][0]["count"].as_u64().unwrap()), "{answer}");
    let listed = lost.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    assert_eq!(reply.header("bidtally-missing-parts"), Some(&listed[..]));

    assert_same(&lone, &edge);
    eventually("the killed edge is waited for", || {
        let reply = a.api("GET", &path_of("sales", "by=&format=csv")).gives(200);
        let waiting_for = reply.header("bidtally-waiting-for");
        if waiting_for == Some("b") { Ok(()) } else { Err(format!("{waiting_for:?}")) }
    });

    let mut command =
        folder.command(&format!("query sales --by= --api http://{}", a.api_address()));
    let partial = finish(&mut command, b"").exits(1).says("silent edges");
    assert!(partial.stdout.contains("3000"), "{partial:?}");

    // Through handovers, an answer is whole or says that it is not.
    b.start();
    let moved_to = |wanted: fn(usize) -> bool| {
        eventually("partitions have moved", || {
            if let Ok(answer) = ask(&edge, "by=") {
                assert_eq!(answer["rows"][0]["count"], 3000, "{answer}");
            }
            let answer = ask(&edge, "by=&partial=true")?;
            let is_whole = answer["missing_parts"] == json!([]);
            assert_eq!(answer["rows"][0]["count"] == 3000, is_whole, "{answer}");
            if is_whole && wanted(b.partitions().len()) { Ok(()) } else { Err(answer.to_string()) }
        });
    };
    moved_to(|count| count > 0);
    a.signal(Signal::TERM);
    moved_to(|count| count == 4);
    a.exits(0);

    b.stop();
    edge.api("GET", &path_of("sales", "by=")).fails(503, "no part of the totals answers");
}
