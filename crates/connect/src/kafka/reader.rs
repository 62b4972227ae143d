//! Reads a topic into the engine, with one consumer.
//!
//! Offsets are stored with the messages that they cover. The consumer group is told of them
//! afterwards, and only for others to see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bidtally_connector::{Delivery, Inlet, Lag, SourceError};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset};

use super::Listener;
use super::offsets::{FIRST_COUNT, Start, TOPIC_ID, find_loss, part, since, stored, stored_since};
use super::source::KafkaSource;
use super::survey::{self, Survey, list, offsets_in};

const POLL: Duration = Duration::from_millis(100);
/// Limits on the deliveries and messages that share one fsync.
const DELIVERIES_MAX: usize = 16;
const MESSAGES_MAX: usize = 100_000;
const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// Mends a commit that failed, and keeps those of a quiet topic from expiring.
const RECOMMIT_EVERY: Duration = Duration::from_secs(15);

type Offsets = BTreeMap<i32, i64>;

pub struct TopicReader<'a> {
    source: &'a KafkaSource,
    inlet: &'a mut dyn Inlet,
    consumer: Arc<BaseConsumer<Listener>>,
    started_ms: i64,
    /// The durable offset of each partition that is being read.
    next: Offsets,
    survey: Survey,
    /// Whether the last survey reached no partition.
    is_cut_off: bool,
    /// Whether anything has been read.
    has_advanced: bool,
    committed: (Offsets, Instant),
}

impl<'a> TopicReader<'a> {
    pub fn new(source: &'a KafkaSource, inlet: &'a mut dyn Inlet) -> Result<Self, SourceError> {
        let consumer = source.client.consumer(&source.group).map_err(SourceError::Failed)?;
        Ok(Self {
            source,
            inlet,
            consumer,
            started_ms: jiff::Timestamp::now().as_millisecond(),
            next: Offsets::new(),
            survey: Survey::default(),
            is_cut_off: false,
            has_advanced: false,
            committed: (Offsets::new(), Instant::now()),
        })
    }

    pub fn read_until_topic_is_replaced(mut self) -> Result<(), SourceError> {
        let surveys = survey::start(self.source.clone(), &self.consumer);
        let surveys = surveys.map_err(SourceError::Failed)?;
        loop {
            if let Err(stopped) = self.inlet.pause(Duration::ZERO) {
                self.commit(Duration::ZERO);
                return Err(stopped);
            }
            let survey = surveys.try_recv().ok();
            let gathered = self.gather();
            if self.is_topic_replaced()? {
                return Ok(());
            }
            let (deliveries, next) = gathered?;
            if next != self.next {
                self.inlet.deliver(deliveries)?;
                (self.next, self.has_advanced) = (next, true);
            }
            if let Some(survey) = survey {
                self.heed(survey)?;
            }
            if !self.survey.kept.is_empty() {
                self.inlet.report_lag(Lag { items: Some(self.lag()), seconds: None });
            }
            self.commit(COMMIT_EVERY);
        }
    }

    /// Takes the messages that have come, and gives the offsets that follow them.
    fn gather(&self) -> Result<(Vec<Delivery>, Offsets), SourceError> {
        let (mut deliveries, mut delivery) = (Vec::new(), Delivery::new(self.source.stream));
        let (mut next, mut noted) = (self.next.clone(), self.next.clone());
        for count in 0..MESSAGES_MAX {
            let message = match self.consumer.poll(if count == 0 { POLL } else { Duration::ZERO }) {
                None => break,
                Some(Ok(message)) => message,
                Some(Err(error)) if is_passing(&error) => continue,
                Some(Err(error)) => return Err(self.failure(&error)),
            };
            // A tombstone holds no record.
            if let Some(payload) = message.payload() {
                delivery.push(payload);
            }
            next.insert(message.partition(), message.offset() + 1);
            if delivery.is_full() {
                note_offsets(&mut delivery, &next, &mut noted);
                deliveries
                    .push(std::mem::replace(&mut delivery, Delivery::new(self.source.stream)));
                if deliveries.len() == DELIVERIES_MAX {
                    break;
                }
            }
        }
        // Transaction markers take up offsets, and only the client sees them go by.
        let passed = self.consumer.position().and_then(|list| offsets_in(&list));
        for (partition, offset) in passed.unwrap_or_default() {
            next.entry(partition).and_modify(|next| *next = offset.max(*next));
        }
        note_offsets(&mut delivery, &next, &mut noted);
        deliveries.push(delivery);
        Ok((deliveries, next))
    }

