//! Transactions, lag, partitions, starts and losses of the `kafka` source.

use bidtally_connect::kafka::rdkafka::Offset;
use bidtally_connect::kafka::rdkafka::admin::{NewTopic, TopicReplication};
use bidtally_connect::kafka::rdkafka::producer::Producer;
use bidtally_testbed::{Brokers, PASSWORD, Service, System, output};
use rustix::process::Signal;

use super::broker::{Client, SHARED};
use crate::connect::streaming::*;
use crate::connect::suite::{WRONG_PASSWORD, eventually};
use crate::server::{PATIENCE, Server};

#[track_caller]
fn expect_committed(group: &str, topic: &str, offset: i64) {
    eventually("the group has the offset", || match SHARED.committed(group, topic) {
        found if found == Offset::Offset(offset) => Ok(()),
        found => Err(format!("{found:?}")),
    });
}

/// The current offset, the end offset and the lag of a topic's one partition.
fn lag_by_kafkas_tool(group: &str, topic: &str) -> String {
    let mut tool = SHARED.service.kafka_consumer_groups().unwrap();
    let table = output(tool.args(["--describe", "--timeout", "60000", "--group", group])).unwrap();
    let line = table.lines().find(|line| line.contains(topic)).expect(&table);
    line.split_whitespace().skip(3).take(3).collect::<Vec<_>>().join(" ")
}

#[test]
fn only_committed_transactions_count_and_kafkas_tool_shows_the_lag() {
    let topic = &SHARED.new_topic(1);
    let folder = folder_with_source(&SHARED.table(topic));
    let server = Server::start(&folder);
    SHARED.begin(topic, &hits("aborted", 5)).abort_transaction(PATIENCE).unwrap();
    SHARED.begin(topic, &hits("committed", 3)).commit_transaction(PATIENCE).unwrap();
    expect_totals(&folder, &server, &["committed,3"]);
    // Each transaction ends in a marker, which must not be left as lag.
    expect_committed("bidtally-tested", topic, 10);
    expect_status(&server, "there is no lag", |status| status["lag"]["items"] == 0);

    let open = SHARED.begin(topic, &hits("open", 4));
    assert_eq!(lag_by_kafkas_tool("bidtally-tested", topic), "10 14 4");
    expect_totals(&folder, &server, &["committed,3"]);
    open.abort_transaction(PATIENCE).unwrap();
    expect_committed("bidtally-tested", topic, 15);
    assert_eq!(lag_by_kafkas_tool("bidtally-tested", topic), "15 15 0");
    expect_totals(&folder, &server, &["committed,3"]);
}

#[test]
fn a_start_at_the_latest_is_kept_and_new_partitions_are_read_whole() {
    let topic = &SHARED.new_topic(1);
    SHARED.produce(topic, 0, &hits("before", 2));
    let folder = folder_with_source(&format!("{}\nstart = 'latest'", SHARED.table(topic)));
    let server = Server::start(&folder);
    expect_committed("bidtally-tested", topic, 2);
    server.kill();

    SHARED.produce(topic, 0, &hits("after", 3));
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["after,3"]);
    SHARED.grow(topic, 2);
    SHARED.produce(topic, 1, &hits("grown", 4));
    expect_totals(&folder, &server, &["after,3", "grown,4"]);
}

#[test]
fn a_share_of_the_partitions_can_be_taken_over_from_the_group() {
    let topic = &SHARED.new_topic(2);
    SHARED.produce(topic, 0, &hits("first", 2));
    SHARED.produce(topic, 1, &hits("second", 3));
    let table = format!("{}\ngroup = 'edges'", SHARED.table(topic));
    let folder = folder_with_source(&format!("{table}\npartitions = [0, 2]"));
    folder.bidtally("check -c config.toml --connect").exits(1).says("has no partition 2");
    let server = Server::start(&folder);
    expect_error(&server, "has no partition 2");
    expect_totals(&folder, &server, &["first,2"]);
    expect_committed("edges", topic, 2);
    server.terminate();

    SHARED.produce(topic, 0, &hits("first", 1));
    let folder = folder_with_source(&format!("{table}\nstart = 'group'"));
    expect_totals(&folder, &Server::start(&folder), &["first,1", "second,3"]);
}

