//! One ownership of a partition, stepped by hand. It has no lease, so a former owner goes on.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bidtally_cluster::Setback;
use bidtally_cluster::partition::intake::{Intake, Taken};
use bidtally_cluster::partition::open::{Claim, TakenOver, sinks_of, take_over};
use bidtally_cluster::partition::shard_round::{SavedState, ShardSender};
use bidtally_cluster::protocol::Partition;
use bidtally_cluster::shuffle_writer::ShuffleWriter;
use bidtally_cluster::snapshot_store::SnapshotStore;
use bidtally_connector::Part;
use bidtally_engine::keyed::{Pass, Shards, enqueue};
use bidtally_engine::ledger::Inline;
use bidtally_engine::publisher::Publisher;
use bidtally_expr::Nanos;
use bidtally_ledger::{Change, MemoryStore, Store, Time};
use bidtally_state::manifest::Queue;
use bidtally_state::outbox::Outgoing;
use bidtally_state::window_store::{Lease, Scope, WindowStore};
use bidtally_store::{Disk, Snapshot, read_all};

use super::world::{Outside, PARTITIONS};
use crate::Site;

const BOOKS_FILE: &str = "books.json";

pub struct Owner {
    pub window_store: Arc<WindowStore>,
    pub shard: Option<Inline>,
    keyed: Option<Shards>,
    intake: Intake,
    /// It publishes nothing before it has caught up to this.
    goal: u64,
    /// The log's end when a successor took over. A real lease lets it publish nothing past that.
    pub lease_end: u64,
    snapshot_store: SnapshotStore,
    books: Arc<MemoryStore>,
    saved: Arc<SavedChanges>,
    saved_sequence: u64,
    sender: Option<ShardSender>,
    /// A shard of keyed state has none.
    publisher: Option<Publisher>,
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
        let mut start = site.next_start();
        site.disk.create_folder(&start.folder.root).unwrap();
        let (disk, books, open_store) = (site.disk.clone(), site.books.clone(), start.open_store);
        start.open_store = Box::new(move |path, cache_bytes| {
            if let Ok(json) = read_all(&disk, &Path::new("data").join(BOOKS_FILE)) {
                let rows: Vec<(Vec<u8>, Vec<u8>)> = serde_json::from_slice(&json).unwrap();
                books
                    .commit(Nanos::MIN, &mut |put| rows.iter().try_for_each(|(k, v)| put(k, v)))?;
            }
            open_store(path, cache_bytes)
        });

        let mut sinks = sinks_of(partition.topic, vec![outside.shared_sink.named(&start.plan)]);
        let saved = Arc::<SavedChanges>::default();
        let claim = Claim {
            partition,
            cluster: site.config.cluster.as_ref().unwrap(),
            cluster_id: "cluster",
            node: "merger",
            objects: Arc::new(outside.objects.clone()),
            lease: saved.clone(),
            transfers: 1,
            directory: Arc::default(),
        };
        let TakenOver { snapshot_store, window_store, shard, keyed, intake } =
            match take_over(&start, claim, &sinks) {
                Ok(taken_over) => taken_over,
                Err(Setback::Lasting(cause)) => panic!("{partition}: {cause}"),
                Err(_) => return None,
            };
        let goal = outside.log.get().end(partition);
        let taken_over = Some((window_store.inspect(|manifest| manifest.progress.ledger), goal));
        let writer = ShuffleWriter::new(partition.to_string(), PARTITIONS, outside.log.clone());
        Some(Self {
            intake: Intake { taken_over, ..intake },
            goal,
            lease_end: u64::MAX,
            sender: Some(ShardSender::new(partition, writer, seed)),
            publisher: sinks.pop().map(|sink| Publisher::new(0, sink, false, 1 << 20)),
            keyed,
            books: site.books.clone(),
            saved_sequence: 0,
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
        self.intake.take(&messages, outside.now, &mut taken).map_err(|stop| stop.0)?;
        if self.keyed.is_some() {
            let mut records = Outgoing::new(Queue::Keyed);
            enqueue(taken.bundles, &mut records);
            let queued = self.window_store.take_keyed(&mut records, &self.intake.inbox);
            return queued.map_err(|error| error.to_string());
        }
        let Some(inline) = &mut self.shard else {
            return self
                .window_store
                .take_partials(&taken.partials, &self.intake.inbox)
                .map_err(|e| e.to_string());
        };
        for run in &taken.runs {
            inline.make_way(&self.window_store, run.events.len()).unwrap();
            inline
                .shard
                .take_events(
                    (run.arrival, run.has_waited),
                    &run.events,
                    self.window_store.trusted(),
                )
                .unwrap();
        }
        inline.shard.hear(self.intake.inbox.clone());
        Ok(())
    }

    /// What its reader and its sink do by themselves.
    pub fn live(&mut self, outside: &Outside, scope: Scope, elapsed_ms: u64) {
        let (window_store, now) = (&*self.window_store, outside.now);
        window_store.tick(now, elapsed_ms).unwrap();
        self.keyed.iter().for_each(|shards| _ = shards.merge(&|| false).unwrap());
        let is_serving = self.is_serving();
        let Some(publisher) = self.publisher.as_mut().filter(|_| is_serving) else { return };
        let Some(inline) = &mut self.shard else {
            window_store.advance(self.intake.through(now)).unwrap();
            outside.shared_sink.get().is_writer_past_lease =
                self.intake.inbox.offset > self.lease_end;
            publisher.pass(window_store, scope).unwrap();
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
        let _ = publisher.pass_queue(window_store, Queue::Events, scope, now).unwrap();
    }

    /// Says whether the sender of the change was told that it was made.
    pub fn change(&mut self, change: &Change, now: Nanos) -> bool {
        let is_serving = self.is_serving();
        let inline = self.shard.as_mut().unwrap();
        if !is_serving || inline.shard.operator.books.check(change).unwrap().is_err() {
            return false;
        }
        inline.change(&self.window_store, now, change).unwrap();
        while inline.shard.operator.books.has_backlog() {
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
        self.saved_sequence = if is_saved { saved.sequence } else { self.saved_sequence };
        is_saved
    }

    /// A shard's round. With `is_hasty`, it sends what it has not saved, as it never must.
    pub fn round(&mut self, now: Nanos, is_hasty: bool) {
        let mut heartbeat = self.is_serving().then(|| self.intake.heartbeat(now));
        match (&mut self.shard, self.keyed.as_ref().zip(heartbeat.as_mut())) {
            (Some(inline), _) => inline.commit(&self.window_store, false).unwrap(),
            (None, Some((shards, heartbeat))) => {
                heartbeat.pending = shards.pass(Pass { began: now, now, is_flush: false }).unwrap();
            }
            (None, None) => return,
        }
        let (store, mut sender) = (self.window_store.clone(), self.sender.take().unwrap());
        let _ = sender.send_round(&store, &mut Saving { owner: self, is_hasty }, false, heartbeat);
        self.sender = Some(sender);
    }
}

struct Saving<'a> {
    owner: &'a mut Owner,
    is_hasty: bool,
}

impl SavedState for Saving<'_> {
    fn save(&mut self) -> Result<(), Setback> {
        let is_saved = self.is_hasty || self.owner.save();
        is_saved.then_some(()).ok_or(Setback::Passing("it is not saved".into()))
    }

    fn sequence(&self) -> u64 {
        self.owner.saved_sequence
    }
}
