//! The result of a run, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a run sent and what came back. The JSON form has the same names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// From the start of the clock to the last reply.
    pub seconds: f64,
    /// Requests sent: those that succeeded and those that failed.
    pub requests: u64,
    /// Requests that ended with a 2xx reply.
    pub succeeded: u64,
    /// Requests that ended with another reply, or none.
    pub failed: u64,
    /// Requests that were due at the fixed rate, but found no free connection before the end.
    pub unsent: u64,
    /// Tries after a request's first.
    pub retries: u64,
    /// Records that the replies call accepted.
    pub accepted: u64,
    /// Records that the replies call filtered.
    pub filtered: u64,
    /// Records that the replies call rejected.
    pub rejected: u64,
    /// Impressions plus bids in the requests that succeeded. Known only for generated bodies
    /// whose records were all accepted.
    pub events: Option<u64>,
    /// Body bytes, as sent, in the requests that succeeded.
    pub bytes: u64,
    /// Throughput.
    pub per_second: Rates,
    /// Replies by status, retried ones included.
    pub statuses: BTreeMap<u16, u64>,
    /// Tries that got no reply: the connection was refused, broke or timed out.
    pub errors: u64,
    /// The first such error, or reply other than 2xx.
    pub first_error: Option<String>,
    /// Why the first rejected record was rejected.
    pub first_reject: Option<String>,
    /// To the end of the reply, for the requests that succeeded, if any did, with their retries.
    pub latency_ms: Option<Latency>,
    /// At a fixed rate, the part of the latency before a request had a connection. It is the load
    /// generator's own delay, unless every connection was waiting for a reply.
    pub send_lag_ms: Option<Latency>,
}

/// Amounts per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// Requests that succeeded.
    pub requests: f64,
    /// Accepted records.
    pub records: f64,
    /// Events, when known.
    pub events: Option<f64>,
    /// Body bytes.
    pub bytes: f64,
}

/// Milliseconds from when a request was due, to three digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p99_9: f64,
    /// The 99.999th percentile, which is the maximum below 100,000 requests.
    pub p99_999: f64,
    /// The slowest.
    pub max: f64,
}

impl Report {
    /// The report as one JSON object.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("numbers and strings are always JSON")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = |per_second: f64| format!("({}/s)", grouped(per_second.round() as u64));
        write!(out, "requests  {} in {:.2} s: ", grouped(self.requests), self.seconds)?;
        write!(out, "{} succeeded {}", grouped(self.succeeded), rate(self.per_second.requests))?;
        write!(out, ", {} failed", grouped(self.failed))?;
        if self.retries > 0 {
            write!(out, "\nretries   {}", grouped(self.retries))?;
        }
        if self.unsent > 0 {
            write!(out, "\nunsent    {} were due, but the run fell behind", grouped(self.unsent))?;
        }
        write!(out, "\nrecords   {} accepted", grouped(self.accepted))?;
        write!(out, " {}, {} filtered", rate(self.per_second.records), grouped(self.filtered))?;
        write!(out, ", {} rejected", grouped(self.rejected))?;
        if let (Some(events), Some(per_second)) = (self.events, self.per_second.events) {
            write!(out, "\nevents    {} {}", grouped(events), rate(per_second))?;
        }
        let megabytes_per_second = self.per_second.bytes / 1e6;
        write!(out, "\nbytes     {} ({megabytes_per_second:.2} MB/s)", grouped(self.bytes))?;
        if let Some(Latency { mean, p50, p99, p99_9, p99_999, max }) = self.latency_ms {
            write!(out, "\nlatency   mean {mean:.2}, p50 {p50:.2}, p99 {p99:.2}, ")?;
            write!(out, "p99.9 {p99_9:.2}, p99.999 {p99_999:.2}, max {max:.2} ms")?;
        }
        if let Some(Latency { mean, p99, max, .. }) = self.send_lag_ms {
            write!(out, "\nsend lag  mean {mean:.2}, p99 {p99:.2}, max {max:.2} ms")?;
        }
        let by_status = self.statuses.iter().map(|(code, &n)| format!("{code}: {}", grouped(n)));
        let unanswered = format!("none: {}", grouped(self.errors));
        let replies: Vec<_> = by_status.chain((self.errors > 0).then_some(unanswered)).collect();
        if !replies.is_empty() {
            write!(out, "\nreplies   {}", replies.join("; "))?;
        }
        if let Some(error) = &self.first_error {
            write!(out, "\nfirst error: {error}")?;
        }
        if let Some(reason) = &self.first_reject {
            write!(out, "\nfirst reject: {reason}")?;
        }
        Ok(())
    }
}

/// `1234567` as `1,234,567`.
fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
