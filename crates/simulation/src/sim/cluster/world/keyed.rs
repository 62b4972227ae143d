//! Keyed requests, retried at any edge, while edges are added, restarted and drained.
//!
//! Each call between two edges is a step of its own, so rosters change in the middle of requests.

use bidtally_cluster::protocol::message::Content;
use bidtally_cluster::routing::{PageCursor, Permit, Recall, Route};

use super::{Sabotage, TOPICS, World};
use crate::sim::cluster::world::PARTITIONS;
use crate::{MINUTE, NOON, request};

/// A sender gives up after this, which is less than the time for which a key is kept.
const RETRY_MS_MAX: u64 = 9 * MINUTE as u64 / 1_000_000;
const ATTEMPTS_MAX: usize = 12;
const EDGES_MAX: usize = 5;

/// One sending of a request, on its way.
pub struct Attempt {
    id: usize,
    /// The edge that has it now.
    pub at: String,
    /// With how many of its holders have been asked.
    permit: Option<(Permit, usize)>,
}

impl World {
    pub(super) fn keyed_step(&mut self) -> Result<(), String> {
        let (edge, other) =
            (self.rng.usize(..self.edges.len()), self.rng.usize(..self.edges.len()));
        match self.rng.u8(..100) {
            0..22 => self.send_keyed(edge),
            22..30 => self.tend(edge),
            30..33 => self.edges[edge].router.adopt(self.edges[other].router.roster())?,
            33 if self.edges.len() < EDGES_MAX && self.rng.bool() => {
                self.add_edge();
                self.edge_round(self.edges.len() - 1)?;
            }
            34 if self.edges.iter().filter(|edge| edge.takes_records()).count() > 2 => {
                self.edges[edge].is_draining |= self.edges[edge].has_spoken && self.rng.bool();
            }
            35..42 => self.drain(edge)?,
            _ => self.advance()?,
        }
        Ok(())
    }

    fn elapsed_ms(&self) -> u64 {
        (self.outside.now - NOON) as u64 / 1_000_000
    }

    fn is_retried(&self, id: usize) -> bool {
        let sent = &self.tally.sent[id];
        sent.key.is_some() && self.elapsed_ms() < sent.first_sent_ms + RETRY_MS_MAX
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.edges.iter().position(|edge| edge.name() == name)
    }

    /// A balancer gives it to any edge. It may be a repeat of one that is still on its way.
    fn send_keyed(&mut self, edge: usize) {
        if !self.edges[edge].takes_records() || self.attempts.len() >= ATTEMPTS_MAX {
            return;
        }
        let mut recent: Vec<_> =
            (0..self.tally.sent.len()).filter(|&id| self.is_retried(id)).collect();
        if self.rng.bool() {
            recent = self.attempts.iter().map(|attempt| attempt.id).collect();
        }
        let repeat = self.rng.choice(recent).filter(|_| self.rng.u8(..4) > 0);
        let id = repeat.unwrap_or_else(|| {
            let elapsed_ms = self.elapsed_ms();
            let id = self.tally.compose(&mut self.rng, self.outside.now, elapsed_ms);
            self.tally.sent[id].key = Some(format!("key-{id}"));
            id
        });
        self.attempts.push(Attempt { id, at: self.edges[edge].name().into(), permit: None });
    }

    fn tend(&mut self, index: usize) {
        let edge = &self.edges[index];
        let window_store = &edge.node.window_store;
        // The object store may fail, and a later step then tries again.
        let _ =
            edge.router.tend(window_store.keys(), window_store.running_ms(), edge.takes_records());
    }

    /// Moves one attempt a step on. One that is not put back has ended, with or without a reply.
    fn advance(&mut self) -> Result<(), String> {
        // The newest is the likeliest, so that some are overtaken by much else.
        let last = self.attempts.len().checked_sub(1).filter(|_| self.rng.u8(..8) > 0);
        let Some(chosen) = last.or_else(|| self.rng.choice(0..self.attempts.len())) else {
            return Ok(());
        };
        let Attempt { id, at, permit } = self.attempts.remove(chosen);
        let Some(here) = self.place_of(&at).filter(|_| self.is_retried(id)) else { return Ok(()) };
        let key = self.tally.sent[id].key.clone().unwrap_or_default();
        let next = match permit {
            None => match self.edges[here].router.route(key.as_bytes()) {
                Route::Here(permit) => Some(Attempt { id, at, permit: Some((permit, 0)) }),
                Route::At(owner) => {
                    self.story.passed_to_owners += 1;
                    // Two edges with different rosters may each take the other for the owner.
                    Some(Attempt { id, at: owner.node, permit: None })
                        .filter(|_| self.rng.u8(..8) > 0)
                }
                Route::Nowhere => None,
            },
            Some((permit, asked)) if asked < permit.holders.len() => {
                let is_unknown = self.ask(id, here, &permit, asked)?;
                is_unknown.then(|| Attempt { id, at, permit: Some((permit, asked + 1)) })
            }
            Some(_permit) => return self.count(id, here),
        };
        let place = if self.rng.u8(..4) == 0 { 0 } else { self.attempts.len() };
        self.attempts.splice(place..place, next);
        Ok(())
    }

