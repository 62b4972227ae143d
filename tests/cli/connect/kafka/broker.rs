//! A broker, and what tests do to it with a client of their own.

use std::ops::Deref;
use std::sync::LazyLock;
use std::time::Duration;

use bidtally_connect::kafka::rdkafka;
use bidtally_testbed::{PASSWORD, Service, System, USER};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::connect::suite::eventually;
use crate::server::PATIENCE;

/// For tests that do not stop it.
pub static SHARED: LazyLock<Broker> = LazyLock::new(Broker::start);

pub struct Broker {
    pub service: Service,
    client: Client,
}

/// Of the brokers at these addresses.
pub struct Client(pub String);

impl Deref for Broker {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Broker {
    pub fn start() -> Self {
        Self::on(Service::start(System::Kafka).unwrap())
    }

    pub fn on(service: Service) -> Self {
        Self { client: Client(service.address()), service }
    }

    /// With SASL over TLS, unless the broker is not ours.
    pub fn secure_table(&self, topic: &str, mechanism: &str) -> String {
        let Some((port, ca)) = self.service.tls_port().zip(self.service.ca_file()) else {
            return self.table(topic);
        };
        format!(
            "type = 'kafka'\nurl = 'kafka://127.0.0.1:{port}/{topic}'\ntls_ca = '{}'\n\
             sasl = '{mechanism}'\nusername = '{USER}'\npassword = '{PASSWORD}'",
            ca.display()
        )
    }
}

impl Client {
    pub fn table(&self, topic: &str) -> String {
        format!("type = 'kafka'\nurl = 'kafka://{}/{topic}'", self.0)
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.0);
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// Makes a topic under a name that no other test has.
    pub fn new_topic(&self, partitions: i32) -> String {
        let topic = format!("topic{:x}", fastrand::u64(..));
        self.create(&topic, partitions);
        topic
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        self.create_as(NewTopic::new(topic, partitions, TopicReplication::Fixed(1)));
    }

    pub fn create_as(&self, topic: NewTopic) {
        wait(self.admin().create_topics([&topic], &options())).unwrap().remove(0).unwrap();
        self.await_partition(topic.name, topic.num_partitions - 1);
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        wait(self.admin().create_partitions([&more], &options())).unwrap().remove(0).unwrap();
        self.await_partition(topic, partitions - 1);
    }

    fn await_partition(&self, topic: &str, partition: i32) {
        eventually("the partition has a leader", || {
            let consumer: BaseConsumer = self.config().create().unwrap();
            let found = consumer.fetch_watermarks(topic, partition, Duration::from_secs(2));
            found.map(drop).map_err(|error| error.to_string())
        });
    }

    pub fn delete(&self, topic: &str) {
        wait(self.admin().delete_topics(&[topic], &options())).unwrap().remove(0).unwrap();
    }

    /// Drops the messages before an offset, as retention does.
    pub fn trim(&self, topic: &str, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        let trimmed = wait(self.admin().delete_records(&list, &options())).unwrap();
        assert_eq!(trimmed.elements()[0].offset(), Offset::Offset(offset));
    }

    pub fn produce(&self, topic: &str, partition: i32, records: &[String]) {
        let producer = self.config().set("enable.idempotence", "true").create().unwrap();
        send(&producer, topic, partition, records);
    }

    /// Writes to partition 0 in a transaction, which it leaves open.
    pub fn begin(&self, topic: &str, records: &[String]) -> BaseProducer {
        let mut config = self.config();
        config.set("transactional.id", fastrand::u64(..).to_string());
        let producer: BaseProducer =
            config.set("transaction.timeout.ms", "600000").create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        send(&producer, topic, 0, records);
        producer
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap()
    }

    /// A group's offset in partition 0.
    pub fn committed(&self, group: &str, topic: &str) -> Offset {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let found = self.consumer(group).committed_offsets(list, PATIENCE);
        found.map_or(Offset::Invalid, |list| list.elements()[0].offset())
    }

    /// The key and value of every committed message.
    pub fn read(&self, topic: &str) -> Vec<(String, Value)> {
        let consumer = self.consumer("reader");
        let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
        let mut list = TopicPartitionList::new();
        for partition in metadata.topics()[0].partitions() {
            list.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&list).unwrap();
        let (mut messages, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
        while ended.len() < list.count() {
            match consumer.poll(PATIENCE).expect("the topic ends") {
                Ok(message) => messages.push((
                    String::from_utf8(message.key().unwrap().into()).unwrap(),
                    serde_json::from_slice(message.payload().unwrap()).unwrap(),
                )),
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                Err(error) => panic!("{error}"),
            }
        }
        messages
    }
}

fn send(producer: &BaseProducer, topic: &str, partition: i32, records: &[String]) {
    for record in records {
        let record = BaseRecord::<(), _>::to(topic).partition(partition).payload(record);
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(PATIENCE))
}

fn wait<T>(call: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(call)
}
