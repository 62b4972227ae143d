//! Opens a data folder, whatever state a crash left it in.
//!
//! 1. Read the manifest, and write it again. What was read may have been only in the cache, and
//!    nothing may be removed on the word of a record that a power loss could still take back.
//! 2. Remove the files that it does not name.
//! 3. Replay the ledger's log and then each lane from where it is covered, under the plan that it
//!    was written with.
//! 4. Retire those lanes, and take up the new plan.
//!
//! Each step commits as a running server does, so a crash during recovery is like any other.

pub mod ledger;
mod lookups;
mod repair;
pub mod replay;
mod transfer;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bidtally_connector::NamedSink;
use bidtally_expr::Nanos;
use bidtally_ledger::Store;
use bidtally_plan::{Config, Plan, PriceKey};
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::idempotency::Keys;
pub use bidtally_state::loss::Loss;
use bidtally_state::manifest::{self, Log, Manifest, SteadyClock};
use bidtally_state::window_store::{Subscriber, WindowStore};
use bidtally_store::machine::{default_memory_limit, default_threads};
use bidtally_store::{Disk, DiskStore, journal};
use fastrand::Rng;

use crate::budget::Budget;
use crate::counter::{Counter, CounterContext};
use crate::keyed::{Pass, Shards, send_to_cluster};
use crate::ledger::{Directory, Inline};
use crate::worker::Worker;
pub use repair::{repair, repair_from};
use replay::OnDamage;
pub use transfer::{export, import};

/// Lane numbers start with the generation, so none is ever used twice.
const WORKER_BITS: u32 = 16;
/// Files are small, since a disk may take no fsync while it discards the blocks of a removed one.
const JOURNAL: journal::Options = journal::Options { file_bytes: 8 << 20, reserve_bytes: 4 << 20 };

/// Opens the ledger's store in a folder, with a cache of so many bytes.
pub type OpenStore = Box<dyn Fn(&Path, usize) -> std::io::Result<Arc<dyn Store>>>;

/// All that a start takes from outside, so that a simulation can replay it.
pub struct Start {
    pub folder: Folder,
    pub plan: Arc<Plan>,
    pub price_keys: Vec<PriceKey>,
    pub open_store: OpenStore,
    pub workers: usize,
    /// If this is 1, neither recovery nor a keyed pass starts a thread.
    pub replay_threads: usize,
    pub budget: Budget,
    pub journal: journal::Options,
    pub now: Nanos,
    /// Senders must not be able to guess it.
    pub seed: u64,
    /// Only an edge has a directory of campaigns.
    pub directory: Option<Arc<Directory>>,
}

impl Start {
    /// On the real clock, with the config's threads and memory.
    pub fn new(config: &Config, disk: Arc<dyn Disk>, seed: u64) -> Self {
        let Config { server, plan, price_keys, .. } = config;
        let threads = server.threads.unwrap_or_else(default_threads);
        Self {
            folder: Folder { disk, root: server.data_dir.clone() },
            plan: Arc::new(plan.clone()),
            price_keys: price_keys.clone(),
            open_store: Box::new(|path, cache_bytes| {
                Ok(Arc::new(DiskStore::open(path, cache_bytes)?))
            }),
            workers: threads,
            replay_threads: threads,
            budget: Self::budget_of(config),
            journal: JOURNAL,
            now: bidtally_store::now(),
            seed,
            directory: None,
        }
    }

    pub fn budget_of(config: &Config) -> Budget {
        let threads = config.server.threads.unwrap_or_else(default_threads);
        let memory_limit = config.server.memory_limit.unwrap_or_else(default_memory_limit);
        let event_sinks =
            config.sinks.iter().map(|it| usize::from(it.events) + it.streams.len()).sum();
        Budget::new(memory_limit, threads, &config.plan, event_sinks)
    }
}

/// A data folder after step 3.
pub struct Settled {
    pub window_store: Arc<WindowStore>,
    pub counter_context: Arc<CounterContext>,
    pub ledger: Option<Inline>,
    /// The damage that was skipped.
    pub losses: Vec<Loss>,
}

/// An engine's parts, for a driver to run.
pub struct Recovered {
    pub window_store: Arc<WindowStore>,
    pub workers: Vec<(Worker, journal::Writer)>,
    pub keyed: Option<Shards>,
    pub ledger: Option<Inline>,
    /// Keeps other processes out of the data folder.
    pub lock: Box<dyn Send + Sync>,
}

