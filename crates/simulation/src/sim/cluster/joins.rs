//! De-duplication and joins in a cluster, with silent edges, repeated messages and handovers.

use std::sync::Arc;

use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::snapshot_store::memory::MemoryObjects;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::window_store::Scope;
use fastrand::Rng;

use super::edge::Edge;
use super::log::SimLog;
use super::owner::Owner;
use super::world::{Outside, PARTITIONS};
use crate::sim::joins::{CONFIG, Tally};
use crate::{HOUR, NOON, SECOND, request};

const STEPS: u32 = 600;
const TOPICS: [Topic; 2] = [Topic::Keyed, Topic::Totals];

struct World {
    rng: Rng,
    outside: Outside,
    edges: Vec<Edge>,
    /// Each partition's owners, the latest last.
    owners: Vec<(Partition, Vec<Owner>)>,
    tally: Tally,
    /// Whether shards send what they have not saved, as they never must.
    is_hasty: bool,
    /// These edges keep no clock, so any restart would pass for the end of an outage.
    tells_outages: bool,
}

#[test]
fn a_cluster_gives_each_record_its_one_row_whatever_fails() {
    let run = |seed| run(seed, false).unwrap_or_else(|it| panic!("BIDTALLY_SEEDS={seed}: {it}"));
    let matched = crate::sim::seeds().unwrap_or(0..30).map(run);
    assert!(matched.sum::<u64>() > 0);
}

#[test]
fn it_catches_a_shard_of_joins_that_sends_before_it_saves() {
    assert!((0..20).any(|seed| run(seed, true).is_err()));
}

#[test]
fn the_time_for_which_the_edges_were_stopped_counts_towards_no_wait() {
    let mut world = new_world(1, false).unwrap();
    world.tells_outages = true;
    for _ in 0..3 {
        (0..30).for_each(|_| world.send());
        world.settle().unwrap();
        world.tally.outages.insert((world.outside.now, world.outside.now + HOUR));
        world.outside.now += HOUR;
        for edge in &mut world.edges {
            edge.restart(&world.outside);
            edge.epoch = world.rng.u64(..);
        }
        world.settle().unwrap();
    }
    assert!(finish(&mut world).unwrap() > 0);
    world.tally.outages.clear();
    assert!(finish(&mut world).is_err(), "no record met another across an outage");
}

/// Gives how many wins have a match.
fn run(seed: u64, is_hasty: bool) -> Result<u64, String> {
    let mut world = new_world(seed, is_hasty)?;
    (0..STEPS).try_for_each(|_| world.step())?;
    finish(&mut world)
}

fn new_world(seed: u64, is_hasty: bool) -> Result<World, String> {
    let mut rng = Rng::with_seed(seed);
    let outside = Outside {
        config: format!("{CONFIG}[cluster]\npartitions = {PARTITIONS}"),
        now: NOON,
        log: Arc::new(SimLog::new(rng.u64(..))),
        objects: MemoryObjects::new(rng.u64(..)),
        directory: Default::default(),
        shared_sink: Default::default(),
    };
    let edge =
        |index| Edge::new(format!("edge-{index}"), &outside, rng.u64(..1 << 60), rng.u64(..));
    let edges = (0..3).map(edge).collect();
    let partitions = TOPICS.into_iter().flat_map(|topic| topic.partitions(PARTITIONS));
    let (owners, tally) =
        (partitions.map(|it| (it, Vec::new())).collect(), Tally::with_alike_copies());
    let mut world = World { rng, outside, edges, owners, tally, is_hasty, tells_outages: false };
    world.settle().map(|()| world)
}

fn finish(world: &mut World) -> Result<u64, String> {
    world.outside.log.get().failure_chance = 0.0;
    world.outside.objects.fail(0.0);
    while world.outside.log.get().deliver_late() {}
    world.owners.iter_mut().for_each(|(_, owners)| owners.clear());
    world.outside.now += HOUR;
    (0..6).try_for_each(|_| world.settle())?;
    let shelved = world.outside.shared_sink.get();
    match shelved.parts.iter().find(|(_, (_, waiting_for))| !waiting_for.is_empty()) {
        Some((place, (_, waiting_for))) => {
            Err(format!("{place:?} still waits for {waiting_for:?}"))
        }
        None => world.tally.check(&shelved.joined(PARTITIONS)),
    }
}

