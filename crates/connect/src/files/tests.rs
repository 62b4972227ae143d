//! Tests of the `files` sink, on a simulated disk.

mod crashes;
mod encoding;
mod events;
mod groups;
mod ownership;
mod parts;
mod paths;
mod pausing;
mod settings;

use std::path::Path;
use std::sync::Arc;

use bidtally_connector::{NamedSink, Part, Presence, Revision, Sink, SinkError, Target};
use bidtally_expr::{Batch, Decimal, Nanos, Value};
use bidtally_plan::{Config, ConfigError, Plan};
use bidtally_rollup::{SegmentWriter, Tables, Totals};
use bidtally_store::{Disk, SimDisk, read_all};

use crate::open_sinks;

/// 2026-01-05T12:00:00Z.
const NOON: Nanos = 1_767_614_400_000_000_000;
const DATA: &str = "out/sites/date=2026-01-05/20260105T120000Z-p000.csv";
const MANIFEST: &str = "out/_manifests/sites/date=2026-01-05/20260105T120000Z-p000.json";
const ROLLUP: &str = r#"
    [streams.views.fields]
    id = "uint"
    site = "string"
    price = "decimal"

    [rollups.sites]
    stream = "views"
    keys = ["id", "site"]
    measures = { views = "count(*)", cost = "sum(price)" }
"#;

/// An id, a site, and a price in billionths.
type Record<'a> = (u64, Option<&'a str>, Option<i128>);

fn open(config: &str, disk: &SimDisk) -> Result<(Plan, Vec<NamedSink>), ConfigError> {
    open_on(config, Arc::new(disk.clone()))
}

fn open_on(config: &str, disk: Arc<dyn Disk>) -> Result<(Plan, Vec<NamedSink>), ConfigError> {
    let config = Config::parse(config, Path::new("bidtally.toml"), &|_| None)?;
    let sinks = open_sinks(&config, disk)?;
    Ok((config.plan, sinks))
}

/// One process with one sink, writing one window.
struct Writer {
    plan: Arc<Plan>,
    sink: NamedSink,
    name: &'static str,
    window: Nanos,
    replace: bool,
    part: Part,
    waiting_for: Vec<String>,
}

impl Writer {
    fn new(disk: &SimDisk, name: &'static str, settings: &str) -> Self {
        Self::with_rollup(disk, name, "", settings)
    }

    fn with_rollup(disk: &SimDisk, name: &'static str, rollup: &str, settings: &str) -> Self {
        Self::on(Arc::new(disk.clone()), name, rollup, settings)
    }

    fn on(disk: Arc<dyn Disk>, name: &'static str, rollup: &str, settings: &str) -> Self {
        let config =
            format!("{ROLLUP}{rollup}\n[sinks.a]\ntype = 'files'\nurl = 'out'\n{settings}");
        let (plan, mut sinks) = open_on(&config, disk).unwrap();
        Self {
            plan: Arc::new(plan),
            sink: sinks.remove(0),
            name,
            window: NOON,
            replace: false,
            part: Part::WHOLE,
            waiting_for: Vec::new(),
        }
    }

    fn joined(mut self, index: u32, count: u32) -> Self {
        self.part = Part { index, count };
        self.sink.sink.join(self.part);
        self
    }

    fn is_intact(&mut self, number: u64) -> bool {
        let rollup = &self.plan.rollups[0];
        let target = Target { rollup, window: self.window, writer: self.name, part: self.part };
        let presence = self.sink.sink.presence(&target, number, None).unwrap();
        matches!(presence, Presence::Intact | Presence::Removed)
    }

    fn replacing(self) -> Self {
        Self { replace: true, ..self }
    }

    fn check(&mut self) -> Result<(), SinkError> {
        let rollup = &self.plan.rollups[0];
        self.sink.sink.check(&Target {
            rollup,
            window: self.window,
            writer: self.name,
            part: self.part,
        })
    }

    /// Writes a revision whose only row has its number as the id.
    fn write(&mut self, number: u64) -> Result<(), SinkError> {
        self.write_records(number, &[(number, Some("news"), None)])
    }

    fn write_records(&mut self, number: u64, records: &[Record]) -> Result<(), SinkError> {
        self.with_revision(number, records, |sink, revision, totals| {
            sink.write(&revision, &mut totals())
        })
    }

    /// Writes the same row to so many windows in a row, as one group.
    fn write_group(&mut self, number: u64, windows: i64) -> Vec<bool> {
        self.with_revision(number, &[(number, Some("news"), None)], |sink, first, totals| {
            let later = |index| {
                let window = first.target.window + index * 300_000_000_000;
                (Revision { target: Target { window, ..first.target }, ..first }, totals())
            };
            sink.write_group(&mut (0..windows).map(later).collect::<Vec<_>>())
        })
    }

    fn with_revision<T>(
        &mut self,
        number: u64,
        records: &[Record],
        write: impl for<'a> FnOnce(&mut dyn Sink, Revision<'a>, &dyn Fn() -> Totals<'a>) -> T,
    ) -> T {
        let stream = &self.plan.streams[0];
        let mut batch = Batch::new(&stream.layout);
        for &(id, site, price) in records {
            let row = batch.push_row(0, 0);
            batch.set_event_time(row, self.window);
            let price = price.map(|price| Value::Decimal(Decimal(price)));
            let values = [Some(Value::Uint(id)), site.map(Value::String), price];
            for (field, value) in stream.fields.iter().zip(values) {
                batch.set(&field.column, row, value.unwrap_or(Value::Null));
            }
        }
        let mut tables = Tables::new(self.plan.clone(), 1);
        tables.count(0, &batch);
        let mut segment = SegmentWriter::new(Vec::new());
        tables.write(&mut segment).unwrap();
        let (bytes, sections) = segment.finish().unwrap();
        let sections = sections.iter().map(|at| &bytes[at.offset as usize..][..at.len as usize]);

        let rollup = &self.plan.rollups[0];
        let totals =
            || Totals::new(rollup, sections.clone().map(|rows| Box::new(rows) as _).collect());
        let target = Target { rollup, window: self.window, writer: self.name, part: self.part };
        let revision = Revision {
            target,
            number,
            closed: true,
            events: records.len() as u64,
            is_complete: true,
            replace: self.replace,
            is_whole: true,
            waiting_for: &self.waiting_for,
        };
        write(&mut *self.sink.sink, revision, &totals)
    }
}

/// What [`Writer::write`] puts in a data file.
fn content(number: u64) -> String {
    format!("window_start,id,site,views,cost\n2026-01-05T12:00:00Z,{number},news,1,\n")
}

fn version(number: u64) -> String {
    DATA.replace(".csv", &format!("-r{number}.csv"))
}

fn read(disk: &SimDisk, path: &str) -> Option<String> {
    read_all(disk, Path::new(path)).ok().map(|bytes| String::from_utf8(bytes).unwrap())
}

fn manifest(disk: &SimDisk) -> Option<serde_json::Value> {
    read(disk, MANIFEST).map(|text| serde_json::from_str(&text).unwrap())
}

fn files(disk: &SimDisk) -> Vec<String> {
    disk.files().iter().map(|path| path.display().to_string()).collect()
}
