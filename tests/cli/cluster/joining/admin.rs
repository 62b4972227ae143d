//! What an operator does to the shared broker's topics.

use std::collections::BTreeMap;

use bidtally_connect::kafka::rdkafka::admin::{
    AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication,
};
use bidtally_connect::kafka::rdkafka::client::DefaultClientContext;
use bidtally_connect::kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use bidtally_connect::kafka::rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::cluster::harness::{KAFKA, PATIENCE, eventually};

fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", KAFKA.address());
    config
}

fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(PATIENCE))
}

fn wait<T>(call: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(call)
}

/// How many partitions each topic has whose name starts so.
pub fn topics(prefix: &str) -> BTreeMap<String, usize> {
    let metadata = admin().inner().fetch_metadata(None, PATIENCE).unwrap();
    let found = metadata.topics().iter().filter_map(|topic| {
        Some((topic.name().strip_prefix(prefix)?.to_owned(), topic.partitions().len()))
    });
    found.collect()
}

pub fn settings(topic: &str) -> BTreeMap<String, String> {
    let found = wait(admin().describe_configs([&ResourceSpecifier::Topic(topic)], &options()));
    let entries = found.unwrap().remove(0).unwrap().entries.into_iter();
    entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
}

pub fn create(name: &str, partitions: i32, (key, value): (&str, &str)) {
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1)).set(key, value);
    wait(admin().create_topics([&topic], &options())).unwrap().remove(0).unwrap();
    eventually("the topic appears", || topics(name).get("").map(drop).ok_or(name.into()));
}

pub fn delete(topic: &str) {
    wait(admin().delete_topics(&[topic], &options())).unwrap().remove(0).unwrap();
}

/// Drops every message, as retention does in time.
pub fn empty(topic: &str, partitions: u32) {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, partitions.cast_signed() - 1);
    list.set_all_offsets(Offset::End).unwrap();
    let trimmed = wait(admin().delete_records(&list, &options())).unwrap();
    trimmed.elements().iter().for_each(|element| element.error().unwrap());
}

/// A group's offset in partition 0.
pub fn committed(group: &str, topic: &str) -> Option<i64> {
    let consumer: BaseConsumer = config().set("group.id", group).create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, 0);
    consumer.committed_offsets(list, PATIENCE).ok()?.elements()[0].offset().to_raw()
}
