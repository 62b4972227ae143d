//! Tests of which shards are read, forgotten and found to be trimmed.

use crate::kinesis::position::{Cursor, Position, ShardPositions};
use crate::kinesis::shards::{Shard, Shards, after_loss, begin_at_latest, begin_ready, gone};

const NOW: i64 = 1000;

/// `a` was split into `b` and `c`, and then `c` and `d` were merged into `e`.
fn family() -> Shards {
    let shard = |id: &str, parents: &[&str], is_closed: bool| {
        let parents = parents.iter().map(|&parent| parent.into()).collect();
        let last_sequence = is_closed.then(|| "100".into());
        (id.into(), Shard { parents, hash_keys: 0..=1, last_sequence })
    };
    Shards::from([
        shard("a", &["expired"], true),
        shard("b", &["a"], false),
        shard("c", &["a"], true),
        shard("d", &[], true),
        shard("e", &["c", "d"], false),
    ])
}

fn positions(texts: &[(&str, &str)]) -> ShardPositions {
    texts.iter().map(|&(id, text)| (id.into(), Position::parse(text).unwrap())).collect()
}

#[test]
fn parents_are_read_to_their_end_before_their_children() {
    let ready = |texts| begin_ready(&family(), &positions(texts), NOW);
    assert_eq!(ready(&[]), positions(&[("a", "1000 oldest"), ("d", "1000 oldest")]));
    assert_eq!(ready(&[("a", "1 after 99"), ("d", "1 ended")]), positions(&[]));
    let children = positions(&[("b", "5 oldest"), ("c", "5 oldest")]);
    assert_eq!(ready(&[("a", "5 ended"), ("d", "1 ended")]), children);
    assert_eq!(ready(&[("a", "5 after 100"), ("d", "1 ended")]), children);

    let half = [("a", "1 ended"), ("b", "1 oldest"), ("c", "7 ended"), ("d", "1 after 5")];
    assert_eq!(ready(&half), positions(&[]));
    let both = [("a", "1 ended"), ("b", "1 oldest"), ("c", "7 ended"), ("d", "3 ended")];
    assert_eq!(ready(&both), positions(&[("e", "7 oldest")]));
}

#[test]
fn a_start_at_the_latest_passes_over_closed_shards() {
    let begun = begin_at_latest(&family(), NOW);
    assert_eq!(
        [&begun["a"].cursor, &begun["e"].cursor],
        [&Cursor::Ended, &Cursor::Since(NOW, None)]
    );
    assert_eq!(begin_ready(&family(), &begun, NOW), positions(&[]));
}

#[test]
fn only_shards_that_were_finished_and_have_expired_are_forgotten() {
    let mut known = positions(&[
        ("d", "1 ended"),
        ("expired", "1 ended"),
        ("old", "1 ended"),
        ("recent", "600 ended"),
        ("unfinished", "1 after 5"),
    ]);
    assert_eq!(gone(&family(), &known, 500), ["old"]);
    known.extend(positions(&[("a", "1 oldest")]));
    assert_eq!(gone(&family(), &known, 500), ["expired", "old"]);
}

#[test]
fn a_shard_that_expired_unfinished_holds_up_its_children_until_the_loss_is_accepted() {
    let mut known = positions(&[("expired", "499 after 5"), ("d", "1 ended")]);
    assert_eq!(begin_ready(&family(), &known, NOW), positions(&[]));
    assert_eq!([499, 500].map(|horizon| known["expired"].is_overtaken(horizon)), [false, true]);
    assert!(!known["d"].is_overtaken(500));

    assert_eq!(after_loss(&known["expired"], true, NOW).to_string(), "1000 after 5");
    known.insert("expired".into(), after_loss(&known["expired"], false, NOW));
    assert_eq!(begin_ready(&family(), &known, NOW), positions(&[("a", "1000 oldest")]));
}
