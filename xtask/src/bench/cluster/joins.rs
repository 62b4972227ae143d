//! What a join costs a cluster, in which each of its records crosses Kafka.

use anyhow::Result;

use super::FOR_SIZING;
use super::rig::{PARTITIONS, Servers, flush, wait_until_serving};
use crate::bench::joins::AUCTIONS;
use crate::bench::joins::traffic::{JOIN, Traffic};
use crate::targets::Targets;

pub fn run(servers: &Servers, percent: u64, targets: &mut Targets) -> Result<()> {
    let rig = servers.new_cluster(JOIN)?;
    let (merger, edge) = (rig.start("merger", "merger")?, rig.start("edge", "edge")?);
    wait_until_serving(&merger, "merger", 2 * PARTITIONS)?;
    flush(&edge)?;
    let used = || -> Result<_> {
        Ok([merger.cpu_seconds()?, edge.cpu_seconds()?, servers.brokers.received_bytes() as f64])
    };
    let (before, mut traffic) = (used()?, Traffic::new(JOIN)?);
    traffic.send(AUCTIONS * percent / 100, &edge.addresses, &servers.scratch)?;
    flush(&edge)?;
    let (after, millions) = (used()?, traffic.records as f64 / 1e6);
    traffic.check(&servers.scratch.join("out/won"))?;

    let [merger, edge, bytes] = [0, 1, 2].map(|place| (after[place] - before[place]) / millions);
    let measured = format!(
        "{merger:.2} CPU-seconds per million, their edge {edge:.2}, and {:.0} MB into Kafka",
        bytes / 1e6
    );
    let what = format!("A merger, on {millions} million records of a join");
    targets.report(&what, &measured, FOR_SIZING, true);
    Ok(())
}
