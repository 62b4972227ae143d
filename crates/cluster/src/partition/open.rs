//! Takes a partition over from its last snapshot. Nothing is replayed: Kafka has the rest.

use std::sync::Arc;

use bidtally_connector::{NamedSink, Objects, Part, Wants};
use bidtally_engine::counter::CounterContext;
use bidtally_engine::keyed::Shards;
use bidtally_engine::ledger::{Directory, Inline};
use bidtally_engine::recovery::replay::OnDamage;
use bidtally_engine::recovery::{Start, ledger, open};
use bidtally_plan::ClusterConfig;
use bidtally_state::Error;
use bidtally_state::manifest::{Manifest, SteadyClock};
use bidtally_state::window_store::{Lease, PartitionLease, Subscriber, WindowStore};
use fastrand::Rng;

use super::intake::Intake;
use crate::Setback;
use crate::protocol::{Partition, Topic};
use crate::snapshot_store::{SnapshotError, SnapshotStore};

/// Who is taking which partition over, and where its snapshots are.
pub struct Claim<'a> {
    pub partition: Partition,
    pub cluster: &'a ClusterConfig,
    pub cluster_id: &'a str,
    pub node: &'a str,
    pub objects: Arc<dyn Objects>,
    pub lease: Arc<dyn Lease>,
    /// How many files are fetched or saved at a time.
    pub transfers: usize,
    pub directory: Arc<Directory>,
}

/// A partition as its last snapshot left it. No earlier owner can save another.
pub struct TakenOver {
    pub snapshot_store: SnapshotStore,
    pub window_store: Arc<WindowStore>,
    /// Only a partition of the ledger has one.
    pub shard: Option<Inline>,
    /// Only a partition of keyed records has these.
    pub keyed: Option<Shards>,
    pub intake: Intake,
}

/// Claims a partition, fetches its snapshot into the empty folder of `start`, and opens that.
pub fn take_over(start: &Start, claim: Claim, sinks: &[NamedSink]) -> Result<TakenOver, Setback> {
    let Claim { partition, cluster, cluster_id, node, objects, lease, transfers, directory } =
        claim;
    let folder = (&*start.folder.disk, &*start.folder.root);
    let (snapshot_store, head) =
        SnapshotStore::take_over(objects, partition, node, folder, transfers, !start.seed)?;
    let (window_store, shard, context) =
        open_partition(start, (partition, cluster_id), head.as_deref(), sinks)?;
    let part = Part { index: partition.index, count: cluster.partitions };
    window_store.take_lease(PartitionLease { part, lease });
    let inbox = window_store.inspect(|manifest| manifest.inbox.clone()).unwrap_or_default();
    let mut intake = Intake::new(partition, inbox, window_store.rollup_ids(), cluster);
    intake.operators = window_store.inspect(|Manifest { keyed, .. }| {
        keyed.operators.keys().chain(&keyed.retired).copied().collect()
    });
    let (plan, parts) = (start.plan.clone(), (window_store.clone(), context));
    let keyed =
        (partition.topic == Topic::Keyed).then(|| Shards::new(start, plan, parts, Some(directory)));
    Ok(TakenOver { snapshot_store, window_store, shard, keyed, intake })
}

/// Keeps the sinks that a partition feeds, each wanting only what this kind of partition has.
pub fn sinks_of(topic: Topic, mut sinks: Vec<NamedSink>) -> Vec<NamedSink> {
    sinks.retain_mut(|NamedSink { wants, rollups, .. }| {
        if topic == Topic::Keyed || wants.stream.is_some() {
            return topic == Topic::Keyed && wants.stream.is_some();
        }
        if topic == Topic::Totals {
            *wants = Wants { events: false, books: false, devices: false, ..*wants };
            return wants.totals;
        }
        rollups.clear();
        *wants = Wants { totals: false, changes: false, open_windows: false, ..*wants };
        wants.events || wants.books || wants.devices
    });
    sinks
}

/// The shard comes with a ledger's partition.
pub type Opened = (Arc<WindowStore>, Option<Inline>, Arc<CounterContext>);

/// `head` is the saved snapshot's, if there is one.
pub fn open_partition(
    start: &Start,
    (partition, cluster_id): (Partition, &str),
    head: Option<&[u8]>,
    sinks: &[NamedSink],
) -> Result<Opened, Error> {
    let Start { folder, plan, budget, now, .. } = start;
    let mut rng = Rng::with_seed(start.seed);
    let first = || Ok(first_partition_manifest(partition, cluster_id, *now));
    let mut manifest = head.map_or_else(first, Manifest::from_head)?;
    manifest.assume_past_traffic(plan, *now);
    for topic in Topic::ALL.into_iter().filter(|topic| !topic.is_in(plan)) {
        manifest.inbox.iter_mut().for_each(|inbox| inbox.forget_shards(topic.name()));
    }
    let (store, context) = open(folder, plan.clone(), manifest, budget, None, &mut rng)?;
    let open_shard = || {
        let losses = &mut Vec::new();
        ledger::open(start, plan.clone(), &store, &context, OnDamage::Stop, losses, &mut rng)
    };
    let mut shard = (partition.topic == Topic::Ledger).then(open_shard).transpose()?;
    let subscribers = sinks.iter().map(|sink| Subscriber::new(plan, sink)).collect();
    store.adopt(&[], Vec::new(), subscribers, *now)?;
    if let Some(inline) = &mut shard {
        ledger::adopt(inline, plan, &store)?;
        inline.shard.hear(store.inspect(|manifest| manifest.inbox.clone()).unwrap_or_default());
    }
    Ok((store, shard, context))
}

/// The manifest of a partition that has taken nothing.
pub fn first_partition_manifest(partition: Partition, cluster_id: &str, now: i64) -> Manifest {
    let mut manifest = Manifest { inbox: Some(Default::default()), ..Manifest::default() };
    manifest.progress.clock = SteadyClock::new(now);
    manifest.writer = cluster_id.to_owned();
    if partition.topic != Topic::Totals {
        // Each shard numbers its own batches of events.
        manifest.writer += &format!("-{:03}", partition.index);
        manifest.start_sending();
    }
    manifest
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::Disk { .. } => Self::Passing(error.to_string()),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

impl From<SnapshotError> for Setback {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::Unusable(cause) => Self::Lasting(cause),
            _ => Self::Passing(error.to_string()),
        }
    }
}
