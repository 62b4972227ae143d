//! `fill`: a row of zeros for each group that has no row in a window.
//!
//! The rows are made where the answer is, from every group's states. So `where`, `order` and `limit`
//! treat them as they do any other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bidtally_expr::Nanos;

use super::filter::Filter;
use super::ranking::{Ranking, too_large};
use super::rows::{Rows, misfit};
use super::scan::encoded;
use super::{LIMIT_MAX, Query, QueryError};
use crate::key;
use crate::merging::States;

/// Stands for the window of a group that was seen before the period. It is the empty string, which
/// no time encodes to.
pub const EARLIER: [u8; 2] = [0x23, 0];
/// A group's place in the map, and its two allocations.
const GROUP_OVERHEAD_BYTES: usize = 128;
/// An encoded window, with its allocation.
const WINDOW_BYTES: usize = 56;

/// The time for which it is known that no rows means no events.
#[derive(Clone, Debug)]
pub struct Known {
    /// The starts of the stored windows that the answer covers.
    pub starts: Range<Nanos>,
    /// Where the query's own `from` cuts its first step.
    pub asked_from: Nanos,
    /// Earlier windows may have expired, or may lack events.
    pub complete_from: Nanos,
    /// Later windows may still be open.
    pub closed_through: Nanos,
}

/// Offers the rows, and then the rows of zeros. Says whether there was any.
pub fn offer_filled(
    query: &Query,
    (rows, ranking): (Rows, &mut Ranking),
    known: Option<Known>,
    memory_bytes: usize,
    stop: &AtomicBool,
) -> Result<bool, QueryError> {
    let windows =
        known.map_or(Ok(Vec::new()), |known| windows_to_fill(query, &known, memory_bytes))?;
    // By each group's keys, the places in `windows` where it has a row. Both ascend.
    let mut groups = BTreeMap::<Vec<u8>, Vec<u32>>::new();
    if query.by.iter().all(|&column| column == 0) {
        groups.insert(vec![key::NULL; query.rollup.keys.len()], Vec::new());
    }
    let mut bytes = 0;
    let has_rows = ranking.offer_some(rows, |mut keys| {
        let window = key::take(&mut keys).ok_or_else(misfit)?;
        if !windows.is_empty() {
            if !groups.contains_key(keys) {
                bytes += keys.len() + GROUP_OVERHEAD_BYTES;
            }
            let place = windows.binary_search_by(|other| other[..].cmp(window));
            groups.entry(keys.to_vec()).or_default().extend(place.map(|place| place as u32));
        }
        if groups.len() * windows.len() > LIMIT_MAX {
            return Err(too_many());
        }
        if bytes > memory_bytes { Err(too_large(memory_bytes)) } else { Ok(window != EARLIER) }
    })?;
    let zeros = States::zeros(&query.rollup);
    for (keys, places) in &groups {
        for (place, window) in (0..).zip(&windows) {
            if stop.load(Ordering::Relaxed) {
                return Err(QueryError::Stopped);
            }
            if places.binary_search(&place).is_err() {
                ranking.offer(&[&window[..], keys].concat(), &zeros)?;
            }
        }
    }
    Ok(has_rows || !(windows.is_empty() || groups.is_empty()))
}

/// Each `window_start` that may have rows of zeros, encoded and in order.
fn windows_to_fill(
    query: &Query,
    known: &Known,
    memory_bytes: usize,
) -> Result<Vec<Vec<u8>>, QueryError> {
    let Known { ref starts, asked_from, complete_from, closed_through } = *known;
    let rows = &query.timeline.rows;
    if !query.timeline.keeps_window {
        let is_known = !starts.is_empty() && (complete_from..closed_through).contains(&asked_from);
        return Ok(Vec::from_iter(is_known.then(|| vec![key::NULL])));
    }
    let (mut filter, mut windows) = (Filter::new(query, &query.window_filter), Vec::new());
    let mut start = rows.containing(starts.start.max(complete_from)).start;
    for _ in 0..=LIMIT_MAX {
        let end =
            if rows.slides() { rows.end_of(start) } else { rows.end_of(start).min(starts.end) };
        if starts.is_empty() || start >= starts.end || end > closed_through {
            return Ok(windows);
        }
        let window = encoded(start);
        let verdict = filter.as_mut().map(|filter| filter.test_key(&window)).transpose()?;
        if start.max(asked_from) >= complete_from && verdict.is_none_or(|(passes, _)| passes) {
            windows.push(window);
        }
        if windows.len() * WINDOW_BYTES > memory_bytes {
            return Err(too_large(memory_bytes));
        }
        start = rows.containing(start).end;
    }
    Err(too_many())
}

fn too_many() -> QueryError {
    QueryError::TooLarge(format!(
        "`fill` would make over {LIMIT_MAX} rows, one for each group and window; lengthen `step`, \
         or narrow `from` and `to`, `where` or `by`"
    ))
}
