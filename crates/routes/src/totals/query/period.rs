//! The period that a query asks for, and the whole windows that its answer covers.

use std::ops::Range;
use std::time::Duration;

use crate::input::invalid;
use crate::reply::Failure;
use bidtally_expr::Nanos;
use bidtally_plan::{Rollup, Windows, parse_duration};
use serde::{Deserialize, Serialize};

/// A query's `from` and `to`, read on its rollup's clock.
#[derive(Clone)]
pub struct Period {
    pub windows: Windows,
    /// The instants that `from` and `to` name, before they are moved to the edges of windows.
    pub asked: [Option<Nanos>; 2],
    /// The start of the oldest window that `retain` keeps.
    pub retained_from: Nanos,
    /// The start of the first window that is asked for.
    first_start: Option<Nanos>,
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
    pub fn read(
        from: Option<&str>,
        to: Option<&str>,
        rollup: &Rollup,
        now: Nanos,
    ) -> Result<Period, Failure> {
        let windows = rollup.windows.clone();
        let from = from.map(|text| read_bound("from", text, &windows, now)).transpose()?;
        let to = to.map(|text| read_bound("to", text, &windows, now)).transpose()?;
        let asked = [from, to].map(|bound| bound.map(|bound| bound.time));
        if matches!(asked, [Some(from), Some(to)] if to < from) {
            return Err(invalid("`to` is before `from`".into()));
        }
        // "The last 30 minutes" must hold those minutes, whereas fixed ranges that adjoin must not
        // share a window.
        let first_start = from.map(|Bound { time, is_relative }| {
            if is_relative {
                windows.containing(time).start
            } else {
                windows.edge_at_or_after(time)
            }
        });
        let retained_from = oldest_retained(&windows, rollup.retain, now);
        Ok(Period { windows, asked, retained_from, first_start, now })
    }

    /// The windows to read are those that start in this range.
    pub fn starts(&self) -> Range<Nanos> {
        let asked = self.starts_asked();
        asked.start.max(self.retained_from)..asked.end
    }

    /// The same, with any that are past `retain` and still stored.
    pub fn starts_asked(&self) -> Range<Nanos> {
        self.first_start.unwrap_or(Nanos::MIN)..self.asked[1].unwrap_or(Nanos::MAX)
    }

    pub fn reach(&self) -> Reach {
        let asked_from = self.first_start.unwrap_or(Nanos::MIN);
        Reach { asked_from, retained_from: self.retained_from, now: self.now }
    }

    /// From the start of the answer's first window to the end of its last, be they empty or not.
    /// `seen` has the starts of the first and the last that were stored.
    pub fn covered(&self, complete_from: Nanos, seen: Option<[Nanos; 2]>) -> Range<Nanos> {
        let [first_seen, last_seen] = seen.unwrap_or([Nanos::MAX, Nanos::MIN]);
        let to = match self.asked[1] {
            Some(to) => self.windows.edge_at_or_after(to),
            None => {
                let end = self.windows.containing(self.now.max(last_seen)).end;
                end.max(self.first_start.unwrap_or(Nanos::MIN))
            }
        };
        // Windows before `complete_from` are covered only as far back as they gave rows.
        let kept_from = self.windows.edge_at_or_after(complete_from).min(first_seen);
        let from = match self.first_start {
            Some(first_start) => first_start.max(kept_from),
            // Nothing has expired, so the answer reaches back to the oldest window that there is.
            None if complete_from == Nanos::MIN => first_seen,
            None => kept_from,
        };
        from.min(to)..to
    }
}

/// Partitions drop a window at different moments, so one that is due to go is left out.
fn oldest_retained(windows: &Windows, retain: Option<Duration>, now: Nanos) -> Nanos {
    retain.map_or(Nanos::MIN, |retain| windows.containing(before(now, retain)).start)
}

fn before(now: Nanos, ago: Duration) -> Nanos {
    now.saturating_sub(Nanos::try_from(ago.as_nanos()).unwrap_or(Nanos::MAX))
}

fn read_bound(name: &str, text: &str, windows: &Windows, now: Nanos) -> Result<Bound, Failure> {
    let (time, is_relative) = match text.strip_prefix("now").unwrap_or(text) {
        "" => (Some(now), true),
        rest => match rest.strip_prefix('-') {
            Some(ago) => (parse_duration(ago).ok().map(|ago| before(now, ago)), true),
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
