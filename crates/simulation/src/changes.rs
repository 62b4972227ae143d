//! Sinks that take open windows, and only the rows that have changed.

use std::time::Duration;

use bidtally_connector::Wants;
use bidtally_plan::Batching;
use bidtally_state::window_store::Scope;

use crate::node::Node;
use crate::recorder::{Fault, Recorder};
use crate::{MINUTE, NOON, SECOND, Site};

const DATED: &str = r#"
    streams.views = { time = "at", keep = "1h", fields = { site = "uint", at = "time" } }
    rollups.sites = { stream = "views", keys = ["site"] }
"#;

fn start(rows: u64, wait_seconds: u64) -> (Site, Node) {
    // The window before has closed.
    let mut site = Site { now: NOON + 10 * SECOND, ..Site::new(DATED) };
    let batching = Batching { rows, wait: Duration::from_secs(wait_seconds) };
    let wants = Wants { changes: true, open_windows: true, batching, ..Wants::default() };
    site.sinks = vec![Recorder::wanting(wants)];
    let mut node = site.start();
    site.run_for(&mut node, SECOND, SECOND);
    (site, node)
}

impl Site {
    fn view(&self, node: &mut Node, sites: std::ops::Range<u64>) {
        let view = |site| format!(r#"{{"site": {site}, "at": "2026-01-05T12:00:00Z"}}"#);
        self.post(node, &sites.map(view).collect::<String>());
    }

    /// How many revisions came, whether the last was whole, and its rows.
    fn writes(&self) -> (u64, bool, usize) {
        let sink = self.sinks[0].get();
        (sink.writes, sink.last_write.0, sink.last_write.1)
    }
}

#[test]
fn an_open_window_goes_out_at_so_many_rows_or_after_the_wait() {
    let (mut site, mut node) = start(100, 10);
    site.view(&mut node, 0..60);
    site.run_for(&mut node, 9 * SECOND, SECOND);
    assert_eq!(site.writes().0, 0);
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(site.writes(), (1, true, 60));

    site.view(&mut node, 50..120);
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(site.writes().0, 1);
    site.view(&mut node, 110..140);
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(site.writes(), (2, false, 90));
    site.run_for(&mut node, MINUTE, 10 * SECOND);
    assert_eq!((site.writes().0, site.rows(NOON).len()), (2, 140));
}

#[test]
fn a_window_closes_with_no_wait_and_its_late_rows_gather_again() {
    let (mut site, mut node) = start(100, 600);
    site.view(&mut node, 0..3);
    site.run_for(&mut node, 5 * MINUTE + 4 * SECOND, 4 * SECOND);
    assert!(site.sinks[0].window("sites", NOON).unwrap().closed);
    site.view(&mut node, 1..2);
    site.run_for(&mut node, 9 * MINUTE, MINUTE);
    assert_eq!(site.rows(NOON), ["0=1", "1=1", "2=1"]);
    site.run_for(&mut node, MINUTE, MINUTE);
    assert_eq!(site.rows(NOON), ["0=1", "1=2", "2=1"]);
    assert_eq!(site.sinks[0].get().partial_writes, 1);
}

#[test]
fn changes_outlive_merges_and_their_files_go_once_they_are_sent() {
    let (mut site, mut node) = start(1000, 600);
    site.view(&mut node, 0..50);
    node.flush(site.now).unwrap();
    for key in 0..30 {
        site.view(&mut node, key..key + 1);
        site.run_for(&mut node, SECOND, SECOND);
    }
    assert!(site.files_in("segments").len() > 30);
    // A stop sends open windows too.
    node.publish(Scope::Ended).unwrap();
    assert_eq!(site.writes(), (2, false, 30));
    assert!(site.files_in("segments").len() < 12);

    for _ in 0..260 {
        site.view(&mut node, 0..1);
        site.run_for(&mut node, SECOND / 10, SECOND / 10);
    }
    assert!(site.files_in("segments").len() < 24, "it kept more pieces than its bound");
    node.flush(site.now).unwrap();
    assert_eq!((site.writes(), &*site.rows(NOON)[0]), ((3, true, 50), "0=262"));
}

#[test]
fn a_window_is_sent_whole_and_at_once_after_a_failure_or_a_restart() {
    let (mut site, mut node) = start(1000, 600);
    site.view(&mut node, 0..5);
    node.flush(site.now).unwrap();
    site.view(&mut node, 0..1);
    site.sinks[0].get().fault = Some(Fault::Down);
    assert!(node.flush(site.now).unwrap()[0].failure.is_some());
    site.sinks[0].get().fault = None;
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(site.writes(), (2, true, 5));

    site.view(&mut node, 0..1);
    let mut node = site.restart();
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!((site.writes(), &*site.rows(NOON)[0]), ((3, true, 5), "0=3"));
}

#[test]
fn only_a_whole_window_replaces_another_writers() {
    let (mut site, _) = start(1000, 600);
    site.replace = true;
    let mut node = site.restart();
    site.view(&mut node, 0..2);
    node.flush(site.now).unwrap();
    for got in site.sinks[0].get().windows.values_mut() {
        (got.writer, got.rows) = ("a run".into(), [("9".into(), vec!["9".into()])].into());
    }
    site.view(&mut node, 0..1);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["0=2", "1=1"]);
}
