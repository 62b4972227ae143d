//! What moto does not do: empty pages, throttles, expired iterators, trimming and credentials.
//! These tests run against a model of one shard, which follows Amazon's API reference.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use serde_json::{Value, json};

use crate::connect::streaming::*;
use crate::server::{Server, wait_until};
use crate::support::{Folder, finish};

const HOUR_MS: i64 = 3_600_000;

#[derive(Default)]
struct Shard {
    /// Each record's arrival and site. Its sequence number is its arrival too.
    records: Vec<(i64, &'static str)>,
    retention_hours: i64,
    /// Records from before this are gone.
    trimmed_ms: i64,
    /// How far its clock is behind this machine's.
    slow_by_ms: i64,
    /// Every fifth read fails with this code.
    fault: Option<&'static str>,
    reads: u64,
    iterators: u64,
    authorization: String,
}

impl Shard {
    fn now_ms(&self) -> i64 {
        Timestamp::now().as_millisecond() - self.slow_by_ms
    }

    fn put(&mut self, hours_ago: i64, site: &'static str) {
        self.records.push((self.now_ms() - hours_ago * HOUR_MS, site));
    }

    /// An iterator is the time from which it reads.
    fn answer(&mut self, action: &str, body: &Value) -> Result<Value, &'static str> {
        let number = |key: &str| body[key].as_str().unwrap().parse::<i64>().unwrap();
        Ok(match action {
            "ListShards" => json!({ "Shards": [{
                "ShardId": "shardId-0",
                "HashKeyRange": { "StartingHashKey": "0", "EndingHashKey": u128::MAX.to_string() },
                "SequenceNumberRange": { "StartingSequenceNumber": "0" },
            }] }),
            "DescribeStreamSummary" => json!({ "StreamDescriptionSummary": {
                "StreamName": "hits", "StreamARN": "arn", "StreamStatus": "ACTIVE",
                "RetentionPeriodHours": self.retention_hours, "StreamCreationTimestamp": 1,
                "EnhancedMonitoring": [], "OpenShardCount": 1,
            } }),
            "GetShardIterator" => {
                self.iterators += 1;
                let from_ms = match body["ShardIteratorType"].as_str().unwrap() {
                    "AT_SEQUENCE_NUMBER" => number("StartingSequenceNumber"),
                    "AFTER_SEQUENCE_NUMBER" => number("StartingSequenceNumber") + 1,
                    "AT_TIMESTAMP" => (body["Timestamp"].as_f64().unwrap() * 1000.0) as i64,
                    _ => 0,
                };
                json!({ "ShardIterator": from_ms.max(self.trimmed_ms).to_string() })
            }
            _ => self.page(number("ShardIterator"))?,
        })
    }

    /// A page spans an hour at most, however few records that has.
    fn page(&mut self, from_ms: i64) -> Result<Value, &'static str> {
        self.reads += 1;
        if let Some(code) = self.fault.filter(|_| self.reads.is_multiple_of(5)) {
            return Err(code);
        }
        let now_ms = self.now_ms();
        let to_ms = (from_ms + HOUR_MS).min(now_ms).max(from_ms);
        let record = |(arrival_ms, site): &(i64, &str)| {
            json!({
                "SequenceNumber": arrival_ms.to_string(), "PartitionKey": "any",
                "ApproximateArrivalTimestamp": *arrival_ms as f64 / 1000.0,
                "Data": STANDARD.encode(&hits(site, 1)[0]),
            })
        };
        let found = self.records.iter().filter(|(at_ms, _)| (from_ms..to_ms).contains(at_ms));
        Ok(json!({
            "Records": found.map(record).collect::<Vec<_>>(),
            "NextShardIterator": to_ms.to_string(),
            "MillisBehindLatest": (now_ms - to_ms).max(0),
        }))
    }
}

struct Model {
    shard: Arc<Mutex<Shard>>,
    folder: Folder,
}

impl Model {
    /// The shard keeps 24 hours, and has existed for `hours`.
    fn start(hours: i64, keys: &str) -> Self {
        let mut shard = Shard { retention_hours: 24, ..Shard::default() };
        shard.trimmed_ms = shard.now_ms() - hours * HOUR_MS - 1000;
        let shard = Arc::new(Mutex::new(shard));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("endpoint = 'http://{}'", listener.local_addr().unwrap());
        let shared = shard.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = reply(&it, &shared)));
        let table = format!("type = 'kinesis'\nurl = 'kinesis://hits'\n{endpoint}\n{keys}");
        Self { shard, folder: folder_with_source(&table) }
    }

    fn shard(&self) -> MutexGuard<'_, Shard> {
        self.shard.lock().unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.folder.command(arguments);
        command.env_clear().envs([
            ("AWS_ACCESS_KEY_ID", "ENVIRONMENT"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ]);
        command
    }

    fn serve(&self) -> Server<'_> {
        Server::start_as(&self.folder, &mut self.command("serve -c config.toml"))
    }
}

