//! The load generator: sends prepared bodies to a stream, flat out or at a fixed rate.
//!
//! Each connection carries one request at a time, and all of them share one thread. At a fixed
//! rate the loop is open: a request is timed from when it was due, so a server that stalls is
//! charged for the requests that queued behind the stall.
//!
//! ```no_run
//! use bidtally_load::Options;
//!
//! let options = Options { requests: Some(1000), ..Options::new("http://127.0.0.1:8080") };
//! let report = bidtally_load::run(options)?;
//! println!("{report}");
//! # anyhow::Ok(())
//! ```

mod options;
mod recorder;
mod report;
mod schedule;
mod sender;
mod source;
#[cfg(test)]
mod tests;
pub mod workload;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bidtally_client::http::{Connection, Endpoint};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

pub use options::Options;
pub use report::{Latency, Rates, Report};
pub use source::Source;

use schedule::{Limits, Schedule};
use sender::Senders;

/// Where a bare origin sends: the stream of the example config and of the demo.
const DEFAULT_PATH: &str = "/v1/streams/auctions";
/// How often a waiting thread looks at the stop flag.
const STOP_POLL: Duration = Duration::from_millis(20);
/// How long requests under way may still take once the run is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Sends the load and reports on it. It blocks the thread, so async code must not call it.
///
/// It fails on bad options, and when the server cannot be reached or answers 401, 403, 404 or
/// 405 before any request has succeeded. Other failures are counted in the report.
pub fn run(options: Options) -> Result<Report> {
    options.check()?;
    let limits = Limits::new(&options)?;
    let endpoint = Endpoint::resolve(&options.url, DEFAULT_PATH, options.protocol)?;
    let headers = sender::headers(&options)?;
    let bodies = options.source.prepare(options.requests, limits.requests, &options.stop)?;

    let runtime = bidtally_client::http::runtime()?;
    let connections = runtime.block_on(connect(&endpoint, &options))?;
    let schedule = Schedule::start(limits, options.stop.clone());
    let senders = Arc::new(Senders::new(&options, endpoint, headers, bodies, schedule));
    let elapsed = thread::scope(|scope| {
        thread::Builder::new()
            .name("load-pacer".into())
            .spawn_scoped(scope, || senders.schedule.pace())
            .context("cannot start the thread that paces requests")?;
        let outcome = runtime.block_on(drive(&senders, connections));
        let elapsed = senders.schedule.elapsed();
        senders.schedule.end();
        outcome.map(|()| elapsed)
    })?;
    Ok(senders.recorder().report(elapsed, senders.schedule.unsent()))
}

/// Opens the connections before the clock starts. With retries on, a server that is not there
/// yet is no error: each sender then connects for itself.
async fn connect(endpoint: &Endpoint, options: &Options) -> Result<Vec<Option<Connection>>> {
    let mut connections = Vec::new();
    for _ in 0..options.connections {
        let opened =
            timeout(options.timeout, Connection::open(endpoint)).await.unwrap_or_else(|_| {
                Err(anyhow!("cannot connect to {endpoint} within {:?}", options.timeout))
            });
        match opened {
            Ok(connection) => connections.push(Some(connection)),
            Err(_) if options.retry => break,
            Err(error) => return Err(error),
        }
    }
    connections.resize_with(options.connections, || None);
    Ok(connections)
}

/// Runs a sender per connection until all are done, one gives up, or a stop's grace runs out.
async fn drive(senders: &Arc<Senders>, connections: Vec<Option<Connection>>) -> Result<()> {
    let mut tasks = JoinSet::new();
    for connection in connections {
        tasks.spawn(senders.clone().send_all(connection));
    }
    let mut stopped_at = None;
    loop {
        match timeout(STOP_POLL, tasks.join_next()).await {
            Ok(None) => return Ok(()),
            Ok(Some(finished)) => finished??,
            Err(_) if senders.schedule.is_stopped() => {
                if stopped_at.get_or_insert_with(Instant::now).elapsed() >= STOP_GRACE {
                    for _ in 0..tasks.len() {
                        senders.recorder().note_error(&anyhow!("stopped with no reply"));
                    }
                    return Ok(());
                }
            }
            Err(_) => {}
        }
    }
}
