//! `bidtally serve` from start to exit: HTTP, zlib, fsync and publishing are all in its time.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bidtally_load::workload::Shape;

use super::{Contender, Role, load_flags};
use crate::bench::input::{Input, Workload};
use crate::meter::Usage;
use crate::server::Server;

pub const NAME: &str = "`bidtally serve`";
pub const SERVER_KEYS: &str = "threads = 1";

pub struct Serve {
    pub bidtally: PathBuf,
    pub config: String,
}

impl Contender for Serve {
    fn name(&self) -> String {
        NAME.into()
    }

    fn role(&self, workload: Workload) -> Option<Role> {
        let Workload::Bids(shape) = workload else { return None };
        Some(Role::Target(match shape {
            Shape::Lean => 1.4,
            Shape::Many | Shape::Rich => 1.25,
            Shape::Shuffled => 1.0,
        }))
    }

    fn count(&self, input: Input, scratch: &Path) -> Result<Usage> {
        let dataset = input.requests()?;
        let server = Server::start(&self.bidtally, &self.config, SERVER_KEYS, scratch)?;
        server.addresses.load_all(&load_flags(dataset.requests), &dataset.bodies)?;
        server.finish()
    }
}
