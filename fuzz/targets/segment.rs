//! Any bytes are refused or read as a segment, even under good checksums.
#![no_main]

use std::io::{self, Read};
use std::sync::LazyLock;

use bidtally_fuzz::testing;
use bidtally_plan::{Plan, Rollup};
use bidtally_rollup::{SectionReader, SegmentWriter, Total, Totals, merge, read_index};

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let fields = "u = 'uint'\ni = 'int'\nd = 'decimal'\ns = 'string'\nb = 'bool'\nt = 'time'
        [rollups]
        a = { stream = 's', keys = ['u', 'i', 'd', 's', 'b', 't'] }
        b = { stream = 's', keys = [], measures = { m = 'sum(i)', n = 'avg(d)', o = 'max(s)' } }
        c = { stream = 's', keys = ['s'], measures = { m = 'count(DISTINCT u)', n = 'min(d)' } }
        d = { stream = 's', keys = [], measures = { m = 'approx_count_distinct(s)' } }";
    testing::plan("", fields)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = index(data);
    if let Ok(mut reader) = SectionReader::new(data) {
        while let Ok(Some(_)) = reader.next_row() {}
    }

    let count = (data.len() as u64 / 48).to_le_bytes();
    let checksum = crc32fast::hash(&[data, &count].concat()).to_le_bytes();
    let _ = index(&[&b"BTSG\x01\0\0\0"[..], &[0; 64], data, &count, &checksum, b"BTSG"].concat());

    let [choice, rows, split, blocks @ ..] = data else { return };
    let rollup = &PLAN.rollups[usize::from(*choice) % PLAN.rollups.len()];
    let (first, second) = blocks.split_at(usize::from(*split).min(blocks.len()));
    let sections = [section(rollup, first, rows & 15), section(rollup, second, rows >> 4)];
    let inputs = [&sections[0][..], &sections[1], &sections[1]];
    let apart = totals(rollup, &inputs);
    let mut writer = SegmentWriter::new(Vec::new());
    if merge(rollup, 0, inputs.to_vec(), &mut writer).is_ok() {
        let (segment, merged) = writer.finish().expect("writing to memory cannot fail");
        let merged = &segment[merged[0].offset as usize..][..merged[0].len as usize];
        assert_eq!(totals(rollup, &[merged]).ok(), apart.ok());
    }
});

fn index(segment: &[u8]) -> io::Result<()> {
    let read_at = |offset, buffer: &mut [u8]| (&segment[offset as usize..]).read_exact(buffer);
    for section in read_index(segment.len() as u64, read_at)? {
        assert!(section.offset + section.len <= segment.len() as u64);
    }
    Ok(())
}

/// A section of one block that holds these bytes as its rows.
fn section(rollup: &Rollup, bytes: &[u8], rows: u8) -> Vec<u8> {
    let block = [bytes, &u64::from(rows).to_le_bytes(), &[0; 8]].concat();
    let length = (block.len() as u32 | 1 << 31).to_le_bytes();
    let head = [&1_u32.to_le_bytes()[..], &rollup.id.to_le_bytes(), &[0; 8], &length].concat();
    let checksum = crc32fast::hash(&[&head[..], &block].concat());
    [&head[..], &checksum.to_le_bytes(), &block].concat()
}

fn totals(rollup: &Rollup, inputs: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut totals = Totals::new(rollup, inputs.iter().map(|&one| Box::new(one) as _).collect());
    let mut text = Vec::new();
    while let Some(row) = totals.next_row()? {
        for total in row.keys().map(Total::Value).chain(row.measures()) {
            total.write_to(&mut text);
            text.push(b',');
        }
    }
    Ok(text)
}
