//! A histogram of how long ingest requests take, which each worker keeps for itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

const BOUNDS_MICROS: [u64; 15] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

/// Each has a row of buckets, so that one increment both times a success and counts it by status.
const SUCCESSES: [StatusCode; 2] = [StatusCode::OK, StatusCode::NO_CONTENT];

pub(crate) struct ReplyTimes(Vec<WorkerTimes>);

/// Only its worker writes it, and it shares no cache line with another's.
#[derive(Default)]
#[repr(align(128))]
struct WorkerTimes {
    /// The last row is for all other statuses, and the last bucket for what is over every bound.
    counts: [[AtomicU64; BOUNDS_MICROS.len() + 1]; SUCCESSES.len() + 1],
    sum_micros: AtomicU64,
}

/// All workers' times since the start, in seconds.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Histogram {
    /// Each upper bound, with how many took no longer.
    #[schemars(with = "Vec<[f64; 2]>")]
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}

impl ReplyTimes {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| WorkerTimes::default()).collect())
    }

    pub fn record(&self, worker: usize, status: StatusCode, time: Duration) {
        let (times, micros) = (&self.0[worker], time.as_micros() as u64);
        let row = SUCCESSES.iter().position(|it| *it == status).unwrap_or(SUCCESSES.len());
        times.counts[row][BOUNDS_MICROS.partition_point(|&bound| bound < micros)]
            .fetch_add(1, Relaxed);
        times.sum_micros.fetch_add(micros, Relaxed);
    }

    /// Each status of a success, with the number of replies that have had it.
    pub fn successes(&self) -> impl Iterator<Item = (u16, u64)> {
        SUCCESSES.iter().enumerate().map(|(row, status)| {
            let buckets = self.0.iter().flat_map(|times| &times.counts[row]);
            (status.as_u16(), buckets.map(|count| count.load(Relaxed)).sum())
        })
    }

    pub fn histogram(&self) -> Histogram {
        let seconds = |micros: u64| micros as f64 / 1e6;
        let (mut buckets, mut count) = (Vec::new(), 0);
        for index in 0..=BOUNDS_MICROS.len() {
            let rows = self.0.iter().flat_map(|times| &times.counts);
            count += rows.map(|row| row[index].load(Relaxed)).sum::<u64>();
            buckets.extend(BOUNDS_MICROS.get(index).map(|&bound| (seconds(bound), count)));
        }
        let sum = seconds(self.0.iter().map(|times| times.sum_micros.load(Relaxed)).sum());
        Histogram { buckets, count, sum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up_over_workers_and_include_their_bound() {
        let times = ReplyTimes::new(2);
        for (worker, status, micros) in
            [(0, 200, 250), (1, 200, 251), (0, 204, 499), (1, 408, 59_999_000)]
        {
            times.record(worker, status.try_into().unwrap(), Duration::from_micros(micros));
        }
        assert_eq!(times.successes().collect::<Vec<_>>(), [(200, 2), (204, 1)]);
        let Histogram { buckets, count, sum } = times.histogram();
        assert_eq!(buckets[..2], [(0.00025, 1), (0.0005, 3)]);
        assert_eq!((buckets.last(), count, sum), (Some(&(10.0, 3)), 4, 60.0));
    }
}
