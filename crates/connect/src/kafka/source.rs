//! The `kafka` source: its settings, and what the engine calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bidtally_connector::{Inlet, Source, SourceError};
use bidtally_plan::{ConfigError, Section};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::listener::{find_leaders, no_such_topic};
use super::offsets::{FIRST_COUNT, Start, TOPIC_ID, part};
use super::reader::TopicReader;
use super::{Listener, Settings, read_name, read_url, survey};
use crate::streaming::{self, OnLoss};
use crate::{OpenSource, SourceOpening};

#[derive(Clone)]
pub(super) struct KafkaSource {
    pub client: Settings,
    pub stream: usize,
    pub topic: String,
    pub group: String,
    /// `None` reads every partition, including those that are added later.
    pub partitions: Option<BTreeSet<i32>>,
    pub start: Start,
    pub on_loss: OnLoss,
}

pub(crate) fn source(opening: &mut SourceOpening) -> Result<OpenSource, ConfigError> {
    let section = &mut opening.section;
    let (client, topic) = read_url(section)?;
    let starts =
        [("earliest", Start::Earliest), ("latest", Start::Latest), ("group", Start::Group)];
    let group = read_name(section, "group")?;
    let source = KafkaSource {
        group: group.unwrap_or_else(|| format!("bidtally-{}", opening.source.name)),
        stream: opening.source.stream,
        partitions: read_partitions(section)?,
        start: section.choice_or_default("start", &starts)?,
        on_loss: OnLoss::read(section)?,
        client,
        topic,
    };
    opening.placement.share = source.partitions.iter().flatten().copied().map(part).collect();
    opening.placement.common = vec![TOPIC_ID.into(), FIRST_COUNT.into()];
    Ok(OpenSource {
        place: format!("kafka://{}/{}", source.client.brokers(), source.topic),
        identity: streaming::identity(section, format!("the Kafka topic {}", source.topic))?,
        source: Box::new(source),
    })
}

fn read_partitions(section: &mut Section) -> Result<Option<BTreeSet<i32>>, ConfigError> {
    let Some(listed) = section.integers("partitions")? else {
        return Ok(None);
    };
    if listed.is_empty() {
        let error = section.error("partitions", "`partitions` is empty");
        return Err(error.with_help("leave it out to read them all"));
    }
    Ok(Some(listed.into_iter().filter_map(|partition| partition.try_into().ok()).collect()))
}

impl KafkaSource {
    /// The partitions to read, of a topic that has `count` of them.
    pub fn share(&self, count: i32) -> Vec<i32> {
        let is_ours = |id: &i32| self.partitions.as_ref().is_none_or(|ours| ours.contains(id));
        (0..count).filter(is_ours).collect()
    }

    /// Fails if `partitions` names one that the topic lacks.
    pub fn check_share(&self, count: i32) -> Result<(), String> {
        match self.partitions.iter().flatten().find(|&&partition| partition >= count) {
            Some(partition) => Err(format!(
                "the topic `{}` has no partition {partition}: it has {count}, counted from 0",
                self.topic
            )),
            None => Ok(()),
        }
    }

    fn inspect(&self) -> Result<(), String> {
        let (topic, timeout) = (&self.topic, self.client.timeout());
        let mut config = self.client.consumer_config(&self.group);
        config.set("enable.partition.eof", "true");
        let consumer: Arc<BaseConsumer<_>> = self.client.create(&config, Listener::default())?;
        let poll = || while consumer.poll(Duration::from_millis(10)).is_some() {};
        find_leaders(consumer.client(), topic, timeout, poll)?
            .ok_or_else(|| no_such_topic(topic))?;
        let survey = survey::take(self, &consumer)?;
        self.check_share(survey.partition_count)?;
        survey.trouble.map_or(Ok(()), Err)?;
        survey.kept.keys().next().map_or(Ok(()), |&id| self.try_to_read(&consumer, id))
    }

    /// Only a fetch shows whether the topic may be read. This one commits nothing.
    fn try_to_read(&self, consumer: &BaseConsumer<Listener>, id: i32) -> Result<(), String> {
        let failed = |cause: String| format!("cannot read the topic `{}`: {cause}", self.topic);
        let end = survey::list(&self.topic, [(id, Offset::End)]);
        consumer.assign(&end).map_err(|error| failed(error.to_string()))?;
        let deadline = Instant::now() + self.client.timeout();
        while let Some(found) = consumer.poll(deadline.saturating_duration_since(Instant::now())) {
            match found {
                Ok(_) | Err(KafkaError::PartitionEOF(_)) => return Ok(()),
                Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed)) => {
                    return Err(failed("the user needs the right Read on it".into()));
                }
                Err(_) => {}
            }
        }
        Err(consumer.context().explain(failed("no answer came in time".into())))
    }
}

impl Source for KafkaSource {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.inspect().map_err(SourceError::Failed)
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        loop {
            TopicReader::new(self, inlet)?.read_until_topic_is_replaced()?;
        }
    }
}
