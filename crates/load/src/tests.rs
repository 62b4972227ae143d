//! The load generator against scripted servers.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use bidtally_client::http::Protocol;
use bidtally_testbed::mock::{Answer, Mock};
use hyper::Version;

use crate::workload::{Generator, Shape, Tally, write_body};
use crate::*;

fn one_by_one(url: &str, requests: u64) -> Options {
    let source = Source::Bodies(vec![b"{}".to_vec()]);
    Options { requests: Some(requests), connections: 1, source, ..Options::new(url) }
}

fn keys(mock: &Mock) -> Vec<String> {
    let seen = mock.seen();
    seen.iter().map(|seen| seen.headers()["idempotency-key"].to_str().unwrap().into()).collect()
}

fn failure(options: Options) -> String {
    format!("{:#}", run(options).unwrap_err())
}

#[test]
fn each_generated_body_is_sent_once_over_kept_connections() {
    for (protocol, version) in
        [(Protocol::Http1, Version::HTTP_11), (Protocol::Http2, Version::HTTP_2)]
    {
        let mock = Mock::start(|_| Answer::Accept);
        let (requests, token) = (Some(100), Some("t".into()));
        let options =
            Options { requests, connections: 4, protocol, token, ..Options::new(&mock.url) };
        let report = run(options).unwrap();

        let seen = mock.seen();
        let mut sent: Vec<_> = seen.iter().map(|request| request.body().to_vec()).collect();
        let mut made: Vec<_> = Generator::new(Shape::Lean, 1).take(100).map(|r| r.zlib()).collect();
        sent.sort();
        made.sort();
        assert_eq!(sent, made);
        assert_eq!(mock.connections(), 4);
        assert_eq!((seen[0].uri().path(), seen[0].version()), ("/v1/streams/auctions", version));
        assert_eq!(seen[0].headers()["authorization"], "Bearer t");
        assert!(!seen[0].headers().contains_key("idempotency-key"));

        assert_eq!((report.succeeded, report.failed, report.accepted), (100, 0, 1000));
        assert_eq!(report.events, Some(Tally::of(Shape::Lean, 1, 100).events()));
        assert_eq!(report.bytes, made.concat().len() as u64);
        assert!(report.to_string().contains("1,000 accepted"), "{report}");
        let json: serde_json::Value = serde_json::from_str(&report.to_json()).unwrap();
        assert_eq!(json["statuses"]["200"], 100);
    }
}

#[test]
fn files_are_sent_in_order_and_again() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write_body(&mut file, b"a").unwrap();
    write_body(&mut file, b"b").unwrap();
    for (source, expected) in [
        (Source::BodiesFile(file.path().into()), ["a", "b", "a"]),
        (Source::BodyFile(file.path().into()), ["\x01\0\0\0a\x01\0\0\0b"; 3]),
    ] {
        let mock = Mock::start(|_| Answer::Accept);
        assert_eq!(run(Options { source, ..one_by_one(&mock.url, 3) }).unwrap().events, None);
        let sent: Vec<_> = mock.seen().into_iter().map(|request| request.into_body()).collect();
        assert_eq!(sent, expected);
    }
}

#[test]
fn keys_differ_between_requests_and_runs() {
    let mock = Mock::start(|_| Answer::Accept);
    for _ in 0..2 {
        run(Options { idempotency_keys: true, ..one_by_one(&mock.url, 5) }).unwrap();
    }
    assert_eq!(keys(&mock).into_iter().collect::<HashSet<_>>().len(), 10);
}

#[test]
fn a_retry_keeps_its_key_and_waits_as_told() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mock = Mock::start(|earlier| match earlier {
            0 => Answer::HangUp,
            1 => Answer::Busy("1"),
            _ => Answer::Accept,
        });
        let report = run(Options { retry: true, protocol, ..one_by_one(&mock.url, 2) }).unwrap();
        let keys = keys(&mock);
        assert!(keys[0] == keys[1] && keys[1] == keys[2] && keys[2] != keys[3], "{keys:?}");
        assert_eq!((report.succeeded, report.failed, report.retries, report.errors), (2, 0, 2, 1));
        assert_eq!(report.statuses, BTreeMap::from([(200, 2), (503, 1)]));
        assert!(report.latency_ms.unwrap().max >= 1000.0);
    }
}

#[test]
fn a_wait_beyond_the_timeout_fails_the_request() {
    let mock = Mock::start(|_| Answer::Busy("18446744073709551615"));
    let report = run(Options { retry: true, ..one_by_one(&mock.url, 1) }).unwrap();
    assert_eq!((report.failed, report.retries, report.latency_ms), (1, 0, None));
}

