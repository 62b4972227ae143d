//! The period that a query asks for, and the whole windows that its answer covers.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use crate::input::invalid;
use crate::reply::Failure;
use bidtally_expr::Nanos;
use bidtally_plan::{Rollup, Windows, parse_duration};
use bidtally_rollup::query::{Clauses, Known, Timeline};
use serde::{Deserialize, Serialize};

/// Without a `from`, a query must line up through every change of the clocks in a year.
const YEAR: Duration = Duration::from_hours(366 * 24);

/// A query's `from` and `to`, read on its clock.
#[derive(Clone)]
pub struct Period {
    pub timeline: Timeline,
    /// The instants that `from` and `to` name, before they are moved to the edges of windows.
    pub asked: [Option<Nanos>; 2],
    /// The start of the oldest window that `retain` keeps.
    pub retained_from: Nanos,
    /// The start of the first window that is asked for.
    first_start: Option<Nanos>,
    /// The start of the first window after those.
    starts_end: Option<Nanos>,
    /// The windows that end by this time have been closed.
    closed_through: Nanos,
    now: Nanos,
}

/// What a store needs in order to answer for windows that it keeps beyond the asker's `retain`.
/// Other nodes are sent it, so its names are part of that format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reach {
    /// The start of the first window that is asked for, whatever is retained.
    pub asked_from: Nanos,
    retained_from: Nanos,
    /// The asker's, so that all partitions begin at the same window.
    now: Nanos,
}

impl Reach {
    /// The start of the oldest window to answer for, in a store that keeps windows for `retain`.
    pub fn retained_from(&self, windows: &Windows, retain: Option<Duration>) -> Nanos {
        oldest_retained(windows, retain, self.now).min(self.retained_from)
    }
}

#[derive(Clone, Copy)]
struct Bound {
    time: Nanos,
    is_relative: bool,
}

impl Period {
    /// A period of the rollup's own windows.
    pub fn read(
        from: Option<&str>,
        to: Option<&str>,
        rollup: &Rollup,
        now: Nanos,
    ) -> Result<Period, Failure> {
        Self::read_on(Timeline::new(rollup, Clauses::default())?, [from, to], rollup, now)
    }

    pub fn read_on(
        timeline: Timeline,
        [from, to]: [Option<&str>; 2],
        rollup: &Rollup,
        now: Nanos,
    ) -> Result<Period, Failure> {
        let Timeline { stored, rows, clock, .. } = &timeline;
        let closed_through = before(now, rollup.delay);
        let anchors = [("now", now), ("closed", rows.containing(closed_through).start)];
        let from = from.map(|text| read_bound("from", text, clock, anchors)).transpose()?;
        let to = to.map(|text| read_bound("to", text, clock, anchors)).transpose()?;
        let asked = [from, to].map(|bound| bound.map(|bound| bound.time));
        if matches!(asked, [Some(from), Some(to)] if to < from) {
            return Err(invalid("`to` is before `from`".into()));
        }
        // "The last 30 minutes" must hold those minutes, whereas fixed ranges that adjoin must not
        // share a window.
        let first_start = from.map(|Bound { time, is_relative }| match is_relative {
            true => rows.first_holding(time),
            false => stored.edge_at_or_after(time),
        });
        let starts_end = to.map(|Bound { time, is_relative }| match is_relative {
            true => rows.first_holding(rows.edge_at_or_after(time)),
            false => stored.edge_at_or_after(time),
        });
        let retained_from = oldest_retained(&rollup.windows, rollup.retain, now);
        let period =
            Period { timeline, asked, retained_from, first_start, starts_end, closed_through, now };
        period.timeline.check(period.to_check())?;
        Ok(period)
    }

    /// The time over which `step` and `timezone` must line up, whatever is stored.
    fn to_check(&self) -> Range<Nanos> {
        let end = self.starts_end.unwrap_or(self.now.max(self.first_start.unwrap_or(Nanos::MIN)));
        self.first_start.unwrap_or(before(end, YEAR)).max(self.retained_from).min(end)..end
    }

    /// The windows to read are those that start in this range.
    pub fn starts(&self) -> Range<Nanos> {
        let (asked, rows) = (self.starts_asked(), &self.timeline.rows);
        // Of the sliding windows that are open, the later ones would look like a fall in traffic.
        let end = match self.starts_end {
            None if rows.slides() => rows.first_holding(rows.containing(self.now).end),
            _ => asked.end,
        };
        asked.start.max(self.retained_from)..end
    }

    /// The same, with any that are past `retain` and still stored, and every open one.
    pub fn starts_asked(&self) -> Range<Nanos> {
        self.first_start.unwrap_or(Nanos::MIN)..self.starts_end.unwrap_or(Nanos::MAX)
    }

