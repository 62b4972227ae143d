//! The ledger in `bidtally serve`, from start to exit: its throughput, and the latency of decisions.
//!
//! [`AdTraffic`] states the mix of events. Bodies are plain JSON, and every reply follows an fsync.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;
use bidtally_expr::parse_decimal;
use bidtally_load::Report;
use bidtally_load::workload::{AdTotals, AdTraffic, write_body};
use serde_json::Value;

use super::Args;
use crate::meter::Usage;
use crate::project;
use crate::server::Server;
use crate::targets::Targets;

const CAMPAIGNS: u32 = 10_000;
pub const BATCH_EVENTS: usize = 100;
const MEMORY_LIMIT_MIB: u64 = 2048;
const EVENTS_PER_CPU_SECOND_MIN: f64 = 400_000.0;
const MANY_DEVICES_EVENTS_PER_CPU_SECOND_MIN: f64 = 125_000.0;
const SHARED_THREADS: usize = 4;
const THREAD_SHARE_MAX: f64 = 0.25;
const RESTART_CPU_SECONDS_MAX: f64 = 2.0;

/// The load generator holds a file of bodies in memory, so a long run is sent in parts.
const PART_REQUESTS_MAX: u64 = 20_000;

/// With few devices, the run goes on until most of them have come back.
const EVENTS_MIN: u64 = 8_000_000;

const DECIDE_SECONDS: u64 = 30;
const DECISIONS_PER_SECOND: u64 = 10_000;
const BACKGROUND_REQUESTS_PER_SECOND: u64 = 200;
const CANDIDATES: usize = 10;
const IDLE_QUESTION: &[u8] = br#"{"candidates": [{"campaign": "unknown", "price": "1"}]}"#;

/// A server with the catalog in place, and its traffic.
pub struct Run {
    pub server: Server,
    pub traffic: AdTraffic,
    pub scratch: PathBuf,
}

pub fn throughput(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let percent = args.scale;
    let mut rate_min = EVENTS_PER_CPU_SECOND_MIN;
    for devices in [10_000 * percent, 200_000 * percent] {
        let mut run = Run::start(args, (devices, 1), folder)?;
        run.fill(devices, EVENTS_MIN * percent / 100)?;
        let events = run.traffic.events() as f64;
        let usage = run.finish()?;

        let what = format!("Ledger, {} million devices", devices as f64 / 1e6);
        let rate = events / usage.cpu_seconds;
        let measured = format!("{rate:.0} events per CPU-second, of {:.1} million", events / 1e6);
        targets.report(&what, &measured, &format!("≥ {rate_min:.0}"), rate >= rate_min);
        let peak_mib = usage.peak_rss_bytes.div_ceil(1 << 20);
        let (measured, target) =
            (format!("{peak_mib} MiB peak RSS"), format!("≤ {MEMORY_LIMIT_MIB} MiB"));
        targets.report(&what, &measured, &target, peak_mib <= MEMORY_LIMIT_MIB);
        rate_min = MANY_DEVICES_EVENTS_PER_CPU_SECOND_MIN;
    }
    Ok(())
}

/// The same events on several threads, and then a start after a kill.
pub fn shards(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let devices = 10_000 * args.scale;
    let mut run = Run::start(args, (devices, SHARED_THREADS), folder)?;
    run.fill(devices, EVENTS_MIN * args.scale / 100)?;
    let (share, events) = (run.server.busiest_thread_share()?, run.traffic.events() as f64);
    let rate = events / run.server.cpu_seconds()?;
    targets.report(
        &format!("Ledger on {SHARED_THREADS} threads, the busiest one's share of the CPU time"),
        &format!("{:.0}%, at {rate:.0} events per CPU-second", 100.0 * share),
        &format!("≤ {:.0}%", 100.0 * THREAD_SHARE_MAX),
        share <= THREAD_SHARE_MAX,
    );

    run.server.kill()?;
    run.server = start_server(args, SHARED_THREADS, &run.scratch)?;
    let seconds = run.server.cpu_seconds()?;
    run.finish()?;
    targets.report(
        &format!("A start after `kill -9`, with {:.1} million events booked", events / 1e6),
        &format!("{seconds:.1} CPU-seconds"),
        &format!("≤ {RESTART_CPU_SECONDS_MAX}"),
        seconds <= RESTART_CPU_SECONDS_MAX,
    );
    Ok(())
}

