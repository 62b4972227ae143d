//! Reply times of `serve` at half of its capacity, with each request timed from when it was due.

mod control;
mod pinning;
mod traffic;

use std::collections::HashMap;
use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use bidtally_load::{Latency, Report};
use tempfile::TempDir;

use super::setup::Setup;
use crate::server;
use crate::server::Server;
use crate::targets::Targets;
use pinning::load_apart;
use traffic::Traffic;

const REQUESTS_MIN: u64 = 3_000_000;
/// Enough to span several checkpoints.
const CAPACITY_REQUESTS: u64 = 250_000;
const CAPACITY_CONNECTIONS: u64 = 256;
/// The load generator needs the other core.
const SERVER_KEYS: &str = "threads = 1";

/// A window is this fraction of a run, however long the run takes.
const WINDOWS_PER_RUN: u64 = 5;
const WINDOWS_PUBLISHED_MIN: usize = 3;

const TARGET: Bounds = Bounds { mean_ms: 2.0, p99_ms: 10.0, p99_999_ms: 150.0 };
const TARGET_ON_TMPFS: Bounds = Bounds { p99_999_ms: 15.0, ..TARGET };
/// Each request has a connection through a stall this long. In a longer one it waits for a
/// connection, which counts as latency too.
const STALL_SECONDS: f64 = 0.05;
/// Under the usual limit of 1,024 open files.
const CONNECTIONS_MAX: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Case {
    /// `lean` traffic
    Lean,
    /// `many` traffic
    Many,
    /// `auctions` traffic
    Auctions,
    /// `lean`, with an idempotency key on each request
    Keys,
    /// `lean`, with a second sink that never answers
    Stalled,
    /// No server: the bytes of `lean`, appended and synced at its pace
    Control,
}

struct Bounds {
    mean_ms: f64,
    p99_ms: f64,
    p99_999_ms: f64,
}

/// One case's load.
struct Load<'a> {
    case: Case,
    traffic: &'a Traffic,
    /// How often each body is sent.
    passes: u64,
    rate: u64,
}

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let mut capacities = HashMap::new();
    for &case in &setup.args.cases {
        let traffic = Traffic::of(case, setup)?;
        let sent = (traffic.bodies().to_owned(), case.flags());
        let capacity = match capacities.get(&sent) {
            Some(&known) => known,
            None => capacity(setup, &traffic, case)?,
        };
        capacities.insert(sent, capacity);

        let passes = setup.scaled(REQUESTS_MIN).div_ceil(traffic.requests().count);
        let load = Load { case, traffic: &traffic, passes, rate: capacity.div_ceil(2) };
        for _ in 0..setup.args.rounds {
            load.report(setup, targets)?;
        }
    }
    setup.clear()
}

/// An empty data folder, and the keys of `[server]` that name it.
fn data_folder(setup: &Setup) -> Result<(TempDir, String)> {
    setup.clear()?;
    let parent = setup.args.tmpfs.as_ref().unwrap_or(&setup.scratch);
    let folder = tempfile::tempdir_in(std::path::absolute(parent)?)?;
    let keys = format!("{SERVER_KEYS}\ndata_dir = {:?}", folder.path().join("data"));
    Ok((folder, keys))
}

/// How long the cores of a Linux virtual machine have been ready to run, and not been let.
fn stolen_seconds() -> Option<f64> {
    let times = std::fs::read_to_string("/proc/stat").ok()?;
    Some(times.split_whitespace().nth(8)?.parse::<f64>().ok()? / 100.0)
}

/// Requests a second, flat out.
fn capacity(setup: &Setup, traffic: &Traffic, case: Case) -> Result<u64> {
    let (_folder, keys) = data_folder(setup)?;
    let server = Server::start(&setup.bidtally, &traffic.config(300)?, &keys, &setup.scratch)?;
    let (requests, more) = (setup.scaled(CAPACITY_REQUESTS), case.flags());
    let flags = format!("--connections {CAPACITY_CONNECTIONS} --requests {requests} {more}");
    // Only requests that succeed count, so a server that sheds some still gives a figure.
    let report = load_apart(&server, &server.addresses.load_command(&flags, traffic.bodies()))?;
    server.kill()?;
    Ok((report.per_second.requests as u64).max(1))
}

impl Case {
    fn name(self) -> &'static str {
        match self {
            Case::Lean => "`lean`",
            Case::Many => "`many`",
            Case::Auctions => "`auctions`",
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
        ms.mean < self.mean_ms && ms.p99 < self.p99_ms && ms.p99_999 < self.p99_999_ms
    }

    fn describe(&self) -> String {
        let Self { mean_ms, p99_ms, p99_999_ms } = self;
        format!("mean < {mean_ms} ms, p99 < {p99_ms} ms, p99.999 < {p99_999_ms} ms")
    }
}

