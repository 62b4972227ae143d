//! Tests of the engine and the cluster on one thread, with a simulated clock and disk.
#![cfg(test)]

mod backlog;
mod books;
mod changes;
mod cluster;
mod completeness;
mod damage;
mod feeds;
mod freshness;
mod golden;
mod history;
mod ledger_lane;
mod limits;
mod losses;
mod lost_edge;
mod node;
mod outages;
mod outbox;
mod publishing;
mod queries;
mod recorder;
mod released_books;
mod restarts;
mod sim;
mod sliding;
mod threads;

use std::path::Path;
use std::sync::Arc;

use bidtally_decode::Compression;
use bidtally_engine::budget::Budget;
use bidtally_engine::recovery::Start;
use bidtally_engine::{Payload, Receipt, Request};
use bidtally_expr::Nanos;
use bidtally_ledger::MemoryStore;
use bidtally_plan::Config;
use bidtally_state::Error;
use bidtally_state::folder::Folder;
use bidtally_store::{SimDisk, journal};

use ledger_lane::SimStore;
use node::Node;
use recorder::Recorder;

const SECOND: Nanos = 1_000_000_000;
const MINUTE: Nanos = 60 * SECOND;
const HOUR: Nanos = 60 * MINUTE;
/// 2026-01-05T12:00:00Z.
const NOON: Nanos = 1_767_614_400 * SECOND;

const VIEWS: &str = r#"
    streams.views.fields = { site = "string" }
    rollups.sites = { stream = "views", keys = ["site"] }
"#;

fn config(text: &str) -> Config {
    Config::parse(text, Path::new("bidtally.toml"), &|_| None).unwrap()
}

fn request<'a>(stream: usize, body: &'a str, key: Option<&'a str>) -> Request<'a> {
    let payload = Payload::Body { bytes: body.as_bytes(), compression: Compression::None };
    Request { stream, payload, key: key.map(str::as_bytes) }
}

/// What outlives a process: its disk, its sinks and the time.
struct Site {
    config: Config,
    disk: SimDisk,
    books: Arc<MemoryStore>,
    sinks: Vec<Recorder>,
    now: Nanos,
    workers: usize,
    budget: Budget,
    journal: journal::Options,
    replace: bool,
    seed: u64,
    /// An edge has one.
    directory: Option<Arc<bidtally_engine::ledger::Directory>>,
}

impl Site {
    fn new(text: &str) -> Self {
        Self {
            budget: Budget::new(1 << 30, 1, &config(text).plan, 0),
            config: config(text),
            books: Arc::default(),
            disk: SimDisk::new(1),
            sinks: vec![Recorder::default()],
            now: NOON,
            workers: 1,
            journal: journal::Options { file_bytes: 8 << 10, reserve_bytes: 4 << 10 },
            replace: false,
            seed: 1,
            directory: None,
        }
    }

    fn try_start(&mut self) -> Result<Node, Error> {
        let start = self.next_start();
        let sinks =
            self.sinks.iter().enumerate().map(|(index, sink)| sink.named(index, &start.plan));
        Node::start(&start, sinks.collect(), self.replace)
    }

    fn next_start(&mut self) -> Start {
        self.seed += 1;
        let (disk, rows) = (self.disk.clone(), self.books.clone());
        Start {
            folder: Folder { disk: Arc::new(self.disk.clone()), root: "data".into() },
            plan: Arc::new(self.config.plan.clone()),
            price_keys: self.config.price_keys.clone(),
            open_store: Box::new(move |_, _| {
                Ok(Arc::new(SimStore { disk: disk.clone(), rows: rows.clone() }))
            }),
            workers: self.workers,
            replay_threads: 1,
            budget: self.budget,
            journal: self.journal,
            now: self.now,
            seed: self.seed,
            directory: self.directory.clone(),
        }
    }

    fn start(&mut self) -> Node {
        self.try_start().unwrap()
    }

    /// Cuts the power, and starts again.
    fn restart(&mut self) -> Node {
        self.disk.power_loss();
        self.start()
    }

    /// Sends a body to the first stream, and waits for the reply.
    fn post(&self, node: &mut Node, body: &str) -> Receipt {
        node.send(0, &request(0, body, None), self.now).unwrap()
    }

    /// Lets time pass, with a round every `step`.
    fn run_for(&mut self, node: &mut Node, time: Nanos, step: Nanos) {
        for _ in 0..time / step {
            self.now += step;
            node.live(self.now, (step / 1_000_000) as u64).unwrap();
        }
    }

    /// The first sink's rows for a window of the first rollup, as lines.
    fn rows(&self, window: Nanos) -> Vec<String> {
        self.sinks[0].lines(&self.config.plan.rollups[0].name, window)
    }

    fn files_in(&self, folder: &str) -> Vec<std::path::PathBuf> {
        let folder = Path::new("data").join(folder);
        self.disk.files().into_iter().filter(|path| path.starts_with(&folder)).collect()
    }
}
