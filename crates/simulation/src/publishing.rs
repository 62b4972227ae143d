//! When windows are published, and what happens when a sink will not take them.

use bidtally_state::window_store::Scope;

use crate::recorder::{Fault, Recorder};
use crate::{HOUR, MINUTE, NOON, SECOND, Site, VIEWS};

const NEWS: &str = r#"{"site": "news"}"#;
const DATED: &str = r#"
    streams.views = { time = "at", keep = "1h", fields = { site = "string", at = "time" } }
    rollups.sites = { stream = "views", keys = ["site"] }
"#;
const AT_NOON: &str = r#"{"site": "news", "at": "2026-01-05T12:00:00Z"}"#;

fn revision(site: &Site, window: i64) -> Option<(u64, bool)> {
    site.sinks[0].window("sites", window).map(|got| (got.number, got.closed))
}

#[test]
fn the_clock_publishes_a_window_after_its_delay_with_no_sender_left() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    site.now = NOON + 5 * MINUTE - 1;
    site.post(&mut node, NEWS);
    site.now += 1;
    site.post(&mut node, NEWS);

    site.run_for(&mut node, 4 * SECOND, SECOND);
    assert_eq!(revision(&site, NOON), None);
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!((site.rows(NOON), revision(&site, NOON)), (vec!["news=2".into()], Some((1, true))));

    site.run_for(&mut node, 10 * MINUTE, MINUTE);
    assert_eq!(site.rows(NOON + 5 * MINUTE), ["news=1"]);
    let empty = NOON + 10 * MINUTE;
    assert_eq!((site.rows(empty).len(), revision(&site, empty)), (0, Some((1, true))));
    assert_eq!(revision(&site, NOON), Some((1, true)));
}

#[test]
fn late_records_come_as_whole_totals_no_sooner_than_revise_every() {
    let mut site = Site::new(DATED);
    let mut node = site.start();
    site.post(&mut node, AT_NOON);
    site.run_for(&mut node, 5 * MINUTE + 5 * SECOND, 5 * SECOND);
    site.post(&mut node, AT_NOON);
    site.run_for(&mut node, 55 * SECOND, 5 * SECOND);
    assert_eq!(site.rows(NOON), ["news=1"]);
    site.run_for(&mut node, 5 * SECOND, 5 * SECOND);
    assert_eq!((site.rows(NOON), revision(&site, NOON)), (vec!["news=2".into()], Some((2, true))));
}

#[test]
fn a_flushed_window_is_published_again_when_it_closes() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.now += 5 * MINUTE - SECOND;
    site.post(&mut node, NEWS);
    node.flush(site.now).unwrap();
    node.flush(site.now).unwrap();
    assert_eq!(revision(&site, NOON), Some((1, false)));
    site.run_for(&mut node, 6 * SECOND, SECOND);
    assert_eq!(revision(&site, NOON), Some((2, true)));
}

#[test]
fn a_stop_publishes_ended_windows_and_no_open_one() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    site.now += 5 * MINUTE;
    site.post(&mut node, NEWS);
    node.round(site.now).unwrap();
    node.publish(Scope::Ended).unwrap();
    assert_eq!((revision(&site, NOON), revision(&site, site.now)), (Some((1, true)), None));
}

#[test]
fn a_failing_sink_delays_only_itself_and_no_window_expires_without_it() {
    let mut site = Site::new(DATED);
    site.sinks.push(Recorder::default());
    site.sinks[1].get().fault = Some(Fault::Down);
    let mut node = site.start();
    site.post(&mut node, AT_NOON);
    site.run_for(&mut node, 3 * HOUR, MINUTE);
    assert_eq!(site.rows(NOON), ["news=1"]);
    assert!(node.flush(site.now).unwrap().remove(1).failure.unwrap().ends_with("it is down"));

    site.sinks[1].get().fault = None;
    let mut node = site.restart();
    site.run_for(&mut node, 2 * MINUTE, MINUTE);
    assert_eq!(site.sinks[1].lines("sites", NOON), ["news=1"]);
    assert!(node.window_store.expired_through() > NOON);
}