impl Load<'_> {
    fn requests(&self) -> u64 {
        self.passes * self.traffic.requests().count
    }

    /// Runs it once.
    fn report(&self, setup: &Setup, targets: &mut Targets) -> Result<()> {
        let (requests, rate) = (self.requests(), self.rate);
        let what = format!("Latency, {}: {requests} requests at {rate} a second", self.case.name());
        eprintln!("{what}, for {} s", requests / rate);
        let (folder, keys) = data_folder(setup)?;
        let target = if setup.args.tmpfs.is_some() { TARGET_ON_TMPFS } else { TARGET };
        let stolen_before = stolen_seconds();
        let (mut measured, target, is_met) = if self.case == Case::Control {
            let log = folder.path().join("log");
            let ms = control::run(self.traffic.bodies(), requests, rate, &log)?;
            (describe(&ms), String::new(), true)
        } else {
            let (measured, is_met) =
                self.measure(setup, &keys, &target).with_context(|| what.clone())?;
            (measured, target.describe(), is_met)
        };
        if let Some((now, before)) = stolen_seconds().zip(stolen_before) {
            measured += &format!("; the host withheld {:.1} s of CPU", now - before);
        }
        eprintln!("{measured}");
        targets.report(&what, &measured, &target, is_met);
        Ok(())
    }

    /// Says what was measured, and whether it meets the target.
    fn measure(&self, setup: &Setup, keys: &str, target: &Bounds) -> Result<(String, bool)> {
        let window_seconds = (self.requests() / self.rate / WINDOWS_PER_RUN).max(1);
        let config = self.traffic.config(window_seconds)?;
        let (report, windows, causes) = self.send(setup, &config, keys)?;
        let ms = report.latency_ms.context("no request succeeded")?;
        let mut measured = format!("{}, over {windows} window closes", describe(&ms));
        if let Some(lag) = report.send_lag_ms {
            let (mean, max) = (lag.mean, lag.max);
            measured += &format!("; sent {mean:.2} ms after they were due, at most {max:.1}");
        }
        measured += &format!("; replies over 10 ms: {causes}");
        if report.failed > 0 {
            // The tally cannot know which bodies those were.
            let (failed, cause) = (report.failed, report.first_error.unwrap_or_default());
            measured += &format!("; **{failed} failed** ({cause}), so totals are unchecked");
            return Ok((measured, false));
        }

        // The server was killed, so these totals also show that every reply followed its write.
        Server::start(&setup.bidtally, &config, keys, &setup.scratch)?.finish()?;
        self.traffic.check(setup, self.passes)?;
        // A trial can be over before that many windows are.
        let has_closes = windows >= WINDOWS_PUBLISHED_MIN || setup.args.scale < 100;
        if !has_closes {
            measured += "; **too few windows were published**";
        }
        Ok((measured, target.hold(&ms) && has_closes))
    }

    /// Gives the report, how many windows were published meanwhile, and the causes of slow
    /// replies. Kills the server.
    fn send(&self, setup: &Setup, config: &str, keys: &str) -> Result<(Report, usize, String)> {
        // The kernel accepts its connections, and nobody reads them.
        let silent = TcpListener::bind("127.0.0.1:0")?;
        let sink = if self.case == Case::Stalled { bucket_sink(&silent)? } else { String::new() };
        let config = format!("{config}{sink}");
        let mut serve = server::command(&setup.bidtally, &config, keys, &setup.scratch)?;
        serve.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_PROXY", "127.0.0.1");
        let server = Server::start_as(&serve, &setup.scratch)?;

        let connections = (self.rate as f64 * STALL_SECONDS).clamp(64.0, CONNECTIONS_MAX) as u64;
        let (rate, requests, more) = (self.rate, self.requests(), self.case.flags());
        let flags =
            format!("--connections {connections} --rate {rate} --requests {requests} {more}");
        let report =
            load_apart(&server, &server.addresses.load_command(&flags, self.traffic.bodies()))?;
        let windows = setup.manifests(self.traffic.rollup())?.len();
        let causes = slow_replies(&server)?;

        if self.case == Case::Stalled && windows > 0 {
            silent.set_nonblocking(true)?;
            silent.accept().context("the stalled sink was never called")?;
            let due = server.addresses.status("/sinks/stalled/windows_due")?;
            ensure!(due > 0, "the stalled sink lacks no window");
        }
        server.kill()?;
        Ok((report, windows, causes))
    }
}

/// What the server says that its slow replies waited for.
fn slow_replies(server: &Server) -> Result<String> {
    let status = server.addresses.whole_status()?;
    let causes = status["slow_replies"].as_object().into_iter().flatten();
    let describe = |(cause, slow): (&String, &serde_json::Value)| {
        let count = slow["count"].as_u64().filter(|&count| count > 0)?;
        Some(format!("{count} {cause} (up to {:.0} ms)", slow["longest_seconds"].as_f64()? * 1e3))
    };
    let causes: Vec<_> = causes.filter_map(describe).collect();
    Ok(if causes.is_empty() { "none".into() } else { causes.join(", ") })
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