    /// Says whether the holder does not know the key.
    fn ask(
        &mut self,
        id: usize,
        here: usize,
        permit: &Permit,
        which: usize,
    ) -> Result<bool, String> {
        let Some(there) = self.place_of(&permit.holders[which].node) else { return Ok(false) };
        let (sent, holder) = (&self.tally.sent[id], &self.edges[there]);
        let stream = &holder.node.window_store.plan().streams[sent.stream].name;
        let key = (stream.as_str(), sent.key.as_deref().unwrap_or_default().as_bytes());
        let recall = holder.router.recall(holder.node.window_store.keys(), permit.version(), key);
        Ok(match recall.map_err(|error| error.to_string())? {
            _ if self.sabotage == Some(Sabotage::AskNoEarlierOwner) => true,
            Recall::Unknown => true,
            Recall::Busy => self.sabotage == Some(Sabotage::IgnoreOldPermits),
            Recall::OtherRoster if self.sabotage == Some(Sabotage::IgnoreOtherRosters) => true,
            Recall::OtherRoster => {
                holder.router.adopt(self.edges[here].router.roster())?;
                self.edges[here].router.adopt(holder.router.roster())?;
                false
            }
            Recall::Seen(receipt) => {
                self.story.repeats_at_earlier_owners += u64::from(there != here);
                self.tally.answered(id, &receipt)?;
                false
            }
        })
    }

    fn count(&mut self, id: usize, edge: usize) -> Result<(), String> {
        let sent = &self.tally.sent[id];
        let (request, lane) = (request(sent.stream, &sent.body, sent.key.as_deref()), id % 2);
        let receipt = self.edges[edge].node.send(lane, &request, self.outside.now).unwrap();
        if self.rng.u8(..4) == 0 {
            self.tally.unanswered(id);
            return Ok(());
        }
        self.tally.answered(id, &receipt)
    }

    /// One stage of a drain. After the last, the edge and its disk are gone.
    fn drain(&mut self, index: usize) -> Result<(), String> {
        if !self.edges[index].is_draining {
            return Ok(());
        }
        self.tend(index);
        if !self.edges[index].router.is_released() {
            self.hand_over_keys(index);
            return Ok(());
        }
        if !self.edge_round(index)? {
            return Ok(());
        }
        let partitions = TOPICS.into_iter().flat_map(|topic| topic.partitions(PARTITIONS));
        // A farewell that fails half way would leave a live edge that nothing waits for.
        let chance = std::mem::take(&mut self.outside.log.get().failure_chance);
        let mut edge = self.edges.remove(index);
        edge.shuffle_writer.tell(partitions, Content::Farewell(self.outside.now)).unwrap();
        self.outside.log.get().failure_chance = chance;
        self.story.drains += 1;
        Ok(())
    }

    fn hand_over_keys(&mut self, index: usize) {
        let takers = Vec::from_iter(self.edges[index].router.roster().takers().cloned());
        let heir =
            self.rng.choice(takers).filter(|_| self.edges[index].router.has_stopped_taking());
        let Some((there, heir)) = heir.and_then(|it| Some((self.place_of(&it.node)?, it))) else {
            return;
        };
        self.edges[index].node.round(self.outside.now).unwrap();
        let (giver, mut cursor) = (&self.edges[index], PageCursor::default());
        while let Some(page) = giver.node.window_store.keys().page(&mut cursor).unwrap() {
            if self.sabotage != Some(Sabotage::DrainWithoutKeys) {
                self.edges[there].node.window_store.inherit_keys(page).unwrap();
            }
        }
        let _ = giver.router.bequeath(&heir);
    }
}
