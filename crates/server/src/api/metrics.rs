//! `GET /metrics`: the engine's status in Prometheus's text format.
//!
//! Every label is a name from the config or a fixed word, so all are few. Only a field's name may
//! need escaping.

mod cluster;
mod keyed;
mod ledger;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use bidtally_cluster::SinkHealth;
use bidtally_engine::{Status, StreamStatus};

use super::status::{HttpStatus, ServerStatus};
use crate::ingest::Histogram;
use bidtally_cluster::api::overview::{Overview, worst_sinks};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) fn render(whole: &ServerStatus) -> String {
    let (status, replies, overview) = (&whole.engine, &whole.reply_seconds, whole.cluster.as_ref());
    let mut page = Page::default();
    page.family("build_info", "Always 1, with the release as a label.");
    page.sample(&format!("{{version=\"{VERSION}\"}}"), 1);
    page.family("uptime_seconds", "Time since this start.");
    page.sample("", status.uptime_seconds);
    page.family("storage_errors", "Parts of the data folder that are failing.");
    page.sample("", status.errors.len());
    page.family("reloads_total", "Reloads of the config that took effect.");
    page.sample("", status.reloads.done);
    page.family("reload_failing", "1 if the last reload was refused.");
    page.sample("", u8::from(status.reloads.error.is_some()));
    if let Some(disk) = status.disk {
        page.family("disk_free_bytes", "Room left on the data folder's file system.");
        page.sample("", disk.free_bytes);
        page.family("disk_total_bytes", "Size of that file system.");
        page.sample("", disk.total_bytes);
    }
    page.histogram("reply_seconds", "Time from an ingest request's headers to its reply.", replies);
    let mut each = page.by("cause", &status.slow_replies);
    each.add("slow_replies_total", "Ingest replies that took over 10 ms.", |one| Some(one.count));
    http(&mut page, &whole.http);
    streams(&mut page, status);
    passed_over(&mut page, status);
    keyed::render(&mut page, whole);
    rollups(&mut page, status);
    sink_health(&mut page, status, overview);
    sinks(&mut page, status);
    sources(&mut page, status);
    ledger::render(&mut page, whole);
    if let Some(overview) = overview {
        cluster::render(&mut page, overview);
    }
    page.text
}

fn http(page: &mut Page, HttpStatus { replies, misdirected, .. }: &HttpStatus) {
    page.family("replies_total", "Replies to all requests but probes.");
    for (listener, by_status) in replies {
        for (status, count) in by_status {
            page.sample(&format!("{{listener=\"{listener}\",status=\"{status}\"}}"), count);
        }
    }
    page.family("requests_misdirected_total", "Refused requests whose URL names no stream.");
    for (cause, count) in misdirected {
        page.sample(&format!("{{cause=\"{cause}\"}}"), count);
    }
}

fn streams(page: &mut Page, Status { streams, .. }: &Status) {
    let mut each = page.by("stream", streams);
    each.add("records_accepted_total", "Records stored.", |one| Some(one.accepted));
    each.add("records_filtered_total", "Records left out by a filter.", |one| Some(one.filtered));
    each.add("requests_repeated_total", "Requests whose idempotency key had been seen.", |one| {
        Some(one.repeated_requests)
    });
    each.add("requests_refused_total", "Requests that were refused whole.", |one| {
        Some(one.refused_requests)
    });
    page.family("records_rejected_total", "Records rejected.");
    for (name, stream) in streams {
        for (cause, count) in &stream.rejected_by_cause {
            page.sample(&format!("{{stream=\"{name}\",cause=\"{cause}\"}}"), count);
        }
    }
}

/// What was lost or left out without a reject.
fn passed_over(page: &mut Page, Status { streams, lookups, .. }: &Status) {
    let mut by_field = |name, help, counts: fn(&StreamStatus) -> &BTreeMap<String, u64>| {
        page.family(name, help);
        for (stream, status) in streams {
            for (field, count) in counts(status) {
                let field = field.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
                page.sample(&format!("{{stream=\"{stream}\",field=\"{field}\"}}"), count);
            }
        }
    };
    by_field("bad_values_total", "Values that did not fit, and became NULL.", |it| &it.bad_values);
    by_field("elements_skipped_total", "Elements dropped for a bad value.", |it| {
        &it.skipped_elements
    });
    page.family("events_late_total", "Events that one rollup skipped as too late for it.");
    for (stream, status) in streams {
        for (rollup, count) in &status.late_events {
            page.sample(&format!("{{stream=\"{stream}\",rollup=\"{rollup}\"}}"), count);
        }
    }
    let mut each = page.by("stream", streams);
    each.add("totals_left_out_total", "Rows of totals left out.", |one| Some(one.totals_rows));
    each.add("totals_doubtful_total", "Rows labelled as totals, and counted.", |one| {
        Some(one.doubtful_totals)
    });
    let mut each = page.by("lookup", lookups);
    each.add("lookup_misses_total", "Records with a key that it lacks.", |one| Some(one.misses));
    each.add("lookup_null_keys_total", "Records that asked it for NULL.", |one| {
        Some(one.null_keys)
    });
}

