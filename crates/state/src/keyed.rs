//! What de-duplication and joins store: records under the hashes of their keys.

pub mod hash_run;
#[cfg(test)]
mod tests;

use bidtally_expr::Nanos;
use bidtally_rollup::{put_varint, take_varint};
use bidtally_store::codec::take;

/// One record, or what is remembered of one. Its stored form is this, with little-endian numbers:
///
/// ```text
/// hash u128 | at i64 | length varint | body
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record<'a> {
    /// Of its key. The lowest bit is 0 if it has none, and the rest then only spreads the work.
    pub hash: u128,
    /// When it arrived. In a run of files, that is its own time.
    pub at: Nanos,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    pub fn has_key(&self) -> bool {
        self.hash & 1 == 1
    }

    /// Which of so many equal ranges of hashes it lies in.
    #[inline]
    pub fn share(&self, shares: usize) -> usize {
        share_of(self.hash, shares as u64) as usize
    }

    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.hash.to_le_bytes());
        out.extend_from_slice(&self.at.to_le_bytes());
        put_varint(out, self.body.len() as u64);
        out.extend_from_slice(self.body);
    }

    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (hash, at) = (u128::from_le_bytes(take(bytes)?), Nanos::from_le_bytes(take(bytes)?));
        let len = usize::try_from(take_varint(bytes)?).ok()?;
        Some(Self { hash, at, body: bytes.split_off(..len)? })
    }

    /// The records that lie one after another in `bytes`, up to the first that is cut short.
    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::take(&mut bytes))
    }
}

#[inline]
fn share_of(hash: u128, shares: u64) -> u64 {
    (((hash >> 64) * u128::from(shares)) >> 64) as u64
}
