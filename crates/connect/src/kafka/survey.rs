//! Looks at a topic every few seconds, on a thread of its own so that reading never waits for it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::Listener;
use super::listener::{count_partitions, no_such_topic};
use super::source::KafkaSource;

const EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Survey {
    /// Of the whole topic.
    pub partition_count: i32,
    /// For each of the source's partitions, from the oldest offset up to the first that may yet
    /// be aborted.
    pub kept: BTreeMap<i32, Range<i64>>,
}

/// The thread ends when the receiver or the consumer is dropped.
pub fn start(
    source: KafkaSource,
    consumer: &Arc<BaseConsumer<Listener>>,
) -> Result<Receiver<Result<Survey, String>>, String> {
    let (sender, receiver) = sync_channel(0);
    let consumer = Arc::downgrade(consumer);
    let work = move || {
        while let Some(survey) = Weak::upgrade(&consumer).map(|held| take(&source, &held)) {
            if sender.send(survey).is_err() {
                return;
            }
            thread::sleep(EVERY);
        }
    };
    let spawned = thread::Builder::new().name("kafka survey".into()).spawn(work);
    spawned.map(|_| receiver).map_err(|error| format!("cannot start a thread: {error}"))
}

fn take(source: &KafkaSource, consumer: &BaseConsumer<Listener>) -> Result<Survey, String> {
    let (topic, timeout) = (&source.topic, source.client.timeout());
    // The reader is polling.
    let count = count_partitions(consumer.client(), topic, timeout, || {})?;
    let partition_count = count.ok_or_else(|| no_such_topic(topic))?;
    let share = source.share(partition_count);
    if share.is_empty() {
        return Ok(Survey { partition_count, kept: BTreeMap::new() });
    }
    let ask = |which| {
        let found =
            consumer.offsets_for_times(list(topic, share.iter().map(|&id| (id, which))), timeout);
        found.and_then(|found| offsets_in(&found)).map_err(|error| {
            consumer.context().explain(format!("cannot find the offsets of `{topic}`: {error}"))
        })
    };
    let (starts, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
    let kept = starts.into_iter().filter_map(|(id, start)| Some((id, start..*ends.get(&id)?)));
    Ok(Survey { partition_count, kept: kept.collect() })
}

/// Some partitions of one topic, in the client's form.
pub fn list(topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset).expect("no offset is negative");
    }
    list
}

/// The offsets in a list, by partition, less the partitions that have none.
pub fn offsets_in(list: &TopicPartitionList) -> KafkaResult<BTreeMap<i32, i64>> {
    let mut offsets = BTreeMap::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(element.partition(), offset);
        }
    }
    Ok(offsets)
}
