//! The reply to a request that the engine has judged.

use bidtally_decode::{Note, Topic};
use bidtally_engine::Receipt;
use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{HeaderMap, Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::keyed::Relayed;
use crate::reply::{JSON, NO_STORE};

const ERRORS_MAX: usize = 10;
/// One transparent dot.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff!\xf9\x04\x01\0\0\0\0\
                     ,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// How a route says yes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Counts,
    Empty,
    Pixel,
}

/// What became of a request's records.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Receipt")]
pub(super) struct Counts<'a> {
    /// Stored.
    accepted: u64,
    /// Left out by the stream's `where`.
    filtered: u64,
    rejected: u64,
    /// The first ten rejects.
    errors: Vec<RecordError<'a>>,
    /// What was passed over without rejecting a record. Only if anything was.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    notes: Vec<RecordNote>,
    /// Only if every record was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Why one record was rejected.
#[derive(Serialize, JsonSchema)]
struct RecordError<'a> {
    /// The line of the body that it starts on.
    line: u64,
    reason: &'a str,
}

/// Bad values that became NULL, skipped elements, or rows like totals.
#[derive(Serialize, JsonSchema)]
struct RecordNote {
    /// The line of the body where it first happened.
    line: u64,
    note: String,
}

/// What became of a request, at whichever edge it was judged.
pub(super) enum Taken {
    Here(Receipt),
    Elsewhere(Relayed),
}

impl Taken {
    fn is_repeated(&self) -> bool {
        match self {
            Self::Here(receipt) => receipt.repeated,
            Self::Elsewhere(relayed) => relayed.is_repeated,
        }
    }

    fn is_all_rejected(&self) -> bool {
        match self {
            Self::Here(receipt) => receipt.all_rejected(),
            Self::Elsewhere(relayed) => relayed.is_all_rejected,
        }
    }

    fn counts(&self) -> Bytes {
        match self {
            Self::Here(receipt) => counts_of(receipt),
            Self::Elsewhere(relayed) => relayed.counts.clone(),
        }
    }
}

impl Form {
    /// It takes a used header map, to save allocating another.
    pub(super) fn reply(self, taken: Option<&Taken>, mut headers: HeaderMap) -> Response<Bytes> {
        headers.clear();
        if self != Form::Counts {
            headers.insert(CACHE_CONTROL, NO_STORE);
        }
        if let Some(Taken::Elsewhere(relayed)) = taken {
            headers.insert(HeaderName::from_static("bidtally-key-owner"), relayed.owner.clone());
        }
        if taken.is_some_and(Taken::is_repeated) {
            let name = HeaderName::from_static("idempotent-replayed");
            headers.insert(name, HeaderValue::from_static("true"));
        }
        let (status, body) = match taken {
            Some(taken) if taken.is_all_rejected() => {
                headers.insert(CONTENT_TYPE, JSON);
                headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                (StatusCode::BAD_REQUEST, taken.counts())
            }
            Some(taken) if self == Form::Counts => {
                headers.insert(CONTENT_TYPE, JSON);
                (StatusCode::OK, taken.counts())
            }
            _ if self == Form::Pixel => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("image/gif"));
                (StatusCode::OK, Bytes::from_static(GIF))
            }
            _ => (StatusCode::NO_CONTENT, Bytes::new()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}

pub(crate) fn counts_of(receipt: &Receipt) -> Bytes {
    let Receipt { accepted, filtered, rejected, ref rejects, .. } = *receipt;
    let errors = rejects.iter().take(ERRORS_MAX);
    let errors = errors.map(|one| RecordError { line: one.line, reason: &one.reason }).collect();
    let first = rejects.first().filter(|_| receipt.all_rejected());
    let error =
        first.map(|one| format!("every record was rejected; line {}: {}", one.line, one.reason));
    // What a lookup holds is no business of a sender's.
    let is_told = |note: &&Note| !matches!(note.topic, Topic::LookupMiss | Topic::LookupNull);
    let notes = receipt.notes.iter().filter(is_told).take(ERRORS_MAX);
    let notes = notes.map(|one| RecordNote { line: one.line, note: one.to_string() }).collect();
    let mut json =
        serde_json::to_vec(&Counts { accepted, filtered, rejected, errors, notes, error })
            .expect("replies hold only what JSON can");
    json.push(b'\n');
    json.into()
}
