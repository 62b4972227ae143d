//! Numbers strings, so that a key is always a few words.

use std::hash::Hasher;

use bidtally_expr::{Decimal, Type, Value};
use foldhash::{SharedSeed, fast::FoldHasher};

use super::Memory;
use super::index::{HASH_BITS, Index};
use super::prefetch::prefetch;
use super::words::MIXER;

/// Strings, with ids from 1. The id 0 is what a NULL cell holds.
pub struct Dictionary {
    index: Index,
    text: String,
    ends: Vec<usize>,
    seed: u64,
}

impl Dictionary {
    pub fn new(seed: u64) -> Self {
        Self { index: Index::default(), text: String::new(), ends: Vec::new(), seed }
    }

    /// Empties it, and keeps its room if that was well used.
    pub fn clear(&mut self) {
        if !self.index.clear(self.ends.len()) {
            *self = Self::new(self.seed);
        }
        self.text.shrink_to(2 * self.text.len());
        self.text.clear();
        self.ends.clear();
    }

    #[inline]
    pub fn intern(&mut self, text: &str) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seed, SharedSeed::global_fixed());
        hasher.write(text.as_bytes());
        let hash = hasher.finish().wrapping_mul(MIXER) & HASH_BITS;
        self.index.reserve(self.ends.len() + 1);
        let is_it = |number: usize| self.text(number as u64 + 1) == text;
        let number = self.index.find(self.index.home(hash), hash, is_it).unwrap_or_else(|place| {
            self.index.insert(place, hash, self.ends.len());
            self.text.push_str(text);
            self.ends.push(self.text.len());
            self.ends.len() - 1
        });
        number as u64 + 1
    }

    #[inline(always)]
    pub fn text(&self, id: u64) -> &str {
        let index = id as usize - 1;
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    /// Starts loading where a string is. The id may be 0.
    #[inline(always)]
    pub fn prefetch_place(&self, id: u64) {
        prefetch(&self.ends, (id as usize).wrapping_sub(2));
        prefetch(&self.ends, (id as usize).wrapping_sub(1));
    }

    /// Starts loading a string, once its place is loaded. The id may be 0.
    #[inline(always)]
    pub fn prefetch_text(&self, id: u64) {
        for end in [2, 1].map(|back| self.ends.get((id as usize).wrapping_sub(back))) {
            prefetch(self.text.as_bytes(), end.copied().unwrap_or(0));
        }
    }

    /// The value of the cell that starts `words`, which is not NULL.
    #[inline(always)]
    pub fn value(&self, ty: Type, words: &[u64]) -> Value<'_> {
        match ty {
            Type::Uint => Value::Uint(words[0]),
            Type::Int => Value::Int(words[0] as i64),
            Type::Time => Value::Time(words[0] as i64),
            Type::Bool => Value::Bool(words[0] != 0),
            Type::Decimal => Value::Decimal(Decimal(super::cells::number(ty, words))),
            Type::String => Value::String(self.text(words[0])),
        }
    }

    /// By id, each string's place in byte order, from 1.
    pub fn ranks(&self) -> Vec<u32> {
        let mut order: Vec<(u64, u32)> = (1..=self.ends.len()).map(|id| (0, id as u32)).collect();
        // Ranges that tie on their first bytes are sorted by the next seven. So each round reads a
        // string once, where comparing strings would miss the cache at every step.
        let mut ties = vec![(0..order.len(), 0)];
        while let Some((range, depth)) = ties.pop() {
            let mut start = range.start;
            let tied = &mut order[range];
            for (digits, id) in tied.iter_mut() {
                *digits = digits_of(&self.text((*id).into()).as_bytes()[depth..]);
            }
            tied.sort_unstable_by_key(|&(digits, _)| digits);
            for run in tied.chunk_by(|left, right| left.0 == right.0) {
                if run.len() > 1 {
                    ties.push((start..start + run.len(), depth + 7));
                }
                start += run.len();
            }
        }
        let mut ranks = vec![0; order.len() + 1];
        for (rank, &(_, id)) in (1..).zip(&order) {
            ranks[id as usize] = rank;
        }
        ranks
    }

    pub fn memory(&self) -> Memory {
        let strings = self.text.capacity() + self.ends.capacity() * size_of::<usize>();
        let rest = Memory { held: strings, growth: strings };
        [self.index.memory(self.ends.len()), rest].into_iter().sum()
    }

    /// What `ranks` allocates.
    pub fn ranking_bytes(&self) -> usize {
        self.ends.len() * (size_of::<(u64, u32)>() + size_of::<u32>())
    }
}

/// The first seven bytes and then their number. Different strings tie only if both have seven.
fn digits_of(text: &[u8]) -> u64 {
    let len = text.len().min(7);
    let mut digits = [0, 0, 0, 0, 0, 0, 0, len as u8];
    digits[..len].copy_from_slice(&text[..len]);
    u64::from_be_bytes(digits)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn ids_are_stable_and_ranks_follow_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut dictionary, mut model) = (Dictionary::new(1), BTreeMap::new());
        for _ in 0..5000 {
            let mut text = "a".repeat(rng.usize(..32));
            text.extend((0..rng.usize(..5)).map(|_| ['\0', 'a', 'b', 'é'][rng.usize(..4)]));
            let id = dictionary.intern(&text);
            assert_eq!(dictionary.text(id), text);
            assert_eq!(*model.entry(text).or_insert(id), id);
        }
        let ranks = dictionary.ranks();
        assert!(model.values().map(|&id| ranks[id as usize]).eq(1..=model.len() as u32));
    }
}
