//! Damaged bytes give an error, never a panic or a wrong total.

use fastrand::Rng;

use super::*;
use crate::SectionReader;

fn plan() -> Arc<Plan> {
    plan_of(
        "streams.s.fields = { id = 'uint' }
         rollups.r = { stream = 's', keys = ['id'] }
         rollups.other = { stream = 's', keys = ['id'] }",
    )
}

fn segment_with(plan: &Arc<Plan>, keys: u64) -> (Vec<u8>, Vec<Section>) {
    segment_of(&count_records(plan, (0..keys).map(|id| (0, [Value::Uint(id)]))))
}

fn assert_invalid<T>(result: io::Result<T>) {
    assert_eq!(result.err().map(|error| error.kind()), Some(io::ErrorKind::InvalidData));
}

fn assert_refused(rollup: &Rollup, good: &[u8], bad: &[u8]) {
    assert_invalid(merged(rollup, 0, vec![good, bad]));
    let mut totals = totals_of(rollup, &[bad]);
    while let Ok(row) = totals.next_row() {
        assert!(row.is_some(), "damage went unnoticed");
    }
    assert_invalid(totals.next_row());
}

#[test]
fn every_flipped_bit_and_every_truncation_is_noticed() {
    let plan = plan();
    let (segment, sections) = segment_with(&plan, 5);
    let good = bytes_of(&segment, &sections[0]);
    for bit in 0..segment.len() * 8 {
        let mut bad = segment.clone();
        bad[bit / 8] ^= 1 << (bit % 8);
        let holds_bit = |at: &Section| (at.offset..at.offset + at.len).contains(&(bit as u64 / 8));
        match sections.iter().position(holds_bit) {
            Some(n) => {
                let good = bytes_of(&segment, &sections[n]);
                assert_refused(&plan.rollups[n], good, bytes_of(&bad, &sections[n]));
            }
            None => assert_invalid(index_of(&bad)),
        }
    }
    (0..segment.len()).for_each(|len| assert_invalid(index_of(&segment[..len])));
    assert_invalid(index_of(&[&segment[..20], &segment[21..]].concat()));
    (0..good.len()).for_each(|len| assert_refused(&plan.rollups[0], good, &good[..len]));
    assert_refused(&plan.rollups[0], good, &[good, good].concat());
}

#[test]
fn a_lost_repeated_or_moved_block_is_noticed() {
    let plan = plan();
    let (segment, sections) = segment_with(&plan, 22_000);
    let good = bytes_of(&segment, &sections[0]);
    let (head, mut rest) = good.split_at(20);
    let mut blocks = Vec::new();
    while let Some(&len) = rest.first_chunk() {
        let len = (u32::from_le_bytes(len) & !(1 << 31)) as usize;
        blocks.push(rest.split_off(..8 + len).unwrap());
    }
    let joined = |order: &[usize]| {
        order.iter().fold(head.to_vec(), |bytes, &block| [&bytes, blocks[block]].concat())
    };
    assert!(joined(&[0, 1, 2, 3]) == good);
    for order in [&[0, 1, 2][..], &[0, 1, 3], &[1, 2, 3], &[0, 2, 1, 3], &[0, 1, 1, 2, 3]] {
        assert_refused(&plan.rollups[0], good, &joined(order));
    }
}

#[test]
fn a_section_of_another_rollup_or_window_is_refused() {
    let plan = plan();
    let (segment, sections) = segment_with(&plan, 5);
    let (ours, theirs) = (bytes_of(&segment, &sections[0]), bytes_of(&segment, &sections[1]));
    assert_refused(&plan.rollups[0], ours, theirs);
    assert_invalid(merged(&plan.rollups[0], 1, vec![ours]));
}

#[test]
fn nonsense_under_a_good_checksum_never_panics() {
    let plan = plan_of(golden::CONFIG);
    let (segment, sections) = segment_of(&golden::tables(&plan));
    let (rollup, good) = (&plan.rollups[0], bytes_of(&segment, &sections[0]));
    let mut rng = Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut bad = good.to_vec();
        for _ in 0..rng.usize(1..4) {
            bad[rng.usize(28..good.len())] = rng.u8(..) >> rng.u8(..4);
        }
        let checksum = crc32fast::hash(&[&bad[..24], &bad[28..]].concat());
        bad[24..28].copy_from_slice(&checksum.to_le_bytes());
        let merging = merged(rollup, sections[0].window, vec![good, &bad]).err();
        for error in merging.into_iter().chain(lines_of(rollup, &[good, &bad]).err()) {
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
            refused += 1;
        }
    }
    assert!(refused > 2500);
}

#[test]
fn raw_rows_of_any_size_come_back_and_must_ascend() {
    let rows = [(vec![], vec![1]), (vec![0], vec![]), (vec![0; 300], vec![7; 700_000])];
    let mut writer = SegmentWriter::new(Vec::new());
    let mut section = writer.section(9, -4).unwrap();
    rows.iter().for_each(|(key, value)| section.push(key, value).unwrap());
    section.finish(12).unwrap();
    let (segment, sections) = writer.finish().unwrap();
    assert_eq!(index_of(&segment).unwrap(), sections);

    let mut reader = SectionReader::new(bytes_of(&segment, &sections[0])).unwrap();
    for (key, value) in &rows {
        assert!(reader.next_row().unwrap() == Some((key, value)));
    }
    assert_eq!(reader.next_row().unwrap(), None);
    assert_eq!((reader.rollup(), reader.window(), reader.events()), (9, -4, 12));

    for key in [&b"bb"[..], b"b", b"ba"] {
        let mut writer = SegmentWriter::new(Vec::new());
        let mut section = writer.section(9, 0).unwrap();
        section.push(b"bb", b"").unwrap();
        assert_eq!(section.push(key, b"").unwrap_err().kind(), io::ErrorKind::InvalidInput);
        assert!(writer.finish().is_err());
    }
}
