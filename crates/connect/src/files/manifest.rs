//! Manifests: what a data file holds, and who wrote it.

use bidtally_connector::{EventBatch, Revision, Target};
use bidtally_expr::format_time;
use serde::{Deserialize, Serialize};

use super::encoding::Written;
use super::names::ids_digest;
use super::naming::Naming;

/// One revision of one window. A member that is absent reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    pub rollup: String,
    pub window_start: String,
    pub window_end: String,
    /// The zone of the dates in its names, unless they are in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// From the sink's folder. `None`, as is `sha256`, if the window has no rows.
    pub file: Option<String>,
    pub revision: u64,
    pub rows: u64,
    /// `None`, as is `complete`, only in a manifest from before either was recorded.
    pub events: Option<u64>,
    pub sha256: Option<String>,
    pub closed: bool,
    pub complete: Option<bool>,
    pub part: u32,
    pub parts: u32,
    pub waiting_for: Vec<String>,
    pub writer: String,
    /// In a cluster, what tells the data file from one that a former owner has put in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

impl Manifest {
    pub fn new(revision: &Revision, naming: Naming, file: &str, written: Written) -> Self {
        let Written { rows, sha256 } = written;
        let Target { rollup, window, writer, part } = revision.target;
        Self {
            rollup: rollup.name.clone(),
            window_start: format_time(window),
            window_end: format_time(rollup.windows.end_of(window)),
            timezone: naming.timezone(rollup),
            file: (rows > 0).then(|| file.to_owned()),
            revision: revision.number,
            rows,
            events: Some(revision.events),
            sha256: (rows > 0).then_some(sha256),
            closed: revision.closed,
            complete: Some(revision.is_complete),
            part: part.index,
            parts: part.count,
            waiting_for: revision.waiting_for.to_vec(),
            writer: writer.to_owned(),
            tag: None,
        }
    }

    /// A file that is no manifest reads as nobody's, at revision 0.
    pub fn parse(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_default()
    }

    /// Whether they differ at most in what a repeat of the revision may change.
    pub fn has_same_data_as(&self, other: &Self) -> bool {
        Self { tag: other.tag.clone(), ..self.clone().restated_as(other) } == *other
    }

    /// The same data file, with what a repeat of its revision says of the window.
    pub fn restated_as(self, repeat: &Self) -> Self {
        let Self { closed, complete, events, waiting_for, .. } = repeat.clone();
        Self { closed, complete, events, waiting_for, ..self }
    }

    pub fn to_json(&self) -> Vec<u8> {
        json_line(self)
    }
}

/// The manifest of a batch of events.
pub(super) fn of_batch(batch: &EventBatch, file: &str, written: Written) -> Vec<u8> {
    json_line(&serde_json::json!({
        "file": file,
        "batch": batch.number,
        "booked_at": format_time(batch.booked_at),
        "rows": written.rows,
        "row_ids": ids_digest(batch),
        "sha256": written.sha256,
        "writer": batch.writer,
    }))
}

/// Whether a stored manifest shows that its batch has other rows than this one.
pub(super) fn is_of_other_batch(json: &[u8], batch: &EventBatch) -> bool {
    let stored: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    stored["rows"].as_u64().is_some_and(|rows| rows != batch.rows().len() as u64)
        || stored["row_ids"].as_str().is_some_and(|ids| ids != ids_digest(batch))
}

fn json_line(manifest: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(manifest).expect("a manifest is plain strings and numbers");
    json.push(b'\n');
    json
}
