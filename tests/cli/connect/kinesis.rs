//! The `kinesis` source and sink, against moto.

mod model;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bidtally_client::http::Call;
use bidtally_testbed::{Service, System};
use serde_json::{Value, json};

use super::streaming::*;
use super::suite::{self, Case, Connector, Fault, Row, TotalsSink};
use crate::server::{Expect, PATIENCE, Server};
use crate::support::{Folder, finish};

/// Two hits on the site `packed`, under the partition keys `a` and `b`, as `aws-kinesis-agg` packs
/// them. Their hash keys are in different halves of the range.
const AGGREGATE: &str = "84mawgoBYQoBYhoVCAAaEXsic2l0ZSI6InBhY2tlZCJ9GhUIARoReyJzaXRlIjoicGFja2VkIn2VQ0sU7+RYiCW7+EARdx4w";

struct Moto(Service);

impl Moto {
    fn start() -> Self {
        Self(Service::start(System::Kinesis).unwrap())
    }

    fn call(&self, action: &str, body: Value) -> Value {
        // moto reads only the region and the service from it.
        let scope = "AWS4-HMAC-SHA256 Credential=test/20260105/us-east-1/kinesis/aws4_request";
        let call = Call::post(self.0.endpoint() + "/")
            .header("authorization", &format!("{scope}, SignedHeaders=host, Signature=0"))
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", &format!("Kinesis_20131202.{action}"));
        call.body(body.to_string()).timeout(PATIENCE).gives(200).json().unwrap_or_default()
    }

    fn create_stream(&self, name: &str, shards: u32) -> String {
        self.call("CreateStream", json!({ "StreamName": name, "ShardCount": shards }));
        format!("type = 'kinesis'\nurl = 'kinesis://{name}'\nendpoint = '{}'", self.0.endpoint())
    }

    /// A stream that no other test has, and a folder that reads it.
    fn new_source(&self, shards: u32, keys: &str) -> (String, Folder) {
        let name = Case::new().name;
        let folder = folder_with_source(&format!("{}\n{keys}", self.create_stream(&name, shards)));
        (name, folder)
    }

    fn put(&self, stream: &str, hash_key: u128, records: &[impl AsRef<[u8]>]) {
        let entry = |data| {
            let (data, key) = (STANDARD.encode(data), hash_key.to_string());
            json!({ "Data": data, "PartitionKey": "any", "ExplicitHashKey": key })
        };
        let entries: Vec<_> = records.iter().map(entry).collect();
        self.call("PutRecords", json!({ "StreamName": stream, "Records": entries }));
    }

    fn read(&self, stream: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for shard in
            self.call("ListShards", json!({ "StreamName": stream }))["Shards"].as_array().unwrap()
        {
            let start = json!({
                "StreamName": stream, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON",
            });
            let page = self.call("GetRecords", self.call("GetShardIterator", start));
            for record in page["Records"].as_array().unwrap() {
                let data = STANDARD.decode(record["Data"].as_str().unwrap()).unwrap();
                rows.push(serde_json::from_slice(&data).unwrap());
            }
        }
        rows
    }

    fn serve<'a>(&self, folder: &'a Folder) -> Server<'a> {
        Server::start_as(folder, folder.command("serve -c config.toml").envs(self.env()))
    }
}

impl Connector for Moto {
    fn create(&mut self, case: &Case) -> String {
        self.create_stream(&case.name, 2)
    }

    fn faults(&mut self, case: &Case, table: &str) -> Vec<Fault> {
        let elsewhere = format!("{table}\nregion = 'eu-west-1'");
        let missing = [table.replace(&case.name, "none"), elsewhere];
        missing.map(|table| Fault::new(table, "ResourceNotFoundException")).into()
    }

    fn outage(&mut self, _: &Case, while_down: &mut dyn FnMut()) {
        self.0.outage(while_down).unwrap();
    }

    fn env(&self) -> Vec<(String, String)> {
        self.0.aws_env()
    }
}

impl suite::Source for Moto {
    fn produce(&mut self, case: &Case, records: &[String]) {
        let (low, high) = records.split_at(records.len() / 2);
        self.put(&case.name, 1, low);
        self.put(&case.name, u128::MAX - 1, high);
    }
}

impl TotalsSink for Moto {
    fn totals(&mut self, case: &Case) -> Vec<Row> {
        suite::latest_revisions(self.read(&case.name))
    }
}

#[test]
fn the_source_passes_the_suite() {
    suite::source(&mut Moto::start());
}

#[test]
fn totals_pass_the_suite() {
    suite::totals(&mut Moto::start());
}

