//! Adds up replies, errors and latencies while a run goes on.

use std::time::Duration;

use bidtally_client::http::Reply;
use hdrhistogram::Histogram;
use serde::Deserialize;

use crate::source::Body;
use crate::{Latency, Rates, Report};

const LATENCY_MICROS_MAX: u64 = 24 * 3600 * 1_000_000;

/// An ingest reply. Another kind of body counts no records.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    accepted: u64,
    filtered: u64,
    rejected: u64,
    errors: Vec<Reject>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reject {
    reason: String,
}

pub(super) struct Recorder {
    report: Report,
    latency_micros: Histogram<u64>,
    send_lag_micros: Histogram<u64>,
}

impl Recorder {
    pub(super) fn new(events_known: bool) -> Recorder {
        Recorder {
            report: Report { events: events_known.then_some(0), ..Report::default() },
            latency_micros: histogram(),
            send_lag_micros: histogram(),
        }
    }

    pub(super) fn has_reply(&self) -> bool {
        !self.report.statuses.is_empty()
    }

    pub(super) fn has_success(&self) -> bool {
        self.report.succeeded > 0
    }

    pub(super) fn note_request(&mut self, send_lag: Option<Duration>) {
        self.report.requests += 1;
        if let Some(lag) = send_lag {
            record(&mut self.send_lag_micros, lag);
        }
    }

    pub(super) fn note_retry(&mut self) {
        self.report.retries += 1;
    }

    /// A try that got no reply.
    pub(super) fn note_error(&mut self, error: &anyhow::Error) {
        self.report.errors += 1;
        self.report.first_error.get_or_insert_with(|| format!("{error:#}"));
    }

    /// Any reply, even one that is then retried.
    pub(super) fn note_reply(&mut self, reply: &Reply) {
        *self.report.statuses.entry(reply.status).or_default() += 1;
        if !reply.is_success() {
            self.report.first_error.get_or_insert_with(|| reply.describe());
        }
    }

    /// A request's last reply.
    pub(super) fn note_outcome(&mut self, reply: &Reply, body: &Body, latency: Duration) {
        let report = &mut self.report;
        let counts: Counts = serde_json::from_slice(&reply.body).unwrap_or_default();
        report.accepted = report.accepted.saturating_add(counts.accepted);
        report.filtered = report.filtered.saturating_add(counts.filtered);
        report.rejected = report.rejected.saturating_add(counts.rejected);
        if let (None, Some(reject)) = (&report.first_reject, counts.errors.first()) {
            report.first_reject = Some(reject.reason.replace(char::is_control, " "));
        }
        if !reply.is_success() {
            return;
        }
        report.succeeded += 1;
        report.bytes += body.bytes.len() as u64;
        // A reply does not say how many bids the records that it left out had.
        let counted = body.events.filter(|_| counts.filtered == 0 && counts.rejected == 0);
        report.events = report.events.zip(counted).map(|(before, more)| before + more);
        record(&mut self.latency_micros, latency);
    }

    pub(super) fn report(&self, elapsed: Duration, unsent: u64) -> Report {
        let report = self.report.clone();
        let seconds = elapsed.as_secs_f64();
        let rate = |count: u64| if seconds > 0.0 { count as f64 / seconds } else { 0.0 };
        Report {
            seconds,
            failed: report.requests - report.succeeded,
            unsent,
            per_second: Rates {
                requests: rate(report.succeeded),
                records: rate(report.accepted),
                events: report.events.map(rate),
                bytes: rate(report.bytes),
            },
            latency_ms: summarise(&self.latency_micros),
            send_lag_ms: summarise(&self.send_lag_micros),
            ..report
        }
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(LATENCY_MICROS_MAX, 3)
        .expect("three digits up to a day is a valid histogram")
}

fn record(micros: &mut Histogram<u64>, time: Duration) {
    micros.saturating_record(time.as_micros().try_into().unwrap_or(u64::MAX));
}

fn summarise(micros: &Histogram<u64>) -> Option<Latency> {
    let quantile = |quantile| micros.value_at_quantile(quantile) as f64 / 1000.0;
    (!micros.is_empty()).then(|| Latency {
        mean: micros.mean() / 1000.0,
        p50: quantile(0.5),
        p99: quantile(0.99),
        p99_9: quantile(0.999),
        p99_999: quantile(0.99999),
        max: quantile(1.0),
    })
}
