//! A table's Bloom filter in memory, with a way to start its cache misses early.

use std::fs::File;
use std::hint::black_box;

use lsm_tree::table::Block;
use lsm_tree::table::filter::standard_bloom::StandardBloomFilterReader;
use lsm_tree::{CompressionType, Slice, Table};

/// Seven in eight absent keys are told by this many bits.
const WARMED_PROBES: u64 = 3;

#[derive(Clone)]
pub struct Filter {
    block: Slice,
    /// Where the bits start, and how many there are.
    bits_at: usize,
    bits: u64,
}

impl Filter {
    /// `None` if the table has none.
    pub fn read(table: &Table) -> lsm_tree::Result<Option<Self>> {
        let Some(handle) = table.regions.filter else { return Ok(None) };
        let file = File::open(&*table.path)?;
        let block = Block::from_file(&file, handle, CompressionType::None)?.data;
        let bytes = StandardBloomFilterReader::new(&block)?.len();
        let (bits_at, bits) = (block.len() - bytes, (bytes as u64 * 8).max(1));
        Ok(Some(Self { block, bits_at, bits }))
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> lsm_tree::Result<bool> {
        Ok(StandardBloomFilterReader::new(&self.block)?.contains_hash(hash))
    }

    /// Reads the bytes that [`may_hold`](Self::may_hold) will ask for first. Nothing branches on
    /// them, so the misses of many keys overlap.
    #[inline]
    pub fn warm(&self, hash: u64) {
        for bit in self.first_bits(hash) {
            black_box(self.block.get(self.bits_at + bit / 8).copied());
        }
    }

    /// This mirrors the tree's double hashing. Were that to change, only speed would suffer.
    #[inline]
    fn first_bits(&self, mut hash: u64) -> impl Iterator<Item = usize> {
        let mut step = (hash >> 32).wrapping_mul(0x517c_c1b7_2722_0a95);
        (1..=WARMED_PROBES).map(move |probe| {
            let bit = hash % self.bits;
            (hash, step) = (hash.wrapping_add(step), step.wrapping_mul(probe));
            bit as usize
        })
    }

    #[cfg(test)]
    pub fn size_bytes(&self) -> usize {
        self.block.len()
    }

    /// Whether the bits that are warmed for this hash are all set, as they are for a stored key.
    #[cfg(test)]
    pub fn has_first_bits(&self, hash: u64) -> bool {
        self.first_bits(hash).all(|bit| self.block[self.bits_at + bit / 8] & 0x80 >> (bit % 8) != 0)
    }
}