fn start_server(args: &Args, threads: usize, scratch: &Path) -> Result<Server> {
    let keys = format!("threads = {threads}\nmemory_limit = '{MEMORY_LIMIT_MIB}MiB'");
    Server::start(&args.bidtally()?, &project::example("ledger")?, &keys, scratch)
}

pub fn decide(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let percent = args.scale;
    let devices = 10_000 * percent;
    let mut run = Run::start(args, (devices, 1), folder)?;
    // Every device has a history first, or no cap would have anything to look up.
    run.fill(devices, 0)?;

    let seconds = (DECIDE_SECONDS * percent).div_ceil(100);
    let (questions, decisions) = (run.scratch.join("questions"), seconds * DECISIONS_PER_SECOND);
    let mut file = BufWriter::new(File::create(&questions)?);
    for _ in 0..decisions {
        write_body(&mut file, &run.traffic.next_question(CANDIDATES))?;
    }
    file.into_inner()?.sync_all()?;
    let (events, requests) =
        run.write_events(seconds * BACKGROUND_REQUESTS_PER_SECOND, |_| false)?;
    File::open(&events)?.sync_all()?;

    let url = format!("{}/v1/decide", run.server.addresses.api);
    let flags = format!("--connections 64 --rate {DECISIONS_PER_SECOND} --requests {decisions}");
    let report = thread::scope(|scope| {
        let its_flags = format!("--connections 16 --rate {BACKGROUND_REQUESTS_PER_SECOND}");
        let (run, events) = (&run, &events);
        let background = scope.spawn(move || run.send_events(events, requests, &its_flags));
        let report = run.server.addresses.load_all_at(&url, &flags, &questions);
        background.join().expect("sending events does not panic").and(report)
    })?;
    // The same pace with nothing to decide and no events shows the machine's own tail.
    write_body(&mut File::create(&questions)?, IDLE_QUESTION)?;
    let control = run.server.addresses.load_all_at(&url, &flags, &questions)?;
    // Refusing everything would be quick too.
    let reply = Call::post(url).body(run.traffic.next_question(CANDIDATES)).send()?;
    ensure!(reply.text().contains("\"held\""), "no hold was granted: {}", reply.describe());
    run.finish()?;

    let ms = report.latency_ms.context("no decision succeeded")?;
    let events_per_second = BACKGROUND_REQUESTS_PER_SECOND * BATCH_EVENTS as u64;
    let what = format!(
        "`decide` with {CANDIDATES} candidates and a hold, {DECISIONS_PER_SECOND} a second, \
         beside {events_per_second} events a second"
    );
    let idle = control.latency_ms.context("the control had no reply")?;
    let is_met = ms.p99 <= (2.0 * idle.p99).max(1.0);
    let [busy, idle] = [&ms, &idle]
        .map(|ms| format!("p99 {:.2} ms (p50 {:.2}, p99.9 {:.2})", ms.p99, ms.p50, ms.p99_9));
    let measured = format!("{busy}; the control has {idle}");
    targets.report(&what, &measured, "p99 ≤ 1 ms, or twice the control's", is_met);
    Ok(())
}

impl Run {
    fn start(args: &Args, (devices, threads): (u64, usize), folder: &Path) -> Result<Run> {
        let scratch = folder.join("scratch");
        project::empty_folder(&scratch)?;
        let server = start_server(args, threads, &scratch)?;
        Run::on(server, AdTraffic::new(1, CAMPAIGNS, devices), scratch)
    }

    /// Sends at least so many events, and until every device has had an impression.
    fn fill(&mut self, devices: u64, events_min: u64) -> Result<()> {
        let is_done = |it: &AdTraffic| it.devices_reached() == devices && it.events() >= events_min;
        while !is_done(&self.traffic) {
            let (bodies, requests) = self.write_events(PART_REQUESTS_MAX, is_done)?;
            let report = self.send_events(&bodies, requests, "--connections 64")?;
            let (reached, rate) = (self.traffic.devices_reached(), report.per_second.records);
            eprintln!("{reached} of {devices} devices, at {rate:.0} events a second");
        }
        Ok(())
    }

    /// Gives a server the traffic's catalog. Its files must go to `out` in `scratch`.
    pub fn on(server: Server, traffic: AdTraffic, scratch: PathBuf) -> Result<Run> {
        for catalog in traffic.catalogs() {
            let url = format!("{}/v1/catalog", server.addresses.api);
            let reply = Call::post(url).body(catalog).send()?;
            ensure!(reply.is_success(), "the catalog was refused: {}", reply.describe());
        }
        Ok(Run { server, traffic, scratch })
    }

