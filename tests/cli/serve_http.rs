//! Routes, statuses and headers, in both protocols.

use std::io::Write;
use std::net::Shutdown;

use bidtally_client::http::Call;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use serde_json::json;

use crate::serve_wire::*;
use crate::server::*;

const ONE: &str = "{\"site\": \"a\"}\n";

pub fn zlib(text: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_reply_accounts_for_every_record() {
    let folder = folder_for(&format!("{HITS}[streams.hits]\nwhere = \"site <> 'test'\""), "");
    let server = Server::start(&folder);
    let body =
        format!("{ONE}{{\"site\": \"test\"}}\n{{\"site\": \"a\", \"slot\": \"abc\"}}\n{ONE}");
    for protocol in PROTOCOLS {
        let post = |body: &str| server.post("hits", body).protocol(protocol);
        let errors = json!([{ "line": 3, "reason": "slot: expected uint, found \"abc\"" }]);
        assert_eq!(
            post(&body).header("content-type", "image/png").gives(200).json().unwrap(),
            json!({ "accepted": 2, "filtered": 1, "rejected": 1, "errors": errors }),
        );
        assert_eq!(counts(&post("").gives(200)), [0, 0, 0]);
        let reply = post(&"{\"slot\": -1}\n".repeat(12)).fails(400, "every record was rejected");
        assert_eq!(counts(&reply), [0, 0, 12]);
        assert_eq!(reply.json().unwrap()["errors"].as_array().unwrap().len(), 10);
    }
    let rejects = server.api("GET", "/v1/streams/hits/rejects").gives(200).json().unwrap();
    assert_eq!(rejects["rejects"][0]["record"].as_str().unwrap().trim(), "{\"slot\": -1}");
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,4"]);
}

#[test]
fn encodings_are_declared_or_detected() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let mut raw = DeflateEncoder::new(Vec::new(), Compression::fast());
    raw.write_all(ONE.as_bytes()).unwrap();
    let two_members = [gzip(&ONE.repeat(3)), gzip(&ONE.repeat(2))].concat();
    let zstd = zstd::encode_all(ONE.as_bytes(), 1).unwrap();
    for (encoding, body, accepted) in [
        ("deflate", zlib(ONE.as_bytes()), 1),
        ("deflate", raw.finish().unwrap(), 1),
        ("GZip", two_members.clone(), 5),
        ("zstd", zstd.clone(), 1),
        ("identity", ONE.into(), 1),
    ] {
        let reply = server.post("hits", body).header("content-encoding", encoding).gives(200);
        assert_eq!(counts(&reply), [accepted, 0, 0], "{encoding}");
    }
    for (body, accepted) in [(zlib(ONE.as_bytes()), 1), (two_members, 5), (zstd, 1)] {
        assert_eq!(counts(&server.post("hits", body).gives(200)), [accepted, 0, 0]);
    }
    let declared = |encoding| server.post("hits", ONE).header("content-encoding", encoding);
    declared("gzip").fails(400, "cannot inflate");
    declared("gzip, zstd").fails(415, "just one");
    let reply = declared("br").fails(415, "Content-Encoding");
    assert_eq!(reply.header("accept-encoding"), Some("deflate, gzip, zstd"));
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,16"]);
}

#[test]
fn a_get_counts_one_record_and_a_head_none() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    for protocol in PROTOCOLS {
        let call = |method, rest| Call::new(method, server.stream(rest)).protocol(protocol);
        let empty = call("GET", "hits?site=a+b&price=${AUCTION_PRICE}").gives(204);
        let pixel = call("GET", "hits.gif?site=%C3%A9").gives(200);
        assert!(pixel.body.starts_with(b"GIF89a") && pixel.body.len() == 43);
        assert_eq!(pixel.header("content-type"), Some("image/gif"));
        let bad = call("GET", "hits.gif?slot=x").fails(400, "slot: expected uint");
        let head = call("HEAD", "hits.gif?site=head").gives(200);
        assert_eq!((head.header("content-length"), head.body.len()), (Some("43"), 0));
        call("HEAD", "hits?site=head").gives(204);
        assert!(call("HEAD", "nothing").gives(404).body.is_empty());
        for reply in [empty, pixel, bad, head] {
            assert_eq!(reply.header("cache-control"), Some("no-store"));
        }
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a b,2", "é,2"]);
}

#[test]
fn wrong_routes_and_methods_say_what_is_right() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    for protocol in PROTOCOLS {
        let ingest =
            |method, path| Call::new(method, format!("{}{path}", server.ingest)).protocol(protocol);
        let api = |method, path| server.api(method, path).protocol(protocol);
        ingest("POST", "/v1/streams/hist").body(ONE).fails(404, "did you mean `hits`?");
        ingest("POST", "/v1/flush").fails(404, "the API has its own port");
        api("GET", "/v1/streams/hist/rejects").fails(404, "did you mean `hits`?");
        api("GET", "/v1/streams/%FF/rejects").fails(400, "UTF-8");
        api("POST", "/v1/streams/hits").body(ONE).fails(404, "records go to the ingest listener");
        api("GET", "/nothing").fails(404, "GET / lists the routes");
        for (call, allowed) in [
            (ingest("PUT", "/v1/streams/hits"), "GET, HEAD, POST"),
            (ingest("PUT", "/v1/streams/hits.gif"), "GET, HEAD, POST"),
            (ingest("POST", "/healthz"), "GET, HEAD"),
            (api("GET", "/v1/flush"), "POST"),
        ] {
            assert_eq!(call.fails(405, "this route").header("allow"), Some(allowed));
        }
        for path in ["/healthz", "/readyz"] {
            ingest("GET", path).gives(200);
            api("GET", path).gives(200);
        }
        let index = api("GET", "/").gives(200).json().unwrap();
        for route in index["routes"].as_object().unwrap().keys() {
            let (method, path) = route.split_once(' ').unwrap();
            let path = path.replace("rollups/NAME", "rollups/sites").replace("NAME", "hits");
            let call = match route.as_str() {
                "GET /v1/resend" => server.api(method, "/v1/resend?sink=files"),
                "POST /v1/resend" => server.api(method, &path).body(r#"{"sink": "files"}"#),
                _ => server.api(method, &path),
            };
            call.protocol(protocol).gives(200);
        }
    }
}

