//! The wall time of `run` on `lean`: two cores against one, and ten times the input against one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::Shape;

use super::dataset::Dataset;
use super::setup::{Setup, median};
use crate::project;
use crate::targets::Targets;

const SPEEDUP_MIN: f64 = 1.8;
const COPIES: usize = 10;
const GROWTH_MAX: f64 = 11.0;

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let status = fs::read_to_string("/proc/self/status").context("`scaling` needs Linux")?;
    let [first, second] = two_cores(&status).context("`scaling` needs two cores")?;
    let has_taskset = project::succeeds(Command::new("taskset").arg("--version"));
    ensure!(has_taskset, "`scaling` needs taskset, from util-linux");
    let (one, two) = (first.to_string(), format!("{first},{second}"));
    let (dataset, rounds) = (setup.dataset(Shape::Lean)?, setup.args.rounds);

    let folder =
        tempfile::tempdir_in(dataset.records.parent().context("a dataset has no folder")?)?;
    let files = copies_of(&dataset.records, folder.path())?;

    // They take turns within each round, so that a noisy minute does not fall on one alone.
    let mut runs = [(&one, 1), (&two, 1), (&one, COPIES), (&two, COPIES)].map(|run| (run, vec![]));
    for round in 1..=rounds {
        for ((cores, copies), times) in &mut runs {
            let seconds = wall_seconds(setup, &dataset, cores, &files[..*copies])?;
            eprintln!("round {round} of {rounds}, {copies} × `lean` on {cores}: {seconds:.2} s");
            times.push(seconds);
        }
    }
    let [small_on_one, small_on_two, large_on_one, large_on_two] =
        runs.map(|(_, times)| median(times));

    let mut report =
        |what: &str, longer: f64, shorter: f64, target: &str, is_met: fn(f64) -> bool| {
            let ratio = longer / shorter;
            let measured = format!("{ratio:.2} times ({longer:.2} s, {shorter:.2} s)");
            targets.report(&format!("`run`: {what}"), &measured, target, is_met(ratio));
        };
    let millions = dataset.tally.events() as f64 / 1e6;
    let speed = |millions: f64| format!("speed on 2 cores against 1, {millions:.1} million events");
    // Starting and publishing are much of so short a run, so the target is for the longer one.
    report(&speed(millions), small_on_one, small_on_two, "", |_| true);
    let (what, target) = (speed(millions * COPIES as f64), format!("≥ {SPEEDUP_MIN} times"));
    report(&what, large_on_one, large_on_two, &target, |ratio| ratio >= SPEEDUP_MIN);
    for (cores, large, small) in
        [("1 core", large_on_one, small_on_one), ("2 cores", large_on_two, small_on_two)]
    {
        let what = format!("time for {COPIES} times the input, on {cores}");
        report(&what, large, small, &format!("≤ {GROWTH_MAX} times"), |ratio| {
            ratio <= GROWTH_MAX
        });
    }
    Ok(())
}

/// `run` counts a file once however often it is named, so it needs real copies. They are synced, so
/// that writing them back does not fall in a timed run.
fn copies_of(records: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let copy = |number: usize| {
        let path = folder.join(number.to_string());
        fs::copy(records, &path)?;
        fs::File::open(&path)?.sync_all()?;
        Ok(path)
    };
    (0..COPIES).map(copy).collect()
}

/// `run` chooses its own number of threads, from the cores that it may use.
fn wall_seconds(setup: &Setup, dataset: &Dataset, cores: &str, files: &[PathBuf]) -> Result<f64> {
    let mut pinned = Command::new("taskset");
    pinned.args(["--cpu-list", cores]).arg(&setup.bidtally);
    let inputs = Vec::from_iter(files.iter().map(PathBuf::as_path));
    let usage = setup.count(pinned, &project::bids_config()?, &inputs)?;
    setup.check(&dataset.tally.times(files.len() as u64))?;
    Ok(usage.wall_seconds)
}

/// The first two cores that a process may use, from its status in `/proc`.
fn two_cores(status: &str) -> Option<[u32; 2]> {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let range = |text: &str| {
        let (from, to) = text.split_once('-').unwrap_or((text, text));
        Some(from.parse::<u32>().ok()?..=to.parse().ok()?)
    };
    let mut cores = list.trim().split(',').filter_map(range).flatten();
    Some([cores.next()?, cores.next()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_come_from_the_allowed_list() {
        let cores = |list| two_cores(&format!("Name:\tx\nCpus_allowed_list:\t{list}\n"));
        assert_eq!([cores("0-7"), cores("3,6-7"), cores("5")], [Some([0, 1]), Some([3, 6]), None]);
    }
}
