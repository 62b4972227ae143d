//! The table of requests that were refused whole.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::page::{Page, cell, items};

const ROWS_MAX: usize = 10;
const RECENT_MINUTES: i64 = 10;

/// Shows the latest refusal of each kind, from a list that has the newest first.
pub fn describe(page: &mut Page, refusals: &Value) {
    let mut kinds: Vec<(&Value, u64)> = Vec::new();
    for refusal in items(refusals) {
        let is_alike = |other: &Value| {
            ["status", "stream", "reason"].iter().all(|name| other[name] == refusal[name])
        };
        match kinds.iter_mut().find(|(latest, _)| is_alike(latest)) {
            Some((_, count)) => *count += 1,
            None => kinds.push((refusal, 1)),
        }
    }
    let rows = kinds.iter().take(ROWS_MAX).map(|(latest, count)| {
        let time = time_of(latest).map_or("-".into(), |time| format!("{time:.0}"));
        let cells = ["status", "request", "reason"].map(|name| cell(&latest[name]));
        [time, count.to_string()].into_iter().chain(cells).collect()
    });
    page.table(&["last refused", "times", "status", "request", "reason"], rows.collect());
}

/// Warns of recent refusals. They are not among the problems, since any stranger can cause one.
pub fn warning(refusals: &Value) -> Option<String> {
    let since = Timestamp::now() - SignedDuration::from_mins(RECENT_MINUTES);
    let is_recent = |refusal| time_of(refusal).is_some_and(|time| time >= since);
    let warning = format!("it has refused requests in the last {RECENT_MINUTES} minutes");
    items(refusals).iter().any(is_recent).then_some(warning)
}

fn time_of(refusal: &Value) -> Option<Timestamp> {
    refusal["time"].as_str()?.parse().ok()
}
