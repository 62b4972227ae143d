//! Walks several sections key by key, past the keys that a filter refuses.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use super::chosen::Membership;
use super::filter::Filter;
use super::{Input, Query, QueryError};
use crate::SectionWriter;
use crate::bytes::damaged;
use crate::merging::{States, Tournament};

#[cold]
pub fn misfit() -> QueryError {
    damaged("a row does not hold the rollup's columns").into()
}

/// After [`next_key`](Self::next_key), take the key's states and then its distinct values.
pub struct Rows<'a> {
    query: &'a Query,
    rows: Tournament<Input>,
    full_key: Vec<u8>,
    /// How much of the full key comes before what the sections hold.
    prefix_len: usize,
    filter: Option<Filter<'a>>,
    membership: Option<Membership<'a>>,
    /// The last answer of those two tests, which holds for every key that shares so many bytes.
    verdict: (bool, usize),
    stop: &'a AtomicBool,
}

impl<'a> Rows<'a> {
    /// Stored rows that pass the query's filter on keys. `window` is encoded, and may be NULL.
    pub fn stored(
        query: &'a Query,
        window: &[u8],
        inputs: Vec<Input>,
        stop: &'a AtomicBool,
    ) -> Result<Self, QueryError> {
        Ok(Self {
            full_key: window.to_vec(),
            prefix_len: window.len(),
            filter: Filter::new(query, &query.key_filter),
            membership: Membership::new(query),
            ..Self::unfiltered(query, inputs, stop)?
        })
    }

    /// Rows whose keys are taken as they are.
    pub fn unfiltered(
        query: &'a Query,
        inputs: Vec<Input>,
        stop: &'a AtomicBool,
    ) -> Result<Self, QueryError> {
        let rows = Tournament::new(query.rollup.id, None, inputs)?;
        let (full_key, verdict) = (Vec::new(), (true, usize::MAX));
        Ok(Self {
            query,
            rows,
            full_key,
            prefix_len: 0,
            filter: None,
            membership: None,
            verdict,
            stop,
        })
    }

    #[inline(always)]
    pub fn full_key(&self) -> &[u8] {
        &self.full_key
    }

    /// Moves to the next key, if there is one.
    #[inline]
    pub fn next_key(&mut self) -> Result<bool, QueryError> {
        while let Some(row) = self.rows.current() {
            let shared = self.prefix_len + row.shared;
            self.full_key.truncate(shared);
            self.full_key.extend_from_slice(&row.key[row.shared..]);
            if shared < self.verdict.1 {
                self.verdict = self.test_key()?;
            }
            if self.verdict.0 {
                return Ok(true);
            }
            self.advance()?;
            self.take_distinct(|_| Ok(()))?;
        }
        Ok(false)
    }

    /// Whether the full key passes, and how many of its bytes decided that.
    fn test_key(&mut self) -> Result<(bool, usize), QueryError> {
        let (passes, read_len) = match &mut self.filter {
            Some(filter) => filter.test_key(&self.full_key)?,
            None => (true, 0),
        };
        let Some(membership) = self.membership.as_mut().filter(|_| passes) else {
            return Ok((passes, read_len));
        };
        let (is_member, group_len) = membership.test_key(&self.full_key)?;
        Ok((is_member, read_len.max(group_len)))
    }

    /// Adds what each section has for this key.
    #[inline]
    pub fn take_states(&mut self, states: &mut States) -> Result<(), QueryError> {
        let mut next = self.rows.current();
        while let Some(row) = next {
            states.absorb(row.value)?;
            self.advance()?;
            next = self.rows.current().filter(|row| row.repeats_key());
        }
        Ok(())
    }

    /// Gives each distinct value of this key once, after the number of its measure.
    #[inline]
    pub fn take_distinct(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<(), QueryError>,
    ) -> Result<(), QueryError> {
        let key_len = self.full_key.len() - self.prefix_len;
        while let Some(row) = self.rows.current().filter(|row| row.shared >= key_len) {
            if !row.repeats_key() {
                take(&row.key[key_len..])?;
            }
            self.advance()?;
        }
        Ok(())
    }

    /// Writes them all as one section.
    pub fn copy_to<W: Write>(mut self, out: &mut SectionWriter<W>) -> Result<(), QueryError> {
        let mut states = States::new(&self.query.rollup);
        let (mut key, mut value) = (Vec::new(), Vec::new());
        while self.next_key()? {
            self.full_key[self.prefix_len..].clone_into(&mut key);
            states.clear();
            self.take_states(&mut states)?;
            value.clear();
            states.put(&mut value);
            out.push(&key, &value)?;
            let key_len = key.len();
            self.take_distinct(|distinct| {
                key.truncate(key_len);
                key.extend_from_slice(distinct);
                Ok(out.push(&key, &[])?)
            })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<(), QueryError> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(QueryError::Stopped);
        }
        Ok(self.rows.advance()?)
    }
}
