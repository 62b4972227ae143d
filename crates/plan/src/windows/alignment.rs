//! Whether longer windows, perhaps of another zone, are made of whole stored ones.

use std::ops::Range;

use bidtally_expr::Nanos;

use super::{Windows, timestamp};

/// Two years of months meet every length of month.
const FIRST_EDGES: usize = 24;
/// Between two changes of the clocks edges are evenly spaced, so a few stand for all.
const EDGES_PER_CHANGE: usize = 3;
/// Over a century of each zone's changes.
const CHANGES_MAX: usize = 256;

impl Windows {
    /// An edge of these windows that lies inside a step of `stored`, among the windows that meet a
    /// period. It looks at the period's start and after each change of the clocks.
    pub fn edge_inside(&self, stored: &Windows, period: Range<Nanos>) -> Option<Nanos> {
        let last = self.containing(period.end.saturating_sub(1).max(period.start)).end;
        let inside = |time: Nanos, count: usize| {
            let first = Some(self.containing(time).start);
            let edges = std::iter::successors(first, |&edge| Some(self.containing(edge).end));
            let mut edges = edges.take(count).take_while(|&edge| edge <= last);
            edges.find(|&edge| stored.containing(edge).start != edge)
        };
        let zones = [&self.zone, &stored.zone].into_iter().flatten();
        let mut changes = zones.flat_map(|zone| {
            let changes = zone.following(timestamp(period.start.into())).take(CHANGES_MAX);
            let times =
                changes.map_while(|it| Nanos::try_from(it.timestamp().as_nanosecond()).ok());
            times.take_while(|&time| time < period.end)
        });
        inside(period.start, FIRST_EDGES)
            .or_else(|| changes.find_map(|change| inside(change, EDGES_PER_CHANGE)))
    }
}
