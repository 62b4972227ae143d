//! `bidtally drain`, under load and through an outage.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use bidtally_client::http::Call;
use bidtally_connect::kafka::rdkafka;
use bidtally_testbed::Brokers;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{has, readiness};
use crate::cluster::harness::*;
use crate::server::{Expect, HITS, Server};

/// With their long names, their positions need several messages.
const OLD_FILES: u64 = 1000;

/// Feeds a topic, a folder and the edges, and keeps its own tally.
struct Load<'a> {
    cluster: &'a Cluster,
    producer: BaseProducer,
    tally: BTreeMap<String, u64>,
}

impl<'a> Load<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &cluster.brokers).set("enable.idempotence", "true");
        let admin: AdminClient<_> = config.create().unwrap();
        let topic = NewTopic::new(&cluster.name, 2, TopicReplication::Fixed(1));
        let made = admin.create_topics([&topic], &AdminOptions::new());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(made).unwrap().remove(0).unwrap();
        Load { cluster, producer: config.create().unwrap(), tally: BTreeMap::new() }
    }

    /// No record is like another, so a loss cannot hide a repeat.
    fn record(&mut self, kind: &str) -> String {
        let site = format!("{kind}{}", self.tally.len());
        self.tally.insert(site.clone(), 1);
        format!(r#"{{"site": "{site}"}}"#)
    }

    fn write_file(&mut self) {
        let record = self.record("file");
        self.cluster.folder.write("next", record);
        let name = format!("in/{:0200}.json", self.tally.len());
        std::fs::rename(self.cluster.folder.path("next"), self.cluster.folder.path(&name)).unwrap();
    }

    fn produce(&mut self) {
        for partition in [0, 1] {
            let record = self.record("kafka");
            let record = BaseRecord::<(), _>::to(&self.cluster.name).payload(&record);
            self.producer.send(record.partition(partition)).unwrap();
        }
        self.producer.flush(PATIENCE).unwrap();
    }

    /// To the first edge that takes it. The key makes a retry at a restarted edge safe.
    fn post(&mut self, edges: &[String]) {
        let record = self.record("http");
        let send = |edge: &String| {
            let call = Call::post(format!("http://{edge}/v1/streams/hits")).body(record.clone());
            let call = call.header("idempotency-key", &record);
            eventually("an edge answers", || call.send().map_err(|error| error.to_string())).status
        };
        eventually("an edge takes it", || match send(&edges[0]) {
            200 => Ok(()),
            _ => (send(&edges[1]) == 200).then_some(()).ok_or_else(String::new),
        });
    }

    #[track_caller]
    fn is_counted(&self, node: &Node) {
        let due = self.tally.iter().filter(|(_, count)| **count > 0);
        let wanted: Vec<_> = due.map(|(site, count)| format!("{site},{count}")).collect();
        eventually("the totals equal the tally", || {
            node.flush();
            let totals = self.cluster.totals("sites");
            let repeated: Vec<_> = totals.iter().filter(|row| !row.ends_with(",1")).collect();
            assert!(repeated.is_empty(), "{repeated:?}");
            (totals == wanted).then_some(()).ok_or(format!("{} of {}", totals.len(), wanted.len()))
        });
    }
}

