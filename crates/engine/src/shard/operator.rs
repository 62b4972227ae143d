//! What a keyed operator must do for its shard, and where its rows go.

use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem};

use bidtally_ledger::Store;
use bidtally_plan::Plan;
use bidtally_rollup::Tables;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_state::manifest::{Queue, Span};
use bidtally_state::outbox::Outgoing;

use super::Record;

/// Is handed ordered records and their time, keeps its state in a key-value store, and emits rows.
///
/// It must read no clock and do nothing at random, since a replay has to give the same rows.
/// Its records come from a [`KeyedStep`](bidtally_decode::KeyedStep), which runs on the workers.
pub trait Operator {
    /// Where its shard's log is.
    fn log_path(folder: &Folder) -> PathBuf;

    /// Where its key-value store is.
    fn state_path(folder: &Folder) -> PathBuf;

    /// Takes one event off the front of a record's body, and says whether there was one.
    fn skip_event(bytes: &mut &[u8]) -> bool;

    /// Applies the next record. There is no `output` in a replay of rows that are stored already.
    ///
    /// It may only gather a record of events, to apply several together when it next settles.
    fn apply(&mut self, record: Record, output: Option<&mut Output>) -> Result<(), Error>;

    /// The size of the events that it has gathered.
    fn gathered_bytes(&self) -> usize;

    /// Applies those events.
    fn settle(&mut self, output: Option<&mut Output>) -> Result<(), Error>;

    /// Counts the rows that it has gathered for a batch.
    fn drain(&mut self, output: &mut Output);

    /// Makes its rows for another plan from now on.
    fn adopt(&mut self, plan: &Arc<Plan>);

    /// The memory that its state has taken since the last checkpoint.
    fn dirty_bytes(&self) -> usize;

    /// Whether it has had some of the records of a transaction, and not all.
    fn is_in_transaction(&self) -> bool;

    /// Fixes its state as it is now, for another thread to store together with `mark`.
    fn checkpoint(&mut self, mark: &[u8]) -> Save;

    /// Says that the last checkpoint is stored.
    fn checkpoint_done(&mut self);
}

/// Stores an operator's checkpoint, whole or not at all. After a failure it may be called again.
pub type Save = Box<dyn Fn(&dyn Store) -> io::Result<()> + Send>;

/// What an operator has emitted since its shard's last job.
pub struct Output {
    pub plan: Arc<Plan>,
    pub tables: Tables,
    /// The times of the rows by stream, whether any rollup reads them or not.
    pub times: Vec<Span>,
    /// Rows that go to sinks one by one.
    pub events: Outgoing,
    pub devices: Outgoing,
    /// Events for other shards.
    pub forward: Outgoing,
    /// Those that the operator's other threads count into.
    other_tables: Vec<Tables>,
    seed: u64,
}

impl Output {
    pub(super) fn new(plan: Arc<Plan>, seed: u64) -> Self {
        Self::with_tables(Tables::new(plan.clone(), seed), plan, seed)
    }

    fn with_tables(tables: Tables, plan: Arc<Plan>, seed: u64) -> Self {
        Self {
            tables,
            other_tables: Vec::new(),
            seed,
            times: vec![Span::EMPTY; plan.streams.len()],
            events: Outgoing::new(Queue::Events),
            devices: Outgoing::new(Queue::Devices),
            forward: Outgoing::new(Queue::Forward),
            plan,
        }
    }

    /// One for another thread, until it is [taken back](Self::take_back).
    pub fn lend(&mut self) -> Self {
        let (plan, seed) = (self.plan.clone(), self.seed);
        let tables = self.other_tables.pop().unwrap_or_else(|| Tables::new(plan.clone(), seed));
        Self::with_tables(tables, plan, seed)
    }

    pub fn take_back(&mut self, lent: Self) {
        for (own, Span(first, last)) in self.times.iter_mut().zip(lent.times) {
            *own = Span(own.0.min(first), own.1.max(last));
        }
        self.events.append(&lent.events);
        self.other_tables.push(lent.tables);
    }

    pub(super) fn take_other_tables(&mut self) -> Vec<Tables> {
        mem::take(&mut self.other_tables)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let outgoing = [&self.events, &self.devices, &self.forward].map(Outgoing::memory_bytes);
        let tables = self.other_tables.iter().chain([&self.tables]).map(Tables::memory_bytes);
        tables.chain(outgoing).sum()
    }

    pub(super) fn take_times(&mut self) -> Vec<Span> {
        mem::replace(&mut self.times, vec![Span::EMPTY; self.plan.streams.len()])
    }
}
