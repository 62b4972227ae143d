//! What a partition has taken from its senders. It is saved with the state that it led to.
//!
//! From each epoch it takes only the next number. A lower one is a repeat. A higher one overtook a
//! message that failed, and its sender will send both again, unless it says that Kafka took them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use crate::manifest::{Manifest, Outages, Pending, Span};

/// No message is delayed for this long.
pub const EPOCH_KEPT: Nanos = 30 * 24 * 3600 * 1_000_000_000;

/// An edge may be cut off from Kafka for a while after its start.
const OUTAGE_TOLD_FOR: Nanos = 24 * 3600 * 1_000_000_000;

const CLOCK_LEAD_MAX: Nanos = 60 * 1_000_000_000;

/// It is stored as JSON. The names of its fields are part of the format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inbox {
    /// Of the next message.
    pub offset: u64,
    epochs: BTreeMap<u64, Epoch>,
    /// By name.
    edges: BTreeMap<String, Heard>,
    shards: BTreeMap<String, Heard>,
    /// When some edge was stopped.
    #[serde(default, skip_serializing_if = "Outages::is_empty")]
    pub outages: Outages,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Epoch {
    sender: String,
    next: u64,
    heard_at: Nanos,
    /// The start of a body that came in parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unfinished: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Heard {
    through: Nanos,
    has_left: bool,
    laggards: Vec<(String, Nanos)>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pending: BTreeMap<u64, Pending>,
}

/// What every message says of its sender.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub sender: &'a str,
    /// Names one start of the sender.
    pub epoch: u64,
    /// How many of that start's messages Kafka has confirmed.
    pub confirmed: u64,
}

/// Says that the sender has sent all that arrived before a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    pub is_shard: bool,
    pub through: Nanos,
    /// The edges that a shard has not heard from as far as that, and how far it has.
    pub laggards: Vec<(String, Nanos)>,
    /// How far a shard of keyed state has got, by operator.
    pub pending: BTreeMap<u64, Pending>,
    /// When an edge was lately stopped. Only shards of keyed state are told.
    pub outages: Outages,
}

impl Heartbeat {
    pub fn of_edge(manifest: &Manifest, through: Nanos) -> Self {
        let outages = manifest.keyed.outages.since(through.saturating_sub(OUTAGE_TOLD_FOR));
        Self { through, outages, ..Self::default() }
    }
}

/// Why a partition cannot go past a message.
#[derive(Debug, PartialEq, Eq)]
pub enum Halt {
    /// Counts are gone, or cannot be read.
    Loss(String),
    /// It holds a rollup with this id, which neither the plan nor the state has.
    UnknownRollup { sender: String, rollup: u64 },
    /// It holds records for a join or a `dedup` that this node has never had.
    UnknownOperator { sender: String },
}

impl Inbox {
    /// Fails if the envelope shows that earlier messages of its sender are lost.
    pub fn check(&self, envelope: Envelope) -> Result<(), Halt> {
        let Envelope { sender, epoch, confirmed } = envelope;
        match confirmed.saturating_sub(self.epochs.get(&epoch).map_or(0, |epoch| epoch.next)) {
            0 => Ok(()),
            lost => Err(Halt::Loss(format!("Kafka has lost {lost} messages from {sender}"))),
        }
    }

    /// Takes a part of a body, if it is its sender's next, and gives `accept` the body that it
    /// completes. After an error, nothing has changed.
    pub fn take_body(
        &mut self,
        envelope: Envelope,
        (sequence, bytes, goes_on): (u64, &[u8], bool),
        now: Nanos,
        accept: impl FnOnce(&[u8]) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let known = self.epochs.get(&envelope.epoch);
        if sequence != known.map_or(0, |epoch| epoch.next) {
            return Ok(());
        }
        let body = match known.filter(|epoch| !epoch.unfinished.is_empty()) {
            Some(epoch) => Cow::Owned([&epoch.unfinished, bytes].concat()),
            None => Cow::Borrowed(bytes),
        };
        if !goes_on {
            accept(&body)?;
        }
        let epoch = self.epoch(envelope, now);
        epoch.next = sequence.saturating_add(1);
        epoch.unfinished = if goes_on { body.into_owned() } else { Vec::new() };
        Ok(())
    }

    /// Stops waiting for an edge that has sent all that it ever will.
    pub fn note_farewell(&mut self, sender: &str, time: Nanos) {
        if let Some(heard) = self.edges.get_mut(sender) {
            (heard.through, heard.has_left) = (heard.through.max(time), true);
        }
    }

    /// Keeps an epoch from being forgotten as idle.
    pub fn note_activity(&mut self, epoch: u64, now: Nanos) {
        self.epochs.entry(epoch).and_modify(|epoch| epoch.heard_at = now);
    }

