//! How a query divides time: into the rollup's own windows, or into the steps that it asks for.

use std::ops::Range;

use bidtally_expr::{Nanos, format_time};
use bidtally_plan::{Length, Rollup, Windows, find_zone};

use super::check::items;
use super::{Clauses, QueryError};
use crate::WINDOW_COLUMN;

const DAY: std::time::Duration = std::time::Duration::from_hours(24);

/// What `window_start` means in a query.
///
/// Sliding windows overlap, so only a query that gives each of them its own rows reads them. Any
/// query that merges over time reads their steps, and so counts each event once.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// The rollup's steps, which are what is stored.
    pub stored: Windows,
    /// The windows that the answer's rows are of.
    pub rows: Windows,
    /// Windows in the zone that dates are read in. Each of their edges must be one of `stored`.
    pub clock: Windows,
    /// Whether `rows` are those of the query's `step`.
    pub is_stepped: bool,
    /// Whether `by` keeps `window_start`.
    pub keeps_window: bool,
}

impl Timeline {
    /// Reads `step` and `timezone`. The only error is [`QueryError::Invalid`].
    pub fn new(rollup: &Rollup, clauses: Clauses) -> Result<Self, QueryError> {
        let (stored, invalid) = (rollup.windows.tumbling(), QueryError::Invalid);
        let zone = clauses.timezone.map_or(Ok(stored.zone()), find_zone);
        let zone = zone.map_err(|help| invalid(format!("`timezone` is unknown; {help}")))?;
        let keeps_window = clauses.by.is_none_or(|by| items(by).any(|it| it == WINDOW_COLUMN));
        if let Some(step) = clauses.step {
            let step = Length::parse(step).map_err(|help| {
                invalid(format!("`step` is a length such as 1h, 1d or 1mo; {help}"))
            })?;
            let step = step.check_tiling().map_err(|rule| invalid(format!("a `step` {rule}")))?;
            let rows = Windows::of(step, zone);
            return Ok(Self { stored, clock: rows.clone(), rows, is_stepped: true, keeps_window });
        }
        // Another zone's dates must not split a window, so its days are what has to line up.
        let is_foreign = Windows::new(DAY, zone.clone()).zone_name() != stored.zone_name();
        let clock = match stored.step() {
            Length::Fixed(step) if is_foreign && step < DAY => Windows::new(DAY, zone),
            step => Windows::of(step, zone),
        };
        let rows = if keeps_window { rollup.windows.clone() } else { stored.clone() };
        Ok(Self { stored, rows, clock, is_stepped: false, keeps_window })
    }

    /// Fails if the query's steps or dates would split a stored window within a period.
    pub fn check(&self, period: Range<Nanos>) -> Result<(), QueryError> {
        if !self.is_stepped && self.clock.zone_name() == self.stored.zone_name() {
            return Ok(());
        }
        self.clock.edge_inside(&self.stored, period).map_or(Ok(()), |edge| Err(self.split(edge)))
    }

    /// The `window_start` of the rows that the stored window with this start goes into.
    pub fn window_of(&self, start: Nanos) -> Result<Nanos, QueryError> {
        if !self.is_stepped {
            return Ok(start);
        }
        let step = self.rows.containing(start);
        match self.stored.containing(start).end <= step.end {
            true => Ok(step.start),
            false => Err(self.split(step.end)),
        }
    }

    fn split(&self, edge: Nanos) -> QueryError {
        let (step, zone) = (self.clock.step(), self.clock.zone_name());
        let (own_step, own_zone) = (self.stored.step(), self.stored.zone_name());
        let (asked, advice) = match self.is_stepped {
            true => {
                (format!("a `step` of {step} in {zone}"), "choose a `step` and `timezone` that do")
            }
            false => (format!("the `timezone` {zone}"), "choose a `timezone` that does"),
        };
        QueryError::Invalid(format!(
            "{asked} does not line up with the rollup, which is stored per {own_step} in \
             {own_zone}: it would split the window that holds {}; {advice}, or query a rollup with \
             shorter windows",
            format_time(edge)
        ))
    }
}
