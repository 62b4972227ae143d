//! `--from` and `--to`: the windows and the joined rows that a run publishes.

use std::io;
use std::ops::Range;

use bidtally_batch::{Counted, Period};
use bidtally_expr::{Nanos, TimeFormat};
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
    plan.rollups.iter().map(|rollup| period(Some(rollup), from, to)).collect()
}

/// The times of a stream's rows that go to sinks. Dates are those of its first rollup, or else UTC's.
pub fn row_times(
    plan: &Plan,
    stream: usize,
    from: Option<&str>,
    to: Option<&str>,
) -> Result<Range<Nanos>, Usage> {
    let reads = |rollup: &&Rollup| rollup.inputs.iter().any(|input| input.stream == stream);
    let Period { from, to } = period(plan.rollups.iter().find(reads), from, to)?;
    Ok(from.unwrap_or(Nanos::MIN)..to.unwrap_or(Nanos::MAX))
}

fn period(rollup: Option<&Rollup>, from: Option<&str>, to: Option<&str>) -> Result<Period, Usage> {
    let zone = rollup.map_or("UTC", |rollup| rollup.windows.zone_name());
    let format = rollup.map(|rollup| TimeFormat::new(None, rollup.windows.zone()));
    let format = format.transpose().map_err(Usage)?.unwrap_or_default();
    let read = |text: &str| {
        format.parse(text.as_bytes()).ok_or_else(|| Usage(format!("`{text}` is no time in {zone}")))
    };
    let (from, to) = (from.map(read).transpose()?, to.map(read).transpose()?);
    if from.zip(to).is_some_and(|(from, to)| from >= to) {
        let help = "--to is left out, so one day is --from 2026-01-05 --to 2026-01-06";
        return Err(Usage(format!("--from must be before --to; {help}")));
    }
    Ok(Period { from, to })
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
