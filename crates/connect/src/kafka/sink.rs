//! The `kafka` sink: its settings, and what the engine calls.

use std::sync::Arc;
use std::time::Duration;

use bidtally_connector::{EventBatch, Part, Revision, Sink, SinkError, Stamp, Target, Wants};
use bidtally_expr::Nanos;
use bidtally_plan::{Batching, ConfigError};
use bidtally_rollup::Totals;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::events::EventWriter;
use super::listener::{find_leaders, no_such_topic};
use super::read_back::IDLE_GROUP;
use super::writer::{Writer, has_topic};
use super::{Listener, Settings, read_back, read_name, read_url};
use crate::streaming::rows;
use crate::{OpenSink, SinkOpening, refuse_keys};

const EVENT_KEYS: [&str; 4] = ["events_topic", "transaction_prefix", "batch_rows", "batch_wait"];

/// Each writer is made when it is first needed, and is kept for as long as it works. Of the copies
/// that `run` opens, one that is sent no events therefore fences no other.
struct KafkaSink {
    client: Settings,
    topic: String,
    events_topic: String,
    /// The topics that will be written to.
    topics_used: Vec<String>,
    transaction_prefix: String,
    totals: Option<Writer>,
    events: Option<EventWriter>,
    has_events: bool,
    is_joined: bool,
    /// Only a consumer hears the id of a topic.
    watcher: Option<Arc<BaseConsumer<Listener>>>,
}

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    rows::check_names(opening)?;
    let (has_rows, stream) = (opening.has_rows(), opening.stream);
    let (section, events) = (&mut opening.section, opening.sink.events);
    let (client, topic) = read_url(section)?;
    if !has_rows {
        refuse_keys(section, &EVENT_KEYS, "with `events = true` or `streams`")?;
    }
    if stream.is_none() && opening.sink.streams.len() + usize::from(events) > 1 {
        let message = "a consumer could not tell apart the rows of several streams in one topic";
        return Err(section
            .error("streams", message)
            .with_help("give each stream a sink of its own"));
    }
    let events_topic = read_name(section, "events_topic")?.unwrap_or(topic.clone());
    let mut transaction_prefix = read_name(section, "transaction_prefix")?
        .ok_or_else(|| section.missing("transaction_prefix"))?;
    let batching = Batching::read(section)?;
    transaction_prefix.extend(opening.stream_name().map(|name| format!("-{name}")));

    let destination = format!("kafka://{}/{topic}", client.brokers());
    let mut topics_used = Vec::new();
    if !opening.sink.rollups.is_empty() || !events {
        topics_used.push(topic.clone());
    }
    topics_used.extend(events.then(|| events_topic.clone()));
    let sink = KafkaSink {
        client,
        topic,
        events_topic,
        topics_used,
        transaction_prefix,
        totals: None,
        events: None,
        has_events: events,
        is_joined: false,
        watcher: None,
    };
    Ok(OpenSink {
        sink: Box::new(sink),
        place: destination.clone(),
        destination,
        wants: Wants {
            changes: true,
            read_back: true,
            events,
            stream,
            batching,
            ..Wants::default()
        },
    })
}

impl Sink for KafkaSink {
    fn join(&mut self, _: Part) {
        self.is_joined = true;
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        let inspector = self.client.inspector().map_err(SinkError::Failed)?;
        for topic in &self.topics_used {
            if !has_topic(&inspector, topic, self.client.timeout())? {
                return Err(SinkError::Failed(no_such_topic(topic)));
            }
        }
        // Each partition of a cluster opens the sink, and would repeat this at every handover.
        if self.has_events && !self.is_joined {
            // Under a writer's own id, this would fence a server that is running.
            let now = jiff::Timestamp::now().as_nanosecond();
            let id = format!("{}-check{now}-{}", self.transaction_prefix, self.events_topic);
            EventWriter::open(&self.client, &self.events_topic, id)?.rehearse()?;
        }
        Ok(())
    }

    /// The topic's id is used, since brokers from one container image share their cluster's.
    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        let watcher = match self.watcher.take() {
            Some(watcher) => watcher,
            None => self.client.consumer(IDLE_GROUP).map_err(SinkError::Failed)?,
        };
        let (watcher, topic) = (self.watcher.insert(watcher), &self.topics_used[0]);
        let poll = || drop(watcher.poll(Duration::from_millis(10)));
        let found = find_leaders(watcher.client(), topic, self.client.timeout(), poll);
        found.map_err(SinkError::Failed)?.ok_or_else(|| SinkError::Failed(no_such_topic(topic)))?;
        Ok(watcher.context().topic_id(topic))
    }

    fn read_back(&mut self, since: Nanos, seen: &mut dyn FnMut(Stamp)) -> Result<(), SinkError> {
        let mut seen = |value: &[u8]| rows::stamp_of(value).into_iter().for_each(&mut *seen);
        read_back::read(&self.client, &self.topic, since / 1_000_000, &mut seen)
            .map_err(SinkError::Failed)
    }

    /// A topic cannot be asked who wrote a window.
    fn check(&mut self, _: &Target) -> Result<(), SinkError> {
        Ok(())
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let writer = match self.totals.take() {
            Some(writer) => writer,
            None => Writer::open(&self.client, &self.topic, None)?,
        };
        rows::for_each_row(revision, totals, &mut |key, value| writer.send(key, value))?;
        writer.settle()?;
        self.totals = Some(writer);
        Ok(())
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        // The sink's name is left out, since it may change between two tries of a batch.
        let id = format!("{}-{}-{}", self.transaction_prefix, batch.writer, self.events_topic);
        let mut writer = match self.events.take().filter(|writer| writer.id == id) {
            Some(writer) => writer,
            None => EventWriter::open(&self.client, &self.events_topic, id)?,
        };
        if !(self.is_joined && writer.is_past(batch)) {
            writer.write(batch)?;
        }
        self.events = Some(writer);
        Ok(())
    }
}
