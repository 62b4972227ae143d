//! An answer as JSON, CSV or gauges, with what it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use crate::reply;
use bidtally_expr::{Nanos, format_time};
use bidtally_rollup::query::prometheus::{put_gauge_head, put_sample};
use bidtally_rollup::query::{Answer, Known, QueryError};
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use super::parameters::Format;
use super::period::Period;

const CSV: HeaderValue = HeaderValue::from_static("text/csv; charset=utf-8");
/// No measure's metric can have this name, since those have a rollup's name and then their own.
const COMPLETE: &str = "bidtally_complete";

/// These repeat the members of a JSON answer, since CSV has no room for them.
pub const HEADERS: [&str; 8] = [
    "bidtally-from",
    "bidtally-to",
    "bidtally-complete-from",
    "bidtally-truncated",
    "bidtally-missing-parts",
    "bidtally-behind-parts",
    "bidtally-waiting-for",
    "bidtally-partial-steps",
];

/// These say how the question was read, so that a client needs no clock or zone of its own to tell
/// whether the answer covers what it asked.
pub const READINGS: [(&str, &str); 3] = [
    ("bidtally-asked-from", "The instant that `from` names, if it was given."),
    ("bidtally-asked-to", "The instant that `to` names, if it was given."),
    ("bidtally-timezone", "The query's zone, or else the rollup's, in which dates were read."),
];

/// A rollup's rows, and what they cover.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "rows are written straight from their stored form")]
pub struct Rows<'a> {
    /// Each has its columns by name. Keys, sums and decimals are strings, and counts are numbers.
    rows: Vec<BTreeMap<String, serde_json::Value>>,
    #[serde(flatten)]
    rest: Rest<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Rest<'a> {
    /// The start of the period that the rows cover, which is that of a window.
    from: &'a str,
    /// The end of that period, which is that of a window. The last window may still be open.
    to: &'a str,
    /// Windows before this time may have expired, or may lack events that the rollup missed.
    complete_from: &'a str,
    /// Whether `limit` left rows out.
    truncated: bool,
    /// With `step`: the `window_start` of a first or last step that the period covers only in part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partial_steps: Vec<String>,
    #[serde(flatten)]
    coverage: &'a Coverage,
}

/// What an answer may lack.
#[derive(Default, Serialize, JsonSchema)]
pub struct Coverage {
    #[serde(skip)]
    complete_from: Nanos,
    /// The starts of the first and the last stored window that any scan met.
    #[serde(skip)]
    windows_seen: Option<[Nanos; 2]>,
    /// In a cluster: the partitions that did not answer.
    pub missing_parts: BTreeSet<u32>,
    /// In a cluster: those that answered, but have stopped taking counts.
    pub behind_parts: BTreeSet<u32>,
    /// In a cluster: the edges that have not been heard from.
    pub waiting_for: BTreeSet<String>,
    /// Why parts are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Coverage {
    pub fn whole() -> Coverage {
        Coverage { complete_from: Nanos::MIN, ..Coverage::default() }
    }

    pub fn note_expiry(&mut self, expired_through: Nanos) {
        self.complete_from = self.complete_from.max(expired_through);
    }

    /// Where `fill` may put zeros. Counts that a cluster lacks could be of any group and time.
    pub fn known(&self, period: &Period) -> Option<Known> {
        self.has_every_part().then(|| period.known(self.complete_from, self.windows_seen))
    }

    fn has_every_part(&self) -> bool {
        self.missing_parts.is_empty() && self.behind_parts.is_empty() && self.waiting_for.is_empty()
    }

    pub fn note_windows(&mut self, seen: Option<[Nanos; 2]>) {
        let both = self.windows_seen.into_iter().chain(seen);
        self.windows_seen =
            both.reduce(|[first, last], [one, other]| [first.min(one), last.max(other)]);
    }
}

/// The whole reply, in memory.
pub fn render(
    answer: Answer,
    format: Format,
    period: &Period,
    coverage: &Coverage,
) -> Result<Response<Bytes>, QueryError> {
    let covered = period.covered(coverage.complete_from, coverage.windows_seen);
    // If nothing ever expires, it is complete from the Unix epoch.
    let times = [covered.start, covered.end, coverage.complete_from.max(0)].map(format_time);
    let ([from, to, complete_from], truncated) = (&times, answer.is_truncated());
    let partial_steps: Vec<_> = period
        .partial_steps(&covered, coverage.windows_seen)
        .into_iter()
        .map(format_time)
        .collect();
    let (mut headers, mut body) = (HeaderMap::new(), Vec::new());
    let values = [
        from.clone(),
        to.clone(),
        complete_from.clone(),
        truncated.to_string(),
        listed(&coverage.missing_parts),
        listed(&coverage.behind_parts),
        listed(&coverage.waiting_for),
        listed(&partial_steps),
    ];
    let [asked_from, asked_to] = period.asked.map(|it| it.map(format_time).unwrap_or_default());
    let readings = [asked_from, asked_to, period.timeline.clock.zone_name().to_owned()];
    let readings = READINGS.map(|(name, _)| name).into_iter().zip(readings);
    for (name, value) in HEADERS.into_iter().zip(values).chain(readings) {
        if let Some(value) = HeaderValue::try_from(value).ok().filter(|it| !it.is_empty()) {
            headers.insert(name, value);
        }
    }
    if let Format::Csv(csv) = format {
        headers.insert(CONTENT_TYPE, CSV);
        answer.write_csv(csv, &mut body)?;
    } else if let Format::Prometheus = format {
        headers.insert(CONTENT_TYPE, reply::PROMETHEUS);
        answer.write_prometheus(&mut body)?;
        // A scrape reads no header, and an answer that lacks counts would pass for a fall.
        let start = period.asked[0].map_or(covered.start, |_| period.starts_asked().start);
        let is_whole = coverage.has_every_part() && !truncated && start >= coverage.complete_from;
        put_gauge_head(COMPLETE, "0 if the answer may lack rows or counts.", &mut body);
        put_sample(COMPLETE, b"", if is_whole { b"1" } else { b"0" }, &mut body);
    } else {
        headers.insert(CONTENT_TYPE, reply::JSON);
        body.extend(b"{\"rows\":");
        answer.write_json(&mut body)?;
        // The rest's opening brace becomes the comma after the rows.
        let rest_start = body.len();
        let rest = Rest { from, to, complete_from, truncated, partial_steps, coverage };
        serde_json::to_writer(&mut body, &rest).expect("replies hold only what JSON can");
        body[rest_start] = b',';
        body.push(b'\n');
    }
    body.shrink_to_fit();
    let mut response = reply::bytes(StatusCode::OK, body.into());
    response.headers_mut().extend(headers);
    Ok(response)
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
