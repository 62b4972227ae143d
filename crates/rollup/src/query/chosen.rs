//! The groups that a query with `per` keeps: those whose totals pass the conditions on measures.

use std::sync::Arc;

use hashbrown::HashSet;

use super::rows::misfit;
use super::{Query, QueryError};
use crate::bytes::{put_varint, take_varint};
use crate::key;

/// A set of groups. Each is the encoded keys of `per`, in that order. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Chosen(Arc<HashSet<Box<[u8]>, foldhash::fast::RandomState>>);

impl Chosen {
    pub(super) fn new<'a>(groups: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(Arc::new(groups.into_iter().map(Box::from).collect()))
    }

    /// Appends each group after its length, for another node.
    pub fn encode(&self, out: &mut Vec<u8>) {
        for group in self.0.iter() {
            put_varint(out, group.len() as u64);
            out.extend_from_slice(group);
        }
    }

    /// Reads what [`encode`](Self::encode) wrote. `None` if it is cut short.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut groups = Vec::new();
        while !bytes.is_empty() {
            let len = usize::try_from(take_varint(&mut bytes)?).ok()?;
            groups.push(bytes.split_off(..len)?);
        }
        Some(Self::new(groups))
    }
}

/// Tests whether a stored row belongs to a chosen group.
pub struct Membership<'a> {
    per: &'a [usize],
    chosen: &'a Chosen,
    /// Where each column of the full key starts, up to the end of the last that `per` names.
    starts: Vec<usize>,
    group: Vec<u8>,
}

impl<'a> Membership<'a> {
    /// `None` if the query keeps every group.
    pub fn new(query: &'a Query) -> Option<Self> {
        let per = query.per.as_deref()?;
        let starts = vec![0; per.iter().max().map_or(1, |last| last + 2)];
        Some(Self { per, chosen: &query.chosen, starts, group: Vec::new() })
    }

    /// Whether a full key passes, and how many of its bytes decided that.
    pub fn test_key(&mut self, full_key: &[u8]) -> Result<(bool, usize), QueryError> {
        let mut rest = full_key;
        for start in &mut self.starts[1..] {
            key::take(&mut rest).ok_or_else(misfit)?;
            *start = full_key.len() - rest.len();
        }
        self.group.clear();
        for &column in self.per {
            self.group.extend_from_slice(&full_key[self.starts[column]..self.starts[column + 1]]);
        }
        Ok((self.chosen.0.contains(&self.group[..]), full_key.len() - rest.len()))
    }
}
