//! Looks for proof that a raise of the retention came in time.
//!
//! A raise brings no trimmed record back, and Kinesis does not say when it was made. A record that
//! can still be read shows that nothing after it has been trimmed, in any shard.

use aws_sdk_kinesis::types::ShardIteratorType;

use super::client::{Connection, Failure, failure};
use super::pace::GAP_MIN;
use super::page::arrival_ms;
use super::position::Cursor;

/// A stream whose positions were stored without its retention may have had the shortest.
pub const SHORTEST_MS: i64 = 24 * 3_600_000;
const SHARDS_MAX: usize = 8;
const PAGES_MAX: usize = 5;
const LOOK_BACK_MS: i64 = 3_600_000;

/// The arrival of the oldest record that it finds. It stops at one from `needed_ms` or before.
pub async fn oldest_kept_ms(
    connection: &Connection,
    mut shards: Vec<(&str, &Cursor)>,
    needed_ms: i64,
) -> Result<i64, Failure> {
    shards.sort_by_key(|(_, cursor)| cursor.sequence().is_none());
    let mut oldest_ms = i64::MAX;
    for (shard, cursor) in shards.into_iter().take(SHARDS_MAX) {
        let mut starts = vec![None];
        if let Some(sequence) = cursor.sequence() {
            starts.insert(0, iterator_at(connection, shard, sequence).await?);
        }
        for iterator in starts {
            let found_ms = first_arrival_ms(connection, shard, iterator, needed_ms).await?;
            oldest_ms = oldest_ms.min(found_ms.unwrap_or(i64::MAX));
            if oldest_ms <= needed_ms {
                return Ok(oldest_ms);
            }
        }
    }
    Ok(oldest_ms)
}

/// An iterator that starts with the last record that was read, unless Kinesis has forgotten it.
async fn iterator_at(
    connection: &Connection,
    shard: &str,
    sequence: &str,
) -> Result<Option<String>, Failure> {
    let call = connection.ask_for_iterator(shard).starting_sequence_number(sequence);
    match call.shard_iterator_type(ShardIteratorType::AtSequenceNumber).send().await {
        Ok(answer) => Ok(answer.shard_iterator),
        Err(error)
            if error.as_service_error().is_some_and(|it| it.is_invalid_argument_exception()) =>
        {
            Ok(None)
        }
        Err(error) => Err(failure(&format!("read {shard} of"), &connection.stream, &error)),
    }
}

/// With no iterator, it starts a little before `needed_ms`.
async fn first_arrival_ms(
    connection: &Connection,
    shard: &str,
    mut iterator: Option<String>,
    needed_ms: i64,
) -> Result<Option<i64>, Failure> {
    let start = Cursor::Since(needed_ms.saturating_sub(LOOK_BACK_MS), None);
    for _ in 0..PAGES_MAX {
        let page = connection.read(shard, &start, &mut iterator, 1).await?;
        tokio::time::sleep(GAP_MIN).await;
        if !page.records().is_empty() || page.next_shard_iterator.is_none() {
            return Ok(page.records().first().and_then(arrival_ms));
        }
        iterator = page.next_shard_iterator;
    }
    Ok(None)
}
