//! Whatever the direct reader takes as a request, hyper reads the same and ends at the same byte.
#![no_main]
#![allow(dead_code, reason = "it uses only part of the server's files")]

#[path = "../../crates/server/src/connection/direct/frame.rs"]
mod frame;
#[path = "../../crates/server/src/head.rs"]
mod head;
mod budget {
    pub const BUFFER_BYTES: usize = 16 << 10;
}

use std::cell::RefCell;
use std::mem::MaybeUninit;

use frame::{Frame, HEADERS_MAX};
use head::{Head, Headers};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};

/// A request's method, path, query, sorted headers and body.
type Reading = (String, String, String, Vec<(String, Vec<u8>)>, Vec<u8>);

const NEXT: &[u8] = b"GET /next HTTP/1.1\r\n\r\n";

fn reading(head: Head, body: &[u8]) -> Reading {
    let mut headers: Vec<_> = match head.headers {
        Headers::Map(map) => {
            map.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect()
        }
        Headers::List(list) => {
            list.iter().map(|it| (it.name.to_ascii_lowercase(), it.value.into())).collect()
        }
    };
    headers.sort();
    (head.method.to_string(), head.path.into(), head.query.into(), headers, body.into())
}

fn through_hyper(input: &[u8]) -> Vec<Reading> {
    let readings = RefCell::new(Vec::new());
    let answer = async |request: Request<Incoming>| {
        let (parts, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        readings.borrow_mut().push(reading((&parts).into(), &body));
        Ok::<_, hyper::Error>(Response::new(String::new()))
    };
    let stream = hyper_util::rt::TokioIo::new(tokio::io::join(input, tokio::io::sink()));
    let connection = hyper::server::conn::http1::Builder::new()
        .half_close(true)
        .serve_connection(stream, hyper::service::service_fn(&answer));
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("it needs no I/O");
    runtime.block_on(connection).expect("hyper takes what the direct reader takes");
    readings.into_inner()
}

fn check(input: &[u8]) {
    let mut headers = [const { MaybeUninit::uninit() }; HEADERS_MAX];
    let Frame::Whole { head, body, len } = frame::find(input, &mut headers) else { return };
    let readings = through_hyper(&[&input[..len], NEXT].concat());
    let [first, next] = &readings[..] else { panic!("hyper read {readings:?}") };
    assert_eq!((first, next.1.as_str()), (&reading(head, body), "/next"));

    // However little of it has come, the reader waits for the rest.
    for cut in [len / 3, len / 2, len - 1] {
        match frame::find(&input[..cut], &mut [const { MaybeUninit::uninit() }; HEADERS_MAX]) {
            Frame::Headless => assert!(cut < len - body.len()),
            Frame::Bodiless { len: expected } => assert_eq!(expected, len),
            Frame::Whole { .. } | Frame::Other => panic!("its first {cut} bytes read otherwise"),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
    // A fuzzer is slow to find a whole head by itself.
    check(&[b"GET /", input, b" HTTP/1.1\r\n\r\n"].concat());
    check(&[b"POST /a HTTP/1.1\r\n", input].concat());
    check(&[b"POST /a HTTP/1.1\r\nContent-Length: ", input].concat());
});
