//! The seeded simulation. `BIDTALLY_SEEDS=17` replays one seed, and `=0..50000` runs many.

mod buyer;
pub(super) mod cluster;
mod joins;
mod stalls;
mod tally;
mod world;
mod world_ledger;
mod world_source;

use std::ops::Range;

use world::{Story, World};

const STEPS: u32 = 1500;

fn seeds() -> Option<Range<u64>> {
    let text = std::env::var("BIDTALLY_SEEDS").ok()?;
    Some(match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().unwrap()..text.parse::<u64>().unwrap() + 1,
    })
}

#[test]
fn every_acknowledged_record_is_counted_once_whatever_fails() {
    let run = |seed| {
        let outcome = World::new(seed, None).run(STEPS);
        outcome.unwrap_or_else(|violation| panic!("BIDTALLY_SEEDS={seed}: {violation}"))
    };
    if let Some(seeds) = seeds() {
        return seeds.for_each(|seed| println!("{seed}: {:?}", run(seed)));
    }
    let stories: Vec<_> = (0..400).map(run).collect();
    let met = |count: fn(&Story) -> u64| stories.iter().filter(|story| count(story) > 0).count();
    let runs_that_met_each = [
        met(|story| story.acknowledged),
        met(|story| story.repeats),
        met(|story| story.races),
        met(|story| story.crashes_in_recovery),
        met(|story| story.failed_fsyncs),
        met(|story| story.refused_for_disk),
        met(|story| story.sink_failures),
        met(|story| story.compactions),
        met(|story| story.runs_with_expiry),
        met(|story| story.holds),
        met(|story| story.partial_writes),
        met(|story| story.repeated_batches),
        met(|story| story.device_rows),
        met(|story| story.messages_read_again),
    ];
    assert!(runs_that_met_each.iter().all(|&runs| runs >= 40), "{runs_that_met_each:?}");
}

#[test]
fn a_seed_replays() {
    let run = |seed| World::new(seed, None).run(STEPS).unwrap();
    for seed in 0..5 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(seed + 1));
    }
}

#[test]
fn it_catches_a_removed_fsync() {
    let fails =
        |skipped| (0..100).find_map(|seed| World::new(seed, Some(skipped)).run(STEPS).err());
    // An extension spares the folder's own fsync, and a folder takes both kinds.
    let folders = ["journal", "catalog", "segments", "keys", "ledger/log", "outbox"];
    for skipped in folders.into_iter().chain([".log", ".seg", ".keys"]) {
        let violation = fails(skipped);
        println!("with no fsync of {skipped}: {violation:?}");
        assert!(violation.is_some(), "no seed missed the fsyncs of {skipped}");
    }
}
