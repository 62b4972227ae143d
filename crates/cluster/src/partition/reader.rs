//! A partition's own thread: takes its messages, keeps its time, and says how it is doing.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use bidtally_engine::KeyedStatus;
use bidtally_engine::driver::coordinator::{Component, TICK, tick};
use bidtally_engine::driver::sinks::{self, SinkHandle};
use bidtally_engine::driver::{LedgerHandle, Shared, survive};
use bidtally_engine::keyed::enqueue;
use bidtally_engine::ledger::{MisroutedCampaign, all_misrouted_campaigns};
use bidtally_engine::publisher::describe_loss;
use bidtally_engine::recovery::Start;
use bidtally_expr::Nanos;
use bidtally_state::manifest::Queue;
use bidtally_state::outbox::Outgoing;
use bidtally_state::window_store::Scope;
use bidtally_store::{lock, now};
use tokio::sync::oneshot;

use super::ownership::{Ownership, Serving};
use crate::partition::intake::{Intake, Stop, Taken};
use crate::protocol::{FeedError, Topic};
use crate::{PartitionSetup, Phase, SinkHealth};

const READ_WAIT: Duration = Duration::from_millis(100);
/// Lets partials gather, so that a file holds several.
const GATHER: Duration = Duration::from_millis(50);
const GATHERED_BYTES_MAX: usize = 4 << 20;
const QUEUED_BYTES_MAX: u64 = 512 << 20;
const SINKS_WAIT_MAX: Duration = Duration::from_secs(1);
/// Events of more campaigns than the books list wait at most this long to be passed on.
const THOROUGH_EVERY: Duration = Duration::from_secs(30);
/// A sender is shown as waited for after this much silence.
const SILENCE: Nanos = 6_000_000_000;

pub(super) struct PartitionThread {
    setup: PartitionSetup,
    intake: Intake,
    shared: Arc<Shared>,
    ownership: Arc<Ownership>,
    compactor: Option<SyncSender<()>>,
    sinks: Vec<SinkHandle>,
    phase: Phase,
    /// It has caught up once it reaches this, which was Kafka's end after the takeover.
    goal: Option<u64>,
    /// Each with the offset that it waits for.
    flushes: Vec<(u64, oneshot::Sender<Result<(), String>>)>,
    noted_offset: Option<u64>,
    last_tick: Instant,
    last_thorough: Option<Instant>,
    /// The campaigns whose events are being passed on, between reads.
    misrouted: Vec<MisroutedCampaign>,
}

impl PartitionThread {
    pub fn new(
        setup: PartitionSetup,
        intake: Intake,
        shared: Arc<Shared>,
        ownership: Arc<Ownership>,
        compactor: Option<SyncSender<()>>,
    ) -> Self {
        let (sinks, goal, flushes, noted_offset, last_thorough) = Default::default();
        Self {
            setup,
            intake,
            shared,
            ownership,
            compactor,
            sinks,
            phase: Phase::CatchingUp,
            goal,
            flushes,
            noted_offset,
            last_tick: Instant::now(),
            last_thorough,
            misrouted: Vec::new(),
        }
    }

    /// Returns once the partition is ending, and its sinks have had a moment to finish.
    pub fn run(mut self) {
        while self.ownership.ending().is_none() {
            let failure = self.ask_for_ends().and_then(|()| self.read()).err();
            self.shared.metrics.set_problem(Component::Feed, failure.clone());
            if self.phase == Phase::CatchingUp && self.goal.is_some_and(|goal| self.has(goal)) {
                self.serve(Phase::Serving);
            }
            if self.phase == Phase::Serving {
                self.advance();
            }
            self.tick();
            if failure.is_some() {
                self.ownership.pause(TICK);
            }
            while self.phase == Phase::Stopped && !self.ownership.pause(TICK) {
                let cause = self.shared.metrics.problems().join("; ");
                self.flushes.drain(..).for_each(|(_, reply)| _ = reply.send(Err(cause.clone())));
                self.ownership.fail_flushes(&cause);
                self.show();
            }
        }
        let deadline = Instant::now() + SINKS_WAIT_MAX;
        self.sinks.iter().for_each(SinkHandle::end);
        self.sinks.iter().for_each(|sink| _ = sink.wait_for_end(deadline));
    }

    fn has(&self, end: u64) -> bool {
        self.intake.inbox.offset >= end
    }

