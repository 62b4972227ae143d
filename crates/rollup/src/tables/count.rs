//! Counts a batch into the two tables of one rollup.
//!
//! A *group* is a window and the keys that all elements of an array share, so it is looked
//! up once per parent. A *row* is a group and the other keys. Bit `n` of a NULL mask is set when
//! the table's key `n` is NULL.
//!
//! ```text
//! group  NULL mask, window start, shared keys | events
//! row    group number above NULL mask, other keys | measures
//! ```

use std::ops::Range;

use bidtally_expr::{Batch, Column, Nanos};
use bidtally_plan::{Input, Rollup, Windows};

use super::Memory;
use super::cells::{Selection, words_of};
use super::measures::{MeasureState, Targets};
use super::packed::PackedCounts;
use super::shared::SharedValues;
use super::words::{BATCH_KEYS_MAX, WordTable};

pub const GROUP_WINDOW_WORD: usize = 1;
pub const GROUP_KEYS_WORD: usize = 2;
pub const ROW_KEYS_WORD: usize = 1;
pub const ROW_GROUP_SHIFT: u32 = 32;

pub struct RollupTables {
    /// The rollup's keys, by their index: first those of the group, and then those of the row.
    pub key_order: Vec<usize>,
    /// How many belong to the group.
    pub group_keys: usize,
    pub groups: WordTable,
    pub rows: WordTable,
    /// Stands in for rows that are small enough, in a rollup that only counts.
    pub packed: PackedCounts,
    pub measures: Vec<MeasureState>,
    /// 1, or -1 for events that are taken back. It multiplies counts and sums as they are written.
    pub sign: i64,
    /// Events that are dated before this are skipped, and counted in `skipped`.
    pub time_min: Nanos,
    pub skipped: u64,
    /// The earliest and the latest time of those.
    pub skipped_times: [Nanos; 2],
    /// The last window that was looked up.
    window: Range<Nanos>,
}

/// Buffers for at most [`BATCH_KEYS_MAX`] events, reused so that counting allocates nothing.
#[derive(Default)]
pub struct Scratch {
    /// The input's keys, in the order in which they are counted.
    keys: Vec<Column>,
    /// The rows that pass the filter.
    events: Vec<usize>,
    /// Adjacent events of one group are a run. This is the row that each run takes its group from.
    run_sources: Vec<usize>,
    /// Where each run starts in `events`, and then where the last ends.
    run_starts: Vec<usize>,
    /// Each run's window, where elements have times of their own.
    run_windows: Vec<Nanos>,
    group_keys: Vec<u64>,
    row_keys: Vec<u64>,
    row_numbers: Vec<u32>,
}

impl RollupTables {
    pub fn new(rollup: &Rollup, seed: u64) -> Self {
        let is_shared =
            |&key: &usize| rollup.inputs.iter().all(|input| input.keys[key].level != input.level);
        let (in_group, in_row): (Vec<_>, Vec<_>) = (0..rollup.keys.len()).partition(is_shared);
        let words =
            |keys: &[usize]| keys.iter().map(|&key| words_of(rollup.keys[key].ty)).sum::<usize>();
        let key_words = ROW_KEYS_WORD + words(&in_row);

        let mut row_words = key_words;
        let measures = rollup.accumulators.iter();
        let measures = measures.map(|one| MeasureState::new(one, &mut row_words, seed)).collect();
        let only_counts = rollup.inputs.iter().all(|input| matches!(input.arguments[..], [None]));
        let may_pack = in_row.iter().all(|&key| PackedCounts::takes(rollup.keys[key].ty));
        Self {
            group_keys: in_group.len(),
            packed: match only_counts && may_pack {
                true => PackedCounts::new(!in_group.is_empty(), seed),
                false => PackedCounts::unused(),
            },
            groups: WordTable::new(GROUP_KEYS_WORD + words(&in_group), 1, seed),
            rows: WordTable::new(key_words, row_words - key_words, seed),
            key_order: [in_group, in_row].concat(),
            measures,
            sign: 1,
            time_min: Nanos::MIN,
            skipped: 0,
            skipped_times: [0; 2],
            window: 0..0,
        }
    }

    /// Tables for events that are taken back.
    pub fn retractions(rollup: &Rollup, seed: u64) -> Self {
        Self { sign: -1, ..Self::new(rollup, seed) }
    }

    /// Forgets every event.
    pub fn clear(&mut self) {
        self.groups.clear();
        self.rows.clear();
        self.packed.clear();
        self.measures.iter_mut().for_each(MeasureState::clear);
    }

