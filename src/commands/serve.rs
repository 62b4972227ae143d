//! `bidtally serve`: listens, recovers, serves until a signal, and drains.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::{process, thread};

use anyhow::Context;
use bidtally_cluster::{Node, StartError};
use bidtally_engine::{Engine, Setup};
use bidtally_plan::Config;
use bidtally_server::{Server, ServerError};
use bidtally_store::{Disk, RealDisk};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Usage, engine_error, json_log, load_config};

/// Take records over HTTP, and publish each window as it closes
#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Publish over windows that another run or data folder wrote
    #[arg(long)]
    replace: bool,

    /// The least serious messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "BIDTALLY_LOG", default_value = "info")]
    log: Level,

    /// How to write the log and the final error
    #[arg(long, value_name = "FORMAT", env = "BIDTALLY_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Serves until SIGTERM or SIGINT.
pub fn run(args: Args) -> anyhow::Result<()> {
    start_logging_as(args.log_format, args.log);
    let config = load_config(&args.config)?;
    let (stop, stopped) = mpsc::channel();
    on_signal(move || stop.send(()).unwrap_or_default())?;
    let service = Service::start(config, args.replace)?;

    let (ingest, api) = (service.server.ingest_url(), service.server.api_url());
    // A server whose output nobody reads should still serve.
    let _ = writeln!(std::io::stdout(), "bidtally: ready ingest={ingest} api={api}");
    let _ = stopped.recv();
    tracing::info!("stopping; a second signal exits at once");
    service.stop()
}

/// The engine, with the listeners in front of it.
pub struct Service {
    pub server: Server,
    pub engine: Engine,
    /// `None` on a lone node.
    node: Option<Node>,
}

impl Service {
    /// Listens first, so that probes get an answer during recovery.
    pub fn start(mut config: Config, replace: bool) -> anyhow::Result<Service> {
        let busy_listeners = if config.plan.ledger.is_some() { 2 } else { 1 };
        fit_open_files_limit(&mut config.server.max_connections, busy_listeners);
        let disk: Arc<dyn Disk> = Arc::new(RealDisk);
        let mut sinks = bidtally_connect::open_sinks(&config, disk.clone())?;
        let sources = bidtally_connect::open_sources(&config)?;
        let cluster = bidtally_cluster::Settings::read(&config)?;
        let server = Server::bind(&config).map_err(|error| match error {
            ServerError::Tls { .. } => anyhow::Error::new(Usage(error.to_string())),
            ServerError::Listen { .. } => error.into(),
        })?;
        tracing::info!("listening: ingest={} api={}", server.ingest_url(), server.api_url());
        let node = cluster.map(|settings| Node::start(settings, server.api_url(), replace));
        let node = node.transpose().map_err(|error| match error {
            StartError::Mismatch(words) => anyhow::Error::new(Usage(words)),
            StartError::Failed(_) => error.into(),
        })?;
        let edge = node.as_ref().map(Node::edge_setup);
        if edge.is_some() {
            // Each partition opens its own.
            sinks.clear();
        }
        let engine = Engine::start(Setup { config, disk, sinks, sources, replace, edge })
            .map_err(engine_error)?;
        server.ready(engine.clone(), node.as_ref().map(|node| node.serve(engine.clone())));
        Ok(Service { server, engine, node })
    }

    /// Finishes the requests under way, and publishes closed windows. In a cluster it hands its
    /// partitions over, and tries briefly to send what it has counted.
    pub fn stop(self) -> anyhow::Result<()> {
        let Service { server, engine, node } = self;
        // All at once, so that a stop takes as long as the slowest and not as long as them all.
        node.iter().for_each(Node::start_leaving);
        server.drain();
        let stopped = engine.stop();
        // It waits for the handover, and until then peers may still call.
        drop(node);
        drop(server);
        Ok(stopped?)
    }
}

pub fn start_logging(level: Level) {
    start_logging_as(LogFormat::Text, level);
}

fn start_logging_as(format: LogFormat, level: Level) {
    let logger = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // Reporting a failed write would panic once standard error is closed.
    let logger = logger.with_writer(std::io::stderr).log_internal_errors(false);
    // It notes each retry, and a failure reaches the log by another way.
    let buckets = if level > Level::INFO { level } else { level.min(Level::WARN) };
    let targets = Targets::new().with_default(level).with_target("object_store", buckets);
    match format {
        LogFormat::Text => logger.finish().with(targets).init(),
        LogFormat::Json => logger.event_format(json_log::turn_on()).finish().with(targets).init(),
    }
}

/// Calls `stop` on the first SIGTERM or SIGINT, and exits on the second.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let watch = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut terminate, mut interrupt) = runtime.block_on(async {
            std::io::Result::Ok((
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            ))
        })?;
        let mut next_signal = move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = terminate.recv() => SignalKind::terminate(),
                    _ = interrupt.recv() => SignalKind::interrupt(),
                }
            })
        };
        thread::Builder::new().name("signals".into()).spawn(move || {
            next_signal();
            stop();
            process::exit(128 + next_signal().as_raw_value());
        })
    };
    watch().map(drop).context("cannot watch for signals")
}

/// Raises the limit as far as it goes, and keeps connections from taking the engine's descriptors.
fn fit_open_files_limit(max_connections: &mut usize, busy_listeners: usize) {
    const KEPT_BACK: u64 = 1024;
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the old limit is read back below.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let Some(limit) = getrlimit(Resource::Nofile).current else { return };
    let room = limit.saturating_sub(KEPT_BACK).max(limit / 4) as usize / busy_listeners;
    if room < *max_connections {
        tracing::warn!("the limit of {limit} open files leaves room for {room} connections");
        *max_connections = room;
    }
}
