//! Reply times of `serve` at half of its capacity, with each request timed from when it was due.

mod control;

use std::collections::HashMap;
use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::{Rollup, Shape};
use bidtally_load::{Latency, Report};

use super::dataset::Dataset;
use super::setup::{Setup, bids_config};
use crate::server;
use crate::server::Server;
use crate::targets::Targets;

const REQUESTS_MIN: u64 = 3_000_000;
/// Enough to span several checkpoints.
const CAPACITY_REQUESTS: u64 = 250_000;
const CAPACITY_CONNECTIONS: u64 = 256;
/// The load generator needs the other core.
const SERVER_KEYS: &str = "threads = 1";

/// A window is this fraction of a run, however long the run takes.
const WINDOWS_PER_RUN: u64 = 5;
const WINDOWS_PUBLISHED_MIN: usize = 3;
const DELAY_SECONDS: u64 = 1;

const TARGET: Bounds = Bounds { mean_ms: 2.0, p99_999_ms: 50.0 };
const HARD_LIMIT: Bounds = Bounds { mean_ms: 10.0, p99_999_ms: 150.0 };
/// Under the usual limit of 1,024 open files.
const CONNECTIONS_MAX: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Case {
    /// `lean` traffic
    Lean,
    /// `many` traffic
    Many,
    /// `lean`, with an idempotency key on each request
    Keys,
    /// `lean`, with a second sink that never answers
    Stalled,
    /// No server: the bytes of `lean`, appended and synced at its pace
    Control,
}

struct Bounds {
    mean_ms: f64,
    p99_999_ms: f64,
}

/// One case's load.
struct Load<'a> {
    case: Case,
    dataset: &'a Dataset,
    /// How often each body is sent.
    passes: u64,
    rate: u64,
}

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let mut capacities = HashMap::new();
    for &case in &setup.args.cases {
        let dataset = setup.dataset(if case == Case::Many { Shape::Many } else { Shape::Lean })?;
        let traffic = (dataset.shape.name(), case.flags());
        let capacity = match capacities.get(&traffic) {
            Some(&known) => known,
            None => capacity(setup, &dataset, case)?,
        };
        capacities.insert(traffic, capacity);

        let passes = setup.scaled(REQUESTS_MIN).div_ceil(dataset.requests);
        let load = Load { case, dataset: &dataset, passes, rate: capacity.div_ceil(2) };
        let (requests, rate) = (load.requests(), load.rate);
        let what = format!("Latency, {}: {requests} requests at {rate} a second", case.name());
        eprintln!("{what}, for {} s", requests / rate);
        setup.clear()?;
        let stolen_before = stolen_seconds();
        let and_stolen = |measured: &str| match stolen_seconds().zip(stolen_before) {
            Some((now, before)) => {
                format!("{measured}; the host withheld {:.1} s of CPU", now - before)
            }
            None => measured.to_owned(),
        };
        if case == Case::Control {
            let ms = control::run(&dataset.bodies, requests, rate, &setup.scratch.join("log"))?;
            targets.report(&what, &and_stolen(&describe(&ms)), "", true);
        } else {
            let (measured, is_met) = load.measure(setup).with_context(|| what.clone())?;
            let (target, limit) = (TARGET.describe(), HARD_LIMIT.describe());
            targets.report(
                &what,
                &and_stolen(&measured),
                &format!("{target}; hard limits {limit}"),
                is_met,
            );
        }
    }
    setup.clear()
}

/// How long the cores of a Linux virtual machine have been ready to run, and not been let.
fn stolen_seconds() -> Option<f64> {
    let times = std::fs::read_to_string("/proc/stat").ok()?;
    Some(times.split_whitespace().nth(8)?.parse::<f64>().ok()? / 100.0)
}

/// Requests a second, flat out.
fn capacity(setup: &Setup, dataset: &Dataset, case: Case) -> Result<u64> {
    setup.clear()?;
    let config = bids_config(300, DELAY_SECONDS)?;
    let server = Server::start(&setup.bidtally, &config, SERVER_KEYS, &setup.scratch)?;
    let (requests, more) = (setup.scaled(CAPACITY_REQUESTS), case.flags());
    let flags = format!("--connections {CAPACITY_CONNECTIONS} --requests {requests} {more}");
    // Only requests that succeed count, so a server that sheds some still gives a figure.
    let report = server.addresses.load(&flags, &dataset.bodies)?;
    server.kill()?;
    Ok((report.per_second.requests as u64).max(1))
}

