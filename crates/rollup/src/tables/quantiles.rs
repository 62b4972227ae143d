//! The values of one `approx_quantile` while they are counted.
//!
//! A row's words are slots of 16 bits. The first says how many values the row has, and the others
//! hold their buckets, so a key with few values allocates nothing. A row that outgrows its slots
//! has [`MOVED`] in its first word, and the index of a [`Tally`] in its second.

use super::Memory;
use crate::quantiles::{Bucket, Quantiles, counted, put_counts};

pub const WORDS: usize = 3;
const SLOTS_PER_WORD: usize = 4;
const VALUES_IN_ROW_MAX: usize = WORDS * SLOTS_PER_WORD - 1;
const MOVED: u64 = u64::MAX;
/// A tally takes at least this many values between two sorts.
const RECENT_MIN: usize = 256;

/// The tallies of the rows that have outgrown their slots.
#[derive(Default)]
pub struct Tallies {
    list: Vec<Tally>,
    heap_bytes: usize,
}

/// Values are appended, and sorted into the sketch in bulk, which is quicker than a search for each.
#[derive(Clone, Default)]
struct Tally {
    recent: Vec<Bucket>,
    sketch: Quantiles,
}

impl Tally {
    fn heap_bytes(&self) -> usize {
        self.recent.capacity() * size_of::<Bucket>() + self.sketch.heap_bytes()
    }

    fn sort_recent(&mut self) {
        self.recent.sort_unstable();
        self.sketch.add_sorted(&self.recent);
        self.recent.clear();
    }
}

impl Tallies {
    /// Adds a value to the row whose words are `state`.
    #[inline]
    pub fn insert(&mut self, state: &mut [u64], bucket: Bucket) {
        let slot = usize::from(state[0] as u16) + 1;
        if slot <= VALUES_IN_ROW_MAX {
            state[0] += 1;
            state[slot / SLOTS_PER_WORD] |=
                u64::from(bucket as u16) << (slot % SLOTS_PER_WORD * 16);
            return;
        }
        if state[0] != MOVED {
            self.move_out(state);
        }
        let tally = &mut self.list[state[1] as usize];
        if tally.recent.len() == tally.recent.capacity() {
            self.heap_bytes -= tally.heap_bytes();
            // A sort also passes over the sketch, so a larger sketch waits for more values.
            if tally.recent.len() >= RECENT_MIN.max(2 * tally.sketch.bucket_count()) {
                tally.sort_recent();
            }
            tally.recent.reserve(1);
            self.heap_bytes += tally.heap_bytes();
        }
        tally.recent.push(bucket);
    }

    fn move_out(&mut self, state: &mut [u64]) {
        let mut tally = Tally { recent: Vec::with_capacity(RECENT_MIN / 8), ..Tally::default() };
        tally.recent.extend(slots_of(state));
        self.heap_bytes += tally.heap_bytes();
        (state[0], state[1]) = (MOVED, self.list.len() as u64);
        self.list.push(tally);
    }

    /// Appends the stored form of a row's values, with each count multiplied by `sign`.
    pub fn put(&self, state: &[u64], sign: i64, out: &mut Vec<u8>) {
        if state[0] == MOVED {
            let mut tally = self.list[state[1] as usize].clone();
            tally.sort_recent();
            return tally.sketch.put(sign, out);
        }
        let buckets = &mut slots_of(state)[..usize::from(state[0] as u16)];
        buckets.sort_unstable();
        put_counts(out, counted(buckets), sign);
    }

    pub fn memory(&self) -> Memory {
        /// What an allocator adds to a tally's two allocations.
        const OVERHEAD_BYTES: usize = 32;
        let list = self.list.capacity() * size_of::<Tally>();
        Memory { held: list + self.heap_bytes + self.list.len() * OVERHEAD_BYTES, growth: list }
    }
}

/// The slots of a row that hold buckets, or will.
fn slots_of(state: &[u64]) -> [Bucket; VALUES_IN_ROW_MAX] {
    std::array::from_fn(|index| {
        let slot = index + 1;
        (state[slot / SLOTS_PER_WORD] >> (slot % SLOTS_PER_WORD * 16)) as Bucket
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_stores_all_its_values_and_memory_follows_its_buckets() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in (0..14).chain([32, 33, 256, 257, 100_000]) {
            let (mut tallies, mut state) = (Tallies::default(), [0; WORDS]);
            let mut buckets: Vec<Bucket> = (0..count).map(|_| rng.i16(-500..500)).collect();
            buckets.iter().for_each(|&bucket| tallies.insert(&mut state, bucket));
            let (mut stored, mut expected) = (Vec::new(), Vec::new());
            tallies.put(&state, -1, &mut stored);
            buckets.sort_unstable();
            put_counts(&mut expected, counted(&buckets), -1);
            assert!(stored == expected, "{count} values");

            assert_eq!(
                tallies.heap_bytes,
                tallies.list.iter().map(Tally::heap_bytes).sum::<usize>()
            );
            assert_eq!(tallies.memory().held == 0, count <= VALUES_IN_ROW_MAX);
            assert!(tallies.memory().held < 24_000);
        }
    }
}
