//! What is remembered under one key, and the rules that decide a record by it.
//!
//! The rules compare only the records' own stamps, so a record that is judged late, or again, gets
//! the same answer.

use std::ops::{Range, RangeInclusive};

use bidtally_expr::Nanos;

use crate::Record;

/// The copies of one key that were kept. One is reused for key after key.
#[derive(Default)]
pub struct Copies {
    /// Earliest first, each with its place in `bodies`.
    kept: Vec<(Nanos, Range<usize>)>,
    bodies: Vec<u8>,
}

impl Copies {
    /// Goes on to another key.
    #[inline]
    pub fn clear(&mut self) {
        self.kept.clear();
        self.bodies.clear();
    }

    /// Adds a copy that was kept before.
    #[inline]
    pub fn recall(&mut self, copy: Record) {
        let place = self.kept.partition_point(|(at, _)| *at <= copy.at);
        let body = self.bodies.len()..self.bodies.len() + copy.body.len();
        self.bodies.extend_from_slice(copy.body);
        self.kept.insert(place, (copy.at, body));
    }

    /// Keeps a copy unless another is stamped `near` it, and says whether it did.
    #[inline]
    pub fn keep(&mut self, copy: Record, near: impl FnOnce() -> RangeInclusive<Nanos>) -> bool {
        let is_new = self.kept.is_empty() || self.find(near()).is_none();
        if is_new {
            self.recall(copy);
        }
        is_new
    }

    /// The body of the earliest copy with one of these stamps.
    #[inline]
    pub fn find(&self, stamps: RangeInclusive<Nanos>) -> Option<&[u8]> {
        let place = self.kept.partition_point(|(kept, _)| kept < stamps.start());
        let (kept, body) = self.kept.get(place)?;
        (kept <= stamps.end()).then(|| &self.bodies[body.clone()])
    }
}
