//! Finds the next request in a buffer, if it is of the plainest kind.

use std::mem::MaybeUninit;

use httparse::{Header, Status};
use hyper::Method;

use crate::budget::BUFFER_BYTES;
use crate::head::{Head, Headers};

pub(super) const HEADERS_MAX: usize = 32;

/// `len` counts the head and the body.
pub(super) enum Frame<'a> {
    Whole {
        head: Head<'a>,
        body: &'a [u8],
        len: usize,
    },
    /// Its head is not all there.
    Headless,
    /// Its body is not all there.
    Bodiless {
        len: usize,
    },
    Other,
}

/// The plainest kind is a GET, or a POST with one `Content-Length`, that keeps the connection open
/// and whose target means the same to any parser.
#[inline]
pub(super) fn find<'b: 'a, 'a>(
    input: &'b [u8],
    headers: &'a mut [MaybeUninit<Header<'b>>],
) -> Frame<'a> {
    let mut request = httparse::Request::new(&mut []);
    let head_len = match request.parse_with_uninit_headers(input, headers) {
        Ok(Status::Complete(len)) if len <= BUFFER_BYTES && request.version == Some(1) => len,
        Ok(Status::Partial) => return Frame::Headless,
        _ => return Frame::Other,
    };
    let target = request.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let is_in_path = |byte: u8| byte.is_ascii_alphanumeric() | b"/_-.".contains(&byte);
    let is_in_query = |byte: u8| byte.is_ascii_graphic() & !b"\"#<>".contains(&byte);
    if !path.starts_with('/') || !path.bytes().all(is_in_path) || !query.bytes().all(is_in_query) {
        return Frame::Other;
    }
    let (method, body_len) = match (request.method, body_len(request.headers)) {
        (Some("POST"), Some(body_len)) => (&Method::POST, body_len),
        (Some("GET"), Some(0)) => (&Method::GET, 0),
        _ => return Frame::Other,
    };
    let len = head_len + body_len;
    let Some(body) = input.get(head_len..len) else { return Frame::Bodiless { len } };
    let head =
        Head { method, authority: None, path, query, headers: Headers::List(request.headers) };
    Frame::Whole { head, body, len }
}

/// `None` if any header bears on the framing or the connection in another way.
#[inline]
fn body_len(headers: &[Header]) -> Option<usize> {
    let mut declared = None;
    for Header { name, value } in headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("content-length") {
            let is_plain = (1..8).contains(&value.len()) && value.iter().all(u8::is_ascii_digit);
            (is_plain && declared.is_none()).then_some(())?;
            declared = Some(value.iter().fold(0, |high, low| high * 10 + usize::from(low - b'0')));
        } else if is("transfer-encoding") || is("expect") || is("upgrade") {
            return None;
        } else if is("connection") {
            value.eq_ignore_ascii_case(b"keep-alive").then_some(())?;
        }
    }
    Some(declared.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind_of(request: &str) -> String {
        match find(request.as_bytes(), &mut [const { MaybeUninit::uninit() }; HEADERS_MAX]) {
            Frame::Whole { head, body, len } => {
                format!("{} {} {} {} {len}", head.method, head.path, head.query, body.len())
            }
            Frame::Headless => "headless".into(),
            Frame::Bodiless { len } => format!("{len} in all"),
            Frame::Other => "other".into(),
        }
    }

    #[test]
    fn only_a_request_with_one_possible_reading_is_taken() {
        let post =
            |headers: &str| kind_of(&format!("POST /a HTTP/1.1\r\n{headers}\r\n\r\n{{}}GET"));
        assert_eq!(post("Content-Length: 2"), "POST /a  2 41");
        assert_eq!(post("content-length: 9\r\nConnection: Keep-Alive"), "72 in all");
        assert_eq!(kind_of("GET /a.gif?b=${C}?d HTTP/1.1\r\n\r\n"), "GET /a.gif b=${C}?d 0 32");
        assert_eq!(kind_of("POST /a HTTP/1.1\r\nHost: a\r\n"), "headless");
        for headers in [
            "Content-Length: 2\r\nContent-Length: 2",
            "Content-Length: 2, 2",
            "Content-Length: +2",
            "Content-Length:",
            "Content-Length : 2",
            "Content-Length: 99999999999999999999",
            "Content-Length: 2\r\nTransfer-Encoding: chunked",
            "Content-Length: 2\r\n folded",
            "Expect: 100-continue",
            "Connection: close",
            "Upgrade: h2c",
            &["A: b"; HEADERS_MAX + 1].join("\r\n"),
        ] {
            assert_eq!(post(headers), "other", "{headers}");
        }
        for line in [
            "PRI * HTTP/2.0",
            "GET /a HTTP/1.0",
            "HEAD /a HTTP/1.1",
            "GET http://a/b HTTP/1.1",
            "GET /%61 HTTP/1.1",
            "GET /a?b#c HTTP/1.1",
            "GET /a?é HTTP/1.1",
            "GET /a HTTP/1.1\r\nContent-Length: 1",
        ] {
            assert_eq!(kind_of(&format!("{line}\r\n\r\nx")), "other", "{line}");
        }
    }
}
