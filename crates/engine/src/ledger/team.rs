//! The threads that book the ledger's shards, and count the rows that come of them.
//!
//! The ledger's own thread takes the first workload of each batch, and waits for the others. So
//! between batches it has the whole books, for decisions, changes and checkpoints.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use bidtally_ledger::{Row, RowBatch, Team, Workload};
use bidtally_plan::Plan;

use crate::budget::Budget;
use crate::shard::Output;

/// Counts one thread's rows.
pub struct RowCounter {
    /// The rows of the `ledger` stream, on their way into tables.
    rows: RowBatch,
    /// Whether a sink takes those rows one by one.
    pub has_events_sink: bool,
}

/// The threads beside the ledger's own. Each is started when it is first needed.
pub struct Helpers {
    threads: Vec<(Sender<Errand>, Receiver<Errand>)>,
    counters: Vec<RowCounter>,
    plan: Arc<Plan>,
    budget: Budget,
}

/// What goes to a helper, and comes back.
struct Errand {
    workload: Workload,
    counter: RowCounter,
    output: Option<Output>,
    outcome: io::Result<()>,
}

/// All the threads, for one batch. There is no `output` in a replay of rows that are stored already.
pub struct Crew<'a> {
    pub own: &'a mut RowCounter,
    pub helpers: &'a mut Helpers,
    pub output: Option<&'a mut Output>,
}

impl RowCounter {
    pub fn new(plan: &Plan) -> Self {
        Self { rows: RowBatch::new(plan), has_events_sink: false }
    }

    pub fn push(&mut self, row: &Row, output: Option<&mut Output>) {
        let Some(output) = output else { return };
        if self.has_events_sink {
            output.events.push(row.booked_at, |out| row.put(out));
        }
        if let Some(ledger) = &output.plan.ledger {
            output.times[ledger.stream] = output.times[ledger.stream].with(row.time);
        }
        self.rows.push(row);
        if self.rows.is_full() {
            self.drain(output);
        }
    }

    pub fn drain(&mut self, Output { plan, tables, .. }: &mut Output) {
        if let Some(ledger) = &plan.ledger {
            self.rows.drain(&mut |batch| tables.count(ledger.stream, batch));
        }
    }

    pub fn failed_values(&self) -> u64 {
        self.rows.failed_values()
    }
}

impl Helpers {
    pub fn new(plan: Arc<Plan>, budget: Budget) -> Self {
        Self { threads: Vec::new(), counters: Vec::new(), plan, budget }
    }

    /// Has them count under another plan from now on.
    pub fn adopt(&mut self, plan: Arc<Plan>) {
        (self.plan, self.counters) = (plan, Vec::new());
    }

    pub fn failed_values(&self) -> u64 {
        self.counters.iter().map(RowCounter::failed_values).sum()
    }

    /// The thread ends once the helpers are dropped.
    fn start_thread(&mut self) -> io::Result<()> {
        let ((to_helper, errands), (done, from_helper)) = (mpsc::channel(), mpsc::channel());
        let work = move || errands.into_iter().all(|errand| done.send(Errand::run(errand)).is_ok());
        thread::Builder::new().name("ledger-shards".into()).spawn(move || _ = work())?;
        self.threads.push((to_helper, from_helper));
        Ok(())
    }
}

impl Errand {
    fn run(mut self) -> Self {
        let Self { workload, counter, output, outcome } = &mut self;
        *outcome = workload.book(&mut |row| counter.push(row, output.as_mut()));
        output.iter_mut().for_each(|output| counter.drain(output));
        self
    }
}

impl Crew<'_> {
    fn send(&mut self, helper: usize, workload: Workload, counter: RowCounter) -> io::Result<()> {
        if helper == self.helpers.threads.len() {
            self.helpers.start_thread()?;
        }
        let output = self.output.as_deref_mut().map(Output::lend);
        let errand = Errand { workload, counter, output, outcome: Ok(()) };
        self.helpers.threads[helper].0.send(errand).map_err(|_| has_ended())
    }
}

impl Team for Crew<'_> {
    fn threads_for(&self, events: usize) -> usize {
        let Budget { ledger_threads, ledger_thread_events_min, .. } = self.helpers.budget;
        (events / ledger_thread_events_min).min(ledger_threads)
    }

    fn push(&mut self, row: &Row) {
        self.own.push(row, self.output.as_deref_mut());
    }

    fn run(&mut self, workloads: &mut Vec<Workload>) -> io::Result<()> {
        let helpers = workloads.len() - 1;
        for (helper, workload) in workloads.drain(1..).enumerate() {
            let mut counter =
                self.helpers.counters.pop().unwrap_or_else(|| RowCounter::new(&self.helpers.plan));
            counter.has_events_sink = self.own.has_events_sink;
            self.send(helper, workload, counter)?;
        }
        let mut outcome = workloads[0].book(&mut |row| self.push(row));
        // Last first, so that each gets its own counter and tables again the next time.
        for helper in (0..helpers).rev() {
            let errand = self.helpers.threads[helper].1.recv().map_err(|_| has_ended())?;
            let Errand { workload, counter, output, outcome: its_outcome } = errand;
            self.output.iter_mut().zip(output).for_each(|(own, lent)| own.take_back(lent));
            self.helpers.counters.push(counter);
            workloads.push(workload);
            outcome = outcome.and(its_outcome);
        }
        outcome
    }
}

fn has_ended() -> io::Error {
    io::Error::other("a thread that books its shards has ended")
}
