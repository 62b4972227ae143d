//! Sends a run's windows to the sinks.

use std::sync::Mutex;

use bidtally_expr::Nanos;

use super::{Counted, RunError, Window, on_threads};
use crate::{NamedSink, Part, Revision, Sink, SinkError, Target, hold};

/// The ends of the time that a run was asked to publish. Either may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period {
    /// No window that starts before this is published.
    pub from: Option<Nanos>,
    /// No window that starts at or after this is published.
    pub to: Option<Nanos>,
}

impl Period {
    /// Whether the window starts in it.
    pub fn selects(&self, window: &Window) -> bool {
        self.from.is_none_or(|from| from <= window.start)
            && self.to.is_none_or(|to| window.start < to)
    }

    /// Whether both of its ends were named, and all of the window lies between them.
    pub fn encloses(&self, window: &Window) -> bool {
        self.from.zip(self.to).is_some_and(|(from, to)| from <= window.start && window.end() <= to)
    }
}

/// Who is publishing, when, and how firmly.
#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    /// Names this run, and no other.
    pub writer: &'a str,
    /// The clock, which tells the windows that have ended.
    pub now: Nanos,
    /// Whether to publish over windows that others wrote.
    pub replace: bool,
    /// By the plan's rollups, since each reads dates in its own zone. One that is missing is open.
    pub periods: &'a [Period],
}

impl Publication<'_> {
    pub(super) fn period_of(&self, window: &Window) -> Period {
        self.periods.get(window.rollup_index).copied().unwrap_or_default()
    }
}

/// What the sinks were sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// For each of the plan's rollups, the windows that went to at least one sink.
    pub windows: Vec<u64>,
    /// The booked events that each sink that wants them got.
    pub events: u64,
}

impl Counted {
    /// How many threads [`publish`](Self::publish) can use within the run's limits.
    pub fn threads(&self) -> usize {
        self.budget.threads
    }

    /// Writes the windows, and last the booked events. It stops at the first that a sink refuses,
    /// so a [survey](Self::survey) should come first.
    ///
    /// Each element of `sinks` is the config's sinks, opened for one thread.
    pub fn publish(
        &self,
        sinks: &mut [Vec<NamedSink>],
        publication: Publication,
    ) -> Result<Published, RunError> {
        let published =
            self.for_each_target(sinks, publication, |NamedSink { sink, .. }, target, window| {
                let replace = publication.replace;
                let revision = Revision {
                    target,
                    number: if replace { next_number(sink.as_mut(), &target)? } else { 1 },
                    closed: window.end() <= publication.now,
                    events: window.events,
                    // Every rollup of a run sees all of its input.
                    is_complete: true,
                    replace,
                    is_whole: true,
                    waiting_for: &[],
                };
                sink.write(&revision, &mut window.totals())
            })?;
        let mut events = 0;
        for sink in sinks.iter_mut().take(1).flatten().filter(|sink| sink.wants.events) {
            events = self.publish_events(sink, publication)?;
        }
        Ok(Published { events, ..published })
    }

    /// Threads take the selected windows in turn, and stop at the first error.
    pub(super) fn for_each_target(
        &self,
        sinks: &mut [Vec<NamedSink>],
        publication: Publication,
        act: impl Fn(&mut NamedSink, Target, &Window) -> Result<(), SinkError> + Sync,
    ) -> Result<Published, RunError> {
        let windows = Mutex::new(Some(self.windows()));
        let next_window = || hold(&windows).as_mut()?.next();
        let published =
            Mutex::new(Published { windows: vec![0; self.plan.rollups.len()], events: 0 });
        let work = |sinks: &mut Vec<NamedSink>| {
            while let Some(window) = next_window() {
                let window = window.map_err(|cause| self.options.spill_error(cause))?;
                if !publication.period_of(&window).selects(&window) {
                    continue;
                }
                let target = Target {
                    rollup: window.rollup,
                    window: window.start,
                    writer: publication.writer,
                    part: Part::WHOLE,
                };
                let takes_it = |sink: &NamedSink| sink.rollups.contains(&window.rollup_index);
                for sink in sinks.iter_mut().filter(|sink| takes_it(sink)) {
                    act(sink, target, &window)
                        .map_err(|cause| RunError::Sink { name: sink.name.clone(), cause })?;
                }
                hold(&published).windows[window.rollup_index] +=
                    u64::from(sinks.iter().any(takes_it));
            }
            Ok(())
        };
        on_threads(sinks.iter_mut().collect(), |sinks| {
            work(sinks).inspect_err(|_| *hold(&windows) = None)
        })?;
        Ok(hold(&published).clone())
    }
}

/// The number under which a window replaces what the sink has.
fn next_number(sink: &mut dyn Sink, target: &Target) -> Result<u64, SinkError> {
    match sink.check(target) {
        Err(SinkError::Taken { revision, .. }) if revision < u64::MAX => Ok(revision + 1),
        checked => checked.map(|()| 1),
    }
}