#[test]
fn chunks_pipelining_and_a_half_close_work() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let mut wire = Wire::begin_post(&server.ingest, ONE.len());
    wire.send(ONE).expect(200, "\"accepted\":1");
    wire.send("POST /v1/streams/hits HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    wire.send("5\r\n{\"sit\r\n7\r\ne\":\"b\"}\r\n0\r\nTrailer: ignored\r\n\r\n");
    wire.send("GET /v1/streams/hits?site=c HTTP/1.1\r\nHost: a\r\n\r\n");
    wire.0.shutdown(Shutdown::Write).unwrap();
    wire.expect(200, "\"accepted\":1");
    wire.expect(204, "");
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,1", "b,1", "c,1"]);
}

#[test]
fn a_sender_that_expects_100_continue_over_http2_is_asked_for_its_body() {
    // The status `100`, as HPACK writes it the first time.
    const CONTINUE: &[u8] = b"\x48\x82\x08\x01";
    let folder = folder_for(HITS, "body_timeout = '1h'");
    let server = Server::start(&folder);
    let begin = |url: &str, path: &str| {
        let start = [b"\x83\x86\x04", &[path.len() as u8][..], path.as_bytes()].concat();
        let block = [&start[..], b"\x01\x09localhost\x00\x06expect\x0c100-Continue"].concat();
        let mut wire = Wire::open(url);
        let first =
            wire.start_http2(&[]).frame(HEADERS, END_HEADERS, 1, &block).next_frame(HEADERS, 1);
        (first == CONTINUE, wire)
    };
    for (url, path, body, reply) in [
        (&server.ingest, "/v1/streams/hits", ONE, "\"accepted\":1"),
        (&server.api, "/v1/drain", "{}", "in no cluster"),
    ] {
        let (is_asked, mut wire) = begin(url, path);
        assert!(is_asked, "{path}");
        wire.frame(DATA, END_STREAM, 1, body.as_bytes()).expect_data(1, reply);
    }
    let (is_asked, mut wire) = begin(&server.ingest, "/v1/streams/hist");
    assert!(!is_asked);
    wire.expect_data(1, "unknown stream");
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,1"]);
}

#[test]
fn bodies_that_are_too_large_get_413() {
    let folder = folder_for(HITS, "max_body = '1MiB'\nmax_inflated = '4MiB'");
    let server = Server::start(&folder);
    let bomb = zstd::encode_all(std::io::Read::take(std::io::repeat(b' '), 1 << 30), -5).unwrap();
    let at_limit = ONE.to_owned() + &" ".repeat((1 << 20) - ONE.len());
    for protocol in PROTOCOLS {
        let post = |body: Vec<u8>| server.post("hits", body).protocol(protocol);
        post(bomb.clone()).fails(413, "max_inflated");
        post(zlib(ONE.repeat(400_000).as_bytes())).fails(413, "max_inflated");
        post(format!("{at_limit} ").into()).fails(413, "max_body");
        post(at_limit.clone().into()).gives(200);
    }
    // Refused before the body is asked for.
    Wire::open(&server.ingest)
        .send(post_head(2 << 20, "Expect: 100-continue\r\n"))
        .expect(413, "connection: close");
    // A client that reads only after sending everything still hears why.
    let large = ONE.repeat(1 << 20);
    Wire::open(&server.ingest)
        .send(post_head(large.len(), ""))
        .send(&large)
        .expect(413, "max_body");
    Wire::open(&server.ingest)
        .send("POST /v1/streams/hits HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
        .send(format!("{:x}\r\n{large}\r\n0\r\n\r\n", large.len()))
        .expect(413, "max_body");
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,2"]);
}

#[test]
fn a_truncated_body_counts_nothing() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let packed = gzip(&ONE.repeat(1000));
    server.post("hits", &packed[..packed.len() - 4]).fails(400, "cut short");

    let chunked = "POST /v1/streams/hits HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    for start in [post_head(100, ""), format!("{chunked}{:x}\r\n", ONE.len())] {
        let mut wire = Wire::open(&server.ingest);
        wire.send(start).send(ONE).0.shutdown(Shutdown::Write).unwrap();
        wire.expect(400, "cut short");
    }

    // Streams that are reset with NO_ERROR and with CANCEL, and one that is left hanging.
    let mut wire = Wire::open(&server.ingest);
    wire.start_http2(&[]);
    for (stream, code) in [(1, 0_u32), (3, 8)] {
        wire.post_headers(stream).frame(DATA, 0, stream, ONE.as_bytes()).ping();
        wire.frame(RESET, 0, stream, &code.to_be_bytes());
    }
    wire.post_headers(5).frame(DATA, 0, 5, ONE.as_bytes());
    wire.post_headers(7).frame(DATA, 0, 7, b"{\"site\": \"whole\"}").ping();
    wire.frame(DATA, END_STREAM, 7, b"").expect_data(7, "\"accepted\":1");
    drop(wire);
    wait_until("every connection has gone", || server.gauge("connections") == 0);
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["whole,1"]);
}
