//! De-duplication and a join in `bidtally serve`, from start to exit, and Flink's interval join.

pub mod strays;
pub mod traffic;

use std::fs;

use anyhow::Result;

use super::contenders::{Entrant, flink};
use super::setup::{Setup, median};
use crate::meter::Usage;
use crate::server::Server;
use crate::targets::Targets;
use traffic::{DEDUP, JOIN, Traffic};

/// Flink keeps these on its heap.
pub const AUCTIONS: u64 = 4_000_000;
const MANY_AUCTIONS: u64 = 100_000_000;
const MEMORY_LIMIT_MIB: u64 = 2048;
const DEDUP_RATE_MIN: f64 = 1_000_000.0;
const JOIN_RATE_MIN: f64 = 500_000.0;
const TIMES_FLINK_MIN: f64 = 5.0;

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let auctions = setup.scaled(AUCTIONS);
    let races_flink = setup.args.contenders.iter().any(|it| matches!(it, Entrant::Flink));
    let [mut dedups, mut joins, mut flinks] = Default::default();
    for _ in 0..setup.args.rounds {
        Vec::push(&mut dedups, serve(setup, DEDUP, auctions)?.0);
        Vec::push(&mut joins, serve(setup, JOIN, auctions)?.0);
        if races_flink {
            Vec::push(&mut flinks, race_flink(setup, auctions)?);
        }
    }
    let (dedup, join) = (median(dedups), median(joins));
    report_rate(targets, "De-duplication", dedup, DEDUP_RATE_MIN);
    report_rate(targets, "A join of 10 auctions to 1 win", join, JOIN_RATE_MIN);
    if races_flink {
        let flink = median(flinks);
        let measured = format!("{:.1} times its {flink:.0} records per CPU-second", join / flink);
        let (target, is_met) = (format!("≥ {TIMES_FLINK_MIN}"), join >= TIMES_FLINK_MIN * flink);
        targets.report("The same, against Flink's interval join", &measured, &target, is_met);
    }

    let keys = setup.scaled(MANY_AUCTIONS);
    let what = format!("The same, with {} million keys remembered", keys as f64 / 1e6);
    let (rate, usage) = serve(setup, JOIN, keys)?;
    report_rate(targets, &what, rate, JOIN_RATE_MIN / 2.0);
    let peak_mib = usage.peak_rss_bytes.div_ceil(1 << 20);
    let (measured, target) = (format!("{peak_mib} MiB peak RSS"), format!("≤ {MEMORY_LIMIT_MIB}"));
    targets.report(&what, &measured, &target, peak_mib <= MEMORY_LIMIT_MIB);
    setup.clear()
}

fn report_rate(targets: &mut Targets, what: &str, rate: f64, rate_min: f64) {
    let measured = format!("{rate:.0} records per CPU-second");
    targets.report(what, &measured, &format!("≥ {rate_min:.0}"), rate >= rate_min);
}

/// Records per CPU-second, and all that the server used.
fn serve(setup: &Setup, plan: &str, auctions: u64) -> Result<(f64, Usage)> {
    setup.clear()?;
    let keys = format!("threads = 1\nmemory_limit = '{MEMORY_LIMIT_MIB}MiB'");
    let server = Server::start(&setup.bidtally, plan, &keys, &setup.scratch)?;
    let mut traffic = Traffic::new(plan)?;
    traffic.send(auctions, &server.addresses, &setup.scratch)?;
    let usage = server.finish()?;
    traffic.check(&setup.scratch.join("out/won"))?;
    Ok((traffic.records as f64 / usage.cpu_seconds, usage))
}

fn race_flink(setup: &Setup, auctions: u64) -> Result<f64> {
    setup.clear()?;
    let (records, out) = (setup.scratch.join("auctions"), setup.scratch.join("out/won"));
    let mut traffic = Traffic::new(JOIN)?;
    traffic.write(auctions, &records)?;
    fs::create_dir_all(&out)?;
    let usage = flink::join(setup.cache, &records, &setup.scratch)?;
    traffic.check(&out)?;
    Ok(traffic.records as f64 / usage.cpu_seconds)
}
