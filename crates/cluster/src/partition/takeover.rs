//! A partition's life on this node: fetches its state, starts its threads, and ends them.

use std::any::Any;
use std::fs;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bidtally_engine::driver::coordinator::{self, Event};
use bidtally_engine::driver::keyed::start_merger;
use bidtally_engine::driver::{LedgerHandle, Shared, ledger, outbox_wait, spawn};
use bidtally_engine::driver::{Metrics, Role};
use bidtally_engine::recovery::Start;
use bidtally_plan::ClusterConfig;
use bidtally_state::Error;
use bidtally_store::{DiskStore, RealDisk, Unsynced, random_seed};

use super::ownership::{Ending, Ownership, State};
use super::reader::PartitionThread;
use super::saver::Saver;
use crate::partition::intake::Intake;
use crate::partition::open::{self, Claim, TakenOver, sinks_of};
use crate::shuffle_writer::ShuffleWriter;
use crate::{PartitionSetup, Phase, Setback};

const RETRY: Duration = Duration::from_secs(1);
const TRANSFER_THREADS: usize = 8;
/// Each checkpoint of a shard is saved to the object store.
const OUTBOX_WAIT_MIN: Duration = Duration::from_secs(1);

/// A partition whose threads run.
struct Started {
    shared: Arc<Shared>,
    intake: Intake,
    saver: JoinHandle<()>,
    threads: Vec<JoinHandle<()>>,
    compactor: Option<mpsc::SyncSender<()>>,
}

pub(super) fn run(mut setup: PartitionSetup, ownership: &Arc<Ownership>) {
    let (config, folder) = (setup.config.clone(), setup.folder.clone());
    let cluster = config.cluster.as_ref().expect("only a cluster has partitions");
    setup.sinks = sinks_of(setup.partition.topic, setup.sinks);
    let mut threads = Vec::new();
    if let Some(started) = take_over_in_time(&setup, cluster, ownership) {
        let Started { shared, intake, saver, compactor, .. } = started;
        threads = started.threads;
        PartitionThread::new(setup, intake, shared.clone(), ownership.clone(), compactor).run();
        let _ = shared.coordinator.send(Event::End);
        if ownership.ending() == Some(Ending::HandOver) {
            saver.join().expect("the saver does not panic");
        } else {
            threads.push(saver);
        }
        shared.is_stopping.store(true, Ordering::SeqCst);
        shared.ledger.iter().for_each(LedgerHandle::end);
    }
    ownership.change(|state| {
        (state.status.phase, state.serving, state.saver) = (Phase::Ended, None, None);
    });
    threads.into_iter().for_each(|thread| thread.join().expect("its threads do not panic"));
    let _ = fs::remove_dir_all(folder);
}

/// `None` if the partition ends first.
fn take_over_in_time(
    setup: &PartitionSetup,
    cluster: &ClusterConfig,
    ownership: &Arc<Ownership>,
) -> Option<Started> {
    let is_decided = |state: &State| state.ending.is_some() || state.holds().is_ok();
    while ownership.ending().is_none() {
        if !ownership.wait(Instant::now() + RETRY, is_decided) || ownership.ending().is_some() {
            continue;
        }
        let (cause, is_final) = match take_over(setup, cluster, ownership) {
            Ok(started) => return Some(started),
            Err(Setback::Passing(cause)) => (cause, false),
            Err(Setback::Lasting(cause)) => (cause, true),
        };
        let errors = vec![format!("cannot take it over: {cause}")];
        ownership.change(|state| {
            if state.status.errors != errors {
                tracing::error!("{}: {}", setup.partition, errors[0]);
            }
            state.status.errors = errors;
            state.status.phase = if is_final { Phase::Stopped } else { Phase::Loading };
        });
        while !ownership.pause(RETRY) && is_final {
            ownership.fail_flushes(&cause);
        }
    }
    None
}

fn take_over(
    setup: &PartitionSetup,
    cluster: &ClusterConfig,
    ownership: &Arc<Ownership>,
) -> Result<Started, Setback> {
    let PartitionSetup { config, partition, cluster_id, node, folder, objects, sinks, .. } = setup;
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).map_err(Error::disk("create", folder))?;
    let mut start = Start::new(config, Arc::new(Unsynced(RealDisk)), random_seed());
    start.folder.root.clone_from(folder);
    start.budget = start.budget.of_partition(cluster.partitions);
    // Its neighbours use the other cores.
    start.replay_threads = 1;
    start.journal.reserve_bytes = 1 << 20;
    let (objects, lease, transfers) = (objects.clone(), ownership.clone(), TRANSFER_THREADS);
    let (partition, directory) = (*partition, setup.directory.clone());
    let claim =
        Claim { partition, cluster, cluster_id, node, objects, lease, transfers, directory };
    let TakenOver { snapshot_store, window_store, shard, keyed, intake } =
        open::take_over(&start, claim, sinks)?;
    let store =
        shard.as_ref().map(|inline| inline.shard.store().clone() as Arc<dyn Any + Send + Sync>);
    let store = store.map(|store| store.downcast::<DiskStore>().expect("books are opened on disk"));
    let accounts = shard.iter().flat_map(|it| it.shard.operator.books.campaign_accounts());
    accounts.for_each(|(campaign, account)| setup.directory.learn(campaign, account));

    let queue = shard.as_ref().map(|_| LedgerHandle::new(start.budget));
    let offset = window_store.inspect(|manifest| manifest.offset());
    let (handle, metrics) =
        (queue.as_ref().map(|it| it.0.clone()), Metrics::new(0, 0).of(partition));
    let outbox_wait = outbox_wait(sinks).max(OUTBOX_WAIT_MIN);
    let (shared, events) = Shared::new(window_store, Role::Partition, handle, metrics, outbox_wait);
    ownership.change(|state| {
        (state.status.claim, state.status.phase) = (snapshot_store.claim(), Phase::CatchingUp);
        (state.status.offset, state.saved.offset) = (offset, offset);
        (state.status.errors, state.saver) = (Vec::new(), Some(shared.coordinator.clone()));
    });
    let (mut threads, mut compactor) = (Vec::new(), None);
    let keyed = keyed.map(Arc::new);
    match shard.zip(queue) {
        Some((shard, (handle, messages))) => {
            threads.extend(ledger::start(shard, &handle, messages, &shared)?);
        }
        None => {
            let (wake, thread) = match keyed.clone() {
                Some(shards) => start_merger(shards, shared.clone()),
                None => coordinator::start_compactor(shared.clone()),
            }?;
            threads.push(thread);
            compactor = Some(wake);
        }
    }
    let writer = ShuffleWriter::new(partition.to_string(), cluster.partitions, setup.post.clone());
    let saver = Saver::new(
        snapshot_store,
        (store, keyed),
        writer,
        cluster,
        shared.clone(),
        ownership.clone(),
    );
    let saver = spawn("saver", move || saver.run(&events))?;
    tracing::info!("{partition}: taken over at offset {offset}");
    Ok(Started { shared, intake, saver, threads, compactor })
}
