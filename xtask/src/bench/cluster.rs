//! A cluster on one real broker and MinIO: what an edge and a merger cost, and how long moves take.

mod books;
mod edge;
mod joins;
pub mod keys;
mod rig;
mod totals;

use std::path::Path;

use anyhow::Result;

use super::{Args, bulk};
use crate::project;
use crate::targets::Targets;
use rig::{Servers, flush, wait_until_serving};

/// The target of a figure that has none.
const FOR_SIZING: &str = "";

pub fn run(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let servers = Servers::start(args.bidtally()?, folder.join("scratch"))?;
    edge::run(&servers, args, folder, targets)?;
    totals::merging(&servers, args.scale, targets)?;
    totals::moves(&servers, args.scale, targets)?;
    books::run(&servers, args.scale, targets)
}

pub fn joins(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    joins::run(&Servers::start(args.bidtally()?, folder.join("scratch"))?, args.scale, targets)
}

/// With one shard, every account shares the thread that does the bulk work.
pub fn bulk(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let servers = Servers::start(args.bidtally()?, folder.join("scratch"))?;
    for case in bulk::CASES {
        let mut rig = servers.new_cluster(&project::example("ledger")?)?;
        rig.partitions = 1;
        let (merger, edge) = (rig.start("merger", "merger")?, rig.start("edge", "edge")?);
        wait_until_serving(&merger, "merger", 2)?;
        flush(&edge)?;
        bulk::measure(case, &edge.addresses, args.scale, ", in a cluster", targets)?;
        edge.terminate()?;
        merger.terminate()?;
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