    pub fn memory(&self) -> Memory {
        let tables = [self.groups.memory(), self.rows.memory(), self.packed.memory()];
        tables.into_iter().chain(self.measures.iter().map(MeasureState::memory)).sum()
    }

    pub fn count(
        &mut self,
        windows: &Windows,
        input: &Input,
        parent_level: usize,
        batch: &Batch,
        scratch: &mut Scratch,
        shared: &mut SharedValues,
    ) {
        scratch.keys.clear();
        scratch.keys.extend(self.key_order.iter().map(|&key| input.keys[key]));
        let len = batch.rows(input.level).len();
        // Equal pieces, because a short last one would have few misses to overlap.
        let piece = len.div_ceil(len.div_ceil(BATCH_KEYS_MAX).max(1)).max(1);
        for start in (0..len).step_by(piece) {
            select(input, batch, start..len.min(start + piece), &mut scratch.events);
            if self.time_min > Nanos::MIN {
                self.skip_late(input, batch, &mut scratch.events);
            }
            if !scratch.events.is_empty() {
                match &input.time {
                    None => self.find_runs(windows, input.level, batch, scratch),
                    Some(time) => self.find_timed_runs(windows, input.level, time, batch, scratch),
                }
                let events = Selection { batch, level: input.level, rows: &scratch.events };
                let packs = self.packed.is_used_for(events, &scratch.keys[self.group_keys..]);
                let row_width = if packs { 1 } else { self.rows.key_words() };
                self.fill_groups(windows, input, parent_level, batch, scratch, shared);
                self.find_groups(row_width, scratch);
                if !packs || !self.count_packed(input, batch, scratch) {
                    self.update_rows(input, batch, scratch, shared);
                }
            }
        }
    }

    #[inline(never)]
    fn skip_late(&mut self, input: &Input, batch: &Batch, events: &mut Vec<usize>) {
        let time_of = |event| match &input.time {
            None => batch.event_time(batch.ancestor(input.level, event, 0)),
            Some(time) => {
                let holder = batch.ancestor(input.level, event, time.level);
                batch.rows(time.level).row(holder)[time.word] as Nanos
            }
        };
        events.retain(|&event| {
            let time = time_of(event);
            if time < self.time_min {
                let [first, last] = if self.skipped == 0 { [time; 2] } else { self.skipped_times };
                self.skipped_times = [first.min(time), last.max(time)];
                self.skipped += 1;
            }
            time >= self.time_min
        });
    }

    #[inline(always)]
    fn window_of(&mut self, windows: &Windows, time: Nanos) -> Nanos {
        if !self.window.contains(&time) {
            self.window = windows.containing(time);
        }
        self.window.start
    }

    /// Splits the events where the parent changes or, for records, where the window does.
    fn find_runs(&mut self, windows: &Windows, level: usize, batch: &Batch, scratch: &mut Scratch) {
        let Scratch { events, run_sources, run_starts, .. } = scratch;
        let rows = batch.rows(level);
        let (words, stride) = (rows.words(), rows.stride());
        run_starts.clear();
        let mut last = None;
        for (index, &event) in events.iter().enumerate() {
            let mut owner = words[event * stride];
            if level == 0 {
                owner = self.window_of(windows, owner as Nanos) as u64;
            }
            if last.replace(owner) != Some(owner) {
                run_starts.push(index);
            }
        }
        run_sources.clear();
        run_sources.extend(run_starts.iter().map(|&start| {
            if level == 0 { events[start] } else { words[events[start] * stride] as usize }
        }));
        run_starts.push(events.len());
    }

    /// Splits elements that have times of their own where the parent or the window changes.
    #[inline(never)]
    fn find_timed_runs(
        &mut self,
        windows: &Windows,
        level: usize,
        time: &Column,
        batch: &Batch,
        scratch: &mut Scratch,
    ) {
        let Scratch { events, run_sources, run_starts, run_windows, .. } = scratch;
        run_sources.clear();
        run_starts.clear();
        run_windows.clear();
        for (index, &event) in events.iter().enumerate() {
            let parent = batch.rows(level).row(event)[0] as usize;
            let holder = batch.rows(time.level).row(batch.ancestor(level, event, time.level));
            let window = self.window_of(windows, holder[time.word] as Nanos);
            if (run_sources.last(), run_windows.last()) != (Some(&parent), Some(&window)) {
                run_sources.push(parent);
                run_starts.push(index);
                run_windows.push(window);
            }
        }
        run_starts.push(events.len());
    }

