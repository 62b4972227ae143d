//! `bidtally serve` from start to exit: HTTP, zlib, fsync and publishing are all in its time.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bidtally_client::workload::Shape;

use super::{Contender, Role};
use crate::bench::dataset::Dataset;
use crate::meter::Usage;
use crate::server::Server;

pub struct Serve {
    pub bidtally: PathBuf,
    pub config: String,
}

impl Contender for Serve {
    fn name(&self) -> String {
        "`bidtally serve`".into()
    }

    fn role(&self, shape: Shape) -> Role {
        if shape == Shape::Lean { Role::Target(0.8) } else { Role::Shown }
    }

    fn count(&self, dataset: &Dataset, scratch: &Path) -> Result<Usage> {
        let server = Server::start(&self.bidtally, &self.config, "threads = 1", scratch)?;
        let flags = format!("--connections 128 --requests {}", dataset.requests);
        server.addresses.load_all(&flags, &dataset.bodies)?;
        server.finish()
    }
}
