//! Sliding windows: each is a run of steps, and one starts at every step.
//!
//! A tumbling window is a run of one step, so all of this holds for it too.

use std::ops::Range;

use bidtally_expr::Nanos;

use super::{Length, Windows};

impl Windows {
    /// The most steps in a window. Publishing a window merges them all, and a late record revises
    /// as many windows.
    pub const STEPS_MAX: u32 = 366;

    /// Makes each window so many of the present ones, which become its steps.
    pub fn sliding(self, steps: u32) -> Self {
        Self { steps: steps.max(1), ..self }
    }

    /// The steps, as tumbling windows of their own.
    pub fn tumbling(&self) -> Self {
        self.clone().sliding(1)
    }

    /// How many steps a window has.
    pub fn steps(&self) -> u32 {
        self.steps
    }

    /// Whether windows overlap.
    pub fn slides(&self) -> bool {
        self.steps > 1
    }

    /// The length of a whole window.
    pub fn length(&self) -> Length {
        self.step().times(self.steps)
    }

    /// The end of the window that starts with the step which holds `start`.
    pub fn end_of(&self, start: Nanos) -> Nanos {
        (0..self.steps).fold(start, |edge, _| self.containing(edge).end)
    }

    /// The start of the earliest window that holds an instant. That window ends with its step.
    pub fn first_holding(&self, time: Nanos) -> Nanos {
        (1..self.steps).fold(self.containing(time).start, |start, _| self.start_before(start))
    }

    /// Every window that holds an instant, the earliest first.
    pub fn holding(&self, time: Nanos) -> impl Iterator<Item = Range<Nanos>> {
        let first = self.first_holding(time)..self.containing(time).end;
        let next =
            |it: &Range<Nanos>| Some(self.containing(it.start).end..self.containing(it.end).end);
        std::iter::successors(Some(first), next).take(self.steps as usize)
    }

    fn start_before(&self, edge: Nanos) -> Nanos {
        self.containing(edge.saturating_sub(1)).start
    }
}
