//! A hash table from words other than zero to their counts, which grows a little at a time.
//!
//! A word lies beside its count, so adding one touches one cache line. A large table is many
//! parts of one huge page each, and it grows by splitting one part at a time, in turn. No growth
//! therefore takes longer than a part does, or needs more memory.

use super::Memory;
use super::prefetch::prefetch;
use super::words::{BATCH_KEYS_MAX, MIXER, fold};

const SLOTS: usize = 4;
const BUCKETS_MIN: usize = 16;
const PART_BITS: u32 = if cfg!(test) { 11 } else { 15 };
const PART_BUCKETS: usize = 1 << PART_BITS;
/// Parts are split while the fullest go from the first of these loads to the second, in sixteenths.
const SPLIT_LOADS: [usize; 2] = [10, 13];
/// Words past which it asks to be cut, well before their places leave 32 bits.
const WORDS_MAX: usize = 1 << 30;

const _: () = assert!(BATCH_KEYS_MAX <= 1 << u8::BITS);

/// One cache line. Words fill it from the front, and a full one overflows into the next.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    words: [u64; SLOTS],
    counts: [u64; SLOTS],
}

/// A word and its count.
pub type Entry = (u64, u64);

/// A part's number, above the bucket's within it.
type Place = u32;

pub struct Buckets {
    /// All of one length, which is [`PART_BUCKETS`] once there are two.
    parts: Vec<Vec<Bucket>>,
    /// The part that was last split. Fresh pages cost far more than clearing it does.
    spare: Vec<Bucket>,
    part_buckets: usize,
    len: usize,
    /// It grows before it holds more.
    len_max: usize,
    seed: u64,
}

impl Buckets {
    pub fn new(seed: u64) -> Self {
        let seed = fold(seed ^ 0x4528_21e6_38d0_1377, MIXER);
        Self { parts: Vec::new(), spare: Vec::new(), part_buckets: 0, len: 0, len_max: 0, seed }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Empties it, and keeps its room if that was well used.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.len) > self.len_max / 4 {
            self.parts.iter_mut().for_each(|part| part.fill(Bucket::default()));
        } else {
            *self = Self { seed: self.seed, ..Self::new(0) };
        }
    }

    pub fn memory(&self) -> Memory {
        let part_bytes = self.part_buckets * size_of::<Bucket>();
        let growth = if self.len < WORDS_MAX { 2 * part_bytes } else { Memory::FULL };
        Memory { held: self.parts.len() * part_bytes + size_of_val(&self.spare[..]), growth }
    }

    /// Counts each of at most [`BATCH_KEYS_MAX`] words once.
    #[inline(never)]
    pub fn add_all(&mut self, words: &[u64]) {
        while self.len + words.len() > self.len_max {
            self.grow();
        }
        let mut homes = [0; BATCH_KEYS_MAX];
        let home_of = self.placer();
        for (home, &word) in homes.iter_mut().zip(words) {
            *home = home_of(word);
            let (part, bucket) = split(*home);
            prefetch(&self.parts[part], bucket);
        }
        // Short loops let the processor work on more words at once.
        let mut slots = [0; BATCH_KEYS_MAX];
        for ((slot, &home), &word) in slots.iter_mut().zip(&homes).zip(words) {
            let (part, place) = split(home);
            let bucket = &self.parts[part][place];
            // No branch, as nothing predicts which slot it is.
            let is_at = |slot: usize| u8::from(bucket.words[slot] == word);
            *slot = is_at(0) + 2 * is_at(1) + 3 * is_at(2) + 4 * is_at(3);
        }
        // A word that is not at home may be in the next bucket, which is fetched meanwhile.
        let (mut missed, mut misses) = ([0_u8; BATCH_KEYS_MAX], 0);
        for (index, (&slot, &home)) in slots.iter().zip(&homes[..words.len()]).enumerate() {
            let (part, place) = split(home);
            let part = &mut self.parts[part];
            if let Some(count) = part[place].counts.get_mut(usize::from(slot).wrapping_sub(1)) {
                *count += 1;
            } else {
                prefetch(part, place + usize::from(part[place].words[SLOTS - 1] != 0));
                (missed[misses], misses) = (index as u8, misses + 1);
            }
        }
        for index in missed[..misses].iter().map(|&index| usize::from(index)) {
            let (part, place) = split(homes[index]);
            self.len += usize::from(add(&mut self.parts[part], place, (words[index], 1)));
        }
    }

    /// Visits the entries in no order, some at a time.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(&[Entry])) {
        self.parts.iter().for_each(|part| for_each_in(part, &mut visit));
    }

    /// The hash's top bits give the bucket, so growing writes almost in order. Lower ones give the
    /// part: one bit fewer of them, if that part has yet to be split off.
    #[inline(always)]
    fn placer(&self) -> impl Fn(u64) -> Place + use<> {
        let (seed, buckets, parts) = (self.seed, self.part_buckets as u64, self.parts.len() as u32);
        let mask = parts.next_power_of_two() - 1;
        move |word| {
            let hash = fold(word ^ seed, MIXER).wrapping_mul(MIXER) >> 32;
            let part = hash as u32 & mask;
            let part = std::hint::select_unpredictable(part < parts, part, part & mask >> 1);
            part << PART_BITS | ((hash * buckets) >> 32) as u32
        }
    }

    #[cold]
    fn grow(&mut self) {
        let is_split = self.part_buckets == PART_BUCKETS;
        self.part_buckets = (2 * self.part_buckets).clamp(BUCKETS_MIN, PART_BUCKETS);
        let empty = || vec![Bucket::default(); self.part_buckets];
        let source = if is_split { self.parts.len() - (1 << self.parts.len().ilog2()) } else { 0 };
        if is_split || self.parts.is_empty() {
            self.parts.push(empty());
        }
        self.spare.fill(Bucket::default());
        let cleared = if self.spare.is_empty() { empty() } else { std::mem::take(&mut self.spare) };
        let (old, home_of) = (std::mem::replace(&mut self.parts[source], cleared), self.placer());
        for_each_in(&old, |entries| {
            for &entry in entries {
                let (part, place) = split(home_of(entry.0));
                add(&mut self.parts[part], place, entry);
            }
        });
        if is_split {
            self.spare = old;
        }

        let [first, last] = SPLIT_LOADS;
        let before = 1 << self.parts.len().ilog2();
        let sixteenths = first * before + (last - first) * (self.parts.len() - before);
        self.len_max = sixteenths * self.part_buckets * SLOTS / 16;
    }
}

