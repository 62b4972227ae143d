//! How far behind a sink is said to be.

use crate::node::Node;
use crate::recorder::{Fault, Recorder};
use crate::{MINUTE, NOON, SECOND, Site, VIEWS};

const DATED: &str = r#"
    streams.views = { time = "at", fields = { site = "string", at = "time" } }
    rollups.sites = { stream = "views", keys = ["site"], window = "1h" }
"#;
const AT_NOON: &str = r#"{"site": "news", "at": "2026-01-05T12:00:00Z"}"#;

fn behind(site: &Site, node: &Node, sink: usize) -> u64 {
    node.window_store.behind_seconds(sink, site.now)
}

#[test]
fn a_sink_is_behind_from_when_a_window_falls_due_and_a_restart_hides_nothing() {
    let mut site = Site::new(VIEWS);
    site.sinks.push(Recorder::default());
    let mut node = site.start();
    // The empty window before noon is due first.
    site.run_for(&mut node, MINUTE, MINUTE);
    assert!(site.sinks[1].window("sites", NOON - 5 * MINUTE).is_some());
    site.sinks[1].get().fault = Some(Fault::Down);
    site.post(&mut node, r#"{"site": "news"}"#);
    site.run_for(&mut node, 4 * MINUTE, MINUTE);
    assert_eq!(behind(&site, &node, 1), 0);
    site.run_for(&mut node, 11 * MINUTE, MINUTE);
    assert_eq!([0, 1].map(|sink| behind(&site, &node, sink)), [0, 11 * 60 - 5]);

    let mut node = site.restart();
    site.run_for(&mut node, 5 * SECOND, SECOND);
    assert_eq!(behind(&site, &node, 1), 11 * 60);

    site.sinks[1].get().fault = None;
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(behind(&site, &node, 1), 0);
}

#[test]
fn a_late_record_counts_from_its_arrival_and_not_from_its_window() {
    let mut site = Site::new(DATED);
    let mut node = site.start();
    site.post(&mut node, AT_NOON);
    site.run_for(&mut node, 90 * MINUTE, MINUTE);
    site.sinks[0].get().fault = Some(Fault::Down);
    for minutes in 1..=2 {
        site.post(&mut node, AT_NOON);
        site.run_for(&mut node, MINUTE, 10 * SECOND);
        assert_eq!(behind(&site, &node, 0), minutes * 60);
    }
}

#[test]
fn a_sink_of_open_windows_is_behind_once_its_batch_has_waited() {
    let mut site = Site::new(DATED);
    site.sinks[0].get().wants.open_windows = true;
    site.sinks[0].get().wants.batching.wait = std::time::Duration::from_secs(10);
    let mut node = site.start();
    site.run_for(&mut node, 20 * MINUTE, MINUTE);
    site.sinks[0].get().fault = Some(Fault::Down);
    site.post(&mut node, AT_NOON);
    site.run_for(&mut node, MINUTE, 10 * SECOND);
    assert_eq!(behind(&site, &node, 0), 50);
}
