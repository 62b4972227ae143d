//! Tells when a worker has more requests than it can keep up with, and which to refuse.
//!
//! A busy worker first just reads more slowly. Only a long queue that does not drain gets 503s.

use std::time::Duration;

/// How often the worker's queue is timed.
pub(super) const PROBE_EVERY: Duration = Duration::from_millis(100);
/// A request waits for several turns in the queue: to be read, synced and answered.
const QUEUE_TIME_MAX: Duration = Duration::from_millis(40);
/// A queue of a few large bodies is slow, but is no overload.
const QUEUE_REQUESTS_MIN: u32 = 256;
const BURST_MAX: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pressure {
    /// How long the queue has been too long.
    lasted: Duration,
    /// Since the last probe.
    requests: u32,
}

impl Pressure {
    /// `queue_time` is how long a task that was ready waited for its turn.
    pub fn probe(&mut self, queue_time: Duration) {
        let is_long = queue_time > QUEUE_TIME_MAX && self.requests >= QUEUE_REQUESTS_MIN;
        self.lasted = if is_long { self.lasted + PROBE_EVERY + queue_time } else { Duration::ZERO };
        self.requests = 0;
    }

    /// A refusal costs a good part of what a request does. Refusing at most one in three keeps
    /// most of the worker's time for counting, however fast senders try again.
    pub fn admits_next(&mut self) -> bool {
        self.requests = self.requests.wrapping_add(1);
        self.lasted < BURST_MAX || !self.requests.is_multiple_of(3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused_in_each_period(periods: &[(u32, u64)]) -> Vec<usize> {
        let mut pressure = Pressure::default();
        let refused = periods.iter().map(|&(requests, queue_ms)| {
            let refused = (0..requests).filter(|_| !pressure.admits_next()).count();
            pressure.probe(Duration::from_millis(queue_ms));
            refused
        });
        refused.collect()
    }

    #[test]
    fn only_a_long_queue_that_lasts_is_refused_and_only_until_it_drains() {
        let long = (900, 400);
        assert_eq!(
            refused_in_each_period(&[long, long, long, (900, 5), long]),
            [0, 0, 300, 300, 0]
        );
        assert_eq!(refused_in_each_period(&[long, (900, 5), long, (900, 5)]), [0; 4]);
        assert_eq!(refused_in_each_period(&[(900, 55); 9])[6..], [0, 300, 300]);
        assert_eq!(refused_in_each_period(&[(900, 30); 20]), [0; 20]);
        assert_eq!(refused_in_each_period(&[(6, 2000); 4]), [0; 4]);
    }
}
