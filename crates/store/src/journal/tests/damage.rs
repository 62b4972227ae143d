//! Damage is named and can be skipped, and a tail is not mistaken for it.

use super::*;
use crate::journal::Lost;
use crate::journal::files::{log_path, starts};
use crate::journal::format::{BatchHeader, FileHeader};
use crate::read_all;

/// Three files, of three, three and one batch, with two entries a batch. A batch is 100 bytes.
fn seven_batches() -> Lane {
    let mut lane = Lane::new(1, Options { file_bytes: 300, reserve_bytes: 0 });
    for batch in 0..7 {
        lane.write_batch(&[&[batch; 26], &[batch + 100; 26]]);
    }
    assert_eq!(starts(&lane.disk, folder(), LANE).unwrap(), [0, 300, 600]);
    lane
}

fn salvage(lane: &Lane, from: u64) -> (Vec<Entry>, Vec<Lost>) {
    let mut reader = LaneReader::open(Arc::new(lane.disk.clone()), folder(), LANE, from).unwrap();
    let (mut entries, mut losses) = (Vec::new(), Vec::new());
    loop {
        match reader.next_entry() {
            Ok(Some((bytes, end))) => entries.push((bytes.to_vec(), end)),
            Ok(None) => return (entries, losses),
            Err(Error::Damaged { path, offset, .. }) => {
                assert!(reader.next_entry().is_err(), "damage is not skipped unasked");
                let lost = reader.skip_damage().unwrap();
                assert_eq!((&lost.path, lost.offset), (&path, offset));
                losses.push(lost);
            }
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn any_flipped_byte_costs_its_batch_alone_and_only_if_it_is_needed() {
    let mut lane = seven_batches();
    lane.appender.seal();
    lane.flush().unwrap();
    for position in 0..700 {
        let (start, batch) = (position / 300 * 300, position / 100 * 100);
        let path = log_path(folder(), LANE, start);
        lane.disk.flip_byte(&path, 40 + position - start).unwrap();
        for from in lane.entries.iter().map(|entry| entry.1).chain([0]) {
            let positions = batch.max(from)..batch + 100;
            let mut kept = lane.after(from);
            kept.retain(|entry| !positions.contains(&(entry.1 - 1)));
            let lost =
                Lost { path: path.clone(), offset: 40 + batch - start, bytes: 100, positions };
            let losses = if from < batch + 100 { vec![lost] } else { vec![] };
            assert_eq!(salvage(&lane, from), (kept, losses), "byte {position} from {from}");
        }
        lane.disk.flip_byte(&path, 40 + position - start).unwrap();
    }
}

#[test]
fn a_broken_file_header_is_named_but_loses_nothing() {
    let path = log_path(folder(), LANE, 300);
    for offset in 0..40 {
        let lane = seven_batches();
        lane.disk.flip_byte(&path, offset).unwrap();
        let lost = Lost { path: path.clone(), offset: 0, bytes: 40, positions: 300..300 };
        assert_eq!(salvage(&lane, 0), (lane.entries.clone(), vec![lost]));
        assert_eq!(lane.read(400).unwrap(), lane.after(400));
    }
}

#[test]
fn a_missing_emptied_or_misplaced_file_is_damage() {
    for (start, harm) in [0, 300].into_iter().flat_map(|start| [0, 1, 2].map(|n| (start, n))) {
        let lane = seven_batches();
        let path = log_path(folder(), LANE, start);
        let other = read_all(&lane.disk, &log_path(folder(), LANE, 600)).unwrap();
        match harm {
            0 => lane.disk.remove(&path).unwrap(),
            1 => drop(lane.disk.create(&path).unwrap()),
            _ => lane.disk.create(&path).unwrap().write_at(0, &other).unwrap(),
        }
        let (entries, losses) = salvage(&lane, 0);
        assert_eq!((entries.len(), losses.len()), (8, 1));
        assert_eq!(losses[0].positions, start..start + 300);
        assert!(matches!(lane.read(start + 100), Err(Error::Damaged { .. })));
        assert_eq!(lane.read(start + 300).unwrap(), lane.after(start + 300));
    }
}

#[test]
fn a_bad_last_batch_is_a_tail_even_if_an_entry_mimics_a_batch() {
    let mut lane = Lane::new(1, SMALL);
    lane.write_batch(&[b"kept"]);
    let (end, path) = (lane.appender.end(), log_path(folder(), LANE, 0));
    let mimic = BatchHeader { salt: 1, synced: end + 40, body_bytes: 0, body_checksum: 0 };
    let copy = read_all(&lane.disk, &path).unwrap();
    lane.write_batch(&[&mimic.encode(), &copy[..100]]);
    lane.disk.flip_byte(&path, 40 + end).unwrap();
    assert_eq!(lane.read(0).unwrap(), lane.entries[..1]);
}

#[test]
fn the_next_batch_is_found_at_any_distance() {
    for size in (16_320..16_360).chain([600_000]) {
        let mut lane = Lane::new(1, Options::default());
        lane.write_batch(&[&vec![1; size]]);
        lane.write_batch(&[b"next"]);
        lane.disk.flip_byte(&log_path(folder(), LANE, 0), 40).unwrap();
        assert_eq!(salvage(&lane, 0).0, lane.entries[1..]);
    }
}

#[test]
fn a_newer_version_is_not_damage() {
    let lane = seven_batches();
    let header = FileHeader { version: 2, lane: LANE, start: 0, salt: 1 };
    let file = lane.disk.create(&log_path(folder(), LANE, 0)).unwrap();
    file.write_at(0, &header.encode()).unwrap();
    assert!(matches!(lane.read(0), Err(Error::NewerVersion { version: 2, .. })));
}

/// Puts a file of one batch, with one entry, anywhere in a lane.
fn forge_file(lane: &Lane, start: u64) {
    let body = [&4_u64.to_le_bytes()[..], b"fake"].concat();
    let body_checksum = crc32fast::hash(&body);
    let batch = BatchHeader { salt: 1, synced: start, body_bytes: 12, body_checksum };
    let header = FileHeader { version: 1, lane: LANE, start, salt: 1 };
    let file = lane.disk.create(&log_path(folder(), LANE, start)).unwrap();
    file.write_at(0, &[&header.encode()[..], &batch.encode(), &body].concat()).unwrap();
}

#[test]
fn files_that_overlap_are_damage_and_give_no_position_twice() {
    let lane = seven_batches();
    forge_file(&lane, 110);
    let (entries, losses) = salvage(&lane, 0);
    assert!(!losses.is_empty() && entries.is_sorted_by(|a, b| a.1 < b.1));
}

#[test]
fn a_batch_past_the_last_position_is_no_batch() {
    let lane = seven_batches();
    forge_file(&lane, u64::MAX - 8);
    assert_eq!(salvage(&lane, 0).0, lane.entries);
}

#[test]
fn a_newest_file_that_is_cut_short_anywhere_is_damage() {
    let (lane, path) = (seven_batches(), log_path(folder(), LANE, 600));
    let whole = read_all(&lane.disk, &path).unwrap();
    for (len, from) in (0..40 + 100 + 32).flat_map(|len| [(len, 0), (len, 700)]) {
        lane.disk.create(&path).unwrap().write_at(0, &whole[..len]).unwrap();
        let (_, losses) = salvage(&lane, from);
        assert_eq!(losses.last().map(|lost| lost.positions.end), Some(u64::MAX), "at {len}");
    }
}
