//! A TCP stream that tells its peer of input, and closes without destroying the last reply.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::Peer;

pub(super) struct Socket {
    stream: TcpStream,
    peer: Rc<Peer>,
    is_lingering: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, peer: Rc<Peer>) -> Socket {
        Socket { stream, peer, is_lingering: false }
    }

    /// It is known even behind input that has not been read, such as TLS's own farewell.
    fn has_client_closed(&self) -> bool {
        let readiness = self.stream.ready(Interest::READABLE).now_or_never();
        readiness.is_some_and(|ready| ready.map_or(true, |ready| ready.is_read_closed()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if buffer.filled().len() > before {
            self.peer.note_input();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
        self.peer.note_output();
        Poll::Ready(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A plain write is the cheaper system call.
        if let [piece] = pieces {
            return self.poll_write(context, piece);
        }
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, pieces));
        self.peer.note_output();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.peer.is_watched() && self.has_client_closed() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Poll::Ready(Ok(()))
    }

    /// Closing with unread input sends a reset, and a client that is still writing would never see
    /// its 413. So the input is thrown away until the client closes or the watchdog steps in.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_lingering {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            self.is_lingering = self.peer.may_be_sending();
        }
        let mut scratch = [0; 16 << 10];
        while self.is_lingering {
            let mut buffer = ReadBuf::new(&mut scratch);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer))?;
            self.is_lingering = !buffer.filled().is_empty();
        }
        Poll::Ready(Ok(()))
    }
}
