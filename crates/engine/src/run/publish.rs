//! Sends a run's windows to the sinks.

use std::sync::Mutex;

use bidtally_expr::Nanos;

use super::{Counted, RunError, Window, on_threads};
use crate::{NamedSink, Part, Revision, Sink, SinkError, Target, hold};

/// Who is publishing, when, and how firmly.
#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    /// Names this run, and no other.
    pub writer: &'a str,
    /// The clock, which tells the windows that have ended.
    pub now: Nanos,
    /// Whether to publish over windows that others wrote.
    pub replace: bool,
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

    /// Asks every sink about every window and then, if none refuses, writes them all, and last
    /// the booked events.
    ///
    /// Each element of `sinks` is the config's sinks, opened for one thread.
    pub fn publish(
        &self,
        sinks: &mut [Vec<NamedSink>],
        publication: Publication,
    ) -> Result<Published, RunError> {
        self.for_each_target(sinks, publication.writer, |sink, target, _| {
            revision_number(sink, &target, publication.replace).map(drop)
        })?;
        let published =
            self.for_each_target(sinks, publication.writer, |sink, target, window| {
                let replace = publication.replace;
                let number = if replace { revision_number(sink, &target, replace)? } else { 1 };
                let closed = target.rollup.windows.containing(target.window).end <= publication.now;
                sink.write(
                    &Revision { target, number, closed, replace, is_whole: true, waiting_for: &[] },
                    &mut window.totals(),
                )
            })?;
        let mut events = 0;
        for sink in sinks.iter_mut().take(1).flatten().filter(|sink| sink.wants.events) {
            events = self.publish_events(sink, publication)?;
        }
        Ok(Published { events, ..published })
    }

    /// Threads take windows in turn, and stop at the first error.
    fn for_each_target(
        &self,
        sinks: &mut [Vec<NamedSink>],
        writer: &str,
        act: impl Fn(&mut dyn Sink, Target, &Window) -> Result<(), SinkError> + Sync,
    ) -> Result<Published, RunError> {
        let windows = Mutex::new(Some(self.windows()));
        let next_window = || hold(&windows).as_mut()?.next();
        let published =
            Mutex::new(Published { windows: vec![0; self.plan.rollups.len()], events: 0 });
        let work = |sinks: &mut Vec<NamedSink>| {
            while let Some(window) = next_window() {
                let window = window.map_err(|cause| self.options.spill_error(cause))?;
                let target = Target {
                    rollup: window.rollup,
                    window: window.start,
                    writer,
                    part: Part::WHOLE,
                };
                let takes_it = |sink: &NamedSink| sink.rollups.contains(&window.rollup_index);
                for NamedSink { name, sink, .. } in sinks.iter_mut().filter(|sink| takes_it(sink)) {
                    act(sink.as_mut(), target, &window)
                        .map_err(|cause| RunError::Sink { name: name.clone(), cause })?;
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

fn revision_number(sink: &mut dyn Sink, target: &Target, replace: bool) -> Result<u64, SinkError> {
    match sink.check(target) {
        Err(SinkError::Taken { revision, .. }) if replace && revision < u64::MAX => {
            Ok(revision + 1)
        }
        checked => checked.map(|()| 1),
    }
}
