//! Keeps the best rows in a bounded heap.
//!
//! A row is its sort key, which is the columns of `order` encoded as in a key and inverted where
//! they descend, and then its cells. A row that loses is dropped at the first column that shows it.

use std::collections::BinaryHeap;

use bidtally_expr::{Decimal, Value};
use bidtally_plan::format_size;

use super::filter::Filter;
use super::rows::{Rows, misfit};
use super::{Input, Query, QueryError, ROWS_WITHOUT_LIMIT_MAX};
use crate::merging::{Deriver, States};
use crate::{SectionReader, Total, key};

/// A row's place in the heap, which doubles as it grows, and the allocator's own.
const ROW_OVERHEAD_BYTES: usize = 2 * size_of::<Ranked>() + 16;

/// No sort key is a prefix of another, so the bytes sort as their sort keys do.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranked {
    bytes: Vec<u8>,
    sort_len: usize,
}

impl Ranked {
    pub fn sort_key(&self) -> &[u8] {
        &self.bytes[..self.sort_len]
    }

    pub fn cells(&self) -> &[u8] {
        &self.bytes[self.sort_len..]
    }
}

pub struct Ranking<'a> {
    query: &'a Query,
    filter: Option<Filter<'a>>,
    deriver: Deriver<'a>,
    /// It keeps one row more than `limit`, which shows that there were more.
    heap: BinaryHeap<Ranked>,
    bytes: usize,
    bytes_max: usize,
    candidate: Ranked,
    /// Where each column of the candidate's full key starts, as far as has been needed.
    starts: Vec<usize>,
}

impl<'a> Ranking<'a> {
    pub fn new(query: &'a Query, bytes_max: usize) -> Self {
        Self {
            query,
            filter: Filter::new(query, &query.total_filter),
            deriver: Deriver::new(&query.rollup),
            heap: BinaryHeap::new(),
            bytes: 0,
            bytes_max,
            candidate: Ranked::default(),
            starts: vec![0],
        }
    }

    /// Best first.
    pub fn into_rows(self) -> Vec<Ranked> {
        let mut rows = self.heap.into_vec();
        rows.sort_unstable();
        rows
    }

    /// Whether a row of this window, encoded, could still be among the best.
    pub fn may_take_window(&self, window: &[u8]) -> bool {
        let first = self.query.order.first().filter(|sort| sort.column == 0);
        let Some((sort, worst)) = first.zip(self.bar()) else { return true };
        let mask = if sort.is_descending { 0xff } else { 0 };
        window.iter().map(|byte| byte ^ mask).le(worst.iter().copied())
    }

    /// Offers every row, and says whether there was any.
    pub fn offer_all(&mut self, rows: Rows) -> Result<bool, QueryError> {
        self.offer_some(rows, |_| Ok(true))
    }

    /// The same, for the rows whose full keys are wanted.
    pub fn offer_some(
        &mut self,
        mut rows: Rows,
        mut is_wanted: impl FnMut(&[u8]) -> Result<bool, QueryError>,
    ) -> Result<bool, QueryError> {
        let (mut states, mut has_rows) = (States::new(&self.query.rollup), false);
        while rows.next_key()? {
            states.clear();
            rows.take_states(&mut states)?;
            rows.take_distinct(|distinct| Ok(states.add_distinct(distinct)?))?;
            if !is_wanted(rows.full_key())? {
                continue;
            }
            self.offer(rows.full_key(), &states)?;
            has_rows = true;
        }
        Ok(has_rows)
    }

