//! The `exchange` suite: an exchange's publisher report beside DuckDB, and what lookups add to it.

mod agents;
mod report;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bidtally_load::workload::AuctionTraffic;

use super::contenders::duckdb;
use super::dataset::log_file;
use super::setup::{Setup, median};
use crate::meter::Metered;
use crate::project;
use crate::targets::Targets;
use report::Report;

const SEED: u64 = 1;
const AUCTIONS: u64 = 300_000;
/// What the report may cost, as a multiple of DuckDB's CPU time.
const DUCKDB_RATIO_MAX: f64 = 0.5;

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let config = project::example("exchange")?;
    beside_duckdb(setup, &config, targets)?;
    agents::run(setup, &config, targets)?;
    setup.clear()
}

/// Makes the report once, with no peer.
pub fn alone(setup: &Setup) -> Result<()> {
    count(setup, &project::example("exchange")?, &records(setup)?)?;
    setup.clear()
}

fn records(setup: &Setup) -> Result<PathBuf> {
    log_file("auctions", setup.scaled(AUCTIONS), setup.cache, || AuctionTraffic::new(SEED))
}

/// bidtally and each of DuckDB's queries take turns within a round.
fn beside_duckdb(setup: &Setup, config: &str, targets: &mut Targets) -> Result<()> {
    let (auctions, records) = (setup.scaled(AUCTIONS), records(setup)?);
    let peer = duckdb::for_exchange(setup.cache)?;
    let (mut ours, mut theirs) = (Vec::new(), duckdb::EXCHANGE_QUERIES.map(|_| Vec::new()));
    for _ in 0..setup.args.rounds {
        let (seconds, report) = count(setup, config, &records)?;
        eprintln!("exchange, `bidtally run`: {seconds:.2} CPU-seconds");
        ours.push(seconds);
        for ((name, sql), rounds) in duckdb::EXCHANGE_QUERIES.iter().zip(&mut theirs) {
            let seconds = peer.run(sql, &records, &setup.scratch)?.cpu_seconds;
            eprintln!("exchange, {}, {name}: {seconds:.2} CPU-seconds", peer.name);
            rounds.push(seconds);
            report.compare(&Report::read(&setup.scratch.join("report.csv"))?).with_context(
                || format!("bidtally and DuckDB's {name} differ, in {}", setup.scratch.display()),
            )?;
        }
    }
    let (ours, theirs) = (median(ours), theirs.map(median).into_iter().fold(f64::MAX, f64::min));
    targets.report(
        &format!("CPU for the exchange's report on {auctions} auctions, beside {}", peer.name),
        &format!("{:.2} times: {ours:.2} and {theirs:.2} s", ours / theirs),
        &format!("at most {DUCKDB_RATIO_MAX} times"),
        ours / theirs <= DUCKDB_RATIO_MAX,
    );
    Ok(())
}

/// Runs `bidtally run` on one thread. Returns its CPU-seconds, and the report that it published.
fn count(setup: &Setup, config: &str, records: &Path) -> Result<(f64, Report)> {
    setup.clear()?;
    fs::write(setup.scratch.join("config.toml"), config)?;
    let mut run = Command::new(&setup.bidtally);
    run.args(["run", "-c", "config.toml", "--threads", "1", "--strict"]);
    run.arg(format!("auctions={}", records.display()));
    let usage = Metered::start(&run, &setup.scratch)?.wait()?;
    // All the generated auctions fall in one window.
    let file = setup.manifests("report")?.pop().and_then(|manifest| manifest.file);
    let file = file.context("bidtally published no report")?;
    Ok((usage.cpu_seconds, Report::read(&setup.scratch.join("out").join(file))?))
}
