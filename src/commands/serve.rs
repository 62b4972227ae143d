//! `bidtally serve`: listens, recovers, serves, reloads at SIGHUP, and drains.

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{process, thread};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;

use super::service::Service;
use super::{load_config, log};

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
    log_format: log::Format,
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
    log::start(args.log_format, args.log)?;
    let config = load_config(&args.config)?;
    on_signal(move || stop.send(Order::Stop).unwrap_or_default())?;
    let mut service = Service::start(config, args.replace)?;

    let (ingest, api) = (service.server.ingest_url(), service.server.api_url());
    // Whoever has waited for the ready line finds the log of the start before it.
    log::flush();
    // A server whose output nobody reads should still serve.
    let _ = writeln!(std::io::stdout(), "bidtally: ready ingest={ingest} api={api}");
    // Signals that came during a reload make one more between them.
    while orders.recv() == Ok(Order::Reload) && orders.try_iter().all(|it| it == Order::Reload) {
        service.reload(load_config(&args.config))?;
    }
    tracing::info!("stopping; a second signal exits at once");
    service.stop()
}

/// Calls `stop` on the first SIGTERM or SIGINT, and exits on the second.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let watch = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
        let mut interrupt = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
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
