//! `bidtally serve`: listens, recovers, serves, reloads at SIGHUP, and drains.

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{process, thread};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::service::Service;
use super::{json_log, load_config};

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

#[derive(PartialEq, Eq)]
enum Order {
    Reload,
    Stop,
}

/// Serves until SIGTERM or SIGINT.
pub fn run(args: Args) -> anyhow::Result<()> {
    let (stop, orders) = mpsc::channel();
    let reload = stop.clone();
    // First of all, since until then SIGHUP ends the process.
    on_hangup(move || reload.send(Order::Reload).unwrap_or_default())?;
    start_logging_as(args.log_format, args.log);
    let config = load_config(&args.config)?;
    on_signal(move || stop.send(Order::Stop).unwrap_or_default())?;
    let mut service = Service::start(config, args.replace)?;

    let (ingest, api) = (service.server.ingest_url(), service.server.api_url());
    // A server whose output nobody reads should still serve.
    let _ = writeln!(std::io::stdout(), "bidtally: ready ingest={ingest} api={api}");
    // Signals that came during a reload make one more between them.
    while orders.recv() == Ok(Order::Reload) && orders.try_iter().all(|it| it == Order::Reload) {
        service.reload(load_config(&args.config))?;
    }
    tracing::info!("stopping; a second signal exits at once");
    service.stop()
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

/// Calls `reload` at each SIGHUP.
fn on_hangup(reload: impl Fn() + Send + 'static) -> anyhow::Result<()> {
    let watch = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut hangup = runtime.block_on(async { signal(SignalKind::hangup()) })?;
        thread::Builder::new().name("signals".into()).spawn(move || {
            while runtime.block_on(hangup.recv()).is_some() {
                reload();
            }
        })
    };
    watch().map(drop).context("cannot watch for signals")
}
