//! One cluster under load goes through every fault, and after each has a lone node's answers.
//!
//! It has three brokers, MinIO for its state and files, and PostgreSQL.

mod judge;
mod load;
mod tally;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_cluster::Phase;
use bidtally_testbed::{Brokers, Service, System, output};
use serde_json::json;

use self::judge::Judge;
use self::load::{Load, now_seconds};
use self::tally::{WINDOW_SECONDS, window_of};
use super::harness::*;
use crate::server::{Server, folder_for};

const PLAN: &str = include_str!("faults/plan.toml");
const TOPICS_TOOL: &str = "org.apache.kafka.tools.TopicCommand";
const CUT_OFF_FOR: Duration = Duration::from_secs(60);

struct World<'a> {
    cluster: &'a Cluster,
    brokers: Brokers,
    edges: [Node<'a>; 2],
    /// Those that run.
    mergers: Vec<Node<'a>>,
    load: &'a Load,
    judge: Judge<'a>,
    start: Instant,
}

#[test]
fn through_every_fault_the_answers_are_a_lone_nodes() {
    let (brokers, postgres) =
        (Brokers::start(3).unwrap(), Service::start(System::Postgres).unwrap());
    let plan_in = |schema: &str| {
        let create = format!("CREATE SCHEMA {schema}");
        output(postgres.client().unwrap().args(["-c", &create])).unwrap();
        PLAN.replace("{postgres}", postgres.url()).replace("{schema}", schema)
    };
    let mut cluster = Cluster::on(&brokers.addresses(), "").with_bucket();
    cluster.plan = plan_in(&cluster.name);
    // So that a successor has both a saved state to load and messages to take again.
    cluster.keys = "save_every = '7s'".to_owned();
    let (cluster, lone_schema) = (&cluster, &format!("{}_lone", cluster.name));
    let lone_plan = plan_in(lone_schema).replace("s3://${BUCKET}/out", "out");
    let lone_folder = &folder_for(&lone_plan, "threads = 1");
    let lone = &Server::start(lone_folder);

    let edges = ["edge-1", "edge-2"].map(|name| cluster.start(name, EDGE));
    let mergers = vec![cluster.start("merger-1", MERGER)];
    cluster.wait_until_serving(&[&edges[0], &edges[1], &mergers[0]]);
    let load = &Load::new(&[&edges[0].ingest, &edges[1].ingest], &lone.ingest);
    let judge = Judge { cluster, load, postgres: &postgres, lone, lone_folder, lone_schema };
    judge.create_catalog(&edges[0]);
    let mut world = World { cluster, brokers, edges, mergers, load, judge, start: Instant::now() };
    thread::scope(|scope| {
        let _running = load.run(scope);
        world.mergers_go_from_one_to_three_to_two();
        world.an_edge_is_killed();
        // Beside the next fault, since a JVM takes its time.
        let mut tool = world.brokers.broker(0).kafka_tool(TOPICS_TOOL).unwrap();
        let topics = scope.spawn(move || output(tool.arg("--describe")).unwrap());
        let killed = world.a_merger_is_killed();
        let broker = world.a_broker_is_killed(&topics.join().unwrap());
        world.a_merger_is_stopped_past_its_session(killed);
        world.kafka_is_cut_off(broker);
        world.every_node_is_restarted();
        let _held = load.hold();
        world.edges.iter().for_each(Node::flush);
        world.judge.check_event_files();
    });
}

impl<'a> World<'a> {
    fn mergers_go_from_one_to_three_to_two(&mut self) {
        self.compare("a start with one merger");
        self.mergers.extend(["merger-2", "merger-3"].map(|name| self.cluster.start(name, MERGER)));
        self.wait_until_serving();
        self.compare("growing to three mergers");

        Load::goes_on(&self.load.bidders);
        let mut leaver = self.mergers.remove(0);
        let claims = claims_of(&leaver);
        leaver.stop();
        self.wait_for_successors(&claims);
        self.compare("shrinking to two mergers");
    }

    fn an_edge_is_killed(&mut self) {
        Load::goes_on(&self.load.bidders);
        let failures = self.load.bidders[0].failures();
        self.edges[0].kill();
        self.wait_for_the_next_window(&["edge-1"]);
        assert!(self.load.bidders[0].failures() > failures);
        self.edges[0].start();
        self.compare("killing an edge");
    }

