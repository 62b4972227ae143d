//! Counts files and publishes every window once, with no journal and no data folder.
//!
//! Workers take chunks of the files and count them in tables of their own. A table that outgrows
//! its share of memory is sorted and set aside in a temporary file, and so is the last, though it
//! may stay in memory. A window's totals are a merge of these sorted *spills*. One worker reads
//! all of the ledger's files, in order, since which of two duplicates counts depends on it.
//!
//! ```
//! use std::sync::{Arc, atomic::AtomicU64};
//!
//! use bidtally_batch::{Input, Options};
//!
//! let plan = bidtally_plan::Plan::from_stored(
//!     "streams.views.fields.site = 'string'
//!      rollups.by_site = { stream = 'views', keys = ['site'] }",
//! )?;
//! let file = tempfile::NamedTempFile::new()?;
//! std::fs::write(&file, r#"{"site": "news"} {"site": "news"}"#)?;
//!
//! let inputs = [Input { stream: 0, path: Some(file.path().into()) }];
//! let temp_folder = std::env::temp_dir();
//! let backfill = Default::default();
//! let options = Options { threads: 2, memory_limit: 64 << 20, arrival: 0, temp_folder, backfill };
//! let counted = bidtally_batch::count(Arc::new(plan), &inputs, &options, &AtomicU64::new(0))?;
//! assert_eq!(counted.summary.counts.accepted, 2);
//! assert_eq!(counted.windows().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backfill;
mod budget;
mod events;
mod findings;
mod inputs;
mod keyed;
mod publish;
mod spill;
mod summary;
mod survey;
#[cfg(test)]
mod tests;
mod windows;
mod worker;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{io, mem, panic, thread};

use bidtally_connector::SinkError;
use bidtally_decode::BodyError;
use bidtally_expr::Nanos;
use bidtally_plan::Plan;

use backfill::Bookkeeper;
pub use backfill::{Backfill, Booked};
use budget::Budget;
use events::SpooledEvents;
pub use findings::{Findings, InputFindings, Unmatched};
pub use inputs::Input;
use inputs::Queue;
pub use keyed::Decided;
pub use publish::{Period, Publication, Published};
use spill::{Spill, SpillFile};
pub use summary::{Summary, Tally};
pub use survey::{Replaced, Step};
pub use windows::{Window, Windows};
use worker::Worker;

/// What a run may use, and the time that it assumes.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most threads to use. A small `memory_limit` allows fewer.
    pub threads: usize,
    /// Bytes for the whole process.
    pub memory_limit: u64,
    /// When every record is taken to have arrived.
    pub arrival: Nanos,
    /// Where tables spill to, in files with no names, and where the books get a folder.
    pub temp_folder: PathBuf,
    /// Used if any input is of the ledger's streams.
    pub backfill: Backfill,
}

/// Why a run stopped.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// An input is missing, unreadable or cut short.
    #[error("cannot read {name}: {cause}")]
    Input {
        /// The input's name.
        name: String,
        /// What is wrong with it.
        cause: BodyError,
    },
    /// A temporary file failed.
    #[error("cannot spill to {}: {cause}; set TMPDIR, or raise memory_limit", .folder.display())]
    Spill {
        /// Where the file was.
        folder: PathBuf,
        /// How it failed.
        cause: io::Error,
    },
    /// The books refused an account, a deposit or a campaign.
    #[error("the catalog: {0}")]
    Catalog(bidtally_ledger::Refused),
    /// A sink refused a window or a batch, or failed.
    #[error("sink `{name}`: {cause}")]
    Sink {
        /// The sink's name.
        name: String,
        /// What it said.
        cause: SinkError,
    },
    /// The system has no more threads.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// The totals of a run, ready to be read or published.
pub struct Counted {
    /// What became of the records.
    pub summary: Summary,
    /// What became of the ad events, if the ledger had any input.
    pub booked: Option<Booked>,
    /// What became of the records of each of the plan's keyed operators.
    pub decided: Vec<Decided>,
    /// The rows for sinks, by their stream. `None` stands for the booked ones.
    events: BTreeMap<Option<usize>, Vec<SpooledEvents>>,
    plan: Arc<Plan>,
    options: Options,
    budget: Budget,
    /// No more than the budget's fan-in.
    spills: Vec<Spill>,
}

impl Counted {
    /// Every window that has events, by rollup and then by time.
    pub fn windows(&self) -> Windows<'_> {
        Windows::new(&self.plan, &self.spills)
    }
}

/// Counts every input. `bytes_read` rises as they are read, by their bytes as stored.
pub fn count(
    plan: Arc<Plan>,
    inputs: &[Input],
    options: &Options,
    bytes_read: &AtomicU64,
) -> Result<Counted, RunError> {
    // A misspelt name should not wait for the files before it.
    inputs.iter().try_for_each(|input| input.size().map(drop))?;
    let (has_books, is_keyed) = (has_books(&plan, inputs), !plan.operators.is_empty());
    let budget = Budget::new(options.threads, options.memory_limit, has_books, is_keyed);
    count_within(budget, plan, inputs, options, bytes_read)
}