impl World {
    fn step(&mut self) -> Result<(), String> {
        let (edge, partition) = (self.rng.usize(..3), self.rng.usize(..self.owners.len()));
        match self.rng.u8(..100) {
            0..20 => self.send(),
            20..36 if !self.edges[edge].is_silent => self.edge_round(edge),
            36 => {
                self.edges[edge].restart(&self.outside);
                self.edges[edge].epoch = self.rng.u64(..);
            }
            37 => self.edges[edge].is_silent ^= true,
            38..41 => {
                self.outside.log.get().deliver_late();
                self.outside.log.get().repeat(self.owners[partition].0);
            }
            41 | 42 => {
                self.outside.log.get().failure_chance = [0.0, 0.0, 0.4, 1.0][self.rng.usize(..4)];
                self.outside.objects.fail([0.0, 0.0, 0.05][self.rng.usize(..3)]);
            }
            43..46 => self.take_over(partition),
            46..54 => self.outside.now += (self.rng.i64(1..400) * SECOND) >> self.rng.u8(..6),
            _ => {
                let owners = &mut self.owners[partition].1;
                let which = self.rng.usize(..owners.len());
                owners[which].read(&self.outside, self.rng.usize(1..80))?;
                owners[which].live(&self.outside, Scope::Timely, 0);
                owners[which].round(self.outside.now, self.is_hasty);
                if self.rng.u8(..8) == 0 {
                    owners[which].save();
                }
            }
        }
        Ok(())
    }

    /// Some requests reach two edges at once.
    fn send(&mut self) {
        self.outside.now += 1_000_000;
        let (body, now) = (self.tally.compose(&mut self.rng), self.outside.now);
        for _ in 0..1 + u8::from(self.rng.u8(..4) == 0) {
            let (edge, request) = (self.rng.usize(..3), request(body.stream, &body.text, None));
            self.edges[edge].node.send(self.rng.usize(..2), &request, now).unwrap();
            self.tally.acknowledged(&body, now);
        }
    }

    fn edge_round(&mut self, index: usize) {
        let Edge { node, shuffle_writer, epoch, .. } = &mut self.edges[index];
        node.round(self.outside.now).unwrap();
        let mut heartbeat =
            node.window_store.inspect(|it| Heartbeat::of_edge(it, self.outside.now));
        if !self.tells_outages {
            heartbeat.outages = Default::default();
        }
        while let Ok(is_all) = shuffle_writer.send_next(&node.window_store, *epoch) {
            if is_all {
                return drop(shuffle_writer.heartbeat(&node.window_store, &TOPICS, &heartbeat));
            }
        }
    }

    fn take_over(&mut self, index: usize) {
        let (partition, owners) = &mut self.owners[index];
        if let Some(owner) = Owner::take_over(*partition, &self.outside, self.rng.u64(..1 << 60)) {
            owners.drain(..owners.len().saturating_sub(self.rng.usize(..2)));
            let end = self.outside.log.get().end(*partition);
            owners.iter_mut().for_each(|former| former.lease_end = former.lease_end.min(end));
            owners.push(owner);
        }
    }

    /// With nothing failing, moves all that there is one stage on.
    fn settle(&mut self) -> Result<(), String> {
        (0..3).for_each(|edge| self.edge_round(edge));
        for index in 0..self.owners.len() {
            if self.owners[index].1.is_empty() {
                self.take_over(index);
            }
            let owner = self.owners[index].1.last_mut().unwrap();
            owner.read(&self.outside, usize::MAX)?;
            owner.live(&self.outside, Scope::Everything, 0);
            owner.round(self.outside.now, false);
            assert!(owner.save());
        }
        Ok(())
    }
}
