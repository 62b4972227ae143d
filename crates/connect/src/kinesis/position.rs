//! The source's stored positions.
//!
//! ```text
//! stream      its ARN, and when it was made
//! retention   the stream's retention when the positions were last found to be within it
//! shardId-N   READ_TO oldest | READ_TO since TIME | READ_TO since TIME after SEQUENCE
//!             | READ_TO after SEQUENCE | READ_TO ended
//! ```
//!
//! Times are Unix milliseconds, and the retention is in milliseconds too.

use std::collections::BTreeMap;
use std::fmt;

use bidtally_connector::Positions;

pub const STREAM: &str = "stream";
pub const RETENTION: &str = "retention";

/// By shard.
pub type ShardPositions = BTreeMap<String, Position>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub cursor: Cursor,
    /// All that arrived before this has been read. Kinesis passes over trimmed records without a
    /// word, so only this can show that some were missed.
    pub read_to_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cursor {
    Oldest,
    /// Nothing before the time is left to read. The sequence number is the last that was read.
    Since(i64, Option<String>),
    After(String),
    Ended,
}

impl Cursor {
    /// The sequence number of the last record that was read.
    pub fn sequence(&self) -> Option<&str> {
        match self {
            Self::After(sequence) | Self::Since(_, Some(sequence)) => Some(sequence),
            _ => None,
        }
    }

    /// Whether the last record that was read is this one or a later one.
    pub fn has_passed(&self, sequence: &str) -> bool {
        // They have more digits than any integer type.
        let read = self.sequence().unwrap_or("0");
        (read.len(), read) >= (sequence.len(), sequence)
    }
}

impl Position {
    pub fn parse(text: &str) -> Option<Self> {
        let (read_to_ms, cursor) = text.split_once(' ')?;
        let cursor = match cursor.split_once(' ').unwrap_or((cursor, "")) {
            ("oldest", "") => Cursor::Oldest,
            ("since", time) => match time.split_once(" after ") {
                Some((time, sequence)) => Cursor::Since(time.parse().ok()?, Some(sequence.into())),
                None => Cursor::Since(time.parse().ok()?, None),
            },
            ("after", sequence) => Cursor::After(sequence.into()),
            ("ended", "") => Cursor::Ended,
            _ => return None,
        };
        Some(Self { cursor, read_to_ms: read_to_ms.parse().ok()? })
    }

    pub fn parse_all(positions: &Positions) -> Result<ShardPositions, String> {
        let parse = |(shard, text): (&String, &String)| match Self::parse(text) {
            Some(position) => Ok((shard.clone(), position)),
            None => Err(format!("the stored position of {shard} cannot be read: {text}")),
        };
        positions
            .iter()
            .filter(|(part, _)| *part != STREAM && *part != RETENTION)
            .map(parse)
            .collect()
    }

    /// Whether records may have been trimmed unread, if those before `horizon_ms` are gone.
    pub fn is_overtaken(&self, horizon_ms: i64) -> bool {
        self.cursor != Cursor::Ended && self.read_to_ms < horizon_ms
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ", self.read_to_ms)?;
        match &self.cursor {
            Cursor::Oldest => write!(out, "oldest"),
            Cursor::Since(time, None) => write!(out, "since {time}"),
            Cursor::Since(time, Some(sequence)) => write!(out, "since {time} after {sequence}"),
            Cursor::After(sequence) => write!(out, "after {sequence}"),
            Cursor::Ended => write!(out, "ended"),
        }
    }
}