    fn a_merger_is_killed(&mut self) -> Node<'a> {
        Load::goes_on(&self.load.bidders);
        let mut victim = self.mergers.remove(0);
        let claims = claims_of(&victim);
        victim.kill();
        self.wait_for_successors(&claims);
        self.compare("killing a merger");
        victim
    }

    /// The one that coordinates the mergers' group, and leads some of the cluster's partitions.
    fn a_broker_is_killed(&mut self, topics: &str) -> usize {
        let leaders_of = |topic: &str| -> Vec<usize> {
            let lines = topics.lines().filter(|line| line.contains(&format!("Topic: {topic}")));
            let rests = lines.filter_map(|line| line.split_once("Leader: "));
            rests.map(|(_, rest)| rest[..1].parse().unwrap()).collect()
        };
        let victim = leaders_of("__consumer_offsets")[0];
        assert!(leaders_of(&self.cluster.name).contains(&victim), "{topics}");
        assert_eq!(topics.matches("ReplicationFactor: 3").count(), 4, "{topics}");

        self.brokers.broker(victim).kill().unwrap();
        self.wait_for_the_next_window(&[]);
        self.compare("killing a broker");
        victim
    }

    /// The only merger, so every partition has a former owner that wakes.
    fn a_merger_is_stopped_past_its_session(&mut self, mut successor: Node<'a>) {
        Load::goes_on(&self.load.bidders);
        let sleeper = self.mergers.remove(0);
        let claims = claims_of(&sleeper);
        sleeper.pause();
        successor.start();
        self.mergers.push(successor);
        self.wait_for_successors(&claims);
        // It wakes with windows due that its successor has published with more in them.
        self.judge.deposit(&self.edges[1], "while it slept");
        self.wait_for_the_next_window(&[]);
        sleeper.resume();
        self.mergers.push(sleeper);
        self.wait_until_serving();
        self.compare("resuming a merger that had been replaced");
    }

    /// The dead broker comes back meanwhile.
    fn kafka_is_cut_off(&mut self, dead_broker: usize) {
        let failures = || self.load.bidders.iter().map(|it| it.failures()).collect::<Vec<_>>();
        let (before, start) = (failures(), Instant::now());
        self.brokers.cut_off();
        let unheard = window_of(now_seconds() + 2 * WINDOW_SECONDS);
        self.brokers.broker(dead_broker).resume().unwrap();
        while start.elapsed() < CUT_OFF_FOR {
            Load::goes_on(&self.load.bidders);
        }
        assert_eq!(failures(), before, "an edge refused a request");
        for edge in &self.edges {
            let backlog = edge.member().edge.unwrap();
            assert!(backlog.unsent_bytes > 0 && backlog.unsent_seconds >= 30, "{backlog:?}");
        }
        // A part that is published meanwhile must not pass for whole.
        for manifest in self.cluster.manifests("sites") {
            let is_unheard = manifest["window_start"].as_str().unwrap() >= unheard.as_str();
            assert!(!is_unheard || manifest["waiting_for"] != json!([]), "{manifest}");
        }
        self.brokers.restore();
        self.wait_until_serving();
        self.compare("a minute without Kafka");
    }

    fn every_node_is_restarted(&mut self) {
        for index in 0..2 {
            let mut merger = self.mergers.remove(0);
            let claims = claims_of(&merger);
            merger.restart();
            self.mergers.push(merger);
            self.wait_for_successors(&claims);
            self.edges[index].restart();
            Load::goes_on(&self.load.bidders);
        }
        self.compare("a rolling restart");
    }

    fn compare(&self, after: &str) {
        eprintln!("{:.0?}: comparing after {after}", self.start.elapsed());
        self.judge.deposit(&self.edges[0], after);
        self.judge.compare(after, &self.edges[1]);
        eprintln!("{:.0?}: all agree", self.start.elapsed());
    }

    fn wait_until_serving(&self) {
        self.cluster.wait_until_serving(&Vec::from_iter(self.edges.iter().chain(&self.mergers)));
    }

    /// Waits until each of these partitions is served under a higher claim.
    fn wait_for_successors(&self, claims: &BTreeMap<String, u64>) {
        let has = |topic| claims.keys().any(|name| name.starts_with(topic));
        assert!(has("totals") && has("ledger"), "{claims:?}");
        eventually("partitions have new owners", || {
            let now: BTreeMap<_, _> = self.mergers.iter().flat_map(claims_of).collect();
            let has_moved = claims.iter().all(|(name, claim)| now.get(name) > Some(claim));
            has_moved.then_some(()).ok_or(format!("they were {claims:?}, and are {now:?}"))
        });
        self.wait_until_serving();
    }

    /// Waits until, under load, the clock has published every part of the window that starts next.
    fn wait_for_the_next_window(&self, waiting_for: &[&str]) {
        let start = window_of(now_seconds() + WINDOW_SECONDS);
        eventually("the clock publishes a window", || {
            let mut parts = self.cluster.manifests("sites");
            parts.retain(|part| part["window_start"] == start);
            let good = parts.iter().filter(|part| {
                part["closed"] == true
                    // While an edge is down, each bidder is soon held up by a key that it owns.
                    && (part["rows"] != 0 || !waiting_for.is_empty())
                    && part["waiting_for"] == json!(waiting_for)
            });
            let is_whole = good.count() == self.cluster.partitions as usize;
            is_whole.then_some(()).ok_or(format!("{start} has {}", json!(parts)))
        });
    }
}

/// Of the partitions that a merger serves.
fn claims_of(merger: &Node) -> BTreeMap<String, u64> {
    let served = merger.member().partitions.into_iter().filter(|it| it.1.phase == Phase::Serving);
    served.map(|(name, status)| (name, status.claim)).collect()
}