    /// Writes the next events to a file of bodies, and says how many bodies there are.
    pub fn write_events(
        &mut self,
        requests_max: u64,
        is_done: impl Fn(&AdTraffic) -> bool,
    ) -> Result<(PathBuf, u64)> {
        let path = self.scratch.join("events");
        let (mut file, mut requests) = (BufWriter::new(File::create(&path)?), 0);
        while requests < requests_max && !is_done(&self.traffic) {
            let unix_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?;
            write_body(&mut file, &self.traffic.next_batch(BATCH_EVENTS, unix_ms))?;
            requests += 1;
        }
        file.flush()?;
        Ok((path, requests))
    }

    pub fn send_events(&self, bodies: &Path, requests: u64, flags: &str) -> Result<Report> {
        let addresses = &self.server.addresses;
        let url = format!("{}/v1/streams/events", addresses.ingest);
        let flags = format!("{flags} --requests {requests} --retry");
        let report = addresses.load_all_at(&url, &flags, bodies)?;
        ensure!(report.accepted == requests * BATCH_EVENTS as u64, "events were lost:\n{report}");
        Ok(report)
    }

    /// By pages, since reading them counts against the server.
    fn campaigns(&self) -> Result<HashMap<String, Value>> {
        let first = format!("{}/v1/campaigns?limit=1000", self.server.addresses.api);
        let (mut campaigns, mut url) = (HashMap::new(), first.clone());
        loop {
            let page = Call::get(url).send()?.json()?;
            for item in page["campaigns"].as_array().context("the list has no campaigns")? {
                campaigns.insert(item["id"].as_str().unwrap_or_default().to_owned(), item.clone());
            }
            let Some(next) = page["next"].as_str() else { return Ok(campaigns) };
            url = format!("{first}&after={next}");
        }
    }

    /// Checks the books and the spend rollup against the tally, and stops the server.
    fn finish(self) -> Result<Usage> {
        self.check_books()?;
        self.server.addresses.flush()?;
        self.check_spend()?;
        let usage = self.server.terminate()?;
        fs::remove_dir_all(self.scratch)?;
        Ok(usage)
    }

    pub fn check_books(&self) -> Result<()> {
        let campaigns = self.campaigns()?;
        for (index, expected) in self.traffic.tally().iter().enumerate() {
            let id = AdTraffic::campaign_id(index);
            let campaign = campaigns.get(&id).with_context(|| format!("{id} is not listed"))?;
            let is_right = totals_of(&campaign["totals"]).as_ref() == Some(expected);
            ensure!(is_right, "{id} should have {expected:?}, and has {campaign}");
        }
        Ok(())
    }

    /// Of the rollup, which must have been flushed.
    pub fn check_spend(&self) -> Result<()> {
        let expected: u64 = self.traffic.tally().iter().map(|each| each.spend_billionths).sum();
        let published = published_spend(&self.scratch.join("out"))?;
        ensure!(published == expected, "the rollup has {published} billionths, not {expected}");
        Ok(())
    }
}

fn billionths(amount: &str) -> Option<u64> {
    parse_decimal(amount.as_bytes())?.0.try_into().ok()
}

fn totals_of(totals: &Value) -> Option<AdTotals> {
    Some(AdTotals {
        bids: totals["bids"].as_u64()?,
        wins: totals["wins"].as_u64()?,
        impressions: totals["impressions"].as_u64()?,
        clicks: totals["clicks"].as_u64()?,
        conversions: totals["conversions"].as_u64()?,
        actions: totals["actions"].as_u64()?,
        duplicates: totals["duplicates"].as_u64()?,
        media_cost_billionths: billionths(totals["media_cost"].as_str()?)?,
        spend_billionths: billionths(totals["spend"].as_str()?)?,
    })
}

/// The sum of the column `spend` in the CSV files under a folder.
fn published_spend(folder: &Path) -> Result<u64> {
    let mut sum = 0;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            sum += published_spend(&path)?;
        } else if path.extension().is_some_and(|extension| extension == "csv") {
            let text = fs::read_to_string(&path)?;
            let mut rows = text.lines().map(|line| line.split(','));
            let column = rows.next().and_then(|mut names| names.position(|name| name == "spend"));
            let spend: Option<u64> = rows.map(|mut row| billionths(row.nth(column?)?)).sum();
            sum += spend.with_context(|| format!("{} has no readable spend", path.display()))?;
        }
    }
    Ok(sum)
}
