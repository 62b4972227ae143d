//! One connection from accept to close: TLS, HTTP/1.1 or HTTP/2, and its watchdog.

pub(crate) mod direct;
mod http1;
mod http2;
mod incoming;
mod peer;
mod socket;
mod unavailable;
mod url;

use std::error::Error;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use bidtally_plan::Timeouts;
use bytes::Bytes;
use hyper::body::Body;
use hyper::http::request::Parts;
use hyper::{Response, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::sleep_until;
use tokio_rustls::TlsAcceptor;

use crate::budget::{BUFFER_BYTES, Slot};
use crate::replies::Recorder;
use crate::server::Phase;
pub(crate) use incoming::Incoming;
pub(crate) use peer::Peer;
use socket::Socket;
pub(crate) use unavailable::Unavailable;

const HEAD_TOO_LARGE: &str = "the URL and headers are over 16 KiB, or there are too many headers";

/// What answers a connection's requests.
pub(crate) trait Routes: 'static {
    type Body: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + From<Bytes> + 'static;

    /// Whether a reply may be of megabytes, so that copying it behind its head would stall others.
    const HAS_LARGE_REPLIES: bool = false;

    /// Whoever reads the whole body says so to the peer, or an HTTP/1 connection is closed.
    async fn answer(&self, head: &Parts, body: Incoming, peer: &Peer) -> Response<Self::Body>;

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
    pub slot: Slot,
    pub tls: Option<TlsAcceptor>,
    pub timeouts: Timeouts,
    pub recorder: Recorder,
    /// With this, it closes when the server drains.
    pub phase: Option<watch::Receiver<Phase>>,
    /// Whether it may be another node's, which opened it during the drain.
    pub outlasts_drain: bool,
}

impl Connection {
    /// This future is the watchdog. Requests run in another task, so they poll no timer and
    /// nothing that threads share. It needs a `LocalSet`.
    pub async fn serve(self, routes: impl Routes) {
        let peer = Rc::new(Peer::new(self.slot, self.timeouts, self.recorder));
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
async fn open(
    socket: std::net::TcpStream,
    tls: Option<TlsAcceptor>,
    peer: Rc<Peer>,
    routes: impl Routes,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let socket = Socket::new(tokio::net::TcpStream::from_std(socket)?, peer.clone());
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
    Box::pin(speak_any_version(stream, unread, peer, routes)).await
}

async fn speak_any_version(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    mut unread: Vec<u8>,
    peer: Rc<Peer>,
    routes: impl Routes,
) -> io::Result<()> {
    while peer.closing().is_none() {
        if unread.starts_with(http2::PREFACE) {
            let talk = Box::pin(http2::speak(stream, unread, peer, Rc::new(routes)));
            return talk.await.map_err(io::Error::other);
        }
        if !http2::PREFACE.starts_with(&unread) {
            return http1::speak(stream, unread, &peer, &routes).await;
        }
        tokio::select! {
            biased;
            read = stream.read_buf(&mut unread) => if read? == 0 { break },
            () = peer.closing_began() => {}
        }
    }
    Ok(())
}

/// Answers one request, in either protocol.
async fn exchange<R: Routes>(
    routes: &R,
    peer: &Peer,
    head: &Parts,
    body: Incoming,
) -> Response<R::Body> {
    let response = match peer.begin(head.version == Version::HTTP_2, !body.is_end_stream()) {
        Ok(_busy) => routes.answer(head, body, peer).await,
        Err(unavailable) => unavailable.reply(head.into()).map(R::Body::from),
    };
    peer.note_reply(response.extensions().get::<LongReply>().is_some());
    peer.recorder.note(head.into(), &response);
    response
}
