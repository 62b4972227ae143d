//! Plain HTTP/1.1 requests are read without hyper, and no client can tell.

use std::net::Shutdown;

use crate::serve_wire::{Wire, post_head};
use crate::server::*;

const HIT: &str = r#"{"site": "a"}"#;
/// It changes nothing, but only hyper reads a request that has it.
const FOR_HYPER: &str = "Connection: keep-alive, x-other\r\n";

fn post(body: &str, more: &str) -> String {
    post_head(body.len(), more) + body
}

#[test]
fn both_readers_give_the_same_replies() {
    let folder = folder_for(HITS, "threads = 1\nmax_body = '1KiB'");
    let server = Server::start(&folder);
    let get = |target: &str| format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    for request in [
        post(HIT, ""),
        post("", ""),
        post(r#"{"slot": "x"}"#, ""),
        post(HIT, "content-ENCODING: gzip\r\n"),
        post(HIT, "Content-Encoding: gzip\r\nContent-Encoding: zstd\r\n"),
        post(HIT, "Idempotency-Key:\r\n"),
        post(HIT, "Idempotency-Key: a\r\nIdempotency-Key: b\r\n"),
        post(&" ".repeat(1025), ""),
        post(HIT, "").replace("hits", "hats"),
        post(HIT, "").replace("hits", "hits.gif"),
        get("/v1/streams/hits?site=${A}|b%20c"),
        get("/v1/streams/hits.gif?site=a"),
        get("/v1/streams/hits?slot=x"),
        get("/readyz"),
        get("/"),
    ] {
        let replies = [request.clone(), request.replacen("\r\n", &format!("\r\n{FOR_HYPER}"), 1)];
        let [direct, through_hyper] = replies.map(|request| {
            let (_, reply) = Wire::open(&server.ingest).send(request).reply();
            assert!(reply.contains(" GMT\r\n"), "{reply}");
            // hyper closes a connection whose body it has not read.
            let varies = |line: &&str| line.starts_with("date: ") || *line == "connection: close";
            reply.lines().filter(|line| !varies(line)).collect::<Vec<_>>().join("\n")
        });
        assert_eq!(direct, through_hyper, "{request}");
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["${A}|b c,2", "a,4"]);
}

#[test]
fn requests_count_once_however_they_are_cut_and_wherever_hyper_takes_over() {
    let folder = folder_for(HITS, "threads = 1");
    let server = Server::start(&folder);
    let chunked = format!(
        "POST /v1/streams/hits HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
         {:x}\r\n{HIT}\r\n0\r\n\r\n",
        HIT.len()
    );
    let padded = |bytes: usize| post(&(" ".repeat(bytes) + HIT), "");
    let kinds = [post(HIT, ""), padded(3_000), padded(32_600), padded(40_000), chunked];
    let (mut rng, mut sent) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..40 {
        let choose = |_| &kinds[rng.choice([0, 0, 0, 0, 1, 1, 2, 3, 4]).unwrap()][..];
        let text: String = (0..8).map(choose).collect();
        let (mut wire, mut rest) = (Wire::open(&server.ingest), text.as_bytes());
        while !rest.is_empty() {
            let len = rng.choice([1, 7, 90, 5_000, 100_000]).unwrap().min(rest.len());
            wire.send(rest.split_off(..len).unwrap());
        }
        wire.0.shutdown(Shutdown::Write).unwrap();
        (0..8).for_each(|_| wire.expect(200, r#""accepted":1"#));
        wire.expect_close();
        sent += 8;
    }
    let mut cut_short = Wire::open(&server.ingest);
    cut_short.send(post_head(HIT.len() + 1, "") + HIT).0.shutdown(Shutdown::Write).unwrap();
    cut_short.expect(400, "cut short");
    server.flush();
    assert_eq!(totals(&folder, "sites"), [format!("a,{sent}")]);
}
