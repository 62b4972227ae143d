//! A table's Bloom filter in memory, with a way to start its cache misses early.

use std::fs::File;

use bidtally_ledger::warm;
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
        Ok(self.has_first_bits(hash)
            && StandardBloomFilterReader::new(&self.block)?.contains_hash(hash))
    }

    /// Starts loading the bytes that [`may_hold`](Self::may_hold) will ask for first.
    #[inline]
    pub fn warm(&self, hash: u64) {
        for bit in self.first_bits(hash) {
            self.block.get(self.bits_at + bit / 8).into_iter().for_each(warm);
        }
    }

    /// This mirrors the tree's double hashing, which is part of its stored format.
    #[inline]
    fn first_bits(&self, mut hash: u64) -> impl Iterator<Item = usize> {
        let mut step = (hash >> 32).wrapping_mul(0x517c_c1b7_2722_0a95);
        (1..=WARMED_PROBES).map(move |probe| {
            let bit = hash % self.bits;
            (hash, step) = (hash.wrapping_add(step), step.wrapping_mul(probe));
            bit as usize
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.block.len()
    }

    /// Whether the bits that are warmed for this hash are all set, as they are for a stored key.
    #[inline]
    pub fn has_first_bits(&self, hash: u64) -> bool {
        // No branch depends on one bit, since the processor could not foresee it.
        let is_set = |bit: usize| self.block[self.bits_at + bit / 8] & 0x80 >> (bit % 8) != 0;
        self.first_bits(hash).fold(true, |are_set, bit| are_set & is_set(bit))
    }
}
