//! Short strings that were lately looked up, each beside its id.
//!
//! A hit reads one cache line and takes no branch on the string's length. A search of the
//! dictionary reads four lines, each found through the one before.

use super::super::words::{MIXER, fold};

/// What fits in an entry beside the length and the id.
const TEXT_BYTES_MAX: usize = 27;
const ENTRIES_MAX: usize = 16 << 10;
const ENTRIES_PER_STRING: usize = 4;

/// The text and then zeros, and in its 28th byte the length plus one. So none is all zeros.
pub type Key = [u64; 4];

/// A key, with the id in its last 32 bits.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Entry(Key);

/// Each string has one place, and pushes out whatever was there.
pub struct Recent {
    entries: Vec<Entry>,
    seed: u64,
}

/// The key of the first `len` bytes, unless they are too many or too near the end.
#[inline(always)]
pub fn key_of(onward: &[u8], len: usize) -> Option<Key> {
    const MASKS: [[u8; 32]; 2] = [[0xff; 32], [0; 32]];
    let bytes: &[u8; 32] = onward.first_chunk().filter(|_| len <= TEXT_BYTES_MAX)?;
    let masks = &MASKS.as_flattened()[32 - len..][..32];
    let word = |bytes: &[u8], index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
    let [a, b, c, d] = std::array::from_fn(|index| word(bytes, index) & word(masks, index));
    Some([a, b, c, d | (len as u64 + 1) << 24])
}

impl Recent {
    pub fn new(seed: u64) -> Self {
        Self { entries: Vec::new(), seed: fold(seed ^ 0xa409_3822_299f_31d0, MIXER) }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }

    #[inline(always)]
    fn place(&self, [a, b, c, d]: Key) -> usize {
        let hash = fold(a ^ self.seed, b ^ MIXER) ^ fold(c ^ self.seed, d ^ MIXER);
        (((hash.wrapping_mul(MIXER) >> 32) * self.entries.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    pub fn get(&self, key: Key) -> Option<u64> {
        let Entry([a, b, c, d]) = *self.entries.get(self.place(key))?;
        let differences = (a ^ key[0]) | (b ^ key[1]) | (c ^ key[2]) | (d ^ key[3]) << 32;
        (differences == 0).then_some(d >> 32)
    }

    /// `strings` is how many the dictionary has.
    #[inline(never)]
    pub fn put(&mut self, key @ [a, b, c, d]: Key, id: u64, strings: usize) {
        let wanted = (ENTRIES_PER_STRING * strings).min(ENTRIES_MAX);
        if self.entries.len() < wanted {
            self.entries = vec![Entry::default(); wanted.next_power_of_two()];
        }
        let place = self.place(key);
        self.entries[place] = Entry([a, b, c, d | id << 32]);
    }
}
