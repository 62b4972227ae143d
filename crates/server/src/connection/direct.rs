//! Serves small HTTP/1.1 requests of the plainest kind straight from one buffer.
//!
//! hyper spends more on such a request than decoding it takes. At the first request of any other
//! kind, well formed or not, hyper gets the connection for good, with all that is still unanswered.

mod frame;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use hyper::{HeaderMap, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::Peer;
use crate::budget::{BUFFER_BYTES, PREPAID_BYTES};
use crate::head::Head;
use frame::{Frame, HEADERS_MAX};

/// The largest request that is served here. The connection has paid for this much memory.
const REQUEST_BYTES_MAX: usize = BUFFER_BYTES + PREPAID_BYTES;
/// The most reads for one head, since it is parsed from its start after each.
const HEAD_READS_MAX: usize = 16;
const FIRST_BUFFER_BYTES: usize = 2 << 10;
/// A body that takes longer is hyper's, under which it can be refused before it has come.
const BODY_WAIT_MAX: Duration = Duration::from_millis(500);

/// Answers requests with `answer`, which gets an empty header map to reuse. Returns the bytes that
/// hyper must start from, or `None` once the connection is over.
pub(crate) async fn speak(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    peer: &Peer,
    answer: impl AsyncFn(Head<'_>, &[u8], HeaderMap) -> Response<Bytes>,
) -> io::Result<Option<Vec<u8>>> {
    let (mut input, mut output) = (Vec::with_capacity(FIRST_BUFFER_BYTES), Vec::new());
    let (mut start, mut spare_headers, mut has_waited) = (0, HeaderMap::new(), false);
    let mut reads = 0;
    loop {
        let mut headers = [const { MaybeUninit::uninit() }; HEADERS_MAX];
        let unread = &input[start..];
        let (head, body, len) = match frame::find(unread, &mut headers) {
            Frame::Whole { head, body, len } => (head, body, len),
            Frame::Other => break,
            Frame::Headless if unread.len() >= BUFFER_BYTES || reads > HEAD_READS_MAX => break,
            Frame::Bodiless { len } if len > REQUEST_BYTES_MAX => break,
            frame => {
                let len = if let Frame::Bodiless { len } = frame { Some(len) } else { None };
                input.drain(..std::mem::take(&mut start));
                let has_more = match len {
                    Some(len) => read_body(stream, &mut input, len, peer).await?,
                    None => read_head(stream, &mut input, peer).await?,
                };
                (has_waited, reads) = (len.is_some(), reads + 1);
                if has_more {
                    continue;
                }
                if input.is_empty() || peer.closing().is_some() {
                    return stream.shutdown().await.map(|()| None);
                }
                break;
            }
        };

        // One that was under way when the server began to close is still served.
        let response = match peer.closing().filter(|_| !std::mem::take(&mut has_waited)) {
            Some(unavailable) => unavailable.reply(head),
            None => {
                let _busy = peer.busy();
                answer(head, body, std::mem::take(&mut spare_headers)).await
            }
        };
        peer.recorder.note(head, &response);
        (start, has_waited, reads) = (start + len, false, 0);
        let is_last = peer.closing().is_some();
        write_response(&mut output, &response, is_last);
        spare_headers = response.into_parts().0.headers;
        stream.write_all(&output).await?;
        stream.flush().await?;
        if is_last {
            // Another request may be on its way, and a reset would destroy this reply.
            peer.note_input();
            return stream.shutdown().await.map(|()| None);
        }
    }
    input.drain(..start);
    Ok(Some(input))
}

/// Says whether anything came before the client or the server closed.
async fn read_head(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut Vec<u8>,
    peer: &Peer,
) -> io::Result<bool> {
    if input.len() == input.capacity() {
        input.reserve_exact(input.len());
    }
    let mut read = pin!(stream.read_buf(input));
    poll_fn(|context| match read.as_mut().poll(context) {
        Poll::Pending if peer.is_closing_or_wake(context.waker()) => Poll::Ready(Ok(false)),
        polled => polled.map_ok(|count| count > 0),
    })
    .await
}

/// Says whether `input` came to `len` bytes in time. A closing server waits as long as it drains.
async fn read_body(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut Vec<u8>,
    len: usize,
    peer: &Peer,
) -> io::Result<bool> {
    let _busy = peer.busy();
    input.reserve_exact(len.next_power_of_two().saturating_sub(input.len()));
    let (start, body_timeout) = (Instant::now(), peer.timeouts().body);
    let mut deadline = start + BODY_WAIT_MAX.min(body_timeout / 4);
    while input.len() < len {
        match timeout_at(deadline, stream.read_buf(input)).await {
            Ok(Ok(0)) => return Ok(false),
            Ok(read) => drop(read?),
            Err(_) if peer.closing().is_some() && deadline < start + body_timeout => {
                deadline = start + body_timeout;
            }
            Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

fn write_response(output: &mut Vec<u8>, response: &Response<Bytes>, is_last: bool) {
    output.clear();
    output.shrink_to(BUFFER_BYTES);
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| output.extend_from_slice(part));
    let status = response.status();
    let reason = status.canonical_reason().unwrap_or_default();
    put(&[b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes()]);
    for (name, value) in response.headers() {
        put(&[b"\r\n", name.as_str().as_bytes(), b": ", value.as_bytes()]);
    }
    if is_last {
        put(&[b"\r\nconnection: close"]);
    }
    if status != hyper::StatusCode::NO_CONTENT {
        let mut digits = itoa::Buffer::new();
        put(&[b"\r\ncontent-length: ", digits.format(response.body().len()).as_bytes()]);
    }
    put(&[b"\r\ndate: ", &date(), b"\r\n\r\n", response.body()]);
}

/// Such as `Mon, 05 Jan 2026 12:00:00 GMT`. It is spelled once a second.
pub(super) fn date() -> [u8; 29] {
    thread_local!(static LAST: Cell<(u64, [u8; 29])> = const { Cell::new((u64::MAX, [0; 29])) });
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    if LAST.get().0 != now.as_secs() {
        let text = httpdate::fmt_http_date(UNIX_EPOCH + now);
        LAST.set((now.as_secs(), text.as_bytes().try_into().expect("the form has a fixed length")));
    }
    LAST.get().1
}
