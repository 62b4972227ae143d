//! `--from` and `--to`: the windows that a run publishes.

use std::io;

use bidtally_batch::{Counted, Period};
use bidtally_expr::TimeFormat;
use bidtally_plan::{Plan, Rollup};

use crate::commands::Usage;
use crate::commands::inputs::counted;

/// Checks `--from` or `--to`, and keeps its text for each rollup to read in its own zone.
pub fn check_bound(text: &str) -> Result<String, &'static str> {
    let time = TimeFormat::default().parse(text.as_bytes());
    time.map(|_| text.into())
        .ok_or("expected a date or a time, such as 2026-01-05 or 2026-01-05T12:00:00Z")
}

/// The period of each of the plan's rollups.
pub fn periods(plan: &Plan, from: Option<&str>, to: Option<&str>) -> Result<Vec<Period>, Usage> {
    let period = |rollup: &Rollup| {
        let zone = rollup.windows.zone_name();
        let format = TimeFormat::new(None, rollup.windows.zone()).map_err(Usage)?;
        let read = |text: &str| {
            format
                .parse(text.as_bytes())
                .ok_or_else(|| Usage(format!("`{text}` is no time in {zone}")))
        };
        let (from, to) = (from.map(read).transpose()?, to.map(read).transpose()?);
        if from.zip(to).is_some_and(|(from, to)| from >= to) {
            let help = "--to is left out, so one day is --from 2026-01-05 --to 2026-01-06";
            return Err(Usage(format!("--from must be before --to; {help}")));
        }
        Ok(Period { from, to })
    };
    plan.rollups.iter().map(period).collect()
}

/// A line for each rollup that has windows outside its period.
pub fn describe_left_out(
    totals: &Counted,
    plan: &Plan,
    periods: &[Period],
) -> io::Result<Vec<String>> {
    if periods.iter().all(|period| *period == Period::default()) {
        return Ok(Vec::new());
    }
    let mut left_out = vec![(0, 0); periods.len()];
    for window in totals.windows() {
        let window = window?;
        if !periods[window.rollup_index].selects(&window) {
            let (windows, events) = &mut left_out[window.rollup_index];
            (*windows, *events) = (*windows + 1, *events + window.first_step_events);
        }
    }
    let describe = |(rollup, (windows, events)): (&Rollup, _)| {
        let (windows, events) = (counted(windows, "window"), counted(events, "event"));
        format!("left out {windows} of {} with {events}, outside the period asked for", rollup.name)
    };
    Ok(plan.rollups.iter().zip(left_out).filter(|(_, it)| it.0 > 0).map(describe).collect())
}
