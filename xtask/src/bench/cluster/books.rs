//! The sharded ledger: the cost of booking, its lag, `decide` from afar, and a handover.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;
use bidtally_load::workload::{AdTraffic, write_body};
use serde_json::{Value, json};

use super::rig::{PARTITIONS, Servers, flush, wait_until, wait_until_serving};
use super::{FOR_SIZING, median};
use crate::bench::ledger::{BATCH_EVENTS, Run};
use crate::project;
use crate::server::Server;
use crate::targets::Targets;

const CAMPAIGNS: u32 = 1000;
const DEVICES: u64 = 250_000;
const REQUESTS: u64 = 20_000;
const LAG_PROBES: u64 = 15;
const DECISIONS_PER_SECOND: u64 = 500;
const DECISIONS: u64 = 2500;
const ASK_EVERY: Duration = Duration::from_millis(20);

pub fn run(servers: &Servers, percent: u64, targets: &mut Targets) -> Result<()> {
    let rig = servers.new_cluster(&project::example("ledger")?)?;
    let (leaver, edge) = (rig.start("leaver", "merger")?, rig.start("edge", "edge")?);
    wait_until_serving(&leaver, "leaver", 2 * PARTITIONS)?;
    flush(&edge)?;
    let traffic = AdTraffic::new(1, CAMPAIGNS, DEVICES * percent / 100);
    let mut run = Run::on(edge, traffic, servers.scratch.clone())?;

    let (bodies, requests) = run.write_events(REQUESTS * percent / 100, |_| false)?;
    let million_events = (requests * BATCH_EVENTS as u64) as f64 / 1e6;
    let before = [leaver.cpu_seconds()?, run.server.cpu_seconds()?];
    run.send_events(&bodies, requests, "--connections 64")?;
    flush(&run.server)?;
    let merger = (leaver.cpu_seconds()? - before[0]) / million_events;
    let edge = (run.server.cpu_seconds()? - before[1]) / million_events;
    let measured = format!("{merger:.1} CPU-seconds per million, and their edge {edge:.1}");
    targets.report(
        &format!("A merger, on {million_events} million ad events"),
        &measured,
        FOR_SIZING,
        true,
    );

    report_lag(&run.server, (LAG_PROBES * percent).div_ceil(100), targets)?;
    report_latency(&mut run, &leaver, (DECISIONS * percent).div_ceil(100), targets)?;

    let heir = rig.start("heir", "merger")?;
    wait_until_serving(&heir, "heir", PARTITIONS)?;
    let owned = wait_until_serving(&leaver, "leaver", PARTITIONS)?;
    let shards = owned.iter().filter(|name| name.starts_with("ledger")).count();
    // So that there is something to save.
    let (bodies, requests) = run.write_events(REQUESTS * percent / 2000, |_| false)?;
    run.send_events(&bodies, requests, "--connections 4")?;
    let (seconds, gap) = while_deciding(&run.server, || {
        leaver.terminate()?;
        wait_until_serving(&heir, "heir", 2 * PARTITIONS).map(drop)
    })?;
    let what = format!("A planned handover of {shards} ledger shards of {PARTITIONS}");
    let measured = format!("{seconds:.1} s; `decide` was unavailable for {gap:.1} s");
    targets.report(&what, &measured, FOR_SIZING, true);

    flush(&run.server)?;
    run.check_books()?;
    run.check_spend()
}

