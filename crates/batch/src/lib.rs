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
mod publish;
mod spill;
mod summary;
mod survey;
#[cfg(test)]
mod tests;
mod windows;
mod worker;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{io, panic, thread};

use bidtally_connector::SinkError;
use bidtally_decode::BodyError;
use bidtally_expr::Nanos;
use bidtally_plan::Plan;

pub use backfill::{Backfill, Booked};
use budget::Budget;
use events::SpooledEvents;
pub use findings::{Findings, InputFindings, Unmatched};
pub use inputs::Input;
use inputs::Queue;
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
    events: Option<SpooledEvents>,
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
    let has_books = inputs.iter().any(|input| input.is_booked(&plan));
    let budget = Budget::new(options.threads, options.memory_limit, has_books);
    count_within(budget, plan, inputs, options, bytes_read)
}

fn count_within(
    budget: Budget,
    plan: Arc<Plan>,
    inputs: &[Input],
    options: &Options,
    bytes_read: &AtomicU64,
) -> Result<Counted, RunError> {
    let queue = Queue::new(&plan, inputs, bytes_read);
    let finished = on_threads((0..budget.threads).collect(), |number| {
        let work = || {
            let mut worker = Worker::new(&plan, options, budget);
            let booked = if number == 0 { worker.book(&queue)? } else { None };
            Ok((booked, worker.run(&queue)?))
        };
        work().inspect_err(|_| queue.stop())
    })?;

    let (mut summary, mut spills, mut booked) = (Summary::default(), Vec::new(), None);
    for (its_booked, (its_summary, its_spills)) in finished {
        booked = booked.or(its_booked);
        summary.absorb(its_summary);
        spills.extend(its_spills);
    }
    let spills = narrow(&plan, spills, options, budget)?;
    let (booked, events) = booked.map_or((None, None), |(booked, events)| (Some(booked), events));
    Ok(Counted { summary, booked, events, plan, options: options.clone(), budget, spills })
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
