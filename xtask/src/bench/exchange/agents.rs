//! What lookups of the user agent add to the exchange's report, on traffic with many agents.
//!
//! Each lookup is a filter that drops few auctions. As a key it would multiply the report's rows,
//! and their cost would hide its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::AuctionTraffic;
use serde::Deserialize;

use super::{AUCTIONS, SEED, count};
use crate::bench::dataset::log_file;
use crate::bench::setup::{Setup, median};
use crate::project;
use crate::targets::Targets;

const AGENTS: u64 = 10_000;
/// What the report may cost with a lookup, as a multiple of its cost with none.
const LOOKUP_RATIO_MAX: f64 = 1.5;

/// A filter on the user agent.
struct Case {
    name: &'static str,
    condition: &'static str,
    /// The condition drops exactly those generated agents that hold one of these texts.
    dropped: &'static [&'static str],
    ratio_max: Option<f64>,
}

const CASES: [Case; 3] = [
    Case {
        name: "a lookup of bot patterns",
        condition: "LOOKUP(bots.pattern, ua) IS NULL",
        dropped: &["bot", "Bot", "HeadlessChrome", "python-requests"],
        ratio_max: Some(LOOKUP_RATIO_MAX),
    },
    Case {
        name: "a lookup of the browser",
        condition: "LOOKUP(agents.browser, ua) <> 'HeadlessChrome'",
        dropped: &["HeadlessChrome"],
        ratio_max: Some(LOOKUP_RATIO_MAX),
    },
    Case {
        name: "lookups of the browser, system and device",
        condition: "LOOKUP(agents.browser, ua) <> 'HeadlessChrome' \
                    AND LOOKUP(agents.os, ua) <> 'Roku' AND LOOKUP(agents.device, ua) <> 'Pixel 4a'",
        dropped: &["HeadlessChrome", "Roku", "Pixel 4a"],
        ratio_max: None,
    },
];

/// A config that is timed.
struct Entry {
    name: &'static str,
    config: String,
    /// What the report's `slots` must add up to.
    slots: usize,
    cpu_seconds: Vec<f64>,
}

pub fn run(setup: &Setup, example: &str, targets: &mut Targets) -> Result<()> {
    let (auctions, agents) = (setup.scaled(AUCTIONS), setup.scaled(AGENTS));
    let mut report = |case: &Case, measured: &str, is_met| {
        let what = format!("CPU for that report with {}, on {agents} agents", case.name);
        let target = case.ratio_max.map_or(String::new(), |max| format!("at most {max} times"));
        targets.report(&what, measured, &target, is_met);
    };
    let Some(public) = project::public_data() else {
        CASES.iter().for_each(|case| report(case, "not run: set BIDTALLY_TEST_DATA", true));
        return Ok(());
    };
    let lookups = lookups(&std::path::absolute(public)?.join("user-agents"), setup.cache)?;
    let agent_count = NonZeroUsize::try_from(usize::try_from(agents)?)?;
    let traffic = || AuctionTraffic::new(SEED).with_agents(agent_count);
    let records = log_file("agents", auctions, setup.cache, traffic)?;

    let entry = |name, config, dropped| -> Result<Entry> {
        Ok(Entry { name, config, slots: slots_kept(&records, dropped)?, cpu_seconds: Vec::new() })
    };
    let mut entries = vec![entry("no lookup", example.to_owned(), &[])?];
    for case in &CASES {
        entries.push(entry(case.name, filtered(example, case, &lookups)?, case.dropped)?);
    }
    for _ in 0..setup.args.rounds {
        for Entry { name, config, slots, cpu_seconds } in &mut entries {
            let (seconds, report) = count(setup, config, &records)?;
            eprintln!("exchange, {name}: {seconds:.2} CPU-seconds");
            cpu_seconds.push(seconds);
            let found = report.total("slots")?;
            ensure!(found == *slots as f64, "with {name}, it counts {found} slots, not {slots}");
        }
    }
    let medians = Vec::from_iter(entries.into_iter().map(|entry| median(entry.cpu_seconds)));
    for (case, seconds) in CASES.iter().zip(&medians[1..]) {
        let (plain, ratio) = (medians[0], seconds / medians[0]);
        let measured = format!("{ratio:.2} times: {seconds:.2} s, and {plain:.2} with none");
        report(case, &measured, case.ratio_max.is_none_or(|max| ratio <= max));
    }
    Ok(())
}

/// Each lookup's name, and its definition in a config.
fn lookups(public: &Path, cache: &Path) -> Result<[(&'static str, String); 2]> {
    let path = |path: PathBuf| serde_json::to_string(&path);
    let bots = cache.join("bots.csv");
    let crawlers = public.join("crawlers.json");
    let patterns = patterns_csv(&crawlers);
    fs::write(&bots, patterns.with_context(|| format!("cannot read {}", crawlers.display()))?)?;
    let columns = "key = 'pattern'\nmatch = 'regex'\ncolumns = { pattern = 'string' }";
    Ok([
        ("bots", format!("path = {}\n{columns}", path(bots)?)),
        ("agents", format!("path = {}\nformat = 'uap'", path(public.join("regexes.yaml"))?)),
    ])
}

fn patterns_csv(crawlers: &Path) -> Result<String> {
    #[derive(Deserialize)]
    struct Crawler {
        pattern: String,
    }
    let crawlers: Vec<Crawler> = serde_json::from_slice(&fs::read(crawlers)?)?;
    let row = |crawler: &Crawler| format!("\"{}\"\n", crawler.pattern.replace('"', "\"\""));
    Ok(format!("pattern\n{}", crawlers.iter().map(row).collect::<String>()))
}

/// The example, with a case's condition in its stream's `where` and the one lookup that it calls.
fn filtered(example: &str, case: &Case, lookups: &[(&str, String)]) -> Result<String> {
    const FIELDS: &str = "\"\n\n[streams.auctions.fields]\n";
    let (before, after) = example.split_once(FIELDS).unwrap_or_default();
    ensure!(
        before.lines().last().is_some_and(|line| line.starts_with("where = \"")),
        "the example's stream `auctions` no longer ends with a `where`"
    );
    let agent = "ua = { type = 'string', path = 'request.device.ua' }";
    let mut config = format!("{before} AND {}{FIELDS}{agent}\n{after}", case.condition);
    for (name, definition) in lookups {
        if case.condition.contains(&format!("LOOKUP({name}.")) {
            config += &format!("\n[lookups.{name}]\n{definition}\n");
        }
    }
    Ok(config)
}

/// Counts the slots of the auctions whose agent holds none of the texts in `dropped`.
fn slots_kept(records: &Path, dropped: &[&str]) -> Result<usize> {
    let mut slots = 0;
    for line in BufReader::new(File::open(records)?).lines() {
        let line = line?;
        let (before, after) = line.split_once(r#""ua":""#).context("an auction has no agent")?;
        let agent = after.split('"').next().unwrap_or_default();
        if !dropped.iter().any(|text| agent.contains(text)) {
            // The slots come before the device, and each has one tag.
            slots += before.matches(r#""tagid":"#).count();
        }
    }
    Ok(slots)
}
