//! Steps the engine's parts in a random order, among faults, as one seed decides.

use std::time::Duration;

use bidtally_connector::Wants;
use bidtally_engine::Receipt;
use bidtally_engine::publisher::Shortfall;
use bidtally_engine::worker::{Blocker, Outcome};
use bidtally_ledger::Answer;
use bidtally_plan::Batching;
use bidtally_state::Error;
use bidtally_state::window_store::Scope;
use bidtally_store::SimDisk;
use fastrand::Rng;

use super::buyer::{self, Buyer};
use super::tally::{CONFIG, Tally};
use super::world_ledger::Placed;
use super::world_source::Topic;
use crate::ledger_lane::Asked;
use crate::node::Node;
use crate::recorder::{Fault, Recorder};
use crate::{HOUR, SECOND, Site, request};

/// A sender retries only while it can count on its key being remembered.
const RETRY_MS_MAX: u64 = 600_000;

/// What a run met, so that a test can tell that the faults struck.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Story {
    pub acknowledged: u64,
    pub repeats: u64,
    pub races: u64,
    pub crashes: u64,
    pub crashes_in_recovery: u64,
    pub failed_fsyncs: u64,
    pub refused_for_disk: u64,
    pub sink_failures: u64,
    pub compactions: u64,
    pub runs_with_expiry: u64,
    pub holds: u64,
    pub partial_writes: u64,
    pub repeated_batches: u64,
    pub device_rows: u64,
    pub messages_read_again: u64,
    pub disk_operations: u64,
}

pub enum Stop {
    /// The process ends.
    Crash,
    Violation(String),
}

/// A request that was read, and waits for its fsync.
struct Waiting {
    id: usize,
    lane: usize,
    position: u64,
    receipt: Receipt,
}

pub struct World {
    pub(super) rng: Rng,
    pub(super) site: Site,
    pub(super) tally: Tally,
    pub(super) topic: Topic,
    waiting: Vec<Waiting>,
    pub(super) buyer: Option<Buyer>,
    pub(super) placed: Vec<Placed>,
    pub(super) decisions: Vec<Asked<Answer>>,
    running_ms: u64,
    /// One step in this many is a fault.
    fault_rarity: u32,
    /// Nothing else can bring a record for a window that has expired.
    clock_went_back: bool,
    pub(super) story: Story,
}

impl World {
    /// `skipped_syncs` names a part of the data folder whose fsyncs do nothing. A world with an
    /// odd seed keeps books too.
    pub fn new(seed: u64, skipped_syncs: Option<&str>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let buyer = (seed % 2 == 1).then(Buyer::new);
        let mut site =
            Site::new(&[CONFIG, if buyer.is_some() { buyer::CONFIG } else { "" }].concat());
        (site.disk, site.seed) = (SimDisk::new(rng.u64(..)), rng.u32(..).into());
        site.disk.skip_syncs(skipped_syncs);
        // The first takes whole windows as they close, and the second only what has changed.
        let first = Wants { events: rng.bool(), ..Wants::default() };
        let (events, books, devices, open_windows) = (true, true, true, rng.u8(..4) > 0);
        let second = Wants { changes: true, open_windows, events, books, devices, ..first };
        site.sinks = vec![Recorder::wanting(first), Recorder::wanting(second)];
        let fault_rarity = [15, 40, 150, 600][rng.usize(..4)];
        let (tally, waiting, placed, story) = Default::default();
        Self {
            rng,
            site,
            tally,
            topic: Topic::default(),
            waiting,
            buyer,
            placed,
            decisions: Vec::new(),
            running_ms: 0,
            fault_rarity,
            clock_went_back: false,
            story,
        }
    }

    pub fn run(mut self, steps: u32) -> Result<Story, String> {
        let mut node = self.start()?;
        for _ in 0..steps {
            match self.step(&mut node) {
                Ok(()) if !self.site.disk.is_dead() => {}
                Ok(()) | Err(Stop::Crash) => {
                    self.crash();
                    node = self.start()?;
                }
                Err(Stop::Violation(violation)) => return Err(violation),
            }
        }
        self.heal();
        self.crash();
        let mut node = self.site.try_start().map_err(|error| format!("the last start: {error}"))?;
        self.resume_source(&node)?;
        match self.close_books(&mut node).and_then(|()| self.flush(&mut node)) {
            Ok(true) => {}
            Err(Stop::Violation(violation)) => return Err(violation),
            Ok(false) | Err(Stop::Crash) => return Err("a flush failed with no fault".into()),
        }
        self.story.runs_with_expiry = (node.window_store.expired_through() > 0).into();
        let sink = self.site.sinks[1].get();
        self.story.partial_writes = sink.partial_writes;
        self.story.repeated_batches = sink.fed.repeated_batches;
        self.story.device_rows = sink.fed.devices.len() as u64;
        drop(sink);
        Ok(Story { disk_operations: self.site.disk.operations(), ..self.story })
    }

