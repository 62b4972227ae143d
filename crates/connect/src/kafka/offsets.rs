//! The source's stored positions, and where a partition is read from.
//!
//! ```text
//! topic id      the id that Kafka gave the topic
//! partitions    how many it had when the source first saw it
//! partition N   the next offset to read, or `since MS` if it was to start at the latest offset
//!               at that Unix time, and had no leader to ask
//! ```

use std::ops::Range;

use bidtally_connector::Positions;

pub const TOPIC_ID: &str = "topic id";
pub const FIRST_COUNT: &str = "partitions";

pub fn part(partition: i32) -> String {
    format!("partition {partition}")
}

/// A stored offset or count.
pub fn stored(positions: &Positions, part: &str) -> Result<Option<i64>, String> {
    let Some(text) = positions.get(part) else { return Ok(None) };
    let number = text.parse().ok().filter(|number| *number >= 0);
    number.map(Some).ok_or_else(|| format!("the stored position of {part} is not a number: {text}"))
}

/// The position of a partition that starts with its first message from this time on.
pub fn since(time_ms: i64) -> String {
    format!("since {time_ms}")
}

/// The time in a position that [`since`] made.
pub fn stored_since(positions: &Positions, part: &str) -> Option<i64> {
    positions.get(part)?.strip_prefix("since ")?.parse().ok().filter(|time_ms| *time_ms >= 0)
}

/// Where to read a partition that has no position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Where the consumer group is, or else the earliest.
    Group,
}

impl Start {
    /// `first_count` is 0 after a topic was made again, when all of it is new.
    pub fn of_partition(self, partition: i32, first_count: i64) -> Self {
        match self {
            // All that a partition holds came after the start, if the partition itself did.
            Self::Latest if i64::from(partition) >= first_count => Self::Earliest,
            Self::Group if first_count == 0 => Self::Earliest,
            start => start,
        }
    }
}

/// Why reading cannot go on from an offset, and where it could.
#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    pub what: String,
    pub resume_at: i64,
}

/// `has_topic_id` says that a topic made again is told by its id.
pub fn find_loss(next: i64, kept: &Range<i64>, has_topic_id: bool) -> Option<Loss> {
    if next < kept.start {
        let what =
            format!("Kafka dropped offsets {next} to {} before they were read", kept.start - 1);
        return Some(Loss { what, resume_at: kept.start });
    }
    let (cause, resume_at) = match has_topic_id {
        true => ("Kafka has lost messages that were counted", kept.end),
        false => ("the topic was made again", kept.start),
    };
    let what = format!("it was read up to offset {next} but ends at {}, so {cause}", kept.end);
    (next > kept.end).then_some(Loss { what, resume_at })
}
