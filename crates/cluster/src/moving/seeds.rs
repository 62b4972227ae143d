//! The first saved state of each partition, made from a lone node's folder.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bidtally_connector::Objects;
use bidtally_engine::shard::Mark;
use bidtally_ledger::routing::partition_of;
use bidtally_ledger::{Portion, Split};
use bidtally_state::Error;
use bidtally_state::folder::BOOKS;
use bidtally_state::manifest::{Manifest, StoredRollup};
use bidtally_store::{DiskStore, Snapshot, random_seed};

use super::{Moving, remove_folder};
use crate::partition::open::first_partition_manifest;
use crate::protocol::{Partition, Topic};
use crate::snapshot_store::SnapshotStore;

const TRANSFER_THREADS: usize = 8;
/// The cache of a shard's new books. It is small, since they are only written here.
const CACHE_BYTES: usize = 1 << 20;
/// Where a shard's log starts. Above 0, the manifest knows that there are books to miss.
const FIRST_SEQUENCE: u64 = 1;

impl Moving {
    /// Saves a first state for each partition. `node` is this node's name. The disk needs room for
    /// one shard's books at a time.
    pub fn seed(
        &mut self,
        objects: &Arc<dyn Objects>,
        partitions: u32,
        node: &str,
    ) -> Result<(), Error> {
        let Some(lone) = &mut self.lone else { return Ok(()) };
        let whole = lone.window_store.inspect(Manifest::clone);
        let first_manifest = |partition| {
            let mut manifest = first_partition_manifest(partition, &self.id, self.start.now);
            manifest.progress.clock = whole.progress.clock;
            manifest.taken.clone_from(&whole.taken);
            manifest
        };
        let save = |partition, snapshot: &Snapshot| {
            let (objects, seed) = (objects.clone(), random_seed());
            SnapshotStore::start_over(objects, partition, node, TRANSFER_THREADS, seed)
                .and_then(|mut store| store.save(snapshot))
                .map_err(|error| Error::Unusable(format!("cannot save {partition}: {error}")))
        };
        for partition in Topic::Totals.partitions(partitions) {
            let mut manifest = first_manifest(partition);
            manifest.shared_plan.clone_from(&whole.shared_plan);
            manifest.rollups = whole.rollups.iter().map(|(&id, it)| (id, heir_of(it))).collect();
            // No window may expire, or pass for complete, before the folder's counts have come.
            manifest.inbox.get_or_insert_default().expect(node);
            save(partition, &Snapshot { head: manifest.to_head(), ..Snapshot::default() })?;
        }

        for partition in Topic::Keyed.partitions(partitions).filter(|_| whole.keyed.has_records()) {
            // No record may be unmatched before what the folder remembers has come.
            let mut manifest = first_manifest(partition);
            manifest.inbox.get_or_insert_default().expect(node);
            save(partition, &Snapshot { head: manifest.to_head(), ..Snapshot::default() })?;
        }

        let Some(books) = &mut lone.books else { return Ok(()) };
        let scratch = self.start.folder.moving().join("books");
        for partition in Topic::Ledger.partitions(partitions) {
            remove_folder(&scratch)?;
            let mut manifest = first_manifest(partition);
            manifest.progress.ledger = FIRST_SEQUENCE;
            let mut snapshot = Snapshot { head: manifest.to_head(), ..Snapshot::default() };
            add_portion(books, (partition, partitions), &scratch, &mut snapshot)
                .map_err(Error::disk("split the books into", &scratch))?;
            save(partition, &snapshot)?;
            tracing::info!("{partition}: its accounts are saved");
        }
        remove_folder(&scratch)
    }
}

/// A rollup with no windows, whose revisions pass all that sinks have had from the lone node.
pub(super) fn heir_of(rollup: &StoredRollup) -> StoredRollup {
    let revisions = rollup.windows.values().map(|window| window.revision);
    // One that a sink was still owed may be older than others that have expired.
    let ends = rollup.windows.values().map(|window| window.end.saturating_sub(1));
    StoredRollup {
        revision_floor: revisions.fold(rollup.revision_floor, u64::max),
        expired_through: ends.fold(rollup.expired_through, i64::min),
        expired_events: 0,
        windows: BTreeMap::new(),
        ..rollup.clone()
    }
}

fn add_portion(
    books: &mut Split,
    (partition, partitions): (Partition, u32),
    scratch: &Path,
    snapshot: &mut Snapshot,
) -> io::Result<()> {
    let store = DiskStore::open(scratch, CACHE_BYTES)?;
    let mark = serde_json::to_vec(&Mark { sequence: FIRST_SEQUENCE, ..Mark::default() })?;
    let owns = |id: &str| partition_of(id.as_bytes(), partitions) == partition.index;
    books.write(Portion { owns: &owns, has_counts: partition.index == 0, mark: &mark }, &store)?;
    store.fill_snapshot(BOOKS, snapshot, &|_| false)
}
