//! Numbers strings, so that a key is always a few words.

mod recent;

use std::hash::Hasher;

use bidtally_expr::{Decimal, Type, Value};
use foldhash::{SharedSeed, fast::FoldHasher};
use hashbrown::HashTable;

use super::Memory;
use super::prefetch::prefetch;
use recent::Recent;

/// Strings past which a dictionary asks to be cut, well before their ids leave 32 bits.
const STRINGS_MAX: usize = 1 << 30;

/// Strings, with ids from 1. The id 0 is what a NULL cell holds.
pub struct Dictionary {
    /// Each string's hash and id. Keeping the hash spares growth from reading the text.
    ids: HashTable<(u32, u32)>,
    text: String,
    ends: Vec<usize>,
    seed: u64,
    recent: Recent,
}

/// Spreads a stored hash over the bits that the table reads.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Dictionary {
    pub fn new(seed: u64) -> Self {
        let recent = Recent::new(seed);
        Self { ids: HashTable::new(), text: String::new(), ends: Vec::new(), seed, recent }
    }

    /// The id of the first `len` bytes of a text. It is quickest if more follows them.
    #[inline(always)]
    pub fn intern(&mut self, (onward, len): (&str, usize)) -> u64 {
        let key = recent::key_of(onward.as_bytes(), len);
        if let Some(id) = key.and_then(|key| self.recent.get(key)) {
            return id;
        }
        let known = self.ends.len();
        let id = self.find_or_add(&onward[..len]);
        // Many strings, such as users' ids, never come a second time.
        if let Some(key) = key.filter(|_| id as usize <= known) {
            self.recent.put(key, id, known);
        }
        id
    }

    #[inline(never)]
    fn find_or_add(&mut self, text: &str) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seed, SharedSeed::global_fixed());
        hasher.write(text.as_bytes());
        let hash = hasher.finish();
        let hash = (hash ^ hash >> 32) as u32;
        let is_it = |&(other, id): &(u32, u32)| other == hash && self.text(id.into()) == text;
        if let Some(&(_, id)) = self.ids.find(widen(hash), is_it) {
            return id.into();
        }
        self.text.push_str(text);
        self.ends.push(self.text.len());
        let id = u32::try_from(self.ends.len()).expect("tables are cut when their memory says so");
        self.ids.insert_unique(widen(hash), (hash, id), |&(hash, _)| widen(hash));
        id.into()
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
        let index = self.ids.allocation_size() + self.recent.heap_bytes();
        let strings = self.text.capacity() + self.ends.capacity() * size_of::<usize>();
        let is_full = self.ends.len() >= STRINGS_MAX;
        let growth = if is_full { Memory::FULL } else { strings.max(2 * index) };
        Memory { held: index + strings, growth }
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
            let onward = text.clone() + &"b".repeat(rng.usize(..40));
            let id = dictionary.intern((&onward, text.len()));
            assert_eq!(dictionary.text(id), text);
            assert_eq!(*model.entry(text).or_insert(id), id);
        }
        let ranks = dictionary.ranks();
        assert!(model.values().map(|&id| ranks[id as usize]).eq(1..=model.len() as u32));
    }
}
