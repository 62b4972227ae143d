//! What a connection is waiting for, and for how long it may.

use std::cell::{Cell, RefCell};
use std::task::Waker;
use std::time::Duration;

use bidtally_plan::Timeouts;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::Unavailable;
use crate::budget::{HTTP2_PREPAID_BYTES, PREPAID_BYTES, Slot};
use crate::replies::Recorder;

/// How long a closing connection has to take its last reply.
const CLOSE_GRACE: Duration = Duration::from_secs(1);
const WATCH_EVERY: Duration = Duration::from_millis(100);

/// The state that a connection's socket, requests and watchdog share.
pub(crate) struct Peer {
    /// What is left of the memory for bodies that came with the slot.
    pub prepaid: Cell<usize>,
    pub recorder: Recorder,
    slot: Slot,
    timeouts: Timeouts,
    is_http2: Cell<bool>,
    /// While there are any, they keep their own time.
    open_requests: Cell<u32>,
    waiting: Cell<(Wait, Instant)>,
    has_unread_body: Cell<bool>,
    /// Whether a request is of no use once the client has stopped sending.
    is_watched: Cell<bool>,
    is_reply_long: Cell<bool>,
    outlasts_drain: Cell<bool>,
    closing: Cell<Option<Unavailable>>,
    closing_began: Notify,
    /// The direct reader's, which is cheaper than `closing_began` to wait on for each request.
    reader: RefCell<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// The handshake, or the rest of a request's headers.
    Headers,
    /// A client that reads no replies is here too, since its next request cannot start.
    NextRequest,
}

/// A request that is being answered.
pub(super) struct Busy<'a>(&'a Peer);

impl Peer {
    pub(super) fn new(slot: Slot, timeouts: Timeouts, recorder: Recorder) -> Peer {
        Peer {
            prepaid: Cell::new(PREPAID_BYTES),
            recorder,
            slot,
            timeouts,
            is_http2: Cell::new(false),
            open_requests: Cell::new(0),
            waiting: Cell::new((Wait::Headers, Instant::now())),
            has_unread_body: Cell::new(false),
            is_watched: Cell::new(false),
            is_reply_long: Cell::new(false),
            outlasts_drain: Cell::new(false),
            closing: Cell::new(None),
            closing_began: Notify::new(),
            reader: RefCell::new(Waker::noop().clone()),
        }
    }

    pub(super) fn begin(&self, is_http2: bool, has_body: bool) -> Result<Busy<'_>, Unavailable> {
        self.has_unread_body.set(has_body && !is_http2);
        if is_http2 && !self.is_http2.replace(true) {
            if self.slot.widen_for_http2() {
                self.prepaid.set(self.prepaid.get() + HTTP2_PREPAID_BYTES);
            } else {
                self.close(Unavailable::Full);
            }
        }
        if let Some(unavailable) = self.closing() {
            return Err(unavailable);
        }
        Ok(self.busy())
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        self.open_requests.set(self.open_requests.get() + 1);
        Busy(self)
    }

    pub(super) fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    /// Says whether it is closing, and has `waker` woken when it begins to.
    pub(super) fn is_closing_or_wake(&self, waker: &Waker) -> bool {
        self.reader.borrow_mut().clone_from(waker);
        self.closing().is_some()
    }

    /// HTTP/2 sends bytes that start no request, so only HTTP/1's start the clock for headers.
    pub(super) fn note_input(&self) {
        if self.waiting.get().0 == Wait::NextRequest && !self.is_http2.get() {
            self.waiting.set((Wait::Headers, Instant::now()));
        }
    }

    pub(super) fn note_reply(&self, is_long: bool) {
        self.is_reply_long.set(is_long);
    }

    /// Each part of a long reply that the client takes starts the clock again.
    pub(super) fn note_output(&self) {
        if self.is_reply_long.get() && self.closing().is_none() {
            self.waiting.set((Wait::NextRequest, Instant::now()));
        }
    }

    /// Does long work, which is dropped with the connection if the client closes that.
    ///
    /// In HTTP/2, the reset of its stream sees to this. In HTTP/1, hyper reads nothing during a
    /// request, but it flushes the socket whenever its task wakes, and the socket then looks.
    pub async fn unless_gone<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_watched.set(!self.is_http2.get());
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(done) = tokio::time::timeout(WATCH_EVERY, work.as_mut()).await {
                self.is_watched.set(false);
                return done;
            }
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        self.is_watched.get()
    }

    pub fn note_body_read(&self) {
        self.has_unread_body.set(false);
    }

    pub(super) fn has_unread_body(&self) -> bool {
        self.has_unread_body.get()
    }

    /// Whether the client may be in the middle of sending a request.
    pub(super) fn may_be_sending(&self) -> bool {
        self.has_unread_body() || self.waiting.get().0 == Wait::Headers
    }

    /// Keeps it open for another node, which needs this one's partitions until they have moved.
    pub fn outlast_drain(&self) {
        self.outlasts_drain.set(true);
    }

    pub(super) fn outlasts_drain(&self) -> bool {
        self.outlasts_drain.get()
    }

    /// Lets open requests finish, refuses others for this reason, and then ends the connection.
    pub fn close(&self, reason: Unavailable) {
        if self.closing().is_none() {
            self.closing.set(Some(reason));
            self.waiting.set((Wait::NextRequest, Instant::now()));
            self.closing_began.notify_waiters();
            self.reader.borrow().wake_by_ref();
        }
    }

    pub(super) fn closing(&self) -> Option<Unavailable> {
        self.closing.get()
    }

    /// Misses a close that came before the call.
    pub(super) fn closing_began(&self) -> Notified<'_> {
        self.closing_began.notified()
    }

    /// Starts to close a connection that is overdue. Returns when to check again, or `None` once
    /// it must be cut off.
    pub(super) fn check_timeouts(&self) -> Option<Instant> {
        let now = Instant::now();
        let is_closing = self.closing().is_some();
        let Timeouts { header, idle, .. } = self.timeouts;
        let (header, idle) = if is_closing { (CLOSE_GRACE, CLOSE_GRACE) } else { (header, idle) };
        // No wait that starts after now can end before this.
        let soonest = now + header.min(idle);
        if self.open_requests.get() > 0 {
            return Some(soonest);
        }
        let deadline = match self.waiting.get() {
            (Wait::Headers, since) => since + header,
            (Wait::NextRequest, since) => since + idle,
        };
        if now < deadline {
            return Some(deadline.min(soonest));
        }
        self.close(Unavailable::TimedOut);
        (!is_closing).then_some(now + CLOSE_GRACE)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.open_requests.set(self.0.open_requests.get() - 1);
        self.0.waiting.set((Wait::NextRequest, Instant::now()));
    }
}
