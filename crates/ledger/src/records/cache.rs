//! Changed records, in several tables so that growing one is a short stall.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use hashbrown::HashTable;

use super::key::Key;

const SHARDS: usize = 64;
/// A slot, and its share of a table that is half empty at worst.
const SLOT_BYTES: usize = 2 * size_of::<Slot>();

/// A map from keys to bytes. An empty value stands for a removal.
pub struct Cache {
    shards: Box<[Shard; SHARDS]>,
    heap_bytes: usize,
}

#[derive(Default)]
struct Shard {
    slots: HashTable<Slot>,
    arena: Vec<u8>,
}

struct Slot {
    key: Key,
    start: usize,
    len: u32,
    room: u32,
}

impl Default for Cache {
    fn default() -> Self {
        Self { shards: Box::new(std::array::from_fn(|_| Shard::default())), heap_bytes: 0 }
    }
}

impl Cache {
    /// The next checkpoint most likely has as many changes as the last.
    pub fn with_room_for(keys: usize) -> Self {
        let shard = |_| Shard { slots: HashTable::with_capacity(keys / SHARDS), arena: Vec::new() };
        Self { shards: Box::new(std::array::from_fn(shard)), heap_bytes: 0 }
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&[u8]> {
        let hash = hash(key);
        let shard = &self.shards[shard_of(hash)];
        shard.slots.find(hash, |slot| slot.key == key).map(|slot| shard.value(slot))
    }

    pub fn put(&mut self, key: Key, value: &[u8]) {
        let key_hash = hash(key);
        let shard = &mut self.shards[shard_of(key_hash)];
        self.heap_bytes -= shard.heap_bytes();
        let entry = shard.slots.entry(key_hash, |slot| slot.key == key, |slot| hash(slot.key));
        let slot = entry.or_insert(Slot { key, start: 0, len: 0, room: 0 }).into_mut();
        slot.len = u32::try_from(value.len()).expect("no record nears 4 GiB");
        if slot.len <= slot.room {
            shard.arena[slot.start..][..value.len()].copy_from_slice(value);
        } else {
            // A record that grew once will grow again, and each move strands its old bytes.
            slot.room = slot.len.saturating_add(slot.room / 2);
            slot.start = shard.arena.len();
            shard.arena.extend_from_slice(value);
            shard.arena.resize(slot.start + slot.room as usize, 0);
        }
        self.heap_bytes += shard.heap_bytes();
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.slots.len()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &[u8])> {
        let shards = self.shards.iter();
        shards.flat_map(|shard| shard.slots.iter().map(|slot| (slot.key, shard.value(slot))))
    }

    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }
}

impl Shard {
    fn value(&self, slot: &Slot) -> &[u8] {
        &self.arena[slot.start..][..slot.len as usize]
    }

    fn heap_bytes(&self) -> usize {
        self.slots.len() * SLOT_BYTES + self.arena.capacity()
    }
}

/// It needs no seed: whatever a sender chose is already behind the ledger's secret hash.
#[inline]
fn hash(key: Key) -> u64 {
    FixedState::default().hash_one(key.0)
}

/// Bits that the table itself does not use.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}
