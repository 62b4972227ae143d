//! The floor from start to exit, under the load that `serve` gets.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Contender, Role, load_flags};
use crate::bench::input::{Input, Workload};
use crate::meter::{Metered, Usage};
use crate::server::Addresses;

pub const NAME: &str = "The floor";

pub struct Floor {
    /// The load generator.
    pub bidtally: PathBuf,
    pub binary: PathBuf,
}

/// Waits until a floor listens.
pub fn addresses(bidtally: &Path, floor: &mut Metered) -> Result<Addresses> {
    let origin = floor.line_after("floor: ready ")?;
    Addresses::parse(bidtally, &format!("ingest={origin} api={origin}"))
}

impl Contender for Floor {
    fn name(&self) -> String {
        NAME.into()
    }

    fn role(&self, workload: Workload) -> Option<Role> {
        (workload != Workload::Yahoo).then_some(Role::Shown)
    }

    fn count(&self, input: Input, scratch: &Path) -> Result<Usage> {
        let requests = input.requests()?;
        let mut process = Metered::start(&Command::new(&self.binary), scratch)?;
        let addresses = addresses(&self.bidtally, &mut process)?;
        addresses.load_all(&load_flags(requests.count), requests.bodies)?;
        let usage = process.terminate()?;
        let inflated: u64 = process.line_after("floor: inflated ")?.parse()?;
        let sent = fs::metadata(input.records())?.len();
        ensure!(inflated == sent, "it inflated {inflated} bytes, but {sent} were sent");
        Ok(usage)
    }

    /// It writes nothing, and `count` has checked how much it inflated.
    fn check(&self, _: Input, _: &Path) -> Result<()> {
        Ok(())
    }
}