#[test]
fn failures_are_counted_and_the_run_goes_on() {
    const MIXED: &str =
        r#"{"accepted":7,"filtered":2,"rejected":1,"errors":[{"line":4,"reason":"not uint"}]}"#;
    let mock = Mock::start(|earlier| match earlier {
        0 => Answer::Busy("1"),
        1 => Answer::HangUp,
        2 => Answer::AcceptAndClose,
        _ => Answer::With(200, MIXED),
    });
    let options = Options { requests: Some(4), connections: 1, ..Options::new(&mock.url) };
    let report = run(options).unwrap();
    assert_eq!((report.succeeded, report.failed, report.errors, report.retries), (2, 2, 1, 0));
    assert_eq!((report.accepted, report.filtered, report.rejected), (17, 2, 1));
    assert_eq!(report.events, None);
    assert_eq!(report.first_error.unwrap(), "503 Service Unavailable: busy");
    assert_eq!(report.first_reject.unwrap(), "not uint");
}

#[test]
fn a_wrong_token_or_stream_ends_the_run_at_once() {
    for (status, message) in [(401, "401 Unauthorized: why"), (404, "404 Not Found: why")] {
        let mock = Mock::start(move |_| Answer::With(status, r#"{"error":"why"}"#));
        let error = failure(one_by_one(&mock.url, 1000));
        assert_eq!(error, format!("{}/v1/streams/auctions answered {message}", mock.url));
        assert_eq!(mock.seen().len(), 1);
    }
}

#[test]
fn a_refused_connection_is_an_error() {
    // Bound and not listening: it refuses, and no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    for retry in [false, true] {
        let timeout = Duration::from_millis(500);
        let error = failure(Options { retry, timeout, ..one_by_one(&url, 1000) });
        assert!(error.contains(&url), "{error}");
        assert!(retry || error.contains("refused"), "{error}");
    }
}

#[test]
fn a_silent_server_is_an_error() {
    let mock = Mock::start(|_| Answer::Silence);
    let timeout = Duration::from_millis(200);
    assert!(failure(Options { timeout, ..one_by_one(&mock.url, 9) }).contains("within 200ms"));
}

#[test]
fn a_stall_is_charged_to_the_requests_behind_it() {
    let stall = Answer::AcceptAfter;
    let mock = Mock::start(move |n| stall(Duration::from_millis(if n == 0 { 300 } else { 0 })));
    let report = run(Options { rate: Some(1000.0), ..one_by_one(&mock.url, 50) }).unwrap();
    assert_eq!((report.succeeded, report.unsent), (50, 0));
    assert!(report.latency_ms.unwrap().p50 >= 250.0, "{report}");
    assert!(report.send_lag_ms.unwrap().p50 >= 250.0, "{report}");
    assert!(report.to_string().contains("send lag"), "{report}");
}

#[test]
fn a_rate_and_a_duration_fix_the_count() {
    let mock = Mock::start(|_| Answer::Accept);
    let (rate, duration) = (Some(100.0), Some(Duration::from_millis(290)));
    let report = run(Options { rate, duration, ..one_by_one(&mock.url, 1000) }).unwrap();
    assert_eq!(report.requests + report.unsent, 29);
    assert!(report.seconds >= 0.289, "{report}");
}

#[test]
fn a_backlog_is_reported_as_unsent() {
    let mock = Mock::start(|_| Answer::AcceptAfter(Duration::from_millis(400)));
    let (rate, duration) = (Some(1000.0), Some(Duration::from_millis(50)));
    let report = run(Options { rate, duration, ..one_by_one(&mock.url, 1000) }).unwrap();
    assert!(report.requests <= 3 && report.requests + report.unsent == 50, "{report}");
}

#[test]
fn a_duration_ends_a_flat_out_run() {
    let mock = Mock::start(|_| Answer::Accept);
    let duration = Some(Duration::from_millis(100));
    let report = run(Options { duration, ..one_by_one(&mock.url, u64::MAX) }).unwrap();
    assert!(report.seconds >= 0.1);
    assert_eq!(report.send_lag_ms, None);
    assert_eq!(report.succeeded, mock.seen().len() as u64);
}

#[test]
fn the_stop_flag_ends_a_run_even_if_the_server_hangs() {
    for (rate, hangs) in [(None, false), (Some(500.0), false), (None, true)] {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = stop.clone();
        let mock = Mock::start(move |earlier| {
            flag.store(earlier >= 4, Ordering::Relaxed);
            if hangs && earlier == 4 { Answer::Silence } else { Answer::Accept }
        });
        let report = run(Options { rate, stop, ..one_by_one(&mock.url, 10_000) }).unwrap();
        assert_eq!((report.requests, report.failed), (5, u64::from(hangs)));
    }
}

#[test]
fn senseless_options_are_refused() {
    let mock = Mock::start(|_| Answer::Accept);
    let good = || one_by_one(&mock.url, 1);
    let second = Some(Duration::from_secs(1));
    for (options, message) in [
        (Options { connections: 0, ..good() }, "connections"),
        (Options { rate: Some(f64::NAN), ..good() }, "rate"),
        (Options { rate: Some(0.5), duration: second, ..good() }, "no request is due"),
        (Options { requests: Some(0), ..good() }, "requests"),
        (Options { duration: Some(Duration::ZERO), ..good() }, "duration"),
        (Options { token: Some("a\nb".into()), ..good() }, "token"),
        (Options { source: Source::Bodies(vec![]), ..good() }, "no bodies"),
    ] {
        let error = failure(options);
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(mock.connections(), 0);
}
