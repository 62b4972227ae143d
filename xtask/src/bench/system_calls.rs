//! System calls per request of `serve` and the floor, counted by strace in a run that is not timed.
//!
//! Tracing slows a server down, so more requests share each poll and each fsync than do without it.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::Args;
use super::contenders::{floor, load_flags, serve};
use super::dataset::Dataset;
use crate::meter::Metered;
use crate::project;
use crate::server::{self, Addresses};
use crate::targets::Targets;

const REQUESTS_MAX: u64 = 20_000;
const SUMMARY: &str = "strace.txt";
const SUMMARY_WAIT: Duration = Duration::from_secs(30);

/// There is no target, so a machine that cannot trace gets a note and no failure.
pub fn report(args: &Args, dataset: &Dataset, scratch: &Path, targets: &mut Targets) {
    let measured = count_both(args, dataset, scratch).unwrap_or_else(|error| {
        eprintln!("note: system calls were not counted: {error:#}");
        "not counted".into()
    });
    let what = "System calls per `lean` request under strace, `serve` and the floor";
    targets.report(what, &measured, "", true);
}

fn count_both(args: &Args, dataset: &Dataset, scratch: &Path) -> Result<String> {
    ensure!(project::succeeds(Command::new("strace").arg("-V")), "strace is not installed");
    let (bidtally, requests) = (args.bidtally()?, dataset.requests.min(REQUESTS_MAX));
    let load =
        |addresses: Addresses| addresses.load_all(&load_flags(requests), &dataset.bodies).map(drop);

    project::empty_folder(scratch)?;
    let serve = server::command(&bidtally, &project::bids_config()?, serve::SERVER_KEYS, scratch)?;
    let of_serve = count(&serve, scratch, |process| {
        load(Addresses::parse(&bidtally, &process.line_after("bidtally: ready ")?)?)
    })?;
    project::empty_folder(scratch)?;
    let of_floor = count(&Command::new(args.floor()?), scratch, |process| {
        load(floor::addresses(&bidtally, process)?)
    })?;
    fs::remove_dir_all(scratch)?;
    Ok(format!("{:.2} and {:.2}", of_serve / requests as f64, of_floor / requests as f64))
}

/// The calls of all of a server's threads, from start to exit.
fn count(
    server: &Command,
    scratch: &Path,
    drive: impl FnOnce(&mut Metered) -> Result<()>,
) -> Result<f64> {
    let mut strace = Command::new("strace");
    // With -D the server keeps the process id, and so gets the meter's SIGTERM itself.
    strace.args(["-D", "-f", "-c", "-o", SUMMARY]);
    strace.arg(server.get_program()).args(server.get_args());
    let mut process = Metered::start(&strace, scratch)?;
    drive(&mut process)?;
    process.terminate()?;
    let start = Instant::now();
    loop {
        let summary = fs::read_to_string(scratch.join(SUMMARY))?;
        if let Some(total) = summary.lines().find(|line| line.ends_with(" total")) {
            // The columns before it are a share, seconds, and microseconds per call.
            let calls = total.split_whitespace().nth(3).and_then(|calls| calls.parse().ok());
            return calls.with_context(|| format!("cannot read strace's {total:?}"));
        }
        ensure!(start.elapsed() < SUMMARY_WAIT, "strace wrote no summary");
        thread::sleep(Duration::from_millis(10));
    }
}
