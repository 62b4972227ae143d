//! Hands workers' ad events to the ledger's thread.
//!
//! A decision must see every event of its accounts that was acknowledged before it, so it waits for
//! those. The ledger therefore owes only a few at a time. A request that would go past that is *deferred*:
//! it is booked in slices between decisions, and acknowledged only then.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bidtally_ledger::Touched;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::work::Work;
use super::{LedgerHandle, WAIT_MAX};
use crate::shard::Events;

/// A body of up to this size, as sent, is taken even while one huge request is being booked.
const MODEST_BODY_BYTES_MAX: usize = 1 << 20;
const DISK_POLL: Duration = Duration::from_millis(100);

/// The events that workers have forwarded, and the books lack.
#[derive(Default)]
pub(super) struct Load {
    owed_bytes: AtomicUsize,
    deferred_bytes: AtomicUsize,
    /// Deferred requests that would each fill the queue. Their bytes are not counted.
    huge_requests: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Owed,
    Deferred,
    Huge,
}

/// One request's events. Dropping it says that they are booked.
pub struct Forwarded {
    pub(super) events: Events,
    /// The ledger's thread may turn a deferred request into one that is owed.
    pub(super) is_deferred: bool,
    /// It is worked out when a decision first needs it.
    pub(super) touched: OnceCell<Touched>,
    class: Class,
    load: Arc<Load>,
    _booked: Option<oneshot::Sender<()>>,
}

/// Tells when a deferred request is booked.
pub struct Booking(oneshot::Receiver<()>);

impl Load {
    /// The counter that a request of this class and size adds to, and how much it adds.
    fn share(&self, class: Class, bytes: usize) -> (&AtomicUsize, usize) {
        match class {
            Class::Owed => (&self.owed_bytes, bytes),
            Class::Deferred => (&self.deferred_bytes, bytes),
            Class::Huge => (&self.huge_requests, 1),
        }
    }
}

impl Drop for Forwarded {
    fn drop(&mut self) {
        let (counter, share) = self.load.share(self.class, self.events.bytes.len());
        counter.fetch_sub(share, Ordering::SeqCst);
    }
}

impl Booking {
    pub fn is_done(&mut self) -> bool {
        self.0.try_recv() != Err(TryRecvError::Empty)
    }
}

impl LedgerHandle {
    /// Queues a request's events. If it gives a booking, the reply must wait for that.
    pub fn forward(&self, events: Events) -> Option<Booking> {
        let (load, bytes) = (self.load.clone(), events.bytes.len());
        let would_pass = events.keeps_order && self.has_deferred();
        let class = match load.owed_bytes.load(Ordering::SeqCst) + bytes {
            owed if owed <= self.budget.ledger_owed_bytes && !would_pass => Class::Owed,
            _ if bytes > self.budget.unsynced_bytes / 2 => Class::Huge,
            _ => Class::Deferred,
        };
        let (counter, share) = load.share(class, bytes);
        counter.fetch_add(share, Ordering::SeqCst);
        let is_deferred = class != Class::Owed;
        let (_booked, booking) = is_deferred.then(oneshot::channel).unzip();
        let touched = OnceCell::new();
        self.send(Work::Events(Forwarded { events, is_deferred, touched, class, load, _booked }));
        booking.map(Booking)
    }

    /// Returns once the request may be acknowledged. It is durable already, so if the ledger is
    /// stuck, its sender is answered all the same, and later reads wait for it.
    pub async fn await_booking(&self, Booking(mut booked): Booking) {
        let deadline = Instant::now() + WAIT_MAX;
        while tokio::time::timeout(DISK_POLL, &mut booked).await.is_err() {
            if self.check_disk().is_err() || Instant::now() >= deadline {
                return self.send(Work::StopDeferring);
            }
        }
    }

    /// As [`await_booking`](Self::await_booking), for every request that is deferred now.
    pub async fn await_deferred(&self) {
        if self.has_deferred() {
            self.await_booking(Booking(self.ask_to_catch_up())).await;
        }
    }

    /// Returns once the events forwarded so far are durable in the ledger's log, or it has ended.
    pub async fn catch_up(&self) -> bool {
        self.ask_to_catch_up().await.is_ok()
    }

    /// As [`catch_up`](Self::catch_up), for a caller that looks for the answer itself.
    pub fn ask_to_catch_up(&self) -> oneshot::Receiver<()> {
        let (reply, answer) = oneshot::channel();
        self.send(Work::CatchUp(Box::new(move || _ = reply.send(()))));
        answer
    }

    pub fn has_deferred(&self) -> bool {
        let Load { deferred_bytes, huge_requests, .. } = &*self.load;
        deferred_bytes.load(Ordering::SeqCst) + huge_requests.load(Ordering::SeqCst) > 0
    }

    /// Whether a worker must wait before it takes a body of ad events of this size.
    pub fn is_behind(&self, body_bytes: usize) -> bool {
        let Load { deferred_bytes, huge_requests, .. } = &*self.load;
        let huge_requests_max = usize::from(body_bytes <= MODEST_BODY_BYTES_MAX);
        deferred_bytes.load(Ordering::Relaxed) > self.budget.unsynced_bytes
            || huge_requests.load(Ordering::Relaxed) > huge_requests_max
    }
}
