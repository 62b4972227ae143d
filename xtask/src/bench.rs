//! `cargo xtask bench`: every contender on every shape, and the ledger, checked and measured.

mod auctions;
mod backlog;
mod bulk;
mod cluster;
mod configs;
mod contenders;
pub mod dataset;
mod exchange;
mod freshness;
mod input;
mod joins;
mod latency;
mod ledger;
mod memory;
mod pacing;
mod query;
mod rollups;
mod scaling;
mod setup;
mod ship;
mod sql;
mod system_calls;
mod table;
pub mod training;
mod yahoo;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bidtally_load::workload::Shape;

use crate::project;
use crate::targets::Targets;
use contenders::Entrant;
use input::Workload;
use setup::Setup;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure
    #[arg(long, value_name = "SUITE", num_args = 1.., value_delimiter = ',')]
    #[arg(default_values = ["rollups", "exchange", "joins", "strays", "cluster-joins", "ledger", "shards", "decide", "bulk", "cluster-bulk", "pacing", "ship", "sql", "cluster", "cluster-keys", "latency", "freshness", "backlog", "memory", "scaling", "query", "configs"])]
    suites: Vec<Suite>,

    /// The share of the devices, keys and time that suites use, other than `rollups`, `pacing`,
    /// `ship` and `sql`; the targets are set for the default
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100))]
    scale: u64,

    /// The shapes of traffic; `prebid` is among the defaults if BIDTALLY_TEST_DATA is set
    #[arg(long, value_name = "SHAPE", num_args = 1.., value_delimiter = ',')]
    #[arg(default_values_t = Workload::at_hand())]
    shapes: Vec<Workload>,

    /// Those of the shapes on which Flink races; it takes about a minute a round on each
    #[arg(long, value_name = "SHAPE", num_args = 1.., value_delimiter = ',')]
    #[arg(default_values_t = [Shape::Lean])]
    flink_shapes: Vec<Shape>,

    /// Who races in `rollups` and `joins`; a target that needs one who is left out is not judged
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    #[arg(default_values = ["duckdb", "clickhouse", "flink", "floor", "run", "serve"])]
    contenders: Vec<Entrant>,

    /// The cases of `latency`
    #[arg(long, value_name = "CASE", num_args = 1.., value_delimiter = ',')]
    #[arg(default_values = ["lean", "control", "many", "auctions", "keys", "stalled"])]
    cases: Vec<latency::Case>,

    /// A folder on tmpfs, such as /dev/shm, for the data folder of `latency`
    #[arg(long, value_name = "FOLDER")]
    tmpfs: Option<PathBuf>,

    /// Requests in each shape's workload; the targets are set for the default
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    requests: u64,

    /// How many times each contender runs; the table shows medians
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// A binary to measure, in place of a new release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,

    /// A build of `bidtally-floor` to measure, in place of a new release build
    #[arg(long, value_name = "FILE")]
    floor_binary: Option<PathBuf>,
}

impl Args {
    /// The binary to measure. The path is absolute, since it runs in scratch folders.
    fn bidtally(&self) -> Result<PathBuf> {
        self.binary.as_deref().map_or_else(project::build_release, absolute)
    }

    fn floor(&self) -> Result<PathBuf> {
        self.floor_binary.as_deref().map_or_else(project::build_floor, absolute)
    }
}

fn absolute(binary: &Path) -> Result<PathBuf> {
    binary.canonicalize().with_context(|| format!("cannot find {}", binary.display()))
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    /// Events per CPU-second into rollups, beside DuckDB, ClickHouse, Flink and a server that only inflates
    Rollups,
    /// An exchange's publisher report beside DuckDB, and what lookups of the user agent add to it
    Exchange,
    /// Records per CPU-second through `dedup` and a join, beside Flink, and with 100 million keys
    Joins,
    /// A join's memory and its other keys, beside a hot key and keys that never match
    Strays,
    /// What a join costs an edge, a merger and Kafka
    ClusterJoins,
    /// Events per CPU-second into the ledger, at 1 and 20 million devices
    Ledger,
    /// How the ledger's work is shared among 4 threads, and the cost of a start after a kill
    Shards,
    /// The latency of decisions while events flow
    Decide,
    /// Another account's decisions during bulk work, and the memory of waiting events
    Bulk,
    /// The same decisions in a cluster with one shard, on Kafka and MinIO
    ClusterBulk,
    /// A simulated day of even pacing
    Pacing,
    /// The log shipper's memory, and the time from a write to its count
    Ship,
    /// Rows a second into MySQL and PostgreSQL
    Sql,
    /// The costs of edges and mergers, and the time of handovers, on Kafka and MinIO
    Cluster,
    /// The cost of idempotency keys in a cluster, with and without the hop to their owner
    ClusterKeys,
    /// Reply times at half of capacity, beside a control that only appends and fsyncs
    Latency,
    /// The time until a window of 4 million keys is on disk
    Freshness,
    /// Small windows a second into a folder, and how late a live window is meanwhile
    Backlog,
    /// Bytes per live key, and an idle server's memory
    Memory,
    /// `run` on 2 cores against 1, and on ten times the input
    Scaling,
    /// The top 10 of a million keys
    Query,
    /// The disk and memory of 1,000 streams, and the cost of a value among 500 fields
    Configs,
}

pub fn run(args: &Args) -> Result<()> {
    let targets = measure(args)?;
    if targets.has_rows() {
        println!("{}\n\nOn {}.", targets.table(), processor());
    }
    targets.verdict()
}

fn measure(args: &Args) -> Result<Targets> {
    let folder = project::target_folder()?.join("bench");
    let mut targets = Targets::default();
    for suite in &args.suites {
        match suite {
            Suite::Rollups => rollups::run(args, &folder, &mut targets)?,
            Suite::Exchange => exchange::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Joins => joins::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Strays => joins::strays::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::ClusterJoins => cluster::joins(args, &folder, &mut targets)?,
            Suite::Ledger => ledger::throughput(args, &folder, &mut targets)?,
            Suite::Shards => ledger::shards(args, &folder, &mut targets)?,
            Suite::Decide => ledger::decide(args, &folder, &mut targets)?,
            Suite::Bulk => bulk::run(args, &folder, &mut targets)?,
            Suite::ClusterBulk => cluster::bulk(args, &folder, &mut targets)?,
            Suite::Pacing => pacing::run(&mut targets)?,
            Suite::Ship => ship::run(&args.bidtally()?, &folder, &mut targets)?,
            Suite::Sql => sql::run(&args.bidtally()?, &folder, &mut targets)?,
            Suite::Cluster => cluster::run(args, &folder, &mut targets)?,
            Suite::ClusterKeys => cluster::keys::run(args, &folder, &mut targets)?,
            Suite::Latency => latency::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Freshness => freshness::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Backlog => backlog::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Memory => memory::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Query => query::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Configs => configs::run(&Setup::new(args, &folder)?, &mut targets)?,
            Suite::Scaling => scaling::run(&Setup::new(args, &folder)?, &mut targets)?,
        }
    }
    Ok(targets)
}

fn processor() -> String {
    let from_linux = || {
        let text = fs::read_to_string("/proc/cpuinfo").ok()?;
        let line = text.lines().find(|line| line.starts_with("model name"))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    };
    let from_macos = || {
        let mut sysctl = std::process::Command::new("sysctl");
        let output = sysctl.args(["-n", "machdep.cpu.brand_string"]).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let model = from_linux().or_else(from_macos).unwrap_or(std::env::consts::ARCH.to_owned());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{model} ({cores} logical cores)")
}
