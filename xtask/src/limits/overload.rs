//! One worker at twice its capacity, and then at half of it.
//!
//! The shape is the dearest to read, so that the load generator can offer twice as much.

use anyhow::{Context, Result, ensure};
use bidtally_load::Report;
use bidtally_load::workload::{IMPRESSIONS_PER_REQUEST, Shape};

use super::{Bench, MIB};
use crate::bench::dataset::Dataset;
use crate::project;
use crate::server::Server;

/// Enough that senders go on offering requests while earlier ones wait.
const CONNECTIONS: u32 = 8000;

pub fn run(bench: &mut Bench) -> Result<()> {
    let bodies = Dataset::prepare(Shape::Shuffled, 50_000, &bench.folder)?.bodies;
    let (plan, bidtally) = (project::bids_config()?, bench.bidtally.clone());
    let start =
        |bench: &Bench| Server::start(&bidtally, &plan, "threads = 1", &bench.fresh("scratch")?);
    let server = start(bench)?;
    let capacity =
        server.addresses.load_all("--for 10s --connections 128", &bodies)?.per_second.requests;
    let at_half = format!("--for 5s --connections 128 --rate {}", capacity / 2.0);
    let before = server.addresses.load_all(&at_half, &bodies)?;
    drop(server);

    let mut peaks_mib = Vec::new();
    for seconds in [15, 60] {
        let server = start(bench)?;
        let at_twice =
            format!("--for {seconds}s --connections {CONNECTIONS} --rate {}", capacity * 2.0);
        let during = server.addresses.load(&at_twice, &bodies)?;
        let after = server.addresses.load(&at_half, &bodies)?;
        eprintln!("at twice the capacity:\n{during}\nand then at half:\n{after}");
        server.addresses.flush()?;
        let acknowledged = (during.succeeded + after.succeeded) * IMPRESSIONS_PER_REQUEST as u64;
        let counted = server.addresses.status("/rollups/impressions/events")?;
        ensure!(during.errors == 0, "some requests got no reply");
        ensure!(counted == acknowledged, "{acknowledged} were acknowledged, and {counted} counted");
        peaks_mib.push(server.finish()?.peak_rss_bytes as f64 / MIB);
        if seconds == 60 {
            report(bench, capacity, &before, &during, &after)?;
        }
    }
    let measured =
        format!("{:.0} MiB after 60 s, {:.0} MiB after 15 s", peaks_mib[1], peaks_mib[0]);
    bench.report(
        "Overload: peak RSS",
        &measured,
        "≤ 1.25 times",
        peaks_mib[1] <= 1.25 * peaks_mib[0],
    );
    Ok(())
}

fn report(
    bench: &mut Bench,
    capacity: f64,
    before: &Report,
    during: &Report,
    after: &Report,
) -> Result<()> {
    let kept = during.per_second.requests / capacity;
    let refused = during.statuses.get(&503).copied().unwrap_or(0);
    let measured = format!(
        "{:.0}% of {capacity:.0} requests a second; {:.0}% of replies were 503",
        kept * 100.0,
        refused as f64 * 100.0 / during.requests as f64,
    );
    bench.report(
        "Overload: throughput at twice the capacity",
        &measured,
        "≥ 50%",
        kept >= 0.5 && refused > 0,
    );

    let median = |report: &Report| report.latency_ms.map(|ms| ms.p50).context("nothing succeeded");
    let (before_ms, after_ms) = (median(before)?, median(after)?);
    let measured =
        format!("{} failed; median {after_ms:.1} ms, {before_ms:.1} ms before", after.failed);
    let is_met = after.failed == 0 && after_ms <= 2.0 * before_ms;
    bench.report(
        "Overload: half the capacity, right after",
        &measured,
        "0 failed; ≤ 2 times",
        is_met,
    );
    Ok(())
}
