//! One run of a query: it takes windows or parts, and ends in an answer or a part.

use std::io::Cursor;
use std::mem::take;
use std::sync::atomic::AtomicBool;

use bidtally_expr::{Nanos, Value};

use super::filter::Filter;
use super::groups::Groups;
use super::ranking::Ranking;
use super::rows::Rows;
use super::runs::{Scratch, write_part};
use super::zeros::{EARLIER, offer_filled};
use super::{Answer, FAN_IN_MAX, Input, Known, Query, QueryError, Spill};
use crate::key;
use crate::merging::States;

/// Runs are merged into one when there are this many.
const RUNS_MAX: usize = FAN_IN_MAX / 2;

/// What one scan may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For the rows of the answer. Groups take up to half as much, and then go to disk.
    pub memory_bytes: usize,
    /// All that it writes to disk.
    pub spill_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    WindowByWindow,
    AcrossWindows,
    Regroup,
}

/// A query under way. After an error, drop it.
pub struct Scan<'a> {
    query: &'a Query,
    method: Method,
    limits: Limits,
    stop: &'a AtomicBool,
    window_filter: Option<Filter<'a>>,
    /// The starts of the first and the last stored window in the query's range.
    seen: Option<[Nanos; 2]>,
    ranking: Ranking<'a>,
    groups: Groups<'a>,
    /// Stored sections that wait for those of other windows.
    waiting: Vec<Input>,
    /// What has left `waiting`, with keys as stored, or has left `groups`, with full keys.
    runs: Vec<Input>,
    scratch: Scratch<'a>,
    known: Option<Known>,
}

impl<'a> Scan<'a> {
    /// Once `stop` is set, it fails within a row.
    pub fn new(
        query: &'a Query,
        limits: Limits,
        spill: &'a dyn Spill,
        stop: &'a AtomicBool,
    ) -> Self {
        let method = match (query.keeps_every_key(), query.by.contains(&0)) {
            (true, true) => Method::WindowByWindow,
            // Merging windows loses track of which one a row is from.
            (true, false) if !query.columns_read(&query.key_filter).contains(&0) => {
                Method::AcrossWindows
            }
            _ => Method::Regroup,
        };
        Self {
            query,
            method,
            limits,
            stop,
            window_filter: Filter::new(query, &query.window_filter),
            seen: None,
            ranking: Ranking::new(query, limits.memory_bytes),
            groups: Groups::new(query),
            waiting: Vec::new(),
            runs: Vec::new(),
            scratch: Scratch::new(query, spill, limits.spill_bytes),
            known: None,
        }
    }

