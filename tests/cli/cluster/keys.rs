//! One `Idempotency-Key` counts once, whichever edges it reaches.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use bidtally_client::http::{Call, Reply};
use bidtally_testbed::Brokers;

use super::harness::*;
use crate::server::{Expect, HITS, counts};

const KEYS: usize = 40;

/// No request is like another, so a loss cannot hide a repeat.
fn keyed(address: &str, key: usize) -> Call {
    let call = Call::post(format!("http://{address}/v1/streams/hits"));
    call.body(format!(r#"{{"site": "{key:06}"}}"#)).header("Idempotency-Key", &format!("k{key}"))
}

fn is_replayed(reply: &Reply) -> bool {
    reply.header("idempotent-replayed") == Some("true")
}

/// How many of the first keys are new to the cluster.
#[track_caller]
fn send_all(node: &Node) -> usize {
    let is_new = |&key: &usize| !is_replayed(&keyed(&node.ingest_address(), key).gives(200));
    (0..KEYS).filter(is_new).count()
}

#[track_caller]
fn assert_each_once(cluster: &Cluster, count: usize) {
    assert_eq!(
        cluster.totals("sites"),
        Vec::from_iter((0..count).map(|key| format!("{key:06},1")))
    );
}

/// Ends the senders even if the test fails.
struct Stopper<'a>(&'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn round_robin_counts_a_key_once_while_edges_are_added_restarted_and_drained() {
    let cluster = Cluster::new(HITS);
    let (merger, mut a) = (cluster.start("merger", MERGER), cluster.start("a", EDGE));
    let (mut b, mut c) = (cluster.start("b", EDGE), cluster.node("c", EDGE));
    cluster.wait_until_serving(&[&merger, &a, &b]);
    let addresses = [&a, &b, &c].map(Node::ingest_address);
    let (turn, keys, is_over) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let counted = Mutex::new(BTreeSet::new());
    let send = |key: usize| {
        let reply = eventually("an edge takes it", || {
            let address = &addresses[turn.fetch_add(1, SeqCst) % addresses.len()];
            let reply = keyed(address, key).send().map_err(|error| format!("{error:#}"))?;
            assert!([200, 503].contains(&reply.status), "{}", reply.describe());
            if reply.status == 200 { Ok(reply) } else { Err(reply.describe()) }
        });
        assert_eq!(counts(&reply), [1, 0, 0]);
        assert!(is_replayed(&reply) || counted.lock().unwrap().insert(key), "{key} counted twice");
    };
    let send_more = || {
        let wanted = keys.load(SeqCst) + KEYS;
        eventually("more is sent", || (keys.load(SeqCst) > wanted).then_some(()).ok_or("".into()));
    };
    let retire = |node: &mut Node| {
        cluster.bidtally(&merger, &format!("drain {} --timeout 100s", node.name)).exits(0);
        node.stop();
        fs::remove_dir_all(cluster.folder.path(&node.data_dir)).unwrap();
    };
    thread::scope(|scope| {
        let _stopper = Stopper(&is_over);
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    // A new key, the latest of another sender, and one from any time.
                    let key = keys.fetch_add(1, SeqCst);
                    [key, keys.load(SeqCst) - 1, fastrand::usize(..=key)]
                        .into_iter()
                        .for_each(send);
                }
            });
        }
        send_more();
        c.start();
        send_more();
        b.kill();
        b.start();
        send_more();
        a.restart();
        send_more();
        retire(&mut a);
        send_more();
        retire(&mut b);
        send_more();
    });
    // The one that is left has inherited every key, and has stored them.
    c.kill();
    c.start();
    let count = keys.load(SeqCst);
    (0..count).for_each(|key| assert!(is_replayed(&keyed(&addresses[2], key).gives(200))));
    c.flush();
    assert_each_once(&cluster, count);
}

