//! Writes each batch of booked events once.
//!
//! A batch is one transaction, which also commits the batch's number as the offset of a consumer
//! group that nobody joins. A new writer first fences the one before, which ends any transaction
//! left open, and only then reads that number. So it knows whether a repeat is already there.

use std::time::Duration;

use bidtally_engine::{EventBatch, SinkError};
use rdkafka::Offset;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::KafkaError;
use rdkafka::producer::{Producer, PurgeConfig};

use super::Settings;
use super::survey::{list, offsets_in};
use super::writer::Writer;
use crate::streaming::rows;

const ABORT_WAIT: Duration = Duration::from_secs(2);

/// After any failure it must be dropped, since a commit may have gone through unheard.
pub struct EventWriter {
    /// Of both the transactions and the group.
    pub id: String,
    writer: Writer,
    topic: String,
    timeout: Duration,
    group: ConsumerGroupMetadata,
    /// The number of the last batch that is in the topic.
    committed: Option<i64>,
}

impl EventWriter {
    pub fn open(client: &Settings, topic: &str, id: String) -> Result<Self, SinkError> {
        let timeout = client.timeout();
        let writer = Writer::open(client, topic, Some(&id)).map_err(SinkError::Failed)?;
        let failed =
            |error| writer.explain(format!("cannot start transactions as `{id}`: {error}"));
        writer.producer.init_transactions(timeout).map_err(failed)?;

        let consumer = client.consumer(&id).map_err(SinkError::Failed)?;
        let found = consumer.committed_offsets(list(topic, [(0, Offset::Invalid)]), timeout);
        let committed = found.and_then(|found| offsets_in(&found)).map_err(|error| {
            SinkError::Failed(format!("cannot read the offset of the group `{id}`: {error}"))
        })?;
        let group = consumer.group_metadata().expect("the consumer has a group");
        let committed = committed.get(&0).copied();
        Ok(Self { id, writer, topic: topic.into(), timeout, group, committed })
    }

    pub fn write(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let too_high = |_| SinkError::Failed("the batch's number is too high for Kafka".into());
        let number = i64::try_from(batch.number).map_err(too_high)?;
        if self.committed >= Some(number) {
            return Ok(());
        }
        self.transact(batch, number).inspect_err(|_| self.abort())?;
        self.committed = Some(number);
        Ok(())
    }

    fn transact(&self, batch: &EventBatch, number: i64) -> Result<(), SinkError> {
        let Self { writer, topic, timeout, group, .. } = self;
        let failed = |error: KafkaError| {
            writer.explain(format!("cannot commit events to `{topic}`: {error}"))
        };
        writer.producer.begin_transaction().map_err(failed)?;
        rows::for_each_event(batch, &mut |key, value| writer.send(key, value))?;
        writer.settle()?;
        let mark = list(topic, [(0, Offset::Offset(number))]);
        writer.producer.send_offsets_to_transaction(&mark, group, *timeout).map_err(failed)?;
        writer.producer.commit_transaction(*timeout).map_err(failed)
    }

    /// Only to free readers sooner. If it fails, the next writer or the broker ends the transaction.
    fn abort(&self) {
        let producer = &self.writer.producer;
        producer.purge(PurgeConfig::default().queue());
        let _ = producer.flush(ABORT_WAIT).and_then(|()| producer.abort_transaction(ABORT_WAIT));
    }
}
