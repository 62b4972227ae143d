//! One ownership of a partition, stepped by hand. It has no lease, so a former owner goes on.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bidtally_cluster::partition::intake::{Intake, Taken};
use bidtally_cluster::partition::open::{open_partition, sinks_of};
use bidtally_cluster::protocol::message::Content;
use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::shuffle_writer::ShuffleWriter;
use bidtally_cluster::snapshot_store::SnapshotStore;
use bidtally_connector::Part;
use bidtally_engine::ledger::Inline;
use bidtally_engine::publisher::Publisher;
use bidtally_expr::Nanos;
use bidtally_ledger::{Change, MemoryStore, Store, Time};
use bidtally_state::manifest::Queue;
use bidtally_state::window_store::{Lease, PartitionLease, Scope, WindowStore};
use bidtally_store::{Disk, Snapshot, read_all};

use super::world::{Outside, PARTITIONS};
use crate::Site;

const BOOKS_FILE: &str = "books.json";

pub struct Owner {
    pub window_store: Arc<WindowStore>,
    pub shard: Option<Inline>,
    intake: Intake,
    /// It publishes nothing before it has caught up to this.
    goal: u64,
    snapshot_store: SnapshotStore,
    books: Arc<MemoryStore>,
    saved: Arc<SavedChanges>,
    shuffle_writer: ShuffleWriter,
    epoch: u64,
    publisher: Publisher,
}

#[derive(Default)]
struct SavedChanges(AtomicU64);

impl Lease for SavedChanges {
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    fn await_saved(&self, changes: u64) -> Result<(), String> {
        (self.0.load(Ordering::Relaxed) >= changes).then_some(()).ok_or("it is not saved".into())
    }
}

impl Owner {
    /// `None` if the object store fails.
    pub fn take_over(partition: Partition, outside: &Outside, seed: u64) -> Option<Self> {
        let mut site = Site { now: outside.now, seed, ..Site::new(&outside.config) };
        let (start, objects) = (site.next_start(), Arc::new(outside.objects.clone()));
        let folder = (&site.disk as &dyn Disk, Path::new("data"));
        site.disk.create_folder(folder.1).unwrap();
        let (snapshot_store, head) =
            SnapshotStore::take_over(objects, partition, "merger", folder, 1, seed).ok()?;
        if let Ok(json) = read_all(&site.disk, &folder.1.join(BOOKS_FILE)) {
            let rows: Vec<(Vec<u8>, Vec<u8>)> = serde_json::from_slice(&json).unwrap();
            let fill =
                &mut |put: bidtally_ledger::Visit| rows.iter().try_for_each(|(k, v)| put(k, v));
            site.books.commit(Nanos::MIN, fill).unwrap();
        }

        let mut sinks = sinks_of(partition.topic, vec![outside.shared_sink.named(&start.plan)]);
        let (window_store, shard) =
            open_partition(&start, (partition, "cluster"), head.as_deref(), &sinks).unwrap();
        let saved = Arc::<SavedChanges>::default();
        let part = Part { index: partition.index, count: PARTITIONS };
        window_store.take_lease(PartitionLease { part, lease: saved.clone() });
        let inbox = window_store.inspect(|manifest| manifest.inbox.clone()).unwrap();
        let cluster = site.config.cluster.as_ref().unwrap();
        let goal = outside.log.get().end(partition);
        let taken_over = Some((window_store.inspect(|manifest| manifest.progress.ledger), goal));
        Some(Self {
            intake: Intake {
                taken_over,
                ..Intake::new(partition, inbox, window_store.rollup_ids(), cluster)
            },
            goal,
            shuffle_writer: ShuffleWriter::new(
                partition.to_string(),
                PARTITIONS,
                outside.log.clone(),
            ),
            publisher: Publisher::new(0, sinks.remove(0), false, 1 << 20),
            books: site.books.clone(),
            epoch: seed,
            window_store,
            shard,
            snapshot_store,
            saved,
        })
    }

    pub fn is_serving(&self) -> bool {
        self.intake.inbox.offset >= self.goal
    }