    /// Offsets mean nothing in another topic of the same name. If the config allows, this forgets
    /// them all.
    fn is_topic_replaced(&mut self) -> Result<bool, SourceError> {
        let topic = &self.source.topic;
        let Some(id) = self.consumer.context().topic_id(topic) else { return Ok(false) };
        let mut delivery = Delivery::new(self.source.stream);
        let is_replaced = match self.inlet.positions().get(TOPIC_ID) {
            Some(known) if *known == id => return Ok(false),
            known => known.is_some(),
        };
        if is_replaced {
            let loss = format!(
                "the topic `{topic}` was made again, or is on another cluster, and what was unread of the old one is lost"
            );
            self.source.on_loss.judge(&loss).map_err(SourceError::Failed)?;
            self.inlet.positions().keys().for_each(|part| delivery.forget(part));
            delivery.set_position(FIRST_COUNT, "0");
        }
        delivery.set_position(TOPIC_ID, id);
        self.inlet.deliver(vec![delivery])?;
        Ok(is_replaced)
    }

    /// Starts on partitions that are not yet being read, and says how the source is doing.
    fn heed(&mut self, survey: Result<Survey, String>) -> Result<(), SourceError> {
        self.is_cut_off = !survey.as_ref().is_ok_and(|survey| !survey.kept.is_empty());
        let trouble = match survey {
            Ok(mut survey) => {
                // A partition that is being read keeps its lag while it has no leader.
                for (id, kept) in std::mem::take(&mut self.survey.kept) {
                    if self.next.contains_key(&id) {
                        survey.kept.entry(id).or_insert(kept);
                    }
                }
                self.survey = survey;
                self.note_late_starts()?;
                self.take_on_partitions()?
                    .or(self.survey.trouble.clone())
                    .or(self.source.check_share(self.survey.partition_count).err())
            }
            Err(trouble) => Some(trouble),
        };
        // To be allowed to look at a topic is not yet to be allowed to read it.
        if trouble.is_some() || self.has_advanced || self.lag() == 0 {
            self.inlet.report(trouble);
        }
        Ok(())
    }

    /// A partition that is to start at its latest offset may have no leader to ask for that. This
    /// stores the time instead, so that what it is sent once it has a leader is not skipped.
    fn note_late_starts(&mut self) -> Result<(), SourceError> {
        let first_count = self.first_count()?;
        let mut late = self.source.share(self.survey.partition_count);
        late.retain(|&id| {
            !self.survey.kept.contains_key(&id)
                && !self.inlet.positions().contains_key(&part(id))
                && self.source.start.of_partition(id, first_count) == Start::Latest
        });
        if late.is_empty() {
            return Ok(());
        }
        let mut delivery = Delivery::new(self.source.stream);
        delivery.set_position(FIRST_COUNT, first_count.to_string());
        late.into_iter().for_each(|id| delivery.set_position(part(id), since(self.started_ms)));
        self.inlet.deliver(vec![delivery])
    }

    fn first_count(&self) -> Result<i64, SourceError> {
        let count = stored(self.inlet.positions(), FIRST_COUNT).map_err(SourceError::Failed)?;
        Ok(count.unwrap_or(self.survey.partition_count.into()))
    }

    /// Gives the first loss that keeps a partition from being read. The others carry on.
    fn take_on_partitions(&mut self) -> Result<Option<String>, SourceError> {
        let KafkaSource { topic, on_loss, .. } = self.source;
        let mut delivery = Delivery::new(self.source.stream);
        let starts = self.find_starts(&mut delivery)?;
        let has_topic_id = self.inlet.positions().contains_key(TOPIC_ID);
        let (mut taken, mut trouble) = (Offsets::new(), None);
        for (partition, mut next) in starts {
            if let Some(loss) = find_loss(next, &self.survey.kept[&partition], has_topic_id) {
                let what = format!("partition {partition} of `{topic}`: {}", loss.what);
                if let Err(stop) = on_loss.judge(&what) {
                    trouble.get_or_insert(stop);
                    continue;
                }
                next = loss.resume_at;
            }
            delivery.set_position(part(partition), next.to_string());
            taken.insert(partition, next);
        }
        if !taken.is_empty() {
            self.inlet.deliver(vec![delivery])?;
            let offsets = taken.iter().map(|(&partition, &next)| (partition, Offset::Offset(next)));
            let assigned = self.consumer.incremental_assign(&list(topic, offsets));
            assigned.map_err(|error| self.failure(&error))?;
            self.next.append(&mut taken);
        }
        Ok(trouble)
    }

