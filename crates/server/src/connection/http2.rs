//! Serves HTTP/2 through the `h2` crate. hyper wraps the same one, but cannot send `100 Continue`.

mod frames;
mod hpack;
mod tap;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream, SendStream};
use hyper::body::Body;
use hyper::header::{CONTENT_LENGTH, DATE, EXPECT, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_local;

use super::{Incoming, Peer, Routes, direct, exchange};
use crate::budget::{BUFFER_BYTES, HTTP2_WINDOW_BYTES};
use tap::{Seen, Tap};

/// What a client sends first.
pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const STREAMS_MAX: u32 = 100;

/// Serves a connection from its `unread` bytes onward. Each request is a task on this thread.
pub(super) async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    unread: Vec<u8>,
    peer: Rc<Peer>,
    routes: Rc<impl Routes>,
) -> Result<(), h2::Error> {
    let mut closing_began = pin!(peer.closing_began());
    let seen = RefCell::new(Seen::default());
    let mut connection = Builder::new()
        .max_concurrent_streams(STREAMS_MAX)
        .max_header_list_size(BUFFER_BYTES as u32)
        .max_send_buffer_size(BUFFER_BYTES)
        .initial_connection_window_size(HTTP2_WINDOW_BYTES as u32)
        .initial_window_size(HTTP2_WINDOW_BYTES as u32 / 2)
        .handshake::<_, Bytes>(Tap::new(stream, unread, &seen, &peer.recorder))
        .await?;
    let mut is_closing = false;
    loop {
        tokio::select! {
            biased;
            accepted = connection.accept() => {
                let Some((request, respond)) = accepted.transpose()? else { return Ok(()) };
                seen.borrow_mut().insert(respond.stream_id().as_u32());
                spawn_local(serve(routes.clone(), peer.clone(), request, respond));
            }
            () = &mut closing_began, if !is_closing => {
                is_closing = true;
                connection.graceful_shutdown();
            }
        }
    }
}

/// Answers one request. `None` means that its stream was reset, and nobody is left to tell.
async fn serve(
    routes: Rc<impl Routes>,
    peer: Rc<Peer>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Option<()> {
    let (head, stream) = request.into_parts();
    let expected = head.headers.get(EXPECT).filter(|_| !stream.is_end_stream());
    let waits = expected.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"100-continue"));
    let mut is_wanted = waits.then(Rc::<Cell<bool>>::default);
    let bytes_left = head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    let body = Incoming::Http2 { stream, bytes_left, is_wanted: is_wanted.clone() };

    let mut answer = pin!(exchange(&*routes, &peer, &head, body));
    let response = poll_fn(|context| {
        if let Poll::Ready(response) = answer.as_mut().poll(context) {
            return Poll::Ready(Some(response));
        }
        if is_wanted.take_if(|is_wanted| is_wanted.get()).is_some() {
            let mut go_on = Response::new(());
            *go_on.status_mut() = StatusCode::CONTINUE;
            respond.send_informational(go_on).ok();
        }
        respond.poll_reset(context).map(|_| None)
    });
    let (mut reply, body) = response.await?.into_parts();

    reply.headers.insert(DATE, HeaderValue::from_bytes(&direct::date()).ok()?);
    if let Some(length @ 1..) = body.size_hint().exact() {
        reply.headers.insert(CONTENT_LENGTH, length.into());
    }
    let is_whole = body.is_end_stream() || head.method == Method::HEAD;
    let stream = respond.send_response(Response::from_parts(reply, ()), is_whole).ok()?;
    if is_whole { Some(()) } else { send_body(stream, body).await }
}

/// Takes each piece of the body only once the client has made room for the one before.
async fn send_body(mut stream: SendStream<Bytes>, body: impl Body<Data = Bytes>) -> Option<()> {
    let mut body = pin!(body);
    loop {
        let frame = poll_fn(|context| match stream.poll_reset(context) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => body.as_mut().poll_frame(context).map(Some),
        });
        let piece = match frame.await? {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(_)) => {
                stream.send_reset(Reason::INTERNAL_ERROR);
                return None;
            }
            None => return stream.send_data(Bytes::new(), true).ok(),
        };
        // A larger claim would keep the connection's window from other streams while this waits.
        stream.reserve_capacity(1);
        while !piece.is_empty() && stream.capacity() == 0 {
            poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
        }
        let is_last = body.is_end_stream();
        stream.send_data(piece, is_last).ok()?;
        if is_last {
            return Some(());
        }
    }
}
