//! Feeds hyper one request at a time, so that each request line can be mended before hyper sees it.
//!
//! hyper alone decides where a request ends. A read merely stops at each place where one could, so
//! hyper never holds the start of the next request.

use std::cell::Cell;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::line;
use crate::budget::BUFFER_BYTES;

/// Room for a usual head, which then takes one read.
const HELD_BYTES: usize = 4 << 10;
/// As much of a request line as a refusal can show.
const LINE_BYTES_KEPT: usize = 1 << 10;

/// What hyper will read next.
#[derive(Clone, Copy)]
pub(super) enum Next {
    RequestLine,
    /// The rest of a head, which ends with an empty line.
    Headers,
    /// So many bytes of a body.
    Body(u64),
    /// A chunked body, which ends with an empty line but may also hold some.
    Chunks,
}

pub(super) struct Feed<'a, S> {
    stream: S,
    /// Bytes that were read from the stream. hyper has had those before `start`.
    held: Vec<u8>,
    start: usize,
    place: Place<'a>,
    request_line: Vec<u8>,
    wants_shutdown: bool,
}

/// How far hyper has come in a request.
struct Place<'a> {
    next: &'a Cell<Next>,
    /// An empty line may start in one read and end in another.
    last_bytes: [u8; 2],
}

impl Place<'_> {
    /// Moves over as many of `bytes` as surely belong to this request, and returns their number.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        let next = self.next.get();
        if let Next::Body(left @ 1..) = next {
            let count = left.min(bytes.len() as u64);
            self.next.set(Next::Body(left - count));
            return count as usize;
        }
        let last_bytes = self.last_bytes;
        let two_before = |index: usize| match index {
            0 => last_bytes,
            1 => [last_bytes[1], bytes[0]],
            _ => [bytes[index - 2], bytes[index - 1]],
        };
        let ends_empty_line = |index: &usize| match two_before(*index) {
            [b'\n', b'\r'] => true,
            [_, b'\n'] => !matches!(next, Next::Chunks),
            _ => false,
        };
        let end = memchr::memchr_iter(b'\n', bytes).find(ends_empty_line);
        let count = end.map_or(bytes.len(), |index| index + 1);
        self.last_bytes = two_before(count);
        count
    }
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Feed<'a, S> {
    /// The caller sets `next` when hyper has parsed a head, and again when the request is over.
    pub fn new(stream: S, unread: Vec<u8>, next: &'a Cell<Next>) -> Self {
        Feed {
            stream,
            held: unread,
            start: 0,
            place: Place { next, last_bytes: [0; 2] },
            request_line: Vec::new(),
            wants_shutdown: false,
        }
    }

    /// The start of the latest request's first line.
    pub fn request_line(&self) -> &[u8] {
        &self.request_line
    }

    /// Shuts the stream down, if hyper asked for that. A shutdown can wait long for the client, so
    /// it is put off until the caller has noted hyper's error.
    pub async fn finish(&mut self) -> io::Result<()> {
        if self.wants_shutdown { self.stream.shutdown().await } else { Ok(()) }
    }

    /// Is ready once the held bytes start with a mended line, or with what can never become one.
    fn poll_request_line(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let line_len = loop {
            while matches!(self.held.get(self.start), Some(b'\r' | b'\n')) {
                self.start += 1;
            }
            let bytes = &self.held[self.start..];
            if let Some(len) = memchr::memchr(b'\n', bytes) {
                break len;
            }
            if bytes.len() >= BUFFER_BYTES || !line::may_start_with(bytes) {
                break bytes.len();
            }
            self.held.drain(..std::mem::take(&mut self.start));
            self.held.reserve_exact(HELD_BYTES - self.held.len() % HELD_BYTES);
            if ready!(pin!(self.stream.read_buf(&mut self.held)).poll(context))? == 0 {
                break self.held.len();
            }
        };
        let range = self.start..self.start + line_len;
        let sent = &self.held[range.clone()];
        self.request_line.clear();
        self.request_line.extend_from_slice(&sent[..line_len.min(LINE_BYTES_KEPT)]);
        if let Some(mended) = line::mended(sent).filter(|mended| mended.len() < BUFFER_BYTES) {
            self.held.splice(range, mended);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Feed<'_, S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let feed = self.get_mut();
        if let Next::RequestLine = feed.place.next.get() {
            ready!(feed.poll_request_line(context))?;
            feed.place.next.set(Next::Headers);
            feed.place.last_bytes = [0; 2];
        }
        let held = &feed.held[feed.start..];
        if held.is_empty() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut feed.stream).poll_read(context, buffer))?;
            let end = before + feed.place.advance(&buffer.filled()[before..]);
            feed.held.extend_from_slice(&buffer.filled()[end..]);
            buffer.set_filled(end);
        } else {
            let count = feed.place.advance(&held[..held.len().min(buffer.remaining())]);
            buffer.put_slice(&held[..count]);
            feed.start += count;
        }
        if feed.start == feed.held.len() {
            feed.start = 0;
            feed.held.clear();
            feed.held.shrink_to(HELD_BYTES);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Feed<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wants_shutdown = true;
        self.poll_flush(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where reads stop in `text` when it arrives in pieces of `step` bytes, their own ends aside.
    fn stops(next: Next, text: &str, step: usize) -> Vec<usize> {
        let next = Cell::new(next);
        let mut place = Place { next: &next, last_bytes: [0; 2] };
        let (mut at, mut stops) = (0, Vec::new());
        for mut piece in text.as_bytes().chunks(step) {
            while !piece.is_empty() {
                let count = place.advance(piece);
                (at, piece) = (at + count, &piece[count..]);
                stops.extend((!piece.is_empty()).then_some(at));
            }
        }
        stops
    }

    #[test]
    fn a_read_stops_wherever_a_request_could_end_however_the_bytes_arrive() {
        for (next, text, ends) in [
            (Next::Headers, "GET / HTTP/1.1\r\nA: b\r\n\r\nGET", &[24][..]),
            (Next::Headers, "GET / HTTP/1.1\nA: b\n\nGET", &[21]),
            (Next::Body(6), "\r\n\r\n\r\nGET", &[6]),
            (Next::Chunks, "4\r\na\n\nb\r\n0\r\nA: b\r\n\r\nGET", &[20]),
            (Next::Chunks, "2\r\na\n\r\n0\r\n\r\nGET", &[7, 12]),
        ] {
            for step in 1..=text.len() {
                let inside: Vec<_> = ends.iter().copied().filter(|end| end % step != 0).collect();
                assert_eq!(stops(next, text, step), inside, "{text:?} by {step}");
            }
        }
    }
}
