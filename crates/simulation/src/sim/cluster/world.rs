//! Edges, a log and the owners of its partitions, under a seeded storm.

mod keyed;

use std::collections::BTreeSet;
use std::sync::Arc;

use bidtally_cluster::protocol::{Partition, Topic};
use bidtally_cluster::shuffle_writer::{Unsent, history};
use bidtally_cluster::snapshot_store::memory::MemoryObjects;
use bidtally_engine::ledger::Directory;
use bidtally_expr::Nanos;
use bidtally_ledger::Change;
use bidtally_ledger::routing::partition_of;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::window_store::Scope;
use fastrand::Rng;

use super::edge::Edge;
use super::log::SimLog;
use super::owner::Owner;
use super::shared_sink::SharedSink;
use crate::sim::buyer::{self, Buyer, What};
use crate::sim::tally::{self, Tally};
use crate::{MINUTE, NOON, SECOND, request};

pub const PARTITIONS: u32 = 3;
/// For each other step, since a key must be retried before much time has passed.
const KEYED_STEPS: u32 = 3;
const TOPICS: [Topic; 2] = [Topic::Ledger, Topic::Totals];

/// What outlives every process.
pub struct Outside {
    pub config: String,
    pub now: Nanos,
    pub log: Arc<SimLog>,
    pub objects: MemoryObjects,
    pub directory: Directory,
    pub shared_sink: SharedSink,
}

/// A rule that a run breaks on purpose, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    SendBeforeSaving,
    HeartbeatBeforeSending,
    ReuseEpochs,
    AskNoEarlierOwner,
    IgnoreOtherRosters,
    IgnoreOldPermits,
    DrainWithoutKeys,
}

/// How often each thing happened.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Story {
    pub requests: u64,
    pub repeated: u64,
    pub delayed: u64,
    pub restarts_with_a_shuffle_batch: u64,
    pub handovers: u64,
    pub steps_of_former_owners: u64,
    pub refused_revisions: u64,
    pub revisions_that_waited: u64,
    pub passes_between_shards: u64,
    pub edges: u64,
    pub drains: u64,
    pub passed_to_owners: u64,
    pub repeats_at_earlier_owners: u64,
}

