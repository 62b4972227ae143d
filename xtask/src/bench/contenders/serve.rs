//! `bidtally serve` from start to exit: HTTP, zlib, fsync and publishing are all in its time.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bidtally_load::workload::Shape;

use super::{Contender, Role, load_flags};
use crate::bench::auctions::Log;
use crate::bench::input::{Input, Workload};
use crate::meter::Usage;
use crate::server::Server;

pub const NAME: &str = "`bidtally serve`";
pub const SERVER_KEYS: &str = "threads = 1";

pub struct Serve {
    pub bidtally: PathBuf,
}

impl Contender for Serve {
    fn name(&self) -> String {
        NAME.into()
    }

    fn role(&self, workload: Workload) -> Option<Role> {
        Some(match workload {
            Workload::Auctions(Log::Auctions) => Role::Target(1.6),
            Workload::Auctions(Log::Ten | Log::Prebid) => Role::Shown,
            Workload::Bids(Shape::Lean) => Role::Target(1.5),
            Workload::Bids(Shape::Many | Shape::Rich) => Role::Target(1.25),
            Workload::Bids(Shape::Shuffled) => Role::Target(1.0),
            Workload::Yahoo => return None,
        })
    }

    fn count(&self, input: Input, scratch: &Path) -> Result<Usage> {
        let requests = input.requests()?;
        let server = Server::start(&self.bidtally, &input.config()?, SERVER_KEYS, scratch)?;
        server.addresses.load_all(&load_flags(requests.count), requests.bodies)?;
        server.finish()
    }
}
