//! Merges sections, and deals their rows out by key into small segments.
//!
//! The same inputs always give the same segments, byte for byte. A sender that starts again relies
//! on that, so where a segment ends is part of the stored format.

use std::io::{self, Read};
use std::mem;

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;

use super::states::States;
use super::tournament::Tournament;
use crate::bytes::damaged;
use crate::{SegmentWriter, key};

/// About what a section takes beside its rows.
const SECTION_BYTES: usize = 96;
/// The same, for a row.
const ROW_BYTES: usize = 4;

/// Takes a part's number and its next segment.
pub type Emit<'a> = &'a mut dyn FnMut(usize, Vec<u8>) -> io::Result<()>;

/// Gives every part a section for each window, even one with no rows.
pub struct Splitter {
    parts: Vec<Share>,
    segment_bytes: usize,
}

struct Share {
    segment: SegmentWriter<Vec<u8>>,
    /// Of the segment and the rows together, before shared prefixes are left out.
    bytes: usize,
    /// The keys and values that await their section, and where each ends.
    rows: Vec<u8>,
    ends: Vec<(usize, usize)>,
}

impl Splitter {
    /// A segment ends with the row that takes it past `segment_bytes`.
    pub fn new(parts: usize, segment_bytes: usize) -> Self {
        Self { parts: (0..parts).map(|_| Share::new()).collect(), segment_bytes }
    }

    /// Deals out one window. `part_of` is given a row's key columns, encoded.
    pub fn add<R: Read>(
        &mut self,
        (rollup, window): (&Rollup, Nanos),
        inputs: Vec<R>,
        part_of: impl Fn(&[u8]) -> usize,
        emit: Emit,
    ) -> io::Result<()> {
        let mut rows = Tournament::new(rollup.id, Some(window), inputs)?;
        let (mut states, mut no_states) = (States::new(rollup), Vec::new());
        states.put_empty(&mut no_states);
        let (mut key, mut value, mut part) = (Vec::new(), Vec::new(), 0);
        while let Some(first) = rows.current() {
            first.key.clone_into(&mut key);
            first.value.clone_into(&mut value);
            rows.advance()?;
            let columns = key_columns(rollup, &key)?;
            let is_distinct_value = columns.len() < key.len();
            let mut is_combined = false;
            while let Some(repeat) = rows.current().filter(|row| row.repeats_key()) {
                if !is_distinct_value {
                    if !mem::replace(&mut is_combined, true) {
                        states.reset(&value)?;
                    }
                    states.absorb(repeat.value)?;
                }
                rows.advance()?;
            }
            if is_combined {
                value.clear();
                states.put(&mut value);
            }

            part = if is_distinct_value { part } else { part_of(columns) };
            let share = &mut self.parts[part];
            if share.bytes >= self.segment_bytes {
                if !share.ends.is_empty() {
                    share.end_section(rollup, window, 0)?;
                }
                emit(part, share.take()?)?;
                // A distinct value must follow its key in every section.
                if is_distinct_value {
                    share.push(columns, &no_states);
                }
            }
            share.push(&key, &value);
        }
        for (index, share) in self.parts.iter_mut().enumerate() {
            // Rows do not know their events, so the part with the last row takes them all.
            share.end_section(rollup, window, if index == part { rows.events() } else { 0 })?;
            if share.bytes >= self.segment_bytes {
                emit(index, share.take()?)?;
            }
        }
        Ok(())
    }

    /// Gives out what is left.
    pub fn finish(self, emit: Emit) -> io::Result<()> {
        let mut left = self.parts.into_iter().enumerate().filter(|(_, share)| share.bytes > 0);
        left.try_for_each(|(part, mut share)| emit(part, share.take()?))
    }
}

impl Share {
    fn new() -> Self {
        let segment = SegmentWriter::new(Vec::new());
        Self { segment, bytes: 0, rows: Vec::new(), ends: Vec::new() }
    }

    fn push(&mut self, key: &[u8], value: &[u8]) {
        self.rows.extend_from_slice(key);
        self.rows.extend_from_slice(value);
        self.ends.push((self.rows.len() - value.len(), self.rows.len()));
        self.bytes += key.len() + value.len() + ROW_BYTES;
    }

    fn end_section(&mut self, rollup: &Rollup, window: Nanos, events: u64) -> io::Result<()> {
        let (mut section, mut start) = (self.segment.section(rollup.id, window)?, 0);
        for (key_end, end) in self.ends.drain(..) {
            section.push(&self.rows[start..key_end], &self.rows[key_end..end])?;
            start = end;
        }
        self.rows.clear();
        self.bytes += SECTION_BYTES;
        section.finish(events).map(drop)
    }

    fn take(&mut self) -> io::Result<Vec<u8>> {
        self.bytes = 0;
        Ok(mem::replace(&mut self.segment, SegmentWriter::new(Vec::new())).finish()?.0)
    }
}

fn key_columns<'a>(rollup: &Rollup, key: &'a [u8]) -> io::Result<&'a [u8]> {
    let mut rest = key;
    for _ in &rollup.keys {
        key::take(&mut rest).ok_or_else(|| damaged("a row does not hold the rollup's keys"))?;
    }
    Ok(&key[..key.len() - rest.len()])
}
