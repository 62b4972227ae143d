//! Reads the end of the sink's own topic, to find rows that its data folder no longer knows of.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::listener::find_leaders;
use super::survey::{list, offsets_in};
use super::{Listener, Settings};
use crate::streaming::rows;

/// A consumer needs a group's name, though it never joins the group and needs no right on it.
pub const IDLE_GROUP: &str = "idle-bidtally";
const POLL: Duration = Duration::from_millis(100);

/// Shows `seen` the value of each message from `since_ms` up to the topic's present end.
pub fn read(
    client: &Settings,
    topic: &str,
    since_ms: i64,
    seen: &mut dyn FnMut(&[u8]),
) -> Result<(), String> {
    let (mut config, timeout) = (client.consumer_config(IDLE_GROUP), client.timeout());
    // Totals are in no transaction, and one that a crash left open must not hide them.
    config.set("isolation.level", "read_uncommitted").set("enable.partition.eof", "true");
    let consumer = client.create::<_, BaseConsumer<Listener>>(&config, Listener::default())?;
    let failed = |error: KafkaError| {
        consumer.context().explain(format!("cannot read `{topic}` back: {error}"))
    };
    let poll = || drop(consumer.poll(Duration::from_millis(10)));
    let leaders = find_leaders(consumer.client(), topic, timeout, poll)?;
    let Some(leaders) = leaders else { return Ok(()) };
    let ask = |time| {
        let asked = list(topic, leaders.keys().map(|&id| (id, time)));
        consumer.offsets_for_times(asked, timeout).and_then(|it| offsets_in(&it)).map_err(failed)
    };
    let (starts, mut ends) = (ask(Offset::Offset(since_ms.max(0)))?, ask(Offset::End)?);
    ends.retain(|id, _| starts.contains_key(id));
    let starts = starts.into_iter().map(|(id, start)| (id, Offset::Offset(start)));
    consumer.assign(&list(topic, starts)).map_err(failed)?;

    let mut last_progress = Instant::now();
    while !ends.is_empty() {
        match consumer.poll(POLL) {
            Some(Ok(message)) => {
                seen(message.payload().unwrap_or_default());
                if ends.get(&message.partition()).is_some_and(|end| message.offset() + 1 >= *end) {
                    ends.remove(&message.partition());
                }
                last_progress = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(id))) => drop(ends.remove(&id)),
            Some(Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed))) => {
                rows::warn_unreadable(&format!("the topic `{topic}`"), "Read on it");
                break;
            }
            _ if last_progress.elapsed() < timeout => {}
            Some(Err(error)) => return Err(failed(error)),
            None => return Err(failed(KafkaError::NoMessageReceived)),
        }
    }
    Ok(())
}
