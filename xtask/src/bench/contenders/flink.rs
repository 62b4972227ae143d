//! Flink SQL on one slot, warmed up: the uncompressed file in, unsorted CSV out.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use bidtally_load::workload::Shape;

use super::peer::Peer;
use super::{Contender, Role, peer};
use crate::bench::input::Workload;
use crate::meter::Usage;
use crate::project;

/// Only what SQL needs. The other dependencies, such as Beam, are for Python functions.
const PIP_ARGUMENTS: [&str; 10] = [
    "--no-deps",
    "apache-flink==2.3.0",
    "apache-flink-libraries==2.3.0",
    "cloudpickle==3.1.3",
    "py4j==0.10.9.7",
    "python-dateutil==2.9.0.post0",
    "pytz==2026.6",
    "ruamel.yaml==0.19.1",
    "six==1.17.0",
    "typing_extensions==4.16.0",
];

/// Installs Flink unless it is there; one contender per query.
pub fn install(tools: &Path, shapes: &[Shape]) -> Result<Vec<Box<dyn Contender>>> {
    let flink = with_tables(tools, include_str!("flink/setup.sql"))?;
    let workloads: Vec<_> = shapes.iter().copied().map(Workload::Bids).collect();
    let sql = include_str!("flink/statement_set.sql");
    Ok(vec![flink.query("warmed up", sql, &workloads, Role::Baseline)])
}

/// Joins a file of auctions with the wins beside it, as streams.
pub fn join(tools: &Path, auctions: &Path, scratch: &Path) -> Result<Usage> {
    let flink = with_tables(tools, include_str!("flink/join_setup.sql"))?;
    flink.run(include_str!("flink/interval_join.sql"), auctions, scratch)
}

fn with_tables(tools: &Path, setup: &'static str) -> Result<Peer> {
    ensure!(
        project::succeeds(Command::new("java").arg("-version")),
        "Flink needs Java 17: install it, or leave `flink` out of --contenders"
    );
    let python = peer::install(&tools.join("flink-2.3.0"), &PIP_ARGUMENTS)?;
    Ok(Peer { name: "Flink 2.3.0", python, driver: include_str!("flink/driver.py"), setup })
}