#[test]
fn a_request_gets_the_same_reply_at_its_owner_and_through_another_edge() {
    let cluster = Cluster::new(HITS);
    let mut edges = [cluster.node("a", BOTH), cluster.node("b", EDGE)];
    for edge in &mut edges {
        edge.server_keys += "max_body = '1KiB'";
        edge.start();
    }
    let [a, b] = &edges;
    cluster.wait_until_serving(&[a, b]);
    let full = format!("{:1024}", r#"{"site": "full"}"#);
    let requests: [&dyn Fn(&Node) -> Call; 6] = [
        &|node| node.post("hits", "{\"site\": \"x\"}\n{\"site\": []}"),
        &|node| node.post("hits", "no JSON"),
        &|node| node.post("hits", full.clone()),
        &|node| node.post("hits", "no gzip").header("Content-Encoding", "gzip"),
        &|node| Call::get(node.stream("hits?site=x")),
        &|node| Call::get(node.stream("hits.gif?site=x")),
    ];
    let mut passed = 0;
    for (number, request) in requests.into_iter().enumerate() {
        let expected = request(a).send().unwrap();
        for key in 0..8 {
            let key = format!("k{number}-{key}");
            let send = |node| request(node).header("Idempotency-Key", &key).send().unwrap();
            let reply = send(a);
            assert_eq!((reply.status, &reply.body), (expected.status, &expected.body));
            assert_eq!(is_replayed(&send(b)), expected.is_success());
            passed += u64::from(reply.header("bidtally-key-owner") == Some("b"));
        }
    }
    assert!((10..30).contains(&passed), "{passed}");
    assert_eq!(a.member().edge.unwrap().passed_requests, passed);
}

#[test]
fn keys_hold_through_an_outage_of_kafka_and_a_lost_edge_frees_its_own() {
    let brokers = Brokers::start(1).unwrap();
    let cluster = Cluster::on(&brokers.addresses(), HITS);
    let (mut a, mut b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&a, &b]);
    // Only the edge that joined last is sure to know that it owns some keys.
    assert_eq!(send_all(&b), KEYS);
    brokers.cut_off();
    a.kill();
    a.start();
    assert_eq!([send_all(&a), send_all(&b)], [0, 0]);
    keyed(&b.ingest_address(), KEYS).gives(200);
    brokers.restore();
    assert_eq!(b.hang_up(), None);
    [&a, &b].into_iter().for_each(Node::flush);
    assert_each_once(&cluster, KEYS + 1);

    b.kill();
    let mut replies = (0..KEYS).map(|key| keyed(&a.ingest_address(), key).send().unwrap());
    let refusal = replies.find(|reply| reply.status == 503).unwrap().describe();
    assert!(refusal.contains("needs the edge `b`") && !refusal.contains("127."), "{refusal}");
    cluster.bidtally(&a, "drain --lost b").exits(0);
    assert!((1..KEYS).contains(&send_all(&a)));
}

#[test]
fn the_last_edge_keeps_its_keys_until_another_takes_them() {
    let cluster = Cluster::new(HITS);
    let a = cluster.start("a", BOTH);
    assert_eq!(send_all(&a), KEYS);
    eventually("the drain says what it waits for", || {
        let said = cluster.bidtally(&a, "drain --timeout 1s").exits(1).stderr;
        said.contains("keys: no other edge takes them").then_some(()).ok_or(said)
    });
    let b = cluster.start("b", EDGE);
    cluster.bidtally(&a, "drain").exits(0);
    assert_eq!(send_all(&b), 0);
}

#[test]
fn a_lone_nodes_keys_are_known_at_every_edge_of_its_cluster() {
    let cluster = Cluster::new(HITS);
    let listeners = "ingest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'";
    cluster
        .folder
        .write("lone.toml", format!("{HITS}\n[server]\n{listeners}\ndata_dir = 'data-a'"));
    let mut serve = cluster.command("serve -c lone.toml");
    let lone = crate::server::Server::start_as(&cluster.folder, &mut serve);
    let address = lone.ingest.trim_start_matches("http://").to_owned();
    (0..KEYS).for_each(|key| drop(keyed(&address, key).gives(200)));
    lone.terminate();
    let (a, b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    assert_eq!([send_all(&b), send_all(&a)], [0, 0]);
}
