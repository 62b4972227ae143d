//! Copies of a lane that is still being written.

use super::*;
use crate::journal::{extents, trim, whole_lane};

fn put(disk: &SimDisk, path: &Path, bytes: &[u8]) {
    disk.create_folder(folder()).unwrap();
    disk.create(path).unwrap().write_at(0, bytes).unwrap();
}

#[test]
fn a_backup_of_a_lane_ends_where_it_was_synced_whatever_follows() {
    for batches in 1..30 {
        let mut lane = Lane::new(batches as u64, SMALL);
        (0..batches).for_each(|_| lane.write_batch(&[&[1; 200], &[2; 100]]));
        let (from, end) = (lane.entries[batches - 1].1, lane.appender.synced());
        let expected = lane.after(from);
        (0..10).for_each(|_| lane.write_batch(&[&[3; 300]]));
        let extents = extents(&lane.disk, folder(), LANE, from..end).unwrap();
        trim(&lane.disk, folder(), LANE, lane.appender.synced()).unwrap();

        let copy = SimDisk::new(0);
        for extent in extents {
            let mut bytes = vec![0; extent.len as usize];
            assert_eq!(extent.file.read_at(0, &mut bytes).unwrap(), bytes.len());
            put(&copy, &extent.path, &[bytes, extent.ending].concat());
        }
        assert_eq!(read(Arc::new(copy), folder(), from).unwrap(), expected);
    }
}

#[test]
fn damage_to_the_last_entry_of_a_backup_is_not_taken_for_a_torn_write() {
    let (path, mut bytes) = whole_lane(folder(), LANE, &[b"one", b"two"], 7);
    let disk = SimDisk::new(0);
    put(&disk, &path, &bytes);
    let entries = read(Arc::new(disk.clone()), folder(), 0).unwrap();
    assert_eq!(entries, [(b"one".to_vec(), 43), (b"two".to_vec(), 86)]);

    bytes[40 + 85] ^= 1;
    put(&disk, &path, &bytes);
    assert!(matches!(read(Arc::new(disk), folder(), 0), Err(Error::Damaged { .. })));
}
