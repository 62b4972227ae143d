//! Rows as keyed JSON messages. Counts are numbers, and every other value is a string or null.
//!
//! ```text
//! key    ["sites","2026-01-05T12:00:00Z","news"]
//! value  {"rollup":"sites","revision":2,"_writer":"…","window_start":"…","site":"news","count":7}
//! ```

use bidtally_connector::{Revision, SinkError, Stamp, Target};
use bidtally_expr::Value;
use bidtally_plan::ConfigError;
use bidtally_rollup::{Total, Totals, put_json};
use serde::Deserialize;

use crate::SinkOpening;
use crate::files::column_names;

const OWN_MEMBERS: [&str; 2] = ["rollup", "revision"];
const KEY_CHARS_SHOWN: usize = 120;

/// Takes a message's key and value.
pub type Take<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<(), SinkError>;

/// Refuses a rollup with a column that is named as one of the message's own members.
pub fn check_names(opening: &SinkOpening) -> Result<(), ConfigError> {
    for &index in &opening.sink.rollups {
        let rollup = &opening.config.plan.rollups[index];
        if let Some(name) = column_names(rollup).find(|name| OWN_MEMBERS.contains(name)) {
            let message = format!(
                "the rollup `{}` has a column `{name}`, and this sink adds one of that name",
                rollup.name
            );
            let help = "rename the column, or leave the rollup out of `rollups`";
            return Err(opening.section.error("rollups", message).with_help(help));
        }
    }
    Ok(())
}

/// Makes a message of each row of a revision.
pub fn for_each_row(revision: &Revision, totals: &mut Totals, take: Take) -> Result<(), SinkError> {
    let Target { rollup, window, writer, .. } = revision.target;
    let (name, window, writer) = (quoted(&rollup.name), Value::Time(window), quoted(writer));
    let number = revision.number;
    let mut key = format!(r#"[{name},"{window}""#).into_bytes();
    let mut value = format!(
        r#"{{"rollup":{name},"revision":{number},"_writer":{writer},"window_start":"{window}""#
    )
    .into_bytes();
    let (key_start, value_start) = (key.len(), value.len());
    let labels: Vec<_> = column_names(rollup).map(|name| format!(",{}:", quoted(name))).collect();

    let unreadable = |error| SinkError::Failed(format!("cannot read the totals: {error}"));
    while let Some(row) = totals.next_row().map_err(unreadable)? {
        key.truncate(key_start);
        for cell in row.keys() {
            key.push(b',');
            put_json(Total::Value(cell), &mut key);
        }
        key.push(b']');
        value.truncate(value_start);
        for (label, cell) in labels.iter().zip(row.keys().map(Total::Value).chain(row.measures())) {
            value.extend_from_slice(label.as_bytes());
            put_json(cell, &mut value);
        }
        value.push(b'}');
        take(&key, &value)?;
    }
    Ok(())
}

/// The stamp of a message that [`for_each_row`] made. Any other message has none.
pub fn stamp_of(value: &[u8]) -> Option<Stamp<'_>> {
    #[derive(Deserialize)]
    struct Members<'a> {
        rollup: &'a str,
        revision: u64,
        #[serde(rename = "_writer")]
        writer: &'a str,
        window_start: &'a str,
    }
    let Members { rollup, revision, writer, window_start } = serde_json::from_slice(value).ok()?;
    let window = window_start.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()?;
    Some(Stamp { rollup, window, writer, revision })
}

/// Says that a sink which may only write goes on without reading back. `right` names what it lacks.
pub fn warn_unreadable(place: &str, right: &str) {
    tracing::warn!(
        "cannot read {place} back without {right}, so a data folder that was restored could \
         publish over later totals there"
    );
}

/// Makes a message of each booked event, whose key is its `row_id`.
#[cfg(feature = "kafka")]
pub fn for_each_event(batch: &bidtally_connector::EventBatch, take: Take) -> Result<(), SinkError> {
    let labels: Vec<_> = batch.columns.iter().map(|column| quoted(&column.name) + ":").collect();
    let (mut key, mut value) = (Vec::new(), Vec::new());
    for row in batch.rows() {
        key.clear();
        row[0].write_to(&mut key);
        value.clear();
        for (label, &cell) in labels.iter().zip(row) {
            value.push(if value.is_empty() { b'{' } else { b',' });
            value.extend_from_slice(label.as_bytes());
            put_json(Total::Value(cell), &mut value);
        }
        value.push(b'}');
        take(&key, &value)?;
    }
    Ok(())
}

/// Names a row in an error, by the start of its key and its size.
pub fn describe(key: &[u8], bytes: usize) -> String {
    let key = String::from_utf8_lossy(key);
    let start: String = key.chars().take(KEY_CHARS_SHOWN).collect();
    let ellipsis = if start.len() < key.len() { "…" } else { "" };
    format!("the row {start}{ellipsis} of {bytes} bytes")
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
