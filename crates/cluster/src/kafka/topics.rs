//! Makes the cluster's topics, and checks those that exist.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_connect::kafka::Listener;
use bidtally_connect::kafka::rdkafka::admin::{
    AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication,
};
use bidtally_connect::kafka::rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use bidtally_connect::kafka::rdkafka::metadata::Metadata;
use bidtally_connect::kafka::rdkafka::producer::{BaseProducer, Producer};

use super::{Settings, cause};
use crate::StartError::{self, Failed, Mismatch};

const MESSAGE_BYTES_MIN: u64 = 1 << 20;
const RETRY: Duration = Duration::from_millis(100);

/// A topic as the cluster needs it.
#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    pub partitions: u32,
    pub is_compacted: bool,
}

/// Asks Kafka about the cluster's topics.
pub struct Topics<'a> {
    settings: &'a Settings,
    /// Only a client that is polled says why it cannot connect, and an admin client cannot be.
    inspector: Arc<BaseProducer<Listener>>,
}

impl<'a> Topics<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self, StartError> {
        Ok(Self { settings, inspector: settings.client.inspector()? })
    }

    /// Checks those that exist, and gives the others. `wait` is for Kafka's first answer.
    pub fn check(&self, wait: Duration) -> Result<Vec<Wanted>, StartError> {
        let (mut present, mut missing) = (Vec::new(), Vec::new());
        for wanted in self.wanted() {
            match self.count_partitions(&wanted.name, wait)? {
                Some(count) => check_count(&wanted, count).map(|()| present.push(wanted))?,
                None => missing.push(wanted),
            }
        }
        if !present.is_empty() {
            self.check_configs(&present)?;
        }
        Ok(missing)
    }

    /// Makes topics, and checks them, since another node may have been first.
    pub fn create(&self, missing: &[Wanted]) -> Result<(), StartError> {
        let Some(first) = missing.first() else { return Ok(()) };
        let timeout = self.settings.client.timeout();
        let brokers = self.metadata(&first.name, timeout)?.brokers().len() as u64;
        let replication = self.settings.replication.unwrap_or(brokers.clamp(1, 3));
        let admin = self.admin()?;
        for wanted in missing {
            self.create_one(&admin, wanted, replication, brokers)?;
        }
        // Brokers hear of a topic a little after it is made.
        let deadline = Instant::now() + timeout;
        while let Some(late) = self.check(timeout)?.first() {
            if Instant::now() > deadline {
                return Err(Failed(format!("the topic `{}` has yet to appear", late.name)));
            }
            thread::sleep(RETRY);
        }
        Ok(())
    }

    fn wanted(&self) -> Vec<Wanted> {
        let settings = self.settings;
        let data = settings.topics().map(|topic| Wanted {
            name: settings.topic_name(topic),
            partitions: settings.cluster.partitions,
            is_compacted: false,
        });
        let control = Wanted { name: settings.control_topic(), partitions: 1, is_compacted: true };
        data.chain([control]).collect()
    }

    fn create_one(
        &self,
        admin: &AdminClient<Listener>,
        wanted: &Wanted,
        replication: u64,
        brokers: u64,
    ) -> Result<(), StartError> {
        let name = &wanted.name;
        let retention = self.settings.retention.as_millis().to_string();
        let (needed, tuning) = configs(wanted, replication, &retention);
        let attempt = |config| {
            let replication = TopicReplication::Fixed(replication as i32);
            let num_partitions = wanted.partitions.cast_signed();
            let topic = NewTopic { name, num_partitions, replication, config };
            let results = wait_for(admin.create_topics([&topic], &self.options()))
                .map_err(|cause| Failed(format!("cannot create the topic `{name}`: {cause}")))?;
            Ok::<_, StartError>(results.into_iter().find_map(Result::err).map(|(_, code)| code))
        };
        let refusal = match attempt([&needed[..], &tuning[..]].concat())? {
            // Hosted Kafka lets few settings be chosen.
            Some(Code::PolicyViolation | Code::InvalidConfig) => attempt(needed)?,
            refusal => refusal,
        };
        match refusal {
            None => {
                tracing::info!("created the topic `{name}`, with `replication` {replication}");
                Ok(())
            }
            Some(Code::TopicAlreadyExists) => Ok(()),
            Some(Code::InvalidReplicationFactor) => Err(Failed(format!(
                "cannot create the topic `{name}`: `replication` is {replication}, and the number \
                 of brokers that are up is {brokers}"
            ))),
            Some(code) => Err(Failed(format!("cannot create the topic `{name}`: {code}"))),
        }
    }

    fn check_configs(&self, present: &[Wanted]) -> Result<(), StartError> {
        let asked = Vec::from_iter(present.iter().map(|it| ResourceSpecifier::Topic(&it.name)));
        let admin = self.admin()?;
        let found = wait_for(admin.describe_configs(&asked, &self.options()))
            .map_err(|cause| Failed(format!("cannot read the topics' settings: {cause}")))?;
        for (wanted, found) in present.iter().zip(found) {
            let entries = found.map(|found| found.entries).unwrap_or_default().into_iter();
            let config = BTreeMap::from_iter(entries.filter_map(|it| Some((it.name, it.value?))));
            if config.is_empty() {
                let name = &wanted.name;
                tracing::warn!(
                    "Kafka does not show the settings of `{name}`, so they go unchecked"
                );
            }
            check_config(wanted, &config)?;
        }
        Ok(())
    }

    /// `None` if there is no such topic.
    fn count_partitions(&self, topic: &str, wait: Duration) -> Result<Option<usize>, StartError> {
        let metadata = self.metadata(topic, wait)?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(Some(found.partitions().len())),
            Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => Ok(None),
            Some(code) => Err(Failed(format!("cannot use the topic `{topic}`: {code}"))),
        }
    }

    fn metadata(&self, topic: &str, wait: Duration) -> Result<Metadata, StartError> {
        let (deadline, listener) = (Instant::now() + wait, self.inspector.context());
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.inspector.client().fetch_metadata(Some(topic), left.max(RETRY)) {
                Ok(metadata) => {
                    self.inspector.poll(Duration::from_millis(1));
                    listener.forget();
                    return Ok(metadata);
                }
                Err(_) => self.inspector.poll(RETRY),
            }
            if Instant::now() > deadline {
                let failure = format!("cannot reach Kafka at {}", self.settings.client.brokers());
                return Err(Failed(listener.explain_again(failure)));
            }
        }
    }

    fn admin(&self) -> Result<Arc<AdminClient<Listener>>, StartError> {
        let client = &self.settings.client;
        client.create(&client.inspector_config(), Listener::default()).map_err(Failed)
    }

    fn options(&self) -> AdminOptions {
        let timeout = self.settings.client.timeout();
        AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout / 2))
    }
}

