//! The seeded simulation of a cluster: repeated and delayed messages, handovers, former owners,
//! and keyed requests that are retried while edges come and go.

mod edge;
mod joins;
mod log;
mod owner;
mod shared_sink;
mod world;

pub(crate) use edge::SimSendLog;
pub(crate) use log::SimLog;
use world::{Sabotage, Story, World};

const STEPS: u32 = 700;

#[test]
fn a_cluster_counts_every_acknowledged_record_once_whatever_fails() {
    let run = |seed| {
        let outcome = World::new(seed, None).run(STEPS);
        outcome.unwrap_or_else(|violation| panic!("BIDTALLY_SEEDS={seed}: {violation}"))
    };
    if let Some(seeds) = super::seeds() {
        return seeds.for_each(|seed| println!("{seed}: {:?}", run(seed)));
    }
    // In the last two seeds, an owner leaves a `waiting_for` that its successor must not miss.
    let stories: Vec<_> = (0..60).chain([1038, 1073]).map(run).collect();
    let met = |count: fn(&Story) -> u64| stories.iter().filter(|story| count(story) > 0).count();
    let runs_that_met_each = [
        met(|story| story.requests),
        met(|story| story.repeated),
        met(|story| story.delayed),
        met(|story| story.restarts_with_a_shuffle_batch),
        met(|story| story.handovers),
        met(|story| story.steps_of_former_owners),
        met(|story| story.refused_revisions),
        met(|story| story.revisions_that_waited),
        met(|story| story.passes_between_shards),
        met(|story| story.edges - 3),
        met(|story| story.drains),
        met(|story| story.passed_to_owners),
        met(|story| story.repeats_at_earlier_owners),
    ];
    assert!(runs_that_met_each.iter().all(|&runs| runs >= 15), "{runs_that_met_each:?}");
    assert_eq!(run(0), stories[0]);
}

#[test]
fn it_catches_a_broken_rule_of_the_cluster() {
    for sabotage in [
        Sabotage::SendBeforeSaving,
        Sabotage::HeartbeatBeforeSending,
        Sabotage::ReuseEpochs,
        Sabotage::AskNoEarlierOwner,
        Sabotage::IgnoreOtherRosters,
        Sabotage::IgnoreOldPermits,
        Sabotage::DrainWithoutKeys,
    ] {
        let violation = (0..40).find_map(|seed| World::new(seed, Some(sabotage)).run(STEPS).err());
        println!("{sabotage:?}: {violation:?}");
        assert!(violation.is_some(), "no seed noticed {sabotage:?}");
    }
}