#[inline(always)]
fn split(place: Place) -> (usize, usize) {
    ((place >> PART_BITS) as usize, place as usize % PART_BUCKETS)
}

/// Says whether the word is new. A seeded hash spreads words so evenly that no part fills.
#[inline(always)]
fn add(part: &mut [Bucket], mut place: usize, (word, count): Entry) -> bool {
    loop {
        let bucket = &mut part[place];
        let is_other = |slot| u32::from((bucket.words[slot] != word) & (bucket.words[slot] != 0));
        let others = is_other(0) | is_other(1) << 1 | is_other(2) << 2 | is_other(3) << 3;
        let slot = others.trailing_ones() as usize;
        if slot < SLOTS {
            bucket.counts[slot] += count;
            return std::mem::replace(&mut bucket.words[slot], word) == 0;
        }
        place = (place + 1) & (part.len() - 1);
    }
}

#[inline(always)]
fn for_each_in(part: &[Bucket], mut visit: impl FnMut(&[Entry])) {
    // Gathering them takes no branch on whether a slot is used, which nothing predicts.
    let mut entries = [(0, 0); BATCH_KEYS_MAX];
    for some in part.chunks(BATCH_KEYS_MAX / SLOTS) {
        let mut len = 0;
        for Bucket { words, counts } in some {
            for slot in 0..SLOTS {
                entries[len + slot] = (words[slot], counts[slot]);
            }
            len += words.iter().filter(|&&word| word != 0).count();
        }
        visit(&entries[..len]);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_counts_as_a_map_does_through_many_splits() {
        for (seed, step) in [(1, 1), (2, 1 << 40), (3, 1_000_003)] {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut table, mut model) = (Buckets::new(seed), BTreeMap::new());
            while model.len() < 60_000 {
                let word = |_| rng.u64(1..model.len() as u64 + 100) * step;
                let words: Vec<u64> = (0..BATCH_KEYS_MAX).map(word).collect();
                let held = table.memory().held;
                table.add_all(&words);
                words.iter().for_each(|&word| *model.entry(word).or_insert(0) += 1);
                assert_eq!(table.len(), model.len());
                assert!(table.memory().held - held <= 2 * PART_BUCKETS * size_of::<Bucket>());
            }
            let mut entries = Vec::new();
            table.for_each(|some| entries.extend_from_slice(some));
            entries.sort_unstable();
            assert!(entries.into_iter().eq(model) && table.parts.len() > 8);
        }
    }
}
