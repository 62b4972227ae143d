//! The runtime of a keyed [`Operator`]: its log, checkpoints, replay and memory limits.
//!
//! # Invariants
//!
//! 1. The operator's state changes only by a record of the log, so a replay gives the same state
//!    and rows.
//! 2. A worker forwards events once they are durable in its journal, and its checkpoint is
//!    committed only once they are durable in this log. A record notes its source, so none is
//!    forwarded twice.
//! 3. A [`Job`] runs after the log is synced up to it. It commits the rows first and the state
//!    second, so a replay from the state's mark meets every row that the manifest lacks.
//! 4. The first records of one lane's requests come in the lane's order. A request that is applied
//!    in slices is named in the mark until its last, so a replay of the journal applies the rest.
//! 5. The state is not stored in the middle of a transaction, so a replay meets all of it or none.

mod events;
mod inbox;
mod inline;
mod operator;
mod record;
mod room;

use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use bidtally_ledger::{Store, Time};
use bidtally_plan::Plan;
use bidtally_rollup::Tables;
use bidtally_state::checkpoint::{Checkpoint, Covers};
use bidtally_state::folder::Folder;
use bidtally_state::inbox::Inbox;
use bidtally_state::outbox::Outgoing;
use bidtally_state::window_store::WindowStore;
use bidtally_state::{Error, segments};
use bidtally_store::journal::Appender;
use bidtally_store::key_value::IN_DOUBT;

use crate::budget::Budget;
use events::count_events;
pub use events::{Events, SLICE_BYTES};
pub use inline::Inline;
pub use operator::{Operator, Output, Save};
use record::HEAD_BYTES;
pub use record::{Kind, Mark, Record};
pub use room::Priority;

pub struct Shard<O> {
    /// Reading it is free to all. Only [`record`](Self::record) may change its state.
    pub operator: O,
    pub log: Appender,
    pub is_short_of_disk: bool,
    store: Arc<dyn Store>,
    /// Keys the hashes of the tables.
    seed: u64,
    budget: Budget,
    /// Kept up to date, but for its position.
    mark: Mark,
    /// While an older lane is being replayed, the log goes on there.
    pub replaying: Option<(u64, u64)>,
    /// The log's position at the state's last checkpoint.
    checkpointed: u64,
    /// The holds and events that were logged beyond the budget for memory, since the last job.
    overdraft_bytes: usize,
    pub(crate) output: Output,
    /// The manifest already has the rows of the records up to this one.
    counted_through: u64,
    /// Whether the records that the operator has gathered come after that one.
    gathers_new_rows: bool,
    has_job_out: bool,
    /// In a cluster, what the state has taken.
    inbox: Option<Inbox>,
    heard_through: i64,
    /// Whether the state is ahead of `inbox`.
    is_taking: bool,
}

/// Work for another thread: a checkpoint of the counted rows, and perhaps one of the state.
pub struct Job {
    /// The log must be synced up to here first.
    pub position: u64,
    checkpoint: Checkpoint,
    /// The tables beside the checkpoint's own that have yet to be written.
    other_tables: Vec<Tables>,
    save: Option<Save>,
    store: Arc<dyn Store>,
    /// The lane and position before which the state's checkpoint makes the log needless.
    trim: (u64, u64),
    log_path: fn(&Folder) -> PathBuf,
    state_path: fn(&Folder) -> PathBuf,
}

impl<O: Operator> Shard<O> {
    /// `mark` is that of the state, but names the lane of `log`.
    pub fn new(
        operator: O,
        store: Arc<dyn Store>,
        log: Appender,
        mark: Mark,
        plan: Arc<Plan>,
        seed: u64,
        budget: Budget,
    ) -> Self {
        let (is_short_of_disk, checkpointed, counted_through, has_job_out) = Default::default();
        Self {
            operator,
            log,
            is_short_of_disk,
            store,
            seed,
            budget,
            mark,
            replaying: None,
            checkpointed,
            overdraft_bytes: 0,
            output: Output::new(plan, seed),
            counted_through,
            gathers_new_rows: true,
            has_job_out,
            inbox: None,
            heard_through: i64::MAX,
            is_taking: false,
        }
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.store
    }

    pub fn sequence(&self) -> u64 {
        self.mark.sequence
    }

    /// How many events the state has of the request that ends at this place. `None` means all.
    pub fn booked_events(&self, lane: u64, position: u64) -> Option<u64> {
        self.mark.booked_events(lane, position)
    }

    /// Leaves the rows of the records up to `sequence` uncounted.
    pub fn skip_rows_through(&mut self, sequence: u64) {
        self.counted_through = sequence;
    }

    /// Passes over the numbers of records that were lost.
    pub fn skip_to(&mut self, sequence: u64) {
        self.mark.sequence = sequence;
    }

    /// Counts under another plan from now on. All rows so far must have been checkpointed.
    pub fn adopt(&mut self, plan: Arc<Plan>, retired_lanes: impl Fn(u64) -> bool) {
        self.mark.forget_lanes(retired_lanes);
        self.operator.adopt(&plan);
        self.output = Output::new(plan, self.seed);
    }

    /// Whether the next checkpoint has rows for an outbox.
    pub fn has_outgoing(&self) -> bool {
        !(self.output.events.is_empty() && self.output.devices.is_empty())
    }

