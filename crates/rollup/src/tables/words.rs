//! A hash table of fixed-width rows of words, searched a batch of keys at a time.
//!
//! Rows are dense and never move apart, so a row's number identifies it.

use super::Memory;
use super::index::{HASH_BITS, Index};
use super::prefetch::prefetch;

/// Keys in one search: enough to overlap their cache misses, few enough to stay in cache.
pub const BATCH_KEYS_MAX: usize = 256;

pub const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct WordTable {
    index: Index,
    /// Each row is its key and then its state, which starts as zeros.
    rows: Vec<u64>,
    len: usize,
    key_words: usize,
    row_words: usize,
    seeds: [u64; 2],
}

#[inline(always)]
pub fn fold(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

/// The hash, in the bits where a slot keeps it.
#[inline(always)]
fn hash_of(key: &[u64], [mut hash, seed]: [u64; 2]) -> u64 {
    for pair in key.chunks(2) {
        hash = fold(pair[0] ^ hash, pair.get(1).unwrap_or(&0) ^ seed);
    }
    hash.wrapping_mul(MIXER) & HASH_BITS
}

/// Compares without a branch per word, or a call to `memcmp`.
#[inline(always)]
fn starts_with(row: &[u64], key: &[u64]) -> bool {
    row[..key.len()].iter().zip(key).fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
}

impl WordTable {
    pub fn new(key_words: usize, state_words: usize, seed: u64) -> Self {
        let seeds = [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344].map(|pi| fold(seed ^ pi, MIXER));
        let row_words = key_words + state_words;
        Self { index: Index::default(), rows: Vec::new(), len: 0, key_words, row_words, seeds }
    }

    /// A table of rows that are known to differ. It can be read by number, but not searched.
    pub fn unindexed(key_words: usize, state_words: usize, rows: Vec<u64>) -> Self {
        let len = rows.len() / (key_words + state_words);
        Self { rows, len, ..Self::new(key_words, state_words, 0) }
    }

    /// Empties it, and keeps its room if that was well used.
    pub fn clear(&mut self) {
        self.rows.clear();
        if !self.index.clear(std::mem::take(&mut self.len)) {
            self.rows.shrink_to_fit();
        }
    }

    pub fn row_words(&self) -> usize {
        self.row_words
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn key_words(&self) -> usize {
        self.key_words
    }

    #[inline(always)]
    pub fn row(&self, number: usize) -> &[u64] {
        &self.rows[number * self.row_words..][..self.row_words]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, number: usize) -> &mut [u64] {
        &mut self.rows[number * self.row_words..][..self.row_words]
    }

    #[inline(always)]
    pub fn prefetch_row(&self, number: usize) {
        prefetch(&self.rows, number * self.row_words);
        prefetch(&self.rows, (number + 1) * self.row_words - 1);
    }

    pub fn memory(&self) -> Memory {
        let [held, growth] =
            [self.rows.capacity(), self.row_growth_words()].map(|it| it * size_of::<u64>());
        [self.index.memory(self.len), Memory { held, growth }].into_iter().sum()
    }

    /// Finds or adds the row of each of at most [`BATCH_KEYS_MAX`] keys, in order. `visit` gets the
    /// key's place in the batch, the row's number and its state.
    #[inline]
    pub fn find_all(&mut self, keys: &[u64], visit: impl FnMut(usize, u32, &mut [u64])) {
        match self.key_words {
            1 => self.find_all_of_width::<1>(keys, visit),
            2 => self.find_all_of_width::<2>(keys, visit),
            3 => self.find_all_of_width::<3>(keys, visit),
            4 => self.find_all_of_width::<4>(keys, visit),
            5 => self.find_all_of_width::<5>(keys, visit),
            6 => self.find_all_of_width::<6>(keys, visit),
            _ => self.find_all_of_width::<0>(keys, visit),
        }
    }

    /// `WIDTH` is the words in a key, which unrolls the loops over them, or 0 for any number.
    #[inline(never)]
    fn find_all_of_width<const WIDTH: usize>(
        &mut self,
        keys: &[u64],
        mut visit: impl FnMut(usize, u32, &mut [u64]),
    ) {
        let width = if WIDTH == 0 { self.key_words } else { WIDTH };
        let count = keys.len() / width;
        self.reserve(count);
        let row_words = self.row_words;

        // Each key's hash, above first its home and then its likely row.
        let mut guesses = [0; BATCH_KEYS_MAX];
        let guesses = &mut guesses[..count];
        for (guess, key) in guesses.iter_mut().zip(keys.chunks_exact(width)) {
            let hash = hash_of(key, self.seeds);
            let home = self.index.home(hash);
            self.index.prefetch(home);
            *guess = hash | home as u64;
        }
        // The row of the first slot that matches a hash is almost always right.
        for guess in guesses.iter_mut() {
            let hash = *guess & HASH_BITS;
            let number = self.index.find(*guess as u32 as usize, hash, |_| true);
            self.prefetch_row(number.unwrap_or(0));
            *guess = hash | number.map_or(!HASH_BITS, |number| number as u64);
        }
        for (index, (&guess, key)) in guesses.iter().zip(keys.chunks_exact(width)).enumerate() {
            let mut number = guess as u32 as usize;
            if number >= self.len || !starts_with(&self.rows[number * row_words..], key) {
                number = self.find_or_add(guess & HASH_BITS, key);
            }
            visit(index, number as u32, &mut self.rows[number * row_words..][width..row_words]);
        }
    }

    #[inline(always)]
    fn find_or_add(&mut self, hash: u64, key: &[u64]) -> usize {
        let is_it = |number| starts_with(self.row(number), key);
        self.index.find(self.index.home(hash), hash, is_it).unwrap_or_else(|place| {
            let number = self.len;
            self.row_mut(number)[..key.len()].copy_from_slice(key);
            self.index.insert(place, hash, number);
            self.len += 1;
            number
        })
    }

    /// Makes slots and zeroed rows for `count` more keys.
    #[inline]
    fn reserve(&mut self, count: usize) {
        let len = self.len + count;
        self.index.reserve(len);
        let missing_words = (len * self.row_words).saturating_sub(self.rows.len());
        if missing_words > self.rows.capacity() - self.rows.len() {
            self.rows.reserve_exact(missing_words.max(self.row_growth_words()));
        }
        self.rows.resize(self.rows.len() + missing_words, 0);
    }

    /// Small tables double. Large ones take a quarter more, as allocators remap those in place.
    fn row_growth_words(&self) -> usize {
        self.rows.capacity().min(1 << 18).max(self.rows.capacity() / 4)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_width_numbers_keys_as_a_map_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for width in 1..=8 {
            let mut table = WordTable::new(width, 1, rng.u64(..));
            let mut model: HashMap<Vec<u64>, (u32, u64)> = HashMap::new();
            for _ in 0..60 {
                let words = width * rng.usize(..=BATCH_KEYS_MAX);
                let keys: Vec<u64> = (0..words).map(|_| rng.u64(..2 + (512 >> width))).collect();
                table.find_all(&keys, |index, number, state| {
                    let new = (model.len() as u32, 0);
                    let row = model.entry(keys[index * width..][..width].to_vec()).or_insert(new);
                    assert_eq!((number, state[0]), *row);
                    row.1 += 1;
                    state[0] += 1;
                });
            }
            assert_eq!(table.len(), model.len());
        }
    }

    #[test]
    fn keys_with_one_hash_stay_apart() {
        let mut table = WordTable::new(2, 0, 1);
        // A second word equal to the seed makes the product zero.
        let keys: Vec<u64> = (0..100).flat_map(|first| [first, table.seeds[1]]).collect();
        assert_eq!(hash_of(&keys[..2], table.seeds), hash_of(&keys[2..4], table.seeds));
        for _ in 0..2 {
            table.find_all(&keys, |index, number, _| assert_eq!(number as usize, index));
        }
        assert_eq!(table.len(), 100);
    }
}