    /// What it runs.
    pub fn query(&self) -> &'a Query {
        self.query
    }

    /// The starts of the first and the last window that [`wants`](Self::wants) was asked about.
    pub fn windows_seen(&self) -> Option<[Nanos; 2]> {
        self.seen
    }

    /// Whether a stored window can change the answer. One that cannot must not be added.
    pub fn wants(&mut self, window: Nanos) -> Result<bool, QueryError> {
        let [first, last] = self.seen.unwrap_or([window; 2]);
        self.seen = Some([first.min(window), last.max(window)]);
        let window = encoded(self.query.timeline.window_of(window)?);
        let verdict = self.window_filter.as_mut().map(|filter| filter.test_key(&window));
        Ok(verdict.transpose()?.is_none_or(|(passes, _)| passes)
            && self.ranking.may_take_window(&window))
    }

    /// Merges some sections of a stored window into one, for a window that has over [`FAN_IN_MAX`].
    /// It drops no row, since a step of a sliding window is read under several starts.
    pub fn combine_stored(&mut self, inputs: Vec<Input>) -> Result<Input, QueryError> {
        let rows = Rows::unfiltered(self.query, inputs, self.stop)?;
        self.scratch.write_run(|out| rows.copy_to(out))
    }

    /// Merges some sections of a window of the answer into one, less the rows that `where` drops.
    fn combine(&mut self, window: Nanos, inputs: Vec<Input>) -> Result<Input, QueryError> {
        let rows = Rows::stored(self.query, &encoded(window), inputs, self.stop)?;
        self.scratch.write_run(|out| rows.copy_to(out))
    }

    /// Takes all that one merger has for a window of the answer, as batches of up to [`FAN_IN_MAX`]
    /// sections. `next` gives the batch of each stored step in turn.
    pub fn add_steps(
        &mut self,
        window: Nanos,
        mut next: impl FnMut(&mut Self) -> Result<Option<Vec<Input>>, QueryError>,
    ) -> Result<(), QueryError> {
        let (mut inputs, mut combined) = (Vec::new(), Vec::new());
        while let Some(step) = next(self)? {
            if self.method != Method::WindowByWindow {
                self.add_window(window, step)?;
                continue;
            }
            if inputs.len() + step.len() > FAN_IN_MAX {
                combined.push(self.combine(window, take(&mut inputs))?);
            }
            if combined.len() == RUNS_MAX {
                combined = vec![self.combine(window, combined)?];
            }
            inputs.extend(step);
        }
        if inputs.len() + combined.len() > FAN_IN_MAX {
            inputs = vec![self.combine(window, inputs)?];
        }
        inputs.append(&mut combined);
        if inputs.is_empty() { Ok(()) } else { self.add_window(window, inputs) }
    }

    /// For `fill`: takes the sections of a window before the period, to learn of its groups.
    pub fn add_earlier(&mut self, inputs: Vec<Input>) -> Result<(), QueryError> {
        let mut rows = Rows::stored(self.query, &EARLIER, inputs, self.stop)?;
        let (mut unused, mut empty) = (States::new(&self.query.rollup), Vec::new());
        unused.put_empty(&mut empty);
        while rows.next_key()? {
            self.groups.choose(rows.full_key())?;
            self.groups.set_window(&EARLIER);
            self.groups.add_states(|states| Ok(states.absorb(&empty)?))?;
            unused.clear();
            rows.take_states(&mut unused)?;
            rows.take_distinct(|_| Ok(()))?;
            self.spill_if_full()?;
        }
        Ok(())
    }

    /// For `fill`: says where the answer may have rows of zeros. Until then it has none.
    pub fn fill_within(&mut self, known: Option<Known>) {
        self.known = known;
    }

    /// Takes all the sections that one merger has for a window.
    pub fn add_window(&mut self, window: Nanos, inputs: Vec<Input>) -> Result<(), QueryError> {
        if self.method == Method::AcrossWindows {
            if self.waiting.len() + inputs.len() > FAN_IN_MAX {
                let rows =
                    Rows::stored(self.query, &[key::NULL], take(&mut self.waiting), self.stop)?;
                let run = self.scratch.write_run(|out| rows.copy_to(out))?;
                self.add_run(run)?;
            }
            self.waiting.extend(inputs);
            return Ok(());
        }
        let rows = Rows::stored(self.query, &encoded(window), inputs, self.stop)?;
        match self.method {
            Method::Regroup => self.regroup(rows),
            _ => self.ranking.offer_all(rows).map(drop),
        }
    }

    /// Takes what [`into_part`](Self::into_part) gave for other partitions.
    pub fn add_part(&mut self, part: Input) -> Result<(), QueryError> {
        if self.query.keeps_every_key() {
            self.ranking.offer_part(part)
        } else {
            self.add_run(part)
        }
    }

    /// The final rows.
    pub fn into_answer(mut self) -> Result<Answer<'a>, QueryError> {
        let rows = self.unranked()?;
        let has_rows = if self.query.fills {
            let (both, bytes) = ((rows, &mut self.ranking), self.limits.memory_bytes);
            offer_filled(self.query, both, self.known, bytes, self.stop)?
        } else {
            self.ranking.offer_all(rows)?
        };
        if !has_rows && self.query.by.is_empty() {
            self.ranking.offer(&[], &States::new(&self.query.rollup))?;
        }
        Ok(Answer::new(self.query, self.ranking.into_rows(), self.limits.memory_bytes))
    }

    /// What another scan needs of this one, in up to `bytes_max`.
    pub fn into_part(mut self, bytes_max: usize) -> Result<Vec<u8>, QueryError> {
        let rows = self.unranked()?;
        if !self.query.keeps_every_key() {
            return write_part(self.query, bytes_max, |out| rows.copy_to(out));
        }
        self.ranking.offer_all(rows)?;
        write_part(self.query, bytes_max, |out| {
            let mut ranked = self.ranking.into_rows().into_iter();
            Ok(ranked.try_for_each(|row| out.push(row.sort_key(), row.cells()))?)
        })
    }

    fn regroup(&mut self, mut rows: Rows) -> Result<(), QueryError> {
        while rows.next_key()? {
            self.groups.choose(rows.full_key())?;
            self.groups.add_states(|states| rows.take_states(states))?;
            rows.take_distinct(|distinct| {
                self.groups.add_distinct(distinct);
                self.spill_if_full()
            })?;
            self.spill_if_full()?;
        }
        Ok(())
    }

    /// A run may so have a group's distinct values without its states. Those are in an earlier
    /// run, and runs are only ever read all together.
    #[inline]
    fn spill_if_full(&mut self) -> Result<(), QueryError> {
        if self.groups.memory_bytes() <= self.limits.memory_bytes / 2 {
            return Ok(());
        }
        let run = self.scratch.write_run(|out| self.groups.drain_to(out))?;
        self.add_run(run)
    }

    fn add_run(&mut self, run: Input) -> Result<(), QueryError> {
        self.runs.push(run);
        if self.runs.len() >= RUNS_MAX {
            let rows = Rows::unfiltered(self.query, take(&mut self.runs), self.stop)?;
            self.runs.push(self.scratch.write_run(|out| rows.copy_to(out))?);
        }
        Ok(())
    }

    /// The rows that had to wait for the last window.
    fn unranked(&mut self) -> Result<Rows<'a>, QueryError> {
        let mut inputs = take(&mut self.runs);
        if self.method == Method::AcrossWindows {
            inputs.append(&mut self.waiting);
            return Rows::stored(self.query, &[key::NULL], inputs, self.stop);
        }
        let last_run = write_part(self.query, usize::MAX, |out| self.groups.drain_to(out))?;
        inputs.push(Box::new(Cursor::new(last_run)));
        Rows::unfiltered(self.query, inputs, self.stop)
    }
}

pub(super) fn encoded(window: Nanos) -> Vec<u8> {
    let mut bytes = Vec::new();
    key::put(&mut bytes, Value::Time(window));
    bytes
}
