//! When to read a shard next. Each allows five reads and 2 MiB a second, among all its readers.

use std::time::Duration;

pub const GAP_MIN: Duration = Duration::from_millis(200);
/// Leaves most of a quiet shard's reads to others.
const GAP_CAUGHT_UP: Duration = Duration::from_secs(1);
const BYTES_PER_SECOND: f64 = (2 << 20) as f64;
const BACKOFF_MAX: Duration = Duration::from_secs(8);

/// An empty page does not mean that the shard is caught up. Only `behind_ms` does.
pub fn after_page(bytes: usize, behind_ms: i64) -> Duration {
    let least = if behind_ms > 0 { GAP_MIN } else { GAP_CAUGHT_UP };
    least.max(Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND))
}

/// What follows from a read that failed.
#[derive(Debug, PartialEq, Eq)]
pub struct Setback {
    pub wait: Duration,
    /// Whether it has gone on for long enough to report.
    pub is_trouble: bool,
    /// Whether the iterator is still good. A new one might have many empty pages to cross again.
    pub keeps_iterator: bool,
}

/// `code` is the error's, if Kinesis answered. `in_a_row` counts this failure too.
pub fn after_failure(code: Option<&str>, in_a_row: u32) -> Setback {
    let doubled = |first: Duration| (first * (1 << in_a_row.clamp(1, 10)) / 2).min(BACKOFF_MAX);
    let (wait, tolerated, keeps_iterator) = match code {
        // An iterator lasts five minutes, and a full disk can hold a reader up for longer.
        Some("ExpiredIteratorException") => (GAP_MIN, 2, false),
        Some("ProvisionedThroughputExceededException" | "KMSThrottlingException") => {
            (doubled(Duration::from_secs(1)), 3, true)
        }
        Some("InvalidArgumentException" | "ResourceNotFoundException") => {
            (doubled(GAP_MIN), 1, false)
        }
        // A pooled connection that was closed fails once.
        _ => (doubled(GAP_MIN), 1, true),
    };
    Setback { wait, is_trouble: in_a_row > tolerated, keeps_iterator }
}
