//! Adjustments that move an event into or out of a campaign's reports, down to a rollup's totals.

use std::sync::Arc;

use bidtally_plan::Rollup;
use bidtally_rollup::{SegmentWriter, Splitter, Tables, Totals, merge, read_index};

use super::*;
use crate::{Row, RowBatch};

const ROLLUPS: &str = r#"
[rollups.all]
stream = 'ledger'
keys = ['campaign']
[rollups.all.measures]
events = "count(*)"
installs = "count(*) FILTER (WHERE type = 'conversion')"
spend = "sum(spend)"
value = "sum(value)"
mean = "avg(value)"
doubled = "sum(2 * spend)"
largest = "max(value)"
devices = "count(DISTINCT device)"
reach = "approx_count_distinct(device)"
top = "approx_quantile(value, 1)"
cpi = "sum(spend) / installs"
per_value = "sum(media_cost + spend) / sum(value)"

[rollups.by_type]
stream = 'ledger'
keys = ['type']
measures = { events = "count(*)", spend = "sum(spend)" }

[rollups.only_counts]
stream = 'ledger'
keys = []
"#;

/// An install that costs 2, or with a `recount`, the adjustment that moves it.
fn install(config: &Config, campaign: &'static str, value: u8, recount: i8) -> Row<'static> {
    let record = format!("type=conversion&campaign=c&device=d{value}&value={value}");
    Row {
        time: NOW,
        fields: read(config, &record).unwrap().fields,
        is_adjustment: recount != 0,
        recount,
        campaign,
        spend: decimal(if recount < 0 { "-2" } else { "2" }),
        ..Row::default()
    }
}

/// The sections of a rollup in a segment.
fn sections(rollup: &Rollup, segment: &[u8]) -> Vec<Vec<u8>> {
    let index = read_index(segment.len() as u64, |offset, buffer| {
        std::io::Read::read_exact(&mut &segment[offset as usize..], buffer)
    });
    let own = index.unwrap().into_iter().filter(|section| section.rollup == rollup.id);
    own.map(|it| segment[it.offset as usize..][..it.len as usize].to_vec()).collect()
}

fn cut(config: &Config, rows: &[Row]) -> Vec<u8> {
    let mut tables = Tables::new(Arc::new(config.plan.clone()), 1);
    let mut batch = RowBatch::new(&config.plan);
    rows.iter().for_each(|row| batch.push(row));
    batch.drain(&mut |batch| tables.count(1, batch));
    let (taken, mut writer) = (tables.take(), SegmentWriter::new(Vec::new()));
    assert!(tables.is_empty() && !taken.is_empty());
    taken.write(&mut writer).unwrap();
    writer.finish().unwrap().0
}

fn show(rollup: &Rollup, sections: &[Vec<u8>]) -> String {
    let mut totals =
        Totals::new(rollup, sections.iter().map(|it| Box::new(&it[..]) as _).collect());
    let mut rows = Vec::new();
    while let Some(row) = totals.next_row().unwrap() {
        let mut cells: Vec<_> = row.keys().map(|key| key.to_string()).collect();
        cells.extend(row.measures().map(|total| {
            let mut text = Vec::new();
            total.write_to(&mut text);
            String::from_utf8(text).unwrap()
        }));
        rows.push(cells.join(","));
    }
    rows.join(" ")
}

/// Checks each rollup with the rows in cuts of every size: as cut, compacted, and dealt to mergers.
#[track_caller]
fn check(config: &Config, rows: &[Row], expected: [&str; 3]) {
    for rows_per_cut in 1..=rows.len() {
        let cuts: Vec<_> = rows.chunks(rows_per_cut).map(|rows| cut(config, rows)).collect();
        for (rollup, expected) in config.plan.rollups.iter().zip(expected) {
            let pieces: Vec<_> = cuts.iter().flat_map(|cut| sections(rollup, cut)).collect();
            assert_eq!((show(rollup, &pieces), pieces.len()), (expected.into(), cuts.len()));

            let inputs = || pieces.iter().rev().map(Vec::as_slice).collect();
            let mut writer = SegmentWriter::new(Vec::new());
            merge(rollup, NOW, inputs(), &mut writer).unwrap();
            assert_eq!(show(rollup, &sections(rollup, &writer.finish().unwrap().0)), expected);

            let (mut splitter, mut dealt) = (Splitter::new(2, 1), Vec::new());
            let mut emit = |_, segment: Vec<u8>| {
                dealt.extend(sections(rollup, &segment));
                Ok(())
            };
            splitter.add((rollup, NOW), inputs(), |key| key.len() % 2, &mut emit).unwrap();
            splitter.finish(&mut emit).unwrap();
            assert_eq!(show(rollup, &dealt), expected);
        }
    }
}

#[test]
fn a_reversal_takes_back_counts_and_sums_and_leaves_what_cannot_be_subtracted() {
    let config = config("value = 'decimal'", ROLLUPS);
    let rows = [(3, 0), (5, 0), (5, -1)].map(|(value, by)| install(&config, "c1", value, by));
    check(
        &config,
        &rows,
        ["c1,1,1,2,3,3,4,5,2,2,3,2,0.666666667", "adjustment,0,-2 conversion,1,4", "1"],
    );
}

#[test]
fn a_charge_that_moves_takes_its_count_along() {
    let config = config("value = 'decimal'", ROLLUPS);
    let rows = [("c1", 0), ("c1", -1), ("c2", 1)].map(|(id, by)| install(&config, id, 5, by));
    let all = "c1,0,0,0,,,,5,1,1,,, c2,1,1,2,5,5,4,5,1,1,5,2,0.4";
    check(&config, &rows, [all, "adjustment,0,0 conversion,1,2", "1"]);
}

#[test]
fn a_rollup_that_never_had_the_event_shows_no_count_below_zero() {
    let config = config("value = 'decimal'", ROLLUPS);
    let rows = [3, 5].map(|value| install(&config, "c1", value, -1));
    check(&config, &rows, ["c1,0,0,-4,,,,,0,0,,,", "adjustment,0,-4 conversion,0,", "0"]);
}
