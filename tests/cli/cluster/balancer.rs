//! `deploy/haproxy.cfg`, as it stands, in front of three edges.

use std::path::Path;

use bidtally_client::http::{Call, Reply};
use bidtally_testbed::{Haproxy, Port};

use super::harness::*;
use crate::server::{Expect, HITS, PROTOCOLS, wait_until};

const KEYS: usize = 60;

fn start_haproxy(edges: [&Node; 3], port: &Port) -> Haproxy {
    let [first, second, third] = edges.map(Node::ingest_address);
    let listen = format!("127.0.0.1:{}", port.number);
    let variables = [("LISTEN", listen), ("EDGE_1", first), ("EDGE_2", second), ("EDGE_3", third)];
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/haproxy.cfg");
    Haproxy::start(&config, &variables, port.number).unwrap()
}

fn is_replayed(reply: &Reply) -> bool {
    reply.header("idempotent-replayed") == Some("true")
}

#[test]
fn a_keyed_request_waits_for_its_edge_and_a_keyless_one_fails_over() {
    let cluster = Cluster::new(HITS);
    let (a, mut b) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    let c = cluster.start("c", EDGE);
    cluster.wait_until_serving(&[&a, &b, &c]);
    let port = Port::reserve().unwrap();
    let haproxy = start_haproxy([&a, &b, &c], &port);
    let post = |site: &str, number: usize| {
        let call = Call::post(format!("http://127.0.0.1:{}/v1/streams/hits", port.number));
        call.protocol(PROTOCOLS[number % 2]).body(format!(r#"{{"site": "{site}"}}"#))
    };
    let keyed = |key: usize| post("keyed", key).header("Idempotency-Key", &format!("key-{key}"));
    let send_keyless = || (0..KEYS).for_each(|number| drop(post("keyless", number).gives(200)));
    // The keys that are refused. All others must be known to the edge that they reach.
    let retry_all = || -> Vec<usize> {
        let is_refused = |&key: &usize| {
            let reply = keyed(key).send().unwrap();
            let is_refused = reply.status == 503 && reply.header("retry-after").is_some();
            assert!(is_refused || is_replayed(&reply), "key {key}: {}", reply.describe());
            is_refused
        };
        (0..KEYS).filter(is_refused).collect()
    };
    (0..KEYS).for_each(|key| assert!(!is_replayed(&keyed(key).gives(200))));
    assert_eq!(retry_all(), [0; 0]);

    // Before the balancer knows of the death, and after.
    b.kill();
    send_keyless();
    let refused = retry_all();
    assert!((1..KEYS * 2 / 3).contains(&refused.len()), "{refused:?}");
    wait_until("the balancer sees it down", || haproxy.log().contains("edge-2 is DOWN"));
    send_keyless();
    assert_eq!(retry_all(), refused);
    keyed(refused[0]).fails(503, "the edge for this Idempotency-Key is down");

    // A balancer that never saw the edge up routes alike.
    drop(haproxy);
    let haproxy = start_haproxy([&a, &b, &c], &port);
    wait_until("the new one sees it down", || haproxy.log().contains("edge-2 is DOWN"));
    assert_eq!(retry_all(), refused);

    b.start();
    assert_eq!(retry_all(), [0; 0]);
    wait_until("the balancer sees it up", || haproxy.log().contains("edge-2 is UP"));
    assert_eq!(retry_all(), [0; 0]);
    [&a, &b, &c].into_iter().for_each(Node::flush);
    assert_eq!(cluster.totals("sites"), [format!("keyed,{KEYS}"), format!("keyless,{}", 2 * KEYS)]);
}
