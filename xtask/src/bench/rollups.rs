//! The `rollups` suite: bidtally, its peers and the floor take turns on each shape.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use bidtally_load::workload::Shape;

use super::auctions::AuctionDataset;
use super::contenders::{Contender, Entrant, floor, serve};
use super::dataset::Dataset;
use super::input::{Input, Workload};
use super::table::{Outcome, Standing};
use super::yahoo::YahooDataset;
use super::{Args, contenders, processor, system_calls, table};
use crate::meter::Usage;
use crate::project;
use crate::targets::Targets;

/// What `serve` may cost on `lean`, as a multiple of the floor.
const FLOOR_RATIO_MAX: f64 = 1.75;

pub fn run(args: &Args, folder: &Path, targets: &mut Targets) -> Result<()> {
    let contenders = contenders::chosen(args, folder)?;
    let mut outcomes = Vec::new();
    let raced = args.shapes.iter().try_for_each(|&workload| {
        outcomes.push(race_on(workload, &contenders, args, folder, targets)?);
        Ok(())
    });
    // A failure on one shape does not throw away the minutes spent on those before it.
    if !outcomes.is_empty() {
        println!("{}\n", table::render(&outcomes, args.requests, args.rounds, &processor()));
    }
    targets.add_misses(outcomes.iter().flat_map(Outcome::misses));
    raced
}

fn race_on(
    workload: Workload,
    contenders: &[Box<dyn Contender>],
    args: &Args,
    folder: &Path,
    targets: &mut Targets,
) -> Result<Outcome> {
    let scratch = folder.join("scratch");
    let race_on = |input: Input| race(contenders, input, args.rounds, &scratch);
    let shape = match workload {
        Workload::Auctions(log) => {
            return race_on(Input::Auctions(&AuctionDataset::prepare(log, args.requests, folder)?));
        }
        Workload::Yahoo => {
            return race_on(Input::Yahoo(&YahooDataset::prepare(args.requests, folder)?));
        }
        Workload::Bids(shape) => shape,
    };
    let dataset = Dataset::prepare(shape, args.requests, folder)?;
    let outcome = race_on(Input::Bids(&dataset))?;
    let has = |entrant| args.contenders.contains(&entrant);
    if shape == Shape::Lean && has(Entrant::Serve) && has(Entrant::Floor) {
        compare_with_the_floor(&outcome, targets)?;
        system_calls::report(args, &dataset, &scratch, targets);
    }
    Ok(outcome)
}

fn compare_with_the_floor(outcome: &Outcome, targets: &mut Targets) -> Result<()> {
    let cost = |name| outcome.microseconds_per_request(name).context("a server did not race");
    let (serve, floor) = (cost(serve::NAME)?, cost(floor::NAME)?);
    let ratio = serve / floor;
    targets.report(
        "CPU per `lean` request, `serve` beside the floor",
        &format!("{ratio:.2} times: {serve:.1} and {floor:.1} µs"),
        &format!("at most {FLOOR_RATIO_MAX} times"),
        ratio <= FLOOR_RATIO_MAX,
    );
    Ok(())
}

/// Contenders take turns within each round, so that a noisy minute does not fall on one alone.
fn race(
    contenders: &[Box<dyn Contender>],
    input: Input,
    rounds: u32,
    scratch: &Path,
) -> Result<Outcome> {
    let shape = input.workload();
    let mut entries = Vec::new();
    for contender in contenders {
        let standing = |role| Standing { name: contender.name(), role, rounds: Vec::new() };
        entries.extend(contender.role(shape).map(|role| (contender, standing(role))));
    }
    for round in 1..=rounds {
        for (contender, standing) in &mut entries {
            let label = format!("{shape}, round {round} of {rounds}, {}", standing.name);
            let usage = run_checked(contender.as_ref(), input, scratch)
                .with_context(|| format!("{label} (its files are in {})", scratch.display()))?;
            eprintln!("{label}: {:.2} CPU-seconds", usage.cpu_seconds);
            standing.rounds.push(usage);
        }
    }
    Ok(Outcome {
        shape,
        requests: input.requests().ok().map(|requests| requests.count),
        events: input.events(),
        text_bytes: fs::metadata(input.records())?.len(),
        standings: entries.into_iter().map(|(_, standing)| standing).collect(),
    })
}

pub fn run_checked(contender: &dyn Contender, input: Input, scratch: &Path) -> Result<Usage> {
    project::empty_folder(scratch)?;
    input.furnish(scratch)?;
    let usage = contender.count(input, scratch)?;
    contender.check(input, scratch).context("the output is wrong")?;
    fs::remove_dir_all(scratch)?;
    Ok(usage)
}
