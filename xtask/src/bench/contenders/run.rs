//! `bidtally run` on the uncompressed file: the same job as DuckDB's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bidtally_client::workload::Shape;

use super::{Contender, Role};
use crate::bench::dataset::Dataset;
use crate::meter::{Metered, Usage};

pub struct Run {
    pub bidtally: PathBuf,
    pub config: String,
}

impl Contender for Run {
    fn name(&self) -> String {
        "`bidtally run`".into()
    }

    fn role(&self, shape: Shape) -> Role {
        Role::Target(if shape == Shape::Lean { 1.5 } else { 1.0 })
    }

    fn count(&self, dataset: &Dataset, scratch: &Path) -> Result<Usage> {
        let config = scratch.join("bids.toml");
        fs::write(&config, &self.config)?;
        let mut run = Command::new(&self.bidtally);
        run.args(["run", "-c"]).arg(config);
        run.args(["--threads", "1", "--at", "2026-01-05T12:00:00Z"]).arg(&dataset.records);
        Metered::start(&run, scratch)?.wait()
    }
}
