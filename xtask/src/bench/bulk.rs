//! One account's bulk work, and how long another account's decisions take meanwhile.
//!
//! It also measures the memory of events that wait.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::Args;
use crate::project;
use crate::server::{Addresses, Server};
use crate::targets::Targets;

const BACKLOG_EVENTS: u64 = 600_000;
const REQUEST_EVENTS: u64 = 500_000;
const CATALOG_CAMPAIGNS: u64 = 100_000;
const DECISION_MS_MAX: f64 = 20.0;
/// Small enough that each case needs a checkpoint of the books.
const MEMORY_LIMIT_MIB: u64 = 1024;
const WAITING_MEMORY_LIMIT_MIB: u64 = 256;
const SETUP_REQUEST_EVENTS: u64 = 10_000;
const ASK_EVERY: Duration = Duration::from_millis(1);
const SCRAPE_EVERY: Duration = Duration::from_millis(100);
/// Decisions go on after the work, to meet the checkpoint that follows it.
const AFTERMATH: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
pub enum Case {
    /// No bulk work, which shows the machine's own stalls.
    Control,
    Backlog,
    Request,
    Catalog,
}

pub const CASES: [Case; 4] = [Case::Control, Case::Backlog, Case::Request, Case::Catalog];

/// What the other account saw.
#[derive(Default)]
struct Decisions {
    milliseconds: Vec<f64>,
    failed: u64,
}

pub fn run(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let (bidtally, scratch) = (args.bidtally()?, folder.join("scratch"));
    let start = |limit_mib: u64| {
        project::empty_folder(&scratch)?;
        let keys = format!("threads = 1\nmemory_limit = '{limit_mib}MiB'");
        Server::start(&bidtally, &project::example("ledger")?, &keys, &scratch)
    };
    for case in CASES {
        let server = start(MEMORY_LIMIT_MIB)?;
        measure(case, &server.addresses, args.scale, "", targets)?;
        server.terminate()?;
    }
    for (events, campaigns) in [(2_000_000, 1), (1_000_000, 1_000_000)] {
        let [events, campaigns] = [events, campaigns].map(|full| scaled(full, args.scale));
        let server = start(WAITING_MEMORY_LIMIT_MIB)?;
        send_waiting(&server.addresses, events, campaigns)?;
        let peak_mib = server.terminate()?.peak_rss_bytes.div_ceil(1 << 20);
        targets.report(
            &format!("{events} events that wait, for {campaigns} unknown campaigns"),
            &format!("{peak_mib} MiB peak RSS"),
            &format!("≤ {WAITING_MEMORY_LIMIT_MIB} MiB"),
            peak_mib <= WAITING_MEMORY_LIMIT_MIB,
        );
    }
    Ok(())
}

/// Runs one case on new books. `place` ends the name of its row.
pub fn measure(
    case: Case,
    node: &Addresses,
    percent: u64,
    place: &str,
    targets: &mut Targets,
) -> Result<()> {
    let catalog = json!({
        "accounts": {"bulk": {}, "other": {}},
        "campaigns": {"known": {"account": "bulk"}, "other": {"account": "other"}},
    });
    answer(api(node, "POST", "catalog").body(catalog.to_string()))?;
    let Work { what, call, path, pointer, expected } = prepare(case, node, percent)?;
    let is_over = AtomicBool::new(false);
    let (seconds, decisions, gap) = thread::scope(|scope| {
        let asker = scope.spawn(|| keep_deciding(node, &is_over));
        let scraper = scope.spawn(|| longest_gap_between_commits(node, &is_over));
        let start = Instant::now();
        // A large reply is left unread, since parsing it would take the bidder's core.
        let seconds = succeed(call).and_then(|()| {
            wait_for(node, path, pointer, expected).map(|()| start.elapsed().as_secs_f64())
        });
        thread::sleep(AFTERMATH);
        is_over.store(true, Relaxed);
        let decisions = asker.join().expect("asking does not panic");
        anyhow::Ok((seconds?, decisions, scraper.join().expect("scraping does not panic")?))
    })?;

    let Decisions { mut milliseconds, failed } = decisions;
    milliseconds.sort_by(f64::total_cmp);
    let longest = *milliseconds.last().context("no decision was asked for")?;
    let (count, p99) = (milliseconds.len(), milliseconds[milliseconds.len() * 99 / 100]);
    let mut measured = format!(
        "longest {longest:.1} ms, p99 {p99:.1} ms, {failed} of {count} failed; the work took \
         {seconds:.1} s"
    );
    measured.extend(gap.map(|gap| format!("; commits at most {gap:.1} s apart")));
    let (target, is_met) = match case {
        Case::Control => (String::new(), true),
        _ => (format!("≤ {DECISION_MS_MAX} ms"), failed == 0 && longest <= DECISION_MS_MAX),
    };
    targets.report(
        &format!("Another account's `decide`, {what}{place}"),
        &measured,
        &target,
        is_met,
    );
    Ok(())
}

/// A call, and the figure of the API that shows that its work is done.
struct Work {
    what: String,
    call: Call,
    path: &'static str,
    pointer: &'static str,
    expected: u64,
}

