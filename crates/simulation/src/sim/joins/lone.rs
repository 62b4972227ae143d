//! A lone node with joins, among crashes and failing disks, and with little memory.

use std::time::Duration;

use bidtally_engine::worker::{Blocker, Outcome};
use bidtally_state::Error;
use bidtally_state::window_store::Scope;
use bidtally_store::SimDisk;
use fastrand::Rng;

use super::{CONFIG, Tally};
use crate::node::Node;
use crate::{HOUR, SECOND, Site, request};

const STEPS: u32 = 600;

/// What a run met.
#[derive(Debug, Default)]
pub struct Story {
    pub crashes: u64,
    pub outages: u64,
    pub merges: u64,
    pub held: u64,
    pub waited: u64,
    pub forgotten: u64,
    pub booked: u64,
}

struct World {
    rng: Rng,
    site: Site,
    tally: Tally,
    story: Story,
}

/// A world with an odd seed has the ledger read a join.
pub fn run(seed: u64) -> Result<Story, String> {
    let mut rng = Rng::with_seed(seed);
    let ledger = if seed % 2 == 1 { "[ledger]\nstreams = 'won'" } else { "" };
    let mut site = Site::new(&[CONFIG, ledger].concat());
    (site.disk, site.seed) = (SimDisk::new(rng.u64(..)), rng.u32(..).into());
    let mut world = World { rng, site, tally: Tally::default(), story: Story::default() };
    let mut node = world.start()?;
    for _ in 0..STEPS {
        match world.step(&mut node) {
            Ok(()) | Err(Error::Disk { .. }) if !world.site.disk.is_dead() => {}
            Ok(()) | Err(Error::Disk { .. } | Error::Fatal(_)) => node = world.restart(node)?,
            Err(error) => return Err(error.to_string()),
        }
    }
    world.finish(node)
}

impl World {
    fn start(&mut self) -> Result<Node, String> {
        loop {
            let Self { rng, site, .. } = self;
            site.workers = rng.usize(1..=3);
            let is_tight = rng.bool();
            site.budget.keyed_slice_bytes = if is_tight { 24 << 10 } else { 1 << 20 };
            site.budget.keyed_worker_bytes = if is_tight { 300 } else { 64 << 10 };
            site.budget.keyed_output_bytes = [0, 1 << 20][rng.usize(..2)];
            site.budget.keyed_filter_bytes = [0, 3000, 1 << 20][rng.usize(..3)];
            match site.try_start() {
                Ok(node) => {
                    // After a crash, only the node can say when it last wrote the time down.
                    let outages = node.window_store.inspect(|manifest| manifest.outages().clone());
                    self.tally.outages.extend(outages.iter().map(|outage| (outage.0, outage.1)));
                    return Ok(node);
                }
                Err(Error::Disk { .. } | Error::Fatal(_)) => self.crash(),
                Err(error) => return Err(format!("a start failed: {error}")),
            }
        }
    }

    fn crash(&mut self) {
        self.story.crashes += 1;
        if self.rng.bool() {
            self.site.disk.kill()
        } else {
            self.site.disk.power_loss()
        }
        self.site.disk.fail_writes(0.0);
        self.site.disk.fail_syncs(0.0);
    }

    fn restart(&mut self, node: Node) -> Result<Node, String> {
        self.crash();
        drop(node);
        if self.rng.u8(..4) == 0 {
            let stopped_at = self.site.now;
            self.site.now += self.rng.i64(10..3000) * SECOND;
            self.tally.outages.insert((stopped_at, self.site.now));
            self.story.outages += 1;
        }
        if self.rng.u8(..3) == 0 {
            self.site.disk.die_after(self.rng.u64(..120));
        }
        self.start()
    }

    fn step(&mut self, node: &mut Node) -> Result<(), Error> {
        let (lane, now) = (self.rng.usize(..node.lanes.len()), self.site.now);
        match self.rng.u8(..100) {
            0..50 => self.send(node)?,
            50..58 => node.lanes[lane].begin_checkpoint(),
            58..66 => drop(node.lanes[lane].commit(&node.window_store)?),
            66..74 => node.coordinate(now)?,
            74..82 => node.round(now)?,
            82..86 => {
                self.story.merges += u64::from(node.keyed.as_ref().unwrap().merge(&|| false)?)
            }
            86..88 => drop(node.publish(Scope::Timely)?),
            88 => self.site.disk.die_after(self.rng.u64(..60)),
            89 => self.site.disk.fail_writes(self.rng.f64() * 0.05),
            90..92 => self.site.disk.fail_writes(0.0),
            _ => {
                let time = (self.rng.i64(1..400) * SECOND) >> self.rng.u8(..6);
                self.pass_time(node, time)?;
            }
        }
        node.window_store.inspect(|manifest| {
            let operators = || manifest.keyed.operators.values();
            self.story.held += manifest.keyed.held.len() as u64;
            self.story.waited += operators().map(|it| it.waiting_records()).sum::<u64>();
            let kept: u64 = operators().flat_map(|it| &it.runs).map(|run| run.records).sum();
            self.story.forgotten = operators().map(|it| it.counts.remembered).sum::<u64>() - kept;
        });
        Ok(())
    }

    fn pass_time(&mut self, node: &mut Node, time: i64) -> Result<(), Error> {
        self.site.now += time;
        node.pass_time(Duration::from_nanos(time as u64));
        node.window_store.tick(self.site.now, time as u64 / 1_000_000)
    }

    /// Sends a request until it is acknowledged. No time passes, so any attempt may be the one.
    fn send(&mut self, node: &mut Node) -> Result<(), Error> {
        self.site.now += 1_000_000;
        let (body, key) = (self.tally.compose(&mut self.rng), self.site.now.to_string());
        let (request, now) = (request(body.stream, &body.text, Some(&key)), self.site.now);
        loop {
            let lane = self.rng.usize(..node.lanes.len());
            let lane = &mut node.lanes[lane];
            let outcome = lane.worker.submit(&request, now).unwrap();
            let done = match outcome {
                Outcome::Blocked(Blocker::Tables) => lane.checkpoint(&node.window_store, now),
                _ => lane.sync(),
            };
            match (done, outcome) {
                (Ok(()), Outcome::Read { .. } | Outcome::Repeated(_)) => break,
                (Ok(()) | Err(Error::Disk { .. }), _) if !self.site.disk.is_dead() => {}
                _ => {
                    self.crash();
                    *node = self.start().map_err(Error::Unusable)?;
                }
            }
        }
        self.tally.acknowledged(&body, now);
        Ok(())
    }

    fn finish(mut self, node: Node) -> Result<Story, String> {
        self.crash();
        drop(node);
        let mut node = self.start()?;
        // The clock by which keys are forgotten doubts each outage for an hour.
        for _ in 0..3 {
            self.pass_time(&mut node, HOUR).map_err(|error| error.to_string())?;
        }
        node.flush(self.site.now).map_err(|error| error.to_string())?;
        let matched = self.tally.check(&self.site.sinks[0].get())?;
        if let Some(ledger) = &node.ledger {
            let events =
                ledger.borrow_mut().bookkeeper.shard.operator.books.overview().unwrap().events;
            self.story.booked = events.booked + events.waiting + events.duplicates;
            if self.story.booked != matched {
                return Err(format!(
                    "{matched} wins have a campaign, and the ledger has {events:?}"
                ));
            }
        }
        // All that it remembered is past its `within` by now.
        let files = self.site.files_in("keyed");
        files.is_empty().then_some(self.story).ok_or(format!("{files:?} are left"))
    }
}
