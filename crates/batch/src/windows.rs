//! Walks the windows of several spills together, in order.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::iter::Peekable;
use std::ops::Range;

use bidtally_expr::Nanos;
use bidtally_plan::{Plan, Rollup};
use bidtally_rollup::Totals;

use crate::spill::{Entry, Spill};

type Entries<'a> = Peekable<Box<dyn Iterator<Item = io::Result<Entry>> + Send + 'a>>;

/// The windows that have events, by rollup and then by time.
pub struct Windows<'a> {
    steps: Peekable<Steps<'a>>,
    /// The steps of the last sliding window, less its first.
    held: VecDeque<Window<'a>>,
    /// The start of the window after that one.
    next_start: Nanos,
}

/// The steps that have events, in the same order. A tumbling window is its one step.
pub(super) struct Steps<'a> {
    plan: &'a Plan,
    spills: Vec<(&'a Spill, Entries<'a>)>,
}

/// One window of one rollup.
pub struct Window<'a> {
    /// The rollup.
    pub rollup: &'a Rollup,
    /// The rollup's index in the plan.
    pub rollup_index: usize,
    /// The window's start.
    pub start: Nanos,
    /// The events that were counted into it.
    pub events: u64,
    /// Those of them that are in its first step, and so in no later window.
    pub first_step_events: u64,
    sections: Vec<(&'a Spill, Range<u64>)>,
}

impl<'a> Window<'a> {
    /// The window's end.
    pub fn end(&self) -> Nanos {
        self.rollup.windows.end_of(self.start)
    }

    /// Its rows. Each call starts from the first.
    pub fn totals(&self) -> Totals<'a> {
        Totals::new(self.rollup, self.sections())
    }

    /// The size of its rows as they are stored.
    pub(super) fn bytes(&self) -> u64 {
        self.sections.iter().map(|(_, range)| range.end - range.start).sum()
    }

    pub(super) fn sections(&self) -> Vec<Box<dyn Read + Send + 'a>> {
        self.sections.iter().map(|(spill, range)| spill.read(range.clone())).collect()
    }
}

impl<'a> Windows<'a> {
    pub(super) fn new(plan: &'a Plan, spills: &'a [Spill]) -> Self {
        Self { steps: Steps::new(plan, spills).peekable(), held: VecDeque::new(), next_start: 0 }
    }
}

impl<'a> Iterator for Windows<'a> {
    type Item = io::Result<Window<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.held.is_empty() {
            let step = match self.steps.next()? {
                Ok(step) if step.rollup.windows.slides() => step,
                tumbling_or_error => return Some(tumbling_or_error),
            };
            self.next_start = step.rollup.windows.first_holding(step.start);
            self.held.push_back(step);
        }
        let (&Window { rollup, rollup_index, .. }, start) = (self.held.front()?, self.next_start);
        let end = rollup.windows.end_of(start);
        self.next_start = rollup.windows.containing(start).end;
        let is_inside = |step: &io::Result<Window>| {
            step.as_ref().map_or(true, |it| it.rollup_index == rollup_index && it.start < end)
        };
        while let Some(step) = self.steps.next_if(is_inside) {
            match step {
                Ok(step) => self.held.push_back(step),
                Err(error) => return Some(Err(error)),
            }
        }
        let events = self.held.iter().map(|step| step.events).sum();
        let sections = self.held.iter().flat_map(|step| step.sections.clone()).collect();
        let first_step = self.held.pop_front_if(|step| step.start <= start);
        let first_step_events = first_step.map_or(0, |step| step.events);
        Some(Ok(Window { rollup, rollup_index, start, events, first_step_events, sections }))
    }
}

impl<'a> Steps<'a> {
    pub(super) fn new(plan: &'a Plan, spills: &'a [Spill]) -> Self {
        let entries = |spill: &'a Spill| -> Entries<'a> {
            let entries: Box<dyn Iterator<Item = _> + Send> = Box::new(spill.entries());
            entries.peekable()
        };
        Self { plan, spills: spills.iter().map(|spill| (spill, entries(spill))).collect() }
    }
}

impl<'a> Iterator for Steps<'a> {
    type Item = io::Result<Window<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        // An error has no window, so it sorts first.
        let window_of = |entry: &io::Result<Entry>| entry.as_ref().ok().map(|entry| entry.window);
        let heads = self.spills.iter_mut().filter_map(|(_, entries)| entries.peek());
        let first = heads.map(window_of).min()?;

        let (mut sections, mut events) = (Vec::new(), 0);
        for (spill, entries) in &mut self.spills {
            match entries.next_if(|entry| window_of(entry) == first) {
                Some(Ok(entry)) => {
                    sections.push((*spill, entry.section));
                    events += entry.events;
                }
                Some(Err(error)) => return Some(Err(error)),
                None => {}
            }
        }
        let (rollup_index, start) = first?;
        Some(Ok(Window {
            rollup: &self.plan.rollups[rollup_index],
            rollup_index,
            start,
            events,
            first_step_events: events,
            sections,
        }))
    }
}
