//! Opens a data folder, whatever state a crash left it in.
//!
//! 1. Read the catalog, and write it again. What was read may have been only in the cache, and
//!    nothing may be removed on the word of a record that a power loss could still take back.
//! 2. Remove the files that it does not name.
//! 3. Replay each lane from where it is covered, under the plan that it was written with.
//! 4. Retire those lanes, and take up the new plan.
//!
//! Each step commits as a running server does, so a crash during recovery is like any other.

mod repair;
mod replay;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bidtally_expr::Nanos;
use bidtally_plan::Plan;
use bidtally_store::journal;
use fastrand::Rng;

use crate::budget::Budget;
use crate::catalog::{self, Catalog, Log, SteadyClock};
use crate::counter::{Commons, Counter};
use crate::folder::Folder;
use crate::keys::Keys;
use crate::merger::{Merger, Subscriber};
use crate::worker::Worker;
use crate::{Error, NamedSink};
pub use repair::{Loss, repair};
use replay::OnDamage;

/// Lane numbers start with the generation, so none is ever used twice.
const WORKER_BITS: u32 = 16;

/// All that a start takes from outside, so that a simulation can replay it.
pub(crate) struct Start {
    pub folder: Folder,
    pub plan: Arc<Plan>,
    pub workers: usize,
    /// With one, recovery starts no thread.
    pub replay_threads: usize,
    pub budget: Budget,
    pub journal: journal::Options,
    pub now: Nanos,
    /// Senders must not be able to guess it.
    pub seed: u64,
}

/// An engine's parts, for a driver to run.
pub(crate) struct Recovered {
    pub merger: Arc<Merger>,
    pub workers: Vec<(Worker, journal::Writer)>,
    /// Keeps other processes out of the data folder.
    pub lock: Box<dyn Send + Sync>,
}

pub(crate) fn recover(start: &Start, sinks: &[NamedSink]) -> Result<Recovered, Error> {
    let Start { folder, plan, budget, .. } = start;
    let mut rng = Rng::with_seed(start.seed);
    let lock = folder.lock()?;
    let catalog = match catalog::load(folder)? {
        None => first_catalog(folder, start.now, &mut rng)?,
        Some((catalog, 0)) => catalog,
        Some(_) => {
            let path = folder.catalog();
            return Err(Error::Damaged(format!(
                "records of the catalog in {} are gone",
                path.display()
            )));
        }
    };
    let (merger, commons) = open(folder, plan.clone(), catalog, budget, &mut rng)?;
    replay::all_lanes(folder, &merger, &commons, start.replay_threads, OnDamage::Stop)?;

    let lanes = (0..start.workers as u64).map(|worker| merger.generation() << WORKER_BITS | worker);
    let lanes: Vec<u64> = lanes.collect();
    let mut workers = Vec::new();
    for &lane in &lanes {
        let (appender, writer) = create_lane(start, &folder.journal(), lane, rng.u64(..))?;
        let counter = Counter::new(plan.clone(), commons.clone());
        let worker = Worker::new(lane, appender, counter, merger.clone(), budget.unsynced_bytes);
        workers.push((worker, writer));
    }
    let subscribers = sinks.iter().map(|sink| Subscriber::new(plan, sink)).collect();
    merger.adopt(&lanes, subscribers, start.now)?;
    merger.remove_retired_lanes()?;
    Ok(Recovered { workers, merger, lock })
}

/// A lane has a file before anything names it, so a lane with none has been lost.
pub(crate) fn create_lane(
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

fn first_catalog(folder: &Folder, now: Nanos, rng: &mut Rng) -> Result<Catalog, Error> {
    let journal = folder.journal();
    let lanes = journal::lanes(&*folder.disk, &journal).map_err(Error::disk("list", &journal))?;
    if !lanes.is_empty() || !folder.segments(0).numbers()?.is_empty() {
        return Err(Error::Unusable(format!(
            "{} holds data, but its catalog is missing; \
             restore the folder from a backup, or move it away to start afresh",
            folder.root.display()
        )));
    }
    // The name is published, so it must not give away the generator's state.
    let writer = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&rng.u128(..).to_le_bytes()));
    let mut catalog = Catalog { writer, key_seed: rng.u64(..), ..Catalog::default() };
    catalog.progress.clock = SteadyClock::new(now);
    Ok(catalog)
}

/// Steps 1 and 2.
fn open(
    folder: &Folder,
    plan: Arc<Plan>,
    mut catalog: Catalog,
    budget: &Budget,
    rng: &mut Rng,
) -> Result<(Arc<Merger>, Arc<Commons>), Error> {
    catalog.generation += 1;
    let (segments, key_files) = (folder.segments(0), folder.keys(catalog.generation));
    let pieces = catalog.windows().flat_map(|(_, window)| &window.pieces);
    let used: BTreeSet<u64> = pieces.map(|piece| piece.file).collect();
    if let Some(&missing) = used.difference(&segments.numbers()?.into_iter().collect()).next() {
        return Err(Error::Damaged(format!("{} is missing", segments.path(missing).display())));
    }

    let log = Log::start(folder, &catalog, rng.u64(..))?;
    segments.create_folder()?;
    key_files.create_folder()?;
    segments.remove_others(|file| used.contains(&file))?;
    let listed = &catalog.progress.key_files;
    key_files.remove_others(|number| listed.iter().any(|file| file.number == number))?;
    let keys = Keys::new(key_files, catalog.key_seed, budget.key_index_bytes);
    listed.iter().try_for_each(|file| keys.load(file))?;

    let merger = Arc::new(Merger::new(folder.clone(), plan, catalog, log, keys));
    let commons = Commons {
        segments: merger.segments().clone(),
        large_body_turn: Mutex::new(()),
        table_bytes_max: budget.table_bytes,
        seed: rng.u64(..),
    };
    Ok((merger, Arc::new(commons)))
}
