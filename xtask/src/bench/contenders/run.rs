//! `bidtally run` on the uncompressed file: the same job as the peers'.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bidtally_load::workload::Shape;

use super::{Contender, Role};
use crate::bench::auctions::Log;
use crate::bench::input::{Input, Workload};
use crate::meter::{Metered, Usage};

pub struct Run {
    pub bidtally: PathBuf,
}

impl Contender for Run {
    fn name(&self) -> String {
        "`bidtally run`".into()
    }

    fn role(&self, workload: Workload) -> Option<Role> {
        Some(Role::Target(match workload {
            Workload::Auctions(Log::Auctions) => 4.0,
            Workload::Auctions(Log::Ten | Log::Prebid) | Workload::Bids(Shape::Lean) => 3.0,
            Workload::Bids(Shape::Many | Shape::Rich) | Workload::Yahoo => 2.0,
            Workload::Bids(Shape::Shuffled) => 1.5,
        }))
    }

    fn count(&self, input: Input, scratch: &Path) -> Result<Usage> {
        let config = scratch.join("config.toml");
        fs::write(&config, input.config()?)?;
        let mut run = Command::new(&self.bidtally);
        run.args(["run", "-c"]).arg(config);
        run.args(["--threads", "1", "--at", "2026-01-05T12:00:00Z"]).arg(input.records());
        Metered::start(&run, scratch)?.wait()
    }
}
