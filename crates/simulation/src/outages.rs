//! Only the time for which a node was really stopped is left out of `within` and `wait`.

use bidtally_expr::Nanos;

use crate::node::Node;
use crate::{HOUR, MINUTE, NOON, SECOND, Site};

const CONFIG: &str = r#"
    streams.wins = { fields = { id = "string" }, dedup = { key = "id", within = "10m" } }
    rollups.wins = { stream = "wins", keys = ["id"] }
"#;

/// Sends the same record as ever, and says whether it was taken for a repeat.
fn is_repeat(site: &Site, node: &mut Node) -> bool {
    let repeats = |node: &Node| {
        node.window_store.inspect(|it| it.keyed.operators.values().next().unwrap().counts.repeats)
    };
    let before = repeats(node);
    site.post(node, r#"{"id": "a"}"#);
    node.round(site.now).unwrap();
    repeats(node) > before
}

fn start_with_a_record() -> (Site, Node) {
    let mut site = Site::new(CONFIG);
    let mut node = site.start();
    assert!(!is_repeat(&site, &mut node));
    (site, node)
}

fn restart_after(site: &mut Site, time: Nanos) -> Node {
    site.now += time;
    site.restart()
}

#[test]
fn a_key_is_remembered_through_an_outage_and_then_for_the_rest_of_its_time() {
    let (mut site, mut node) = start_with_a_record();
    site.run_for(&mut node, 6 * MINUTE, MINUTE);
    let mut node = restart_after(&mut site, 5 * HOUR);
    site.run_for(&mut node, 3 * MINUTE, MINUTE);
    assert!(is_repeat(&site, &mut node));
    site.run_for(&mut node, 2 * MINUTE, MINUTE);
    assert!(!is_repeat(&site, &mut node));
}

#[test]
fn an_idle_time_before_a_crash_is_no_outage() {
    let (mut site, mut node) = start_with_a_record();
    site.run_for(&mut node, 4 * MINUTE, 3 * SECOND);
    let mut node = restart_after(&mut site, 2 * SECOND);
    site.run_for(&mut node, 7 * MINUTE, MINUTE);
    assert!(!is_repeat(&site, &mut node));
}

#[test]
fn a_start_with_the_clock_ahead_does_not_stop_time() {
    let (mut site, _) = start_with_a_record();
    let mut node = restart_after(&mut site, 1000 * HOUR);
    site.now = NOON + MINUTE;
    site.run_for(&mut node, 13 * MINUTE, MINUTE);
    assert!(!is_repeat(&site, &mut node));
}

#[test]
fn the_time_for_which_the_process_was_frozen_is_an_outage() {
    let (mut site, mut node) = start_with_a_record();
    site.run_for(&mut node, MINUTE, MINUTE);
    site.now += HOUR;
    // A driver counts no more than this of a gap between its ticks.
    node.live(site.now, 5000).unwrap();
    assert!(is_repeat(&site, &mut node));
}