    /// The starts of the stored windows in which `fill` looks for groups, before the period.
    pub fn starts_before(&self, look_back: Duration) -> [Nanos; 2] {
        let end = self.first_start.unwrap_or(Nanos::MIN);
        [self.timeline.stored.containing(before(end, look_back)).start, end]
    }

    pub fn reach(&self) -> Reach {
        let asked_from = self.first_start.unwrap_or(Nanos::MIN);
        Reach { asked_from, retained_from: self.retained_from, now: self.now }
    }

    /// From the start of the answer's first window to the end of its last, be they empty or not.
    /// `seen` has the starts of the first and the last that were stored.
    pub fn covered(&self, complete_from: Nanos, seen: Option<[Nanos; 2]>) -> Range<Nanos> {
        let (starts, rows) = (self.starts_covered(complete_from, seen), &self.timeline.rows);
        if rows.slides() && !starts.is_empty() {
            starts.start..rows.end_of(starts.end - 1)
        } else {
            starts
        }
    }

    /// Where a group with no rows is known to have had no events.
    pub fn known(&self, complete_from: Nanos, seen: Option<[Nanos; 2]>) -> Known {
        let (starts, asked_from) =
            (self.starts_covered(complete_from, seen), self.starts_asked().start);
        Known { starts, asked_from, complete_from, closed_through: self.closed_through }
    }

    /// The starts of the query's steps that the period covers only in part.
    pub fn partial_steps(
        &self,
        covered: &Range<Nanos>,
        seen: Option<[Nanos; 2]>,
    ) -> BTreeSet<Nanos> {
        let Timeline { rows, is_stepped, keeps_window, .. } = &self.timeline;
        let has_steps = *is_stepped && *keeps_window && !covered.is_empty();
        // A step that only expiry cuts is not worth naming unless it has rows.
        let names_first = self.first_start == Some(covered.start)
            || seen.is_some_and(|[first, _]| rows.containing(covered.start).contains(&first));
        let ends = names_first.then_some(covered.start).into_iter().chain([covered.end]);
        let ends = ends.filter(|_| has_steps);
        ends.filter_map(|end| Some(rows.containing(end).start).filter(|&it| it != end)).collect()
    }

    fn starts_covered(&self, complete_from: Nanos, seen: Option<[Nanos; 2]>) -> Range<Nanos> {
        let Timeline { stored, rows, .. } = &self.timeline;
        let [first_seen, last_seen] = seen.unwrap_or([Nanos::MAX, Nanos::MIN]);
        let to = self.starts_end.unwrap_or_else(|| {
            let end = rows.containing(self.now.max(last_seen)).end.min(self.starts().end);
            end.max(self.first_start.unwrap_or(Nanos::MIN))
        });
        // Windows before `complete_from` are covered only as far back as they gave rows.
        let kept_from = stored.edge_at_or_after(complete_from).min(first_seen);
        let from = match self.first_start {
            Some(first_start) => first_start.max(kept_from),
            // Nothing has expired, so the answer reaches back to the oldest window that there is.
            None if complete_from == Nanos::MIN => rows.containing(first_seen).start,
            None => kept_from,
        };
        from.min(to)..to
    }
}

/// Partitions drop a window at different moments, so one that is due to go is left out.
fn oldest_retained(windows: &Windows, retain: Option<Duration>, now: Nanos) -> Nanos {
    retain.map_or(Nanos::MIN, |retain| windows.first_holding(before(now, retain)))
}

fn before(now: Nanos, ago: Duration) -> Nanos {
    now.saturating_sub(Nanos::try_from(ago.as_nanos()).unwrap_or(Nanos::MAX))
}

/// `anchors` are the words that a time ago may follow. With none, it counts from the first.
fn read_bound(
    name: &str,
    text: &str,
    windows: &Windows,
    anchors: [(&str, Nanos); 2],
) -> Result<Bound, Failure> {
    let named = anchors.iter().find_map(|&(word, time)| Some((text.strip_prefix(word)?, time)));
    let (rest, anchor) = named.unwrap_or((text, anchors[0].1));
    let (time, is_relative) = match rest {
        "" => (Some(anchor), true),
        rest => match rest.strip_prefix('-') {
            Some(ago) => (parse_duration(ago).ok().map(|ago| before(anchor, ago)), true),
            None => (windows.time_format().parse(text.as_bytes()), false),
        },
    };
    time.map(|time| Bound { time, is_relative }).ok_or_else(|| {
        let hint = if text.contains(' ') { "; write a `+` in a URL as `%2B`" } else { "" };
        invalid(format!(
            "`{name}` is a time such as 2026-01-05T12:00:00Z, 2026-01-05, 1767614400, -1h or \
             now{hint}"
        ))
    })
}
