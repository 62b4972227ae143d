//! Reads the end of the sink's own stream, to find rows that its data folder no longer knows of.

use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::ShardIteratorType;

use super::client::{Connection, Failure, failure};
use super::{pace, shards};

/// Shows `seen` each record from `since_ms` up to the present.
pub async fn read(
    connection: &Connection,
    since_ms: i64,
    seen: &mut dyn FnMut(&[u8]),
) -> Result<(), Failure> {
    let Connection { client, stream, .. } = connection;
    let began = DateTime::from_millis(jiff::Timestamp::now().as_millisecond());
    for shard in shards::list(connection).await?.into_keys() {
        let call =
            connection.ask_for_iterator(&shard).shard_iterator_type(ShardIteratorType::AtTimestamp);
        let answer = call.timestamp(DateTime::from_millis(since_ms)).send().await;
        let mut iterator = answer.map_err(|it| failure("read", stream, &it))?.shard_iterator;
        while iterator.is_some() {
            let answer = client.get_records().set_shard_iterator(iterator).send().await;
            let page = answer.map_err(|error| failure("read", stream, &error))?;
            page.records().iter().for_each(|record| seen(record.data().as_ref()));
            let behind_ms = page.millis_behind_latest().unwrap_or(0);
            // Another writer may keep the shard from ever giving an empty page.
            let is_done = match page.records().last() {
                Some(last) => last.approximate_arrival_timestamp > Some(began),
                None => behind_ms == 0,
            };
            if is_done {
                break;
            }
            let bytes = page.records().iter().map(|record| record.data().as_ref().len()).sum();
            tokio::time::sleep(pace::after_page(bytes, behind_ms)).await;
            iterator = page.next_shard_iterator;
        }
    }
    Ok(())
}