/// From an event's acknowledgement until a read through the edge shows it, with no other traffic.
fn report_lag(edge: &Server, probes: u64, targets: &mut Targets) -> Result<()> {
    let campaign = format!("{}/v1/campaigns/probe", edge.addresses.api);
    answer(&Call::new("PUT", &campaign).body(r#"{"account": "a0"}"#))?;
    let mut lags = Vec::new();
    for count in 1..=probes {
        // Otherwise each would come just after one of the edge's rounds.
        thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
        let bid = json!({"type": "bid", "campaign": "probe", "auction": count, "price": "1"});
        let events = format!("{}/v1/streams/events", edge.addresses.ingest);
        answer(&Call::post(events).body(bid.to_string()))?;
        let start = Instant::now();
        wait_until("a bid is booked", || {
            Ok(answer(&Call::get(&campaign))?["totals"]["bids"] == count)
        })?;
        lags.push(start.elapsed().as_secs_f64());
    }
    let longest = lags.iter().copied().fold(0.0, f64::max);
    let measured = format!("median {:.2} s, longest {longest:.2} s, of {probes}", median(lags));
    targets.report("From acknowledgement to the books", &measured, FOR_SIZING, true);
    Ok(())
}

fn report_latency(
    run: &mut Run,
    owner: &Server,
    decisions: u64,
    targets: &mut Targets,
) -> Result<()> {
    for (candidates, what) in [(1, "1 candidate"), (10, "10 candidates")] {
        let mut ask = |node: Option<&Server>| {
            let questions = run.scratch.join("questions");
            let mut file = File::create(&questions)?;
            for _ in 0..decisions {
                write_body(&mut file, &run.traffic.next_question(candidates))?;
            }
            let addresses = &node.unwrap_or(&run.server).addresses;
            let url = format!("{}/v1/decide", addresses.api);
            let flags =
                format!("--connections 16 --rate {DECISIONS_PER_SECOND} --requests {decisions}");
            let ms = addresses.load_all_at(&url, &flags, &questions)?.latency_ms;
            let ms = ms.context("no decision succeeded")?;
            // Refusing everything would be quick too.
            wait_until("a hold is granted", || {
                let reply = answer(&Call::post(&url).body(run.traffic.next_question(candidates)))?;
                Ok(reply.to_string().contains("\"held\""))
            })?;
            anyhow::Ok(format!("p50 {:.2} ms, p99 {:.2} ms", ms.p50, ms.p99))
        };
        let measured =
            format!("{} through an edge; {} at the owner", ask(None)?, ask(Some(owner))?);
        let what = format!("`decide` with {what} and a hold, {DECISIONS_PER_SECOND} a second");
        targets.report(&what, &measured, FOR_SIZING, true);
    }
    Ok(())
}

/// How long `change` took, and the longest time between two answers that covered every account.
fn while_deciding(edge: &Server, change: impl FnOnce() -> Result<()>) -> Result<(f64, f64)> {
    let candidate = |index| json!({"campaign": AdTraffic::campaign_id(index), "price": "1"});
    let candidates: Vec<_> = (0..CAMPAIGNS as usize).step_by(10).map(candidate).collect();
    let question = json!({"candidates": candidates}).to_string();
    let call = Call::post(format!("{}/v1/decide", edge.addresses.api)).body(question);
    let is_whole = || answer(&call).is_ok_and(|it| !it.to_string().contains("unavailable"));
    wait_until("every shard decides", || Ok(is_whole()))?;
    let is_changed = AtomicBool::new(false);
    thread::scope(|scope| {
        let asker = scope.spawn(|| {
            let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
            loop {
                let is_last = is_changed.load(Relaxed);
                wait_until("every shard decides again", || Ok(is_whole()))?;
                (longest, last) = (longest.max(last.elapsed()), Instant::now());
                if is_last {
                    return anyhow::Ok(longest.as_secs_f64());
                }
                thread::sleep(ASK_EVERY);
            }
        });
        let start = Instant::now();
        let seconds = change().map(|()| start.elapsed().as_secs_f64());
        is_changed.store(true, Relaxed);
        let gap = asker.join().expect("asking does not panic");
        Ok((seconds?, gap?))
    })
}

fn answer(call: &Call) -> Result<Value> {
    let reply = call.send()?;
    ensure!(reply.is_success(), "{}", reply.describe());
    reply.json()
}