fn prepare(case: Case, node: &Addresses, percent: u64) -> Result<Work> {
    let (booked, campaigns) = ("/totals/impressions", "/campaigns");
    let (what, call, (path, pointer, expected)) = match case {
        Case::Control => {
            ("with no bulk work".into(), api(node, "GET", "ledger"), ("ledger", campaigns, 2))
        }
        Case::Backlog => {
            let events = scaled(BACKLOG_EVENTS, percent);
            send_waiting(node, events, 1)?;
            let call = api(node, "PUT", "campaigns/new0").body(r#"{"account": "bulk"}"#);
            let what = format!("while a campaign with {events} waiting events is made");
            (what, call, ("campaigns/new0", booked, events))
        }
        Case::Request => {
            let events = scaled(REQUEST_EVENTS, percent);
            let call = post(node, &impressions(0..events, |_| "known".into()))?;
            let what = format!("during one request of {events} events");
            (what, call, ("campaigns/known", booked, events))
        }
        Case::Catalog => {
            let count = scaled(CATALOG_CAMPAIGNS, percent);
            let settings = r#"{"account":"bulk","pacing":"even","budget":{"daily":"100"}}"#;
            let entries: Vec<_> = (0..count).map(|id| format!(r#""c{id}":{settings}"#)).collect();
            let body = format!(r#"{{"campaigns":{{{}}}}}"#, entries.join(","));
            let what = format!("during a catalog of {count} campaigns");
            (what, api(node, "POST", "catalog").body(body), ("ledger", campaigns, count + 2))
        }
    };
    Ok(Work { what, call, path, pointer, expected })
}

/// Sends events for the unknown campaigns `new0` and up, and checks that they all wait.
fn send_waiting(node: &Addresses, events: u64, campaigns: u64) -> Result<()> {
    for first in (0..events).step_by(SETUP_REQUEST_EVENTS as usize) {
        let auctions = first..events.min(first + SETUP_REQUEST_EVENTS);
        succeed(post(
            node,
            &impressions(auctions, |number| format!("new{}", number % campaigns)),
        )?)?;
    }
    wait_for(node, "ledger", "/events/waiting", events)
}

/// One question at a time, each with a hold.
fn keep_deciding(node: &Addresses, is_over: &AtomicBool) -> Decisions {
    let mut decisions = Decisions::default();
    while !is_over.load(Relaxed) {
        let question = json!({
            "auction": decisions.milliseconds.len(), "hold": true,
            "candidates": [{"campaign": "other", "price": "1"}],
        });
        let call = api(node, "POST", "decide").body(question.to_string());
        let start = Instant::now();
        let is_held = call.send().is_ok_and(|reply| reply.text().contains("\"held\""));
        decisions.milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
        decisions.failed += u64::from(!is_held);
        thread::sleep(ASK_EVERY);
    }
    decisions
}

/// Keeps sending the other account's events, and reading the status, which surveys the books. Gives
/// the longest time for which the stored rollup did not grow. A cluster's status does not show it.
fn longest_gap_between_commits(node: &Addresses, is_over: &AtomicBool) -> Result<Option<f64>> {
    let (mut stored, mut last_growth, mut longest) = (None, Instant::now(), Duration::ZERO);
    for auction in (0..).take_while(|_| !is_over.load(Relaxed)) {
        succeed(post(node, &impressions(auction..auction + 1, |_| "other".into()))?)?;
        let status = answer(api(node, "GET", "status"))?;
        let events = status["rollups"]["spend"]["events"].as_u64();
        let events = events.filter(|_| status["cluster"].is_null());
        longest = longest.max(last_growth.elapsed());
        if events != stored {
            (stored, last_growth) = (events, Instant::now());
        }
        thread::sleep(SCRAPE_EVERY);
    }
    Ok(stored.map(|_| longest.as_secs_f64()))
}

fn wait_for(node: &Addresses, path: &str, pointer: &str, expected: u64) -> Result<()> {
    let start = Instant::now();
    loop {
        let found = answer(api(node, "GET", path))?.pointer(pointer).and_then(Value::as_u64);
        if found == Some(expected) {
            return Ok(());
        }
        let may_come = found < Some(expected) && start.elapsed() < PATIENCE;
        ensure!(may_come, "{pointer} of {path} is {found:?}, and should be {expected}");
        thread::sleep(SCRAPE_EVERY);
    }
}

fn impressions(auctions: Range<u64>, campaign: impl Fn(u64) -> String) -> String {
    let line = |number| {
        let ids = format!(r#""auction":"a{number}","device":"d{number}""#);
        format!(r#"{{"type":"impression","campaign":"{}",{ids},"price":"2"}}"#, campaign(number))
    };
    auctions.map(|number| line(number) + "\n").collect()
}

/// The body is compressed, since the largest would pass `max_body`.
fn post(node: &Addresses, events: &str) -> Result<Call> {
    let mut body = GzEncoder::new(Vec::new(), Compression::fast());
    body.write_all(events.as_bytes())?;
    let call = Call::post(format!("{}/v1/streams/events", node.ingest)).timeout(PATIENCE);
    Ok(call.header("content-encoding", "gzip").body(body.finish()?))
}

fn api(node: &Addresses, method: &str, path: &str) -> Call {
    Call::new(method, format!("{}/v1/{path}", node.api)).timeout(PATIENCE)
}

fn succeed(call: Call) -> Result<()> {
    let reply = call.send()?;
    ensure!(reply.is_success(), "{}", reply.describe());
    Ok(())
}

fn answer(call: Call) -> Result<Value> {
    let reply = call.send()?;
    ensure!(reply.is_success(), "{}", reply.describe());
    reply.json()
}

fn scaled(full: u64, percent: u64) -> u64 {
    (full * percent).div_ceil(100)
}