fn rollups(page: &mut Page, Status { rollups, .. }: &Status) {
    let mut each = page.by("rollup", rollups);
    each.add("rollup_windows", "Windows stored.", |one| Some(one.windows));
    each.add("rollup_stored_bytes", "Size of their rows on disk.", |one| Some(one.stored_bytes));
    each.add("rollup_expired_events_total", "Events that came for expired windows.", |one| {
        Some(one.expired_events)
    });
}

/// In a cluster sinks belong to partitions, so a node speaks for those that it owns.
fn sink_health(page: &mut Page, status: &Status, overview: Option<&Overview>) {
    let mut sinks = worst_sinks(overview.into_iter().flat_map(Overview::owned));
    for (name, sink) in &status.sinks {
        let (behind_seconds, is_failing) = (sink.behind_seconds, sink.error.is_some());
        sinks.insert(
            name.clone(),
            SinkHealth { behind_seconds, is_failing, lost_events: sink.lost_events },
        );
    }
    let mut each = page.by("sink", &sinks);
    each.add("sink_up", "0 while the sink is failing.", |one| Some(u8::from(!one.is_failing)));
    each.add("sink_lost_events", "The most booked events that it can have lost.", |one| {
        Some(one.lost_events)
    });
    each.add("sink_behind_seconds", "Time since the oldest thing that it lacks fell due.", |one| {
        Some(one.behind_seconds)
    });
}

fn sinks(page: &mut Page, Status { sinks, .. }: &Status) {
    let mut each = page.by("sink", sinks);
    each.add("sink_writes_total", "Writes that the sink took.", |one| Some(one.writes));
    each.add("sink_failures_total", "Attempts that failed.", |one| Some(one.failures));
    each.add("sink_losses_total", "Losses that were found, and written again.", |one| {
        Some(one.losses)
    });
    each.add("sink_windows_due", "Windows that it should have by now.", |one| {
        Some(one.windows_due)
    });
    each.add("sink_events_due", "Booked events that it lacks.", |one| Some(one.events_due));
    each.add("sink_last_success_timestamp_seconds", "When it last took a write.", |one| {
        one.last_success
    });
}

fn sources(page: &mut Page, Status { sources, .. }: &Status) {
    let mut each = page.by("source", sources);
    each.add("source_up", "0 while the source is failing.", |one| {
        Some(u8::from(one.error.is_none()))
    });
    each.add("source_records_total", "Records read, accepted or not.", |one| Some(one.records));
    each.add("source_failures_total", "Attempts that failed.", |one| Some(one.failures));
    each.add("source_lag_items", "Messages, rows or objects still to be read.", |one| {
        one.lag.items
    });
    each.add("source_lag_seconds", "Age of the oldest of them.", |one| one.lag.seconds);
}

#[derive(Default)]
struct Page {
    text: String,
    /// The family that samples now belong to.
    name: &'static str,
}

/// Adds families that have one sample for each named thing.
struct Labelled<'a, K, T> {
    page: &'a mut Page,
    label: &'static str,
    things: &'a BTreeMap<K, T>,
}

impl Page {
    fn family(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.declare(name, help, kind);
    }

    fn histogram(&mut self, name: &'static str, help: &str, histogram: &Histogram) {
        self.declare(name, help, "histogram");
        for (bound, count) in &histogram.buckets {
            self.sample(&format!("_bucket{{le=\"{bound}\"}}"), count);
        }
        self.sample("_bucket{le=\"+Inf\"}", histogram.count);
        self.sample("_sum", histogram.sum);
        self.sample("_count", histogram.count);
    }

    fn declare(&mut self, name: &'static str, help: &str, kind: &str) {
        let _ = writeln!(self.text, "# HELP bidtally_{name} {help}\n# TYPE bidtally_{name} {kind}");
        self.name = name;
    }

    fn sample(&mut self, after_name: &str, value: impl Display) {
        let _ = writeln!(self.text, "bidtally_{}{after_name} {value}", self.name);
    }

    fn by<'a, K, T>(
        &'a mut self,
        label: &'static str,
        things: &'a BTreeMap<K, T>,
    ) -> Labelled<'a, K, T> {
        Labelled { page: self, label, things }
    }
}

impl<K: Display, T> Labelled<'_, K, T> {
    fn add<V: Display>(&mut self, name: &'static str, help: &str, value: impl Fn(&T) -> Option<V>) {
        self.page.family(name, help);
        for (thing, state) in self.things {
            if let Some(value) = value(state) {
                self.page.sample(&format!("{{{}=\"{thing}\"}}", self.label), value);
            }
        }
    }
}
