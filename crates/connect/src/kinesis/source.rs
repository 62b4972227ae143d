//! The `kinesis` source: its settings, and its calls.

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::retry::RetryConfig;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::operation::get_shard_iterator::builders::GetShardIteratorFluentBuilder;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::ShardIteratorType;
use bidtally_connector::{Inlet, Source, SourceError};
use bidtally_plan::ConfigError;

use super::client::{Connection, Settings, Summary, failure, summarize};
use super::position::Cursor;
use super::reader::ShardReader;
use super::shards;
use super::shards::Shards;
use crate::streaming::OnLoss;
use crate::{OpenSource, SourceOpening, streaming};

pub(super) struct KinesisSource {
    pub client: Settings,
    /// The engine's, not Kinesis's.
    pub stream: usize,
    pub starts_at_latest: bool,
    pub on_loss: OnLoss,
    pub skips_misrouted: bool,
}

/// A read that failed.
pub(super) struct Unread {
    pub code: Option<String>,
    pub cause: String,
    /// The iterator that it was tried with, if it got that far.
    pub iterator: Option<String>,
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
        let Connection { client, runtime, .. } =
            self.client.connect().map_err(SourceError::Failed)?;
        let tried = runtime.block_on(async {
            let (_, shards) = self.survey(&client).await?;
            // Reading needs rights of its own, and takes nothing away.
            let Some(shard) = shards.keys().next_back() else { return Ok(()) };
            match self.read(&client, shard, &Cursor::Oldest, None, 1).await {
                Err(unread)
                    if unread.code.as_deref() != Some("ProvisionedThroughputExceededException") =>
                {
                    Err(unread.cause)
                }
                _ => Ok(()),
            }
        });
        tried.map_err(SourceError::Failed)
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        let connection = self.client.connect().map_err(SourceError::Failed)?;
        ShardReader::new(self, &connection, inlet)?.read()
    }
}

impl KinesisSource {
    /// The stream, and all its shards.
    pub async fn survey(&self, client: &Client) -> Result<(Summary, Shards), String> {
        let stream = &self.client.stream;
        let shards = shards::list(client, stream).await?;
        Ok((summarize(client, stream).await?, shards))
    }

    /// One page of a shard, from its iterator if it has one, and otherwise from its cursor.
    pub async fn read(
        &self,
        client: &Client,
        shard: &str,
        cursor: &Cursor,
        mut iterator: Option<String>,
        records_max: i32,
    ) -> Result<GetRecordsOutput, Unread> {
        if iterator.is_none() {
            let call = self.ask_for_iterator(client, shard);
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
            iterator = answer.map_err(|error| self.unread(shard, &error))?.shard_iterator;
        }
        let call = client.get_records().set_shard_iterator(iterator.clone()).limit(records_max);
        let answer = call.customize().config_override(once()).send().await;
        answer.map_err(|error| Unread { iterator, ..self.unread(shard, &error) })
    }

    pub fn ask_for_iterator(&self, client: &Client, shard: &str) -> GetShardIteratorFluentBuilder {
        client.get_shard_iterator().stream_name(&self.client.stream).shard_id(shard)
    }

    fn unread(
        &self,
        shard: &str,
        error: &(impl std::error::Error + ProvideErrorMetadata),
    ) -> Unread {
        let cause = failure(&format!("read {shard} of"), &self.client.stream, error);
        Unread { code: error.code().map(str::to_owned), cause, iterator: None }
    }
}

/// The SDK's retries would hold up the other shards, and keep to no shard's limits.
fn once() -> aws_sdk_kinesis::config::Builder {
    aws_sdk_kinesis::Config::builder().retry_config(RetryConfig::disabled())
}