    /// The offset for each partition that is not being read.
    fn find_starts(&self, delivery: &mut Delivery) -> Result<Offsets, SourceError> {
        let KafkaSource { topic, group, start, client, .. } = self.source;
        let positions = self.inlet.positions();
        let first_count = self.first_count()?;
        delivery.set_position(FIRST_COUNT, first_count.to_string());

        let (mut starts, mut of_group) = (Offsets::new(), Vec::new());
        for (&id, kept) in self.survey.kept.iter().filter(|(id, _)| !self.next.contains_key(id)) {
            if let Some(time_ms) = stored_since(positions, &part(id)) {
                starts.insert(id, self.first_since(id, time_ms)?.unwrap_or(kept.end).min(kept.end));
                continue;
            }
            let next = stored(positions, &part(id)).map_err(SourceError::Failed)?;
            let next = match (next, start.of_partition(id, first_count)) {
                (Some(next), _) => next,
                (None, Start::Earliest) => kept.start,
                (None, Start::Latest) => kept.end,
                (None, Start::Group) => {
                    of_group.push((id, Offset::Invalid));
                    kept.start
                }
            };
            starts.insert(id, next);
        }
        if !of_group.is_empty() {
            let found = self.consumer.committed_offsets(list(topic, of_group), client.timeout());
            let unreadable = |error| {
                SourceError::Failed(format!(
                    "cannot read the offsets of the group `{group}`: {error}"
                ))
            };
            starts.extend(found.and_then(|found| offsets_in(&found)).map_err(unreadable)?);
        }
        Ok(starts)
    }

    /// The offset of a partition's first message from a time on, if it has one.
    fn first_since(&self, id: i32, time_ms: i64) -> Result<Option<i64>, SourceError> {
        let KafkaSource { topic, client, .. } = self.source;
        let asked = list(topic, [(id, Offset::Offset(time_ms))]);
        let found = self.consumer.offsets_for_times(asked, client.timeout());
        let failed =
            |error| SourceError::Failed(format!("cannot find the offsets of `{topic}`: {error}"));
        Ok(found.and_then(|found| offsets_in(&found)).map_err(failed)?.remove(&id))
    }

    fn lag(&self) -> u64 {
        let unread = self.survey.kept.iter().map(|(&id, kept)| {
            let stalled = || stored(self.inlet.positions(), &part(id)).ok().flatten();
            let next = self.next.get(&id).copied().or_else(stalled).unwrap_or(kept.start);
            u64::try_from(kept.end - next.max(kept.start)).unwrap_or(0)
        });
        unread.sum()
    }

    /// librdkafka logs a commit that fails, and no count depends on one.
    fn commit(&mut self, spacing: Duration) {
        let (offsets, time) = &self.committed;
        let wait = if *offsets == self.next { RECOMMIT_EVERY } else { spacing };
        if self.next.is_empty() || self.is_cut_off || time.elapsed() < wait {
            return;
        }
        let offsets = self.next.iter().map(|(&partition, &next)| (partition, Offset::Offset(next)));
        let _ = self.consumer.commit(&list(&self.source.topic, offsets), CommitMode::Async);
        self.committed = (self.next.clone(), Instant::now());
    }

    fn failure(&self, error: &KafkaError) -> SourceError {
        let cause = error.rdkafka_error_code().map_or(error.to_string(), |code| code.to_string());
        let failure = format!("cannot read the topic `{}`: {cause}", self.source.topic);
        SourceError::Failed(self.consumer.context().explain(failure))
    }
}

/// Puts in a delivery the offsets that have moved since they were last noted.
fn note_offsets(delivery: &mut Delivery, next: &Offsets, noted: &mut Offsets) {
    for (&partition, &offset) in next {
        if noted.insert(partition, offset) != Some(offset) {
            delivery.set_position(part(partition), offset.to_string());
        }
    }
}

/// Whether the client carries on by itself and skips nothing. After other errors, such as a bad
/// checksum, it would pass over messages.
fn is_passing(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumption(
            Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::GroupAuthorizationFailed
        )
    )
}
