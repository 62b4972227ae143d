//! A hash index from 32-bit hashes to numbers, which grows a little at a time.
//!
//! It is open-addressed with linear probing. A slot is zero, or the hash above its number plus one.
//! A large index is many parts of one size, and it grows by splitting one part at a time, in turn.
//! The hash's top bits place a slot within its part, so growing reads no key and writes almost in
//! order.

use super::Memory;
use super::prefetch::prefetch;

/// The bits of a slot that hold its hash.
pub const HASH_BITS: u64 = !0 << 32;
/// Splitting a part takes under a millisecond.
const PART_SLOTS: usize = if cfg!(test) { 1 << 11 } else { 1 << 17 };
const SLOTS_MIN: usize = 16;
/// Parts are split while the fullest go from the first of these loads to the second, in sixteenths.
const SPLIT_LOADS: [usize; 2] = [9, 12];
/// Numbers past which it asks to be cut, well before they leave 32 bits.
const LEN_MAX: usize = 1 << 30;

#[derive(Default)]
pub struct Index {
    slots: Vec<u64>,
    /// A power of two, which is [`PART_SLOTS`] once there are two parts.
    part_slots: usize,
    parts: usize,
    part_mask: usize,
    /// It grows before it holds more.
    len_max: usize,
}

impl Index {
    /// `len` is how many numbers it holds.
    pub fn memory(&self, len: usize) -> Memory {
        let growth = (self.slots.capacity() / 4).max(2 * self.part_slots) * size_of::<u64>();
        Memory {
            held: self.slots.capacity() * size_of::<u64>(),
            growth: if len < LEN_MAX { growth } else { Memory::FULL },
        }
    }

    /// Forgets its `len` numbers. It keeps its room, and says so, unless they used little of it.
    pub fn clear(&mut self, len: usize) -> bool {
        let keeps_room = len > self.len_max / 4;
        if keeps_room {
            self.slots.fill(0)
        } else {
            *self = Self::default()
        }
        keeps_room
    }

    /// Makes room for `len` numbers in all. A place that was found before then is stale.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) {
        while len >= self.len_max {
            self.grow();
        }
    }

    /// Where the search for a hash starts. Its low bits give the part: one bit fewer of them, if
    /// that part has yet to be split off.
    #[inline(always)]
    pub fn home(&self, hash: u64) -> usize {
        let (hash, mask) = (hash >> 32, self.part_mask);
        let part = hash as usize & mask;
        let part = std::hint::select_unpredictable(part < self.parts, part, part & mask >> 1);
        part * PART_SLOTS + ((hash * self.part_slots as u64) >> 32) as usize
    }

    #[inline(always)]
    pub fn prefetch(&self, place: usize) {
        prefetch(&self.slots, place);
    }

    /// Searches from `place` for a number with this hash that `is_it`. If there is none, the error
    /// is the place for one.
    #[inline(always)]
    pub fn find(
        &self,
        mut place: usize,
        hash: u64,
        mut is_it: impl FnMut(usize) -> bool,
    ) -> Result<usize, usize> {
        loop {
            let slot = self.slots[place];
            let number = (slot as u32 as usize).checked_sub(1).ok_or(place)?;
            if slot & HASH_BITS == hash && is_it(number) {
                return Ok(number);
            }
            place = place & !(PART_SLOTS - 1) | (place + 1) & (self.part_slots - 1);
        }
    }

    /// Fills the place that a search has just given.
    #[inline(always)]
    pub fn insert(&mut self, place: usize, hash: u64, number: usize) {
        self.slots[place] = hash | (number as u64 + 1);
    }

    #[cold]
    fn grow(&mut self) {
        let is_split = self.part_slots == PART_SLOTS;
        let source = if is_split { self.parts - (1 << self.parts.ilog2()) } else { 0 };
        let source = &mut self.slots[source * PART_SLOTS..][..self.part_slots];
        let mut moving = source.to_vec();
        moving.retain(|&slot| slot != 0);
        source.fill(0);

        self.part_slots = (2 * self.part_slots).clamp(SLOTS_MIN, PART_SLOTS);
        self.parts = if is_split { self.parts + 1 } else { 1 };
        self.part_mask = self.parts.next_power_of_two() - 1;
        let len = self.parts * self.part_slots;
        assert!(len as u64 <= 1 << 32, "a table was not cut when its memory said so");
        if len > self.slots.capacity() {
            // Allocators remap a large block, and do not copy it.
            self.slots.reserve_exact((len - self.slots.len()).max(self.slots.len() / 4));
        }
        self.slots.resize(len, 0);
        for slot in moving {
            let (Ok(place) | Err(place)) = self.find(self.home(slot), 0, |_| false);
            self.slots[place] = slot;
        }

        let [first, last] = SPLIT_LOADS;
        let before = 1 << self.parts.ilog2();
        let sixteenths = first * before + (last - first) * (self.parts - before);
        self.len_max = sixteenths * self.part_slots / 16;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_is_found_again_and_no_growth_adds_more_than_a_part() {
        let mut rng = fastrand::Rng::with_seed(1);
        let hashes: Vec<u64> = (0..50_000).map(|_| rng.u64(..) & HASH_BITS).collect();
        let mut index = Index::default();
        for (number, &hash) in hashes.iter().enumerate() {
            let before = index.slots.len();
            index.reserve(number + 1);
            assert!(index.slots.len() <= before + PART_SLOTS);
            let place = index.find(index.home(hash), hash, |_| false).unwrap_err();
            index.insert(place, hash, number);
        }
        assert!(index.parts > 32);
        for (number, &hash) in hashes.iter().enumerate() {
            assert_eq!(index.find(index.home(hash), hash, |it| it == number), Ok(number));
        }
    }
}