    /// Logs and applies the next record. Ask [`has_way`](Self::has_way) first.
    pub fn record(&mut self, time: Time, kind: Kind, body: &[u8]) -> Result<(), Error> {
        self.apply(Record { sequence: self.mark.sequence + 1, time, kind, body })
    }

    /// Applies a request's next slice, if there is room for it, and says whether there was.
    pub fn try_slice(
        &mut self,
        events: &mut Events,
        (bytes_min, priority): (usize, Priority),
        trusted: i64,
    ) -> Result<bool, Error> {
        let (kind, body) = events.next_slice::<O>(bytes_min);
        if !self.has_way(body.len(), priority) {
            return Ok(false);
        }
        self.record(Time { now: events.arrival, trusted }, kind, body)?;
        events.booked_bytes += body.len();
        Ok(true)
    }

    /// As [`record`](Self::record), for one that has its number.
    pub fn apply(&mut self, record: Record) -> Result<(), Error> {
        let Record { sequence, kind, body, .. } = record;
        let is_urgent = matches!(kind, Kind::Events { .. } | Kind::Hold) && !self.is_taking;
        if is_urgent && self.is_over_budget() {
            self.overdraft_bytes += HEAD_BYTES + body.len();
        }
        self.log.append(&[&record.head(), body]);
        self.mark.sequence = sequence;
        match kind {
            Kind::Events { lane, position } => self.mark.note_whole(lane, position),
            Kind::Slice { lane, position } => {
                self.mark.note_slice(lane, position, count_events::<O>(body))
            }
            _ => {}
        }
        let is_new = sequence > self.counted_through;
        if is_new != self.gathers_new_rows {
            self.settle()?;
            self.gathers_new_rows = is_new;
        }
        self.operator.apply(record, is_new.then_some(&mut self.output))?;
        if self.operator.gathered_bytes() >= self.budget.ledger_batch_bytes() {
            self.settle()?;
        }
        Ok(())
    }

    /// Has the operator apply all the records so far. Call it before looking at its state.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.operator.settle(self.gathers_new_rows.then_some(&mut self.output))
    }

    /// In a cluster every job stores the state, so none may begin in the middle of a step.
    fn is_between_states(&self) -> bool {
        self.is_taking || (self.has_inbox() && self.operator.is_in_transaction())
    }

    pub fn has_job_out(&self) -> bool {
        self.has_job_out
    }

    /// Whether a job that began now would checkpoint the state.
    pub fn would_checkpoint_state(&self, is_wanted: bool) -> bool {
        let is_due =
            self.state_needs_checkpoint() || (self.has_inbox() && self.has_unsaved_records());
        (is_wanted || is_due) && !self.operator.is_in_transaction() && !self.is_taking
    }

    /// One job is out at a time. It checkpoints the state if that is asked for or needed. The shard
    /// must have settled.
    pub fn begin_job(&mut self, wants_state: bool) -> Option<Job> {
        assert_eq!(self.operator.gathered_bytes(), 0, "a checkpoint would lack some events");
        if self.is_between_states() || mem::replace(&mut self.has_job_out, true) {
            return None;
        }
        self.overdraft_bytes = 0;
        let position = self.log.end();
        let (lane, goes_on_at) = self.replaying.unwrap_or((self.mark.lane, position));
        let save = self.would_checkpoint_state(wants_state).then(|| {
            self.checkpointed = position;
            let mark = Mark { lane, position: goes_on_at, ..self.mark.clone() };
            self.operator.checkpoint(&serde_json::to_vec(&mark).expect("its keys are numbers"))
        });
        self.operator.drain(&mut self.output);
        let checkpoint = Checkpoint {
            plan: self.output.plan.clone(),
            covers: Covers::Ledger { sequence: self.mark.sequence.max(self.counted_through) },
            tables: self.output.tables.take(),
            times: self.output.take_times(),
            missed: Default::default(),
            spills: Vec::new(),
            keys: Vec::new(),
            moves: Default::default(),
            outgoing: [&mut self.output.events, &mut self.output.devices, &mut self.output.forward]
                .into_iter()
                .filter_map(Outgoing::checkpoint)
                .collect(),
            inbox: self.inbox.clone(),
        };
        Some(Job {
            position,
            checkpoint,
            other_tables: self.output.take_other_tables(),
            save,
            store: self.store.clone(),
            trim: (lane, goes_on_at),
            log_path: O::log_path,
            state_path: O::state_path,
        })
    }

    pub fn finish_job(&mut self, job: &Job) {
        self.has_job_out = false;
        if job.save.is_some() {
            self.operator.checkpoint_done();
        }
    }
}

impl Job {
    /// After [`Error::Disk`] it may be run again.
    pub fn run(&mut self, window_store: &WindowStore, folder: &Folder) -> Result<(), Error> {
        while let Some(tables) = self.other_tables.last() {
            let write = || segments::write(window_store.segments(), |out| tables.write(out));
            self.checkpoint.spills.extend((!tables.is_empty()).then(write).transpose()?);
            self.other_tables.pop();
        }
        window_store.commit(&mut self.checkpoint)?;
        let Some(save) = &self.save else { return Ok(()) };
        save(&*self.store).map_err(|cause| match cause.kind() {
            IN_DOUBT => Error::not_durable(cause),
            _ => Error::disk("write", &(self.state_path)(folder))(cause),
        })?;
        window_store.trim(&(self.log_path)(folder), self.trim.0, self.trim.1);
        Ok(())
    }
}
