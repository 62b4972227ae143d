//! An edge beside a lone node on `lean`, each from start to exit, and the bytes that Kafka takes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use bidtally_load::workload::Shape;

use super::rig::{PARTITIONS, Servers, flush, wait_until_serving};
use super::{Args, median};
use crate::bench::contenders::{Contender, Serve};
use crate::bench::dataset::Dataset;
use crate::bench::input::Input;
use crate::bench::rollups::run_checked;
use crate::project;
use crate::targets::Targets;

const SPEED_PERCENT_MIN: f64 = 85.0;
const BYTES_PERCENT_MAX: f64 = 2.0;

pub fn run(servers: &Servers, args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let dataset = Dataset::prepare(Shape::Lean, args.requests, folder)?;
    let (lone, config) = (Serve { bidtally: servers.bidtally.clone() }, project::bids_config()?);
    let (mut lone_seconds, mut edge_seconds, mut carried_bytes) = (vec![], vec![], vec![]);
    for round in 1..=args.rounds {
        let alone =
            run_checked(&lone, Input::Bids(&dataset), &servers.scratch).context(lone.name())?;
        let (seconds, bytes) = count_at_an_edge(servers, &config, &dataset)?;
        let alone = alone.cpu_seconds;
        eprintln!("round {round}: {alone:.2} CPU-seconds alone, and {seconds:.2} as an edge");
        lone_seconds.push(alone);
        edge_seconds.push(seconds);
        carried_bytes.push(bytes as f64);
    }

    let million_events = dataset.tally.events() as f64 / 1e6;
    let [alone, edge] = [lone_seconds, edge_seconds].map(|all| million_events / median(all));
    let percent = 100.0 * edge / alone;
    targets.report(
        "An edge on `lean`",
        &format!("{percent:.0}% of a lone node: {edge:.2} and {alone:.2} M events per CPU-second"),
        &format!("≥ {SPEED_PERCENT_MIN}%"),
        percent >= SPEED_PERCENT_MIN,
    );
    let input_mb = fs::metadata(&dataset.records)?.len() as f64 / 1e6;
    let carried_mb = median(carried_bytes) / 1e6;
    let percent = 100.0 * carried_mb / input_mb;
    targets.report(
        "All that the broker received meanwhile",
        &format!("{percent:.2}% of the inflated input: {carried_mb:.1} of {input_mb:.0} MB"),
        &format!("< {BYTES_PERCENT_MAX}%"),
        percent < BYTES_PERCENT_MAX,
    );
    Ok(())
}

/// The edge's CPU seconds, and the bytes that reached the broker while it ran.
fn count_at_an_edge(servers: &Servers, plan: &str, dataset: &Dataset) -> Result<(f64, u64)> {
    let rig = servers.new_cluster(plan)?;
    let merger = rig.start("merger", "merger")?;
    wait_until_serving(&merger, "merger", PARTITIONS)?;
    let before = servers.brokers.received_bytes();
    let edge = rig.start("edge", "edge")?;
    let flags = format!("--connections 128 --requests {}", dataset.requests);
    edge.addresses.load_all(&flags, &dataset.bodies)?;
    flush(&edge)?;
    let usage = edge.terminate()?;
    let bytes = servers.brokers.received_bytes() - before;
    merger.terminate()?;
    dataset.tally.check_folder(&servers.scratch.join("out")).context("the output is wrong")?;
    Ok((usage.cpu_seconds, bytes))
}
