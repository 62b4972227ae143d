//! The partitions that run on this node.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bidtally_store::{RealDisk, lock};

use super::FOLDER;
use crate::kafka::member::Shared;
use crate::kafka::reader::{Reader, Tap, TapFeed};
use crate::protocol::Partition;
use crate::{Cluster, Owned, PartitionSetup, PartitionStatus};

#[derive(Default)]
pub struct Holdings {
    held: Mutex<BTreeMap<Partition, Holding>>,
    /// Numbers the folders, since a former owner may still be removing its own.
    starts: AtomicU64,
}

#[derive(Clone)]
pub struct Holding {
    pub owned: Owned,
    pub tap: Arc<Tap>,
}

impl Holdings {
    pub fn get(&self, partition: Partition) -> Option<Owned> {
        lock(&self.held).get(&partition).map(|holding| holding.owned.clone())
    }

    pub fn all(&self) -> Vec<Holding> {
        lock(&self.held).values().cloned().collect()
    }

    pub fn statuses(&self) -> BTreeMap<String, PartitionStatus> {
        let all = self.all().into_iter();
        all.map(|Holding { owned, .. }| (owned.partition().to_string(), owned.status())).collect()
    }

    pub(super) fn start(
        &self,
        shared: &Arc<Shared>,
        reader: &Reader,
        partition: Partition,
    ) -> Result<(), String> {
        let settings = &shared.settings;
        let sinks = bidtally_connect::open_sinks(&settings.config, Arc::new(RealDisk));
        let name = format!("{partition}.{}", self.starts.fetch_add(1, Ordering::Relaxed));
        let tap = reader.tap(settings.topic_name(partition.topic), partition.index);
        let setup = PartitionSetup {
            config: settings.config.clone(),
            partition,
            cluster_id: shared.cluster_id.get().ok_or("this node has yet to join")?.clone(),
            node: shared.node().into(),
            folder: settings.config.server.data_dir.join(FOLDER).join(name),
            feed: Box::new(TapFeed(tap.clone())),
            post: shared.clone(),
            objects: settings.state.objects(),
            directory: shared.directory().clone(),
            sinks: sinks.map_err(|error| error.message().to_owned())?,
            replace: shared.replace,
        };
        let owned = Owned::start(setup).map_err(|error| error.to_string())?;
        lock(&self.held).insert(partition, Holding { owned, tap });
        Ok(())
    }

    /// Ends them with nothing more saved. One that has ended already is only removed.
    pub(super) fn remove(&self, partitions: impl IntoIterator<Item = Partition>) {
        let removed: Vec<_> = {
            let mut held = lock(&self.held);
            partitions.into_iter().filter_map(|partition| held.remove(&partition)).collect()
        };
        removed.iter().for_each(|holding| holding.owned.abandon());
        removed.iter().for_each(|holding| holding.tap.close());
    }
}