/// The client ends every call at its request's timeout.
fn wait_for<T>(call: impl Future<Output = KafkaResult<T>>) -> Result<T, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.map_err(|error| error.to_string())?.block_on(call).map_err(|error| cause(&error))
}

type Configs<'a> = Vec<(&'a str, &'a str)>;

/// What a new topic must have, and what it had better have.
fn configs<'a>(
    wanted: &Wanted,
    replication: u64,
    retention: &'a str,
) -> (Configs<'a>, Configs<'a>) {
    // With two copies, demanding both would stop the cluster whenever a broker restarts.
    let in_sync = if replication >= 3 { "2" } else { "1" };
    let mut needed = vec![("min.insync.replicas", in_sync), ("max.message.bytes", "2097152")];
    let mut tuning = vec![("unclean.leader.election.enable", "false")];
    // Neither retention nor a record's age may go by its sender's clock.
    tuning.push(("message.timestamp.type", "LogAppendTime"));
    if wanted.is_compacted {
        needed.push(("cleanup.policy", "compact"));
        // Every start reads it whole, and the newest segment is never compacted.
        tuning.extend([("segment.bytes", "2097152"), ("segment.ms", "600000")]);
        tuning.extend([("min.cleanable.dirty.ratio", "0.1"), ("min.compaction.lag.ms", "0")]);
    } else {
        needed.extend([("cleanup.policy", "delete"), ("retention.ms", retention)]);
        needed.push(("retention.bytes", "-1"));
    }
    (needed, tuning)
}

fn check_count(wanted: &Wanted, count: usize) -> Result<(), StartError> {
    let Wanted { name, partitions, is_compacted } = wanted;
    match (count == *partitions as usize, is_compacted) {
        (true, _) => Ok(()),
        (false, true) => {
            Err(Mismatch(format!("the topic `{name}` has {count} partitions, and must have one")))
        }
        (false, false) => Err(Mismatch(format!(
            "the topic `{name}` has {count} partitions, and `partitions` is {partitions}; the \
             number cannot change once a cluster is made"
        ))),
    }
}

fn check_config(wanted: &Wanted, config: &BTreeMap<String, String>) -> Result<(), StartError> {
    let demand = |key: &str, is_right: &dyn Fn(&str) -> bool, right: &str| match config.get(key) {
        Some(value) if !is_right(value) => Err(Mismatch(format!(
            "the topic `{}` has `{key}={value}`; set it to {right}",
            wanted.name
        ))),
        _ => Ok(()),
    };
    let (policy, right) = match wanted.is_compacted {
        true => ("compact", "`compact`, or campaigns would be forgotten"),
        false => ("delete", "`delete`, or counts would be lost"),
    };
    demand("cleanup.policy", &|value| value == policy, right)?;
    let is_roomy = |value: &str| value.parse().is_ok_and(|bytes: u64| bytes >= MESSAGE_BYTES_MIN);
    demand("max.message.bytes", &is_roomy, &format!("{MESSAGE_BYTES_MIN} or more"))?;
    let right = "`false`, or a failover could lose counts";
    demand("unclean.leader.election.enable", &|value| value != "true", right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_passes_as_it_is_made_and_fails_with_any_unsafe_setting() {
        for is_compacted in [false, true] {
            let wanted = Wanted { name: "a".into(), partitions: 1, is_compacted };
            let (needed, tuning) = configs(&wanted, 3, "1000");
            let check = |change: &[(&str, &str)]| {
                let all = needed.iter().chain(&tuning).chain(change);
                check_config(
                    &wanted,
                    &all.map(|&(key, value)| (key.into(), value.into())).collect(),
                )
            };
            check(&[]).unwrap();
            for (key, value) in [
                ("cleanup.policy", "compact,delete"),
                ("max.message.bytes", "500000"),
                ("unclean.leader.election.enable", "true"),
            ] {
                let error = check(&[(key, value)]).unwrap_err().to_string();
                assert!(error.contains(&format!("`{key}={value}`")), "{error}");
            }
        }
    }
}