pub struct World {
    rng: Rng,
    outside: Outside,
    edges: Vec<Edge>,
    attempts: Vec<keyed::Attempt>,
    /// Each partition's owners, the latest last.
    owners: Vec<(Partition, Vec<Owner>)>,
    tally: Tally,
    buyer: Buyer,
    sabotage: Option<Sabotage>,
    story: Story,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let outside = Outside {
            config: format!("{}{}[cluster]", tally::CONFIG, buyer::CONFIG),
            now: NOON,
            log: Arc::new(SimLog::new(rng.u64(..))),
            objects: MemoryObjects::new(rng.u64(..)),
            directory: Directory::default(),
            shared_sink: SharedSink::default(),
        };
        let partitions = TOPICS.into_iter().flat_map(|topic| topic.partitions(PARTITIONS));
        let owners = partitions.map(|partition| (partition, Vec::new())).collect();
        let (tally, buyer, story) = (Tally::default(), Buyer::new(), Story::default());
        let (edges, attempts) = Default::default();
        let mut world =
            Self { rng, outside, edges, attempts, owners, tally, buyer, sabotage, story };
        (0..3).for_each(|_| world.add_edge());
        world
    }

    pub fn run(mut self, steps: u32) -> Result<Story, String> {
        self.settle()?;
        for _ in 0..steps {
            self.step()?;
            (0..KEYED_STEPS).try_for_each(|_| self.keyed_step())?;
        }
        self.outside.log.get().failure_chance = 0.0;
        self.outside.objects.fail(0.0);
        while self.outside.log.get().deliver_late() {}
        self.owners.iter_mut().for_each(|(_, owners)| owners.clear());
        self.settle()?;
        let is_open = |order: &buyer::Order| !order.is_acknowledged;
        while self.buyer.orders.iter().any(is_open) {
            self.change();
        }
        (0..3).try_for_each(|_| self.settle())?;
        self.check()?;
        let shelved = self.outside.shared_sink.get();
        Ok(Story {
            refused_revisions: shelved.refusals,
            revisions_that_waited: shelved.waits,
            ..self.story
        })
    }

    fn step(&mut self) -> Result<(), String> {
        let (edge, partition) =
            (self.rng.usize(..self.edges.len()), self.rng.usize(..self.owners.len()));
        match self.rng.u8(..100) {
            0..22 if !self.edges[edge].takes_records() => {}
            0..14 => self.send_records(edge)?,
            14..22 => self.send_events(edge),
            22..25 => self.change(),
            25..40 if !self.edges[edge].is_silent => _ = self.edge_round(edge)?,
            40 | 41 => self.restart(edge),
            42 => self.edges[edge].is_silent ^= true,
            43..46 => {
                self.story.delayed += u64::from(self.outside.log.get().deliver_late());
                let partition = self.owners[partition].0;
                self.story.repeated += u64::from(self.outside.log.get().repeat(partition));
            }
            46 | 47 => {
                self.outside.log.get().failure_chance = [0.0, 0.0, 0.4, 1.0][self.rng.usize(..4)];
                self.outside.objects.fail([0.0, 0.0, 0.05][self.rng.usize(..3)]);
            }
            48..51 => {
                if let Some(owner) = self.owners[partition].1.last_mut().filter(|_| self.rng.bool())
                {
                    owner.save();
                }
                self.take_over(partition);
            }
            51..57 => self.pass_time(),
            _ => self.owner_step(partition)?,
        }
        Ok(())
    }

    fn pass_time(&mut self) {
        let time = match self.rng.u8(..10) {
            0 => self.rng.i64(0..40) * MINUTE,
            _ => self.rng.i64(1..90) * SECOND,
        };
        self.outside.now += time;
        let (now, elapsed_ms) = (self.outside.now, time as u64 / 1_000_000);
        let owners =
            self.owners.iter().flat_map(|(_, owners)| owners).map(|owner| &owner.window_store);
        let mergers = self.edges.iter().map(|edge| &edge.node.window_store).chain(owners);
        mergers.for_each(|window_store| window_store.tick(now, elapsed_ms).unwrap());
    }

    fn send_records(&mut self, edge: usize) -> Result<(), String> {
        let id = self.tally.compose(&mut self.rng, self.outside.now, 0);
        let sent = &mut self.tally.sent[id];
        sent.key = None;
        let (request, lane) = (request(sent.stream, &sent.body, None), self.rng.usize(..2));
        let receipt = self.edges[edge].node.send(lane, &request, self.outside.now).unwrap();
        self.story.requests += 1;
        self.tally.answered(id, &receipt)
    }

    fn send_events(&mut self, edge: usize) {
        let Edge { site, node, .. } = &mut self.edges[edge];
        let campaign = format!("c{}", self.rng.u8(..4));
        if let Some(account) = self.outside.directory.account_of(&campaign) {
            site.directory.as_ref().unwrap().learn(&campaign, &account);
        }
        let id = self.buyer.compose_events(&mut self.rng);
        let order = &mut self.buyer.orders[id];
        let What::Events(body, _) = &order.what else { unreachable!() };
        node.send(0, &request(buyer::STREAM, body, None), self.outside.now).unwrap();
        (order.is_acknowledged, order.attempts) = (true, 1);
    }

    fn change(&mut self) {
        let id = self.buyer.compose_change(&mut self.rng);
        let order = &mut self.buyer.orders[id];
        let What::Change(change) = &order.what else { unreachable!() };
        let account = match &**change {
            Change::Campaign { id, settings } => {
                self.outside.directory.learn(id, &settings.account);
                &settings.account
            }
            Change::Account { id: account, .. }
            | Change::Deposit { account, .. }
            | Change::Adjustment { account, .. } => account,
            _ => unreachable!(),
        };
        let (_, owners) = &mut self.owners[partition_of(account.as_bytes(), PARTITIONS) as usize];
        let index = self.rng.usize(..owners.len());
        order.is_acknowledged = owners[index].change(change, self.outside.now);
    }

    fn add_edge(&mut self) {
        let name = format!("edge-{}", self.story.edges);
        let (seed, epoch) = (self.rng.u64(..1 << 60), self.rng.u64(..));
        self.edges.push(Edge::new(name, &self.outside, seed, epoch));
        self.story.edges += 1;
    }

    /// Says whether all was sent.
    fn edge_round(&mut self, index: usize) -> Result<bool, String> {
        let Edge { node, shuffle_writer, epoch, has_spoken, .. } = &mut self.edges[index];
        node.round(self.outside.now).unwrap();
        while node.window_store.compact().unwrap() {}
        let send_log = shuffle_writer.send_log.as_deref().unwrap();
        history::settle(send_log, &node.window_store).map_err(|it| it.to_string())?;
        let mut is_sent = false;
        while !is_sent {
            is_sent = node.window_store.post(*epoch).unwrap();
            match shuffle_writer.send_shuffle_batch(&node.window_store) {
                Ok(()) => {}
                Err(Unsent::PutBack(false_alarm)) => return Err(false_alarm),
                Err(_) if self.sabotage == Some(Sabotage::HeartbeatBeforeSending) => break,
                Err(_) => return Ok(false),
            }
        }
        let heartbeat = Heartbeat { through: self.outside.now, ..Heartbeat::default() };
        *has_spoken |= shuffle_writer.heartbeat(&node.window_store, &TOPICS, &heartbeat).is_ok();
        Ok(true)
    }

    fn restart(&mut self, index: usize) {
        let edge = &mut self.edges[index];
        let has_shuffle_batch =
            edge.node.window_store.inspect(|manifest| manifest.shuffle_batch().is_some());
        self.story.restarts_with_a_shuffle_batch += u64::from(has_shuffle_batch);
        self.attempts.retain(|attempt| attempt.at != edge.name());
        edge.restart(&self.outside);
        edge.node.window_store.mark_offline_start(edge.epoch).unwrap();
        if self.sabotage == Some(Sabotage::ReuseEpochs) {
            edge.epoch = index as u64 ^ (edge.epoch & 4) ^ 4;
        } else {
            edge.epoch = self.rng.u64(..);
        }
    }

    fn take_over(&mut self, index: usize) {
        let (partition, owners) = &mut self.owners[index];
        let Some(owner) = Owner::take_over(*partition, &self.outside, self.rng.u64(..1 << 60))
        else {
            return;
        };
        owners.drain(..owners.len().saturating_sub(self.rng.usize(..2)));
        let end = self.outside.log.get().end(*partition);
        owners.iter_mut().for_each(|former| former.lease_end = former.lease_end.min(end));
        owners.push(owner);
        self.story.handovers += 1;
    }

    fn owner_step(&mut self, index: usize) -> Result<(), String> {
        let owners = &mut self.owners[index].1;
        let which = self.rng.usize(..owners.len());
        self.story.steps_of_former_owners += u64::from(which + 1 < owners.len());
        let (owner, outside) = (&mut owners[which], &self.outside);
        if self.rng.u8(..4) > 0 {
            owner.read(outside, self.rng.usize(1..40))?;
        }
        let scope = if self.rng.u8(..5) == 0 { Scope::Everything } else { Scope::Timely };
        let waiting = |owner: &Owner| {
            owner.shard.as_ref().map(|s| s.shard.operator.books.awaited_campaigns())
        };
        let before = waiting(owner);
        owner.live(outside, scope, 0);
        self.story.passes_between_shards += u64::from(waiting(owner) != before);
        match self.rng.u8(..4) {
            0 => _ = owner.save(),
            1 | 2 => owner.round(outside.now, self.sabotage == Some(Sabotage::SendBeforeSaving)),
            _ => {}
        }
        Ok(())
    }

    /// With nothing failing, moves all that there is one stage on, as a flush does.
    fn settle(&mut self) -> Result<(), String> {
        (0..self.edges.len()).try_for_each(|edge| self.edge_round(edge).map(drop))?;
        for index in 0..self.owners.len() {
            if self.owners[index].1.is_empty() {
                self.take_over(index);
            }
            let owner = self.owners[index].1.last_mut().unwrap();
            owner.read(&self.outside, usize::MAX)?;
            // Each batch of events waits for a save.
            loop {
                owner.live(&self.outside, Scope::Everything, 0);
                owner.round(self.outside.now, false);
                assert!(owner.save());
                if owner.window_store.rows_due(0, bidtally_state::manifest::Queue::Events) == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), String> {
        let (shelved, now) = (self.outside.shared_sink.get(), self.outside.now);
        let joined = shelved.joined(PARTITIONS);
        self.tally.check(&joined, [0, 0])?;
        let shards = self.owners.iter_mut().flat_map(|(_, owners)| &mut owners[0].shard);
        let books = &mut shards.map(|inline| &mut inline.shard.operator.books).collect::<Vec<_>>();
        self.buyer.check_finally(books, now)?;
        Buyer::check_rollup(books, now, &joined)?;

        let spend = joined.windows.iter().filter(|((rollup, _), _)| rollup == "spend");
        let rows = spend.flat_map(|(_, got)| got.rows.values());
        let booked: usize = rows.map(|row| row[0].parse::<usize>().unwrap()).sum();
        let ids: Vec<_> = shelved.batches.values().flatten().collect();
        if [ids.len(), ids.iter().collect::<BTreeSet<_>>().len()] != [booked; 2] {
            return Err(format!("{booked} rows were booked, and the sink got {}", ids.len()));
        }

        for (place, (got, waiting_for)) in &shelved.parts {
            if !waiting_for.is_empty() {
                return Err(format!("{place:?} still waits for {waiting_for:?}"));
            }
            let Some(first) = shelved.first_complete.get(place).filter(|_| place.0 == "requests")
            else {
                continue;
            };
            let is_by_arrival =
                |id: &&String| self.tally.sent[id.parse::<usize>().unwrap()].stream == 0;
            if let Some(id) = got.rows.keys().filter(is_by_arrival).find(|id| !first.contains(*id))
            {
                return Err(format!("{place:?} waited for nobody, and lacked request {id}"));
            }
        }
        Ok(())
    }
}