fn count_within(
    budget: Budget,
    plan: Arc<Plan>,
    inputs: &[Input],
    options: &Options,
    bytes_read: &AtomicU64,
) -> Result<Counted, RunError> {
    let (queue, spill_error) =
        (Queue::new(&plan, inputs, bytes_read), |it| options.spill_error(it));
    let mut keeper = None;
    if let Some(ledger) = plan.ledger.as_ref().filter(|_| has_books(&plan, inputs)) {
        let opened = Bookkeeper::open(&plan, ledger, options, budget.books_bytes);
        keeper.insert(opened.map_err(spill_error)?).apply(options)?;
    }
    let mut workers =
        Vec::from_iter((0..budget.threads).map(|it| Worker::new(&plan, options, budget, it)));
    let mut books = keeper.as_mut();
    on_threads(workers.iter_mut().map(|it| (it, books.take())).collect(), |(worker, books)| {
        let booked = books.map_or(Ok(()), |keeper| worker.book(&queue, keeper));
        booked.and_then(|()| worker.run(&queue)).inspect_err(|_| queue.stop())
    })?;
    let decided = decide_all(&plan, &mut workers, keeper.as_mut())?;

    let (mut summary, mut events) = (Summary::default(), BTreeMap::<_, Vec<_>>::new());
    let closed = keeper.map(|keeper| keeper.finish(&mut |rows| workers[0].count_booked(rows)));
    let (booked, booked_rows) = closed.transpose().map_err(spill_error)?.unzip();
    events.insert(None, booked_rows.into_iter().flatten().collect());
    for worker in &mut workers {
        summary.absorb(mem::take(&mut worker.summary));
        for (stream, spools) in mem::take(&mut worker.rows) {
            for spool in spools {
                events.entry(Some(stream)).or_default().push(spool.finish().map_err(spill_error)?);
            }
        }
    }
    let spills = on_threads(workers, |worker| worker.finish().map_err(spill_error))?;
    let spills = narrow(&plan, spills.into_iter().flatten().collect(), options, budget)?;
    Ok(Counted { summary, booked, decided, events, plan, options: options.clone(), budget, spills })
}

fn has_books(plan: &Plan, inputs: &[Input]) -> bool {
    inputs.iter().any(|input| input.reaches_ledger(plan))
}

/// Takes the keyed records through each operator in turn, and books the rows that the ledger reads.
fn decide_all(
    plan: &Plan,
    workers: &mut [Worker],
    mut keeper: Option<&mut Bookkeeper>,
) -> Result<Vec<Decided>, RunError> {
    let options = workers[0].options;
    let (spill_error, mut sorted, mut all) = (|it| options.spill_error(it), Vec::new(), Vec::new());
    for (index, operator) in plan.operators.iter().enumerate() {
        let more =
            on_threads(workers.iter_mut().collect(), |it| it.take_sorted().map_err(spill_error));
        sorted.extend(more?.into_iter().flatten());
        let own = Vec::from_iter(sorted.extract_if(.., |it| it.address.operator == operator.id));
        let decide = |worker: &mut Worker| worker.decide(index, &own).map_err(spill_error);
        let mut decided = Decided::default();
        on_threads(workers.iter_mut().collect(), decide)?
            .into_iter()
            .for_each(|it| decided.absorb(it));
        all.push(decided);

        // The workers' ranges are in order, so the ledger gets the same events however many they are.
        let spools = Vec::from_iter(workers.iter_mut().flat_map(|it| mem::take(&mut it.ad_events)));
        let Some(keeper) = &mut keeper else { continue };
        for spool in spools {
            let mut count = |rows: &_| workers[0].count_booked(rows);
            let spool = spool.finish().map_err(spill_error)?;
            spool.read().try_for_each(|it| keeper.book(&it?, &mut count)).map_err(spill_error)?;
        }
    }
    Ok(all)
}

/// Merges the smallest spills until all can be read at once.
fn narrow(
    plan: &Plan,
    mut spills: Vec<Spill>,
    options: &Options,
    budget: Budget,
) -> Result<Vec<Spill>, RunError> {
    // A sliding window reads each spill once for each of its steps.
    let steps = plan.rollups.iter().map(|rollup| rollup.windows.steps()).max().unwrap_or(1);
    let spills_max = (budget.fan_in / steps as usize).max(1);
    while spills.len() > spills_max {
        spills.sort_by_key(|spill| Reverse(spill.bytes()));
        let mut excess = spills.len() - spills_max;
        let mut groups = Vec::new();
        while excess > 0 && spills.len() > 1 && groups.len() < budget.threads {
            let size = (excess + 1).min(budget.fan_in).min(spills.len());
            groups.push(spills.split_off(spills.len() - size));
            excess -= size - 1;
        }
        spills.extend(on_threads(groups, |group| {
            let file = SpillFile::create(&options.temp_folder);
            let merged = file.and_then(|file| file.append_merged(plan, &group));
            merged.map_err(|cause| options.spill_error(cause))
        })?);
    }
    Ok(spills)
}

impl Options {
    fn spill_error(&self, cause: io::Error) -> RunError {
        RunError::Spill { folder: self.temp_folder.clone(), cause }
    }
}

/// Does each task on a thread of its own, and waits for all of them.
fn on_threads<Task: Send, Done: Send>(
    tasks: Vec<Task>,
    work: impl Fn(Task) -> Result<Done, RunError> + Sync,
) -> Result<Vec<Done>, RunError> {
    let work = &work;
    thread::scope(|scope| {
        let start = |task| thread::Builder::new().spawn_scoped(scope, move || work(task));
        let threads: Vec<_> = tasks.into_iter().map(start).collect();
        let wait = |started: io::Result<thread::ScopedJoinHandle<_>>| {
            let thread = started.map_err(RunError::Thread)?;
            thread.join().unwrap_or_else(|bug| panic::resume_unwind(bug))
        };
        threads.into_iter().map(wait).collect()
    })
}
