//! Reserving room, and the appender's rules for batches.

use std::io::ErrorKind;

use super::*;

#[test]
fn a_full_disk_refuses_entries_and_recovers() {
    let mut lane = Lane::new(1, SMALL);
    assert_eq!(lane.disk.operations(), 0);
    lane.disk.set_capacity(Some(0));
    assert!(!lane.offer(b"first"));
    assert_eq!(lane.flush().unwrap(), Some(ErrorKind::StorageFull));
    assert!(lane.disk.files().is_empty());

    for _ in 0..10 {
        lane.disk.set_capacity(None);
        lane.write_batch(&[b"fits"]);
        lane.disk.set_capacity(Some(0));
        while lane.offer(b"x") {
            lane.flush().unwrap();
        }
        lane.appender.seal();
        assert_eq!(lane.flush().unwrap(), Some(ErrorKind::StorageFull));
    }
    lane.disk.power_loss();
    assert!(lane.entries.len() > 100);
    assert_eq!(lane.read(0).unwrap(), lane.entries);
}

#[test]
fn room_keeps_ahead_of_steady_traffic_with_one_write_and_sync_a_batch() {
    let mut lane = Lane::new(1, Options::default());
    lane.write_batch(&[b"first"]);
    let before = lane.disk.operations();
    for _ in 0..100 {
        assert!(lane.offer(&[1; 100_000]));
        lane.flush().unwrap();
    }
    let top_ups = 4;
    assert_eq!(lane.disk.operations() - before, 200 + 2 * top_ups);
}

#[test]
fn entries_and_batches_may_be_larger_than_the_reserve_and_the_read_window() {
    let mut lane = Lane::new(1, SMALL);
    lane.write_batch(&[&[1; 700_000], b"", &[2; 200_000], &[3; 200_000]]);
    assert_eq!(lane.read(0).unwrap(), lane.entries);
    assert!(!lane.appender.has_room(usize::MAX));
}

#[test]
fn one_batch_is_out_at_a_time_and_one_seal_is_enough() {
    let mut lane = Lane::new(1, SMALL);
    lane.appender.seal();
    assert!(lane.appender.take_batch().is_none());
    lane.write_batch(&[b"a"]);

    lane.offer(b"b");
    let batch = lane.appender.take_batch().unwrap();
    lane.offer(b"c");
    assert!(lane.appender.take_batch().is_none());
    lane.appender.finish_batch(lane.writer.write(batch).unwrap());
    assert_eq!(lane.appender.synced(), lane.entries[1].1);
    assert_eq!(lane.appender.unsynced_bytes(), 41);

    lane.appender.seal();
    lane.flush().unwrap();
    assert_eq!(lane.appender.synced(), lane.entries[2].1 + 32);
    lane.appender.seal();
    assert!(lane.appender.take_batch().is_none());
}

#[test]
fn a_lane_is_never_written_twice() {
    let mut lane = Lane::new(1, SMALL);
    lane.write_batch(&[b"kept"]);
    (lane.appender, lane.writer) = create(Arc::new(lane.disk.clone()), folder(), LANE, SMALL, 2);
    assert!(!lane.offer(b"new"));
    assert_eq!(lane.flush().unwrap(), Some(ErrorKind::AlreadyExists));
    assert_eq!(lane.read(0).unwrap(), lane.entries);
}
