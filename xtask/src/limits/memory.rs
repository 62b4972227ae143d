//! State that outgrows `memory_limit`: peak RSS, time per event, and totals that must stay exact.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::write_body;

use super::Bench;
use crate::meter::{Metered, Usage};
use crate::server;
use crate::server::Server;

const LIMIT_MIB: u64 = 512;
const STREAM: &str = r#"
sinks.csv = { type = "files", url = "out" }
streams.auctions = { time = "at", keep = "forever", fields = { id = "uint", at = "time" } }
"#;
const BY_ID: &str = r#"rollups.ids = { stream = "auctions", keys = ["id"] }"#;
const IN_ALL: &str = r#"rollups.ids = { stream = "auctions", keys = [] }"#;
const DISTINCT: &str =
    r#"rollups.ids = { stream = "auctions", keys = [], measures.n = "count(DISTINCT id)" }"#;

/// Records whose ids are all different, in no order.
struct Input {
    records: u64,
    requests: u64,
    text: PathBuf,
    bodies: PathBuf,
}

/// Rows in the output, and the sum of their last column.
type Totals = (u64, u64);

pub fn keys(bench: &mut Bench) -> Result<()> {
    let mut costs = Vec::new();
    for millions in [4, 40] {
        let input = Input::generate(bench, millions * 1_000_000, 1000, 1)?;
        let what = format!("{millions} million keys in one window");
        let used = both(bench, &what, BY_ID, &input, (input.records, input.records))?;
        costs.push(used.map(|usage| {
            [usage.cpu_seconds, usage.wall_seconds].map(|time| time * 1e9 / input.records as f64)
        }));
    }
    for (command, (few, many)) in ["run", "serve"].iter().zip(costs[0].iter().zip(&costs[1])) {
        for (clock, (few, many)) in ["CPU", "wall"].iter().zip(few.iter().zip(many)) {
            let what = format!("`{command}`: {clock} time per event, 40 million keys against 4");
            let measured = format!("{:.2} times ({many:.0} ns, {few:.0} ns)", many / few);
            bench.report(&what, &measured, "≤ 2 times", many / few <= 2.0);
        }
    }
    Ok(())
}

pub fn distinct(bench: &mut Bench) -> Result<()> {
    let input = Input::generate(bench, 40_000_000, 1000, 1)?;
    both(bench, "40 million distinct values of one key", DISTINCT, &input, (1, input.records))?;
    Ok(())
}

pub fn windows(bench: &mut Bench) -> Result<()> {
    let input = Input::generate(bench, 20_000_000, 1000, 5000)?;
    let totals = (input.records, input.records);
    both(bench, "20 million keys over 5,000 windows", BY_ID, &input, totals).map(drop)
}

pub fn idempotency(bench: &mut Bench) -> Result<()> {
    let input = Input { requests: 4_000_000, ..Input::generate(bench, 1, 1, 1)? };
    let usage = serve(bench, IN_ALL, &input, 64, 64, (1, input.requests))?;
    bench.report_rss("`serve`: 4 million idempotency keys", usage.peak_rss_bytes, 64);
    Ok(())
}

pub fn bodies(bench: &mut Bench) -> Result<()> {
    let input = Input { requests: 400, ..Input::generate(bench, 200_000, 200_000, 1)? };
    let totals = (input.records, input.records * input.requests);
    let usage = serve(bench, BY_ID, &input, LIMIT_MIB, 200, totals)?;
    bench.report_rss("`serve`: 200 senders of 9 MB bodies", usage.peak_rss_bytes, LIMIT_MIB);
    Ok(())
}

/// Counts the input with `run` and then with `serve`, on all cores.
fn both(
    bench: &mut Bench,
    what: &str,
    rollup: &str,
    input: &Input,
    totals: Totals,
) -> Result<[Usage; 2]> {
    let scratch = bench.fresh("scratch")?;
    let (plan, limit) = (format!("{STREAM}{rollup}"), format!("memory_limit = '{LIMIT_MIB}MiB'"));
    server::command(&bench.bidtally, &plan, &limit, &scratch)?;
    let mut run = Command::new(&bench.bidtally);
    let by_file =
        Metered::start(run.args(["run", "-c", "config.toml"]).arg(&input.text), &scratch)?
            .wait()?;
    check_output(&scratch, totals)?;
    bench.report_rss(&format!("`run`: {what}"), by_file.peak_rss_bytes, LIMIT_MIB);

    let by_http = serve(bench, rollup, input, LIMIT_MIB, 32, totals)?;
    bench.report_rss(&format!("`serve`: {what}"), by_http.peak_rss_bytes, LIMIT_MIB);
    Ok([by_file, by_http])
}

/// Its wall time leaves out the load generator's reading of the bodies.
fn serve(
    bench: &Bench,
    rollup: &str,
    input: &Input,
    limit_mib: u64,
    connections: u32,
    totals: Totals,
) -> Result<Usage> {
    let scratch = bench.fresh("scratch")?;
    let limits = format!("memory_limit = '{limit_mib}MiB'\nmax_inflated = '{}MiB'", limit_mib / 8);
    let server = Server::start(&bench.bidtally, &format!("{STREAM}{rollup}"), &limits, &scratch)?;
    let flags = format!("--retry --connections {connections} --requests {}", input.requests);
    let report = server.addresses.load_all(&flags, &input.bodies)?;
    let sent = std::time::Instant::now();
    let usage = server.finish()?;
    let wall_seconds = report.seconds + sent.elapsed().as_secs_f64();
    check_output(&scratch, totals)?;
    Ok(Usage { wall_seconds, ..usage })
}

impl Input {
    fn generate(bench: &Bench, records: u64, per_body: u64, windows: u64) -> Result<Self> {
        const FIRST_SECOND: u64 = 1_700_000_100;
        let folder = bench.fresh("input")?;
        let (text, bodies) = (folder.join("records.ndjson"), folder.join("bodies.bin"));
        let mut files =
            [BufWriter::new(File::create(&text)?), BufWriter::new(File::create(&bodies)?)];
        let mut body = Vec::new();
        for first in (0..records).step_by(per_body as usize) {
            body.clear();
            for number in first..first + per_body {
                // An odd multiplier gives each number its own id.
                let id = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                writeln!(
                    body,
                    r#"{{"id":{id},"at":{}}}"#,
                    FIRST_SECOND + (id >> 32) % windows * 300
                )?;
            }
            files[0].write_all(&body)?;
            write_body(&mut files[1], &body)?;
        }
        for file in files {
            file.into_inner()?.sync_all()?;
        }
        Ok(Self { records, requests: records / per_body, text, bodies })
    }
}

fn check_output(scratch: &Path, expected: Totals) -> Result<()> {
    let mut found = (0, 0);
    for date in fs::read_dir(scratch.join("out/ids"))? {
        for file in fs::read_dir(date?.path())? {
            for line in BufReader::new(File::open(file?.path())?).lines().skip(1) {
                let last: u64 = line?.rsplit_once(',').context("a row has one cell")?.1.parse()?;
                found = (found.0 + 1, found.1 + last);
            }
        }
    }
    ensure!(found == expected, "the output has (rows, total) {found:?}, not {expected:?}");
    Ok(())
}