fn reply(mut socket: &TcpStream, shard: &Mutex<Shard>) -> std::io::Result<()> {
    let mut reader = BufReader::new(socket);
    let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; header("content-length: ").parse().map_err(std::io::Error::other)?];
    reader.read_exact(&mut body)?;

    let mut shard = shard.lock().unwrap();
    shard.authorization = header("authorization: ").into();
    let action = header("x-amz-target: Kinesis_20131202.");
    let (status, body) = match shard.answer(action, &serde_json::from_slice(&body)?) {
        Ok(body) => (200, body.to_string()),
        Err(code) => (400, json!({ "__type": code }).to_string()),
    };
    let now = Timestamp::from_millisecond(shard.now_ms()).unwrap();
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now).unwrap();
    let head = format!("date: {date}\r\nconnection: close\r\ncontent-length: {}", body.len());
    socket.write_all(format!("HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}").as_bytes())
}

/// Crosses twelve empty pages, and gives the number of iterators that it took.
fn cross_a_quiet_shard(fault: &'static str) -> u64 {
    let model = Model::start(12, "");
    model.shard().put(12, "early");
    model.shard().put(0, "late");
    model.shard().fault = Some(fault);
    expect_totals(&model.folder, &model.serve(), &["early,1", "late,1"]);
    model.shard().iterators
}

#[test]
fn a_throttle_keeps_the_iterator() {
    assert_eq!(cross_a_quiet_shard("ProvisionedThroughputExceededException"), 1);
}

#[test]
fn a_new_iterator_starts_after_the_empty_pages() {
    assert!(cross_a_quiet_shard("ExpiredIteratorException") > 2);
}

#[test]
fn a_clock_that_runs_ahead_skips_no_record() {
    let model = Model::start(4, "");
    model.shard().slow_by_ms = 2 * HOUR_MS;
    model.shard().put(1, "early");
    let server = model.serve();
    expect_status(&server, "it has caught up", |status| status["lag"]["seconds"] == 0.0);
    server.terminate();
    model.shard().put(0, "late");
    expect_totals(&model.folder, &model.serve(), &["early,1", "late,1"]);
}

/// Leaves the position 30 hours back, as an outage does, and then raises the retention.
fn raise_after_an_outage() -> Model {
    let model = Model::start(30, "");
    model.shard().put(30, "read");
    model.shard().put(28, "unread");
    model.shard().put(23, "kept");
    let server = model.serve();
    expect_error(&server, "keeps only 24 hours");
    server.terminate();
    model.shard().retention_hours = 168;
    model
}

#[test]
fn raising_the_retention_too_late_does_not_hide_the_loss() {
    let model = raise_after_an_outage();
    model.shard().trimmed_ms += 6 * HOUR_MS;
    for _ in 0..2 {
        let server = model.serve();
        expect_error(&server, "kept only 24 hours until its retention was raised");
        expect_totals(&model.folder, &server, &["read,1"]);
    }
    let config = model.folder.read("config.toml");
    add_key(&model.folder, "on_loss = 'skip'");
    expect_totals(&model.folder, &model.serve(), &["kept,1", "read,1"]);

    model.folder.write("config.toml", config);
    let (reads, server) = (model.shard().reads, model.serve());
    wait_until("it reads on", || model.shard().reads > reads + 2);
    expect_status(&server, "the loss is behind it", |status| status["error"].is_null());
}

#[test]
fn raising_the_retention_in_time_is_no_loss() {
    let model = raise_after_an_outage();
    expect_totals(&model.folder, &model.serve(), &["kept,1", "read,1", "unread,1"]);
}

#[test]
fn a_profile_wins_over_keys_in_the_environment() {
    let check = |keys: &str| {
        let model = Model::start(0, keys);
        let profile = "[ads]\naws_access_key_id = PROFILE\naws_secret_access_key = dummy\n";
        model.folder.write("credentials", profile);
        let finished = finish(&mut model.command("check -c config.toml --connect"), b"");
        (finished, model.shard().authorization.clone())
    };
    for (keys, signer) in [
        ("", "ENVIRONMENT"),
        ("profile = 'ads'", "PROFILE"),
        ("profile = 'ads'\naccess_key_id = 'CONFIG'\nsecret_access_key = 'dummy'", "CONFIG"),
    ] {
        let (finished, authorization) = check(keys);
        finished.exits(0);
        assert!(authorization.contains(&format!("Credential={signer}/")), "{authorization}");
    }
    let (finished, authorization) = check("profile = 'absent'");
    finished.exits(1).says("absent");
    assert_eq!(authorization, "");
}
