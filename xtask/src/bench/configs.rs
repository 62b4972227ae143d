//! Large configs: the disk and memory that 1,000 streams take, and what a value costs among 500 fields.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use bidtally_client::http::Call;

use super::setup::{Setup, median};
use crate::server::Server;
use crate::targets::Targets;

const MIB: f64 = (1 << 20) as f64;
const STREAMS: usize = 1000;
const CATALOG_MIB_MAX: f64 = 10.0;
const MEMORY_MIB_MAX: f64 = 100.0;
/// Declared fields of the narrow stream, and of the wide one.
const WIDTHS: [u64; 2] = [50, 500];
const VALUES: u64 = 30_000_000;
const COST_RATIO_MAX: f64 = 1.5;
/// The input repeats so many records, which is more layouts than a reader remembers.
const DISTINCT_RECORDS: u64 = 100;
const SINK: &str = "sinks.files = { type = 'files', url = 'out' }\n";

#[derive(Clone, Copy)]
enum Layout {
    Json,
    ShuffledJson,
    Csv,
}

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    many_streams(setup, targets)?;
    let layouts =
        [(Layout::Json, "JSON"), (Layout::ShuffledJson, "shuffled JSON"), (Layout::Csv, "CSV")];
    for (layout, name) in layouts {
        let [narrow, wide] = WIDTHS.map(|width| nanoseconds_per_value(setup, layout, width));
        let (narrow, wide) = (narrow?, wide?);
        targets.report(
            &format!("CPU per value of {name}, with {} fields beside {}", WIDTHS[1], WIDTHS[0]),
            &format!("{:.2} times: {wide:.1} and {narrow:.1} ns", wide / narrow),
            &format!("at most {COST_RATIO_MAX} times"),
            wide / narrow <= COST_RATIO_MAX,
        );
    }
    setup.clear()
}

/// Each stream has a rollup, and takes a record that is published.
fn many_streams(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let stream = |n| {
        format!(
            "streams.s{n}.fields = {{ site = 'string', slot = 'uint', price = 'decimal' }}\n\
             rollups.r{n} = {{ stream = 's{n}', keys = ['site'], measures.cost = 'sum(price)' }}\n"
        )
    };
    let plan = (0..STREAMS).map(stream).collect::<String>() + SINK;
    setup.clear()?;
    let server = Server::start(&setup.bidtally, &plan, "threads = 2", &setup.scratch)?;
    for n in 0..STREAMS {
        let url = format!("{}/v1/streams/s{n}", server.addresses.ingest);
        let reply = Call::post(url).body(r#"{"site": "a", "price": 2}"#).send()?;
        ensure!(reply.is_success(), "the stream s{n}: {}", reply.describe());
    }
    server.addresses.flush()?;
    let catalog_mib = folder_bytes(&setup.scratch.join("data/catalog"))? as f64 / MIB;
    let memory_mib = server.terminate()?.peak_rss_bytes as f64 / MIB;
    for n in 0..STREAMS {
        ensure!(setup.manifests(&format!("r{n}"))?.len() == 1, "the rollup r{n} is not published");
    }
    for (what, mib, mib_max) in
        [("the catalog", catalog_mib, CATALOG_MIB_MAX), ("peak RSS", memory_mib, MEMORY_MIB_MAX)]
    {
        let (what, target) = (format!("{STREAMS} streams: {what}"), format!("< {mib_max} MiB"));
        targets.report(&what, &format!("{mib:.1} MiB"), &target, mib < mib_max);
    }
    Ok(())
}

fn folder_bytes(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?.map(|file| Ok(file?.metadata()?.len())).sum()
}

/// Of `run` on one thread, over records that have every field. Half of the fields are text.
fn nanoseconds_per_value(setup: &Setup, layout: Layout, width: u64) -> Result<f64> {
    let repeats = setup.scaled(VALUES).div_ceil(width * DISTINCT_RECORDS);
    let records = repeats * DISTINCT_RECORDS;
    let (format, header) = match layout {
        Layout::Csv => ("csv", Vec::from_iter((0..width).map(|n| format!("f{n:03}"))).join(",")),
        Layout::Json | Layout::ShuffledJson => ("json", String::new()),
    };
    let block: String = (0..DISTINCT_RECORDS).map(|number| record(layout, width, number)).collect();
    let input = setup.scratch.with_file_name("fields.input");
    fs::write(&input, header + "\n" + &block.repeat(repeats as usize))?;

    let mut config = format!(
        "{SINK}server.threads = 1\nrollups.all = {{ stream = 'wide', keys = [] }}\n\
         [streams.wide]\nformat = '{format}'\n[streams.wide.fields]\n"
    );
    let declare = |n| format!("f{n:03} = '{}'\n", if n % 2 == 0 { "uint" } else { "string" });
    config.extend((0..width).map(declare));
    let mut costs = Vec::new();
    for _ in 0..setup.args.rounds {
        let usage = setup.count(Command::new(&setup.bidtally), &config, &[&input])?;
        let file = setup.manifests("all")?.pop().and_then(|manifest| manifest.file);
        let totals = fs::read_to_string(setup.scratch.join("out").join(file.unwrap_or_default()))?;
        ensure!(totals.trim_end().ends_with(&format!(",{records}")), "wrong totals: {totals}");
        costs.push(usage.cpu_seconds * 1e9 / (records * width) as f64);
    }
    fs::remove_file(input)?;
    Ok(median(costs))
}

fn record(layout: Layout, width: u64, number: u64) -> String {
    let mut fields: Vec<u64> = (0..width).collect();
    if let Layout::ShuffledJson = layout {
        // A large odd multiplier scatters the fields differently for each record.
        fields.sort_by_key(|n| {
            (n + 1).pow(2).wrapping_mul(2 * number + 1).wrapping_mul(u64::MAX / 1619)
        });
    }
    let cell = |n: &u64| {
        let value = 1000 + (n * 37 + number * 101) % 9000;
        match layout {
            Layout::Csv => value.to_string(),
            _ if n.is_multiple_of(2) => format!(r#""f{n:03}":{value}"#),
            _ => format!(r#""f{n:03}":"{value}""#),
        }
    };
    let cells = Vec::from_iter(fields.iter().map(cell)).join(",");
    if let Layout::Csv = layout { cells + "\n" } else { format!("{{{cells}}}\n") }
}
