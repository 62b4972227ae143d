//! Many keys, with indexes in memory and on disk.

use std::sync::Arc;

use bidtally_decode::Counts;
use bidtally_store::SimDisk;

use super::*;
use crate::folder::Folder;

fn open(disk: &SimDisk, generation: u64, index_bytes_max: usize) -> Keys {
    let files = Folder { disk: Arc::new(disk.clone()), root: "data".into() }.keys(generation);
    files.create_folder().unwrap();
    Keys::new(files, 7, index_bytes_max)
}

fn record(keys: &Keys, number: u64) -> KeyRecord {
    let counts = Counts { accepted: number, ..Counts::default() };
    KeyRecord::new(keys.hash("views", &number.to_le_bytes()), &counts)
}

fn index_bytes(keys: &Keys) -> usize {
    keys.slices().iter().map(|slice| slice.index.memory_bytes()).sum()
}

#[test]
fn every_stored_key_is_found_within_any_memory_limit() {
    const KEYS: u64 = 60_000;
    for index_bytes_max in [64 << 10, 64 << 20] {
        let disk = SimDisk::new(1);
        let keys = open(&disk, 1, index_bytes_max);
        for first in (0..KEYS).step_by(3000) {
            let mut records: Vec<_> = (first..first + 3000).map(|n| record(&keys, n)).collect();
            for &record in &records {
                assert_eq!(keys.claim(record.key, Reads::MayWait).unwrap(), Claim::New);
                keys.confirm(record);
            }
            keys.store(&mut records, 0).unwrap();
            assert!(index_bytes(&keys) <= index_bytes_max);
            assert!(keys.recent.iter().all(|shard| lock(shard).is_empty()));
        }
        disk.power_loss();
        let reopened = open(&disk, 2, index_bytes_max);
        keys.stored().iter().for_each(|file| reopened.load(file).unwrap());
        assert!(index_bytes(&reopened) <= index_bytes_max);
        for number in 0..2 * KEYS {
            let record = record(&reopened, number);
            let expected = if number < KEYS { Claim::Seen(record) } else { Claim::New };
            assert_eq!(reopened.claim(record.key, Reads::OnlyCached).unwrap(), expected);
        }
    }
}

#[test]
fn a_slice_is_forgotten_once_ten_million_keys_are_newer() {
    let keys = open(&SimDisk::new(1), 1, 1 << 20);
    for (number, running_ms) in [(0, 0), (1, SLICE_MS)] {
        keys.store(&mut vec![record(&keys, number)], running_ms).unwrap();
    }
    for (newer_keys, slices_left) in [(KEYS_KEPT - 1, 2), (KEYS_KEPT, 1)] {
        keys.slices_mut()[1].stored.keys = newer_keys as u32;
        keys.expire(SLICE_MS);
        assert_eq!(keys.stored().len(), slices_left);
    }
}
