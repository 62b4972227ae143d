//! Signals, crashes and retries lose nothing and count nothing twice.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread;

use bidtally_client::http::Call;
use bidtally_load::Options;
use bidtally_load::workload::{Generator, Shape, Tally};
use rustix::process::Signal;

use crate::serve_counts::{hit, timed_hits};
use crate::serve_wire::Wire;
use crate::server::*;
use crate::support::BIDS;

const ONE: &str = "{\"site\": \"a\"}\n";

fn wait_until_draining(server: &Server) {
    wait_until("it drains", || server.api("GET", "/readyz").send().is_ok_and(|r| r.status == 503));
}

#[test]
fn every_acknowledged_record_survives_kill_9() {
    let folder = folder_for(BIDS, "threads = 2");
    let server = Server::start(&folder);
    let options = Options { requests: Some(500), ..Options::new(&server.ingest) };
    assert_eq!(bidtally_load::run(options).unwrap().succeeded, 500);
    server.kill();
    folder.write("config.toml", folder.read("config.toml").replace("threads = 2", "threads = 1"));
    Server::start(&folder).flush();
    Tally::of(Shape::Lean, 1, 500).check_folder(&folder.path("out")).unwrap();
}

#[test]
fn fifty_kills_under_retrying_clients_leave_exact_totals() {
    // A stream of its own, so that a retry to a freed port cannot count in another test's server.
    let plan = BIDS.replace("auctions", "killed").replace("\"5m\"", "'2s'\ndelay = '10ms'");
    let folder = folder_for(&plan, "threads = 2");
    let url = Mutex::new(None::<String>);
    let (acknowledged, retries, is_done) =
        (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let tally = Mutex::new(Tally::default());

    let deliver = |key: String, body: Vec<u8>| {
        wait_until("a request is acknowledged", || {
            let Some(url) = url.lock().unwrap().clone() else { return false };
            let call = Call::post(url).header("idempotency-key", &key).body(body.clone());
            let reply = call.send().ok().filter(|reply| reply.is_success());
            retries.fetch_add(reply.is_none().into(), Relaxed);
            reply.inspect(|reply| assert_eq!(counts(reply), [10, 0, 0])).is_some()
        });
    };
    let client = |seed| {
        let requests = Generator::new(Shape::Lean, seed).take(20_000).enumerate();
        for (number, request) in requests.take_while(|_| !is_done.load(Relaxed)) {
            deliver(format!("{seed}-{number}"), request.zlib());
            tally.lock().unwrap().add(&request.impressions);
            acknowledged.fetch_add(1, Relaxed);
        }
    };
    let start = || {
        let server = Server::start(&folder);
        *url.lock().unwrap() = Some(server.stream("killed"));
        server
    };

    let last = thread::scope(|scope| {
        for seed in 0..8 {
            scope.spawn(move || client(seed));
        }
        for round in 0..50 {
            let server = start();
            let goal = acknowledged.load(Relaxed) + round * 7 % 40;
            wait_until("clients make progress", || acknowledged.load(Relaxed) >= goal);
            if round % 5 == 0 {
                // Some kills then land in a commit, or in the middle of publishing.
                let flush = "POST /v1/flush HTTP/1.1\r\nHost: localhost\r\n\r\n";
                Wire::open(&server.api).send(flush);
                wait_until("they go on", || acknowledged.load(Relaxed) > goal + round);
            }
            *url.lock().unwrap() = None;
            server.kill();
        }
        is_done.store(true, Relaxed);
        start()
    });
    last.flush();
    assert!(retries.load(Relaxed) > 0, "no kill cut a request short");
    tally.lock().unwrap().check_folder(&folder.path("out")).unwrap();
}

#[test]
fn a_request_that_races_its_own_retries_counts_once() {
    let folder = folder_for(HITS, "threads = 2");
    let server = Server::start(&folder);
    let (together, firsts) = (Barrier::new(6), AtomicU64::new(0));
    let race = |protocol| {
        let send = |key: u32| {
            let call =
                server.post("hits", ONE.repeat(3)).header("idempotency-key", &key.to_string());
            together.wait();
            call.protocol(protocol).send()
        };
        // Judged afterwards, since a panic would leave the others at the barrier.
        for reply in (0..30).map(send).collect::<Vec<_>>().into_iter().map(Result::unwrap) {
            assert_eq!((reply.status, counts(&reply)), (200, [3, 0, 0]));
            firsts.fetch_add(reply.header("idempotent-replayed").is_none().into(), Relaxed);
        }
    };
    thread::scope(|scope| {
        for protocol in PROTOCOLS.repeat(3) {
            scope.spawn(move || race(protocol));
        }
    });
    server.flush();
    assert_eq!((firsts.into_inner(), totals(&folder, "sites")), (30, vec!["a,90".to_owned()]));
}

#[test]
fn a_key_outlives_restarts_and_equal_bodies_are_not_duplicates() {
    let folder = folder_for(&format!("{HITS}[streams.other.fields]\nsite = 'string'"), "");
    let keyed = |server: &Server, stream, body: &str| {
        counts(&server.post(stream, body).header("idempotency-key", "k").gives(200))
    };
    let mut server = Server::start(&folder);
    server.post("hits", "{\"slot\": -1}").header("idempotency-key", "k").gives(400);
    server.post("hits", ONE).header("idempotency-key", "").fails(400, "is empty");
    assert_eq!(keyed(&server, "hits", &format!("{ONE}{ONE}{{\"slot\": -1}}")), [2, 0, 1]);
    assert_eq!(keyed(&server, "other", ONE), [1, 0, 0]);
    for stop in [Server::kill, Server::terminate, Server::kill] {
        stop(server);
        server = Server::start(&folder);
        assert_eq!(keyed(&server, "hits", "{\"site\": \"changed\"}"), [2, 0, 1]);
        server.flush();
    }
    for _ in 0..2 {
        server.post("hits", "{\"site\": \"twice\"}").gives(200);
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,2", "twice,2"]);
}

#[test]
fn sigterm_finishes_requests_under_way_and_publishes_closed_windows() {
    let folder = folder_for(&timed_hits("revise_every = '1h'"), "drain_timeout = '1m'");
    let server = Server::start(&folder);
    let record = hit("a", "2024-01-05T12:00:00Z");
    server.post("hits", record.as_str()).gives(200);
    server.flush();
    let (mut idle, mut idle_http2) = (Wire::open(&server.ingest), Wire::open(&server.ingest));
    idle_http2.start_http2(&[]).ping();
    let mut busy = Wire::begin_post(&server.ingest, record.len());

    server.signal(Signal::TERM);
    wait_until_draining(&server);
    let refused = server.post("hits", record.as_str()).fails(503, "stopping");
    assert_eq!(refused.header("retry-after"), Some("1"));
    server.api("GET", "/healthz").gives(200);
    idle.expect_close();
    idle_http2.expect_close();
    busy.send(&record).expect(200, "connection: close");
    server.exits(0);
    assert_eq!(totals(&folder, "sites"), ["a,2"]);
}

#[test]
fn a_stalled_client_delays_the_exit_only_until_the_timeout_or_a_second_signal() {
    for (drain_timeout, signals, code) in [("100ms", 1, 0), ("1h", 2, 130)] {
        let keys = format!("body_timeout = '1h'\ndrain_timeout = '{drain_timeout}'");
        let folder = folder_for(HITS, &keys);
        let server = Server::start(&folder);
        let _stalled = Wire::begin_post(&server.ingest, 100);
        server.signal(Signal::INT);
        if signals == 2 {
            wait_until_draining(&server);
            server.signal(Signal::INT);
        }
        server.exits(code);
    }
}

#[test]
fn a_second_process_is_refused_the_data_folder_and_the_port() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    folder.bidtally("serve -c config.toml").exits(1).says("another");

    let taken = format!("ingest_listen = '{}'", &server.ingest["http://".len()..]);
    let config = folder.read("config.toml").replace("ingest_listen = '127.0.0.1:0'", &taken);
    folder.write("second/config.toml", config);
    folder.bidtally("serve -c second/config.toml").exits(1).says("`ingest_listen`");
    server.post("hits", ONE).gives(200);
}

#[test]
fn another_data_folder_publishes_over_a_window_only_with_replace() {
    let folder = folder_for(&timed_hits(""), "");
    let post =
        |server: &Server, site| server.post("hits", hit(site, "2024-01-05T12:00:00Z")).gives(200);
    let first = Server::start(&folder);
    post(&first, "first");
    first.terminate();

    std::fs::remove_dir_all(folder.path("data")).unwrap();
    let second = Server::start(&folder);
    post(&second, "second");
    second.api("POST", "/v1/flush").fails(503, "--replace");
    second.kill();
    assert_eq!(totals(&folder, "sites"), ["first,1"]);
    Server::start_as(&folder, &mut folder.command("serve -c config.toml --replace")).flush();
    assert_eq!(totals(&folder, "sites"), ["second,1"]);
}

#[test]
fn a_rollup_that_changes_its_meaning_is_a_config_error() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    server.post("hits", ONE).gives(200);
    server.terminate();
    folder.write("config.toml", folder.read("config.toml").replace("[\"site\"]", "[\"slot\"]"));
    folder
        .bidtally("serve -c config.toml")
        .exits(2)
        .says("`sites`")
        .says("the key `slot` is new, the key `site` is gone");
}