#[test]
fn dropped_offsets_stop_their_partition_until_the_loss_is_accepted() {
    let topic = &SHARED.new_topic(2);
    SHARED.produce(topic, 0, &hits("read", 2));
    let folder = folder_with_source(&SHARED.table(topic));
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["read,2"]);
    server.terminate();

    SHARED.produce(topic, 0, &[hits("dropped", 3), hits("kept", 4)].concat());
    SHARED.produce(topic, 1, &hits("other", 1));
    SHARED.trim(topic, 0, 5);
    let server = Server::start(&folder);
    expect_error(&server, "Kafka dropped offsets 2 to 4 before they were read; set `on_loss");
    expect_totals(&folder, &server, &["other,1", "read,2"]);
    expect_status(&server, "the rest is lag", |status| status["lag"]["items"] == 4);
    server.terminate();

    add_key(&folder, "on_loss = 'skip'");
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["kept,4", "other,1", "read,2"]);
    assert!(server.log().contains("before they were read; going on"), "{}", server.log());
}

#[test]
fn a_topic_that_was_made_again_is_noticed_even_if_it_is_longer() {
    let topic = &SHARED.new_topic(1);
    SHARED.produce(topic, 0, &hits("old", 2));
    let folder = folder_with_source(&SHARED.table(topic));
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["old,2"]);

    // It never sees the topic missing, and its offset is good in the new one.
    server.signal(Signal::STOP);
    SHARED.delete(topic);
    SHARED.create(topic, 1);
    SHARED.produce(topic, 0, &hits("new", 5));
    server.signal(Signal::CONT);
    expect_error(&server, "was made again");
    expect_totals(&folder, &server, &["old,2"]);
    server.terminate();

    add_key(&folder, "on_loss = 'skip'\nstart = 'latest'");
    expect_totals(&folder, &Server::start(&folder), &["new,5", "old,2"]);
}

#[test]
fn a_partition_with_no_leader_holds_up_no_other() {
    let mut brokers = Brokers::start(3).unwrap();
    let client = Client(brokers.addresses());
    client.create_as(NewTopic::new("bids", 2, TopicReplication::Variable(&[&[0], &[2]])));
    client.produce("bids", 0, &hits("led", 2));
    client.produce("bids", 1, &hits("unled", 3));
    brokers.broker(2).stop().unwrap();

    let leaderless = "partition 1 of `bids` has no leader";
    let table = format!("{}\ntimeout = '5s'", client.table("bids"));
    let folder = folder_with_source(&table);
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["led,2"]);
    expect_error(&server, leaderless);
    folder.bidtally("check -c config.toml --connect").exits(1).says(leaderless);
    let from_latest = folder_with_source(&format!("{table}\nstart = 'latest'"));
    let late_server = Server::start(&from_latest);
    expect_error(&late_server, leaderless);
    late_server.kill();

    brokers.broker(2).resume().unwrap();
    client.produce("bids", 1, &hits("later", 4));
    expect_totals(&folder, &server, &["later,4", "led,2", "unled,3"]);
    expect_status(&server, "the trouble is over", |status| status["error"].is_null());
    // What came after its first start counts, though it could not then ask where the end was.
    expect_totals(&from_latest, &Server::start(&from_latest), &["later,4"]);

    // The same holds for a partition that loses its leader while it is being read.
    brokers.broker(2).stop().unwrap();
    expect_error(&server, leaderless);
    client.produce("bids", 0, &hits("led", 1));
    expect_totals(&folder, &server, &["later,4", "led,3", "unled,3"]);
}

#[test]
fn a_wrong_password_is_named_in_the_log() {
    // A broker that the environment names may take no passwords.
    let start_own = || super::broker::Broker::on(Service::start_own(System::Kafka).unwrap());
    let own = (!SHARED.service.is_own()).then(start_own);
    let broker = own.as_ref().unwrap_or(&SHARED);
    let table = broker.secure_table("any", "scram-sha-256").replace(PASSWORD, WRONG_PASSWORD);
    let folder = folder_with_source(&format!("{table}\n[sinks.tested]\n{table}"));
    let server = Server::start(&folder);
    expect_error(&server, "Authentication failed");
    server.post("hits", "{}").send().unwrap();
    let flush = server.api("POST", "/v1/flush").timeout(PATIENCE).send().unwrap();
    assert!(flush.text().contains("Authentication failed"), "{}", flush.text());
    assert!(!server.log().contains(WRONG_PASSWORD));
}
