//! Publishes a run's windows, unless that would discard totals that the user may want to keep.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::bail;
use bidtally_batch::{Counted, Period, Publication, Published, Replaced, Step, Window};
use bidtally_connect::open_sinks;
use bidtally_connector::{RUN_PREFIX, Weight};
use bidtally_expr::{Nanos, format_time};
use bidtally_plan::{Accumulator, Config, Plan};
use bidtally_store::{RealDisk, random_seed};
use indicatif::HumanCount;

use super::{Args, say};
use crate::commands::inputs::{counted, now};

const LISTED_MAX: usize = 10;

/// Lines about some windows: the first few, by rollup, time and sink, and how many there are.
#[derive(Default)]
struct Lines {
    first: BTreeMap<(usize, Nanos, String), String>,
    count: u64,
}

/// The windows that sinks already have.
#[derive(Default)]
struct Findings {
    /// Those that the run lacks `--replace` for.
    taken: Lines,
    /// Those that it would replace with far fewer events, unasked.
    guarded: Lines,
    /// Any others that it would replace with fewer.
    shrunk: Lines,
}

/// Looks at every window before it writes any. Returns what was or would be published, in words.
pub fn publish(
    totals: &Counted,
    config: &Config,
    args: &Args,
    periods: &[Period],
) -> anyhow::Result<String> {
    // One thread lists the windows in order.
    let threads = if args.dry_run { 1 } else { totals.threads() };
    let sinks = (0..threads).map(|_| open_sinks(config, Arc::new(RealDisk)));
    let mut sinks = sinks.collect::<Result<Vec<_>, _>>()?;
    let writer = &format!("{RUN_PREFIX}{:016x}", random_seed());
    let publication = Publication { writer, now: now(), replace: args.replace, periods };

    let findings = Mutex::new(Findings::default());
    let mut published = totals.survey(&mut sinks, publication, |step| {
        if args.dry_run {
            let verb = if step.replaced.is_some() { "replace" } else { "write" };
            // A reader that has left, such as `head`, does not change the verdict.
            let _ = writeln!(io::stdout(), "would {verb} {}", describe_step(&step));
        }
        findings.lock().unwrap_or_else(PoisonError::into_inner).note(&step, args.replace);
    })?;
    findings.into_inner().unwrap_or_else(PoisonError::into_inner).judge()?;
    if !args.dry_run {
        published = totals.publish(&mut sinks, publication)?;
    }
    Ok(describe_published(&published, &config.plan))
}

impl Findings {
    fn note(&mut self, step: &Step, replaces: bool) {
        let Some(replaced @ Replaced { place, holder, .. }) = &step.replaced else { return };
        if !replaces {
            let (step_text, holder) = (describe_step(step), holder.describe());
            self.taken.add(step, format!("{step_text}: {place} was written by {holder}"));
        } else if replaced.may_be_far_larger() && !step.is_enclosed {
            self.guarded.add(step, describe_step(step));
        } else if replaced.is_larger() {
            self.shrunk.add(step, describe_step(step));
        }
    }

    fn judge(self) -> anyhow::Result<()> {
        let Self { taken, guarded, shrunk } = self;
        if taken.count > 0 {
            let windows = counted(taken.count, "window");
            bail!("nothing was published, since the sinks already have {windows}:{}", taken.list());
        }
        if guarded.count > 0 {
            bail!(
                "nothing was published, since --replace would leave {} with far fewer events, or \
                 might:{}\nGive --from and --to for the period that the input covers. Only windows \
                 that start in it are published, and those that lie wholly in it are replaced \
                 whatever they hold.",
                counted(guarded.count, "window"),
                guarded.list(),
            );
        }
        if shrunk.count > 0 {
            let windows = counted(shrunk.count, "window");
            say(&format!(
                "warning: --replace leaves {windows} with fewer events:{}",
                shrunk.list()
            ));
        }
        Ok(())
    }
}

impl Lines {
    fn add(&mut self, Step { window, sink, .. }: &Step, line: String) {
        self.count += 1;
        self.first.insert((window.rollup_index, window.start, sink.to_string()), line);
        if self.first.len() > LISTED_MAX {
            self.first.pop_last();
        }
    }

    /// Each line comes after a line end.
    fn list(&self) -> String {
        let unlisted = self.count - self.first.len() as u64;
        let rest = (unlisted > 0).then(|| format!("... and {} more", HumanCount(unlisted)));
        self.first.values().chain(&rest).flat_map(|line| ["\n  ", line]).collect()
    }
}

/// Such as "sites at 2026-01-05T12:00:00Z in the sink `csv` (1 event in place of 1,001)".
fn describe_step(Step { sink, window, replaced, .. }: &Step) -> String {
    let events = counted(window.events, "event");
    let size = match replaced.as_ref().map(|it| (it.weight, it.own_weight)) {
        None => events,
        Some((Weight::Events(theirs), _)) => format!("{events} in place of {}", HumanCount(theirs)),
        Some((Weight::Gauged(theirs), own)) => describe_gauged(window, own, theirs),
        Some((Weight::Foreign, _)) => format!("{events} in place of a file that holds no totals"),
        Some((Weight::Unknown, _)) => format!("{events} in place of a number that is not recorded"),
    };
    format!("{} at {} in the sink `{sink}` ({size})", window.rollup.name, describe_start(window))
}

fn describe_gauged(window: &Window, own: f64, theirs: f64) -> String {
    let gauge = Weight::gauge(window.rollup).map(|index| &window.rollup.measures[index]);
    match gauge.filter(|it| it.accumulator() != Some(Accumulator::EVENTS)) {
        Some(measure) => format!("`{}` adds up to {own:.2} in place of {theirs:.2}", measure.name),
        None => {
            format!("{} in place of {}", counted(own as u64, "event"), HumanCount(theirs as u64))
        }
    }
}

/// The start on the rollup's own clock, in a form that `--from` takes.
fn describe_start(window: &Window) -> String {
    let (zone, start) = (window.rollup.windows.zone(), window.start);
    match jiff::Timestamp::from_nanosecond(start.into()) {
        Ok(time) if zone != jiff::tz::TimeZone::UTC => {
            time.display_with_offset(zone.to_offset(time)).to_string()
        }
        _ => format_time(start),
    }
}

fn describe_published(published: &Published, plan: &Plan) -> String {
    let by_rollup = plan.rollups.iter().zip(&published.windows);
    let by_rollup = by_rollup.filter(|(_, windows)| **windows > 0);
    let mut parts: Vec<_> = by_rollup
        .map(|(rollup, windows)| format!("{} of {}", counted(*windows, "window"), rollup.name))
        .collect();
    for (stream, &rows) in published.events.iter().filter(|(_, rows)| **rows > 0) {
        parts.push(match *stream {
            None => counted(rows, "booked event"),
            Some(stream) => format!("{} of {}", counted(rows, "row"), plan.streams[stream].name),
        });
    }
    if parts.is_empty() { "no window".to_owned() } else { parts.join(", ") }
}
