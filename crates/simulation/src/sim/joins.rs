//! The seeded simulation of de-duplication and joins, on a lone node and in a cluster.

mod lone;
mod tally;

pub(super) use tally::{CONFIG, Tally};

#[test]
fn a_lone_node_gives_each_record_its_one_row_whatever_fails() {
    let run = |seed| lone::run(seed).unwrap_or_else(|it| panic!("BIDTALLY_SEEDS={seed}: {it}"));
    if let Some(seeds) = super::seeds() {
        return seeds.for_each(|seed| println!("{seed}: {:?}", run(seed)));
    }
    let stories: Vec<_> = (0..80).map(run).collect();
    let met = |count: fn(&lone::Story) -> u64| stories.iter().filter(|it| count(it) > 0).count();
    let runs_that_met_each = [
        met(|story| story.crashes),
        met(|story| story.outages),
        met(|story| story.merges),
        met(|story| story.held),
        met(|story| story.waited),
        met(|story| story.forgotten),
        met(|story| story.booked),
    ];
    assert!(runs_that_met_each.iter().all(|&runs| runs >= 10), "{runs_that_met_each:?}");
}
