//! Shares out the memory that connections and request bodies may take.
//!
//! A connection pays for its buffers when it is accepted, and for one small body. A small request
//! therefore touches no shared counter, and large ones cannot crowd it out.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const KIB: usize = 1 << 10;
/// Caps a request's headers, and each of an HTTP/1 connection's two buffers.
pub(crate) const BUFFER_BYTES: usize = 16 * KIB;
/// What an HTTP/2 client may send before the server reads it.
pub(crate) const HTTP2_WINDOW_BYTES: usize = 128 * KIB;
/// For bodies, and included in what a connection pays.
pub(crate) const PREPAID_BYTES: usize = 16 * KIB;
/// HTTP/2 adds this, since it carries many requests at once.
pub(crate) const HTTP2_PREPAID_BYTES: usize = 64 * KIB;

const PLAIN_BYTES: usize = 2 * BUFFER_BYTES + PREPAID_BYTES;
const TLS_BYTES: usize = 3 * BUFFER_BYTES;
const HTTP2_BYTES: usize = HTTP2_WINDOW_BYTES + HTTP2_PREPAID_BYTES;
/// However small the limit, an operator can still reach the API.
const API_BYTES_MIN: usize = 512 * KIB;
/// For an API that only operators and monitors call.
const API_CONNECTIONS_MAX: usize = 256;

pub(crate) struct Budget {
    pub bodies: Pool,
    pub ingest: Arc<Slots>,
    pub api: Arc<Slots>,
}

impl Budget {
    /// The API is busy if bidders call it, or other edges with keyed requests. Each of those opens
    /// many connections.
    pub fn new(
        bytes_max: usize,
        workers: usize,
        settings: &bidtally_plan::Server,
        is_api_busy: bool,
    ) -> Budget {
        let open_max = settings.max_connections;
        let (api_bytes, api_open_max) = if is_api_busy {
            (bytes_max / 3, open_max.max(API_CONNECTIONS_MAX))
        } else {
            (bytes_max / 32, API_CONNECTIONS_MAX)
        };
        let api_bytes = api_bytes.max(API_BYTES_MIN);
        let half = bytes_max.saturating_sub(api_bytes).max(API_BYTES_MIN) / 2;
        Budget {
            bodies: Pool::new(half),
            ingest: Slots::new(workers, open_max, half, settings.ingest_tls.is_some()),
            api: Slots::new(1, api_open_max, api_bytes, settings.api_tls.is_some()),
        }
    }
}

/// Bytes that all threads draw on.
pub(crate) struct Pool {
    used: AtomicUsize,
    bytes_max: usize,
    shortages: AtomicUsize,
}

impl Pool {
    pub fn new(bytes_max: usize) -> Pool {
        Pool { used: AtomicUsize::new(0), bytes_max, shortages: AtomicUsize::new(0) }
    }

    pub fn bytes_max(&self) -> usize {
        self.bytes_max
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Changes whenever someone asks and gets nothing.
    pub fn shortages(&self) -> usize {
        self.shortages.load(Relaxed)
    }

    /// Fails if more than `used_max` would then be in use.
    fn take(&self, bytes: usize, used_max: usize) -> bool {
        let grow = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= used_max);
        self.used.fetch_update(Relaxed, Relaxed, grow).is_ok()
    }

    fn take_any(&self, bytes: usize) -> bool {
        self.take(bytes, self.bytes_max)
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// The memory of one request, given back when it is dropped.
pub(crate) struct Claim<'a> {
    prepaid: &'a Cell<usize>,
    pool: &'a Pool,
    from_prepaid: usize,
    from_pool: usize,
}

impl<'a> Claim<'a> {
    pub fn new(prepaid: &'a Cell<usize>, pool: &'a Pool) -> Claim<'a> {
        Claim { prepaid, pool, from_prepaid: 0, from_pool: 0 }
    }

    pub fn pool(&self) -> &'a Pool {
        self.pool
    }

    pub fn holds_shared_memory(&self) -> bool {
        self.from_pool > 0
    }

    /// Takes `step` more bytes, or else `rest`, which is all that the request still needs, and says
    /// which. Steps may fill only a quarter of the pool. Otherwise a crowd of part-read bodies
    /// could fill it all, and none would finish.
    pub fn try_grow(&mut self, step: usize, rest: usize) -> Option<usize> {
        if let Some(left) = self.prepaid.get().checked_sub(step) {
            self.prepaid.set(left);
            self.from_prepaid += step;
            return Some(step);
        }
        let taken = if self.pool.take(step, self.pool.bytes_max / 4) {
            step
        } else if self.pool.take_any(rest) {
            rest
        } else {
            self.pool.shortages.fetch_add(1, Relaxed);
            return None;
        };
        self.from_pool += taken;
        Some(taken)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.prepaid.set(self.prepaid.get() + self.from_prepaid);
        if self.holds_shared_memory() {
            self.pool.give_back(self.from_pool);
        }
    }
}

