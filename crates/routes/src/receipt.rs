//! What a sender is told about its records, at whichever edge they were judged.

use bidtally_decode::{BodyError, Note, Topic};
use bidtally_engine::{Receipt, Refusal};
use bytes::Bytes;
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use crate::reply::Failure;

const ERRORS_MAX: usize = 10;

/// What became of a request's records.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Receipt")]
pub struct Counts<'a> {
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

/// A receipt as the JSON of [`Counts`].
pub fn counts_of(receipt: &Receipt) -> Bytes {
    let Receipt { accepted, filtered, rejected, ref rejects, .. } = *receipt;
    let errors = rejects.iter().take(ERRORS_MAX);
    let errors = errors.map(|one| RecordError { line: one.line, reason: &one.reason }).collect();
    let first = rejects.first().filter(|_| receipt.all_rejected());
    let error =
        first.map(|one| format!("every record was rejected; line {}: {}", one.line, one.reason));
    // What a lookup holds, or how long a rollup lasts, is no business of a sender's.
    let is_told = |note: &&Note| !note.topic.is_of_lookup() && note.topic != Topic::LateEvent;
    let notes = receipt.notes.iter().filter(is_told).take(ERRORS_MAX);
    let notes = notes.map(|one| RecordNote { line: one.line, note: one.to_string() }).collect();
    let mut json =
        serde_json::to_vec(&Counts { accepted, filtered, rejected, errors, notes, error })
            .expect("replies hold only what JSON can");
    json.push(b'\n');
    json.into()
}

/// The failure that a sender sees for a request that the engine refused.
pub fn refused(refusal: Refusal) -> Failure {
    let status = match refusal {
        Refusal::Body(BodyError::TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
        Refusal::Body(_) => StatusCode::BAD_REQUEST,
        Refusal::Overloaded | Refusal::DiskFull | Refusal::BacklogFull | Refusal::Stopping => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    Failure::new(status, refusal.to_string())
}
