//! One request's events, on their way into an operator whole or in slices.

use super::Operator;
use super::record::Kind;

/// The size of a slice: about a hundred events.
pub const SLICE_BYTES: usize = 12 << 10;

/// The events of one request.
#[derive(Debug, Default)]
pub struct Events {
    pub lane: u64,
    /// Where the request ends in that lane.
    pub position: u64,
    pub arrival: i64,
    pub bytes: Vec<u8>,
    /// Whether they must not pass earlier requests, as those of a source must not.
    pub keeps_order: bool,
    /// How much of `bytes` the state has.
    pub booked_bytes: usize,
}

impl Events {
    pub fn bytes_left(&self) -> usize {
        self.bytes.len() - self.booked_bytes
    }

    /// The kind and the body of the next record. The body ends with the event that reaches
    /// `bytes_min`, so with 0 it is empty and only notes that the request has yet to be booked.
    pub fn next_slice<O: Operator>(&self, bytes_min: usize) -> (Kind, &[u8]) {
        let (lane, position, left) = (self.lane, self.position, &self.bytes[self.booked_bytes..]);
        let mut rest = if left.len() <= bytes_min { &[] } else { left };
        while left.len() - rest.len() < bytes_min && O::skip_event(&mut rest) {}
        match rest {
            [] => (Kind::Events { lane, position }, left),
            _ => (Kind::Slice { lane, position }, &left[..left.len() - rest.len()]),
        }
    }

    /// Passes over the first events, which the state had before a crash.
    pub fn skip<O: Operator>(&mut self, count: u64) {
        let mut rest = &self.bytes[..];
        (0..count).take_while(|_| O::skip_event(&mut rest)).for_each(drop);
        self.booked_bytes = self.bytes.len() - rest.len();
    }
}

pub(super) fn count_events<O: Operator>(mut bytes: &[u8]) -> u64 {
    std::iter::from_fn(|| O::skip_event(&mut bytes).then_some(())).count() as u64
}
