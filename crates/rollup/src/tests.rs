//! Tests that go from batches through segments to totals, and what they share.

mod damage;
mod golden;
mod measures;
mod model;
mod queries;
mod query_limits;
mod random;
mod splits;
mod tables;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bidtally_expr::{Batch, Nanos, Value};
use bidtally_plan::{Config, Plan, Rollup};

use crate::{Section, SegmentWriter, Tables, Totals, merge, read_index};

fn plan_of(config: &str) -> Arc<Plan> {
    match Config::parse(config, Path::new("test.toml"), &|_| None) {
        Ok(config) => Arc::new(config.plan),
        Err(error) => panic!("{error}\n{config}"),
    }
}

/// Counts flat records of the first stream: a time, and a value for each field.
fn count_records<'a, const FIELDS: usize>(
    plan: &Arc<Plan>,
    records: impl IntoIterator<Item = (Nanos, [Value<'a>; FIELDS])>,
) -> Tables {
    let stream = &plan.streams[0];
    let mut batch = Batch::new(&stream.layout);
    for (time, values) in records {
        let record = batch.push_row(0, 0);
        batch.set_event_time(record, time);
        for (field, value) in stream.fields.iter().zip(values) {
            batch.set(&field.column, record, value);
        }
    }
    let mut tables = Tables::new(plan.clone(), 1);
    tables.count(0, &batch);
    tables
}

fn segment_of(tables: &Tables) -> (Vec<u8>, Vec<Section>) {
    let mut writer = SegmentWriter::new(Vec::new());
    tables.write(&mut writer).unwrap();
    writer.finish().unwrap()
}

fn bytes_of<'a>(segment: &'a [u8], section: &Section) -> &'a [u8] {
    &segment[section.offset as usize..][..section.len as usize]
}

fn index_of(segment: &[u8]) -> io::Result<Vec<Section>> {
    read_index(segment.len() as u64, |offset, buffer| {
        (&segment[offset as usize..]).read_exact(buffer)
    })
}

fn merged(rollup: &Rollup, window: Nanos, inputs: Vec<&[u8]>) -> io::Result<(Section, Vec<u8>)> {
    let mut writer = SegmentWriter::new(Vec::new());
    merge(rollup, window, inputs, &mut writer)?;
    let (segment, sections) = writer.finish()?;
    Ok((sections[0], bytes_of(&segment, &sections[0]).to_vec()))
}

fn totals_of<'a>(rollup: &'a Rollup, inputs: &[&'a [u8]]) -> Totals<'a> {
    Totals::new(rollup, inputs.iter().map(|&input| Box::new(input) as _).collect())
}

/// The final rows as output text, with commas between the cells.
fn lines_of(rollup: &Rollup, inputs: &[&[u8]]) -> io::Result<Vec<String>> {
    let mut totals = totals_of(rollup, inputs);
    let mut lines = Vec::new();
    while let Some(row) = totals.next_row()? {
        let mut line = Vec::new();
        for total in row.keys().map(crate::Total::Value).chain(row.measures()) {
            total.write_to(&mut line);
            line.push(b',');
        }
        line.pop();
        lines.push(String::from_utf8(line).unwrap());
    }
    Ok(lines)
}
