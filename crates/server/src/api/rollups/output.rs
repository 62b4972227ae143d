//! An answer as JSON or CSV, with what it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bidtally_expr::{Nanos, format_time};
use bidtally_rollup::query::{Answer, QueryError};
use bidtally_routes::reply::{self, Failure};
use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::parameters::Format;
use super::period::Period;
use crate::budget::BUFFER_BYTES;
use crate::openapi::Shape;

const CSV: HeaderValue = HeaderValue::from_static("text/csv; charset=utf-8");

/// These repeat the members of a JSON answer, since CSV has no room for them.
const HEADERS: [&str; 7] = [
    "bidtally-from",
    "bidtally-to",
    "bidtally-complete-from",
    "bidtally-truncated",
    "bidtally-missing-parts",
    "bidtally-behind-parts",
    "bidtally-waiting-for",
];

/// These say how the question was read, so that a client needs no clock or zone of its own to tell
/// whether the answer covers what it asked.
const READINGS: [(&str, &str); 3] = [
    ("bidtally-asked-from", "The instant that `from` names, if it was given."),
    ("bidtally-asked-to", "The instant that `to` names, if it was given."),
    ("bidtally-timezone", "The rollup's zone, in which dates were read."),
];

/// A rollup's rows, and what they cover.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "rows are written straight from their stored form")]
struct Rows<'a> {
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
    #[serde(flatten)]
    coverage: &'a Coverage,
}

pub fn shape(it: &mut Shape) {
    it.replies::<Rows>(200).replies_as("text/csv");
    for name in HEADERS {
        it.sets(200, name, "As the JSON member of that name, and left out if it is empty.");
    }
    for (name, description) in READINGS {
        it.sets(200, name, description);
    }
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

/// A whole reply, in memory.
pub struct Rendered {
    headers: HeaderMap,
    body: Vec<u8>,
}

/// Gives hyper a little at a time, or it would copy the whole and so escape the bound.
pub struct Unread {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl Coverage {
    pub fn whole() -> Coverage {
        Coverage { complete_from: Nanos::MIN, ..Coverage::default() }
    }

    pub fn note_expiry(&mut self, expired_through: Nanos) {
        self.complete_from = self.complete_from.max(expired_through);
    }

    pub fn note_windows(&mut self, seen: Option<[Nanos; 2]>) {
        let both = self.windows_seen.into_iter().chain(seen);
        self.windows_seen =
            both.reduce(|[first, last], [one, other]| [first.min(one), last.max(other)]);
    }
}

impl Rendered {
    pub fn new(
        answer: Answer,
        format: Format,
        period: &Period,
        coverage: &Coverage,
    ) -> Result<Self, QueryError> {
        let covered = period.covered(coverage.complete_from, coverage.windows_seen);
        // If nothing ever expires, it is complete from the Unix epoch.
        let times = [covered.start, covered.end, coverage.complete_from.max(0)].map(format_time);
        let ([from, to, complete_from], truncated) = (&times, answer.is_truncated());
        let (mut headers, mut body) = (HeaderMap::new(), Vec::new());
        let values = [
            from.clone(),
            to.clone(),
            complete_from.clone(),
            truncated.to_string(),
            listed(&coverage.missing_parts),
            listed(&coverage.behind_parts),
            listed(&coverage.waiting_for),
        ];
        let [asked_from, asked_to] = period.asked.map(|it| it.map(format_time).unwrap_or_default());
        let readings = [asked_from, asked_to, period.windows.zone_name().to_owned()];
        let readings = READINGS.map(|(name, _)| name).into_iter().zip(readings);
        for (name, value) in HEADERS.into_iter().zip(values).chain(readings) {
            if let Some(value) = HeaderValue::try_from(value).ok().filter(|it| !it.is_empty()) {
                headers.insert(name, value);
            }
        }
        if let Format::Csv(csv) = format {
            headers.insert(CONTENT_TYPE, CSV);
            answer.write_csv(csv, &mut body)?;
        } else {
            headers.insert(CONTENT_TYPE, reply::JSON);
            body.extend(b"{\"rows\":");
            answer.write_json(&mut body)?;
            // The rest's opening brace becomes the comma after the rows.
            let rest_start = body.len();
            serde_json::to_writer(
                &mut body,
                &Rest { from, to, complete_from, truncated, coverage },
            )
            .expect("replies hold only what JSON can");
            body[rest_start] = b',';
            body.push(b'\n');
        }
        body.shrink_to_fit();
        Ok(Rendered { headers, body })
    }

    /// `room` has a permit for each byte that slow clients may keep in memory.
    pub fn into_response(self, room: &Arc<Semaphore>) -> Result<Response<Unread>, Failure> {
        // A connection's own buffer has room for a small one.
        let len = u32::try_from(self.body.len().saturating_sub(BUFFER_BYTES)).unwrap_or(u32::MAX);
        let _room = room.clone().try_acquire_many_owned(len).map_err(|_| {
            Failure::unavailable("other clients have yet to read their large answers")
        })?;
        let mut response = reply::bytes(StatusCode::OK, self.body.into());
        response.headers_mut().extend(self.headers);
        Ok(response.map(|bytes| Unread { bytes, _room }))
    }
}

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Body for Unread {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let len = self.bytes.len().min(BUFFER_BYTES);
        Poll::Ready((len > 0).then(|| Ok(Frame::data(self.bytes.split_to(len)))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.len() as u64)
    }
}
