//! Slow, idle and greedy clients are cut off or told to wait, and others are still served.

use std::io::Write;

use bidtally_client::http::Call;
use bidtally_load::{Options, Source};

use crate::serve_wire::*;
use crate::server::*;

const ONE: &str = "{\"site\": \"a\"}\n";
const PROBE: &str = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
const MIB: usize = 1 << 20;

/// One timeout is short, and the others are too long to be what ends a test.
fn only_short(key: &str) -> String {
    let line = |name| format!("{name} = '{}'\n", if name == key { "500ms" } else { "1h" });
    ["header_timeout", "body_timeout", "idle_timeout"].map(line).concat()
}

fn padded_record(bytes: usize) -> String {
    ONE.to_owned() + &" ".repeat(bytes - ONE.len())
}

/// Keeps sending until the server hangs up.
fn trickle(wire: &mut Wire, bytes: &[u8]) {
    wait_until("the server hangs up", || wire.0.write_all(bytes).is_err());
}

#[test]
fn headers_that_never_end_time_out() {
    let folder = folder_for(HITS, &only_short("header_timeout"));
    let server = Server::start(&folder);
    let open = || Wire::open(&server.ingest);
    let (mut silent, mut api, mut later, mut http2) =
        (open(), Wire::open(&server.api), open(), open());
    later.send(PROBE).expect(200, "");
    later.send("GET /heal");
    http2.start_http2(&[]).frame(HEADERS, 0, 1, b"\x83");
    trickle(open().send("GET /healthz HTTP/1.1\r\nA: "), b"a");
    for wire in [&mut silent, &mut api, &mut later, &mut http2] {
        wire.expect_close();
    }
    let huge = format!("GET /healthz HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(MIB));
    open().send(huge).expect(431, "");
}

#[test]
fn a_body_that_never_ends_gets_408() {
    let folder = folder_for(HITS, &only_short("body_timeout"));
    let server = Server::start(&folder);
    let mut http2 = Wire::open(&server.ingest);
    http2.start_http2(&[]).post_headers(1).frame(DATA, 0, 1, ONE.as_bytes());
    let mut dripping = Wire::begin_post(&server.ingest, MIB);
    dripping.send(ONE).0.set_nonblocking(true).unwrap();
    wait_until("a reply comes", || dripping.send(" ").0.peek(&mut [0]).is_ok());
    dripping.0.set_nonblocking(false).unwrap();
    dripping.expect(408, "body_timeout");
    http2.expect_data(1, "body_timeout");
    server.flush();
    assert!(totals(&folder, "sites").is_empty());
}

#[test]
fn idle_clients_and_those_that_read_nothing_time_out() {
    let folder = folder_for(HITS, &only_short("idle_timeout"));
    let server = Server::start(&folder);
    let open = || Wire::open(&server.ingest);
    let (mut idle, mut pinging, mut no_window) = (open(), open(), open());
    idle.send(PROBE).expect(200, "");
    no_window.start_http2(&[0, 4, 0, 0, 0, 0]).post_headers(1).frame(DATA, END_STREAM, 1, b"");
    pinging.start_http2(&[]).post_headers(1).frame(DATA, END_STREAM, 1, b"");
    trickle(&mut pinging, &[0, 0, 8, PING, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]);
    idle.expect_close();
    no_window.expect_close();
    wait_until("all have gone", || server.gauge("connections") == 0);
}

#[test]
fn a_client_that_sends_requests_but_reads_no_reply_is_cut_off() {
    let folder = folder_for(HITS, "idle_timeout = '500ms'\nheader_timeout = '500ms'");
    let server = Server::start(&folder);
    trickle(&mut Wire::open(&server.ingest), PROBE.repeat(5000).as_bytes());
    wait_until("it has gone", || server.gauge("connections") == 0);
}

#[test]
fn a_slow_body_is_not_mistaken_for_an_idle_connection() {
    let folder = folder_for(HITS, "idle_timeout = '500ms'\nheader_timeout = '500ms'");
    let server = Server::start(&folder);
    let mut slow = Wire::begin_post(&server.ingest, ONE.len());
    for _ in 0..2 {
        Wire::open(&server.ingest).expect_close();
    }
    slow.send(ONE).expect(200, "\"accepted\":1");
}

#[test]
fn connections_and_streams_are_capped() {
    let folder = folder_for(HITS, "max_connections = 2");
    let server = Server::start(&folder);
    let _first = Wire::begin_post(&server.ingest, 1);
    let mut second = Wire::open(&server.ingest);
    second.start_http2(&[]);
    for stream in (1..=201).step_by(2) {
        second.post_headers(stream);
    }
    const REFUSED_STREAM: u32 = 7;
    assert_eq!(second.next_frame(RESET, 201), REFUSED_STREAM.to_be_bytes());
    second.frame(DATA, END_STREAM, 199, ONE.as_bytes()).expect_data(199, "\"accepted\":1");

    for protocol in PROTOCOLS {
        let reply = server.post("hits", ONE).protocol(protocol).fails(503, "max_connections");
        assert_eq!(reply.header("retry-after"), Some("1"));
    }
    Call::get(format!("{}/healthz", server.ingest)).gives(200);
    drop(second);
    wait_until("a seat is free", || server.gauge("connections") == 1);
    server.post("hits", ONE).gives(200);
}

#[test]
fn clients_that_stall_do_not_starve_the_others() {
    let folder = folder_for(HITS, "memory_limit = '64MiB'\nbody_timeout = '1h'");
    let server = Server::start(&folder);
    let room = server.gauge("body_bytes_max") as usize;
    let _only_declared: Vec<_> = (0..20).map(|_| Wire::begin_post(&server.ingest, room)).collect();
    assert_eq!(server.gauge("body_bytes"), 0);
    server.post("hits", padded_record(room)).gives(200);
    server.post("hits", padded_record(room + 1)).fails(413, "memory_limit");

    let mut hog = Wire::begin_post(&server.ingest, room);
    hog.send(padded_record(room - 1));
    wait_until("the hog holds the memory", || server.gauge("body_bytes") as usize > room * 3 / 4);
    server.post("hits", ONE).gives(200);
    wait_until("a large body gets in", || {
        server.post("hits", padded_record(MIB)).send().unwrap().is_success()
    });
    hog.expect(503, "arriving too slowly");
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,3"]);
}

#[test]
fn a_flood_of_large_bodies_all_get_through_and_count_once() {
    for protocol in PROTOCOLS {
        let folder = folder_for(HITS, "memory_limit = '64MiB'\nthreads = 2");
        let server = Server::start(&folder);
        // Together they are many times the memory for bodies.
        let flood = Options {
            source: Source::Bodies(vec![padded_record(2 * MIB).into()]),
            connections: 12,
            requests: Some(24),
            protocol,
            retry: true,
            timeout: PATIENCE,
            ..Options::new(server.stream("hits"))
        };
        let report = bidtally_load::run(flood).unwrap();
        assert_eq!(report.succeeded, 24, "{report}");
        assert!(report.statuses.keys().all(|status| matches!(status, 200 | 503)), "{report}");
        assert_eq!(server.gauge("body_bytes"), 0);
        server.flush();
        assert_eq!(totals(&folder, "sites"), ["a,24"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_only_delays_a_connection() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    let folder = folder_for("[streams.hits.fields]\nsite = 'string'", "");
    let server = Server::start(&folder);
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = |limit| prlimit(Some(server.pid()), Resource::Nofile, limit).unwrap();
    let raised = limit(Rlimit { current: Some(0), maximum });
    assert_eq!(raised.current, maximum);
    let mut waiting = Wire::open(&server.ingest);
    waiting.send(PROBE);
    wait_until("accept fails", || server.log().contains("cannot accept"));
    limit(raised);
    waiting.expect(200, "");
}
