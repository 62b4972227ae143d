//! One connection from accept to close: TLS, HTTP/1.1 or HTTP/2, and its watchdog.

pub(crate) mod direct;
mod outlet;
mod peer;
mod ring;
mod socket;
mod unavailable;

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use bidtally_plan::Timeouts;
use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, Version};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::sleep_until;
use tokio_rustls::TlsAcceptor;

use crate::budget::{BUFFER_BYTES, HTTP2_WINDOW_BYTES, Seat};
use crate::server::Phase;
use direct::Rewound;
use outlet::Queue;
pub(crate) use peer::Peer;
use socket::Socket;
pub(crate) use unavailable::Unavailable;

const HTTP2_STREAMS_MAX: u32 = 100;

/// What answers a connection's requests.
pub(crate) trait Routes: 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + From<Bytes>;

    /// Whether many replies come due at once, so that it pays to send them together.
    const BATCHES_REPLIES: bool = false;

    /// Whoever reads the whole body says so to the peer, or an HTTP/1 connection is closed.
    async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Response<Self::Body>;

    /// May serve the first requests without hyper, as [`direct::speak`] does.
    async fn speak_first(
        &self,
        _stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        _peer: &Peer,
    ) -> io::Result<Option<Vec<u8>>> {
        Ok(Some(Vec::new()))
    }
}

/// In a response's extensions: it may take any time, so long as the client keeps reading.
#[derive(Clone, Copy)]
pub(crate) struct LongReply;

/// An accepted socket, on its way to the thread that will own it.
pub(crate) struct Connection {
    pub socket: std::net::TcpStream,
    pub seat: Seat,
    pub tls: Option<TlsAcceptor>,
    pub timeouts: Timeouts,
    /// With this, it closes when the server drains.
    pub phase: Option<watch::Receiver<Phase>>,
    /// Whether it may be another node's, which opened it during the drain.
    pub outlasts_drain: bool,
}

impl Connection {
    /// This future is the watchdog. Requests run in another task, so they poll no timer and
    /// nothing that threads share. It needs a `LocalSet`.
    pub async fn serve(self, routes: impl Routes) {
        let peer = Rc::new(Peer::new(self.seat, self.timeouts));
        if self.outlasts_drain {
            peer.outlast_drain();
        }
        let mut talk = spawn_local(open(self.socket, self.tls, peer.clone(), routes));
        let mut draining = pin!(draining(self.phase, &peer));
        while let Some(next_check) = peer.check_timeouts() {
            tokio::select! {
                _ = &mut talk => return,
                () = &mut draining, if peer.closing().is_none() => peer.close(Unavailable::Stopping),
                () = peer.closing_began() => {}
                () = sleep_until(next_check) => {}
            }
        }
        talk.abort();
    }
}

async fn draining(phase: Option<watch::Receiver<Phase>>, peer: &Peer) {
    let Some(mut phase) = phase else { return std::future::pending().await };
    phase.wait_for(Phase::is_stopping).await.ok();
    if peer.outlasts_drain() {
        phase.wait_for(|phase| matches!(phase, Phase::Closing)).await.ok();
    }
}

/// An error here is the client's doing or the network's, and nobody is left to tell.
async fn open<R: Routes>(
    socket: std::net::TcpStream,
    tls: Option<TlsAcceptor>,
    peer: Rc<Peer>,
    routes: R,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let queue = if R::BATCHES_REPLIES { Queue::of_this_thread() } else { None };
    let socket = Socket::new(tokio::net::TcpStream::from_std(socket)?, queue, peer.clone());
    match tls {
        None => speak_http(socket, peer, routes).await,
        // Boxed, so that plain connections do not carry room for its state.
        Some(tls) => {
            Box::pin(async {
                let handshake = tls.accept_with(socket, |session| {
                    session.set_buffer_limit(Some(BUFFER_BYTES));
                });
                speak_http(handshake.await?, peer, routes).await
            })
            .await
        }
    }
}

async fn speak_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    peer: Rc<Peer>,
    routes: impl Routes,
) -> io::Result<()> {
    let Some(unread) = routes.speak_first(&mut stream, &peer).await? else { return Ok(()) };
    // Boxed, so that the state of a connection which never needs it stays small.
    Box::pin(speak_through_hyper(Rewound { unread, stream }, peer, routes)).await
}

async fn speak_through_hyper(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    peer: Rc<Peer>,
    routes: impl Routes,
) -> io::Result<()> {
    let mut builder = auto::Builder::new(OnThisThread);
    // `half_close` also saves a read, and a fresh buffer for it, while a request awaits its fsync.
    builder.http1().max_buf_size(BUFFER_BYTES).half_close(true).writev(false);
    builder
        .http2()
        .max_concurrent_streams(HTTP2_STREAMS_MAX)
        .max_header_list_size(BUFFER_BYTES as u32)
        .max_send_buf_size(BUFFER_BYTES)
        .initial_connection_window_size(HTTP2_WINDOW_BYTES as u32)
        .initial_stream_window_size(HTTP2_WINDOW_BYTES as u32 / 2);
    let context = Rc::new((routes, peer.clone()));
    let service = service_fn(move |request| {
        let context = context.clone();
        async move { Ok::<_, Infallible>(exchange(&context.0, &context.1, request).await) }
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if peer.closing().is_none() {
        tokio::select! {
            biased;
            outcome = connection.as_mut() => return outcome.map_err(io::Error::other),
            () = peer.closing_began() => {}
        }
    }
    connection.as_mut().graceful_shutdown();
    connection.await.map_err(io::Error::other)
}

async fn exchange<R: Routes>(
    routes: &R,
    peer: &Peer,
    request: Request<Incoming>,
) -> Response<R::Body> {
    let is_http2 = request.version() == Version::HTTP_2;
    let is_head = request.method() == Method::HEAD;
    let mut response = match peer.begin(is_http2, !request.body().is_end_stream()) {
        Ok(_busy) => routes.answer(request, peer).await,
        Err(unavailable) => unavailable.reply((&request.into_parts().0).into()).map(R::Body::from),
    };
    peer.note_reply(response.extensions().get::<LongReply>().is_some());
    if !is_http2 && (peer.has_unread_body() || peer.closing().is_some()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    // hyper leaves out the body of a reply to HEAD only in HTTP/1.
    if let Some(length @ 1..) = response.body().size_hint().exact().filter(|_| is_head && is_http2)
    {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        *response.body_mut() = Bytes::new().into();
    }
    response
}

/// Keeps HTTP/2 streams with the worker that owns their connection.
#[derive(Clone, Copy)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}
