//! What an `Idempotency-Key` costs in a cluster, at the key's owner and through another edge.

use std::path::Path;

use anyhow::{Context, Result};
use bidtally_load::workload::Shape;

use super::rig::{PARTITIONS, Servers, flush, wait_until_serving};
use super::{Args, FOR_SIZING, median};
use crate::bench::dataset::Dataset;
use crate::project;
use crate::targets::Targets;

/// All requests go to one edge, so of two edges' keys it passes half on.
const CASES: [(&str, usize, &str); 3] = [
    ("No key, two edges", 2, ""),
    ("Keys, each sent to its owner", 1, "--idempotency-keys"),
    ("Keys, two edges: half take a hop", 2, "--idempotency-keys"),
];

struct Cost {
    cpu_seconds: f64,
    requests_per_second: f64,
    latency_ms: f64,
}

pub fn run(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let servers = Servers::start(args.bidtally()?, folder.join("scratch"))?;
    let dataset = Dataset::prepare(Shape::Lean, args.requests, folder)?;
    let mut costs = CASES.map(|_| Vec::new());
    for _ in 0..args.rounds {
        for ((name, edges, flags), costs) in CASES.into_iter().zip(&mut costs) {
            costs.push(measure(&servers, &dataset, edges, flags).context(name)?);
        }
    }
    for ((name, ..), costs) in CASES.into_iter().zip(costs) {
        let of = |figure: fn(&Cost) -> f64| median(costs.iter().map(figure).collect());
        let micros = 1e6 * of(|it| it.cpu_seconds) / dataset.requests as f64;
        let (rate, latency) = (of(|it| it.requests_per_second), of(|it| it.latency_ms));
        let measured = format!(
            "{micros:.1} µs of the edges' CPU a request, {rate:.0} requests a second, median \
             reply {latency:.1} ms"
        );
        targets.report(name, &measured, FOR_SIZING, true);
    }
    Ok(())
}

fn measure(servers: &Servers, dataset: &Dataset, edges: usize, flags: &str) -> Result<Cost> {
    let rig = servers.new_cluster(&project::bids_config()?)?;
    let merger = rig.start("merger", "merger")?;
    wait_until_serving(&merger, "merger", PARTITIONS)?;
    // The last to start knows of all the others, so it takes the load.
    let edges = (0..edges).map(|index| rig.start(&format!("edge-{index}"), "edge"));
    let edges = edges.collect::<Result<Vec<_>>>()?;
    let loaded = edges.last().context("a case has no edge")?;
    let flags = format!("--connections 128 --requests {} {flags}", dataset.requests);
    let report = loaded.addresses.load_all(&flags, &dataset.bodies)?;
    edges.iter().try_for_each(flush)?;
    let mut cpu_seconds = 0.0;
    for edge in edges {
        cpu_seconds += edge.terminate()?.cpu_seconds;
    }
    merger.terminate()?;
    dataset.tally.check_folder(&servers.scratch.join("out")).context("the output is wrong")?;
    let latency_ms = report.latency_ms.context("no request succeeded")?.p50;
    Ok(Cost { cpu_seconds, requests_per_second: report.per_second.requests, latency_ms })
}
