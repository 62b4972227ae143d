//! A record of the ledger's log, and the mark that says how much of the log a checkpoint holds.
//!
//! Numbers are little-endian. Only a record of events has a source, and it is zero otherwise.
//!
//! ```text
//! version u8 | kind u8 | sequence u64 | now i64 | trusted i64 | lane u64 | position u64 | body
//! ```

use std::collections::BTreeMap;

use bidtally_ledger::Time;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u8 = 1;
pub(super) const HEAD_BYTES: usize = 42;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// Counts up from 1, over all starts.
    pub sequence: u64,
    pub time: Time,
    pub kind: Kind,
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The ad events of the request that ends at this place in the journal.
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
}

/// It is stored with the books, as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// The last record that the books hold.
    pub sequence: u64,
    /// Where the log goes on.
    pub lane: u64,
    pub position: u64,
    /// How far the books have the events of each lane of the journal.
    pub sources: BTreeMap<u64, u64>,
}

impl<'a> Record<'a> {
    pub fn head(&self) -> [u8; HEAD_BYTES] {
        let (kind, lane, position) = match self.kind {
            Kind::Events { lane, position } => (0, lane, position),
            Kind::Change => (1, 0, 0),
            Kind::Hold => (2, 0, 0),
            Kind::Revision => (3, 0, 0),
            Kind::Passed => (4, 0, 0),
        };
        let words = [self.sequence, self.time.now as u64, self.time.trusted as u64, lane, position];
        let mut head = [0; HEAD_BYTES];
        head[..2].copy_from_slice(&[VERSION, kind]);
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
        ];
        let kind = *kinds.get(usize::from(*kind)).ok_or_else(malformed)?;
        Ok(Self { sequence, time: Time { now: now as i64, trusted: trusted as i64 }, kind, body })
    }
}