    /// Makes the key of each run's group.
    fn fill_groups(
        &mut self,
        windows: &Windows,
        input: &Input,
        parent_level: usize,
        batch: &Batch,
        scratch: &mut Scratch,
        shared: &mut SharedValues,
    ) {
        let Scratch { keys, run_sources, run_windows, group_keys, .. } = scratch;
        let width = self.groups.key_words();
        let group_keys = first_words(group_keys, run_sources.len() * width);
        if input.time.is_some() {
            for (key, &window) in group_keys.chunks_exact_mut(width).zip(run_windows.iter()) {
                (key[0], key[GROUP_WINDOW_WORD]) = (0, window as u64);
            }
        } else {
            for (key, &source) in group_keys.chunks_exact_mut(width).zip(run_sources.iter()) {
                let time = batch.event_time(batch.ancestor(parent_level, source, 0));
                key[0] = 0;
                key[GROUP_WINDOW_WORD] = self.window_of(windows, time) as u64;
            }
        }
        let sources = Selection { batch, level: parent_level, rows: run_sources };
        sources.fill_keys(&keys[..self.group_keys], group_keys, width, shared);
    }

    /// Looks up each run's group, and starts its events' row keys with the group's number.
    fn find_groups(&mut self, row_width: usize, scratch: &mut Scratch) {
        let Scratch { events, run_sources, run_starts, group_keys, row_keys, .. } = scratch;
        let group_keys = &group_keys[..run_sources.len() * self.groups.key_words()];
        let row_keys = first_words(row_keys, events.len() * row_width);
        self.groups.find_all(group_keys, |run, group, state| {
            let (start, end) = (run_starts[run], run_starts[run + 1]);
            state[0] += (end - start) as u64;
            // The words after the first are overwritten later, and a plain fill is quickest.
            row_keys[start * row_width..end * row_width].fill(u64::from(group) << ROW_GROUP_SHIFT);
        });
    }

    /// Says whether all the events fitted. If not, it leaves the others as `update_rows` needs them.
    fn count_packed(&mut self, input: &Input, batch: &Batch, scratch: &mut Scratch) -> bool {
        let Scratch { keys, events, row_keys, group_keys: words, .. } = scratch;
        let (groups, words) = (&row_keys[..events.len()], first_words(words, events.len()));
        let selection = Selection { batch, level: input.level, rows: events };
        if self.packed.count(selection, &keys[self.group_keys..], groups, words) {
            return true;
        }
        let mut left = 0;
        for index in 0..events.len() {
            if words[index] == 0 {
                (events[left], words[left]) = (events[index], groups[index]);
                left += 1;
            }
        }
        events.truncate(left);
        let width = self.rows.key_words();
        let keys = first_words(row_keys, left * width).chunks_exact_mut(width);
        keys.zip(words).for_each(|(key, group)| key[0] = *group);
        false
    }

    fn update_rows(
        &mut self,
        input: &Input,
        batch: &Batch,
        scratch: &mut Scratch,
        shared: &mut SharedValues,
    ) {
        let events = Selection { batch, level: input.level, rows: &scratch.events };
        let width = self.rows.key_words();
        let keys = &mut scratch.row_keys[..events.rows.len() * width];
        events.fill_keys(&scratch.keys[self.group_keys..], keys, width, shared);
        if let [None] = input.arguments[..] {
            return self.rows.find_all(keys, |_, _, state| state[0] += 1);
        }

        let numbers = &mut scratch.row_numbers;
        numbers.resize(events.rows.len(), 0);
        self.rows.find_all(keys, |event, number, _| numbers[event] = number);
        let mut targets =
            Targets { rows: &mut self.rows, numbers, shared, keys: &mut scratch.group_keys };
        for (measure, argument) in self.measures.iter_mut().zip(&input.arguments) {
            measure.update(events, argument.as_ref(), &mut targets);
        }
    }
}

/// Lists the `rows` of the input's level that pass its filter.
fn select(input: &Input, batch: &Batch, rows: Range<usize>, events: &mut Vec<usize>) {
    events.clear();
    events.extend(rows);
    if let Some(filter) = &input.filter {
        let holder = batch.rows(filter.level);
        let mut kept = 0;
        for index in 0..events.len() {
            let row = events[index];
            events[kept] = row;
            // A NULL cell is zero, as FALSE is.
            let cell = holder.row(batch.ancestor(input.level, row, filter.level))[filter.word];
            kept += usize::from(cell != 0);
        }
        events.truncate(kept);
    }
}

/// The start of a buffer, holding whatever was left there.
fn first_words(buffer: &mut Vec<u64>, len: usize) -> &mut [u64] {
    buffer.resize(buffer.len().max(len), 0);
    &mut buffer[..len]
}
