//! Bounds the memory of large answers that slow clients have yet to read.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bidtally_routes::reply::Failure;
use bytes::Bytes;
use hyper::Response;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::budget::BUFFER_BYTES;

/// Gives hyper a little at a time, or it would copy the whole and so escape the bound.
pub struct Unread {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

/// `room` has a permit for each byte that slow clients may keep in memory.
pub fn admit(reply: Response<Bytes>, room: &Arc<Semaphore>) -> Result<Response<Unread>, Failure> {
    // A connection's own buffer has room for a small one.
    let len = u32::try_from(reply.body().len().saturating_sub(BUFFER_BYTES)).unwrap_or(u32::MAX);
    let _room = (room.clone().try_acquire_many_owned(len))
        .map_err(|_| Failure::unavailable("other clients have yet to read their large answers"))?;
    Ok(reply.map(|bytes| Unread { bytes, _room }))
}

impl Body for Unread {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let len = self.bytes.len().min(BUFFER_BYTES);
        Poll::Ready((len > 0).then(|| Ok(Frame::data(self.bytes.split_to(len)))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.len() as u64)
    }
}
