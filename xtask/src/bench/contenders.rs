//! The programs that race. To add one, write a file here and list it in `Entrant`.

mod clickhouse;
pub mod duckdb;
pub mod flink;
pub mod floor;
pub mod peer;
mod run;
pub mod serve;

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use super::Args;
use super::auctions::Estimates;
use super::input::{Input, Workload};
use crate::meter::Usage;
pub use serve::Serve;

/// What a contender's figure is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The fastest of these is what ratios refer to.
    Baseline,
    /// It must reach this ratio.
    Target(f64),
    /// It is only shown.
    Shown,
}

/// A value of `--contenders`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Entrant {
    Duckdb,
    Clickhouse,
    Flink,
    Floor,
    Run,
    Serve,
}

pub trait Contender {
    fn name(&self) -> String;

    /// It sits out a workload in which it has no role.
    fn role(&self, workload: Workload) -> Option<Role>;

    /// Counts the input once in the folder `scratch`, and leaves CSV files under its `out`.
    fn count(&self, input: Input, scratch: &Path) -> Result<Usage>;

    /// Checks what `count` left.
    fn check(&self, input: Input, scratch: &Path) -> Result<()> {
        input.check(scratch, Estimates::Checked)
    }
}

/// The chosen contenders, in the table's order. Peers are installed under `tools`.
pub fn chosen(args: &Args, tools: &Path) -> Result<Vec<Box<dyn Contender>>> {
    let mut contenders: Vec<Box<dyn Contender>> = Vec::new();
    for entrant in Entrant::value_variants().iter().filter(|each| args.contenders.contains(each)) {
        match entrant {
            Entrant::Duckdb => contenders.extend(duckdb::install(tools)?),
            Entrant::Clickhouse => contenders.extend(clickhouse::install(tools)?),
            Entrant::Flink => contenders.extend(flink::install(tools, &args.flink_shapes)?),
            Entrant::Floor => {
                let (bidtally, binary) = (args.bidtally()?, args.floor()?);
                contenders.push(Box::new(floor::Floor { bidtally, binary }));
            }
            Entrant::Run => contenders.push(Box::new(run::Run { bidtally: args.bidtally()? })),
            Entrant::Serve => contenders.push(Box::new(Serve { bidtally: args.bidtally()? })),
        }
    }
    Ok(contenders)
}

/// The load that `serve` and the floor both get.
pub fn load_flags(requests: u64) -> String {
    format!("--connections 128 --requests {requests}")
}