pub fn recover(start: &Start, sinks: &[NamedSink]) -> Result<Recovered, Error> {
    let Start { folder, plan, budget, .. } = start;
    let mut rng = Rng::with_seed(start.seed);
    let lock = folder.lock()?;
    let mut manifest = load_manifest(start, &mut rng)?;
    take_role(start, &mut manifest)?;
    if manifest.copy_of.is_some() {
        // The original went on after the backup, so its revision numbers stand for other rows.
        manifest.writer = new_writer(&mut rng);
    }
    let Settled { window_store, counter_context, ledger, .. } =
        settle(start, manifest, OnDamage::Stop, &mut rng)?;

    let lanes =
        (0..start.workers as u64).map(|worker| window_store.generation() << WORKER_BITS | worker);
    let lanes: Vec<u64> = lanes.collect();
    let create = |&lane: &u64| create_lane(start, &folder.journal(), lane, rng.u64(..));
    let journals: Vec<_> = lanes.iter().map(create).collect::<Result<_, _>>()?;
    let subscribers = sinks.iter().map(|sink| Subscriber::new(plan, sink)).collect();
    lookups::save(folder, plan)?;
    window_store.adopt(
        &lanes,
        start.price_keys.iter().map(replay::fingerprint).collect(),
        subscribers,
        start.now,
    )?;
    if start.directory.is_some() {
        send_to_cluster(&window_store, budget.keyed_slice_bytes)?;
    }
    window_store.succeed_original(start.now)?;
    window_store.remove_retired_lanes()?;
    let mut workers = Vec::new();
    for (&lane, (appender, writer)) in lanes.iter().zip(journals) {
        let counter =
            Counter::new(plan.clone(), &start.price_keys, counter_context.clone(), &window_store);
        let worker =
            Worker::new(lane, appender, counter, window_store.clone(), budget.unsynced_bytes);
        workers.push((worker, writer));
    }
    lookups::remove_others(folder, plan)?;
    let mut ledger = ledger.filter(|_| plan.ledger.is_some());
    if let Some(ledger) = &mut ledger {
        ledger::adopt(ledger, plan, &window_store)?;
    }
    let has_keyed = !plan.operators.is_empty() && start.directory.is_none();
    let parts = (window_store.clone(), counter_context);
    let keyed = has_keyed.then(|| Shards::new(start, plan.clone(), parts, None));
    Ok(Recovered { workers, window_store, keyed, ledger, lock })
}

/// A folder that has been an edge's stays one, since the rest of its totals are in the cluster.
fn take_role(start: &Start, manifest: &mut Manifest) -> Result<(), Error> {
    let refuse = |cause| Err(Error::Unusable(format!("{} {cause}", start.folder.root.display())));
    match (start.directory.is_some(), manifest.role().is_sender()) {
        (false, true) => refuse(
            "is the data folder of a cluster's node, but the config has no `[cluster]`; put that \
             back, or use another `data_dir`",
        ),
        (true, false) if manifest.progress.ledger > 0 => {
            refuse("holds a lone node's books, which have not been moved to the cluster")
        }
        (true, false) => {
            manifest.start_sending();
            Ok(())
        }
        _ => Ok(()),
    }
}

pub fn load_manifest(start: &Start, rng: &mut Rng) -> Result<Manifest, Error> {
    match manifest::load(&start.folder)? {
        None => first_manifest(&start.folder, start.now, rng),
        Some((manifest, 0)) => Ok(manifest),
        Some(_) => {
            let path = start.folder.manifest();
            Err(Error::Damaged(format!("records of the catalog in {} are gone", path.display())))
        }
    }
}

/// Steps 1 to 3.
pub fn settle(
    start: &Start,
    mut manifest: Manifest,
    on_damage: OnDamage,
    rng: &mut Rng,
) -> Result<Settled, Error> {
    manifest.assume_past_traffic(&start.plan, start.now);
    manifest.note_keyed_restart(&start.plan, start.now);
    let mut losses = Vec::new();
    let plans = replay::stored_plans(start, &manifest, on_damage, &mut losses)?;
    let directory = manifest.shuffle.as_ref().map(|_| start.directory.clone().unwrap_or_default());
    let (window_store, context) =
        open(&start.folder, start.plan.clone(), manifest, &start.budget, directory, rng)?;
    // Books that the config no longer keeps must still get the events that were acknowledged.
    let ledger_plan = plans.values().rev().chain([&start.plan]).find(|plan| plan.ledger.is_some());
    let ledger_plan = ledger_plan.filter(|_| context.directory.is_none()).cloned();
    let open =
        |plan| ledger::open(start, plan, &window_store, &context, on_damage, &mut losses, rng);
    let mut ledger = ledger_plan.map(open).transpose()?;
    let last_plan = plans.values().next_back().cloned();
    let skipped =
        replay::all_lanes(start, &window_store, &context, plans, ledger.as_mut(), on_damage)?;
    losses.extend(skipped);
    if context.directory.is_none() {
        let (plan, parts) =
            (last_plan.unwrap_or(start.plan.clone()), (window_store.clone(), context.clone()));
        // Records that a crash left queued are counted as the config that took them would have.
        let is_new = plan.stored_text() != start.plan.stored_text() && !plan.operators.is_empty();
        let shards = Shards::new(start, plan, parts, None);
        if is_new {
            shards.pass(Pass { began: start.now, now: start.now, is_flush: false })?;
        }
        ledger
            .iter_mut()
            .try_for_each(|ledger| ledger::book_joined(ledger, &shards, &window_store))?;
    }
    if let Some(ledger) = &mut ledger {
        ledger::settle(ledger, &window_store, &losses)?;
    }
    Ok(Settled { window_store, counter_context: context, ledger, losses })
}

