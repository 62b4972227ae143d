//! The body of a request, in either protocol.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

/// A sender that waits for `100 Continue` gets it when the body is first read.
pub(crate) enum Incoming {
    Http1(hyper::body::Incoming),
    Http2 {
        stream: h2::RecvStream,
        /// The request's `Content-Length`, less what has been read.
        bytes_left: Option<u64>,
        /// Present if the sender waits for `100 Continue`. The first read sets it.
        is_wanted: Option<Rc<Cell<bool>>>,
    },
}

/// The body is cut short, or its framing is broken.
pub(crate) struct BrokenBody;

impl Body for Incoming {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenBody>>> {
        match self.get_mut() {
            Incoming::Http1(body) => Pin::new(body).poll_frame(context).map_err(|_| BrokenBody),
            Incoming::Http2 { stream, bytes_left, is_wanted } => {
                if let Some(is_wanted) = is_wanted.take() {
                    is_wanted.set(true);
                }
                let Some(piece) = ready!(stream.poll_data(context)) else {
                    return Poll::Ready(None);
                };
                let piece = piece.map_err(|_| BrokenBody)?;
                stream.flow_control().release_capacity(piece.len()).ok();
                *bytes_left = bytes_left.map(|left| left.saturating_sub(piece.len() as u64));
                Poll::Ready(Some(Ok(Frame::data(piece))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Incoming::Http1(body) => body.is_end_stream(),
            Incoming::Http2 { stream, .. } => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Incoming::Http1(body) => body.size_hint(),
            Incoming::Http2 { bytes_left, .. } => {
                bytes_left.map(SizeHint::with_exact).unwrap_or_default()
            }
        }
    }
}