    fn ask_for_ends(&mut self) -> Result<(), String> {
        let flushes = mem::take(&mut lock(&self.ownership.state).flushes);
        if flushes.is_empty() && self.goal.is_some() {
            return Ok(());
        }
        let bounds = match self.setup.feed.bounds() {
            Ok(bounds) => bounds,
            Err(cause) => {
                // A broker may be changing places, so they wait for as long as their callers do.
                let waiting = flushes.into_iter().filter(|reply| !reply.is_closed());
                lock(&self.ownership.state).flushes.extend(waiting);
                return Err(cause);
            }
        };
        if self.goal.is_none() {
            let loaded = self.shared.window_store.inspect(|manifest| manifest.progress.ledger);
            (self.goal, self.intake.taken_over) = (Some(bounds.end), Some((loaded, bounds.end)));
        }
        self.flushes.extend(flushes.into_iter().map(|reply| (bounds.end, reply)));
        if let Err(cause) = self.intake.miss(bounds) {
            self.stop(cause);
        }
        Ok(())
    }

    fn read(&mut self) -> Result<(), String> {
        let (mut taken, before) = (Taken::default(), self.intake.inbox.offset);
        let (mut wait, mut failure, began) = (READ_WAIT, None, Instant::now());
        while self.phase != Phase::Stopped {
            let outcome = match self.setup.feed.read(self.intake.inbox.offset, wait) {
                Ok(messages) => self.intake.take(&messages, now(), &mut taken),
                Err(FeedError::OutOfRange(kept)) => self.intake.miss(kept),
                Err(FeedError::Failed(cause)) => {
                    failure = Some(cause);
                    break;
                }
            };
            outcome.unwrap_or_else(|cause| self.stop(cause));
            wait = GATHER.saturating_sub(began.elapsed());
            let has_room = (1..GATHERED_BYTES_MAX).contains(&taken.gathered_bytes());
            if wait.is_zero() || !has_room {
                break;
            }
        }
        if self.intake.inbox.offset != before {
            self.apply(taken);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Tries until the state has it, or the partition ends.
    fn apply(&mut self, taken: Taken) {
        if let Some(ledger) = &self.shared.ledger {
            let done = ledger.take(taken.runs, self.intake.inbox.clone());
            return self.await_ledger(&done).unwrap_or_default();
        }
        let (store, mut records) = (self.shared.window_store.clone(), Outgoing::new(Queue::Keyed));
        enqueue(taken.bundles, &mut records);
        while let Err(error) = match self.setup.partition.topic {
            Topic::Keyed => store.take_keyed(&mut records, &self.intake.inbox),
            _ => store.take_partials(&taken.partials, &self.intake.inbox),
        } {
            self.shared.metrics.set_problem(Component::Closing, Some(survive(error)));
            self.show();
            if self.ownership.pause(TICK) {
                return;
            }
        }
        self.compactor.iter().for_each(|wake| _ = wake.try_send(()));
        if self.setup.partition.topic == Topic::Keyed {
            self.shared.metrics.set_problem(Component::Closing, None);
            // Kafka holds the rest until the shard has caught up with what it has read.
            while store.queued_bytes() > QUEUED_BYTES_MAX && !self.ownership.pause(GATHER) {
                self.tick();
            }
        }
    }

    /// `None` if the partition ends first.
    fn await_ledger<T>(&mut self, result: &Receiver<T>) -> Option<T> {
        loop {
            match result.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if self.ownership.ending().is_none() => self.show(),
                outcome => return outcome.ok(),
            }
        }
    }

    fn stop(&mut self, Stop(cause): Stop) {
        self.shared.metrics.set_problem(Component::Halt, Some(cause));
        self.serve(Phase::Stopped);
    }

    fn serve(&mut self, phase: Phase) {
        if phase == Phase::Serving {
            let PartitionSetup { config, replace, partition, sinks, .. } = &mut self.setup;
            let partitions = self.shared.window_store.part().map_or(1, |part| part.count);
            let budget = Start::budget_of(config).of_partition(partitions);
            for (index, sink) in sinks.drain(..).enumerate() {
                match sinks::start(index, sink, *replace, budget.batch_bytes, &self.shared, &[]) {
                    Ok(sink) => self.sinks.push(sink),
                    Err(error) => bidtally_engine::driver::halt(&error),
                }
            }
            tracing::info!("{partition}: serving from offset {}", self.intake.inbox.offset);
        }
        let serving = Serving { shared: self.shared.clone(), sinks: self.sinks.clone() };
        self.ownership.change(|state| state.serving = Some(Arc::new(serving)));
        self.phase = phase;
        self.show();
    }

    /// Moves time on as far as the senders have been heard, and answers flushes.
    fn advance(&mut self) {
        if self.ownership.ending().is_some() {
            return;
        }
        let offset = self.intake.inbox.offset;
        let flushes: Vec<_> = self.flushes.extract_if(.., |(end, _)| *end <= offset).collect();
        let mut outcome = Ok(());
        if self.setup.partition.topic == Topic::Totals {
            outcome = self.shared.window_store.advance(self.intake.through(now())).map_err(survive);
            self.shared.metrics.set_problem(Component::Closing, outcome.clone().err());
        } else {
            if !flushes.is_empty() || !self.misrouted.is_empty() || self.last_tick.elapsed() >= TICK
            {
                self.pass_on(!flushes.is_empty());
            }
            lock(&self.ownership.state).heartbeat = Some(self.intake.heartbeat(now()));
        }
        flushes.into_iter().for_each(|(_, reply)| _ = reply.send(outcome.clone()));
    }

    /// Passes on the waiting events that are now known to be another shard's. Unless it is for a
    /// flush, it stops after a tick, so that other accounts' events are read in between.
    fn pass_on(&mut self, is_for_flush: bool) {
        let Some(ledger) = self.shared.ledger.clone() else { return };
        if is_for_flush || self.misrouted.is_empty() {
            self.misrouted =
                self.find_misrouted_campaigns(&ledger, is_for_flush).unwrap_or_default();
        }
        if !self.misrouted.is_empty() {
            let deadline = (!is_for_flush).then(|| Instant::now() + TICK);
            let left = ledger.pass_on(mem::take(&mut self.misrouted), deadline);
            self.misrouted = self.await_ledger(&left).unwrap_or_default();
        }
    }

    fn find_misrouted_campaigns(
        &mut self,
        ledger: &LedgerHandle,
        is_for_flush: bool,
    ) -> Option<Vec<MisroutedCampaign>> {
        let (directory, part) = (self.setup.directory.clone(), self.shared.window_store.part()?);
        let (listed, has_unlisted) =
            self.await_ledger(&ledger.find_misrouted_campaigns(directory.clone(), part))?;
        let is_thorough =
            is_for_flush || self.last_thorough.is_none_or(|at| at.elapsed() >= THOROUGH_EVERY);
        if !(has_unlisted && is_thorough) {
            return Some(listed);
        }
        self.last_thorough = Some(Instant::now());
        Some(all_misrouted_campaigns(&directory, part))
    }

    fn tick(&mut self) {
        if !tick(&self.shared, &mut self.last_tick) {
            return;
        }
        if self.shared.ledger.is_none() {
            self.sinks.iter().for_each(SinkHandle::wake);
        }
        self.show();
    }

    fn show(&mut self) {
        let (store, offset) = (&self.shared.window_store, self.intake.inbox.offset);
        let mut errors = self.shared.metrics.problems();
        let (mut windows_due, mut events_due) = (0, 0);
        let mut sinks = BTreeMap::new();
        for (index, sink) in self.sinks.iter().enumerate() {
            let status = sink.status();
            let behind_seconds = store.behind_seconds(index, now());
            let (is_failing, lost_events) =
                (status.error.is_some(), store.holding(index).lost_rows);
            let health = SinkHealth { behind_seconds, is_failing, lost_events };
            sinks.insert(sink.name().to_owned(), health);
            let causes = status.error.into_iter().chain(status.taken.into_iter().take(1));
            let causes =
                causes.chain((lost_events > 0).then(|| describe_loss(sink.name(), lost_events)));
            errors.extend(causes.map(|cause| format!("sink {}: {cause}", sink.name())));
            windows_due = windows_due.max(store.due(index, Scope::Timely).len() as u64);
            events_due = events_due.max(store.rows_due(index, store.events_queue(index)));
        }
        let held = store.held(now());
        let expired = store.inspect(|all| all.rollups.values().map(|it| it.expired_events).sum());
        let health = self.shared.ledger.as_ref().and_then(LedgerHandle::last_health);
        let is_keyed = self.setup.partition.topic == Topic::Keyed;
        let keyed = is_keyed.then(|| store.inspect(|manifest| KeyedStatus::all(&manifest.keyed)));
        let silent = self.intake.inbox.behind(now().saturating_sub(SILENCE), true);
        let (end, mut saved_offset) = (self.setup.feed.end().max(self.goal), 0);
        self.ownership.change(|state| {
            saved_offset = state.saved.offset;
            let status = &mut state.status;
            (status.phase, status.offset, status.saved_offset) = (self.phase, offset, saved_offset);
            (status.windows_due, status.events_due) = (windows_due, events_due);
            (status.lag, status.errors) = (end.unwrap_or(0).saturating_sub(offset), errors);
            (status.held_windows, status.held_events) = (held.windows(), held.event_rows);
            (status.sinks, status.ledger, status.expired_events) = (sinks, health, expired);
            (status.keyed, status.keyed_queue_bytes) =
                (keyed.unwrap_or_default(), store.queued_bytes());
            status.waiting_for = silent.into_iter().map(|(name, _)| name).collect();
        });
        if self.noted_offset.replace(saved_offset) != Some(saved_offset) {
            self.setup.feed.note_saved(saved_offset);
        }
    }
}