    #[inline]
    pub fn offer(&mut self, full_key: &[u8], states: &States) -> Result<(), QueryError> {
        let query = self.query;
        self.deriver.derive(states);
        self.candidate.bytes.clear();
        self.starts.truncate(1);
        let mut is_tied = true;
        for sort in &query.order {
            let start = self.candidate.bytes.len();
            self.put_column(sort.column, full_key, states)?;
            if sort.is_descending {
                self.candidate.bytes[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
            let Some(worst) = self.bar().filter(|_| is_tied) else { continue };
            match self.candidate.bytes[start..].iter().zip(&worst[start..]).find(|(a, b)| a != b) {
                Some((ours, theirs)) if ours < theirs => is_tied = false,
                None if self.candidate.bytes.len() <= worst.len() => {}
                _ => return Ok(()),
            }
        }
        if let Some(filter) = &mut self.filter
            && !filter.test_totals(full_key, self.deriver.measured(states))?
        {
            return Ok(());
        }
        self.candidate.sort_len = self.candidate.bytes.len();
        query.output().try_for_each(|column| self.put_column(column, full_key, states))?;
        self.admit()
    }

    /// Offers the rows of another ranking: a section of sort keys and cells.
    pub fn offer_part(&mut self, part: Input) -> Result<(), QueryError> {
        let mut rows = SectionReader::new(part)?;
        if rows.rollup() != self.query.rollup.id {
            return Err(misfit());
        }
        while let Some((sort_key, cells)) = rows.next_row()? {
            if self.bar().is_some_and(|worst| sort_key >= worst) {
                break;
            }
            sort_key.clone_into(&mut self.candidate.bytes);
            self.candidate.bytes.extend_from_slice(cells);
            self.candidate.sort_len = sort_key.len();
            self.admit()?;
        }
        Ok(())
    }

    /// The sort key to beat, once the heap is full.
    #[inline(always)]
    fn bar(&self) -> Option<&[u8]> {
        let is_full = self.heap.len() > self.query.limit?;
        self.heap.peek().filter(|_| is_full).map(Ranked::sort_key)
    }

    #[inline(always)]
    fn put_column(
        &mut self,
        column: usize,
        full_key: &[u8],
        states: &States,
    ) -> Result<(), QueryError> {
        let out = &mut self.candidate.bytes;
        if let Some(measure) = column.checked_sub(self.query.first_measure()) {
            let value = match self.deriver.measured(states).total(measure) {
                Total::Count(count) => Value::Uint(count),
                // Only its bits are borrowed: the answer reads it back as an integer.
                Total::Integer(sum) => Value::Decimal(Decimal(sum)),
                Total::Value(value) => value,
            };
            key::put(out, value);
            return Ok(());
        }
        while self.starts.len() <= column + 1 {
            let mut rest = &full_key[self.starts[self.starts.len() - 1]..];
            key::take(&mut rest).ok_or_else(misfit)?;
            self.starts.push(full_key.len() - rest.len());
        }
        out.extend_from_slice(&full_key[self.starts[column]..self.starts[column + 1]]);
        Ok(())
    }

    fn admit(&mut self) -> Result<(), QueryError> {
        let is_full = self.bar().is_some();
        let mut row = if is_full { self.heap.pop() } else { None }.unwrap_or_default();
        self.bytes += if is_full { 0 } else { ROW_OVERHEAD_BYTES };
        self.bytes -= row.bytes.capacity();
        row.bytes.clone_from(&self.candidate.bytes);
        row.sort_len = self.candidate.sort_len;
        self.bytes += row.bytes.capacity();
        self.heap.push(row);
        if self.query.limit.is_none() && self.heap.len() > ROWS_WITHOUT_LIMIT_MAX {
            return Err(QueryError::TooLarge(format!(
                "the answer has more than {ROWS_WITHOUT_LIMIT_MAX} rows; set `limit`, or narrow \
                 `from` and `to`, `where` or `by`"
            )));
        }
        if self.bytes > self.bytes_max {
            return Err(too_large(self.bytes_max));
        }
        Ok(())
    }
}

pub fn too_large(bytes_max: usize) -> QueryError {
    QueryError::TooLarge(format!(
        "the answer needs more than {} of memory; set a lower `limit`, narrow `from` and `to`, \
         `where` or `by`, or raise `memory_limit`",
        format_size(bytes_max as u64)
    ))
}
