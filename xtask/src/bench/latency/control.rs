//! The machine's own stalls: requests' bytes appended and synced at a fixed rate, with no server.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bidtally_load::Latency;
use bidtally_load::workload::read_bodies;

/// Appends `requests` of the bodies, in turn, to a new file at `log`.
pub fn run(bodies: &Path, requests: u64, rate: u64, log: &Path) -> Result<Latency> {
    let (bodies, mut file) = (read_bodies(bodies)?, File::create(log)?);
    ensure!(!bodies.is_empty(), "there are no bodies to append");
    let commit = |batch: &[u8]| file.write_all(batch).and_then(|()| file.sync_data());
    Ok(summarise(pace(&bodies, requests, rate, commit)?))
}

/// As in the journal, all that comes due during one commit shares the next. Each request is timed
/// from when it was due until the end of its commit.
fn pace(
    bodies: &[impl AsRef<[u8]>],
    requests: u64,
    rate: u64,
    mut commit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Vec<Duration>> {
    let due = |number: u64| Duration::from_secs_f64((number + 1) as f64 / rate as f64);
    let (mut latencies, mut batch) = (Vec::with_capacity(requests as usize), Vec::new());
    let (start, mut next) = (Instant::now(), 0);
    while next < requests {
        thread::sleep(due(next).saturating_sub(start.elapsed()));
        let (first, now) = (next, start.elapsed());
        batch.clear();
        while next < requests && due(next) <= now {
            batch.extend_from_slice(bodies[next as usize % bodies.len()].as_ref());
            next += 1;
        }
        commit(&batch)?;
        let done = start.elapsed();
        latencies.extend((first..next).map(|number| done - due(number)));
    }
    Ok(latencies)
}

/// Of at least one latency.
fn summarise(mut latencies: Vec<Duration>) -> Latency {
    latencies.sort_unstable();
    let (count, ms) = (latencies.len(), |latency: Duration| latency.as_micros() as f64 / 1000.0);
    let quantile = |per_100_000: usize| ms(latencies[(count * per_100_000).div_ceil(100_000) - 1]);
    Latency {
        mean: ms(latencies.iter().sum()) / count as f64,
        p50: quantile(50_000),
        p99: quantile(99_000),
        p99_9: quantile(99_900),
        p99_999: quantile(99_999),
        max: quantile(100_000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_charged_to_the_requests_behind_it() {
        let mut batches: Vec<Vec<u8>> = Vec::new();
        let commit = |batch: &[u8]| {
            if batches.is_empty() {
                thread::sleep(Duration::from_millis(100));
            }
            batches.push(batch.to_vec());
            Ok(())
        };
        let latencies = pace(&["a", "b"], 5, 1000, commit).unwrap();
        assert_eq!((batches.concat(), latencies.len()), (b"ababa".to_vec(), 5));
        assert!(batches.len() <= 2, "{batches:?}");
        assert!(latencies.iter().all(|latency| latency.as_millis() >= 95), "{latencies:?}");
    }

    #[test]
    fn quantiles_are_by_rank() {
        let ms = summarise((1..=200_000).rev().map(Duration::from_millis).collect());
        assert_eq!(
            [ms.mean, ms.p50, ms.p99, ms.p99_9, ms.p99_999, ms.max],
            [100_000.5, 100_000.0, 198_000.0, 199_800.0, 199_998.0, 200_000.0]
        );
    }
}
