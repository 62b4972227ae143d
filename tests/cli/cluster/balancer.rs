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
fn it_learns_the_owners_of_keys_and_fails_keyless_requests_over() {
    let cluster = Cluster::new(HITS);
    let (a, mut b) = (cluster.start("edge-1", BOTH), cluster.start("edge-2", EDGE));
    let c = cluster.start("edge-3", EDGE);
    cluster.wait_until_serving(&[&a, &b, &c]);
    let port = Port::reserve().unwrap();
    let haproxy = start_haproxy([&a, &b, &c], &port);
    let post = |site: &str, number: usize| {
        let call = Call::post(format!("http://127.0.0.1:{}/v1/streams/hits", port.number));
        call.protocol(PROTOCOLS[number % 2]).body(format!(r#"{{"site": "{site}"}}"#))
    };
    let keyed = |key: usize| post("keyed", key).header("Idempotency-Key", &format!("key-{key}"));
    let send_keyless = || (0..KEYS).for_each(|number| drop(post("keyless", number).gives(200)));
    (0..KEYS).for_each(|key| assert!(!is_replayed(&keyed(key).gives(200))));

    // Round robin leads a key to another edge than its owner, and from then on it goes straight.
    for key in 0..KEYS {
        let replies = Vec::from_iter((0..6).map(|_| keyed(key).gives(200)));
        assert!(replies.iter().all(is_replayed));
        let hops = replies.iter().filter(|reply| reply.header("bidtally-key-owner").is_some());
        assert!(hops.count() <= 1, "key {key}");
    }

    // Before the balancer knows of the death, and after.
    b.kill();
    send_keyless();
    wait_until("the balancer sees it down", || haproxy.log().contains("edge-2 is DOWN"));
    send_keyless();
    let is_refused = |&key: &usize| {
        let reply = keyed(key).send().unwrap();
        let is_refused = reply.status == 503 && reply.header("retry-after").is_some();
        assert!(is_refused || is_replayed(&reply), "key {key}: {}", reply.describe());
        is_refused
    };
    let refused = (0..KEYS).filter(is_refused).count();
    assert!((1..KEYS * 2 / 3).contains(&refused), "{refused}");

    b.start();
    assert_eq!((0..KEYS).filter(is_refused).count(), 0);
    [&a, &b, &c].into_iter().for_each(Node::flush);
    assert_eq!(cluster.totals("sites"), [format!("keyed,{KEYS}"), format!("keyless,{}", 2 * KEYS)]);
}
