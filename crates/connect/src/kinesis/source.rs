//! The `kinesis` source: its settings, and its calls.

use aws_sdk_kinesis::config::retry::RetryConfig;
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::operation::get_shard_iterator::builders::GetShardIteratorFluentBuilder;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::ShardIteratorType;
use bidtally_connector::{Inlet, Source, SourceError};
use bidtally_plan::ConfigError;

use super::client::{Connection, Failure, Settings, Summary, failure, summarize};
use super::position::Cursor;
use super::reader::ShardReader;
use super::shards::{self, Shards};
use crate::streaming::{self, OnLoss};
use crate::{OpenSource, SourceOpening};

pub(super) struct KinesisSource {
    pub client: Settings,
    /// The index of the plan's stream that it feeds.
    pub stream: usize,
    pub starts_at_latest: bool,
    pub on_loss: OnLoss,
    pub skips_misrouted: bool,
}

pub(crate) fn source(opening: &mut SourceOpening) -> Result<OpenSource, ConfigError> {
    let section = &mut opening.section;
    let source = KinesisSource {
        client: Settings::read(section)?,
        stream: opening.source.stream,
        starts_at_latest: section
            .choice_or_default("start", &[("earliest", false), ("latest", true)])?,
        on_loss: OnLoss::read(section)?,
        skips_misrouted: section.bool_or_default("skip_misrouted")?,
    };
    let name = format!("the Kinesis stream {}", source.client.stream);
    let identity = streaming::identity(section, name)?;
    Ok(OpenSource { place: source.client.place(), identity, source: Box::new(source) })
}

impl Source for KinesisSource {
    fn connect(&mut self) -> Result<(), SourceError> {
        let connection = self.client.connect().map_err(SourceError::Failed)?;
        connection.runtime.block_on(async {
            let (_, shards) = connection.survey().await?;
            // Reading needs rights of its own, and takes nothing away.
            let Some(shard) = shards.keys().next_back() else { return Ok(()) };
            let throttled = Some("ProvisionedThroughputExceededException");
            match connection.read(shard, &Cursor::Oldest, &mut None, 1).await {
                Err(failure) if failure.code.as_deref() != throttled => Err(failure.into()),
                _ => Ok(()),
            }
        })
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        let connection = self.client.connect().map_err(SourceError::Failed)?;
        ShardReader::new(self, &connection, inlet)?.read()
    }
}

impl Connection {
    /// The stream, and all its shards.
    pub async fn survey(&self) -> Result<(Summary, Shards), Failure> {
        let shards = shards::list(self).await?;
        Ok((summarize(self).await?, shards))
    }

    /// One page of a shard, from its iterator if it has one, and otherwise from its cursor.
    /// `iterator` is left as the one that was tried.
    pub async fn read(
        &self,
        shard: &str,
        cursor: &Cursor,
        iterator: &mut Option<String>,
        records_max: i32,
    ) -> Result<GetRecordsOutput, Failure> {
        let (verb, stream) = (format!("read {shard} of"), &self.stream);
        if iterator.is_none() {
            let call = self.ask_for_iterator(shard);
            let call = match cursor {
                Cursor::Oldest | Cursor::Ended => {
                    call.shard_iterator_type(ShardIteratorType::TrimHorizon)
                }
                Cursor::Since(time, _) => call
                    .shard_iterator_type(ShardIteratorType::AtTimestamp)
                    .timestamp(DateTime::from_millis(*time)),
                Cursor::After(sequence) => call
                    .shard_iterator_type(ShardIteratorType::AfterSequenceNumber)
                    .starting_sequence_number(sequence),
            };
            let answer = call.customize().config_override(once()).send().await;
            *iterator = answer.map_err(|error| failure(&verb, stream, &error))?.shard_iterator;
        }
        let call =
            self.client.get_records().set_shard_iterator(iterator.clone()).limit(records_max);
        let answer = call.customize().config_override(once()).send().await;
        answer.map_err(|error| failure(&verb, stream, &error))
    }

    pub fn ask_for_iterator(&self, shard: &str) -> GetShardIteratorFluentBuilder {
        self.client.get_shard_iterator().stream_name(&self.stream).shard_id(shard)
    }
}

/// The SDK's retries would hold up the other shards, and keep to no shard's limits.
fn once() -> aws_sdk_kinesis::config::Builder {
    aws_sdk_kinesis::Config::builder().retry_config(RetryConfig::disabled())
}
