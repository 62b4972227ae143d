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
use super::listener::{find_leaders, no_such_topic};
use super::source::KafkaSource;

const EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Survey {
    /// How many partitions the whole topic has.
    pub partition_count: i32,
    /// For each of the source's partitions whose leader answered, from the oldest offset up to the
    /// first that may yet be aborted.
    pub kept: BTreeMap<i32, Range<i64>>,
    /// Why some of the source's partitions are missing from `kept`.
    pub trouble: Option<String>,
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

/// It does not poll the consumer, which is the caller's job.
pub fn take(source: &KafkaSource, consumer: &BaseConsumer<Listener>) -> Result<Survey, String> {
    let (topic, timeout) = (&source.topic, source.client.timeout());
    let leaders = find_leaders(consumer.client(), topic, timeout, || {})?;
    let leaders = leaders.ok_or_else(|| no_such_topic(topic))?;
    let partition_count = i32::try_from(leaders.len()).unwrap_or(i32::MAX);
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for id in source.share(partition_count) {
        by_leader.entry(leaders.get(&id).copied().flatten()).or_default().push(id);
    }
    let mut survey = Survey { partition_count, ..Survey::default() };
    if let Some(ids) = by_leader.remove(&None) {
        let (first, more) = (ids[0], ids.len() - 1);
        survey.trouble = Some(match more {
            0 => format!("partition {first} of `{topic}` has no leader"),
            _ => format!("partition {first} of `{topic}` and {more} more have no leader"),
        });
    }
    // A call fails as a whole, so each broker is asked apart, and all at once in case some are silent.
    thread::scope(|scope| {
        let ask =
            |ids| thread::Builder::new().spawn_scoped(scope, move || kept(source, consumer, ids));
        for asking in by_leader.values().map(|ids| ask(ids)).collect::<Vec<_>>() {
            let answer = asking.ok().and_then(|thread| thread.join().ok());
            match answer.unwrap_or_else(|| Err("cannot start a thread".into())) {
                Ok(kept) => survey.kept.extend(kept),
                Err(trouble) => _ = survey.trouble.get_or_insert(trouble),
            }
        }
    });
    Ok(survey)
}

fn kept(
    source: &KafkaSource,
    consumer: &BaseConsumer<Listener>,
    ids: &[i32],
) -> Result<BTreeMap<i32, Range<i64>>, String> {
    let (topic, timeout) = (&source.topic, source.client.timeout());
    let ask = |which| {
        let found =
            consumer.offsets_for_times(list(topic, ids.iter().map(|&id| (id, which))), timeout);
        found.and_then(|found| offsets_in(&found)).map_err(|error| {
            consumer.context().explain(format!("cannot find the offsets of `{topic}`: {error}"))
        })
    };
    let (starts, ends) = (ask(Offset::Beginning)?, ask(Offset::End)?);
    Ok(starts.into_iter().filter_map(|(id, start)| Some((id, start..*ends.get(&id)?))).collect())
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
