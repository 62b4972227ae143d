//! The `kafka` source: its settings, and what the engine calls.

use std::collections::BTreeSet;
use std::time::Duration;

use bidtally_engine::{Inlet, Source, SourceError};
use bidtally_plan::{ConfigError, Section};
use rdkafka::consumer::Consumer;

use super::listener::{count_partitions, no_such_topic};
use super::offsets::{FIRST_COUNT, Start, TOPIC_ID, part};
use super::reader::Reader;
use super::{Settings, read_name, read_url};
use crate::streaming::{self, OnLoss};
use crate::{OpenSource, SourceOpening};

#[derive(Clone)]
pub(super) struct KafkaSource {
    pub client: Settings,
    pub stream: usize,
    pub topic: String,
    pub group: String,
    /// `None` is all that there are, or will be.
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
    /// Those to read, of a topic that has `count`.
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
        let consumer = self.client.consumer(&self.group)?;
        let poll = || while consumer.poll(Duration::from_millis(10)).is_some() {};
        let count = count_partitions(consumer.client(), &self.topic, self.client.timeout(), poll)?;
        self.check_share(count.ok_or_else(|| no_such_topic(&self.topic))?)
    }
}

impl Source for KafkaSource {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.inspect().map_err(SourceError::Failed)
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        loop {
            Reader::new(self, inlet)?.read_until_topic_is_replaced()?;
        }
    }
}