impl Case {
    fn name(self) -> &'static str {
        match self {
            Case::Lean => "`lean`",
            Case::Many => "`many`",
            Case::Keys => "`lean` with idempotency keys",
            Case::Stalled => "`lean` with a stalled sink",
            Case::Control => "the control, which only appends and fsyncs",
        }
    }

    fn flags(self) -> &'static str {
        if self == Case::Keys { "--idempotency-keys" } else { "" }
    }
}

impl Bounds {
    fn hold(&self, ms: &Latency) -> bool {
        ms.mean < self.mean_ms && ms.p99_999 < self.p99_999_ms
    }

    fn describe(&self) -> String {
        format!("mean < {} ms, p99.999 < {} ms", self.mean_ms, self.p99_999_ms)
    }
}

impl Load<'_> {
    fn requests(&self) -> u64 {
        self.passes * self.dataset.requests
    }

    /// Says what was measured, and whether it meets the target.
    fn measure(&self, setup: &Setup) -> Result<(String, bool)> {
        let window_seconds = (self.requests() / self.rate / WINDOWS_PER_RUN).max(1);
        let config = bids_config(window_seconds, DELAY_SECONDS)?;
        let (report, windows) = self.send(setup, &config)?;
        let ms = report.latency_ms.context("no request succeeded")?;
        let mut measured = format!("{}, over {windows} window closes", describe(&ms));
        if let Some(lag) = report.send_lag_ms {
            let (mean, max) = (lag.mean, lag.max);
            measured += &format!("; sent {mean:.2} ms after they were due, at most {max:.1}");
        }
        if report.failed > 0 {
            // The tally cannot know which bodies those were.
            let (failed, cause) = (report.failed, report.first_error.unwrap_or_default());
            measured += &format!("; **{failed} failed** ({cause}), so totals are unchecked");
            return Ok((measured, false));
        }

        // The server was killed, so these totals also show that every reply followed its write.
        Server::start(&setup.bidtally, &config, SERVER_KEYS, &setup.scratch)?.finish()?;
        setup.check(&self.dataset.tally.times(self.passes))?;
        if !HARD_LIMIT.hold(&ms) {
            measured += "; **past a hard limit**";
        }
        // A trial can be over before that many windows are.
        let has_closes = windows >= WINDOWS_PUBLISHED_MIN || setup.args.scale < 100;
        if !has_closes {
            measured += "; **too few windows were published**";
        }
        Ok((measured, TARGET.hold(&ms) && has_closes))
    }

    /// Gives the report, and how many windows were published meanwhile. Kills the server.
    fn send(&self, setup: &Setup, config: &str) -> Result<(Report, usize)> {
        // The kernel accepts its connections, and nobody reads them.
        let silent = TcpListener::bind("127.0.0.1:0")?;
        let sink = if self.case == Case::Stalled { bucket_sink(&silent)? } else { String::new() };
        let config = format!("{config}{sink}");
        let mut serve = server::command(&setup.bidtally, &config, SERVER_KEYS, &setup.scratch)?;
        serve.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_PROXY", "127.0.0.1");
        let server = Server::start_as(&serve, &setup.scratch)?;

        // Each request has a connection through any stall that meets the target. In a longer one
        // it waits for a connection, which counts as latency too.
        let stalled_requests = self.rate as f64 * TARGET.p99_999_ms / 1000.0;
        let connections = stalled_requests.clamp(64.0, CONNECTIONS_MAX) as u64;
        let (rate, requests, more) = (self.rate, self.requests(), self.case.flags());
        let flags =
            format!("--connections {connections} --rate {rate} --requests {requests} {more}");
        let report = server.addresses.load(&flags, &self.dataset.bodies)?;
        let windows = setup.manifests(Rollup::Bids.name())?.len();

        if self.case == Case::Stalled && windows > 0 {
            silent.set_nonblocking(true)?;
            silent.accept().context("the stalled sink was never called")?;
            let due = server.addresses.status("/sinks/stalled/windows_due")?;
            ensure!(due > 0, "the stalled sink lacks no window");
        }
        server.kill()?;
        Ok((report, windows))
    }
}

fn bucket_sink(listener: &TcpListener) -> Result<String> {
    let address = listener.local_addr()?;
    Ok(format!(
        "\n[sinks.stalled]\ntype = 'files'\nurl = 's3://stalled/out'\noptions = {{ \
         endpoint = 'http://{address}', access_key_id = 'none', secret_access_key = 'none' }}\n"
    ))
}

fn describe(ms: &Latency) -> String {
    let Latency { mean, p50, p99, p99_9, p99_999, max } = ms;
    format!(
        "mean {mean:.2} ms, p99.999 {p99_999:.1} ms \
         (p50 {p50:.2}, p99 {p99:.2}, p99.9 {p99_9:.1}, max {max:.1})"
    )
}
