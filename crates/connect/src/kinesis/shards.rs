//! Which shards to read, across splits and merges. A shard gets a position, and is then read, only
//! once its parents have been read to their end.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::client::{Connection, Failure, failure};
use super::position::{Cursor, Position, ShardPositions};

/// By id.
pub type Shards = BTreeMap<String, Shard>;

#[derive(Clone, Debug)]
pub struct Shard {
    pub parents: Vec<String>,
    pub hash_keys: RangeInclusive<u128>,
    /// A closed shard has one. No record's is higher.
    pub last_sequence: Option<String>,
}

impl Shard {
    pub fn from_listing(shard: &aws_sdk_kinesis::types::Shard) -> Self {
        let parents = [shard.parent_shard_id(), shard.adjacent_parent_shard_id()];
        let hash_keys = shard.hash_key_range().and_then(|range| {
            Some(range.starting_hash_key().parse().ok()?..=range.ending_hash_key().parse().ok()?)
        });
        let last = shard.sequence_number_range().and_then(|range| range.ending_sequence_number());
        Self {
            parents: parents.into_iter().flatten().map(str::to_owned).collect(),
            hash_keys: hash_keys.unwrap_or(0..=u128::MAX),
            last_sequence: last.map(str::to_owned),
        }
    }

    /// Kinesis says when a shard has ended. An emulator may not, and then the numbers tell.
    fn is_read_out(&self, cursor: &Cursor) -> bool {
        let last = self.last_sequence.as_deref();
        *cursor == Cursor::Ended || last.is_some_and(|last| cursor.has_passed(last))
    }
}

/// Positions that pass over all that has arrived so far.
pub fn begin_at_latest(shards: &Shards, now_ms: i64) -> ShardPositions {
    let position = |shard: &Shard| Position {
        cursor: if shard.last_sequence.is_some() {
            Cursor::Ended
        } else {
            Cursor::Since(now_ms, None)
        },
        read_to_ms: now_ms,
    };
    shards.iter().map(|(id, shard)| (id.clone(), position(shard))).collect()
}

/// Positions for the shards whose turn has come.
pub fn begin_ready(shards: &Shards, positions: &ShardPositions, now_ms: i64) -> ShardPositions {
    let is_done = |id: &String| match (shards.get(id), positions.get(id)) {
        (Some(shard), Some(position)) => shard.is_read_out(&position.cursor),
        (Some(_), None) => false,
        (None, Some(position)) => position.cursor == Cursor::Ended,
        (None, None) => true,
    };
    let ready = shards
        .iter()
        .filter(|(id, shard)| !positions.contains_key(*id) && shard.parents.iter().all(is_done));
    let begin = |(id, shard): (&String, &Shard)| {
        // A child's records come after those of its parents.
        let parents = shard.parents.iter().filter_map(|parent| positions.get(parent));
        let read_to_ms = parents.map(|parent| parent.read_to_ms).max().unwrap_or(now_ms);
        (id.clone(), Position { cursor: Cursor::Oldest, read_to_ms })
    };
    ready.map(begin).collect()
}

/// The shards whose positions may be dropped. To be missing from one listing is not enough, since
/// a shard that came back would be counted again.
pub fn gone(shards: &Shards, positions: &ShardPositions, horizon_ms: i64) -> Vec<String> {
    let is_awaited = |id: &String| {
        shards
            .iter()
            .any(|(child, shard)| shard.parents.contains(id) && !positions.contains_key(child))
    };
    let is_gone = |id: &String, position: &Position| {
        let is_old = position.cursor == Cursor::Ended && position.read_to_ms < horizon_ms;
        is_old && !shards.contains_key(id) && !is_awaited(id)
    };
    positions.iter().filter(|(id, at)| is_gone(id, at)).map(|(id, _)| id.clone()).collect()
}

/// Where to go on from after a loss. The cursor stays, since the loss is only likely.
pub fn after_loss(position: &Position, is_listed: bool, now_ms: i64) -> Position {
    let cursor = if is_listed { position.cursor.clone() } else { Cursor::Ended };
    Position { cursor, read_to_ms: now_ms }
}

/// All the shards of a stream, closed ones too.
pub async fn list(Connection { client, stream, .. }: &Connection) -> Result<Shards, Failure> {
    let (mut shards, mut token) = (Shards::new(), None);
    loop {
        // Kinesis takes a name or a token, and refuses both.
        let name = token.is_none().then(|| stream.to_owned());
        let page = client.list_shards().set_stream_name(name).set_next_token(token).send().await;
        let page = page.map_err(|error| failure("list the shards of", stream, &error))?;
        for shard in page.shards() {
            shards.insert(shard.shard_id().into(), Shard::from_listing(shard));
        }
        token = page.next_token;
        if token.is_none() {
            return Ok(shards);
        }
    }
}