/// A lane has a file before anything names it, so a lane with none has been lost.
pub fn create_lane(
    start: &Start,
    path: &Path,
    lane: u64,
    seed: u64,
) -> Result<(journal::Appender, journal::Writer), Error> {
    let disk = start.folder.disk.clone();
    let (appender, mut writer) = journal::create(disk, path, lane, start.journal, seed);
    writer.create_file().map_err(Error::disk("write to", path))?;
    Ok((appender, writer))
}

fn first_manifest(folder: &Folder, now: Nanos, rng: &mut Rng) -> Result<Manifest, Error> {
    let journal = folder.journal();
    let lanes = journal::lanes(&*folder.disk, &journal).map_err(Error::disk("list", &journal))?;
    if !lanes.is_empty()
        || !folder.segments(0).numbers()?.is_empty()
        || folder.disk.list(&folder.books()).is_ok()
    {
        return Err(Error::Unusable(format!(
            "{} holds data, but its catalog is missing; \
             restore the folder from a backup, or move it away to start afresh",
            folder.root.display()
        )));
    }
    let writer = new_writer(rng);
    let mut manifest = Manifest { writer, key_seed: rng.u64(..), ..Manifest::default() };
    manifest.progress.clock = SteadyClock::new(now);
    Ok(manifest)
}

/// The name is published, so it must not give away the generator's state.
fn new_writer(rng: &mut Rng) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&rng.u128(..).to_le_bytes()))
}

/// Steps 1 and 2.
pub fn open(
    folder: &Folder,
    plan: Arc<Plan>,
    mut manifest: Manifest,
    budget: &Budget,
    directory: Option<Arc<Directory>>,
    rng: &mut Rng,
) -> Result<(Arc<WindowStore>, Arc<CounterContext>), Error> {
    manifest.generation += 1;
    manifest.share_plan(&plan);
    let (segments, key_files) = (folder.segments(0), folder.keys(manifest.generation));
    let used: BTreeSet<u64> = manifest.sorted_runs().map(|sorted_run| sorted_run.file).collect();
    let (outbox, queued) =
        (folder.outbox(0), manifest.outbox_files().map(|file| file.file).collect());
    let named = [(segments, used), (outbox, queued), (folder.keyed(0), manifest.keyed.files())];
    for (files, used) in &named {
        if let Some(&missing) = used.difference(&files.numbers()?.into_iter().collect()).next() {
            return Err(Error::Damaged(format!("{} is missing", files.path(missing).display())));
        }
    }

    let has_log = !manifest.role().is_partition();
    let log = has_log.then(|| Log::start(folder, &manifest, rng.u64(..))).transpose()?;
    for (files, used) in &named {
        files.create_folder()?;
        files.remove_others(|file| used.contains(&file))?;
    }
    key_files.create_folder()?;
    let listed = &manifest.progress.key_files;
    key_files.remove_others(|number| listed.iter().any(|file| file.number == number))?;
    let keys = Keys::new(key_files, manifest.key_seed, budget.key_index_bytes);
    listed.iter().try_for_each(|file| keys.load(file))?;

    let window_store = Arc::new(WindowStore::new(folder.clone(), plan, manifest, log, keys));
    let counter_context = CounterContext {
        segments: window_store.segments().clone(),
        large_body_turn: Mutex::new(()),
        table_bytes_max: budget.table_bytes,
        keyed_bytes_max: budget.keyed_worker_bytes,
        seed: rng.u64(..),
        ledger_began: 0.into(),
        directory,
    };
    Ok((window_store, Arc::new(counter_context)))
}
