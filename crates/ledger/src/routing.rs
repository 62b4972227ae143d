//! The hash that spreads keys over partitions, and accounts over shards.

use xxhash_rust::xxh3::xxh3_64;

/// The partition of an account's id, or of a row's encoded key. It is part of the stored format.
///
/// ```
/// assert!(bidtally_ledger::routing::partition_of(b"acme", 16) < 16);
/// ```
pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    partition_of_hash(routing_hash(key), partitions)
}

/// The part of a key that chooses its partition.
pub fn routing_hash(key: &[u8]) -> u32 {
    (xxh3_64(key) >> 32) as u32
}

/// As [`partition_of`], from the key's [`routing_hash`].
pub fn partition_of_hash(hash: u32, partitions: u32) -> u32 {
    ((u64::from(hash) * u64::from(partitions)) >> 32) as u32
}