    /// Starts until a start succeeds. Each may have other workers and limits.
    fn start(&mut self) -> Result<Node, String> {
        loop {
            let Self { rng, site, .. } = self;
            site.workers = rng.usize(1..=3);
            site.budget.table_bytes = [24 << 10, 1 << 20][rng.usize(..2)];
            site.budget.key_index_bytes = [0, 1 << 20][rng.usize(..2)];
            site.budget.ledger_dirty_bytes = [0, 1 << 30, 1 << 30][rng.usize(..3)];
            site.budget.ledger_owed_bytes = [0, 300, 1 << 20][rng.usize(..3)];
            site.budget.ledger_slice_bytes = [1, 1 << 20][rng.usize(..2)];
            (site.budget.ledger_threads, site.budget.ledger_thread_events_min) = (site.workers, 1);
            site.journal.file_bytes = rng.u64(200..20_000);
            site.budget.batch_bytes = [2 << 10, 1 << 20][rng.usize(..2)];
            for sink in &site.sinks {
                let wait = Duration::from_secs(rng.u64(1..60));
                sink.get().wants.batching = Batching { rows: rng.u64(1..40), wait };
            }
            if rng.u8(..3) == 0 {
                site.disk.die_after(rng.u64(..120));
            }
            match site.try_start() {
                Ok(node) => return self.resume_source(&node).map(|()| node),
                Err(Error::Disk { .. } | Error::Fatal(_)) => self.story.crashes_in_recovery += 1,
                Err(error) => return Err(format!("a start failed: {error}")),
            }
            self.crash();
            if self.rng.bool() {
                self.heal();
            }
        }
    }

    fn crash(&mut self) {
        self.story.crashes += 1;
        self.placed.clear();
        self.decisions.clear();
        for waiting in self.waiting.drain(..) {
            self.tally.unanswered(waiting.id);
        }
        if self.rng.u8(..3) == 0 { self.site.disk.kill() } else { self.site.disk.power_loss() }
    }

    fn heal(&mut self) {
        self.site.disk.fail_writes(0.0);
        self.site.disk.fail_syncs(0.0);
        self.site.disk.set_capacity(None);
        self.site.sinks.iter().for_each(|sink| sink.get().fault = None);
    }

    fn step(&mut self, node: &mut Node) -> Result<(), Stop> {
        if self.rng.u32(..self.fault_rarity) == 0 {
            return self.fault();
        }
        if self.buyer.is_some() && self.rng.u8(..5) < 2 {
            return self.step_ledger(node);
        }
        let index = self.rng.usize(..node.lanes.len());
        let lane = &mut node.lanes[index];
        let now = self.site.now;
        match self.rng.u8(..100) {
            0..20 => self.send(node, index)?,
            20..25 => self.read_source(node),
            25..60 => drop(self.survive(lane.step_batch())?),
            60..62 => lane.worker.seal(),
            62..68 if lane.checkpoint.is_none() => lane.begin_checkpoint(),
            62..76 => drop(self.survive(lane.commit(&node.window_store))?),
            76..80 => drop(self.survive(node.coordinate(now))?),
            80..83 => drop(self.survive(node.round(now))?),
            83..88 => {
                let sink = self.rng.usize(..node.publishers.len());
                let scope = if self.rng.u8(..8) == 0 { Scope::Ended } else { Scope::Timely };
                let shortfall =
                    self.survive(node.publishers[sink].pass(&node.window_store, scope))?;
                self.story.sink_failures +=
                    u64::from(shortfall.is_some_and(|s| s.failure.is_some()));
                self.survive(node.feed(sink, scope, now))?;
            }
            88..92 => {
                self.story.compactions +=
                    u64::from(self.survive(node.window_store.compact())? == Some(true))
            }
            92 => drop(self.flush(node)?),
            93 => self.heal(),
            _ => {
                let elapsed_ms = if self.rng.u8(..6) == 0 {
                    self.rng.u64(..900_000)
                } else {
                    self.rng.u64(..20_000)
                };
                self.running_ms += elapsed_ms;
                node.pass_time(Duration::from_millis(elapsed_ms));
                self.site.now += elapsed_ms as i64 * SECOND / 1000;
                self.survive(node.window_store.tick(self.site.now, elapsed_ms))?;
            }
        }
        self.reply(node)
    }

