//! The programs that race. To add a peer or a scenario, write a file here and list it in `all`.

mod duckdb;
mod run;
mod serve;

use std::path::Path;

use anyhow::Result;
use bidtally_client::workload::Shape;

use super::dataset::Dataset;
use crate::meter::Usage;
use crate::project;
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

/// A command of bidtally's that can race.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Measured {
    Run,
    Serve,
}

pub trait Contender {
    fn name(&self) -> String;

    fn role(&self, shape: Shape) -> Role;

    /// Counts the dataset once in the empty folder `scratch`, and leaves CSV files under its
    /// `out/impressions` and `out/bids`.
    fn count(&self, dataset: &Dataset, scratch: &Path) -> Result<Usage>;
}

/// Every contender, in the table's order. Peers are installed under `tools`.
pub fn all(
    bidtally: &Path,
    commands: &[Measured],
    tools: &Path,
) -> Result<Vec<Box<dyn Contender>>> {
    let config = project::bids_config()?;
    let mut contenders = duckdb::install(tools)?;
    for command in commands {
        let (bidtally, config) = (bidtally.to_owned(), config.clone());
        contenders.push(match command {
            Measured::Run => Box::new(run::Run { bidtally, config }),
            Measured::Serve => Box::new(Serve { bidtally, config }),
        });
    }
    Ok(contenders)
}