#[test]
fn a_sink_added_later_gets_the_stored_windows() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    site.run_for(&mut node, 7 * MINUTE, MINUTE);
    let writes = site.sinks[0].get().writes;
    site.sinks.push(Recorder::default());
    let mut node = site.restart();
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(site.sinks[1].lines("sites", NOON), ["news=1"]);
    assert_eq!(site.sinks[0].get().writes, writes);
}

#[test]
fn another_folders_window_is_left_alone_unless_replacing_is_asked_for() {
    let mut first = Site::new(VIEWS);
    let mut node = first.start();
    for _ in 0..3 {
        first.post(&mut node, NEWS);
        node.flush(first.now).unwrap();
    }
    first.now += 5 * MINUTE;
    first.post(&mut node, NEWS);
    node.flush(first.now).unwrap();

    let mut second = Site { sinks: first.sinks.clone(), seed: 99, ..Site::new(VIEWS) };
    let mut node = second.start();
    second.post(&mut node, r#"{"site": "sport"}"#);
    second.run_for(&mut node, 16 * MINUTE, MINUTE);
    assert_eq!(node.flush(second.now).unwrap()[0].taken.len(), 1);
    assert_eq!(second.rows(NOON), ["news=3"]);
    assert_eq!(revision(&second, NOON + 10 * MINUTE), Some((1, true)), "it carries on");

    second.replace = true;
    let mut node = second.restart();
    assert_eq!(node.flush(second.now).unwrap()[0].taken.len(), 0);
    assert_eq!(
        (second.rows(NOON), revision(&second, NOON)),
        (vec!["sport=1".into()], Some((5, true)))
    );
    assert_eq!(second.rows(NOON + 5 * MINUTE), ["news=1"], "an empty window replaces nothing");
}

#[test]
fn a_wrong_leap_of_the_clock_expires_nothing() {
    let mut site = Site::new(DATED);
    let mut node = site.start();
    site.post(&mut node, AT_NOON);
    site.now += 30 * HOUR;
    site.run_for(&mut node, 10 * MINUTE, MINUTE);
    site.now -= 30 * HOUR;
    assert_eq!(site.post(&mut node, AT_NOON).accepted, 1);
    site.run_for(&mut node, MINUTE, MINUTE);
    assert_eq!(site.rows(NOON), ["news=2"]);
}

#[test]
fn an_expired_window_is_never_made_again_and_its_records_are_late_or_counted_aside() {
    let mut site = Site::new(DATED);
    let mut node = site.start();
    site.post(&mut node, AT_NOON);
    site.run_for(&mut node, 2 * HOUR, MINUTE);
    assert_eq!(site.post(&mut node, AT_NOON).rejected, 1);

    site.config = super::config(&DATED.replace("1h", "48h"));
    let mut node = site.restart();
    assert_eq!(site.post(&mut node, AT_NOON).rejected, 1);

    // A new rollup can count them.
    let newcomer = "\nrollups.newcomer = { stream = 'views', keys = [] }";
    site.config = super::config(&(DATED.replace("1h", "48h") + newcomer));
    let mut node = site.restart();
    assert_eq!(site.post(&mut node, &AT_NOON.repeat(3)).accepted, 3);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["news=1"]);
    let rollups = node.window_store.inspect(|manifest| manifest.rollups.clone());
    assert_eq!(rollups.values().map(|rollup| rollup.expired_events).sum::<u64>(), 3);
}

#[test]
fn a_clock_that_is_set_far_back_loses_no_record() {
    let mut site = Site::new(&format!("{VIEWS}streams.views.keep = '10m'"));
    let mut node = site.start();
    site.run_for(&mut node, HOUR + MINUTE, MINUTE);
    site.now = NOON;
    site.post(&mut node, NEWS);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(NOON + 50 * MINUTE), ["news=1"]);
}
