//! Random work on a failing disk, and then a crash.

use std::io;

use fastrand::Rng;

use super::*;
use crate::journal::{lanes, remove, trim};

/// Works until an error or the last step. `covered` is how far the lane may have been trimmed.
fn work(lane: &mut Lane, rng: &mut Rng, covered: &mut u64) -> io::Result<()> {
    let mut out = None;
    for _ in 0..300 {
        match rng.usize(..20) {
            0..10 => {
                let size_max = [10, 300, 300, 3000][rng.usize(..4)];
                let mut bytes = vec![0; rng.usize(..size_max)];
                rng.fill(&mut bytes);
                lane.offer(&bytes);
            }
            10..18 => match out.take() {
                None => out = lane.appender.take_batch(),
                Some(batch) => lane.appender.finish_batch(lane.writer.write(batch)?),
            },
            18 => lane.appender.seal(),
            _ => {
                let ends = lane.after(*covered).into_iter().map(|entry| entry.1);
                let synced: Vec<_> = ends.filter(|&end| end <= lane.appender.synced()).collect();
                *covered = rng.choice(synced).unwrap_or(*covered);
                // A failed trim only leaves more behind.
                let _ = trim(&lane.disk, folder(), LANE, *covered);
            }
        }
    }
    Ok(())
}

/// Whether exactly the synced entries, and perhaps the next few, came back in order.
fn survives(seed: u64, skipped_syncs: Option<&str>) -> bool {
    let (mut lane, mut rng) = (Lane::new(seed, SMALL), Rng::with_seed(seed));
    lane.disk.skip_syncs(skipped_syncs);
    lane.disk.die_after(rng.u64(..400));
    lane.disk.fail_writes([0.0, 0.02][rng.usize(..2)]);
    lane.disk.fail_syncs([0.0, 0.02][rng.usize(..2)]);
    lane.disk.set_capacity(rng.bool().then(|| rng.u64(2000..12_000)));
    let mut covered = 0;
    if let Err(error) = work(&mut lane, &mut rng, &mut covered) {
        assert_ne!(error.kind(), io::ErrorKind::StorageFull, "seed {seed} lost promised room");
    }

    let is_whole = |from| {
        let expected = lane.after(from);
        let synced = expected.iter().filter(|entry| entry.1 <= lane.appender.synced()).count();
        lane.read(from).is_ok_and(|found| expected.starts_with(&found) && found.len() >= synced)
    };
    lane.disk.kill();
    let after_kill = is_whole(covered);
    lane.disk.power_loss();
    let later = rng.choice(lane.after(covered)).map_or(covered, |entry| entry.1);
    after_kill && is_whole(covered) && is_whole(later) && is_whole(lane.appender.end())
}

#[test]
fn every_synced_entry_survives() {
    for seed in 0..2000 {
        assert!(survives(seed, None), "seed {seed}");
    }
}

#[test]
fn a_removed_sync_is_caught() {
    assert!((0..20).any(|seed| !survives(seed, Some(".log"))));
}

#[test]
fn trim_keeps_what_is_not_covered_and_the_newest_file() {
    let mut lane = Lane::new(1, SMALL);
    for _ in 0..10 {
        lane.write_batch(&[&[7; 1000]]);
    }
    assert_eq!(lane.disk.files().len(), 6);
    for (entry, files) in [(0, 6), (1, 5), (4, 4), (9, 1)] {
        let covered = lane.entries[entry].1;
        trim(&lane.disk, folder(), LANE, covered).unwrap();
        assert_eq!(lane.disk.files().len(), files);
        assert_eq!(lane.read(covered).unwrap(), lane.after(covered));
    }
    trim(&lane.disk, folder(), LANE, u64::MAX).unwrap();
    assert_eq!(lane.disk.files().len(), 1);
}

#[test]
fn a_lane_keeps_a_file_if_it_is_trimmed_while_its_next_is_being_named() {
    let mut trimmed = 0;
    for (seed, operations) in (0..40).flat_map(|seed| (0..12).map(move |count| (seed, count))) {
        let mut lane = Lane::new(seed, SMALL);
        lane.write_batch(&[&[7; 1700]]);
        assert!(lane.offer(&[7; 400]));
        lane.disk.die_after(operations);
        let _ = lane.flush();
        lane.disk.kill();
        let first = lane.disk.files().remove(0);
        trim(&lane.disk, folder(), LANE, lane.appender.end()).unwrap();
        trimmed += usize::from(!lane.disk.files().contains(&first));
        lane.disk.power_loss();
        assert_eq!(lanes(&lane.disk, folder()).unwrap(), [LANE], "seed {seed}, {operations}");
    }
    assert!(trimmed > 40, "{trimmed}");
}

#[test]
fn a_removed_lane_stays_removed_and_others_stay() {
    for seed in 0..20 {
        let mut lane = Lane::new(seed, SMALL);
        assert_eq!(lanes(&lane.disk, folder()).unwrap(), [0_u64; 0]);
        lane.write_batch(&[&[7; 3000]]);
        for name in ["0000000000000001-next.tmp", "2a-0.log", "notes"] {
            lane.disk.create(&folder().join(name)).unwrap();
        }
        assert_eq!(lanes(&lane.disk, folder()).unwrap(), [1, LANE]);
        remove(&lane.disk, folder(), LANE).unwrap();
        lane.disk.power_loss();
        assert_eq!(lanes(&lane.disk, folder()).unwrap(), [1]);
        remove(&lane.disk, folder(), 1).unwrap();
        assert_eq!(lane.disk.list(folder()).unwrap(), ["2a-0.log", "notes"]);
    }
}