    /// Takes up to so many messages.
    pub fn read(&mut self, outside: &Outside, count: usize) -> Result<(), String> {
        let (partition, offset) = (self.intake.partition, self.intake.inbox.offset);
        let (messages, mut taken) =
            (outside.log.get().read(partition, offset, count), Taken::default());
        self.intake.take(&messages, outside.now, &mut taken)?;
        let Some(inline) = &mut self.shard else {
            return self
                .window_store
                .take_partials(&taken.partials, &self.intake.inbox)
                .map_err(|e| e.to_string());
        };
        for run in &taken.runs {
            inline.make_way(&self.window_store, run.events.len()).unwrap();
            inline.shard.take_run(run, self.window_store.trusted()).unwrap();
        }
        inline.shard.hear(self.intake.inbox.clone());
        Ok(())
    }

    /// What its reader and its sink do by themselves.
    pub fn live(&mut self, outside: &Outside, scope: Scope, elapsed_ms: u64) {
        let (window_store, now) = (&*self.window_store, outside.now);
        window_store.tick(now, elapsed_ms).unwrap();
        if !self.is_serving() {
            return;
        }
        let Some(inline) = &mut self.shard else {
            window_store.advance(self.intake.through(now)).unwrap();
            self.publisher.pass(window_store, scope).unwrap();
            return while window_store.compact().unwrap() {};
        };
        let time = Time { now, trusted: inline.shard.hold_back(window_store.trusted()) };
        let index = self.intake.partition.index;
        let (mut misrouted_campaigns, _) =
            inline.shard.misrouted_campaigns(&outside.directory, Part { index, count: PARTITIONS });
        while !misrouted_campaigns.is_empty() {
            inline.make_way(window_store, 0).unwrap();
            inline.shard.pass_on(&mut misrouted_campaigns, time).unwrap();
        }
        let _ = self.publisher.pass_queue(window_store, Queue::Events, scope, now).unwrap();
    }

    /// Says whether the sender of the change was told that it was made.
    pub fn change(&mut self, change: &Change, now: Nanos) -> bool {
        let is_serving = self.is_serving();
        let inline = self.shard.as_mut().unwrap();
        if !is_serving || inline.shard.books.check(change).unwrap().is_err() {
            return false;
        }
        inline.change(&self.window_store, now, change).unwrap();
        while inline.shard.books.has_backlog() {
            inline.change(&self.window_store, now, &Change::Resume).unwrap();
        }
        self.save()
    }

    /// Says whether it could.
    pub fn save(&mut self) -> bool {
        let mut snapshot = Snapshot::default();
        if let Some(inline) = &mut self.shard {
            inline.commit(&self.window_store, false).unwrap();
            let mut rows = Vec::new();
            let visit = &mut |key: &[u8], value: &[u8]| {
                rows.push((key.to_vec(), value.to_vec()));
                Ok(())
            };
            self.books.scan(&[], visit).unwrap();
            snapshot.small_files.insert(BOOKS_FILE.into(), serde_json::to_vec(&rows).unwrap());
        }
        let saved = self
            .window_store
            .fill_snapshot(&mut snapshot, &|path| self.snapshot_store.has(path))
            .unwrap();
        let is_saved = self.snapshot_store.save(&snapshot).is_ok();
        self.saved.0.fetch_max(if is_saved { saved.changes } else { 0 }, Ordering::Relaxed);
        is_saved
    }

    /// A shard's round. With `is_hasty`, it sends what it has not saved, as it never must.
    pub fn round(&mut self, now: Nanos, is_hasty: bool) {
        let heartbeat = self.is_serving().then(|| self.intake.heartbeat(now));
        let Some(inline) = &mut self.shard else { return };
        inline.commit(&self.window_store, false).unwrap();
        let is_all = self.window_store.post(self.epoch).unwrap();
        let receipt = Content::Receipt(inline.shard.sequence());
        let own = [self.intake.partition].into_iter();
        let is_sent = (is_hasty || (self.save() && self.shuffle_writer.tell(own, receipt).is_ok()))
            && self.shuffle_writer.send_shuffle_batch(&self.window_store).is_ok();
        if let Some(heartbeat) = heartbeat.filter(|_| is_sent && is_all) {
            let _ = self.shuffle_writer.heartbeat(&self.window_store, &[Topic::Totals], &heartbeat);
        }
    }
}
