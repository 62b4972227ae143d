//! A record of a shard's log, and the mark that says how much of the log a checkpoint holds.
//!
//! Numbers are little-endian. Only a record of events has a source, and it is zero otherwise. A
//! record has the first version that knows its kind.
//!
//! ```text
//! version u8 | kind u8 | sequence u64 | now i64 | trusted i64 | lane u64 | position u64 | body
//! ```

use std::collections::BTreeMap;

use bidtally_ledger::Time;
use bidtally_state::Error;
use serde::{Deserialize, Serialize};

const VERSION: u8 = 2;
/// The kinds that version 1 has are numbered below this.
const KINDS_OF_VERSION_1: u8 = 5;
pub(super) const HEAD_BYTES: usize = 42;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Counts up from 1, over all starts.
    pub sequence: u64,
    pub time: Time,
    pub kind: Kind,
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The ad events of the request that ends at this place in the journal, or the last of them.
    Events {
        lane: u64,
        position: u64,
    },
    /// A `Change`, as JSON.
    Change,
    Hold,
    /// Takes a revision, under which sinks get accounts and campaigns. It has no body.
    Revision,
    /// Events that waited in another shard for their campaign.
    Passed,
    /// Some of a request's events, or none. More follow, and later requests may come between.
    Slice {
        lane: u64,
        position: u64,
    },
    /// Some of the changes that are to be made together, as a JSON array. It makes none of them.
    Staged,
    /// Makes the changes of the oldest staged record. The first one commits them all: if the log
    /// ends before the last, recovery makes the rest. It has no body.
    Applied,
}

/// It is stored with the state, as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// The last record that the state holds.
    pub sequence: u64,
    /// Where the log goes on.
    pub lane: u64,
    pub position: u64,
    /// How far the state has the events of each lane of the journal.
    pub sources: BTreeMap<u64, u64>,
    /// The requests within `sources` of which the state lacks some events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<Unfinished>,
}

/// A request that is being booked in slices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfinished {
    pub lane: u64,
    pub position: u64,
    /// How many of its events the state has.
    pub events: u64,
}

impl Mark {
    /// How many events the state has of the request that ends at this place. `None` means all.
    pub fn booked_events(&self, lane: u64, position: u64) -> Option<u64> {
        if self.sources.get(&lane).is_none_or(|&booked| booked < position) {
            return Some(0);
        }
        self.find_unfinished(lane, position).map(|place| self.unfinished[place].events)
    }

    /// Notes that the state has so many more events of a request, and still lack some.
    pub fn note_slice(&mut self, lane: u64, position: u64, events: u64) {
        self.reach(lane, position);
        match self.find_unfinished(lane, position) {
            Some(place) => self.unfinished[place].events += events,
            None => self.unfinished.push(Unfinished { lane, position, events }),
        }
    }

    /// Notes that the state has all the events of a request.
    pub fn note_whole(&mut self, lane: u64, position: u64) {
        self.reach(lane, position);
        if let Some(place) = self.find_unfinished(lane, position) {
            self.unfinished.remove(place);
        }
    }

    /// Forgets the lanes that will never be replayed.
    pub fn forget_lanes(&mut self, is_retired: impl Fn(u64) -> bool) {
        self.sources.retain(|&lane, _| !is_retired(lane));
        self.unfinished.retain(|request| !is_retired(request.lane));
    }

    fn reach(&mut self, lane: u64, position: u64) {
        let reached = self.sources.entry(lane).or_default();
        *reached = position.max(*reached);
    }

    fn find_unfinished(&self, lane: u64, position: u64) -> Option<usize> {
        self.unfinished.iter().position(|it| (it.lane, it.position) == (lane, position))
    }
}

impl<'a> Record<'a> {
    pub fn head(&self) -> [u8; HEAD_BYTES] {
        let (kind, lane, position) = match self.kind {
            Kind::Events { lane, position } => (0, lane, position),
            Kind::Change => (1, 0, 0),
            Kind::Hold => (2, 0, 0),
            Kind::Revision => (3, 0, 0),
            Kind::Passed => (4, 0, 0),
            Kind::Slice { lane, position } => (5, lane, position),
            Kind::Staged => (6, 0, 0),
            Kind::Applied => (7, 0, 0),
        };
        let version = if kind < KINDS_OF_VERSION_1 { 1 } else { VERSION };
        let words = [self.sequence, self.time.now as u64, self.time.trusted as u64, lane, position];
        let mut head = [0; HEAD_BYTES];
        head[..2].copy_from_slice(&[version, kind]);
        head[2..].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        head
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let malformed = || Error::Unusable("the ledger's log holds a malformed record".into());
        if let Some(&version) = bytes.first().filter(|&&version| version > VERSION) {
            return Err(Error::newer("the ledger's log", version.into()));
        }
        let ([_, kind, words @ ..], body) =
            bytes.split_first_chunk::<HEAD_BYTES>().ok_or_else(malformed)?;
        let [sequence, now, trusted, lane, position] =
            std::array::from_fn(|word| u64::from_le_bytes(words.as_chunks().0[word]));
        let kinds = [
            Kind::Events { lane, position },
            Kind::Change,
            Kind::Hold,
            Kind::Revision,
            Kind::Passed,
            Kind::Slice { lane, position },
            Kind::Staged,
            Kind::Applied,
        ];
        let kind = *kinds.get(usize::from(*kind)).ok_or_else(malformed)?;
        Ok(Self { sequence, time: Time { now: now as i64, trusted: trusted as i64 }, kind, body })
    }
}
