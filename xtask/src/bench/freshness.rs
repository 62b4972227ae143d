//! How long after its `delay` a large window is on disk, with load arriving up to its end.

use std::fs;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::{Rollup, Shape};

use super::dataset::Dataset;
use super::setup::{Manifest, Setup, bids_config, median};
use crate::server::Server;
use crate::targets::Targets;

const SECONDS_MAX: f64 = 5.0;
const WINDOW_SECONDS: u64 = 20;
const WINDOW_SECONDS_MIN: u64 = 4;
/// The config's default.
const DELAY_SECONDS: u64 = 5;
/// The load lasts as long as a window, and starts and ends this much later. It sends every body
/// twice, so the window has every key long before its end.
const LOAD_OFFSET: Duration = Duration::from_millis(250);
const PASSES: u64 = 2;
const POLL: Duration = Duration::from_millis(10);
const PUBLISH_WAIT: Duration = Duration::from_secs(120);

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let (dataset, rounds) = (setup.dataset(Shape::Many)?, setup.args.rounds);
    let mut times = Vec::new();
    for round in 1..=rounds {
        let seconds = measure(setup, &dataset)?;
        eprintln!("freshness, round {round} of {rounds}: {seconds:.2} s");
        times.push(seconds);
    }
    let keys: usize = Rollup::ALL.map(|rollup| dataset.tally.keys(rollup)).iter().sum();
    let slowest = times.iter().copied().fold(f64::MIN, f64::max);
    targets.report(
        &format!("A window of {keys} keys, from its end plus `delay` until it is on disk"),
        &format!("{slowest:.2} s at worst, of {rounds} (median {:.2})", median(times)),
        &format!("≤ {SECONDS_MAX} s"),
        slowest <= SECONDS_MAX,
    );
    Ok(())
}

fn measure(setup: &Setup, dataset: &Dataset) -> Result<f64> {
    setup.clear()?;
    let window_seconds = setup.scaled(WINDOW_SECONDS).max(WINDOW_SECONDS_MIN);
    let config = bids_config(window_seconds, DELAY_SECONDS)?;
    let server = Server::start(&setup.bidtally, &config, "threads = 1", &setup.scratch)?;

    let next_window = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / window_seconds + 1;
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs(next_window * window_seconds);
    let due = start + Duration::from_secs(window_seconds + DELAY_SECONDS);
    thread::sleep((start + LOAD_OFFSET).duration_since(SystemTime::now()).unwrap_or_default());

    let requests = PASSES * dataset.requests;
    let rate = requests as f64 / window_seconds as f64;
    let flags = format!("--connections 128 --rate {rate} --requests {requests}");
    let (report, published) = thread::scope(|scope| {
        let load = scope.spawn(|| server.addresses.load_all(&flags, &dataset.bodies));
        let published = first_window(setup, due);
        (load.join().expect("sending the load does not panic"), published)
    });
    let (report, (published_at, manifests)) = (report?, published?);

    for (rollup, manifest) in Rollup::ALL.into_iter().zip(manifests) {
        let file = manifest.file.context("a manifest has rows and no file")?;
        let text = fs::read(setup.scratch.join("out").join(&file))?;
        let rows = text.iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1);
        let (keys, claimed) = (dataset.tally.keys(rollup), manifest.rows);
        ensure!(
            rows == keys && claimed == keys,
            "{file} has {rows} rows, and {claimed} by its manifest, not {keys}. The load was:\n\
             {report}"
        );
    }
    server.finish()?;
    setup.check(&dataset.tally.times(PASSES))?;
    let late = published_at.duration_since(due).context("it was published before its delay")?;
    Ok(late.as_secs_f64())
}

/// Waits until each rollup has published a window with rows, and says when that was.
fn first_window(setup: &Setup, due: SystemTime) -> Result<(SystemTime, Vec<Manifest>)> {
    loop {
        let mut firsts = Vec::new();
        for rollup in Rollup::ALL {
            firsts.extend(setup.manifests(rollup.name())?.into_iter().next());
        }
        let now = SystemTime::now();
        if firsts.len() == Rollup::ALL.len() {
            return Ok((now, firsts));
        }
        ensure!(now < due + PUBLISH_WAIT, "the window is not on disk after {PUBLISH_WAIT:?}");
        thread::sleep(POLL);
    }
}
