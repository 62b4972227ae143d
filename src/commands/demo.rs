//! `bidtally demo`: serves a built-in config, sends it traffic, and checks what is published.

mod bidder;

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use bidtally_client::http::Call;
use bidtally_load::workload::{Generator, Request, Shape, Tally};
use bidtally_load::{Options, Report, Source};
use bidtally_plan::{format_duration, parse_duration};

use super::catalog::load_catalog;
use super::serve::on_signal;
use super::service::Service;
use super::{load_config, log};
use bidder::{Bidder, send};

const EXAMPLE: &str = include_str!("../../examples/bids.toml");
const LEDGER_EXAMPLE: &str = include_str!("../../examples/ledger.toml");
const REQUESTS_PER_SECOND: f64 = 50.0;
/// Sent in turn, and then again from the first.
const DISTINCT_REQUESTS: usize = 1000;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const AUCTIONS_PER_LOOK: usize = 5;
const SAY_SPEND_EVERY: Duration = Duration::from_secs(5);

/// Serve a built-in config with short windows, and send it generated traffic
#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long; Ctrl-C stops sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = parse_length)]
    duration: Duration,
}

/// Fails if the published totals, or the books, are not those of the traffic.
pub fn run(args: Args) -> Result<()> {
    log::start(log::Format::Text, tracing::Level::WARN)?;
    let stop = Arc::new(AtomicBool::new(false));
    let stop_on_signal = stop.clone();
    on_signal(move || stop_on_signal.store(true, Ordering::Relaxed))?;

    let folder = tempfile::Builder::new().prefix("bidtally-demo-").tempdir();
    let folder = folder.context("cannot make a temporary folder")?.keep();
    let (config, out) = (folder.join("demo.toml"), folder.join("out"));
    fs::write(&config, config_text()).context("cannot write the demo's config")?;
    let catalog = folder.join("catalog.toml");
    fs::write(&catalog, bidder::CATALOG).context("cannot write the demo's catalog")?;
    let service = Service::start(load_config(&config)?, false)?;
    let (ingest, api) = (service.server.ingest_url(), service.server.api_url().to_owned());
    let catalog = serde_json::to_vec(&load_catalog(&catalog)?.catalog)?;
    send(Call::post(format!("{api}/v1/catalog")).body(catalog))?;
    let mut bidder = Bidder::new(ingest, &api);
    say(&format!(
        "Sending {REQUESTS_PER_SECOND} requests a second, and bidding, for {}. \
         Ctrl-C stops sooner.\n\n  \
         console {api}/\n  \
         config  {}\n  files   {}\n  ingest  {ingest}/v1/streams/auctions\n  \
         api     {api}/v1/status\n  books   {api}/v1/campaigns\n",
        format_duration(args.duration),
        config.display(),
        out.display(),
    ));

    let requests: Vec<_> = Generator::new(Shape::Lean, 1).take(DISTINCT_REQUESTS).collect();
    let options = Options {
        source: Source::Bodies(requests.iter().map(Request::zlib).collect()),
        connections: 4,
        rate: Some(REQUESTS_PER_SECOND),
        duration: Some(args.duration),
        retry: true,
        stop,
        ..Options::new(format!("{ingest}/v1/streams/auctions"))
    };
    let mut announced = BTreeSet::new();
    let sender = thread::spawn(|| bidtally_load::run(options));
    let mut spend_said_at = Instant::now();
    while bidder.auctions == 0 || !sender.is_finished() {
        bidder.bid(AUCTIONS_PER_LOOK)?;
        thread::sleep(LOOK_EVERY);
        announce_windows(&out, &mut announced);
        if spend_said_at.elapsed() >= SAY_SPEND_EVERY {
            say(&bidder::describe(&bidder.read_books()?));
            spend_said_at = Instant::now();
        }
    }
    let report = sender.join().map_err(|_| anyhow!("the sender panicked"))??;

    send(Call::post(format!("{api}/v1/flush"))).context("cannot flush")?;
    let books = bidder.read_books()?;
    let accepted = service.engine.status().streams.values().map(|stream| stream.accepted).sum();
    service.stop()?;
    announce_windows(&out, &mut announced);
    say(&bidder::describe(&books));
    check(&out, &requests, &report, (&bidder, &books), accepted)
}

fn config_text() -> String {
    let port = |usual| TcpListener::bind((Ipv4Addr::LOCALHOST, usual)).map_or(0, |_| usual);
    // Both examples end in a sink to the same folder.
    let (ledger, _) = LEDGER_EXAMPLE.split_once("[sinks.").expect("the example has a sink");
    let rollups = format!("{ledger}{EXAMPLE}")
        .replace("window = \"1h\"", "window = \"5m\"")
        .replace("five-minute", "five-second")
        .replace("window = \"5m\"", "window = \"5s\"\ndelay = \"500ms\"");
    format!(
        "{rollups}\n[server]\ningest_listen = \"127.0.0.1:{}\"\napi_listen = \"127.0.0.1:{}\"\n",
        port(8080),
        port(8081),
    )
}

/// Prints a line for each manifest that is new.
fn announce_windows(out: &Path, announced: &mut BTreeSet<PathBuf>) {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let days = list(out.join("_manifests")).flat_map(|rollup| list(rollup.path()));
    let paths: BTreeSet<_> =
        days.flat_map(|day| list(day.path())).map(|file| file.path()).collect();
    for path in &paths - announced {
        let text = fs::read(&path).ok().filter(|_| path.extension() == Some("json".as_ref()));
        let manifest =
            text.and_then(|text| serde_json::from_slice::<serde_json::Value>(&text).ok());
        let Some(manifest) = manifest else { continue };
        if let (Some(file), Some(rows)) = (manifest["file"].as_str(), manifest["rows"].as_u64()) {
            say(&format!("published {rows:>6} rows  {file}"));
        }
        announced.insert(path);
    }
}

/// `accepted` is the server's count of records, from all senders.
fn check(
    out: &Path,
    requests: &[Request],
    report: &Report,
    (bidder, books): (&Bidder, &[serde_json::Value]),
    accepted: u64,
) -> Result<()> {
    ensure!(report.failed == 0, "some requests failed:\n{report}");
    let mut tally = Tally::default();
    for request in requests.iter().cycle().take(report.succeeded as usize) {
        tally.add(&request.impressions);
    }
    say(&format!("\nSent {} events in {} requests.", tally.events(), report.succeeded));
    say(&format!(
        "Asked about {} auctions, and sent {} ad events.",
        bidder.auctions, bidder.events
    ));
    if accepted > report.accepted + bidder.events {
        say("Someone else sent records too, so the totals cannot be checked.");
    } else {
        tally.check_folder(out).context("the published totals differ from what was sent")?;
        say("The published totals equal what was sent, key for key.");
        let spend = bidder.check(books, out)?;
        say(&format!("The books and the spend rollup equal the bidder's own tally: {spend} USD."));
    }
    say(&format!("The files stay in {}", out.display()));
    Ok(())
}

/// The demo goes on even if its output is closed.
fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    if length < Duration::from_secs(1) { Err("expected at least 1s".into()) } else { Ok(length) }
}
