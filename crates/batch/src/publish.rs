//! Sends a run's windows to the sinks.

use std::collections::BTreeMap;
use std::sync::Mutex;

use bidtally_connector::{
    GROUP_BYTES_MAX, GROUP_MIN, NamedSink, Part, Revision, Sink, SinkError, Target,
};
use bidtally_expr::Nanos;
use bidtally_store::lock;

use crate::{Counted, RunError, Window, on_threads};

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
    /// The first revision of a window.
    pub(super) fn revision<'a>(&'a self, window: &Window<'a>) -> Revision<'a> {
        let &Window { rollup, start, events, .. } = window;
        Revision {
            target: Target { rollup, window: start, writer: self.writer, part: Part::WHOLE },
            number: 1,
            closed: window.end() <= self.now,
            events,
            // Every rollup of a run sees all of its input.
            is_complete: true,
            replace: self.replace,
            is_whole: true,
            waiting_for: &[],
        }
    }

    pub(super) fn period_of(&self, window: &Window) -> Period {
        self.periods.get(window.rollup_index).copied().unwrap_or_default()
    }
}

/// What the sinks were sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// For each of the plan's rollups, the windows that went to at least one sink.
    pub windows: Vec<u64>,
    /// The rows that each sink that wants them got, by their stream. `None` stands for the booked ones.
    pub events: BTreeMap<Option<usize>, u64>,
}

impl Counted {
    /// How many threads [`publish`](Self::publish) can use within the run's limits.
    pub fn threads(&self) -> usize {
        self.budget.threads
    }

    /// Writes the windows, and last the rows. It stops at the first that a sink refuses,
    /// so a [survey](Self::survey) should come first.
    ///
    /// Each element of `sinks` is the config's sinks, opened for one thread.
    pub fn publish(
        &self,
        sinks: &mut [Vec<NamedSink>],
        publication: Publication,
    ) -> Result<Published, RunError> {
        // A window that replaces another needs a look of its own, for its number.
        let takers = sinks.iter().flatten().filter(|named| named.wants.totals);
        let group_max = takers.map(|named| named.sink.group_max()).min();
        let group_max = group_max.filter(|_| !publication.replace).unwrap_or(1);
        // Groups that were written at once would be in each other's way, at a folder's lock.
        let group_turn = Mutex::new(());
        let write = |NamedSink { sink, .. }: &mut NamedSink, windows: &[&Window]| {
            let bytes: u64 = windows.iter().map(|window| window.bytes()).sum();
            let mut written = vec![false; windows.len()];
            if windows.len() >= GROUP_MIN && bytes <= 2 * GROUP_BYTES_MAX {
                let group = windows.iter().map(|it| (publication.revision(it), it.totals()));
                let _turn = lock(&group_turn);
                written = sink.write_group(&mut group.collect::<Vec<_>>());
            }
            for (window, _) in windows.iter().zip(written).filter(|(_, is_written)| !is_written) {
                let mut revision = publication.revision(window);
                if publication.replace {
                    revision.number = next_number(sink.as_mut(), &revision.target)?;
                }
                sink.write(&revision, &mut window.totals())?;
            }
            Ok(())
        };
        let published = self.for_each_group(sinks, publication, group_max, write)?;
        for sink in sinks.iter_mut().take(1).flatten().filter(|sink| sink.wants.events) {
            self.publish_events(sink, publication)?;
        }
        Ok(Published { events: self.rows_for(sinks), ..published })
    }

    /// Threads take the selected windows in turn, small ones up to `group_max` at a time, and stop
    /// at the first error.
    pub(super) fn for_each_group(
        &self,
        sinks: &mut [Vec<NamedSink>],
        publication: Publication,
        group_max: usize,
        act: impl Fn(&mut NamedSink, &[&Window]) -> Result<(), SinkError> + Sync,
    ) -> Result<Published, RunError> {
        let windows = Mutex::new(Some(self.windows()));
        let next_group = || {
            let (mut windows, mut group, mut bytes) = (lock(&windows), Vec::new(), 0);
            while group.len() < group_max
                && bytes < GROUP_BYTES_MAX
                && let Some(window) = windows.as_mut().and_then(Iterator::next)
            {
                let window = window.map_err(|cause| self.options.spill_error(cause))?;
                if publication.period_of(&window).selects(&window) {
                    bytes += window.bytes();
                    group.push(window);
                }
            }
            Ok::<_, RunError>(Some(group).filter(|group| !group.is_empty()))
        };
        let published = Mutex::new(Published {
            windows: vec![0; self.plan.rollups.len()],
            events: BTreeMap::new(),
        });
        let takes = |sink: &NamedSink, window: &Window| sink.rollups.contains(&window.rollup_index);
        let work = |sinks: &mut Vec<NamedSink>| {
            while let Some(group) = next_group()? {
                for sink in sinks.iter_mut() {
                    let its_own: Vec<_> = group.iter().filter(|it| takes(sink, it)).collect();
                    act(sink, &its_own)
                        .map_err(|cause| RunError::Sink { name: sink.name.clone(), cause })?;
                }
                for window in &group {
                    lock(&published).windows[window.rollup_index] +=
                        u64::from(sinks.iter().any(|sink| takes(sink, window)));
                }
            }
            Ok(())
        };
        on_threads(sinks.iter_mut().collect(), |sinks| {
            work(sinks).inspect_err(|_| *lock(&windows) = None)
        })?;
        Ok(lock(&published).clone())
    }
}

/// The number under which a window replaces what the sink has.
fn next_number(sink: &mut dyn Sink, target: &Target) -> Result<u64, SinkError> {
    match sink.check(target) {
        Err(SinkError::Taken { revision, .. }) if revision < u64::MAX => Ok(revision + 1),
        checked => checked.map(|()| 1),
    }
}