/// Room for one listener's connections. Only its acceptor takes slots.
pub(crate) struct Slots {
    open_by_worker: Vec<AtomicUsize>,
    open_max: usize,
    memory: Pool,
    slot_bytes: usize,
}

impl Slots {
    pub fn new(workers: usize, open_max: usize, bytes_max: usize, has_tls: bool) -> Arc<Slots> {
        let slot_bytes = PLAIN_BYTES + if has_tls { TLS_BYTES } else { 0 };
        Arc::new(Slots {
            open_by_worker: (0..workers).map(|_| AtomicUsize::new(0)).collect(),
            open_max: open_max.min(bytes_max / slot_bytes),
            memory: Pool::new(bytes_max),
            slot_bytes,
        })
    }

    pub fn open(&self) -> usize {
        self.open_by_worker.iter().map(|open| open.load(Relaxed)).sum()
    }

    pub fn open_max(&self) -> usize {
        self.open_max
    }

    /// A slot with the worker that has the fewest connections.
    pub fn take(self: &Arc<Self>) -> Option<Slot> {
        let loads = self.open_by_worker.iter().enumerate();
        let (worker, open) = loads.min_by_key(|(_, open)| open.load(Relaxed))?;
        if self.open() >= self.open_max || !self.memory.take_any(self.slot_bytes) {
            return None;
        }
        open.fetch_add(1, Relaxed);
        Some(Slot { slots: self.clone(), worker, bytes: Cell::new(self.slot_bytes) })
    }
}

/// One connection's place and memory, given back when it is dropped.
pub(crate) struct Slot {
    slots: Arc<Slots>,
    worker: usize,
    bytes: Cell<usize>,
}

impl Slot {
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// Pays for what HTTP/2 needs beyond HTTP/1, if there is room.
    pub fn widen_for_http2(&self) -> bool {
        let is_taken = self.slots.memory.take_any(HTTP2_BYTES);
        if is_taken {
            self.bytes.set(self.bytes.get() + HTTP2_BYTES);
        }
        is_taken
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.memory.give_back(self.bytes.get());
        self.slots.open_by_worker[self.worker].fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_goes_to_the_least_loaded_worker() {
        let slots = Slots::new(3, 4, usize::MAX, false);
        let mut taken: Vec<_> = std::iter::from_fn(|| slots.take()).collect();
        assert_eq!(taken.iter().map(Slot::worker).collect::<Vec<_>>(), [0, 1, 2, 0]);
        taken.remove(2);
        assert_eq!(slots.take().unwrap().worker(), 2);
    }

    #[test]
    fn memory_caps_connections() {
        let slots = Slots::new(1, 100, 2 * PLAIN_BYTES + HTTP2_BYTES, false);
        let (first, second) = (slots.take().unwrap(), slots.take().unwrap());
        assert!(first.widen_for_http2());
        assert!(!second.widen_for_http2() && slots.take().is_none());
        drop(first);
        assert!(second.widen_for_http2());
        drop(second);
        assert_eq!((slots.open(), slots.memory.used()), (0, 0));
    }

    #[test]
    fn a_busy_pool_admits_only_bodies_that_can_finish_and_small_ones_always_fit() {
        let (pool, prepaid) = (Pool::new(1000), Cell::new(10));
        let (mut first, mut second) = (Claim::new(&prepaid, &pool), Claim::new(&prepaid, &pool));
        assert_eq!((first.try_grow(100, 700), second.try_grow(100, 700)), (Some(100), Some(100)));
        assert_eq!((first.try_grow(100, 600), second.try_grow(100, 600)), (Some(600), None));
        assert_eq!(Claim::new(&prepaid, &pool).try_grow(10, 5000), Some(10));
        assert_eq!((pool.used(), pool.shortages()), (800, 1));
        drop((first, second));
        assert_eq!((pool.used(), prepaid.get()), (0, 10));
    }
}
