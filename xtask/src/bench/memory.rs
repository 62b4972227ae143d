//! Resident memory: per live key on `many`, and of a server with nothing to do.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use bidtally_load::workload::{Rollup, Shape, Tally};

use super::dataset::Dataset;
use super::setup::{Setup, bids_config};
use crate::meter::Usage;
use crate::server::Server;
use crate::targets::Targets;

const MIB: f64 = (1 << 20) as f64;
const BYTES_PER_KEY_MAX: f64 = 64.0;
const IDLE_MIB_MAX: f64 = 30.0;
/// A limit that gives the worker the largest tables that it can have.
const SERVER_KEYS: &str = "threads = 1\nmemory_limit = '8GiB'";
/// So that all keys are in one window.
const WINDOW_SECONDS: u64 = 24 * 3600;
/// Longer than the time between checkpoints.
const IDLE_TIME: Duration = Duration::from_secs(4);

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let (dataset, config) = (setup.dataset(Shape::Many)?, bids_config(WINDOW_SECONDS, 5)?);
    let keys: usize = Rollup::ALL.map(|rollup| dataset.tally.keys(rollup)).iter().sum();
    let mut report = |command: &str, busy: Usage, idle: Usage| {
        let [peak, idle] = [busy, idle].map(|usage| usage.peak_rss_bytes as f64);
        let per_key = (peak - idle) / keys as f64;
        let (peak_mib, idle_mib) = (peak / MIB, idle / MIB);
        targets.report(
            &format!("`{command}`: memory for {keys} keys of `many`"),
            &format!("{per_key:.1} bytes a key ({peak_mib:.0} MiB peak RSS, {idle_mib:.0} idle)"),
            &format!("< {BYTES_PER_KEY_MAX} bytes"),
            per_key < BYTES_PER_KEY_MAX,
        );
    };
    let busy = count(setup, &config, &dataset.records, &dataset.tally)?;
    report("run", busy, count(setup, &config, Path::new("-"), &Tally::default())?);
    report("serve", serve(setup, &config, &dataset)?, idle(setup, &config, SERVER_KEYS)?);

    let idle_mib = idle(setup, &config, "")?.peak_rss_bytes as f64 / MIB;
    let (measured, target) = (format!("{idle_mib:.1} MiB RSS"), format!("< {IDLE_MIB_MAX} MiB"));
    targets.report("`serve`: idle, on all cores", &measured, &target, idle_mib < IDLE_MIB_MAX);
    setup.clear()
}

/// Standard input, `-`, is empty.
fn count(setup: &Setup, config: &str, input: &Path, tally: &Tally) -> Result<Usage> {
    let config = format!("{config}\n[server]\n{SERVER_KEYS}\n");
    let usage = setup.count(Command::new(&setup.bidtally), &config, &[input])?;
    setup.check(tally)?;
    Ok(usage)
}

fn serve(setup: &Setup, config: &str, dataset: &Dataset) -> Result<Usage> {
    setup.clear()?;
    let server = Server::start(&setup.bidtally, config, SERVER_KEYS, &setup.scratch)?;
    let flags = format!("--connections 128 --requests {}", dataset.requests);
    server.addresses.load_all(&flags, &dataset.bodies)?;
    let usage = server.finish()?;
    setup.check(&dataset.tally)?;
    Ok(usage)
}

fn idle(setup: &Setup, config: &str, server_keys: &str) -> Result<Usage> {
    setup.clear()?;
    let server = Server::start(&setup.bidtally, config, server_keys, &setup.scratch)?;
    thread::sleep(IDLE_TIME);
    server.terminate()
}
