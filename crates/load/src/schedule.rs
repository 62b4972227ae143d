//! Decides when each request is due, and when the run is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::Semaphore;

use crate::{Options, STOP_POLL};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// How long after a fixed-rate run's end its overdue requests may still start.
const BACKLOG_GRACE: Duration = Duration::from_secs(1);
/// At high rates the pacer wakes this often, and releases several requests at once.
/// Waking more often costs a core. The wait that this adds counts as latency.
const PACER_SLEEP_MIN: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    rate: Option<f64>,
    /// No request starts later than this.
    cutoff: Duration,
    pub(super) requests: u64,
}

impl Limits {
    pub(super) fn new(options: &Options) -> Result<Limits> {
        let mut requests = options.requests.unwrap_or(u64::MAX);
        let mut cutoff = match (options.duration, options.requests) {
            (Some(duration), _) => duration,
            (None, Some(_)) => {
                return Ok(Limits { rate: options.rate, cutoff: Duration::MAX, requests });
            }
            (None, None) => DEFAULT_DURATION,
        };
        if let Some(rate) = options.rate {
            // The small term keeps 100 a second for 0.29 seconds from rounding down to 28.
            requests = requests.min((cutoff.as_secs_f64() * rate + 1e-6) as u64);
            ensure!(requests > 0, "at {rate} a second, no request is due within {cutoff:?}");
            cutoff = cutoff.saturating_add(BACKLOG_GRACE);
        }
        Ok(Limits { rate: options.rate, cutoff, requests })
    }
}

/// The right to send one request.
pub(super) struct Ticket {
    pub(super) number: u64,
    /// From the start of the run.
    pub(super) due: Duration,
    /// At a fixed rate, how long after that it was taken.
    pub(super) lag: Option<Duration>,
}

pub(super) struct Schedule {
    limits: Limits,
    start: Instant,
    stop: Arc<AtomicBool>,
    taken: AtomicU64,
    /// At a fixed rate: how many requests have come due, and a permit for each not yet taken.
    released: AtomicU64,
    waiting: Semaphore,
}

impl Schedule {
    pub(super) fn start(limits: Limits, stop: Arc<AtomicBool>) -> Schedule {
        let (taken, released, waiting) = (0.into(), 0.into(), Semaphore::new(0));
        Schedule { limits, start: Instant::now(), stop, taken, released, waiting }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    /// Hands out no more tickets, and wakes all who wait for one.
    pub(super) fn end(&self) {
        self.waiting.close();
    }

    /// Requests that came due and found no free connection before the end.
    pub(super) fn unsent(&self) -> u64 {
        self.released.load(Relaxed).saturating_sub(self.taken.load(Relaxed))
    }

    /// Waits for the next request to be due; `None` when the run is over.
    pub(super) async fn next_ticket(&self) -> Option<Ticket> {
        if self.limits.rate.is_some() {
            self.waiting.acquire().await.ok()?.forget();
        }
        let now = self.elapsed();
        if self.is_over(now) {
            return None;
        }
        let number = self.taken.fetch_add(1, Relaxed);
        if number + 1 == self.limits.requests {
            self.end();
        }
        let due = self.limits.rate.map(|rate| due(number, rate));
        Some(Ticket {
            number,
            due: due.unwrap_or(now),
            lag: due.map(|due| now.saturating_sub(due)),
        })
    }

    /// Releases requests as they come due, until the run is over. It needs a thread of its own,
    /// because tokio's timers round up to a millisecond, which would count as latency.
    pub(super) fn pace(&self) {
        let Some(rate) = self.limits.rate else { return };
        loop {
            let now = self.elapsed();
            if self.is_over(now) {
                return self.end();
            }
            let due_count = ((now.as_secs_f64() * rate) as u64).min(self.limits.requests);
            let fresh = due_count - self.released.swap(due_count, Relaxed);
            let room = Semaphore::MAX_PERMITS - self.waiting.available_permits();
            self.waiting.add_permits(fresh.min(room as u64) as usize);
            let wait = due(due_count, rate).saturating_sub(self.elapsed());
            thread::sleep(wait.clamp(PACER_SLEEP_MIN, STOP_POLL));
        }
    }

    fn is_over(&self, now: Duration) -> bool {
        now >= self.limits.cutoff || self.waiting.is_closed() || self.is_stopped()
    }
}

/// The first request is due after one interval, so that N requests take N intervals.
fn due(number: u64, rate: f64) -> Duration {
    Duration::try_from_secs_f64((number as f64 + 1.0) / rate).unwrap_or(Duration::MAX)
}
