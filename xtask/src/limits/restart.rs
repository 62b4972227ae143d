//! The time from starting a server that was killed at full load until it is ready.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bidtally_load::workload::Shape;

use super::Bench;
use crate::bench::dataset::Dataset;
use crate::server::Addresses;
use crate::{project, server};

/// They fall at different points between two cuts.
const KILL_AFTER_MS: [u64; 5] = [6000, 6600, 7200, 7800, 8400];

/// Dropping it sends SIGKILL.
struct Doomed(Child);

impl Drop for Doomed {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn run(bench: &mut Bench) -> Result<()> {
    for shape in [Shape::Lean, Shape::Many] {
        let bodies = Dataset::prepare(shape, 50_000, &bench.folder)?.bodies;
        let scratch = bench.fresh("scratch")?;
        let mut serve = server::command(&bench.bidtally, &project::bids_config()?, "", &scratch)?;
        let mut running = start(bench, &mut serve)?;
        let mut slowest = Duration::ZERO;
        for kill_after_ms in KILL_AFTER_MS {
            let flags = "--for 60s --connections 256 --idempotency-keys";
            let load =
                Doomed(running.1.load_command(flags, &bodies).stdout(Stdio::null()).spawn()?);
            thread::sleep(Duration::from_millis(kill_after_ms));
            drop((running, load));
            let killed = Instant::now();
            running = start(bench, &mut serve)?;
            slowest = slowest.max(killed.elapsed());
        }
        let what = format!("Restart after `kill -9` at full `{shape}` load, slowest of 5");
        let measured = format!("{:.1} s", slowest.as_secs_f64());
        bench.report(&what, &measured, "< 5 s", slowest < Duration::from_secs(5));
    }
    Ok(())
}

fn start(bench: &Bench, serve: &mut Command) -> Result<(Doomed, Addresses)> {
    let mut server = Doomed(serve.stdout(Stdio::piped()).spawn()?);
    let mut ready = String::new();
    BufReader::new(server.0.stdout.take().context("no output")?).read_line(&mut ready)?;
    Ok((server, Addresses::parse(&bench.bidtally, &ready)?))
}
