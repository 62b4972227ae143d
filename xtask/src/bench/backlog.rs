//! How fast a backlog of small windows drains into a folder, and how late live windows are meanwhile.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;

use super::setup::{Setup, median};
use crate::server::Server;
use crate::targets::Targets;

const WINDOWS_PER_SECOND_MIN: f64 = 2000.0;
const LATE_SECONDS_MAX: f64 = 5.0;
const ROLLUPS: u64 = 200;
/// Each falls in another window of every rollup.
const LATE_RECORDS: u64 = 250;
const POLL: Duration = Duration::from_millis(100);
const DRAIN_WAIT: Duration = Duration::from_secs(1800);

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let (records, rounds) = (setup.scaled(LATE_RECORDS), setup.args.rounds);
    let (mut rates, mut latest) = (Vec::new(), 0.0_f64);
    for round in 1..=rounds {
        let (seconds, late) = measure(setup, records)?;
        let rate = (records * ROLLUPS) as f64 / seconds;
        eprintln!("backlog, round {round} of {rounds}: {rate:.0} a second, {late:.2} s late");
        rates.push(rate);
        latest = latest.max(late);
    }
    let (rate, windows) = (median(rates), records * ROLLUPS);
    targets.report(
        &format!("A backlog of {windows} windows of one row, into a folder"),
        &format!("{rate:.0} a second"),
        &format!("≥ {WINDOWS_PER_SECOND_MIN}"),
        rate >= WINDOWS_PER_SECOND_MIN,
    );
    targets.report(
        "A live window meanwhile, from its end until its manifest is in place",
        &format!("{latest:.2} s at worst"),
        &format!("≤ {LATE_SECONDS_MAX} s"),
        latest <= LATE_SECONDS_MAX,
    );
    Ok(())
}

/// The seconds that the backlog took, and those by which the latest live window was late.
fn measure(setup: &Setup, records: u64) -> Result<(f64, f64)> {
    setup.clear()?;
    let mut plan = String::from(
        "sinks.out = { type = 'files', url = 'out' }
         streams.late = { time = 'ts', keep = 'forever', fields = { ts = 'time', site = 'string' } }
         streams.live.fields = { site = 'string' }
         rollups.live = { stream = 'live', keys = ['site'], window = '1s', delay = '0s' }\n",
    );
    for rollup in 0..ROLLUPS {
        writeln!(plan, "rollups.r{rollup} = {{ stream = 'late', keys = ['site'] }}")?;
    }
    let server = Server::start(&setup.bidtally, &plan, "threads = 1", &setup.scratch)?;
    let record = |index| format!("{{\"ts\": {}, \"site\": \"a\"}}\n", 1_700_000_000 + index * 300);
    let body: String = (0..records).map(record).collect();
    let reply =
        Call::post(format!("{}/v1/streams/late", server.addresses.ingest)).body(body).send()?;
    ensure!(reply.is_success(), "the records were refused: {}", reply.describe());

    let (start, out) = (Instant::now(), setup.scratch.join("out"));
    let (mut next_end, mut latest) = (SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 1, 0.0_f64);
    loop {
        thread::sleep(POLL);
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        latest = latest.max(now - next_end as f64);
        while out.join(live_manifest(next_end - 1)?).exists() {
            next_end += 1;
        }
        let status = |name| server.addresses.status(&format!("/sinks/out/{name}"));
        if status("writes")? >= records * ROLLUPS && status("windows_due")? == 0 {
            break;
        }
        ensure!(start.elapsed() < DRAIN_WAIT, "the backlog has not drained after {DRAIN_WAIT:?}");
    }
    let seconds = start.elapsed().as_secs_f64();
    server.terminate()?;
    for rollup in 0..ROLLUPS {
        let files = files_in(&out.join(format!("r{rollup}")))?;
        ensure!(files.len() as u64 == records, "r{rollup} has {} files of {records}", files.len());
        for file in files {
            ensure!(fs::read_to_string(&file)?.ends_with(",a,1\n"), "{} is wrong", file.display());
        }
    }
    setup.clear()?;
    Ok((seconds, latest))
}

/// The clock closes a window each second, whether or not it has rows.
fn live_manifest(start_second: u64) -> Result<String> {
    let start = bidtally_expr::format_time(i64::try_from(start_second)? * 1_000_000_000);
    let (date, stamp) = (&start[..10], start.replace(['-', ':'], ""));
    Ok(format!("_manifests/live/date={date}/{stamp}-p000.json"))
}

/// The files in the dated folders of a folder, which may be missing.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for date in fs::read_dir(folder).into_iter().flatten() {
        for file in fs::read_dir(date?.path()).context("cannot list a date's folder")? {
            files.push(file?.path());
        }
    }
    Ok(files)
}