/// Ends the load even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn sources_go_from_a_lone_node_to_edges_and_on_with_every_record_counted_once() {
    let mut cluster = Cluster::new("");
    let topic = format!(
        "type = 'kafka'\nstream = 'hits'\nurl = 'kafka://{}/{}'",
        cluster.brokers, cluster.name
    );
    let files = "[sources.drop]\ntype = 'files'\nstream = 'hits'\nurl = 'in'\nsettle = '0s'";
    cluster.plan = format!(
        "{HITS}\n{files}\nnode = 'a'\n[sources.even]\n{topic}\npartitions = [0]\nnode = 'a'\n\
         [sources.odd]\n{topic}\npartitions = [1]\nnode = 'b'"
    );
    cluster.folder.write("in/.keep", "");
    let mut load = Load::new(&cluster);
    (0..OLD_FILES).for_each(|_| load.write_file());
    load.produce();

    // It has no rollup, so whatever is read again shows in the cluster's totals.
    let server =
        "[server]\ndata_dir = 'data-a'\ningest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'";
    let plan =
        format!("streams.hits.fields.site = 'string'\n{files}\n[sources.all]\n{topic}\n{server}");
    cluster.folder.write("config.toml", plan);
    let lone = Server::start(&cluster.folder);
    eventually("the lone node has read it all", || {
        let status = json_of(&lone.api("GET", "/v1/status"))?;
        (status["streams"]["hits"]["accepted"] == OLD_FILES + 2)
            .then_some(())
            .ok_or(status.to_string())
    });
    lone.terminate();
    load.tally.values_mut().for_each(|count| *count = 0);

    let mut a = cluster.start("a", BOTH);
    cluster.status_says(&a, 1, "`b` is not an edge");
    eventually("a has offered b its share", || {
        let status = json_of(&a.api("GET", "/v1/status"))?;
        (status["cluster"]["sources"][1]["is_taken"] == true)
            .then_some(())
            .ok_or(status.to_string())
    });
    cluster.bidtally(&a, "drain").exits(1).says("no other edge is up");
    let mut b = cluster.start("b", EDGE);
    cluster.wait_until_serving(&[&a, &b]);

    let (is_over, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let edges = [a.ingest_address(), b.ingest_address()];
    let go_on = || {
        let start = rounds.load(SeqCst);
        eventually("load flows", || {
            (rounds.load(SeqCst) > start + 5).then_some(()).ok_or_else(String::new)
        });
    };
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                load.produce();
                load.write_file();
                load.post(&edges);
                rounds.fetch_add(1, SeqCst);
            }
        });
        go_on();
        // The taker dies as the handover starts.
        a.api("POST", "/v1/drain").body(r#"{"to": "b"}"#).gives(202);
        b.kill();
        b.start();
        eventually("b knows a", || b.members()?.get(1).map(drop).ok_or_else(String::new));
        let report = cluster.bidtally(&b, "drain a --to b").exits(0).stdout;
        for line in ["b now reads the source drop", "b now reads the source even", "as a merger"] {
            has(&report, line);
        }
        has(&cluster.bidtally(&a, "drain").exits(0).stdout, "its data folder can be deleted");
        a.post("hits", "{}").fails(503, "`bidtally drain`");
        readiness(&a).gives(503);
        go_on();
        b.flush();
        has(&cluster.status_says(&b, 0, "nothing is wrong"), "a merger drained same 4");

        a.restart();
        cluster.wait_until_serving(&[&a, &b]);
        go_on();
        assert_eq!(json_of(&a.api("GET", "/v1/status")).unwrap()["sources"], serde_json::json!({}));
        // Now the giver dies, once it has stopped reading.
        b.api("POST", "/v1/drain").body(r#"{"source": "odd", "to": "a"}"#).gives(202);
        eventually("b lets go", || {
            let status = json_of(&b.api("GET", "/v1/status"))?;
            status["sources"]["odd"].is_null().then_some(()).ok_or(status.to_string())
        });
        b.kill();
        b.start();
        let report = cluster.bidtally(&a, "drain --source odd --to a").exits(0).stdout;
        has(&report, "a now reads the source odd");
        go_on();
    });
    load.is_counted(&b);
}

#[test]
fn a_drain_waits_for_kafka_and_claims_nothing_until_then() {
    let brokers = Brokers::start(1).unwrap();
    let cluster = Cluster::on(&brokers.addresses(), HITS);
    let (mut a, m) = (cluster.start("a", EDGE), cluster.start("m", MERGER));
    cluster.wait_until_serving(&[&a, &m]);
    brokers.cut_off();
    a.post("hits", r#"{"site": "x"}"#).gives(200);
    cluster.status_says(&a, 1, "problem: node a");
    readiness(&a).gives(200);
    let waited = cluster.bidtally(&a, "drain --timeout 1s").exits(1).says("keep the data folder");
    assert_eq!(waited.says("unsent)").stdout, "");

    brokers.restore();
    has(&cluster.bidtally(&a, "drain").exits(0).stdout, "a is drained");
    a.kill();

    // Other nodes still call it drained, so it takes no records until it can tell them otherwise.
    brokers.cut_off();
    a.start();
    a.post("hits", r#"{"site": "x"}"#).gives(503);
    brokers.restore();
    eventually("its return", || {
        (readiness(&a).send().unwrap().status == 200).then_some(()).ok_or(a.log())
    });
    has(&cluster.bidtally(&a, "drain").exits(0).stdout, "a is drained");
    a.kill();
    std::fs::remove_dir_all(cluster.folder.path("data-a")).unwrap();
    m.flush();
    assert_eq!(cluster.totals("sites"), ["x,1"]);
    cluster.status_says(&m, 0, "nothing is wrong");
    has(&cluster.bidtally(&m, "drain a").exits(0).stdout, "a is drained");

    // An edge that is killed just after it left the list of members leaves this note.
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers.addresses()).create().unwrap();
    let topic = format!("{}.control", cluster.name);
    let note = r#"{"version":1,"state":"draining","sources":{}}"#;
    let value = serde_json::json!({ "version": 1, "is": note }).to_string();
    producer.send(BaseRecord::to(&topic).key("note/leave/k").payload(&value)).unwrap();
    producer.flush(std::time::Duration::from_secs(30)).unwrap();
    eventually("the note", || {
        let drained = cluster.bidtally(&m, "drain k --timeout 1s");
        drained.stdout.contains("k is drained").then_some(()).ok_or(drained.stderr)
    });
}