    fn fault(&mut self) -> Result<(), Stop> {
        let Self { rng, site, .. } = self;
        match rng.u8(..9) {
            0 => return Err(Stop::Crash),
            1 | 2 => site.disk.die_after(rng.u64(..40)),
            3 => site.disk.fail_writes(rng.f64() * 0.1),
            4 => site.disk.fail_syncs(rng.f64() * 0.1),
            5 => site.disk.set_capacity(Some(site.disk.used_bytes() + rng.u64(..2000))),
            6 => {
                let step = rng.i64(-3 * HOUR..3 * HOUR) >> rng.u8(..10);
                site.now += step;
                self.clock_went_back |= step < 0;
            }
            7 => site.sinks[rng.usize(..2)].get().fault = Some(Fault::Down),
            _ => site.sinks[rng.usize(..2)].get().fault = Some(Fault::LostReply),
        }
        Ok(())
    }

    /// Sends a new request, or a recent one with a key again, whether it was answered or not.
    fn send(&mut self, node: &mut Node, lane: usize) -> Result<(), Stop> {
        let back = 1 + (self.rng.usize(..64) >> self.rng.u8(..6));
        let retry = self.tally.sent.len().checked_sub(back).filter(|&id| {
            let sent = &self.tally.sent[id];
            sent.key.is_some() && self.running_ms < sent.first_sent_ms + RETRY_MS_MAX
        });
        let id = retry
            .unwrap_or_else(|| self.tally.compose(&mut self.rng, self.site.now, self.running_ms));
        let sent = &self.tally.sent[id];
        let request = request(sent.stream, &sent.body, sent.key.as_deref());
        match node.lanes[lane].worker.submit(&request, self.site.now).unwrap() {
            Outcome::Read { report, position } => {
                self.waiting.push(Waiting { id, lane, position, receipt: report.into() });
            }
            Outcome::Repeated(receipt) => {
                self.story.repeats += 1;
                self.tally.answered(id, &receipt).map_err(Stop::Violation)?;
            }
            Outcome::Blocked(Blocker::DuplicateInFlight) => self.story.races += 1,
            Outcome::Blocked(Blocker::Disk) => self.story.refused_for_disk += 1,
            Outcome::Blocked(_) => {}
        }
        Ok(())
    }

    fn reply(&mut self, node: &Node) -> Result<(), Stop> {
        let is_synced = |w: &mut Waiting| w.position <= node.lanes[w.lane].worker.synced();
        for Waiting { id, receipt, .. } in self.waiting.extract_if(.., is_synced) {
            self.story.acknowledged += 1;
            self.tally.answered(id, &receipt).map_err(Stop::Violation)?;
        }
        self.acknowledge_source(node);
        Ok(())
    }

    /// Says whether every sink has everything, and checks each one that does.
    fn flush(&mut self, node: &mut Node) -> Result<bool, Stop> {
        let flushed = node.flush(self.site.now);
        let Some(shortfalls) = self.survive(flushed)? else { return Ok(false) };
        self.reply(node)?;
        let rollups = &self.site.config.plan.rollups;
        let expired =
            node.window_store.inspect(|c| [0, 1].map(|n| c.rollups[&rollups[n].id].expired_events));
        if expired != [0, 0] && !self.clock_went_back {
            return Err(Stop::Violation("a window expired under records that came in time".into()));
        }
        for (sink, shortfall) in self.site.sinks.iter().zip(&shortfalls) {
            if shortfall.failure.is_none() {
                self.tally.check(&sink.get(), expired).map_err(Stop::Violation)?;
                if let Some(ledger) = &node.ledger {
                    let books = &mut ledger.borrow_mut().bookkeeper.shard.operator.books;
                    let (now, sink) = (self.site.now, sink.get());
                    Buyer::check_rollup(&mut [books], now, &sink).map_err(Stop::Violation)?;
                    sink.fed.check(sink.wants, books, now).map_err(Stop::Violation)?;
                }
            }
        }
        Ok(shortfalls.iter().all(|shortfall| *shortfall == Shortfall::default()))
    }

    /// Does as the real driver does with each class of error.
    pub(super) fn survive<T>(&mut self, outcome: Result<T, Error>) -> Result<Option<T>, Stop> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(Error::Disk { .. }) => Ok(None),
            Err(Error::Fatal(_)) => {
                self.story.failed_fsyncs += u64::from(!self.site.disk.is_dead());
                Err(Stop::Crash)
            }
            Err(error) => Err(Stop::Violation(error.to_string())),
        }
    }
}
