//! One edge of the simulated cluster, with all that outlives its process.

use std::sync::{Arc, Mutex};

use bidtally_cluster::Setback;
use bidtally_cluster::protocol::{Posted, SendLog};
use bidtally_cluster::routing::{Address, KeyRouter};
use bidtally_cluster::shuffle_writer::ShuffleWriter;
use bidtally_store::lock;

use super::world::{Outside, PARTITIONS};
use crate::Site;
use crate::node::Node;

pub struct Edge {
    pub site: Site,
    pub node: Node,
    pub shuffle_writer: ShuffleWriter,
    pub router: KeyRouter,
    pub epoch: u64,
    pub is_silent: bool,
    /// Whether every partition has had a heartbeat of it. Until then it takes no records.
    pub has_spoken: bool,
    pub is_draining: bool,
}

#[derive(Default)]
pub struct SimSendLog(Mutex<Option<Posted>>, Mutex<Vec<u64>>, Mutex<u64>);

impl SendLog for SimSendLog {
    fn last(&self) -> Result<Option<Posted>, Setback> {
        Ok(*lock(&self.0))
    }

    fn record(&self, posted: Posted) -> Result<(), String> {
        *lock(&self.0) = Some(posted);
        Ok(())
    }

    fn record_unsaved(&self, shuffle_batches: u64) -> Result<(), String> {
        *lock(&self.2) = shuffle_batches;
        Ok(())
    }

    fn last_unsaved(&self, _: &str) -> u64 {
        *lock(&self.2)
    }

    fn knows_start(&self, id: u64) -> bool {
        lock(&self.1).contains(&id)
    }

    fn record_starts(&self, ids: &[u64]) -> Result<(), String> {
        lock(&self.1).extend(ids);
        Ok(())
    }
}

impl Edge {
    pub fn new(name: String, outside: &Outside, seed: u64, epoch: u64) -> Self {
        let mut site = Site { seed, workers: 2, now: outside.now, ..Site::new(&outside.config) };
        (site.sinks, site.directory) = (Vec::new(), Some(Arc::default()));
        let mut shuffle_writer = ShuffleWriter::new(name.clone(), PARTITIONS, outside.log.clone());
        shuffle_writer.send_log = Some(Arc::new(SimSendLog::default()));
        let node = site.start();
        let own = Address { node: name, folder: format!("{seed:x}"), url: String::new() };
        let router = open_router(own, &node, outside);
        let (is_silent, has_spoken, is_draining) = Default::default();
        Self { site, node, shuffle_writer, router, epoch, is_silent, has_spoken, is_draining }
    }

    pub fn name(&self) -> &str {
        &self.router.own().node
    }

    pub fn takes_records(&self) -> bool {
        self.has_spoken && !self.is_draining
    }

    /// Cuts its power, and starts it again. That undoes a drain.
    pub fn restart(&mut self, outside: &Outside) {
        (self.site.now, self.site.directory) = (outside.now, Some(Arc::default()));
        self.node = self.site.restart();
        self.router = open_router(self.router.own().clone(), &self.node, outside);
        self.is_draining = false;
    }
}

fn open_router(own: Address, node: &Node, outside: &Outside) -> KeyRouter {
    KeyRouter::open(own, Arc::new(outside.objects.clone()), node.window_store.folder().clone())
        .unwrap()
}