    /// Stops waiting for the shards of a topic that the config no longer needs.
    pub fn forget_shards(&mut self, topic: &str) {
        self.shards.retain(|name, _| !name.starts_with(topic));
    }

    /// Gives up the messages that this one shows to be lost. Says whether there were any.
    pub fn skip_gap(&mut self, envelope: Envelope, now: Nanos) -> bool {
        let epoch = self.epoch(envelope, now);
        let has_gap = envelope.confirmed > epoch.next;
        if has_gap {
            (epoch.next, epoch.unfinished) = (envelope.confirmed, Vec::new());
        }
        has_gap
    }

    fn epoch(&mut self, envelope: Envelope, now: Nanos) -> &mut Epoch {
        if !self.epochs.contains_key(&envelope.epoch) {
            // A sender's latest is always kept, since it may send its shuffle batch again at any
            // time.
            self.epochs.retain(|_, old| {
                old.sender != envelope.sender || now.saturating_sub(old.heard_at) < EPOCH_KEPT
            });
        }
        let sender = || envelope.sender.to_owned();
        let new = || Epoch { sender: sender(), heard_at: now, ..Epoch::default() };
        self.epochs.entry(envelope.epoch).or_insert_with(new)
    }

    /// Notes how far a sender has sent.
    pub fn hear(
        &mut self,
        sender: &str,
        &Heartbeat { is_shard, through, ref laggards, ref pending, ref outages }: &Heartbeat,
        now: Nanos,
    ) {
        self.outages.cut_at(now);
        let senders = if is_shard { &mut self.shards } else { &mut self.edges };
        let heard = senders.entry(sender.into()).or_default();
        // A delayed heartbeat undoes nothing, but one from a clock that ran far ahead must not
        // stand.
        let is_news = through > heard.through || through == heard.through && !pending.is_empty();
        if is_news || heard.through > now.saturating_add(CLOCK_LEAD_MAX) {
            // Nobody keeps records for an edge that is new, or that was drained.
            for Span(from, to) in outages.iter().filter(|_| heard.through > 0 && !heard.has_left) {
                self.outages.add(Span(from.max(heard.through), to.min(now)));
            }
            let (laggards, pending) = (laggards.clone(), pending.clone());
            *heard = Heard { through, has_left: false, laggards, pending };
        }
    }

    /// Has windows wait for an edge that has yet to speak.
    pub fn expect(&mut self, edge: &str) {
        self.edges.entry(edge.into()).or_default();
    }

    /// How far each sender has been heard. An edge may be listed again, as a shard has heard it.
    fn heard(&self, with_shards: bool) -> impl Iterator<Item = (&str, Nanos)> {
        let shards = self.shards.iter().filter(move |_| with_shards);
        let senders = self.edges.iter().chain(shards).filter(|(_, heard)| !heard.has_left);
        senders.flat_map(|(name, heard)| {
            let laggards = heard.laggards.iter().map(|(name, through)| (name.as_str(), *through));
            laggards.chain([(name.as_str(), heard.through)])
        })
    }

    /// All that arrived at any edge before this time has been taken.
    pub fn complete_through(&self) -> Nanos {
        self.heard(true).map(|(_, through)| through).min().unwrap_or(Nanos::MAX)
    }

    /// The same, whatever shards have yet to pass on.
    pub fn edges_through(&self) -> Nanos {
        self.heard(false).map(|(_, through)| through).min().unwrap_or(Nanos::MAX)
    }

    /// What each shard that has been heard last said of a keyed operator.
    pub fn pending(&self, operator: u64) -> impl Iterator<Item = &Pending> {
        self.shards.values().filter_map(move |heard| heard.pending.get(&operator))
    }

    /// The same, of every operator.
    pub fn all_pending(&self) -> impl Iterator<Item = &Pending> {
        self.shards.values().flat_map(|heard| heard.pending.values())
    }

    /// As [`complete_through`](Self::complete_through), but it waits for no sender for longer than `patience`.
    pub fn through(&self, now: Nanos, patience: Nanos) -> Nanos {
        self.complete_through().clamp(now.saturating_sub(patience), now)
    }

    /// The senders that have not been heard as far as `time`, sorted, with how far they have.
    pub fn behind(&self, time: Nanos, with_shards: bool) -> Vec<(String, Nanos)> {
        let behind = self.heard(with_shards).filter(|&(_, through)| through < time);
        let mut behind: Vec<_> = behind.map(|(name, through)| (name.to_owned(), through)).collect();
        behind.sort();
        behind.dedup_by(|later, first| later.0 == first.0);
        behind
    }
}