#[test]
fn records_count_once_across_a_split_and_a_merge() {
    let moto = Moto::start();
    let (name, folder) = moto.new_source(2, "");
    moto.put(&name, 1, &hits("parent", 2));
    let server = moto.serve(&folder);
    expect_totals(&folder, &server, &["parent,2"]);
    server.kill();

    // Shard 0 splits into 2 and 3, and then 3 and 1 merge into 4. moto goes on putting records in
    // closed shards, except under the highest key of shard 0, which reaches shard 4.
    let id = |shard: u32| format!("shardId-{shard:012}");
    moto.put(&name, 1, &hits("parent", 3));
    let split = json!({ "StreamName": name, "ShardToSplit": id(0), "NewStartingHashKey": "1000" });
    moto.call("SplitShard", split);
    let server = moto.serve(&folder);
    expect_totals(&folder, &server, &["parent,5"]);
    let merge = json!({ "StreamName": name, "ShardToMerge": id(3), "AdjacentShardToMerge": id(1) });
    moto.call("MergeShards", merge);
    moto.put(&name, u128::MAX / 2, &hits("grandchild", 4));
    expect_totals(&folder, &server, &["grandchild,4", "parent,5"]);
    server.kill();

    moto.put(&name, u128::MAX / 2, &hits("grandchild", 1));
    let server = moto.serve(&folder);
    expect_totals(&folder, &server, &["grandchild,5", "parent,5"]);
    expect_status(&server, "there is no lag", |status| status["lag"]["seconds"] == 0.0);
}

#[test]
fn aggregates_are_unpacked_and_only_members_of_other_shards_may_be_skipped() {
    let (moto, aggregate) = (Moto::start(), STANDARD.decode(AGGREGATE).unwrap());
    for (shards, keys, packed, warning) in [
        (1, "skip_misrouted = true", "packed,2", None),
        (2, "", "packed,2", Some("counted 1 aggregated records")),
        (2, "skip_misrouted = true", "packed,1", Some("left out 1 aggregated records")),
    ] {
        let (name, folder) = moto.new_source(shards, keys);
        moto.put(&name, 1, &[&aggregate, hits("plain", 1)[0].as_bytes()]);
        let server = moto.serve(&folder);
        expect_totals(&folder, &server, &[packed, "plain,1"]);
        let log = server.log();
        assert_eq!(log.contains(warning.unwrap_or("aggregated")), warning.is_some(), "{log}");
    }
}

#[test]
fn a_start_at_the_latest_is_kept_and_a_stream_made_again_is_noticed() {
    let moto = Moto::start();
    let (name, folder) = moto.new_source(1, "start = 'latest'");
    moto.put(&name, 1, &hits("before", 2));
    let server = moto.serve(&folder);
    expect_status(&server, "it has begun", |status| status["lag"]["seconds"] == 0.0);
    server.kill();
    moto.put(&name, 1, &hits("after", 3));
    let server = moto.serve(&folder);
    expect_totals(&folder, &server, &["after,3"]);
    server.terminate();

    moto.call("DeleteStream", json!({ "StreamName": name }));
    moto.create_stream(&name, 1);
    moto.put(&name, 1, &hits("new", 7));
    let server = moto.serve(&folder);
    expect_error(&server, "is lost; set `on_loss");
    expect_totals(&folder, &server, &["after,3"]);
    server.terminate();
    add_key(&folder, "on_loss = 'skip'");
    expect_totals(&folder, &moto.serve(&folder), &["after,3", "new,7"]);
}

#[test]
fn a_window_of_more_rows_than_one_call_takes_arrives_whole() {
    let (moto, name) = (Moto::start(), Case::new().name);
    let table = moto.create_stream(&name, 2);
    let folder = Folder::with_config(&format!(
        "streams.hits.fields.site = 'string'
         rollups.sites = {{ stream = 'hits', keys = ['site'] }}
         [sinks.tested]\n{table}"
    ));
    // Keys that are too long for a partition key, and more than 5 MiB of them.
    let records: String =
        (0..1100).map(|site| format!("{{\"site\":\"{site:>6000}\"}}\n")).collect();
    let mut run = folder.command("run -c config.toml --at 2026-01-05T12:01:00Z -");
    finish(run.envs(moto.env()), records.as_bytes()).exits(0);
    assert_eq!(moto.read(&name).len(), 1100);
}

#[test]
fn a_restore_keeps_later_records() {
    let moto = Moto::start();
    let login = "region = 'us-east-1'\naccess_key_id = 'test'\nsecret_access_key = 'test'";
    let table = format!("{}\n{login}", moto.create_stream("totals", 2));
    crate::history::a_restore_keeps_later_messages(&table, || moto.read("totals"));
}
