//! Stands between a socket and `h2`. It mends what comes in, and finds the requests that `h2`
//! refuses by itself, which show only in the frames that go out.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::Reason;
use hyper::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::{Frames, HEAD_BYTES as FRAME_HEAD_BYTES, HEADERS};
use crate::connection::HEAD_TOO_LARGE;
use crate::replies::Recorder;

const RST_STREAM: u8 = 3;
const GOAWAY: u8 = 7;
/// A frame's head, and enough of its payload to hold any error code.
const FRAME_START_BYTES: usize = FRAME_HEAD_BYTES + 8;
const SKIPPED_MAX: usize = 256;

/// The streams whose requests have been accepted, or noted as refused.
#[derive(Default)]
pub(super) struct Seen {
    highest: u32,
    /// The latest ids below `highest` that have not been seen. A client's ids are odd.
    skipped: VecDeque<u32>,
}

impl Seen {
    /// Says whether the stream is new.
    pub fn insert(&mut self, id: u32) -> bool {
        if id <= self.highest {
            let index = self.skipped.iter().position(|skipped| *skipped == id);
            return index.and_then(|index| self.skipped.remove(index)).is_some();
        }
        let first = (self.highest + 1).max(id.saturating_sub(2 * SKIPPED_MAX as u32)) | 1;
        self.skipped.extend((first..id).step_by(2));
        self.skipped.drain(..self.skipped.len().saturating_sub(SKIPPED_MAX));
        self.highest = id;
        true
    }
}

pub(super) struct Tap<'a, S> {
    stream: S,
    /// What has come from the stream, and has yet to go through `frames`.
    unread: Bytes,
    frames: Frames,
    /// What has gone through `frames`, and has yet to be read.
    mended: Bytes,
    seen: &'a RefCell<Seen>,
    recorder: &'a Recorder,
    /// The start of the frame that is being written.
    frame: [u8; FRAME_START_BYTES],
    frame_bytes_written: usize,
}

impl<'a, S> Tap<'a, S> {
    pub fn new(
        stream: S,
        unread: Vec<u8>,
        seen: &'a RefCell<Seen>,
        recorder: &'a Recorder,
    ) -> Self {
        let (unread, frame) = (unread.into(), [0; FRAME_START_BYTES]);
        let (frames, mended) = (Frames::new(), Bytes::new());
        Tap { stream, unread, frames, mended, seen, recorder, frame, frame_bytes_written: 0 }
    }

    fn watch(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let at = self.frame_bytes_written;
            let end = if at < FRAME_HEAD_BYTES { FRAME_HEAD_BYTES } else { self.frame_len() };
            let count = bytes.len().min(end - at);
            self.frame.iter_mut().skip(at).zip(&bytes[..count]).for_each(|(to, from)| *to = *from);
            (self.frame_bytes_written, bytes) = (at + count, &bytes[count..]);
            if self.frame_bytes_written == self.frame_len() {
                self.frame_bytes_written = 0;
                self.judge_frame();
            }
        }
    }

    fn frame_len(&self) -> usize {
        FRAME_HEAD_BYTES + (self.word_at(0) >> 8) as usize
    }

    fn word_at(&self, offset: usize) -> u32 {
        (&self.frame[offset..]).get_u32()
    }

    fn judge_frame(&self) {
        let is_unseen = || self.seen.borrow_mut().insert(self.word_at(5));
        let code_at = |offset: usize| Reason::from(self.word_at(FRAME_HEAD_BYTES + offset));
        let (status, cause) = match self.frame[3] {
            // The only reply that `h2` makes up is 431.
            HEADERS if is_unseen() => (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, HEAD_TOO_LARGE),
            RST_STREAM if code_at(0) == Reason::PROTOCOL_ERROR && is_unseen() => {
                (StatusCode::BAD_REQUEST, "an HTTP/2 request was reset for a malformed head")
            }
            GOAWAY if code_at(4) != Reason::NO_ERROR => (
                StatusCode::BAD_REQUEST,
                "an HTTP/2 connection was closed as malformed, as for headers far over 16 KiB",
            ),
            _ => return,
        };
        self.recorder.note_unparsed(b"", status, cause);
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Tap<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { stream, unread, frames, mended, .. }, start) =
            (&mut *self, buffer.filled().len());
        while buffer.remaining() > 0 {
            if !mended.is_empty() {
                buffer.put_slice(&mended.split_to(mended.len().min(buffer.remaining())));
            } else if !unread.is_empty() {
                *mended = frames.next(unread);
            } else if buffer.filled().len() > start {
                break;
            } else {
                // The caller's buffer is borrowed for the read, so an idle connection needs none.
                (*unread, *mended) = Default::default();
                ready!(Pin::new(&mut *stream).poll_read(context, buffer))?;
                *unread = Bytes::copy_from_slice(&buffer.filled()[start..]);
                buffer.set_filled(start);
                if unread.is_empty() {
                    break;
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Tap<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.watch(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_new_once_in_whatever_order_it_is_seen() {
        let mut seen = Seen::default();
        let ids = [3, 1, 1, 9, 7, 7, 3, 5, 9, 0x7fff_ffff, 0x7fff_fffd];
        let new: Vec<_> = ids.into_iter().filter(|id| seen.insert(*id)).collect();
        assert_eq!(new, [3, 1, 9, 7, 5, 0x7fff_ffff, 0x7fff_fffd]);
        assert!(seen.skipped.len() <= SKIPPED_MAX);
    }
}
