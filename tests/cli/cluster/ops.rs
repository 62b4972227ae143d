//! Running a cluster: its status and metrics, flushes, the nodes' own routes, and lost edges.

mod drain;

use bidtally_client::http::Call;
use serde_json::{Value, json};

use super::harness::*;
use crate::server::{Expect, HITS};

#[track_caller]
fn has(text: &str, wanted: &str) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains(wanted), "{wanted:?} is not in:\n{text}");
}

fn readiness(node: &Node) -> Call {
    Call::get(format!("{}/readyz", node.ingest))
}

#[test]
fn any_node_flushes_and_describes_the_whole_cluster() {
    let tokens = "[[tokens]]\ntoken = 'a-token-of-an-admin'\nscopes = ['admin']";
    let mut cluster = Cluster::new(&format!("{HITS}\n{tokens}"));
    if cfg!(feature = "zmq") {
        cluster.plan +=
            "\n[sources.logs]\ntype = 'zmq'\nurl = 'tcp://127.0.0.1:0'\nstream = 'hits'";
    }
    cluster.token = Some("a-token-of-an-admin".into());
    let [a, b, mut m] =
        [("a", BOTH), ("b", EDGE), ("m", MERGER)].map(|it| cluster.start(it.0, it.1));
    cluster.wait_until_serving(&[&a, &b, &m]);
    let post = |node: &Node, body: &str| node.post("hits", body).token("a-token-of-an-admin");

    post(&m, "{}").fails(503, "`roles` lack \"edge\"");
    readiness(&m).fails(503, "takes no records");
    readiness(&b).gives(200);
    m.api("GET", "/readyz").gives(200);

    let gate = || Call::post(format!("{}/v1/cluster/ping", a.api));
    gate().fails(401, "the cluster's own nodes");
    gate().token("a-token-of-an-admin").fails(401, "the cluster's own nodes");
    let identity = cluster.folder.read_json(&format!("state/{}/cluster.json", cluster.name));
    let token = identity["token"].as_str().unwrap();
    gate().token(token).gives(200);
    Call::get(format!("{}/v1/status", a.api)).token(token).gives(401);
    Call::post(format!("{}/v1/drain", a.api)).gives(401);
    m.api("POST", "/v1/drain").fails(409, "is no edge");
    a.api("POST", "/v1/drain").body(r#"{"node": "nobody"}"#).fails(404, "no node `nobody`");
    a.api("POST", "/v1/drain").body(r#"{"to": "m"}"#).fails(409, "`m` is not another edge");

    post(&a, r#"{"site": "x"} {"slot": "first"}"#).gives(200);
    post(&b, r#"{"site": "x"} {"site": "y"} {"slot": "second"}"#).gives(200);
    let flushed = m.api("POST", "/v1/flush").timeout(PATIENCE).gives(200).json().unwrap();
    assert_eq!(flushed, json!({ "flushed": true, "waiting_for": [] }));
    assert_eq!(cluster.totals("sites"), ["x,2", "y,1"]);
    let rejects = json_of(&m.api("GET", "/v1/streams/hits/rejects")).unwrap();
    let nodes: Vec<_> =
        rejects["rejects"].as_array().unwrap().iter().map(|it| &it["node"]).collect();
    assert_eq!((nodes, &rejects["missing"]), (vec![&json!("b"), &json!("a")], &json!([])));

    let tables = cluster.status_says(&b, 0, "nothing is wrong");
    println!("{tables}");
    has(&tables, "m merger up same 2");
    let json: Value = cluster.bidtally(&b, "status --json").exits(0).stdout.parse().unwrap();
    assert_eq!((&json["problems"], &json["cluster"]["unowned"]), (&json!([]), &json!([])));
    let pages = [&a, &b, &m].map(|node| node.api("GET", "/metrics").gives(200).text().into_owned());
    for page in &pages {
        has(page, r#"bidtally_cluster_nodes{role="edge",state="up"} 2"#);
    }
    let count = |name: &str| pages.each_ref().map(|page| page.matches(name).count());
    assert_eq!(count("\nbidtally_partition_lag_messages{"), [2, 0, 2]);
    assert_eq!(count("\nbidtally_edge_unsent_bytes "), [1, 1, 0]);

    if cfg!(feature = "zmq") {
        assert_eq!(count(r#"bidtally_source_up{source="logs"} 1"#), [1, 1, 0]);
    }

    m.stop();
    has(&cluster.status_says(&b, 0, "stopped"), "m merger stopped same 0");

    std::fs::rename(cluster.folder.path("out"), cluster.folder.path("away")).unwrap();
    cluster.folder.write("out", "a file, where the sink needs a folder");
    post(&b, r#"{"site": "z"}"#).gives(200);
    b.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "the sink `files`");
    cluster.status_says(&b, 1, "problem: totals-00");

    cluster.bidtally(&b, "drain").exits(0);
    assert_eq!(json_of(&b.api("GET", "/v1/status")).unwrap()["sources"], json!({}));
}

#[test]
fn windows_wait_for_a_silent_edge_until_it_is_back_or_forgotten() {
    let source = "[sources.drop]\ntype = 'files'\nurl = 'in'\nstream = 'hits'\nnode = 'b'\n\
                  poll_every = '100ms'\nsettle = '0s'";
    let windows = "window = '2s'\ndelay = '1s'\nrevise_every = '1s'";
    let cluster = Cluster::new(&format!("{HITS}{windows}\n{source}"));
    cluster.folder.write("in/.keep", "");
    let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&a, &b]);
    cluster.bidtally(&a, "drain --lost b").exits(1).says("`b` is up");
    cluster.folder.write("in/1.json", r#"{"site": "file"}"#);
    eventually("the file is counted", || {
        a.flush();
        (cluster.totals("sites") == ["file,1"]).then_some(()).ok_or_else(String::new)
    });
    let waiting = || {
        let manifests = cluster.manifests("sites").into_iter();
        manifests.filter(|it| it["closed"] == true && it["waiting_for"] == json!(["b"])).count()
    };
    let until_waiting = |is_waiting: bool| {
        eventually("manifests say who is silent", || match waiting() {
            count if (count > 0) == is_waiting => Ok(()),
            count => Err(format!("{count} wait for b")),
        });
    };

    b.post("hits", r#"{"site": "late"}"#).gives(200);
    b.kill();
    until_waiting(true);
    cluster.status_says(&a, 1, "problem: node b: silent");
    let flushed = json_of(&a.api("POST", "/v1/flush").timeout(PATIENCE)).unwrap();
    assert_eq!(flushed["waiting_for"], json!(["b"]));
    b.start();
    until_waiting(false);
    b.flush();
    assert_eq!(cluster.totals("sites"), ["file,1", "late,1"]);

    cluster.status_says(&a, 0, "nothing is wrong");
    // The edge is lost well within the 10 s between its bookmarks.
    for (file, totals) in [("in/again.json", "file,2"), ("in/last.json", "file,3")] {
        cluster.folder.write(file, r#"{"site": "file"}"#);
        eventually("the file is counted", || {
            b.flush();
            (cluster.totals("sites") == [totals, "late,1"]).then_some(()).ok_or_else(String::new)
        });
    }
    b.kill();
    until_waiting(true);
    let report = cluster.bidtally(&a, "drain --lost b").exits(0).stdout;
    has(&report, "what it had acknowledged and not sent is lost");
    has(&report, "nobody reads the source drop");
    until_waiting(false);
    cluster.status_says(&a, 1, "bidtally drain --lost b --to EDGE");
    let report = cluster.bidtally(&a, "drain --lost b --to a").exits(0).stdout;
    has(&report, "a reads the source drop from exactly where the counts end");
    cluster.folder.write("in/2.json", r#"{"site": "next"}"#);
    eventually("only the new file is counted", || {
        a.flush();
        let totals = cluster.totals("sites");
        (totals == ["file,3", "late,1", "next,1"]).then_some(()).ok_or(format!("{totals:?}"))
    });
    cluster.status_says(&a, 0, "nothing is wrong");
}

#[test]
fn a_source_whose_end_was_lost_with_an_edge_is_handed_over_only_with_consent() {
    let source = "[sources.drop]\ntype = 'files'\nurl = 'in'\nstream = 'hits'\nnode = 'b'\n\
                  poll_every = '100ms'\nsettle = '0s'";
    let cluster = Cluster::new(&format!("{HITS}\n{source}"));
    cluster.folder.write("in/.keep", "");
    let a = cluster.start("a", BOTH);
    // A file in place of the folder makes every save fail, as an outage of `state_url` would.
    let obstacle = format!("state/{}/sending", cluster.name);
    cluster.folder.write(&obstacle, "");
    let mut b = cluster.start("b", EDGE);
    cluster.wait_until_serving(&[&a, &b]);
    cluster.folder.write("in/1.json", r#"{"site": "file"}"#);
    eventually("the file is counted", || {
        b.flush();
        (cluster.totals("sites") == ["file,1"]).then_some(()).ok_or_else(String::new)
    });
    b.kill();
    std::fs::remove_file(cluster.folder.path(&obstacle)).unwrap();

    let refused = cluster.bidtally(&a, "drain --lost b --to a");
    refused.exits(1).says("nobody reads `drop`").says("--allow-repeats");
    cluster.status_says(&a, 1, "bidtally drain --lost b --to EDGE");
    a.flush();
    assert_eq!(cluster.totals("sites"), ["file,1"]);

    let report = cluster.bidtally(&a, "drain --lost b --to a --allow-repeats").exits(0).stdout;
    has(&report, "a reads the source drop");
    cluster.folder.write("in/2.json", r#"{"site": "next"}"#);
    eventually("the source is read again", || {
        a.flush();
        let totals = cluster.totals("sites");
        totals.contains(&"next,1".into()).then_some(()).ok_or(format!("{totals:?}"))
    });
}
