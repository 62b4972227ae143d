//! Serves HTTP/1 through hyper.

mod feed;
mod line;

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::pin::pin;

use hyper::body::Body;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{HEAD_TOO_LARGE, Incoming, Peer, Routes, exchange};
use crate::budget::BUFFER_BYTES;
use feed::{Feed, Next};

/// Serves a connection from its `unread` bytes onward.
pub(super) async fn speak<R: Routes>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    unread: Vec<u8>,
    peer: &Peer,
    routes: &R,
) -> io::Result<()> {
    let next = &Cell::new(Next::RequestLine);
    let mut feed = Feed::new(stream, unread, next);
    let service = service_fn(move |request: Request<hyper::body::Incoming>| {
        next.set(request.body().size_hint().exact().map_or(Next::Chunks, Next::Body));
        async move {
            let (head, body) = request.into_parts();
            let mut response = exchange(routes, peer, &head, Incoming::Http1(body)).await;
            if peer.has_unread_body() || peer.closing().is_some() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            } else {
                next.set(Next::RequestLine);
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = Builder::new();
    // `half_close` also saves a read, and a fresh buffer for it, while a request awaits its fsync.
    builder.max_buf_size(BUFFER_BYTES).half_close(true).writev(R::HAS_LARGE_REPLIES);
    let outcome = {
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut feed), service));
        tokio::select! {
            biased;
            outcome = connection.as_mut() => outcome,
            () = peer.closing_began() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    // hyper answers a head that it cannot parse by itself, and then ends with the error.
    match &outcome {
        Err(error) if error.is_parse_too_large() => {
            let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            peer.recorder.note_unparsed(feed.request_line(), status, HEAD_TOO_LARGE);
        }
        Err(error) if error.is_parse() => {
            let cause = match feed.request_line() {
                [0x16, 0x03, ..] => "this listener has no TLS, so its URLs start with http://",
                _ => &format!("the request is not valid HTTP: {error}"),
            };
            peer.recorder.note_unparsed(feed.request_line(), StatusCode::BAD_REQUEST, cause);
        }
        _ => {}
    }
    feed.finish().await?;
    outcome.map_err(io::Error::other)
}
